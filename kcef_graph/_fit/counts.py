"""The estimator of a count with an exposure: negative binomial regression on kernel features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.bandwidths import tune_shape
from kcef_graph._fit.features import build_basis
from kcef_graph._fit.protocol import Design, Settings
from kcef_graph._fit.rows import Rows, Sample, Sums
from kcef_graph._fit.scaling import standardiser, straighten_all
from kcef_graph._laws.counted import Counted, negative_binomial_logs, shapes
from kcef_graph._laws.features import Features
from kcef_graph._numerics.warps import Warp

_FOLDS = 10
_LINE_PENALTIES = (1e4, 300.0, 30.0, 3.0, 0.3)
_KERNEL_PENALTIES = (1e8, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)
"""The inverse prior variances of the log-rate's terms. The simplest come first."""
_FIRST_PENALTIES = (3.0, 10.0)
_KERNEL_EVIDENCE = 1.0
"""The held-out nats by which a kernel must beat a plain line."""
_LOG_DISPERSIONS = (-14.0, 6.0)
_MOST_STEPS = 25
_ENOUGH_GAIN = 0.01
_LONGEST_STEP = 2.0
"""No Newton step moves a row's log-rate further."""
_TUNING_ROUNDS = 2


class _Noise(NamedTuple):
    """The variance is mean + dispersion · mean^power."""

    dispersion: float
    power: float

    @classmethod
    def likeliest(cls, sample: Sample, mean: Array) -> "_Noise":
        def loss(power: float, log_dispersion: float) -> float:
            return -float(sample.weight @ cls(np.exp(log_dispersion), power).logs(sample.y, mean))

        search = partial(scipy.optimize.minimize_scalar, bounds=_LOG_DISPERSIONS)
        found = {
            power: search(partial(loss, power), options={"xatol": 0.01}) for power in (1.0, 2.0)
        }
        power = min(found, key=lambda power: found[power].fun)
        return cls(float(np.exp(found[power].x)), power)

    def logs(self, y: Array, mean: Array) -> Array:
        return negative_binomial_logs(y, mean, shapes(mean, self.dispersion, self.power))

    def inflation(self, mean: Array) -> Array:
        """The variance over the mean."""
        return np.asarray(1 + self.dispersion * mean ** (self.power - 1))


class _Terms(NamedTuple):
    """The kernel's whitened features, a constant, and the parents: `features @ transform`."""

    warp: Warp
    features: Features
    transform: Array

    def __call__(self, sample: Sample) -> Array:
        inputs = self.warp(sample.x[:, :-1]).clip(-c.FARTHEST, c.FARTHEST)
        return np.asarray(self.features(inputs) @ self.transform)

    @property
    def constant(self) -> int:
        return len(self.transform.T) - 1 - len(self.features.shift)

    def penalty(self, line: float, kernel: float) -> Array:
        return np.diag(np.r_[[kernel] * self.constant, 1e-6, [line] * len(self.features.shift)])


def _means(terms: Array, coefficients: Array, sample: Sample) -> Array:
    """`coefficients` may have a row for each row."""
    return np.asarray(sample.x[:, -1] * np.exp(np.vecdot(terms, coefficients).clip(-200, 200)))


def _fold(sample: Sample) -> Array:
    return np.asarray((sample.group * 2.0**16 % 1 * _FOLDS).astype(np.intp))


def _sums(terms: _Terms, coefficients: Array, noise: _Noise, sample: Sample) -> Sums:
    """Each fold's quasi-score and information."""
    values = terms(sample)
    mean = _means(values, coefficients, sample)
    weight = sample.weight / noise.inflation(mean)
    folds = [_fold(sample) == k for k in range(_FOLDS)]
    scores = [(weight * (sample.y - mean))[own] @ values[own] for own in folds]
    informations = [(values[own].T * (weight * mean)[own]) @ values[own] for own in folds]
    return np.array(scores), np.array(informations)


class _Fit(NamedTuple):
    """Coefficients, and the `_sums` at them."""

    coefficients: Array
    scores: Array
    informations: Array

    @classmethod
    def of(cls, rows: Rows, terms: _Terms, penalty: Array, noise: _Noise, start: Array) -> "_Fit":
        """By Fisher's scoring."""
        values = terms(rows.split()[0])
        coefficients = start
        for _ in range(_MOST_STEPS):
            fit = cls(coefficients, *rows.total(partial(_sums, terms, coefficients, noise)))
            gradient = fit.scores.sum(axis=0) - penalty @ coefficients
            step = np.linalg.solve(fit.informations.sum(axis=0) + penalty, gradient)
            if gradient @ step < _ENOUGH_GAIN:
                break
            coefficients = coefficients + step / max(np.abs(values @ step).max() / _LONGEST_STEP, 1)
        return fit

    def without_each_fold(self, penalty: Array) -> Array:
        """One step towards the coefficients under this penalty, for each fold that is left out."""
        gradients = self.scores.sum(axis=0) - self.scores - penalty @ self.coefficients
        curvatures = self.informations.sum(axis=0) - self.informations + penalty
        return np.asarray(
            self.coefficients + np.linalg.solve(curvatures, gradients[..., None])[..., 0]
        )

    def held_out(self, penalty: Array) -> float:
        """The log-likelihood of the folds under those, to second order and up to a constant."""
        moves = self.without_each_fold(penalty) - self.coefficients
        return float(np.vdot(moves, self.scores - np.vecdot(self.informations, moves[:, None]) / 2))


