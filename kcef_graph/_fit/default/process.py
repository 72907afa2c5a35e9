"""Regressions for the base's location, each with its leave-one-out predictions."""

from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.rows import Source, Sums, add
from kcef_graph._laws.regression import Covariance, KernelSum, Location
from kcef_graph._numerics.landmarks import (
    Landmarks,
    inverse_cholesky,
    pivot,
    radial_landmarks,
    times_lower_transposed,
)

_EXACT_ROWS = 1500
_NOISY = 1e-3
"""Noise of this share of the prior variance dwarfs the error of single precision."""
_SHORTENING_ERROR = 1e-3
"""The share of the noise variance that a shorter trend may add; half of it is lost in nats."""


class LocationFit(NamedTuple):
    location: Location
    held_out: Array
    """Each row's prediction from the other rows."""
    leverage: Array
    centre_rows: Array


def _shortened(full: KernelSum, allowed: float, rng: np.random.Generator) -> KernelSum:
    """The projection on the fewest landmarks whose mean squared error is within `allowed`."""
    term, weights = full.term, full.weights
    points, exact = full.centres @ term.metric, np.zeros(len(weights))
    deque(full.add_to(exact, full.centres), maxlen=0)
    # The squared error is at most the sum's squared norm times the variance left unexplained.
    tolerance = max(1e-2 * allowed / max(term.amplitude * float(weights @ exact), allowed), 1e-10)
    found = radial_landmarks(term.kernel, points, max(1, len(points) // 3), tolerance, rng)
    coefficients = weights @ found.features
    partial_sums = term.amplitude * np.cumsum(found.features * coefficients, axis=1)
    enough = np.flatnonzero(np.square(partial_sums - exact[:, None]).mean(axis=0) <= allowed)
    if not enough.size:
        return full
    rank = enough[0] + 1
    weights = found.whitener()[:rank, :rank] @ coefficients[:rank]
    return KernelSum(term, full.centres[found.rows[:rank]], weights)


def _location(covariance: Covariance, centres: Array, weights: Array) -> Location:
    slope = covariance.linear / centres.shape[1] * (weights @ centres)
    intercept = covariance.linear * float(weights.sum())
    sums = tuple(KernelSum(term, centres, weights) for term in covariance.terms)
    return Location(intercept, slope, sums, covariance.noise, c.LEAST_COUNT)


def _exact(covariance: Covariance, x: Array, y: Array, dtype: DTypeLike) -> LocationFit:
    matrix = covariance(x, x)
    matrix.flat[:: len(x) + 1] += covariance.noise
    root = inverse_cholesky(matrix.astype(dtype, copy=False))
    weights = (root.T @ (root @ y.astype(dtype))).astype(float)
    precision = np.einsum("ij,ij->j", root, root).astype(float)
    leverage = 1 - covariance.noise * precision
    location = _location(covariance, x, weights)
    return LocationFit(location, y - weights / precision, leverage, np.arange(len(x)))


def _weighted_sums(features: Array, y: Array, variance: Array) -> Sums:
    roots = np.sqrt(variance).astype(features.dtype)
    scaled = features / roots[:, None]
    response = (y / roots).astype(features.dtype)
    return (scaled.T @ scaled).astype(float), (response @ scaled).astype(float)


@dataclass(frozen=True, eq=False)
class _RegressionSums:
    covariance: Covariance
    centres: Array
    whitener: Array
    dtype: DTypeLike

    def __call__(self, rows: Array) -> Sums:
        x, y = rows[:, :-1], rows[:, -1]
        kernel = self.covariance(x, self.centres).astype(self.dtype, copy=False)
        features = times_lower_transposed(kernel, self.whitener.T)
        unexplained = np.maximum(self.covariance.diagonal(x) - np.vecdot(features, features), 0)
        return _weighted_sums(features.astype(float), y, self.covariance.noise + unexplained)


def _low_rank(
    covariance: Covariance, x: Array, y: Array, landmarks: Landmarks, rest: Source | None
) -> LocationFit:
    """The variance that the landmarks leave unexplained counts as noise in its row."""
    features, centres, whitener = landmarks.features, x[landmarks.rows], landmarks.whitener()
    variance = covariance.noise + landmarks.unexplained
    statistic = _RegressionSums(covariance, centres, whitener, features.dtype)
    # The last digits depend on the partitions, and the searches that follow would magnify them.
    others = tuple(part.astype(features.dtype) for part in rest.total(statistic)) if rest else ()
    matrix, vector = add([_weighted_sums(features, y, variance), others])
    matrix.flat[:: len(matrix) + 1] += (
        1 + 1e-15 * np.trace(matrix) + 30 * np.finfo(features.dtype).eps * matrix.diagonal()
    )
    root = inverse_cholesky(matrix)
    solution, spread = root.T @ (root @ vector), times_lower_transposed(features, root)
    leverage = np.minimum(np.vecdot(spread, spread) / variance, 1 - 1e-9)
    held_out = y - (y - features @ solution.astype(features.dtype)) / (1 - leverage)
    location = _location(covariance, centres, whitener @ solution)
    return LocationFit(location, held_out, leverage, landmarks.rows)


def _most_landmarks(count: int) -> int:
    """As many as the exact solver has at most, and fewer where a pass would take minutes."""
    return int(np.clip(np.sqrt(1e11 / count), 400, _EXACT_ROWS))


def gaussian_process(
    covariance: Covariance, x: Array, y: Array, rest: Source | None, rng: np.random.Generator
) -> LocationFit:
    """The posterior mean given these rows and the `rest`, on as few centres as it needs."""
    count = len(x) + (rest.count if rest else 0)
    small = rest is None and count <= _EXACT_ROWS
    limit = max(1, count // 5) if small else _most_landmarks(count)
    tolerance = 4e-3 * covariance.noise / np.sqrt(count)
    diagonal = covariance.diagonal(x)
    dtype = np.float32 if covariance.noise > _NOISY * diagonal.mean() else np.float64
    diagonal = diagonal if small else diagonal.astype(dtype)
    landmarks = pivot(lambda rows: covariance(x[rows], x), diagonal, limit, tolerance, rng)
    if small and not landmarks.converged:
        regression = _exact(covariance, x, y, dtype)
    else:
        regression = _low_rank(covariance, x, y, landmarks, rest)
    # The smooth trend needs far fewer centres than the local term, and every draw pays for them.
    trend, local = regression.location.sums
    trend = _shortened(trend, _SHORTENING_ERROR * covariance.noise, rng)
    return regression._replace(location=replace(regression.location, sums=(trend, local)))


def ridge(x: Array, y: Array) -> LocationFit:
    """Linear regression with the penalty of least leave-one-out error."""
    centre, level = x.mean(axis=0), float(y.mean())
    left, sizes, right = np.linalg.svd(x - centre, full_matrices=False)
    penalties = len(x) * np.logspace(2, -14, 33)
    if x.shape[1] > len(x) / 2:
        # Near interpolation, the leave-one-out error is too noisy to justify a small penalty.
        penalties = penalties[penalties > 1e-3 * x.shape[1]]
    shrink = sizes**2 / (sizes**2 + penalties[:, None])
    leverage = np.minimum(shrink @ (left**2).T + 1 / len(x), 1 - 1e-9)
    projected = left.T @ (y - level)
    errors = (y - level - (shrink * projected) @ left.T) / (1 - leverage)
    best = np.argmin(np.vecdot(errors, errors))
    slope = right.T @ (projected * sizes / (sizes**2 + penalties[best]))
    location = Location(level - float(centre @ slope), slope, (), 1.0, c.LEAST_COUNT)
    return LocationFit(location, y - errors[best], leverage[best], np.empty(0, dtype=np.intp))


def linear_gaussian_held_out(x: Array, y: Array) -> Array:
    """Each row's log-density under a linear Gaussian model of the others: the yardstick."""
    errors = y - ridge(x, y).held_out
    variance = np.maximum((errors @ errors - errors**2) / (len(y) - 1), 1e-12)
    return np.asarray(-0.5 * (errors**2 / variance + np.log(2 * np.pi * variance)))
