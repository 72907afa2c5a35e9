"""Central differences, for functions that users supply without a derivative."""

from collections.abc import Callable

import numpy as np

from kcef_graph._common.types import Array

_STEP = 1e-5


def steps_at(points: Array, span: Array | float = 1.0) -> Array:
    """Steps that are small beside `span`, and smaller near 0, where a domain often ends."""
    size = np.abs(points)
    return np.asarray(np.maximum(_STEP * np.minimum(span, size + 1e-3 * span), 1e-11 * size))


def difference_quotient(before: Array, at: Array, after: Array, steps: Array) -> Array:
    """The derivative, from a function's values at a point and a step to either side.

    It is one-sided where the function is finite on one side only, and 0 where on neither.
    """
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        slopes = (after - before) / (2 * steps)
        if not np.isfinite(slopes).all():
            one_sided = np.where(np.isfinite(after), after - at, at - before) / steps
            slopes = np.where(np.isfinite(slopes), slopes, one_sided)
    return np.where(np.isfinite(slopes), slopes, 0.0)


def central_difference(function: Callable[[Array], Array], points: Array, steps: Array) -> Array:
    """The derivative of an elementwise function."""
    before, after = function(points - steps), function(points + steps)
    at = function(points) if (np.isfinite(before) != np.isfinite(after)).any() else before
    return difference_quotient(before, at, after, steps)
