"""Importance weights."""

import numpy as np

from kcef_graph._common.types import Array


def normalised(log_weights: Array) -> tuple[Array, Array]:
    """Weights that sum to 1 along the last axis, and their effective number; 0 if none counts."""
    top = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(log_weights - np.where(np.isfinite(top), top, 0.0))
    total = weights.sum(axis=-1, keepdims=True)
    weights /= np.maximum(total, 1.0)
    return weights, (total[..., 0] > 0) / np.maximum(np.vecdot(weights, weights), 1e-300)


def resample(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Systematic resampling, which repeats a particle no more than its weight demands."""
    points = (np.arange(size) + rng.random()) / size
    return rng.permutation(np.searchsorted(np.cumsum(weights)[:-1], points, side="right"))
