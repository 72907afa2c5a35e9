"""How a numeric column was observed: the other columns that say so, and what they say of a cell."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.names import listing, locate

LOWER, UPPER, ENTRY, EXPOSURE = range(4)
"""The notes on a cell: the closed ends of its range, which are equal for a value and infinite for
a blank; the value that it had to pass, or -inf; and its exposure."""

_BLANK_EVENTS = frozenset({"", "na", "n/a", "nan", "?"})
"""Fewer than among numbers, since "none" or "-" may well say that nothing happened."""
_REMEDIES = {
    "events": "Add it, with an event in every row if no time is censored.",
    "entry": "Add it, with the start of time in every row if no entry is delayed.",
    "exposure": "Add it, with 1 in every row for rates.",
}


@dataclass(frozen=True)
class Observation:
    """`events`, `entry` and `exposure` name other columns of the table, or are None.

    Attributes:
        event_codes: The cells of `events` that mean an event; by default true or 1.
        has_ranges: Whether any training cell was a range.
        seen_from: The code below which the training cells were only ranges, if they were.
        seen_to: The code above which they were: the end of the follow-up.
        shows_bound: Whether the lower bound was written out although the values just over it
            were not. Then "<5" is not 0, as where small counts are suppressed.
    """

    events: Hashable = None
    event_codes: tuple[Hashable, ...] = ()
    entry: Hashable = None
    exposure: Hashable = None
    has_ranges: bool = False
    seen_from: float | None = None
    seen_to: float | None = None
    shows_bound: bool = False

    @property
    def columns(self) -> list[Hashable]:
        return [name for name in (self.events, self.entry, self.exposure) if name is not None]

    @property
    def is_plain(self) -> bool:
        return not (self.has_ranges or self.columns)

    def read_like(self, other: "Observation") -> "Observation":
        """With the events and the entry in the columns where `other` has them."""
        return replace(self, events=other.events, event_codes=other.event_codes, entry=other.entry)

    def within(self, frame: pd.DataFrame) -> "Observation":
        """Only the events, and those only if the frame has them."""
        has_events = self.events is not None and locate([self.events], frame.columns)
        return Observation(self.events, self.event_codes) if has_events else Observation()

    def cells_of(self, role: str, owner: Hashable, frame: pd.DataFrame) -> pd.Series:
        name = getattr(self, role)
        if not (position := locate([name], frame.columns)):
            raise DataError(
                f"Column {owner!r} goes with {name!r}, as {role}= said, and the table lacks that. "
                + _REMEDIES[role]
            )
        return frame.iloc[:, position[name]]

    def censored(self, owner: Hashable, frame: pd.DataFrame, is_known: Array) -> Array:
        """Which of the `owner`'s known cells are times at which the event had not come yet."""
        series = self.cells_of("events", owner, frame)
        rows, values = cells.distinct(series, self.events)
        spelled = [cells.spelling(value) for value in values]
        blanks = [str(value).strip().casefold() in _BLANK_EVENTS for value in values]
        is_blank = np.array([*blanks, True])[rows]
        if (is_blank & is_known).any():
            raise DataError(
                f"Column {self.events!r} must say whether {owner!r} ended in an event, but has "
                f"{cells.first(series, is_blank & is_known)}. Fill it in, or empty that time too."
            )
        if self.event_codes:
            wanted = [cells.spelling(code) for code in self.event_codes]
        else:
            wanted = [True]
            is_other = np.array([*(code not in (False, True) for code in spelled), False])[rows]
            if (is_other := is_other & is_known).any():
                raise DataError(
                    f"Column {self.events!r} has {cells.first(series, is_other)}, which is neither "
                    f"true nor false. Its codes are {listing(values)}. Say which is the event, as "
                    f"in events={{{owner!r}: ({self.events!r}, code)}}."
                )
        is_event = np.array([*(code in wanted for code in spelled), False])[rows]
        return np.asarray(is_known & ~is_event)

    def with_events(self, series: pd.Series, rows: Array) -> pd.Series:
        """The cells of `events`, with an event in these rows."""
        wanted = [cells.spelling(code) for code in self.event_codes or (True,)]
        is_event = np.array([cells.spelling(value) in wanted for value in series], dtype=bool)
        event: Hashable = True if series.dtype.kind in "bO" else 1
        if is_event.any():
            event = series.iloc[int(np.argmax(is_event))]
        elif self.event_codes:
            event = self.event_codes[0]
        if isinstance(series.dtype, pd.CategoricalDtype) and event not in series.cat.categories:
            series = series.cat.add_categories([event])
        elif isinstance(series.dtype, pd.StringDtype):
            event = str(event)
        return series.mask(rows & ~is_event, event)

    def exposures(self, owner: Hashable, frame: pd.DataFrame, least: Array) -> Array:
        """`least` is the least that each count can be, and -inf for a blank one."""
        series = self.cells_of("exposure", owner, frame)
        amounts = cells.numbers(series, self.exposure)
        faults = (
            (np.isnan(amounts) & (least > -np.inf), "is needed for each count"),
            (amounts < 0, "may not be negative"),
            ((amounts == 0) & (least > 0), f"may be 0 only where {owner!r} is 0"),
        )
        for rows, rule in faults:
            if rows.any():
                raise DataError(
                    f"The exposure ({self.exposure!r}) {rule}, but has {cells.first(series, rows)}"
                    ". Correct it, or drop the row."
                )
        return np.nan_to_num(amounts, nan=1.0)


def plain_notes(codes: Array) -> Array:
    """Those of cells that are values or blanks."""
    is_blank = np.isnan(codes)
    lower = np.where(is_blank, -np.inf, codes)
    upper = np.where(is_blank, np.inf, codes)
    return np.column_stack([lower, upper, np.full(len(codes), -np.inf), np.ones(len(codes))])


def is_range(notes: Array) -> Array:
    lower, upper = notes[..., LOWER], notes[..., UPPER]
    return np.asarray((lower < upper) & (np.isfinite(lower) | np.isfinite(upper)))


def exact_codes(notes: Array) -> Array:
    """NaN for a range or a blank."""
    return np.where(notes[..., LOWER] == notes[..., UPPER], notes[..., LOWER], np.nan)
