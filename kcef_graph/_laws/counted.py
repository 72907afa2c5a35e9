"""The law of a count whose mean is proportional to its exposure."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._laws.design import design_matrix
from kcef_graph._laws.features import Features
from kcef_graph._laws.protocol import Batch, BatchOfTails, ConditionalLaw, Support
from kcef_graph._laws.stated import FunctionBatch
from kcef_graph._numerics.roots import least_value
from kcef_graph._numerics.warps import Warp

_SUPPORT = Support(0.0, np.inf, True)
_LEAST_MEAN = 1e-100
"""An exposure of 0 gives this mean, under which any count but 0 is all but impossible."""
_FARTHEST = 1e12


def negative_binomial_logs(y: Array, mean: Array, shape: Array) -> Array:
    """The log-probability of counts whose variance is mean + mean² / shape."""
    ways = -special.betaln(shape, y + 1) - np.log(shape + y)
    return np.asarray(ways - shape * np.log1p(mean / shape) - y * np.log1p(shape / mean))


def shapes(mean: Array, dispersion: float, power: float) -> Array:
    """Those under which the variance is mean + dispersion · mean^power."""
    return np.asarray(mean ** (2 - power) / dispersion)


@dataclass(frozen=True, eq=False)
class Counted(ConditionalLaw):
    """A negative binomial, with the mean exposure · exp(features(x_warp(x)) @ log_rate).

    The exposure is 1, or else it is one more parent than the features read, the last.

    Attributes:
        power: 1 if a row's events come in clusters, and 2 if each row has a rate of its own.
    """

    x_warp: Warp
    features: Features
    log_rate: Array
    dispersion: float
    power: float
    parents: Schema | None = None

    def reading(self, parents: Schema, leak: float) -> "Counted":
        return replace(self, parents=parents)

    def _laws(self, codes: Array) -> tuple[Batch, Array]:
        is_void = np.isnan(codes).any(axis=1)
        codes = np.nan_to_num(codes)
        design = codes if self.parents is None else design_matrix(self.parents, codes)
        x, exposure = np.hsplit(design, [len(self.features.shift)])
        rate = np.exp(self.features(self.x_warp(x).clip(-_FARTHEST, _FARTHEST)) @ self.log_rate)
        mean = np.maximum(rate * exposure.prod(axis=1), _LEAST_MEAN)
        return NegativeBinomialBatch(mean, shapes(mean, self.dispersion, self.power)), is_void

    def given(self, codes: Array) -> Batch:
        spans = np.ones(codes.shape[1])
        if self.parents is not None:
            spans[[bool(c.levels) and not c.is_spaced for c in self.parents.columns]] = np.nan
        return FunctionBatch(self._laws, codes, spans, _SUPPORT)


class NegativeBinomialBatch(BatchOfTails):
    support = _SUPPORT

    def __init__(self, mean: Array, shape: Array) -> None:
        self._mean = mean
        self._shape = shape
        self.size = len(mean)

    def logpdf(self, y: Array, rows: Array) -> Array:
        is_count = np.isfinite(y) & (y >= 0) & (np.floor(y) == y)
        counts = np.where(is_count, y, 0.0)
        logs = negative_binomial_logs(counts, self._mean[rows], self._shape[rows])
        return np.where(is_count, logs, -np.inf)

    def _beta_arguments(self, y: Array, rows: Array) -> tuple[Array, Array, Array]:
        mean, shape = self._mean[rows], self._shape[rows]
        return np.floor(y.clip(0, 1e15)) + 1, shape, mean / (mean + shape)

    def cdf(self, y: Array, rows: Array) -> Array:
        return np.where(y < 0, 0.0, special.betaincc(*self._beta_arguments(y, rows)))

    def sf(self, y: Array, rows: Array) -> Array:
        return np.where(y < 0, 1.0, special.betainc(*self._beta_arguments(y, rows)))

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        def is_reached(y: Array) -> Array:
            return self.sf(y, rows) <= q if from_above else self.cdf(y, rows) >= q

        # Cantelli's inequality bounds the search.
        beyond = np.maximum(q if from_above else 1 - q, 1e-20)
        mean, variance = (moment[rows] for moment in self.moments())
        ends = np.array([np.zeros(len(q)), np.ceil(mean + np.sqrt(variance / beyond))])
        values = least_value(is_reached, ends, True)
        return np.where(q == (0 if from_above else 1), np.inf, values)

    def moments(self) -> tuple[Array, Array]:
        return self._mean, self._mean + self._mean**2 / self._shape
