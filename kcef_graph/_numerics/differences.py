"""Central differences, for functions that users supply without a derivative."""

from collections.abc import Callable

import numpy as np

from kcef_graph._common.types import Array

_STEP = 1e-5


def steps_at(points: Array, span: Array | float = 1.0) -> Array:
    """Steps that are small beside `span`, and smaller near 0, where a domain often ends."""
    size = np.abs(points)
    return np.asarray(np.maximum(_STEP * np.minimum(span, size + 1e-3 * span), 1e-11 * size))


def central_difference(function: Callable[[Array], Array], points: Array, steps: Array) -> Array:
    """The derivative of an elementwise function.

    It is one-sided where the function is finite on one side only, and 0 where on neither.
    """
    above, below = points + steps, points - steps
    high, low = function(above), function(below)
    has_high, has_low = np.isfinite(high), np.isfinite(low)
    if (has_high != has_low).any():
        middle = function(points)
        high, above = np.where(has_high, high, middle), np.where(has_high, above, points)
        low, below = np.where(has_low, low, middle), np.where(has_low, below, points)
    with np.errstate(invalid="ignore", divide="ignore"):
        slopes = (high - low) / (above - below)
    return np.where(np.isfinite(slopes), slopes, 0.0)
