"""Many quantiles at once, of laws that know only their cdf."""

from collections.abc import Callable

import numpy as np

from kcef_graph._common.types import Array

LARGEST = 1e300
"""Draws and searches stay within this, so that arithmetic on them does not overflow."""

_MAX_ITERATIONS = 200
_GROWTH = 4.0


def rank_tolerance(q: Array) -> Array:
    """How near a cdf must come to q for one last Newton step to leave a relative error of 1e-8."""
    return np.asarray(1e-4 * np.minimum(q, 1 - q) + 4e-16 * q)


def least_value(is_reached: Callable[[Array], Array], ends: Array, is_whole: bool) -> Array:
    """The least value between each column of `ends` at which a rising condition holds.

    Steps grow from the point nearest 0 until they bracket it, and bisection follows. Every call
    takes all of the values, since scipy cannot select some rows of a distribution.
    """
    lower, upper = np.clip(ends, -LARGEST, LARGEST)
    low = high = np.clip(0.0, lower, upper)
    is_below = is_reached(low)
    is_open, step = np.ones(len(low), dtype=bool), 1.0
    while is_open.any():
        trial = np.where(is_below, np.maximum(low - step, lower), np.minimum(high + step, upper))
        low, high = (
            np.where(is_open, np.where(is_below, trial, high), low),
            np.where(is_open, np.where(is_below, low, trial), high),
        )
        is_open &= (is_reached(trial) == is_below) & (trial > lower) & (trial < upper)
        step = min(step * _GROWTH, LARGEST)
    low = low - is_whole
    for _ in range(_MAX_ITERATIONS):
        middle = np.floor(low / 2 + high / 2) if is_whole else low / 2 + high / 2
        is_open = (middle > low) & (high - low > 1e-14 * np.abs(high))
        if not is_open.any():
            break
        reached = is_reached(middle)
        low = np.where(is_open & ~reached, middle, low)
        high = np.where(is_open & reached, middle, high)
    return np.asarray(high)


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
