"""Many bracketed roots at once."""

from collections.abc import Callable

import numpy as np

from kcef_graph._common.types import Array

_MAX_ITERATIONS = 200


def rank_tolerance(q: Array) -> Array:
    """How near a cdf must come to q for one last Newton step to leave a relative error of 1e-8."""
    return np.asarray(1e-4 * np.minimum(q, 1 - q) + 4e-16 * q)


def rank_gap(cdf: Array, pdf: Array, q: Array) -> tuple[Array, Array]:
    """cdf - q to first order, and its slope, but in log-odds, where tails are nearly straight."""
    cdf, unit = cdf.clip(1e-300, 1 - 1e-16), q * (1 - q)
    odds = cdf * (1 - q) / (q * (1 - cdf) + 1e-300)
    return unit * np.log(odds), pdf * (unit / (cdf * (1 - cdf))).clip(max=1e100)


def solve_increasing(
    evaluate: Callable[[Array, Array], tuple[Array, Array]],
    start: Array,
    lower: Array,
    upper: Array,
    tolerance: Array,
) -> Array:
    """Newton's method, which bisects when a step would leave the bracket or fails to shrink.

    `evaluate(x, which)` gives the values and slopes of the functions numbered `which`. Each root
    takes one last Newton step once its value is within `tolerance`, whatever the others do.
    """
    roots = start.copy()
    which = np.flatnonzero(upper > lower)
    x, lower, upper = start[which], lower[which], upper[which]
    last_move = 2 * (upper - lower)
    for _ in range(_MAX_ITERATIONS):
        if not which.size:
            break
        value, slope = evaluate(x, which)
        lower, upper = np.where(value < 0, x, lower), np.where(value > 0, x, upper)
        with np.errstate(all="ignore"):
            newton = x - value / slope
        inside = (newton >= lower) & (newton <= upper)
        close = np.abs(value) <= tolerance[which]
        useful = inside & (close | (np.abs(newton - x) < 0.7 * last_move))
        following = np.where(useful, newton, np.where(close, x, 0.5 * (lower + upper)))
        roots[which] = following
        going = ~close & (following != x)
        last_move = np.abs(following - x)[going]
        which, x, lower, upper = which[going], following[going], lower[going], upper[going]
    return roots
