"""Regressions for the base's location, each with predictions that leave a group out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.concealing import centres_near
from kcef_graph._fit.default.centres import choose_centres
from kcef_graph._fit.marginal import Covariance, Gram
from kcef_graph._fit.rows import Rows, Sample, Sums, add
from kcef_graph._laws.regression import KernelSum, Location
from kcef_graph._numerics.landmarks import (
    inverse_cholesky,
    invert_lower,
    lower_times,
    radial_landmarks,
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


def _row_variance(covariance: Covariance, unexplained: Array, weight: Array) -> Array:
    """The noise, and some of what the centres leave unexplained."""
    return np.asarray((covariance.noise + c.UNEXPLAINED_SHARE * unexplained) / weight)


class _Projection(NamedTuple):
    """Features whose inner products are the covariance, as far as some centres can explain it."""

    covariance: Covariance
    centres: Array
    whitener: Array

    def sums(self, sample: Sample) -> Sums:
        """The normal equations of more rows."""
        rows, centres = Gram(self.covariance, sample.x), Gram(self.covariance, self.centres)
        kernel = centres.between(slice(None), rows, slice(None), self.whitener.dtype)
        features = lower_times(self.whitener, kernel).astype(float, copy=False)
        unexplained = np.maximum(rows.diagonal - np.einsum("ij,ij->j", features, features), 0)
        deviations = np.sqrt(_row_variance(self.covariance, unexplained, sample.weight))
        features /= deviations
        return features @ features.T, features @ (sample.y / deviations)


def _ridge(
    features: Array, variance: Array, sample: Sample, others: Sums
) -> tuple[Array, Array, Array]:
    """The coefficients; and each row's error under a fit to the other groups, and its leverage.

    `features` is of shape (centres, rows), and is overwritten.
    """
    precision, deviations = features.dtype, np.sqrt(variance)
    features /= deviations.astype(precision)
    y = (sample.y / deviations).astype(precision)
    # The last digits depend on the partitions, and the searches that follow would magnify them.
    others = tuple(part.astype(precision) for part in others)
    matrix, vector = add([(features @ features.T, features @ y), others])
    rounding = 1e-15 * np.trace(matrix) + 30 * np.finfo(precision).eps * matrix.diagonal()
    matrix.flat[:: len(matrix) + 1] += 1 + rounding
    root = inverse_cholesky(matrix)
    solution = root.T @ (root @ vector)
    residuals = y - solution @ features
    spread = lower_times(root, features).T
    leverage = np.einsum("ij,ij->i", spread, spread).astype(float)
    # Rounding must not leave a row with all of the say in its own fit.
    room = np.maximum(leverage * (1 + 1e-9), 1.0)
    errors = deviations * room * solve_by_group(spread, -1, room, sample.starts, residuals)
    return solution, errors, leverage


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
    rows, tolerance = Gram(covariance, sample.x), c.CENTRE_GAIN * covariance.noise / np.sqrt(count)
    precision = rows.precision(covariance.noise / sample.weight)
    found = choose_centres(Gram(covariance, candidates), rows, limit, tolerance, precision, rng)
    centres = candidates[found.chosen]
    others: Sums = ()
    if rest:
        others = rest.total(_Projection(covariance, centres, invert_lower(found.triangle)).sums)
    variance = _row_variance(covariance, found.unexplained, sample.weight)
    solution, errors, leverage = _ridge(found.features, variance, sample, others)
    weights = linalg.solve_triangular(found.triangle.astype(float), solution, "T", lower=True)
    location = _location(covariance, centres, weights)
    # The smooth trend needs far fewer centres than the local term, and every draw pays for them.
    *own, trend, local = location.sums
    trend = _shortened(trend, c.TREND_ERROR * covariance.noise, rng)
    location = replace(location, sums=(*own, trend, local))
    return LocationFit(location, sample.y - errors, leverage, found.chosen)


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
