"""Regressions for the base's location, each with predictions that leave a group out."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.concealing import centres_near
from kcef_graph._fit.marginal import Covariance, Gram
from kcef_graph._fit.rows import Rows, Sample, Sums, add
from kcef_graph._laws.regression import KernelSum, Location
from kcef_graph._numerics.landmarks import (
    inverse_cholesky,
    pivot,
    radial_landmarks,
    times_lower_transposed,
)
from kcef_graph._numerics.ridge import Ridge, solve_by_group


class LocationFit(NamedTuple):
    location: Location
    held_out: Array
    """Each row's prediction from the other groups."""
    leverage: Array
    centres: Array
    """The row that each centre lies near."""


def _shortened(full: KernelSum, allowed: float, rng: np.random.Generator) -> KernelSum:
    """The projection on the fewest landmarks whose mean squared error is within `allowed`."""
    term, weights = full.term, full.weights
    points, error = full.centres @ term.metric, full(full.centres)
    # The squared error is at most the sum's squared norm times the variance left unexplained.
    tolerance = max(1e-2 * allowed / max(term.amplitude * float(weights @ error), allowed), 1e-10)
    found = radial_landmarks(term.kernel, points, max(1, len(points) // 3), tolerance, rng)
    coefficients = weights @ found.features
    for rank, (feature, size) in enumerate(zip(found.features.T, coefficients, strict=True), 1):
        error -= term.amplitude * size * feature
        if error @ error <= allowed * len(error):
            weights = found.first(rank).whitener() @ coefficients[:rank]
            return KernelSum(term, full.centres[found.rows[:rank]], weights)
    return full


def _location(covariance: Covariance, centres: Array, weights: Array) -> Location:
    slope = covariance.linear / centres.shape[1] * (weights @ centres)
    intercept = covariance.linear * float(weights.sum())
    sums = tuple(effect.summed(centres, weights) for effect in covariance.own)
    sums += tuple(KernelSum(term, centres, weights) for term in covariance.terms)
    return Location(intercept, slope, sums, covariance.noise, c.LEAST_COUNT)


def _weighted_sums(features: Array, y: Array, variance: Array) -> Sums:
    roots = np.sqrt(variance).astype(features.dtype)
    scaled = features / roots[:, None]
    response = (y / roots).astype(features.dtype)
    return (scaled.T @ scaled).astype(float), (response @ scaled).astype(float)


class _Projection(NamedTuple):
    """Features whose inner products are the covariance, as far as some centres can explain it."""

    covariance: Covariance
    centres: Array
    root: Array

    def __call__(self, sample: Sample) -> tuple[Array, Array]:
        """The features, and each row's noise, with some of what they leave unexplained."""
        gram = Gram(self.covariance, sample.x)
        kernel = gram.between(slice(None), Gram(self.covariance, self.centres))
        features = times_lower_transposed(kernel.astype(self.root.dtype, copy=False), self.root)
        unexplained = np.maximum(gram.diagonal - np.vecdot(features, features), 0)
        return features, (self.covariance.noise + c.UNEXPLAINED_SHARE * unexplained) / sample.weight

    def sums(self, sample: Sample) -> Sums:
        features, variance = self(sample)
        return _weighted_sums(features.astype(float), sample.y, variance)


def _low_rank(
    projection: _Projection, sample: Sample, rest: Rows | None
) -> tuple[Array, Array, Array]:
    """The centres' weights; and each row's error under a fit to the other groups, and leverage."""
    (features, variance), y = projection(sample), sample.y
    # The last digits depend on the partitions, and the searches that follow would magnify them.
    others = (
        tuple(part.astype(features.dtype) for part in rest.total(projection.sums)) if rest else ()
    )
    matrix, vector = add([_weighted_sums(features, y, variance), others])
    matrix.flat[:: len(matrix) + 1] += (
        1 + 1e-15 * np.trace(matrix) + 30 * np.finfo(features.dtype).eps * matrix.diagonal()
    )
    root = inverse_cholesky(matrix)
    solution, spread = root.T @ (root @ vector), times_lower_transposed(features, root)
    leverage = np.vecdot(spread, spread) / variance
    # Rounding must not leave a row with all of the say in its own fit.
    variance = variance * np.maximum(leverage * (1 + 1e-9), 1.0)
    residuals = y - features @ solution.astype(features.dtype)
    errors = variance * solve_by_group(spread, -1, variance, sample.starts, residuals)
    return solution @ projection.root, errors, leverage


def gaussian_process(
    covariance: Covariance, sample: Sample, rest: Rows | None, rng: np.random.Generator
) -> LocationFit:
    """The posterior mean given these rows and the `rest`, on as few centres as it needs."""
    if covariance.shared:
        # Each row counts, but a group's rows tell less than as many independent ones would.
        size = np.average(sample.group_sums(sample.weight), weights=sample.weight)
        covariance = replace(covariance, noise=covariance.noise + float(size) * covariance.shared)
    count = len(sample) + (rest.count if rest else 0)
    limit = c.CENTRES(count)
    sources = np.arange(min(len(sample), c.CANDIDATES_A_CENTRE * limit))
    metric = np.hstack([np.sqrt(term.amplitude) * term.metric for term in covariance.terms])
    candidates = centres_near(sample.x, sources, sample.group, metric, rng)
    gram = Gram(covariance, candidates)
    tolerance = c.CENTRE_GAIN * covariance.noise / np.sqrt(count)
    dtype = gram.precision(covariance.noise / sample.weight)
    found = pivot(
        partial(gram.between, other=gram), gram.diagonal.astype(dtype), limit, tolerance, rng
    )
    projection = _Projection(covariance, candidates[found.rows], found.whitener().T.astype(dtype))
    weights, errors, leverage = _low_rank(projection, sample, rest)
    location = _location(covariance, projection.centres, weights)
    # The smooth trend needs far fewer centres than the local term, and every draw pays for them.
    *own, trend, local = location.sums
    trend = _shortened(trend, c.TREND_ERROR * covariance.noise, rng)
    location = replace(location, sums=(*own, trend, local))
    return LocationFit(location, sample.y - errors, leverage, found.rows)


def straight_line(sample: Sample) -> LocationFit:
    """Linear regression with the penalty of least leave-one-out error."""
    (size, columns), nowhere = sample.x.shape, np.empty(0, dtype=np.intp)
    penalties = size * np.logspace(2, -14, 33)
    if columns > size / 2:
        # Near interpolation, the leave-one-out error is too noisy to justify a small penalty.
        penalties = penalties[penalties > 1e-3 * columns]
    elif len(sample.starts) >= c.SLOPE_ROWS * columns:
        penalties = penalties[penalties <= c.SLOPE_SHRINKAGE * size]
    fit = Ridge(sample.x, penalties, sample.weight).fit(sample.y, sample.starts)
    location = Location(fit.intercept, fit.slope, (), 1.0, c.LEAST_COUNT)
    return LocationFit(location, sample.y - fit.residuals, fit.leverage, nowhere)


def linear_gaussian_held_out(sample: Sample) -> Array:
    """Each row's log-density under a linear Gaussian model of the other groups: the yardstick."""
    squares, weight = (sample.y - straight_line(sample).held_out) ** 2, sample.weight
    others = [part.sum() - sample.group_sums(part) for part in (weight * squares, weight)]
    variance = np.maximum(others[0] / others[1], 1e-12)
    return np.asarray(-0.5 * (squares / variance + np.log(2 * np.pi * variance)))
