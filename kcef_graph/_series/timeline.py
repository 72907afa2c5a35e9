"""The column that orders the rows: its times as numbers, and the step between two rows."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells, date_numbers
from kcef_graph._data.clock import DAY, read_clock
from kcef_graph._data.dtypes import dtype_name
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.schema import Column

_REGULAR_SHARE = 0.5
"""Rows are on a grid only if this share of them follow the row before by one step."""
_STEP_TOLERANCE = 0.05
"""In steps. Fractions of a year, such as 1949.083, are seldom written in full."""
_DAY_SPREAD = 4
"""Monthly rows may differ by so many days of the month, as last working days do."""
_LAST_DAY = 31
_LEAST_WEEKDAYS = 10
_YEAR_DAYS = 365.25
_EPOCH = np.datetime64("1970-01-01")


@dataclass(frozen=True)
class Timeline:
    """Times are counted in ticks of a `unit`.

    Attributes:
        unit: "codes", which are the column's own; "months"; or "weekdays".
        day: The day of the month on which a tick of "months" falls.
        step: The usual ticks from a row to the next.
        is_regular: Whether a longer interval holds skipped steps. If not, rows are visits.
        start: The tick at which a typical group begins.
    """

    column: Column
    unit: str
    day: int
    step: float
    is_regular: bool
    start: float

    @property
    def name(self) -> Hashable:
        return self.column.name

    def ticks(self, series: pd.Series) -> Array:
        codes = _codes(self.column, series)
        if self.unit == "codes":
            return codes
        days = _days(self.column, codes)
        if self.unit == "months":
            return days.astype("M8[M]").astype(float)
        if (is_weekend := ~np.is_busday(days)).any():
            raise DataError(
                f"The model counts {self.name!r} in days from Monday to Friday, but the table has "
                f"{cells.first(series, is_weekend)}. Drop such rows, or fit a table with some."
            )
        return np.asarray(np.busday_count(_EPOCH, days), dtype=float)

    def times(self, ticks: Array) -> pd.Series:
        """The inverse of `ticks`."""
        clock = self.column.clock
        if self.unit == "codes" or clock is None:
            return self.column.decode(ticks)
        whole = np.rint(ticks).astype(np.int64)
        if self.unit == "months":
            days = np.minimum(_first_day(whole) + self.day, _first_day(whole + 1)) - 1
        else:
            days = np.busday_offset(_EPOCH, whole).astype(np.int64)
        micros = days * DAY + clock.origin % DAY
        return self.column.decode((micros - clock.origin) / clock.step)

    def steps_in(self, intervals: Array) -> Array:
        """The whole steps in each interval of ticks, and NaN where it is off the grid."""
        steps = intervals / self.step
        is_exact = self.column.clock is not None or self.step % 1 == 0
        is_on_grid = np.abs(steps - np.rint(steps)) <= (1e-6 if is_exact else _STEP_TOLERANCE)
        return np.where(is_on_grid & (steps > 0.5), np.rint(steps), np.nan)

    @property
    def cycles(self) -> list[float]:
        """The steps in a day, a week and a year, as far as the column says and they hold some."""
        clock = self.column.clock
        if self.unit == "weekdays":
            spans = [5.0, _YEAR_DAYS * 5 / 7]
        elif self.unit == "months" or (clock and clock.months):
            spans = [12.0 / (clock.step if clock and clock.months else 1)]
        elif clock:
            spans = [days * DAY / clock.step for days in (1, 7, _YEAR_DAYS)]
        else:
            spans = [1.0]
        return [span / self.step for span in spans if span / self.step > 1.9]

    def describe(self) -> str:
        clock = self.column.clock
        unit = clock.resolution if clock and self.unit == "codes" else self.unit
        step = f"{self.step:.4g}"
        if clock:
            count, _, word = unit.rpartition(" ")
            total = self.step * int(count or 1)
            step = f"{total:.4g} {word.removesuffix('s')}{'' if total == 1 else 's'}"
        return f"steps of {step}" if self.is_regular else f"irregular visits, about {step} apart"


def _codes(column: Column, series: pd.Series) -> Array:
    name = column.name
    codes = column.clock.encode(series, name) if column.clock else cells.numbers(series, name)
    if (is_blank := np.isnan(codes)).any():
        raise DataError(
            f"The time ({name!r}) may not be missing, but has {cells.first(series, is_blank)}. "
            "Fill it in, or drop the row."
        )
    return codes


def _days(column: Column, codes: Array) -> Array:
    assert column.clock is not None
    micros = column.clock.origin + np.rint(codes * column.clock.step).astype(np.int64)
    return np.asarray(micros // DAY).astype("M8[D]")


def _first_day(months: Array) -> Array:
    """Both are counted from 1970."""
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def time_column(name: Hashable, series: pd.Series) -> Column:
    known = series.dropna()
    is_category = isinstance(series.dtype, pd.CategoricalDtype)
    dtype = "object" if is_category else dtype_name(series.dtype)
    is_numeric = cells.has_numbers(series) or not len(known)
    if is_numeric or cells.number(known.iloc[0]) is not None:
        numbers = cells.numbers(known, name)
        if not (len(known) and date_numbers.look_like_dates(numbers)):
            is_whole = (numbers % 1 == 0).all()
            plain = "int64" if is_whole else "float64"
            return Column(name, Continuous(), dtype if is_numeric else plain)
    try:
        return Column(name, Continuous(), dtype, clock=read_clock(series, name)[0])
    except DataError as error:
        raise DataError(
            f"time= takes numbers or dates, as from pandas.to_datetime. {error}"
        ) from None


def _stepped(timeline: Timeline, ticks: Array, follows: Array) -> Timeline:
    """With the step of sorted ticks. `follows` marks those that are in the group before them."""
    intervals = np.diff(ticks)[follows]
    start = float(np.quantile(ticks[np.r_[True, ~follows]], 0.5, method="lower"))
    usual = float(np.quantile(intervals, _REGULAR_SHARE, method="lower"))
    if usual <= 0:
        return replace(timeline, is_regular=False)
    if usual % 1:
        usual = float(intervals[np.abs(intervals / usual - 1) < 0.5].mean())
    timeline = replace(timeline, step=usual, start=start)
    return replace(timeline, is_regular=not np.isnan(timeline.steps_in(intervals)).any())


def _calendars(timeline: Timeline, codes: Array) -> list[Timeline]:
    """The other ways in which these dates may be counted."""
    clock = timeline.column.clock
    if clock is None or clock.months or clock.step % DAY or clock.form in ("time", "duration"):
        return []
    days = _days(timeline.column, codes)
    months = days.astype("M8[M]").astype(np.int64)
    day = days.astype(np.int64) - _first_day(months) + 1
    days_left = _first_day(months + 1) - days.astype(np.int64)
    if days_left.max() <= _DAY_SPREAD:
        return [replace(timeline, unit="months", day=_LAST_DAY)]
    if np.ptp(day) <= _DAY_SPREAD:
        return [replace(timeline, unit="months", day=int(np.median(day)))]
    if clock.step == DAY and len(np.unique(days)) >= _LEAST_WEEKDAYS and np.is_busday(days).all():
        return [replace(timeline, unit="weekdays")]
    return []


def timeline_of(name: Hashable, series: pd.Series, group: Array) -> Timeline:
    """The calendar on which the rows of each group are evenly spaced, if there is one."""
    plain = Timeline(time_column(name, series), "codes", 1, 1.0, False, 0.0)
    codes = plain.ticks(series)
    order = np.lexsort((codes, group))
    follows = np.diff(group[order]) == 0
    if not follows.any():
        raise DataError(
            f"No row has an earlier one in its group, so time={name!r} orders nothing. Check "
            "groups=, or leave time= out."
        )
    plain = _stepped(plain, codes[order], follows)
    for calendar in _calendars(plain, codes):
        calendar = _stepped(calendar, calendar.ticks(series)[order], follows)
        if calendar.is_regular and (calendar.unit == "months" or calendar.step == 1):
            return calendar
    return plain
