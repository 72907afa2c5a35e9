"""Recognising columns that are not variables, and numbers that are stored as text."""

import datetime
import re
import unicodedata
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.limits import MAX_LEVELS
from kcef_graph._data.ranges import are_measurements, span_of
from kcef_graph._data.support import FEW_VALUES

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(st|nd|rd|th|\.)?"
_CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[+-]\d\d:?\d\d)?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?",
    rf"{_DAY}[- /]?{_MONTH}[- /,]*\d{{2,4}}",
    rf"{_MONTH} {_DAY},? \d{{2,4}}",
)
_DATE = re.compile(rf"(?i)([a-z]{{3,9}},? )?({'|'.join(_DAYS)})([t, ]+{_CLOCK})?|{_CLOCK}")
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, pd.Period)
_ID_NAME = re.compile(
    r"(?i:(.*[_ .])?id|index|row[_ .]?(names?|number)?|unnamed: \d+)|.*[a-z]I[dD]"
)
DATES = "dates or times"
EMPTY = "only missing values"
IDENTIFIER = "an identifier"
ROW_NUMBER = "a running row number"
_STRAY_SHARE = 0.05
_DATE_ROWS = 2000


def is_numeric_text(values: list[Any], counts: Array) -> bool:
    """Whether distinct cells are numbers or ranges, apart from a few that look like mistakes."""
    if all(isinstance(value, bool | np.bool_) for value in values):
        return False
    if are_measurements(values):
        is_number = np.array([span_of(value) is None for value in values])
        if not is_number.any():
            return True
        others = [value for value, kept in zip(values, is_number, strict=True) if kept]
        return None not in map(cells.number, others) or is_numeric_text(others, counts[is_number])
    parsed = [cells.number(value) for value in values]
    words = np.array([value is None for value in parsed])
    figures = np.isfinite(np.array(parsed, dtype=np.float64))
    word_rows, figure_rows = counts[words].sum(), counts[figures].sum()
    rare = word_rows < figure_rows and word_rows <= max(1, _STRAY_SHARE * counts.sum())
    # A marker such as "<LOD" can be common, but the rest are still measurements.
    markers = words.sum() <= 3 and figures.sum() > FEW_VALUES
    return bool(rare or markers)


def time_reason(series: pd.Series) -> str | None:
    """Say why a column is left out, if its dtype is one of time."""
    return DATES if series.dtype.kind in "mM" else None


def holds_times(series: pd.Series) -> bool:
    """Whether the dtype, or else a spread of the cells, show dates, times or durations."""
    if series.dtype.kind != "O" or isinstance(series.dtype, pd.CategoricalDtype):
        return series.dtype.kind in "mM"
    first = {str(value): value for value in series.dropna().iloc[:: len(series) // _DATE_ROWS + 1]}
    return len(first) > 1 and _are_dates(list(first.values()))


def _are_dates(values: list[Any]) -> bool:
    return bool(np.mean([_is_date(value) for value in values[:200]]) >= 0.8)


def number_reason(name: Hashable, values: Array) -> str | None:
    """Say why a numeric column is not a variable, if there is strong evidence."""
    if len(values) >= 10 and values[0] in (0, 1) and (np.diff(values) == 1).all():
        return ROW_NUMBER
    named = _ID_NAME.fullmatch(str(name)) and (values == np.rint(values)).all()
    if named and len(np.unique(values)) == len(values):
        return IDENTIFIER
    return None


def label_reason(values: list[Any], counts: Array) -> str | None:
    """Say why a column of labels is not a variable, if it is not."""
    if len(values) == 1:
        return None
    sample = values[:200]
    if _are_dates(sample):
        return DATES
    wordy = np.median([len(str(value).split()) for value in sample]) >= 4
    if wordy and len(values) >= 5 and np.mean(counts == 1) >= 1 / 3:
        return "free text"
    unique = len(values) == counts.sum() or (len(values) > max(FEW_VALUES, counts.sum() / 2))
    if unique and len(values) > 2:
        return f"{IDENTIFIER}, with {len(values):,} distinct values in {counts.sum():,} rows"
    return level_count_reason(len(values))


def category_reason(values: list[Any], counts: Array) -> str | None:
    """As `label_reason` for a pandas category, whose dtype vouches for all but unique text."""
    is_text = all(isinstance(value, str) for value in values)
    mostly_unique = len(values) > max(FEW_VALUES, 0.9 * counts.sum())
    return IDENTIFIER if is_text and mostly_unique else None


def warn_of_respellings(name: Hashable, labels: list[Any]) -> None:
    """Name labels that differ only in case, width, spacing or a final point."""
    spellings: dict[str, list[str]] = {}
    for label in (label for label in labels if isinstance(label, str)):
        key = "".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
        spellings.setdefault(key, []).append(label)
    if alike := [" and ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]:
        warn(
            f"Column {name!r} has labels that look like one, but were kept apart: "
            f"{'; '.join(alike[:3])}. Spell them alike, or declare the column Categorical().",
            DataWarning,
        )


def level_count_reason(levels: int) -> str | None:
    """Say why a column is left out, if it has too many levels."""
    if levels > MAX_LEVELS:
        return f"{levels:,} distinct labels, over the limit of {MAX_LEVELS:,}"
    return None


def _is_date(value: Any) -> bool:
    return isinstance(value, _TIME_TYPES) or bool(_DATE.fullmatch(str(value).strip()))
