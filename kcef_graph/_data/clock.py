"""Dates, times and durations as whole numbers of steps, and back in the form that they came in."""

import datetime as dt
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.kinds import Integer

_DAY = 86_400_000_000
_UNITS = {"day": _DAY, "hour": _DAY // 24, "minute": 60_000_000, "second": 1_000_000}
_UNITS |= {"millisecond": 1000, "microsecond": 1}
_MONTH = np.timedelta64(1, "M")
_SHOWS_A_STEP = 10
"""Fewer distinct values may share a long step by chance, and so get one whole unit."""
_ISO = "ISO8601"
_UNGUESSED = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y")
_YEARS, _NANOSECOND_YEARS = ("0001-01-03", "9999-12-29"), ("1677-09-23", "2262-04-09")


@dataclass(frozen=True)
class Clock:
    """Code k stands for `origin + k * step`, in microseconds from 1970 or else in `months`.

    Attributes:
        form: "stamp", "period", "date", "time" (of day) or "duration".
        zone: The time zone, if any.
        wall: Whether steps are counted on that zone's clocks, as days are, and not in UTC.
        pattern: How the cells are spelled, if they are text.
    """

    form: str
    zone: str = ""
    pattern: str = ""
    wall: bool = True
    months: bool = False
    origin: int = 0
    step: int = 1

    @property
    def resolution(self) -> str:
        unit = "month" if self.months else next(u for u in _UNITS if self.step % _UNITS[u] == 0)
        count = self.step // _UNITS.get(unit, 1)
        return f"{count} {unit}" + "s" * (count > 1)

    @property
    def daily(self) -> bool:
        """Whether every step falls at midnight."""
        return self.months or not (self.step % _DAY or self.origin % _DAY)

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
        return rows >= 0, (found % _DAY if self.form == "time" else found)[rows[rows >= 0]]

    def _times(self, values: pd.Index) -> Any:
        """Without a zone, and NaT where a value is no time."""
        if isinstance(values, pd.PeriodIndex):
            return values.to_timestamp()
        if values.dtype.kind in "biuf" or (values.dtype.kind == "m" and self.form != "duration"):
            values = pd.Index([None] * len(values), dtype=object)
        if self.form == "duration":
            return pd.TimedeltaIndex(pd.to_timedelta(values.astype(object), errors="coerce"))
        if values.inferred_type == "date":  # whose year may be beyond what pandas 2 can parse
            return pd.DatetimeIndex(np.array(values.tolist(), dtype="M8[us]"))
        if values.dtype.kind != "M":
            return pd.DatetimeIndex(self._parsed(values.astype(object)))
        return self._naive(pd.DatetimeIndex(values))

    def _parsed(self, values: pd.Index) -> Array:
        texts, found = values.map(str).str.strip(), np.full(len(values), "NaT", "M8[us]")
        prefix = "1970-01-01 " if self.form == "time" else ""
        for pattern, cells_ in ((self.pattern or _ISO, texts), (_ISO, prefix + texts)):
            # Cells with an offset are moments, and those without are on the column's own clock.
            offset = np.asarray(cells_.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|UTC|[+-][\d:]+)$"))
            for aware in (False, True):
                if (left := np.isnat(found) & (offset == aware)).any():
                    times = pd.to_datetime(cells_[left], format=pattern, errors="coerce", utc=aware)
                    found[left] = self._naive(times).to_numpy()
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
        codes, part = np.full(len(series), np.nan), np.zeros(len(ticks))
        if self.months:
            month = ticks.view("M8[us]").astype("M8[M]")
            start, stop = (m.astype("M8[us]").view(np.int64) for m in (month, month + _MONTH))
            ticks, part = month.view(np.int64), (ticks - start) / (stop - start)
        codes[known] = (ticks - self.origin + part) / self.step
        return codes

    def instants(self, codes: Array) -> Array:
        """Microseconds that can be compared between columns: in UTC, if there is a zone."""
        known, found = ~np.isnan(codes), np.full(len(codes), np.nan)
        ticks = self.origin + codes[known].clip(-1e18 / self.step, 1e18 / self.step) * self.step
        if self.months or (self.zone and self.wall):
            stamps = replace(self, form="stamp", pattern="").decode(codes[known], "object")
            ticks = pd.DatetimeIndex(stamps).as_unit("us").asi8
        found[known] = ticks
        return found

    def decode(self, codes: Array, dtype: str) -> pd.Series:
        """The time of the nearest step, within the years that the dtype can hold."""
        years = _NANOSECOND_YEARS if "[ns" in dtype or self.form == "period" else _YEARS
        unit = "M8[M]" if self.months else "M8[us]"
        first, last = (np.array(years, "M8[D]").astype(unit).view(np.int64) - self.origin).tolist()
        steps = np.rint(np.nan_to_num(codes)).clip(first // self.step + 1, last // self.step - 1)
        stamps = (self.origin + steps.astype(np.int64) * self.step).view(unit).astype("M8[us]")
        stamps[np.isnan(codes)] = np.datetime64("NaT", "us")
        if self.form == "duration":
            return pd.Series(stamps.view("m8[us]")).astype(dtype)
        times = pd.DatetimeIndex(stamps)
        if self.zone:
            times = self._in_zone(times) if self.wall else times.tz_localize("UTC")
            times = times.tz_convert(self.zone)
        if self.form == "period":
            return pd.Series(times.to_period(pd.PeriodDtype(dtype).freq))
        shown: Any = times if self.form == "stamp" else getattr(times, self.form)
        if self.pattern:
            shown = times.astype(str) if self.pattern == _ISO else times.strftime(self.pattern)
        series = pd.Series(shown).mask(np.isnan(codes))
        # A dateutil zone leaves a dtype that cannot be built again from its name.
        unnamed = self.zone and not self.pattern and (dtype == "object" or "tzfile" in dtype)
        return series if unnamed else series.astype(dtype)


def _zone(zone: dt.tzinfo | None) -> str:
    if zone is None:
        return ""
    # dateutil's zones print as the path of their file.
    return str(zone).partition("zoneinfo/")[2].rstrip("')") or str(zone).replace("tzutc()", "UTC")


def _pattern(texts: pd.Index, name: Hashable) -> str:
    """The spelling that reads most cells, unless another reads as many and differently."""
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(t, first) for t in texts[:5] for first in (False, True)]
    patterns = [p for p in guesses if p and not (p.startswith("%Y") and p[3:5] == "%d")]
    readings = {
        pattern: pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
        for pattern in dict.fromkeys([*patterns, *_UNGUESSED, _ISO])
    }
    best = max(readings, key=lambda pattern: readings[pattern].notna().sum())
    for pattern, times in readings.items():
        if times.notna().all() and (differ := times != readings[best]).any():
            raise DataError(
                f"Column {name!r} has {texts[differ][0]!r}, which could be {best} or {pattern}. "
                "Write its dates as year-month-day, or convert them with pandas.to_datetime."
            )
    return best if readings[best].notna().any() else ""


def _form(series: pd.Series, name: Hashable) -> Clock:
    first = series.dropna().iloc[0]
    if isinstance(first, str):
        texts = pd.Index(series.dropna().unique(), dtype=object).map(str).str.strip()
        pattern = _pattern(texts, name)
        if not pattern and pd.notna(pd.to_timedelta(first, errors="coerce")) and ":" in first:
            return Clock("duration")
        zone = "UTC" if "%z" in pattern.lower() else ""
        return Clock("time" if pattern[:2] in ("%H", "%I") else "stamp", zone, pattern or _ISO)
    forms = {dt.timedelta: "duration", pd.Period: "period", dt.datetime: "stamp"}
    forms |= {dt.date: "date", dt.time: "time"}
    form = next((form for kind, form in forms.items() if isinstance(first, kind)), "stamp")
    return Clock(form, _zone(getattr(first, "tzinfo", None)) if form == "stamp" else "")


def read_clock(series: pd.Series, name: Hashable) -> tuple[Clock, Integer]:
    """The coarsest steps that hold every cell, and the bounds of their number."""
    clock = _form(series, name)
    ticks = np.unique(clock.micros(series, name)[1])
    if clock.zone and (len(ticks) < 2 or (np.diff(ticks) % _DAY).any()):
        clock = replace(clock, wall=False)
        ticks = np.unique(clock.micros(series, name)[1])
    dated, months = clock.form not in ("time", "duration"), ticks.view("M8[us]").astype("M8[M]")
    if dated and (months == ticks.view("M8[us]")).all():
        clock, ticks = replace(clock, months=True), months.view(np.int64)
    origin = int(ticks[0]) if dated else 0
    step = int(np.gcd.reduce(ticks - origin))
    if len(ticks) < _SHOWS_A_STEP:
        step = 1 if clock.months else next(unit for unit in _UNITS.values() if step % unit == 0)
    lower = None if dated or ticks[0] < 0 else 0
    upper = max((_DAY - 1) // step, 1) if clock.form == "time" else None
    return replace(clock, origin=origin, step=step), Integer(lower, upper)