@dataclass(frozen=True, eq=False)
class CountSettings(Settings):
    terms: _Terms
    penalty: Array
    noise: _Noise
    coefficients: Array


@dataclass(frozen=True, eq=False)
class CountEstimator:
    """The rows have the exposure after the columns of the `design`."""

    design: Design

    def _terms(self, sample: Sample, rate: float, count: int, rng: np.random.Generator) -> _Terms:
        x = sample.x[:, :-1]
        if not self.design.width:
            return _Terms(Warp.affine(), Features.constant(0), np.eye(1))
        units = standardiser(x, self.design.indicator)
        warp = straighten_all(units(x)).after(units)
        expected = rate * sample.x[:, -1]
        residuals = np.sqrt(sample.y + 0.25) - np.sqrt(expected + 0.25)
        targets = (residuals - residuals.mean()) / (residuals.std() or 1.0)
        scales = tune_shape(sample.having(warp(x)), targets[:, None], self.design.parent)
        basis = build_basis(
            warp(x), sample.group, scales, np.zeros(len(scales)), c.RESPONSE.landmarks(count), rng
        )[0]
        kernel = basis.transform[: len(basis.features.centres)]
        transform = scipy.linalg.block_diag(kernel, np.eye(1 + len(scales)))
        return _Terms(warp, basis.features, transform)

    def tune(self, rows: Rows, rng: np.random.Generator) -> CountSettings:
        sample = rows.split()[0]
        rate = (sample.weight @ sample.y + 0.5) / (sample.weight @ sample.x[:, -1])
        terms = self._terms(sample, rate, rows.count, rng)
        values = terms(sample)
        coefficients = np.log(rate) * np.eye(values.shape[1])[terms.constant]
        flat = mean = _means(values, coefficients, sample)
        noise = plain = _Noise.likeliest(sample, flat)
        penalties = _FIRST_PENALTIES
        for _ in range(_TUNING_ROUNDS):
            fit = _Fit.of(rows, terms, terms.penalty(*penalties), noise, coefficients)
            coefficients = fit.coefficients
            penalties = _best_penalties(fit, terms)
            held_out = fit.without_each_fold(terms.penalty(*penalties))
            mean = _means(values, held_out[_fold(sample)], sample)
            noise = _Noise.likeliest(sample, mean)
        gains = noise.logs(sample.y, mean) - plain.logs(sample.y, flat)
        is_linear = penalties[1] == _KERNEL_PENALTIES[0]
        description = (
            f"{'log-linear' if is_linear else 'kernel'} rate, variance "
            f"μ + {noise.dispersion:.2g} μ{'²' * (noise.power == 2)}"
        )
        return CountSettings(
            float(np.average(gains, weights=sample.weight)),
            description,
            terms.features.inverse_bandwidths * (not is_linear),
            *(terms, terms.penalty(*penalties), noise, coefficients),
        )

    def fit(self, rows: Rows, settings: CountSettings) -> Counted:
        terms, noise = settings.terms, settings.noise
        found = _Fit.of(rows, terms, settings.penalty, noise, settings.coefficients).coefficients
        features, log_rate = terms.features, terms.transform @ found
        if not settings.relevance.any():
            log_rate = log_rate[len(features.centres) :]
            features = features.without_centres()
        return Counted(terms.warp, features, log_rate, *noise)


def _best_penalties(fit: _Fit, terms: _Terms) -> tuple[float, float]:
    """Where events are many, a slope is hardly shrunk, so a weak and real effect survives."""

    def merit(penalties: tuple[float, float]) -> float:
        price = _KERNEL_EVIDENCE * (penalties[1] != _KERNEL_PENALTIES[0])
        return fit.held_out(terms.penalty(*penalties)) - price

    information = fit.informations.sum(axis=0).diagonal()
    events, lines = information[terms.constant], information[terms.constant + 1 :]
    allowed: Sequence[float] = _LINE_PENALTIES
    if events >= c.SLOPE_ROWS * len(lines):
        most = max(c.SLOPE_SHRINKAGE * lines.min(initial=np.inf), min(_LINE_PENALTIES))
        allowed = [penalty for penalty in _LINE_PENALTIES if penalty <= most]
    return max(product(allowed, _KERNEL_PENALTIES), key=merit)
