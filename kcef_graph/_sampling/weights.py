"""Importance weights."""

import numpy as np

from kcef_graph._common.types import Array

_LEAST_LOG_POWER = -60.0
_BISECTIONS = 10


def normalised(log_weights: Array) -> tuple[Array, Array]:
    """Weights that sum to 1 along the last axis, and their effective number; 0 if none counts."""
    top = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(log_weights - np.where(np.isfinite(top), top, 0.0))
    total = weights.sum(axis=-1, keepdims=True)
    weights /= np.maximum(total, 1.0)
    return weights, (total[..., 0] > 0) / np.maximum(np.vecdot(weights, weights), 1e-300)


def log_sum(logs: Array, axis: int = -1) -> Array:
    """log Σ exp, which is -inf for no weight at all."""
    top = logs.max(axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis))


def tempered(log_weights: Array, effective: Array | float) -> Array:
    """Each row's weights, to the highest power up to 1 that leaves this `effective` number."""
    weights, count = normalised(log_weights)
    if (count >= effective).all():
        return weights
    low = np.where(count >= effective, 0.0, _LEAST_LOG_POWER)
    high = np.zeros(len(log_weights))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_enough = normalised(np.exp(middle)[:, None] * log_weights)[1] >= effective
        low = np.where(is_enough, middle, low)
        high = np.where(is_enough, high, middle)
    return normalised(np.exp(low)[:, None] * log_weights)[0]


def resample(
    weights: Array, size: int, rng: np.random.Generator, is_systematic: bool = True
) -> Array:
    """`size` picks from each row of weights: independent, or systematic in random order."""
    rows, count = weights.shape
    offsets, total = np.arange(rows)[:, None], np.cumsum(weights, axis=1)
    if is_systematic:
        points = rng.permuted((np.arange(size) + 1 - rng.random((rows, 1))) / size, axis=1)
    else:
        points = 1 - rng.random((rows, size))
    found = np.searchsorted((total / total[:, -1:] + offsets).ravel(), points + offsets)
    return np.asarray(found - count * offsets)
