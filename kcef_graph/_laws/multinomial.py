"""The law of a categorical node: a kernel exponential family over its levels."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.features import Features
from kcef_graph._laws.forest import Poll
from kcef_graph._laws.protocol import Gradient, Stratum, choose
from kcef_graph._numerics.warps import Warp


@dataclass(frozen=True, eq=False)
class Multinomial:
    """p(level | x) ∝ exp(features(warp(x)) @ logits), where a `poll` adds inputs to warp(x)."""

    x_warp: Warp
    features: Features
    logits: Array
    farthest: float
    poll: Poll | None = None

    def given(self, x: Array) -> "MultinomialBatch":
        return MultinomialBatch(self, x)


class LevelBatch:
    """Values are level codes 0, 1, ..."""

    def __init__(self, log_probabilities: Array) -> None:
        self.log_probabilities, self.probabilities = log_probabilities, np.exp(log_probabilities)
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


class MultinomialBatch(LevelBatch):
    def __init__(self, law: Multinomial, x: Array) -> None:
        warped, self._slopes = law.x_warp.with_slope(x)
        self._law, self._inputs = law, warped.clip(-law.farthest, law.farthest)
        if law.poll:
            self._inputs = np.hstack([self._inputs, law.poll(self._inputs)])
        logits = law.features.times(law.logits.T, self._inputs)
        logits -= logits.max(axis=0)
        super().__init__((logits - np.log(np.exp(logits).sum(axis=0))).T)

    def logpdf_and_gradient(self, y: Array) -> Gradient:
        law, d_logits = self._law, (self._codes[:, None] == y) - self.probabilities.T
        d_inputs = law.features.pullback(law.logits.T, self._inputs, d_logits)
        d_inputs *= np.abs(self._inputs) < law.farthest
        d_x = d_inputs[:, : self._slopes.shape[1]] * self._slopes
        return Gradient(self.logpdf(y, np.arange(self.size)), np.zeros(self.size), d_x)
