"""The compiled core: all that a learned node computes, over plain arrays.

A node is data. `layout` declares its parts, and `structs.pack` lays them out in one array, so a new
model compiles nothing. The work has two halves:

    parents    a row of parents gives the node's parameters (with `forests`)
    values     parameters give a density, a mass, a quantile or moments (with `splines`)
    leapfrog   parameters give draws by HMC

`entry.evaluate` runs either half over many rows. `structs`, `lanes` and `compiler` are the only
files that know Numba.

Gradients are taken in forward mode. A *dual* is a number followed by its derivative in each parent,
and a dual of vectors has one row for each of those. `duals` is 1 where no gradient is wanted.
"""
