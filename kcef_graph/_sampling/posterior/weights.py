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


def tempered(log_weights: Array, effective: Array) -> Array:
    """Each row's weights, to the highest power up to 1 that leaves this `effective` number."""
    low, high = np.full(len(log_weights), -60.0), np.zeros(len(log_weights))
    low[normalised(log_weights)[1] >= effective] = 0.0
    for _ in range(10 * bool(low.any())):
        middle = (low + high) / 2
        enough = normalised(np.exp(middle)[:, None] * log_weights)[1] >= effective
        low, high = np.where(enough, middle, low), np.where(enough, high, middle)
    return normalised(np.exp(low)[:, None] * log_weights)[0]


def ceiling(log_weights: Array, masses: Array, excess: float, least: float) -> tuple[float, float]:
    """The log of a bound for rejection sampling, and the share of the proposals that pass it.

    It leaves a share `excess` of the weight above it, unless fewer than `least` would then pass.
    Each particle stands for proposals in proportion to its mass.
    """
    order = np.argsort(-log_weights)[: (log_weights > -np.inf).sum()]
    weights, masses = np.exp(log_weights[order] - log_weights.max()), masses[order] / masses.sum()
    total = masses @ weights
    above = np.cumsum(masses * weights) - np.cumsum(masses) * weights
    # Summed from the light end, since `total - above` has no digits left there.
    lighter = np.r_[np.cumsum((masses * weights)[:0:-1])[::-1], 0.0]
    passing = np.cumsum(masses) + lighter / np.maximum(weights, 1e-300)
    chosen = min(max((above <= excess * total).sum() - 1, (passing < least).sum()), len(order) - 1)
    return float(log_weights[order[chosen]]), min(float(passing[chosen]), 1.0)


def evenly(weights: Array, size: int, shifts: Array | float = 0.5) -> Array:
    """`size` picks from each row of weights, which repeat none more than its weight demands."""
    cases, count = weights.shape
    offsets, total = np.arange(cases)[:, None], np.cumsum(weights, axis=1)
    points = (np.arange(size) + 1 - shifts) / size
    found = np.searchsorted((total / total[:, -1:] + offsets).ravel(), points + offsets)
    return np.asarray(found - count * offsets)


def resample(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Systematic resampling, in random order."""
    return rng.permuted(evenly(weights, size, rng.random((len(weights), 1))), axis=1)
