"""Stated probabilities, a law that a file lacks, and the batch of a user's function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import (
    Batch,
    BatchOfTails,
    ConditionalLaw,
    Draws,
    Gradient,
    Moves,
    Support,
    choose,
)
from kcef_graph._numerics.differences import difference_quotient, steps_at


class LevelBatch(BatchOfTails):
    """Values are the codes 0, 1, ... of levels, with a row of `probabilities` for each row."""

    def __init__(self, probabilities: Array) -> None:
        self._chances = probabilities / probabilities.sum(axis=1, keepdims=True)
        self._codes = np.arange(probabilities.shape[1], dtype=float)
        self.size = len(probabilities)
        self.support = Support(0.0, self._codes[-1], True, self._codes)

    def logpdf(self, y: Array, rows: Array) -> Array:
        code = np.nan_to_num(y).clip(0, self._codes[-1]).astype(np.intp)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self._chances[rows, code] * (code == y)))

    def cdf(self, y: Array, rows: Array) -> Array:
        return np.asarray(np.minimum(np.vecdot(self._chances[rows], self._codes <= y[:, None]), 1))

    def sf(self, y: Array, rows: Array) -> Array:
        return np.asarray(np.minimum(np.vecdot(self._chances[rows], self._codes > y[:, None]), 1))

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        if from_above:
            return np.asarray(self._codes[::-1][choose(self._chances[rows, ::-1], q * (1 + 1e-13))])
        return np.asarray(self._codes[choose(self._chances[rows], q * (1 - 1e-13))])

    def moments(self) -> tuple[Array, Array]:
        mean = self._chances @ self._codes
        return mean, np.vecdot(self._chances, (self._codes - mean[:, None]) ** 2)


@dataclass(frozen=True, eq=False)
class Shares(ConditionalLaw):
    """One probability for each level, whatever the parents."""

    probabilities: Array

    def given(self, codes: Array) -> LevelBatch:
        return LevelBatch(np.tile(self.probabilities, (len(codes), 1)))


@dataclass(frozen=True)
class Absent(ConditionalLaw):
    """What a file holds in place of a function."""

    def given(self, codes: Array) -> NoReturn:
        raise ValueError("a node has no law")


Evaluation = Callable[[Array], tuple[Batch, Array]]
"""From rows of parents to their batch, and which rows are void."""


class FunctionBatch(Batch):
    """The laws that a user's function returns. A void row has impossible parents, so its density
    is 0 and all else is NaN.

    The function is called when first needed. `spans` has the typical range of each parent, and NaN
    for a label.
    """

    def __init__(self, evaluate: Evaluation, codes: Array, spans: Array, support: Support) -> None:
        self._evaluate = evaluate
        self._codes = codes
        self._spans = spans
        self._evaluated: tuple[Batch, Array] | None = None
        self.size = len(codes)
        self.support = support

    def _laws(self) -> tuple[Batch, Array]:
        self._evaluated = self._evaluated or self._evaluate(self._codes)
        return self._evaluated

    def logpdf(self, y: Array, rows: Array) -> Array:
        laws, void = self._laws()
        return np.where(void[rows], -np.inf, laws.logpdf(y, rows))

    def log_mass(self, lower: Array, upper: Array, rows: Array) -> Array:
        laws, void = self._laws()
        return np.where(void[rows], np.nan, laws.log_mass(lower, upper, rows))

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        laws, void = self._laws()
        return np.where(void[rows], np.nan, laws.quantile(q, rows, from_above))

    def moments(self) -> tuple[Array, Array]:
        laws, void = self._laws()
        mean, variance = np.where(void, np.nan, laws.moments())
        return mean, variance

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        laws, void = self._laws()
        drawn = laws.draw(rows, moves, rng)
        drawn.values[void[rows].repeat(len(drawn.values) // max(len(rows), 1))] = np.nan
        return drawn

    def _differentiated(
        self, function: Callable[..., Array], rows: Array, *values: Array
    ) -> tuple[Array, Array]:
        """`function(batch, *values, rows)` and its central differences in the numeric parents.

        All the shifted rows go to the user's function in one call.
        """
        numeric = np.flatnonzero(~np.isnan(self._spans))
        steps = steps_at(self._codes[:, numeric], self._spans[numeric]).T
        codes = np.tile(self._codes, (1 + 2 * len(numeric), 1, 1))
        for place, column in enumerate(numeric):
            codes[1 + 2 * place, :, column] -= steps[place]
            codes[2 + 2 * place, :, column] += steps[place]
        shifted = FunctionBatch(self._evaluate, np.concatenate(codes), self._spans, self.support)
        copies = (self.size * np.arange(len(codes))[:, None] + rows).ravel()
        logs = function(shifted, *(np.tile(own, len(codes)) for own in values), copies)
        logs = logs.reshape(len(codes), len(rows))
        d_x = np.zeros((len(rows), self._codes.shape[1]))
        d_x[:, numeric] = difference_quotient(logs[1::2], logs[0], logs[2::2], steps[:, rows]).T
        return logs[0], d_x

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        logs, d_x = self._differentiated(FunctionBatch.logpdf, rows, y)
        if self.support.is_discrete:
            return Gradient(logs, np.zeros(len(y)), d_x)
        laws, void = self._laws()
        return Gradient(logs, np.where(void[rows], 0.0, laws.value_and_gradient(y, rows).d_y), d_x)

    def parent_gradient(self, y: Array, rows: Array) -> tuple[Array, Array]:
        return self._differentiated(FunctionBatch.logpdf, rows, y)

    def mass_and_gradient(self, lower: Array, upper: Array, rows: Array) -> Gradient:
        logs, d_x = self._differentiated(FunctionBatch.log_mass, rows, lower, upper)
        return Gradient(logs, self._laws()[0].mass_and_gradient(lower, upper, rows).d_y, d_x)
