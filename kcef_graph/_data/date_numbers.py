"""Dates that are kept as whole numbers, such as 20240131.

Databases write 0 for "no date". It stands for the first moment of the year 1, before all others.
"""

import numpy as np
import pandas as pd

from kcef_graph._common.types import Array

PATTERNS = ("%Y%m", "%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
_FIRST_YEAR = 1500
_LAST_YEAR = 2199
_OPEN_END_YEAR = 9999
"""Databases write 99991231 for "no end yet"."""
_LEAST_DATES = 5
_LEAST_MONTHS = 12
"""A six-digit amount is a valid month once in eight times, so months need more evidence."""
_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_TIME_FIELDS = ((3600 * _SECOND, 23), (60 * _SECOND, 59), (_SECOND, 59))
"""The length and the greatest value of the hour, the minute and the second."""


def _pairs(pattern: str) -> int:
    """How many pairs of digits follow the year."""
    return pattern.count("%") - 1


def to_micros(numbers: Array, pattern: str) -> tuple[Array, Array]:
    """Microseconds from 1970, and whether each number is a date.

    Any other number gets a time between the dates on either side, so that order is kept.
    """
    pairs = _pairs(pattern)
    first = 100**pairs + sum(100**k for k in range(pairs)[-2:])
    numbers = np.where(numbers == 0, first, numbers)
    whole = np.floor(numbers).astype(np.int64)
    year = whole // 100**pairs
    month, *finer = (whole // 100**k % 100 for k in reversed(range(pairs)))
    start = (12 * (year - 1970) + month.clip(1, 12) - 1).astype("M8[M]")
    micros = start.astype("M8[us]").view(np.int64)
    length = (start + np.timedelta64(1, "M")).astype("M8[us]").view(np.int64) - micros
    # These mark a number that falls before or after the period which its valid fields name.
    early = month < 1
    late = month > 12
    fields = [(_DAY, 1, length // _DAY), *((unit, 0, most) for unit, most in _TIME_FIELDS)]
    for value, (unit, least, most) in zip(finer, fields, strict=False):
        valid = ~(early | late)
        micros = micros + np.where(valid, np.clip(value, least, most) - least, 0) * unit
        length = np.where(valid, unit, length)
        early |= valid & (value < least)
        late |= valid & (value > most)
    late |= ~early & (numbers > whole)
    micros = np.select(
        [early, late], [micros - _SECOND // 2, micros + length - _SECOND // 2], micros
    )
    return micros, ~(early | late)


def to_numbers(times: pd.DatetimeIndex, pattern: str) -> Array:
    """NaN where there is no time."""
    numbers: Array = times.year.to_numpy(float)
    for field in ("month", "day", "hour", "minute", "second")[: _pairs(pattern)]:
        numbers = 100 * numbers + getattr(times, field).to_numpy(float)
    return np.where(times.year < 1000, 0.0, numbers)


def pattern_of(numbers: Array) -> str:
    """The pattern under which every one of these numbers is a date; empty if there is none."""
    for pattern in PATTERNS:
        year = np.floor(numbers / 100 ** _pairs(pattern))
        usual = (year >= _FIRST_YEAR) & (year <= _LAST_YEAR)
        in_range = usual.any() and (usual | (year == _OPEN_END_YEAR) | (numbers == 0)).all()
        if in_range and to_micros(numbers, pattern)[1].all():
            return pattern
    return ""


def look_like_dates(numbers: Array) -> bool:
    """Whether so many distinct numbers are all dates that they can be no amounts or codes."""
    distinct = np.unique(numbers[numbers != 0])
    pattern = pattern_of(distinct)
    if pattern == PATTERNS[0]:
        return len(distinct) >= _LEAST_MONTHS and np.ptp(distinct) > 12
    return bool(pattern) and len(distinct) >= _LEAST_DATES
