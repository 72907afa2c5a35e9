"""Means under any scalar law, from its quantiles."""

import numpy as np
from scipy import special

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Batch, two_sided_quantile

_SCORES = np.linspace(-6.5, 6.5, 209)
"""Normal scores, on which the trapezoid rule converges quickly for a smooth quantile function."""
_ROWS_AT_ONCE = 256


def _points(batch: Batch, limits: Array, rows: Array) -> tuple[Array, Array]:
    """Values and masses, of shape (rows, points), that stand for each law up to its limit."""
    kept = batch.cdf(limits, rows)[:, None]
    below = kept * special.ndtr(_SCORES)
    above = batch.sf(limits, rows)[:, None] + kept * special.ndtr(-_SCORES)
    many = rows.repeat(len(_SCORES))
    values = two_sided_quantile(batch, np.maximum(below.ravel(), 1e-300), above.ravel(), many)
    values = np.minimum(values.reshape(below.shape), limits[:, None])
    if not batch.support.is_discrete:
        return values, kept * special.softmax(-(_SCORES**2) / 2)
    # Between two quantiles the mass is exact, and so is its place if they are neighbours.
    masses = np.diff(batch.cdf(values.ravel(), many).reshape(below.shape), prepend=0.0)
    firsts = np.minimum(np.column_stack([values[:, 0], values[:, :-1] + 1]), values)
    is_gap = batch.cdf(values.ravel() - 1, many).reshape(below.shape) <= masses.cumsum(1) - masses
    return np.where(is_gap, values, (firsts + values) / 2), masses


def restricted_mean(batch: Batch, limits: Array, rows: Array) -> Array:
    """The mean of min(Y, limit)."""
    means = np.empty(len(rows))
    for block in blocks(len(rows), _ROWS_AT_ONCE) if len(rows) else ():
        values, masses = _points(batch, limits[block], rows[block])
        beyond = batch.sf(limits[block], rows[block])
        means[block] = np.vecdot(values, masses) + np.where(beyond > 0, limits[block], 0) * beyond
    return means


def moments_from_quantiles(batch: Batch) -> tuple[Array, Array]:
    mean, variance = np.empty((2, batch.size))
    for block in blocks(batch.size, _ROWS_AT_ONCE) if batch.size else ():
        rows = np.arange(batch.size)[block]
        values, masses = _points(batch, np.full(len(rows), np.inf), rows)
        mean[block] = np.vecdot(values, masses)
        variance[block] = np.vecdot((values - mean[block, None]) ** 2, masses)
    return mean, variance
