"""Laws with all of their mass at one point: a set value, or an exact function of the parents."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import BatchOfTails, ConditionalLaw, Draws, Moves, Support


@dataclass(frozen=True, eq=False)
class PointMass(ConditionalLaw):
    """All mass at `value`, which has one code per column."""

    value: Array

    @property
    def setting(self) -> Array:
        return self.value

    def given(self, codes: Array) -> "PointMassBatch":
        values = np.tile(self.value, (len(codes), 1))
        return PointMassBatch(values, values, np.zeros(values.shape))


@dataclass(frozen=True, eq=False)
class Exact(ConditionalLaw):
    """A function from rows of the parents' codes to a code, recorded to the nearest `step`.

    A value satisfies it within half a step plus `absolute + relative * |value|`.
    """

    function: Callable[[Array], Array]
    step: float
    absolute: float
    relative: float

    @property
    def formula(self) -> "Exact":
        return self

    def tolerance(self, values: Array) -> Array:
        return np.asarray(self.step / 2 + self.absolute + self.relative * np.abs(values))

    def given(self, codes: Array) -> "PointMassBatch":
        exact = self.function(codes)[:, None]
        # Dividing by the steps in a unit gives 0.3, where multiplying by 0.1 would not.
        size, parts = Fraction(str(self.step)).as_integer_ratio()
        recorded = np.round(exact / self.step) * float(size) / float(parts) if size else exact
        return PointMassBatch(recorded, exact, self.tolerance(exact))


class PointMassBatch(BatchOfTails):
    """Each row draws its `values`, and accepts what lies within `tolerance` of its `centres`."""

    support = Support(is_discrete=True)

    def __init__(self, values: Array, centres: Array, tolerance: Array) -> None:
        self.values = values
        self._centres = centres
        self._tolerance = tolerance
        self.size = len(values)

    def _matches(self, y: Array, rows: Array) -> Array:
        gaps = np.abs(y.reshape(len(y), self.values.shape[1]) - self._centres[rows])
        return np.asarray((gaps <= self._tolerance[rows]).all(axis=1))

    def logpdf(self, y: Array, rows: Array) -> Array:
        return np.where(self._matches(y, rows), 0.0, -np.inf)

    def cdf(self, y: Array, rows: Array) -> Array:
        return np.where((y >= self.values[rows, 0]) | self._matches(y, rows), 1.0, 0.0)

    def sf(self, y: Array, rows: Array) -> Array:
        return 1 - self.cdf(y, rows)

    def log_mass(self, lower: Array, upper: Array, rows: Array) -> Array:
        values = self.values[rows, 0]
        return np.where((lower < values) & (values <= upper), 0.0, -np.inf)

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        return np.asarray(self.values[rows, 0])

    def moments(self) -> tuple[Array, Array]:
        return self.values[:, 0], np.zeros(self.size)

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        copies = 1 if moves is None else moves.chains * moves.draws
        return Draws.exact(self.values[rows.repeat(copies)])
