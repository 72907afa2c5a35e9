"""A time that closely follows another, as a discharge does an admission, recorded by their gap."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import median_abs_deviation

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.schema import Column, Schema
from kcef_graph._synthesis.digits import Digits
from kcef_graph._synthesis.disclosure import Owners
from kcef_graph._synthesis.recording import Recorder
from kcef_graph._synthesis.showing import Showable

_LEAST_ROWS = 10
_MOST_SPREAD = 0.25
"""A time follows another if their gap has at most this share of its own spread."""


def _gaps(schema: Schema, matrix: Array, origin: int, position: int) -> Array:
    """In steps. NaN where a time is blank, or is a placeholder such as 9999-12-31."""
    gaps = matrix[:, position] - matrix[:, origin]
    for k in (origin, position):
        gaps[np.isin(matrix[:, k], schema.columns[k].bounds)] = np.nan
    return np.asarray(gaps)


def _have_equal_steps(first: Column, second: Column) -> bool:
    if first.clock is None or second.clock is None:
        return False
    return (first.clock.step, first.clock.months) == (second.clock.step, second.clock.months)


def find_origin(schema: Schema, cells: Array, position: int, parents: Array) -> int | None:
    """The parent that a column of times follows most closely, if it follows any."""
    spreads = {}
    for parent in parents.tolist():
        if not _have_equal_steps(schema.columns[parent], schema.columns[position]):
            continue
        gaps = _gaps(schema, cells, parent, position)
        known = ~np.isnan(gaps)
        if known.sum() < _LEAST_ROWS:
            continue
        spread = median_abs_deviation(gaps[known])
        if spread < _MOST_SPREAD * median_abs_deviation(cells[known, position]):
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
