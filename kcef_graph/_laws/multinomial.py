"""The law of a categorical node: a kernel exponential family over its levels."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._laws.features import Features
from kcef_graph._laws.protocol import Stratum, choose
from kcef_graph._numerics.warps import Warp


@dataclass(frozen=True, eq=False)
class Multinomial:
    """p(level | x) ∝ exp(features(warp(x)) @ logits)."""

    x_warp: Warp
    features: Features
    logits: Array
    farthest: float

    def given(self, x: Array) -> "MultinomialBatch":
        inputs = np.clip(self.x_warp(x), -self.farthest, self.farthest)
        return MultinomialBatch(
            special.log_softmax(self.features.times(self.logits.T, inputs).T, axis=1)
        )


class MultinomialBatch:
    """Values are level codes 0, 1, ..."""

    def __init__(self, log_probabilities: Array) -> None:
        self.log_probabilities = log_probabilities
        self.probabilities = np.exp(log_probabilities)
        self.size, self._codes = len(log_probabilities), np.arange(log_probabilities.shape[1])

    def logpdf(self, y: Array, rows: Array) -> Array:
        code = np.clip(y, 0, self._codes[-1]).astype(np.intp)
        return np.where(code == y, self.log_probabilities[rows, code], -np.inf)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        return np.zeros(len(y))

    def cdf(self, y: Array, rows: Array) -> Array:
        return np.asarray(
            np.minimum(np.vecdot(self.probabilities[rows], self._codes <= y[:, None]), 1.0)
        )

    def sf(self, y: Array, rows: Array) -> Array:
        return np.asarray(
            np.minimum(np.vecdot(self.probabilities[rows], self._codes > y[:, None]), 1.0)
        )

    def ppf(self, q: Array, rows: Array) -> Array:
        return choose(self.probabilities[rows], q * (1 - 1e-13)).astype(float)

    def is_atom(self, y: Array) -> Array:
        return np.ones(len(y), dtype=bool)

    def moments(self) -> tuple[Array, Array]:
        mean = self.probabilities @ self._codes
        return mean, np.vecdot(self.probabilities, (self._codes - mean[:, None]) ** 2)

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        return choose(self.probabilities, rng.random(self.size))[:, None].astype(float), []
