"""A table in the order of time, with a blank row for each skipped step."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.names import locate, suggest
from kcef_graph._data.observation import LOWER, UPPER
from kcef_graph._data.schema import Schema
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._series.tape import Present, Recording
from kcef_graph._series.timeline import Timeline

_MOST_SKIPPED_STEPS = 100_000
_MOST_SKIPPED_RATIO = 10
"""More skipped steps than the first, and than this many for each row, point to a wrong time."""


@dataclass(frozen=True, eq=False)
class Sheet:
    """Groups follow one another, in the order of their labels.

    Attributes:
        group: For each row, the index of its group's label.
        source: Its position in the user's table, or -1 if it is not there.
    """

    schema: Schema
    evidence: Evidence
    group: Array
    tick: Array
    source: Array
    labels: pd.Index

    def __len__(self) -> int:
        return len(self.group)

    @cached_property
    def starts(self) -> Array:
        return np.flatnonzero(np.diff(self.group, prepend=-1))

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.starts, append=len(self))

    @cached_property
    def present(self) -> Present:
        position = np.arange(len(self)) - self.starts.repeat(self.lengths)
        elapsed = np.where(position > 0, np.diff(self.tick, prepend=0.0), np.nan)
        return Present(self.evidence.known, position, self.tick, elapsed)

    @cached_property
    def places(self) -> Array:
        """Where each row of the user's table stands."""
        rows = np.flatnonzero(self.source >= 0)
        return np.asarray(rows[np.argsort(self.source[rows])])

    def recording(self) -> Recording:
        return Recording(self.schema, self.present)

    def take(self, rows: Array) -> "Sheet":
        return replace(
            self,
            evidence=self.evidence.take(rows),
            group=self.group[rows],
            tick=self.tick[rows],
            source=self.source[rows],
        )

    def _of_groups(self, reduce: np.ufunc, position: int) -> Array:
        return np.asarray(reduce.reduceat(self.present.codes[:, position], self.starts))

    def is_constant(self, name: Hashable) -> bool:
        """Whether some group has the column twice, and none has two values or a range of it."""
        position = self.schema.index(name)
        counts = np.add.reduceat(self.evidence.observed[:, position] + 0, self.starts)
        varies = self._of_groups(np.fmin, position) < self._of_groups(np.fmax, position)
        is_plain = self.schema.columns[position].observation.is_plain
        return bool(is_plain and counts.max() > 1 and not varies.any())

    def with_constants(self, names: Iterable[Hashable]) -> "Sheet":
        """With each blank of these columns filled from the rest of its group."""
        evidence = self.evidence.take(np.arange(len(self)))
        for position in map(self.schema.index, names):
            values = self._of_groups(np.fmax, position).repeat(self.lengths)
            rows = ~self.evidence.informative[:, position] & ~np.isnan(values)
            evidence.lower[rows, position] = evidence.upper[rows, position] = values[rows]
        return replace(self, evidence=evidence)


def column_of(frame: pd.DataFrame, name: Hashable, role: str) -> pd.Series:
    if not (found := locate([name], frame.columns)):
        raise DataError(
            f"{role}= names {name!r}, which the table lacks. Add that column, or call "
            "reset_index() if it is the index. " + suggest(name, frame.columns)
        )
    return frame.iloc[:, found[name]]


def groups_of(frame: pd.DataFrame, name: Hashable) -> tuple[Array, pd.Index]:
    """Each row's index among the sorted labels, and those. Without a name there is one group."""
    if name is None:
        return np.zeros(len(frame), dtype=np.intp), pd.RangeIndex(1)
    series = column_of(frame, name, "groups")
    group, labels = pd.factorize(series, sort=True)
    if (group < 0).any():
        raise DataError(
            f"The groups ({name!r}) may not be missing, but have {cells.first(series, group < 0)}. "
            "Give such a row a label of its own, or drop it."
        )
    return group, pd.Index(labels, name=name)


def read_cells(schema: Schema, frame: pd.DataFrame) -> Evidence:
    matrix, notes = schema.read(frame)
    evidence = Evidence.of(matrix)
    for position, own in notes.items():
        evidence.lower[:, position] = own[:, LOWER]
        evidence.upper[:, position] = own[:, UPPER]
    return evidence


def _marked(rows: Array, size: int) -> Array:
    return np.isin(np.arange(size), rows)


def _steps(
    timeline: Timeline, series: pd.Series, ticks: Array, order: Array, sheet_group: Array
) -> Array:
    """From each sorted row to the next; 1 where a new group begins."""
    intervals = np.diff(ticks[order])
    follows = np.diff(sheet_group) == 0
    name = timeline.name
    if (is_repeat := follows & (intervals == 0)).any():
        place = cells.first(series, _marked(order[1:][is_repeat], len(series)))
        raise DataError(
            f"The time ({name!r}) repeats within a group, at {place}. Keep one row for each time, "
            "or name the column that tells the series apart with groups=."
        )
    if not timeline.is_regular:
        return np.ones(len(intervals), dtype=np.intp)
    steps = np.where(follows, timeline.steps_in(intervals), 1.0)
    if (is_off := np.isnan(steps)).any():
        place = cells.first(series, _marked(order[1:][is_off], len(series)))
        raise DataError(
            f"The model has {timeline.describe()} in {name!r}, but the table has {place}, which "
            "falls between two. Correct that time, or fit a table that has such intervals."
        )
    if steps.sum() > max(_MOST_SKIPPED_STEPS, _MOST_SKIPPED_RATIO * len(series)):
        place = cells.first(series, _marked(order[1:][[steps.argmax()]], len(series)))
        raise DataError(
            f"The time ({name!r}) skips {steps.max():,.0f} steps before {place}. Correct that "
            "time, or put the later rows in a group of their own."
        )
    return steps.astype(np.intp)


def sheet_of(
    frame: pd.DataFrame, schema: Schema, evidence: Evidence, timeline: Timeline, groups: Hashable
) -> Sheet:
    """`evidence` holds the frame's cells, in its own order."""
    if not len(frame):
        raise DataError("The table has no rows. Pass at least one.")
    series = column_of(frame, timeline.name, "time")
    ticks = timeline.ticks(series)
    group, labels = groups_of(frame, groups)
    order = np.lexsort((ticks, group))
    spans = np.r_[_steps(timeline, series, ticks, order, group[order]), 1]
    latest = order.repeat(spans)
    skipped = np.arange(len(latest)) - (spans.cumsum() - spans).repeat(spans)
    laid = evidence.take(latest)
    laid.lower[skipped > 0] = -np.inf
    laid.upper[skipped > 0] = np.inf
    tick = ticks[latest] + skipped * timeline.step
    return Sheet(schema, laid, group[latest], tick, np.where(skipped > 0, -1, latest), labels)
