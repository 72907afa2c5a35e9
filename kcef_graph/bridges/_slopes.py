"""A node's normalised log-density with its derivatives in the value and in the parents."""

from typing import Any

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical
from kcef_graph._laws.network import BLOCK_ROWS
from kcef_graph._model.node import Node, factor_of

# Shares of a parent's range. A law may normalise in single precision, so steps cannot be tiny.
_LEAST_STEP, _STEP = 1e-7, 1e-4


def valid_parents(node: Node, parents: Array) -> Array:
    """Whether each cell is a finite number and, for a categorical parent, a level's position."""
    valid = np.isfinite(parents)
    for k, column in enumerate(factor_of(node).predictors.columns):
        if isinstance(column.kind, Categorical):
            valid[:, k] = np.isin(parents[:, k], np.arange(len(column.levels)))
    return np.asarray(valid)


def logpdf_and_slopes(node: Node, points: Array, moving: tuple[int, ...]) -> tuple[Array, Array]:
    """Each point is the node's codes, then its parents'. Only the `moving` columns get a slope.

    A sampler may propose anything, so an impossible point has -inf and zero slopes.
    """
    width = len(node.columns)
    logs, slopes = np.full(len(points), -np.inf), np.zeros(points.shape)
    valid = np.isfinite(points).all(axis=1) & valid_parents(node, points[:, width:]).all(axis=1)
    kept, size = np.flatnonzero(valid), max(1, BLOCK_ROWS // (1 + 2 * len(moving)))
    for block in blocks(len(kept), size) if kept.size else ():
        rows = kept[block]
        with np.errstate(all="ignore"):
            logs[rows], slopes[rows] = _evaluate(node, points[rows], moving)
    return np.where(np.isnan(logs), -np.inf, logs), np.where(np.isfinite(slopes), slopes, 0.0)


def _step(values: Array, ends: Array) -> Array:
    """A skewed parent's bulk is narrow and lies at one end of its range, so steps shrink there."""
    span = ends[1] - ends[0] or 1.0
    distance = np.abs(values[:, None] - ends).min(axis=1)
    step = np.clip(0.01 * distance, _LEAST_STEP * span, _STEP * span)
    return np.asarray(np.maximum(step, 1e-12 * np.abs(values)))


def _shifted(node: Node, parents: Array, moving: list[int]) -> tuple[Array, Array]:
    """The rows, then the rows with each moving parent raised and lowered; and the steps taken."""
    copies = np.repeat(parents[None], 1 + 2 * len(moving), axis=0)
    for place, k in enumerate(moving):
        step = _step(parents[:, k], factor_of(node).ranges[:, k])
        copies[1 + 2 * place, :, k] += step
        copies[2 + 2 * place, :, k] -= step
    return copies, (copies[1::2] - copies[2::2]).sum(axis=2)


def _evaluate(node: Node, points: Array, moving: tuple[int, ...]) -> tuple[Array, Array]:
    """A batch costs far more to build than a row does, so one holds all the differences."""
    size, width = len(points), len(node.columns)
    parents = [k - width for k in moving if k >= width]
    copies, steps = _shifted(node, points[:, width:], parents)
    batch: Any = factor_of(node).batch(np.concatenate(copies))
    values = points[:, 0] if width == 1 else points[:, :width]
    logs = batch.logpdf(np.concatenate([values] * len(copies)), np.arange(batch.size))
    logs = logs.reshape(len(copies), size)
    slopes = np.zeros(points.shape)
    slopes[:, [width + k for k in parents]] = ((logs[1::2] - logs[2::2]) / steps).T
    if 0 in moving:
        slopes[:, :width] = batch.grad_logpdf(values, np.arange(size)).reshape(size, width)
    return logs[0], slopes
