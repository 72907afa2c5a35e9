"""The hours of the day and the days of the week in which a column's times never fall."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.clock import DAY, Clock
from kcef_graph._data.schema import Schema

_PERIODS = (DAY, 7 * DAY)
_FALSE_FIND = 0.01


def _wall_micros(clock: Clock, codes: Array) -> Array:
    return np.asarray(clock.times(codes).tz_localize(None).asi8)


@dataclass(frozen=True, eq=False)
class Cycle:
    """The sorted times seen in a day or a week, and whether the stretch after each is closed."""

    period: int
    seen: Array
    closed_after: Array

    @classmethod
    def of(cls, micros: Array, period: int, step: int) -> "Cycle":
        """Of n times spread evenly, the chance that any gap reaches g is at most n (1 - g)ⁿ⁻¹."""
        seen = np.unique(micros % period)
        gaps = np.diff(seen, append=seen[0] + period)
        empty_share = (gaps - np.gcd(step, period)).clip(min=0) / period
        chance = len(seen) * (1 - empty_share) ** (len(micros) - 1)
        return cls(period, seen, chance < _FALSE_FIND)

    def is_closed(self, micros: Array) -> Array:
        before = self.seen.searchsorted(micros % self.period, "right") - 1
        return np.asarray(self.closed_after[before] & (self.seen[before] != micros % self.period))


@dataclass(frozen=True, eq=False)
class Hours:
    """The opening hours of one column, on the clocks of its own zone."""

    position: int
    clock: Clock
    cycles: tuple[Cycle, ...]

    @classmethod
    def find(cls, position: int, clock: Clock | None, cells: Array) -> "Hours | None":
        if clock is None or clock.months or clock.form == "duration":
            return None
        micros = _wall_micros(clock, np.unique(cells[~np.isnan(cells)]))
        periods = _PERIODS[:1] if clock.form == "time" else _PERIODS
        cycles = (Cycle.of(micros, period, clock.step) for period in periods)
        telling = tuple(cycle for cycle in cycles if cycle.closed_after.any())
        return cls(position, clock, telling) if telling else None

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.position,)

    def is_closed(self, codes: Array) -> Array:
        micros = _wall_micros(self.clock, np.nan_to_num(codes))
        closed = np.any([cycle.is_closed(micros) for cycle in self.cycles], axis=0)
        return np.asarray(closed & ~np.isnan(codes))

    def broken(self, schema: Schema, matrix: Array) -> Array:
        return self.is_closed(matrix[:, self.position])
