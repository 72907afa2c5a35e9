"""A column that is recorded by its gap from another, as a discharge follows an admission."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous, Integer
from kcef_graph._data.schema import Column, Schema
from kcef_graph._synthesis.digits import Digits
from kcef_graph._synthesis.disclosure import Owners
from kcef_graph._synthesis.recording import Recorder, median_deviation
from kcef_graph._synthesis.showing import Showable

_LEAST_ROWS = 10
_MOST_SPREAD = 0.25
"""A time follows another if their gap has at most this share of its own spread."""
_LEAST_TIES = 0.1
_MOST_CHANCE_TIES = 0.01
"""A whole number follows another that it often equals, although it seldom would by chance. So do
two times that are censored on the same day."""


def _gaps(schema: Schema, matrix: Array, origin: int, position: int) -> Array:
    """In steps. NaN where a cell is blank or on a bound, as a placeholder like 9999-12-31 is."""
    gaps = matrix[:, position] - matrix[:, origin]
    for k in (origin, position):
        gaps[np.isin(matrix[:, k], schema.columns[k].bounds)] = np.nan
    return np.asarray(gaps)


def _have_equal_steps(first: Column, second: Column) -> bool:
    if first.clock is None or second.clock is None:
        return False
    return (first.clock.step, first.clock.months) == (second.clock.step, second.clock.months)


def _are_whole(*columns: Column) -> bool:
    return all(isinstance(column.kind, Integer) and not column.clock for column in columns)


def _are_tied(origins: Array, values: Array) -> bool:
    ordered = np.sort(origins)
    matches = ordered.searchsorted(values, "right") - ordered.searchsorted(values)
    is_tie = origins == values
    by_chance = (matches - is_tie).mean() / len(values)
    return bool(is_tie.mean() >= _LEAST_TIES and by_chance <= _MOST_CHANCE_TIES)


def find_origin(schema: Schema, cells: Array, position: int, parents: Array) -> int | None:
    """The parent that a column follows most closely, if it follows any."""
    spreads = {}
    for parent in parents.tolist():
        pair = schema.columns[parent], schema.columns[position]
        are_times = _have_equal_steps(*pair)
        if not (are_times or _are_whole(*pair)):
            continue
        gaps = _gaps(schema, cells, parent, position)
        known = ~np.isnan(gaps)
        if known.sum() < _LEAST_ROWS:
            continue
        spread = median_deviation(gaps[known])
        values = cells[known, position]
        is_close = are_times and spread < _MOST_SPREAD * median_deviation(values)
        if is_close or _are_tied(cells[known, parent], values):
            spreads[parent] = spread
    return min(spreads, key=spreads.__getitem__, default=None)


@dataclass(frozen=True, eq=False)
class Elapsed:
    """Gives each drawn gap the recorded gap of its rank.

    A smooth density blurs the edge at which a gap is 0, and the ranks of the times themselves
    would blur it more. As a rule, this refuses a time that one subject alone has.
    """

    schema: Schema
    origin: int
    position: int
    showable: Showable
    recorder: Recorder

    @classmethod
    def of(
        cls,
        schema: Schema,
        origin: int,
        position: int,
        showable: Showable,
        codes: Array,
        subjects: Array,
        weight: Array,
        rng: np.random.Generator,
    ) -> "Elapsed":
        """`weight` is that of the first rows of `codes`, which give the gaps their shares."""
        column = replace(schema.columns[position], kind=Continuous())
        gaps = _gaps(schema, codes, origin, position)
        known = np.flatnonzero(~np.isnan(gaps[: len(weight)]))
        shown = Showable.of(Digits.of(column, gaps[known]), Owners.of(gaps, subjects), None)
        recorder = Recorder.of(column, shown, gaps[known], weight[known], rng)
        return cls(schema, origin, position, showable, recorder)

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.position,)

    def broken(self, schema: Schema, matrix: Array) -> Array:
        return self.showable.is_hidden(matrix[:, self.position])

    def record(
        self, matrix: Array, rng: np.random.Generator
    ) -> tuple[Array, Callable[[Array], Array]]:
        """A block's times as recorded, and the same map for any rows that must be drawn again."""
        gaps = self._untied_gaps(matrix, rng)
        _, by_rank = self.recorder.record(gaps[~np.isnan(gaps)], rng)

        def recorded(rows: Array) -> Array:
            times = rows[:, self.position].copy()
            drawn = self._untied_gaps(rows, rng)
            known = ~np.isnan(drawn)
            times[known] = rows[known, self.origin] + by_rank(drawn[known])
            return times

        return recorded(matrix), recorded

    def _untied_gaps(self, matrix: Array, rng: np.random.Generator) -> Array:
        gaps = _gaps(self.schema, matrix, self.origin, self.position)
        return gaps + rng.uniform(-0.5, 0.5, len(gaps))
