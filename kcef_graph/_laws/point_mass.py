"""The law of a node that an intervention has set."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Stratum


@dataclass(frozen=True, eq=False)
class PointMass:
    """All mass at `value`, which has one code per column."""

    value: Array

    def given(self, x: Array) -> "PointMassBatch":
        return PointMassBatch(self.value, len(x))


@dataclass(eq=False)
class PointMassBatch:
    value: Array
    size: int

    def logpdf(self, y: Array, rows: Array) -> Array:
        matches = (y.reshape(len(y), len(self.value)) == self.value).all(axis=1)
        return np.where(matches, 0.0, -np.inf)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        return np.zeros(y.shape)

    def cdf(self, y: Array, rows: Array) -> Array:
        return np.where(y >= self.value[0], 1.0, 0.0)

    def sf(self, y: Array, rows: Array) -> Array:
        return 1 - self.cdf(y, rows)

    def ppf(self, q: Array, rows: Array) -> Array:
        return np.full(len(q), self.value[0])

    def is_atom(self, y: Array) -> Array:
        return np.ones(len(y), dtype=bool)

    def moments(self) -> tuple[Array, Array]:
        return np.full(self.size, self.value[0]), np.zeros(self.size)

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        return np.tile(self.value, (self.size, 1)), []
