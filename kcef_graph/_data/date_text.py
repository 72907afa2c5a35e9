"""Dates and times as text: finding a column's pattern, and reading and writing by it.

A pattern is one of `strftime`, which may end in a literal offset such as +01:00 or Z.
"""

import datetime as dt
import re
import warnings
from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.zones import zone_name

ISO = "ISO8601"
POSIX_FIRST_YEAR = 1969
"""`strptime` puts a two-digit year in the hundred years from this one."""
_OFFSET = r"(?:Z|[+-]\d\d(?::?\d\d)?)$"
_HAS_OFFSET = rf":\d\d(?:\.\d+)? ?(?:UTC$|{_OFFSET})"
_FAR_YEAR = re.compile(r"^([^:]*?)\b(?!19|20)\d{4}\b")
_CLOCK_PATTERNS = ("%H:%M", "%H:%M:%S", "%I:%M %p")
_SHORT_YEAR_DAYS = (
    *(mark.join(order) for mark in "/-" for order in (("%m", "%d", "%y"), ("%d", "%m", "%y"))),
    *("%d.%m.%y", "%d-%b-%y", "%d %b %y", "%d%b%y", "%d/%b/%y", "%b %d, %y"),
)
_SHORT_YEAR_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_UNGUESSED = (*_CLOCK_PATTERNS, *(d + t for t in _SHORT_YEAR_TIMES for d in _SHORT_YEAR_DAYS))
_TRIAL_CELLS = 20
_CLUSTER_GAP_YEARS = 40
"""Two-digit years that leave so many in a row unused are one stretch of time."""
_FUTURE_YEARS = 10
"""The middle of such a stretch, as of the due dates of loans, may lie this far ahead."""


def parse(texts: pd.Index, pattern: str) -> tuple[Array, Array]:
    """Times in microseconds, or NaT; and which of them had an offset, and are now in UTC."""
    aware = np.asarray(texts.str.contains(_HAS_OFFSET), dtype=bool)
    pattern = re.sub(_OFFSET, "%z", pattern)
    found = np.full(len(texts), "NaT", "M8[us]")
    for rows in (aware, ~aware):
        times = pd.to_datetime(texts[rows], format=pattern, errors="coerce", utc=True)
        found[rows] = times.tz_localize(None).to_numpy()
    # pandas 2 reads only the years 1677 to 2262.
    far = np.asarray(texts.str.contains(r"\d{4}"), dtype=bool) & np.isnat(found)
    for position in np.flatnonzero(far):
        found[position] = _parse_one(texts[position], pattern)
    return found, aware


def _parse_one(text: str, pattern: str) -> np.datetime64:
    with suppress(ValueError, OverflowError, re.error):
        if pattern == ISO:
            time = dt.datetime.fromisoformat(text)
        else:
            time = dt.datetime.strptime(text, pattern)
        shift = time.utcoffset() or dt.timedelta(0)
        return np.datetime64(time.replace(tzinfo=None) - shift, "us")
    return np.datetime64("NaT", "us")


def in_century(times: Array, first_year: int) -> Array:
    """Move each time by whole centuries into the hundred years from `first_year`."""
    months = times.astype("M8[M]")
    years = times.astype("M8[Y]").view(np.int64) + 1970
    centuries = np.where(np.isnat(times), 0, (years - first_year) // 100)
    moved: Array = months - (1200 * centuries).astype("m8[M]") + (times - months)
    return moved


def first_year(times: Array) -> int:
    """The start of the hundred years in which these times, known but for their century, lie."""
    digits = np.unique((times[~np.isnat(times)].astype("M8[Y]").view(np.int64) + 1970) % 100)
    gaps = np.diff(digits, append=digits[0] + 100)
    this_year = dt.date.today().year
    if gaps.max() < _CLUSTER_GAP_YEARS:
        return this_year - 99
    middle = int(digits[gaps.argmax()] + gaps.max() // 2 + 50)
    latest = this_year + _FUTURE_YEARS
    return latest - (latest - middle) % 100 - 50


def written(times: pd.DatetimeIndex, pattern: str) -> pd.Index:
    if pattern == ISO:
        return times.astype(str)
    if "%Y" not in pattern or not (times.year < 1000).any():
        return times.strftime(pattern)
    # Some platforms drop the leading zero of such a year.
    texts = [
        None if pd.isna(time) else time.strftime(pattern.replace("%Y", f"{time.year:04}"))
        for time in times
    ]
    return pd.Index(texts, dtype=object)


def find_pattern(texts: pd.Index, name: Hashable) -> str:
    """The pattern that reads most of these distinct cells; empty if none reads any.

    Raises:
        DataError: Another pattern reads them all too, and differently.
    """
    trial = texts[:_TRIAL_CELLS]
    # pandas 2 has no guess for a year outside its range.
    examples = [_FAR_YEAR.sub(r"\g<1>2000", text) for text in texts[:5]]
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(t, first) for t in examples for first in (False, True)]
    guessed = [p for p in guesses if p and not (p.startswith("%Y") and p[3:5] == "%d")]
    readings = {
        pattern: parse(texts, pattern)[0]
        for pattern in dict.fromkeys([*guessed, *_UNGUESSED, ISO])
        if pattern == ISO or not np.isnat(parse(trial, pattern)[0]).all()
    }
    best = min(readings, key=lambda pattern: np.isnat(readings[pattern]).sum())
    for pattern, times in readings.items():
        if not np.isnat(times).any() and (differ := times != readings[best]).any():
            raise DataError(
                f"Column {name!r} has {texts[differ][0]!r}, which could be {best} or {pattern}. "
                "Write its dates as year-month-day, or convert them with pandas.to_datetime."
            )
    return "" if np.isnat(readings[best]).all() else best


def find_zone(texts: pd.Index, pattern: str) -> tuple[str, str]:
    """The zone of the cells' one offset, or else UTC; and the pattern that writes it as they do."""
    if "%z" not in pattern.lower():
        return "", pattern
    offsets = texts.str.extract(f"({_OFFSET})", expand=False).dropna().unique()
    if not (len(offsets) and pattern.endswith("%z")):
        return "UTC", pattern
    offset = offsets[0] if len(offsets) == 1 else re.sub(r"\d", "0", offsets[0]).replace("-", "+")
    zone = zone_name(dt.datetime.fromisoformat(f"2000-01-01T00:00{offset}").tzinfo)
    return zone, pattern.removesuffix("%z") + offset
