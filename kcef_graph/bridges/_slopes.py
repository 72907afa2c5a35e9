"""A node's normalised log-density, or a formula's value, with its derivatives."""

from functools import partial

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._laws.factor import Factor
from kcef_graph._numerics.differences import central_difference, steps_at
from kcef_graph.bridges._hosts import quantiles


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
        logs[valid], d_y, d_parents = factor.batch(points[valid, width:]).value_and_gradient(
            y, np.arange(len(y))
        )
    slopes[valid] = np.column_stack(
        [
            d_y,
            np.broadcast_to(d_parents, (len(y), points.shape[1] - width))
            if points.shape[1] > width
            else d_parents[:, :0],
        ]
    )
    return np.where(np.isnan(logs), -np.inf, logs), np.where(np.isfinite(slopes), slopes, 0.0)


def formula_and_slopes(factor: Factor, points: Array) -> tuple[Array, Array]:
    """Each point is a rank, then the parents' codes.

    The slopes are those before any rounding. At an impossible point a continuous formula is NaN
    and any other is -1.
    """
    continuous = isinstance(factor.column.kind, Continuous)
    values, slopes = np.full(len(points), np.nan), np.zeros(points.shape)
    valid = np.isfinite(points[:, 0]) & valid_parents(factor, points[:, 1:]).all(axis=1)
    points, law = points[valid], factor.law

    def moved(k: int, coordinate: Array) -> Array:
        at = points.copy()
        at[:, k] = coordinate
        if law.formula:
            return law.formula.function(at[:, 1:])
        return quantiles(factor, at[:, 1:], at[:, 0])

    if len(points):
        numeric = [k + 1 for k in factor.operands if not factor.predictors.columns[k].levels]
        spans = np.r_[1.0, factor.ranges[1] - factor.ranges[0]]
        steps = steps_at(points, np.where(np.isfinite(spans) & (spans > 0), spans, 1.0))
        movable = numeric if law.formula else [0, *numeric]
        with np.errstate(all="ignore"):
            values[valid] = quantiles(factor, points[:, 1:], points[:, 0])
            for k in movable if continuous else ():
                slopes[valid, k] = central_difference(partial(moved, k), points[:, k], steps[:, k])
    values = values if continuous else np.nan_to_num(values, nan=-1.0)
    return values, np.where(np.isfinite(slopes), slopes, 0.0)
