"""Dates, times and durations as whole numbers of steps, and back in the form that they came in."""

import datetime as dt
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data import cells, date_numbers, date_text, dtypes
from kcef_graph._data.date_text import ISO
from kcef_graph._data.kinds import Integer
from kcef_graph._data.support import far_piles
from kcef_graph._data.zones import zone_name

DAY = 86_400_000_000
_UNITS = {
    "day": DAY,
    "hour": 3_600_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1000,
    "microsecond": 1,
}
_MONTH = np.timedelta64(1, "M")
_SHOWS_A_STEP = 10
"""Fewer distinct values may share a long step by chance, and so get one whole unit."""
_FOUR_DIGIT_YEARS = ("0001-01-01", "9999-12-31T23:59:59.999999")
_YEARS_IN_ANY_ZONE = ("0001-02-01", "9999-12-29")
_NANOSECOND_YEARS = ("1677-10-01", "2262-04-09")
_FORMS = {
    dt.timedelta: "duration",
    pd.Period: "period",
    dt.datetime: "stamp",
    dt.date: "date",
    dt.time: "time",
}


@dataclass(frozen=True)
class Clock:
    """Code k stands for `origin + k * step`, in microseconds from 1970 or else in `months`.

    Attributes:
        form: "stamp", "period", "date", "time" (of day), "duration", or "number" as 20240131 is.
        zone: The time zone, if any.
        wall: Whether steps are counted on that zone's clocks, as days are, and not in UTC.
        pattern: How the cells are spelled, if they are text or numbers.
        first_year: Two-digit years lie in the hundred years from this one.
    """

    form: str
    zone: str = ""
    pattern: str = ""
    wall: bool = True
    months: bool = False
    origin: int = 0
    step: int = 1
    first_year: int = date_text.POSIX_FIRST_YEAR

    @property
    def resolution(self) -> str:
        unit = "month" if self.months else next(u for u in _UNITS if self.step % _UNITS[u] == 0)
        count = self.step // _UNITS.get(unit, 1)
        return f"{count} {unit}" + "s" * (count > 1)

    @property
    def daily(self) -> bool:
        """Whether every step falls at midnight."""
        return self.months or not (self.step % DAY or self.origin % DAY)

    def micros(self, series: pd.Series, name: Hashable) -> tuple[Array, Array]:
        """Which cells are known, and the microseconds of those."""
        rows, values = pd.factorize(series)
        times = self._times(pd.Index(values))
        if (wrong := np.append(times.isna(), False)[rows]).any():
            what = "durations" if self.form == "duration" else "dates or times"
            raise DataError(
                f"Column {name!r} should hold {what}, but has {cells.first(series, wrong)}. "
                "Correct or empty the cell."
            )
        found = times.to_numpy().astype(f"{times.dtype.kind}8[us]").view(np.int64)
        return rows >= 0, (found % DAY if self.form == "time" else found)[rows[rows >= 0]]

    def _times(self, values: pd.Index) -> Any:
        """Without a zone, and NaT where a value is no time."""
        if isinstance(values, pd.PeriodIndex):
            return pd.DatetimeIndex(values.asfreq("us", "start").asi8.view("M8[us]"))
        if self.form == "number" and values.dtype.kind != "M":
            return pd.DatetimeIndex(self._from_numbers(values))
        if values.dtype.kind in "biuf" or (values.dtype.kind == "m" and self.form != "duration"):
            values = pd.Index([None] * len(values), dtype=object)
        if self.form == "duration":
            return pd.TimedeltaIndex(pd.to_timedelta(values.astype(object), errors="coerce"))
        if values.inferred_type == "date":  # whose year may be beyond what pandas 2 can parse
            return pd.DatetimeIndex(np.array(values.tolist(), dtype="M8[us]"))
        if values.dtype.kind != "M":
            return pd.DatetimeIndex(self._from_text(values))
        return self._naive(pd.DatetimeIndex(values))

    def _from_numbers(self, values: pd.Index) -> Array:
        numbers = np.array([cells.number(value) for value in values], dtype=float)
        digits = len(self.pattern) + 2
        fitting = (numbers >= 10.0 ** (digits - 1)) & (numbers < 10.0**digits) | (numbers == 0)
        found = np.full(len(values), "NaT", "M8[us]")
        found[fitting] = date_numbers.to_micros(numbers[fitting], self.pattern)[0].view("M8[us]")
        worded = np.isnan(numbers)
        found[worded] = Clock("stamp")._from_text(values[worded])
        return found

    def _from_text(self, values: pd.Index) -> Array:
        """Read by the column's pattern, or else as ISO 8601."""
        texts = _stripped(values)
        found = self._parsed(texts, self.pattern or ISO)
        if "%y" in self.pattern:
            found = date_text.in_century(found, self.first_year)
        if (unread := np.isnat(found)).any():
            day = "1970-01-01 " if self.form == "time" else ""
            found[unread] = self._parsed(day + texts[unread], ISO)
        return found

    def _parsed(self, texts: pd.Index, pattern: str) -> Array:
        """Cells with an offset are moments, and those without are on the column's own clock."""
        found, aware = date_text.parse(texts, pattern)
        found[aware] = self._naive(pd.DatetimeIndex(found[aware]).tz_localize("UTC")).to_numpy()
        found[~aware] = self._naive(pd.DatetimeIndex(found[~aware])).to_numpy()
        return found

    def _naive(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        if times.tz is None and self.wall:
            return times
        times = self._in_zone(times) if times.tz is None else times
        return times.tz_convert((self.wall and self.zone) or "UTC").tz_localize(None)

    def _in_zone(self, times: pd.DatetimeIndex) -> pd.DatetimeIndex:
        summer = np.ones(len(times), dtype=bool)
        return times.tz_localize(self.zone, ambiguous=summer, nonexistent="shift_forward")

    def encode(self, series: pd.Series, name: Hashable) -> Array:
        """The number of steps to each cell, with a fraction if it lies between two."""
        known, ticks = self.micros(series, name)
        part = np.zeros(len(ticks))
        if self.months:
            month = ticks.view("M8[us]").astype("M8[M]")
            start, stop = (m.astype("M8[us]").view(np.int64) for m in (month, month + _MONTH))
            part = (ticks - start) / (stop - start)
            ticks = month.view(np.int64)
        steps, rest = np.divmod(ticks - self.origin, self.step)
        codes = np.full(len(series), np.nan)
        codes[known] = steps + (rest + part) / self.step
        return codes

    def instants(self, codes: Array) -> Array:
        """Microseconds that can be compared between columns: in UTC, if there is a zone."""
        known = ~np.isnan(codes)
        ticks = self.origin + codes[known].clip(-1e18 / self.step, 1e18 / self.step) * self.step
        if self.months or (self.zone and self.wall):
            ticks = self.times(codes[known]).asi8
        found = np.full(len(codes), np.nan)
        found[known] = ticks
        return found

    def times(self, codes: Array, dtype: str = "") -> pd.DatetimeIndex:
        """The time of the nearest step, in the column's zone and in years that it can hold."""
        unit = "M8[M]" if self.months else "M8[us]"
        limits = np.array(self._years(dtype), "M8[us]").astype(unit).view(np.int64)
        first, last = (limits - self.origin).tolist()
        steps = np.rint(np.nan_to_num(codes)).clip(-1e18 / self.step, 1e18 / self.step)
        steps = steps.astype(np.int64).clip(-(-first // self.step), last // self.step)
        stamps = (self.origin + steps * self.step).view(unit).astype("M8[us]")
        stamps[np.isnan(codes)] = np.datetime64("NaT", "us")
        times = pd.DatetimeIndex(stamps)
        if not self.zone:
            return times
        times = self._in_zone(times) if self.wall else times.tz_localize("UTC")
        return times.tz_convert(self.zone)

    def _years(self, dtype: str) -> tuple[str, str]:
        if "%y" in self.pattern:
            return f"{self.first_year}-01-01", f"{self.first_year + 99}-12-31T23:59:59"
        if "[ns" in dtype:
            return _NANOSECOND_YEARS
        return _FOUR_DIGIT_YEARS if self.zone in ("", "UTC") else _YEARS_IN_ANY_ZONE

    def decode(self, codes: Array, dtype: str) -> pd.Series:
        """The codes' `times`, in the column's own form."""
        times = self.times(codes, dtype)
        shown: Any
        if self.form == "duration":
            return pd.Series(times.to_numpy().view("m8[us]")).astype(dtype)
        if self.form == "period":
            return pd.Series(times.to_period(pd.PeriodDtype(dtype).freq))
        if self.form == "number":
            numbers = date_numbers.to_numbers(times, self.pattern)
            if dtypes.is_numeric(dtype):
                return dtypes.cast_numbers(numbers, dtype)
            shown = [f"{number:0{len(self.pattern) + 2}.0f}" for number in numbers]
        elif self.pattern:
            shown = date_text.written(times, self.pattern)
        else:
            shown = times if self.form == "stamp" else getattr(times, self.form)
        series = pd.Series(shown).mask(np.isnan(codes))
        # In older model files, a dateutil zone left a dtype that cannot be built from its name.
        unnamed = self.zone and not self.pattern and (dtype == "object" or "tzfile" in dtype)
        return series if unnamed else series.astype(dtype)


def _stripped(values: Any) -> pd.Index:
    return pd.Index([str(value).strip() for value in values], dtype=object)


def _text_form(texts: pd.Index, name: Hashable) -> Clock:
    pattern = date_text.find_pattern(texts, name)
    if not pattern and ":" in texts[0] and pd.notna(pd.to_timedelta(texts[0], errors="coerce")):
        return Clock("duration")
    zone, pattern = date_text.find_zone(texts, pattern or ISO)
    clock = Clock("time" if pattern[:2] in ("%H", "%I") else "stamp", zone, pattern)
    if "%y" not in pattern:
        return clock
    times = date_text.parse(texts, pattern)[0]
    clock = replace(clock, first_year=date_text.first_year(times))
    years = pd.DatetimeIndex(date_text.in_century(times, clock.first_year)).dropna().year
    if years.min() < 2000 or years.max() > dt.date.today().year:
        warn(
            f"Column {name!r} has two-digit years, which were read as {years.min()} to "
            f"{years.max()}. If the century is wrong, write the years with four digits.",
            DataWarning,
        )
    return clock


def _form(series: pd.Series, name: Hashable) -> Clock:
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        return Clock("stamp", zone_name(series.dtype.tz))
    values = series.dropna().unique()
    if cells.number(values[0]) is not None:
        numbers = np.array([cells.number(value) for value in values], dtype=float)
        if pattern := date_numbers.pattern_of(numbers):
            return Clock("number", pattern=pattern)
    if isinstance(values[0], str):
        return _text_form(_stripped(values), name)
    form = next((form for kind, form in _FORMS.items() if isinstance(values[0], kind)), "stamp")
    return Clock(form, zone_name(getattr(values[0], "tzinfo", None)) if form == "stamp" else "")


def _round_origin(ticks: Array, step: int) -> int:
    """A round number of steps from 1970 near the middle, so that it tells of no one row."""
    steps, phase = np.divmod(ticks, step)
    low, middle, high = np.quantile(steps, [0.25, 0.5, 0.75], method="lower").tolist()
    grid = 10 ** max(len(str(high - low)) - 1, 1)
    # Rounding towards 1970 stays within the years that the column's dtype can hold.
    return int(np.sign(middle) * (abs(middle) // grid * grid) * step + phase[0])


def read_clock(series: pd.Series, name: Hashable) -> tuple[Clock, Integer]:
    """The coarsest steps that hold every cell, and the bounds of their number."""
    clock = _form(series, name)
    ticks, counts = np.unique(clock.micros(series, name)[1], return_counts=True)
    if clock.zone and (len(ticks) < 2 or (np.diff(ticks) % DAY).any()):
        clock = replace(clock, wall=False)
        ticks, counts = np.unique(clock.micros(series, name)[1], return_counts=True)
    dated = clock.form not in ("time", "duration")
    months = ticks.view("M8[us]").astype("M8[M]")
    if dated and (months == ticks.view("M8[us]")).all():
        clock = replace(clock, months=True)
        ticks = months.view(np.int64)
    step = int(np.gcd.reduce(ticks - ticks[0] if dated else ticks))
    if len(ticks) < _SHOWS_A_STEP:
        step = 1 if clock.months else next(unit for unit in _UNITS.values() if step % unit == 0)
    if not dated:
        lower = None if ticks[0] < 0 else 0
        upper = max((DAY - 1) // step, 1) if clock.form == "time" else None
        return replace(clock, step=step), Integer(lower, upper)
    origin = _round_origin(ticks, step)
    return replace(clock, origin=origin, step=step), Integer(
        *far_piles((ticks - origin) // step, counts)
    )
