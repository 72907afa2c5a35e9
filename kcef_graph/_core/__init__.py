"""The compiled core: all that a learned node computes, over plain arrays.

A node is data. `layout` declares its parts, and `structs.pack` lays them out in one array, so a new
model compiles nothing. The work has two halves:

    parents    rows of parents give the node's parameters (with `forests` and `layers`)
    values     parameters give a density, a mass or a quantile (with `components` and `splines`)
    moments    parameters give a mean and a variance
    leapfrog   parameters give draws by HMC

`entry.evaluate` runs both halves over many rows. `fitting`, `growth` and `histograms` serve the
estimators. Only `lanes`, `memory`, `structs` and `compiler` know Numba.

Kernels work on eight rows at once, one in each of the `lanes`, and no row's result depends on the
others. Gradients are taken in forward mode: `d_x` is the derivative of `x` in one parent, and a row
takes a lane for each parent that is wanted.
"""
