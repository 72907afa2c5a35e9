"""Stated probabilities, a law that a file lacks, and a batch with rows that have no law."""

from dataclasses import dataclass
from typing import ClassVar, NoReturn

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.multinomial import LevelBatch
from kcef_graph._laws.protocol import ScalarBatch, Stratum


def level_batch(probabilities: Array) -> LevelBatch:
    with np.errstate(divide="ignore"):
        return LevelBatch(np.log(probabilities / probabilities.sum(axis=1, keepdims=True)))


@dataclass(frozen=True, eq=False)
class Shares:
    """A root with one probability for each level."""

    probabilities: Array

    def given(self, x: Array) -> LevelBatch:
        return level_batch(np.tile(self.probabilities, (len(x), 1)))


@dataclass(frozen=True)
class Absent:
    """What a file holds in place of a function."""

    takes_codes: ClassVar[bool] = True

    def given(self, codes: Array) -> NoReturn:
        raise ValueError("a node has no law")


@dataclass(frozen=True, eq=False)
class Gapped:
    """A batch whose `void` rows have impossible parents: their density is 0, and all else NaN."""

    batch: ScalarBatch
    void: Array

    @property
    def size(self) -> int:
        return self.batch.size

    def logpdf(self, y: Array, rows: Array) -> Array:
        return np.where(self.void[rows], -np.inf, self.batch.logpdf(y, rows))

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        return np.where(self.void[rows], 0.0, self.batch.grad_logpdf(y, rows))

    def cdf(self, y: Array, rows: Array) -> Array:
        return np.where(self.void[rows], np.nan, self.batch.cdf(y, rows))

    def sf(self, y: Array, rows: Array) -> Array:
        return np.where(self.void[rows], np.nan, self.batch.sf(y, rows))

    def ppf(self, q: Array, rows: Array) -> Array:
        return np.where(self.void[rows], np.nan, self.batch.ppf(q, rows))

    def is_atom(self, y: Array) -> Array:
        return self.batch.is_atom(y)

    def moments(self) -> tuple[Array, Array]:
        mean, variance = np.where(self.void, np.nan, self.batch.moments())
        return mean, variance

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        return self.ppf(rng.random(self.size), np.arange(self.size))[:, None], []
