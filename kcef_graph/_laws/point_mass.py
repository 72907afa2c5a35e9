"""Laws with all of their mass at one point: a set value, or an exact function of the parents."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Stratum


@dataclass(frozen=True, eq=False)
class PointMass:
    """All mass at `value`, which has one code per column."""

    value: Array

    def given(self, x: Array) -> "PointMassBatch":
        values = np.tile(self.value, (len(x), 1))
        return PointMassBatch(values, values, np.zeros(values.shape))


@dataclass(frozen=True, eq=False)
class Exact:
    """A function from rows of the parents' codes to a code, recorded to the nearest `step`.

    A value satisfies it within half a step plus `absolute + relative * |value|`.
    """

    function: Callable[[Array], Array]
    step: float
    absolute: float
    relative: float

    takes_codes: ClassVar[bool] = True

    def tolerance(self, values: Array) -> Array:
        return np.asarray(self.step / 2 + self.absolute + self.relative * np.abs(values))

    def given(self, codes: Array) -> "PointMassBatch":
        exact = self.function(codes)[:, None]
        # Dividing by the steps in a unit gives 0.3, where multiplying by 0.1 would not.
        size, parts = Fraction(str(self.step)).as_integer_ratio()
        recorded = np.round(exact / self.step) * float(size) / float(parts) if size else exact
        return PointMassBatch(recorded, exact, self.tolerance(exact))


@dataclass(frozen=True, eq=False)
class PointMassBatch:
    """Each row draws its `values`, and accepts what lies within `tolerance` of its `centres`."""

    values: Array
    centres: Array
    tolerance: Array

    @property
    def size(self) -> int:
        return len(self.values)

    def _matches(self, y: Array, rows: Array) -> Array:
        gaps = np.abs(y.reshape(len(y), self.values.shape[1]) - self.centres[rows])
        return np.asarray((gaps <= self.tolerance[rows]).all(axis=1))

    def logpdf(self, y: Array, rows: Array) -> Array:
        return np.where(self._matches(y, rows), 0.0, -np.inf)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        return np.zeros(y.shape)

    def cdf(self, y: Array, rows: Array) -> Array:
        return np.where((y >= self.values[rows, 0]) | self._matches(y, rows), 1.0, 0.0)

    def sf(self, y: Array, rows: Array) -> Array:
        return 1 - self.cdf(y, rows)

    def ppf(self, q: Array, rows: Array) -> Array:
        return np.asarray(self.values[rows, 0])

    def is_atom(self, y: Array) -> Array:
        return np.ones(len(y), dtype=bool)

    def moments(self) -> tuple[Array, Array]:
        return self.values[:, 0], np.zeros(self.size)

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        return self.values.copy(), []
