"""A node's normalised log-density with its derivatives in the value and in the parents."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical
from kcef_graph._laws.factor import Factor


def valid_parents(factor: Factor, parents: Array) -> Array:
    """Whether each cell is a finite number and, for a categorical parent, a level's position."""
    valid = np.isfinite(parents)
    for k, column in enumerate(factor.predictors.columns):
        if isinstance(column.kind, Categorical):
            valid[:, k] = np.isin(parents[:, k], np.arange(len(column.levels)))
    return np.asarray(valid)


def logpdf_and_slopes(factor: Factor, points: Array) -> tuple[Array, Array]:
    """Each point is the node's codes, then its parents'.

    A sampler may propose anything, so an impossible point has -inf and zero slopes.
    """
    width = len(factor.columns)
    logs, slopes = np.full(len(points), -np.inf), np.zeros(points.shape)
    valid = np.isfinite(points).all(axis=1) & valid_parents(factor, points[:, width:]).all(axis=1)
    y = points[valid, 0] if width == 1 else points[valid, :width]
    with np.errstate(all="ignore"):
        logs[valid], d_y, d_parents = factor.logpdf_and_gradient(points[valid, width:], y)
    slopes[valid] = np.column_stack([d_y, d_parents])
    return np.where(np.isnan(logs), -np.inf, logs), np.where(np.isfinite(slopes), slopes, 0.0)
