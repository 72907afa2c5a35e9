"""What a single cell means: a number, a missing value or a label."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array

# "None" or "-" can be a real label, so most of these count as missing only among numbers.
MISSING_NUMBER = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "(null)", "\\n"}
    | {"none", "nil", "missing", "?", ".", "..", "-", "--", "---", "–", "—"}
)
TRUTH = {"true": True, "false": False}
DIGITS = r"\+?[0-9]+"
CODE_DIGITS = r"0[0-9]+|\+[0-9]{8,}|[0-9]{16,}"
"""Digits that a number would change: by a leading zero, a phone's plus, or too many for a float."""


def plain(value: Any) -> Hashable:
    """Reduce a label to the types that a saved model can hold."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, tuple):
        return tuple(plain(part) for part in value)
    return value if type(value) in (str, int, float, bool) else str(value)


def number(value: Any) -> float | None:
    """Read a cell as a number: NaN if it spells "missing", None if it is a word."""
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    if not isinstance(value, str):
        return None
    if value.strip().casefold() in MISSING_NUMBER:
        return np.nan
    try:
        # Python reads the label "1_2" as twelve.
        return None if "_" in value else float(value)
    except ValueError:
        return None


def are_digit_codes(values: Iterable[Any]) -> bool:
    """Whether the cells are text of digits, some of which would not come back from a number."""
    texts = [value.strip() if isinstance(value, str) else "no text" for value in values]
    filled = [text for text in texts if text.casefold() not in MISSING_NUMBER]
    if not all(re.fullmatch(DIGITS, text) for text in filled):
        return False
    return any(re.fullmatch(CODE_DIGITS, text) for text in filled)


def tidy(text: str) -> str:
    """Remove differences that cannot be seen: outer or no-break spaces and split accents."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def spelling(value: Any) -> Hashable:
    """Give a key that a label shares with its forms in a file or on a command line."""
    text = tidy(str(value))
    if text.casefold() in TRUTH:
        return TRUTH[text.casefold()]
    parsed = number(text)
    return parsed if parsed is not None and abs(parsed) < 2**53 else text


def has_numbers(series: pd.Series) -> bool:
    """Tell whether the dtype alone shows that the cells are real numbers or booleans."""
    return series.dtype.kind in "biuf"


def distinct(series: pd.Series, name: Hashable) -> tuple[Array, list[Any]]:
    """Give each row's index into the distinct values (-1 where missing), and those values."""
    try:
        codes, values = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise DataError(
            f"Column {name!r} holds lists or other containers. Give each part its own column."
        ) from error
    return codes, values.tolist()


def numbers(series: pd.Series, name: Hashable) -> Array:
    """Copy a column to float64 with NaN for missing cells, refusing words and infinities."""
    if has_numbers(series):
        values: Array = series.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    else:
        values = _parse_numbers(series, name)
    if (infinite := np.isinf(values)).any():
        raise DataError(
            f"Column {name!r} has the infinite value {first(series, infinite)}. "
            "Replace it with a finite number or leave the cell empty."
        )
    return values


def _parse_numbers(series: pd.Series, name: Hashable) -> Array:
    codes, values = distinct(series, name)
    parsed = [*map(number, values), np.nan]
    if (words := np.array([value is None for value in parsed])[codes]).any():
        remedy = "Correct or empty the cell"
        if re.match("[<>≤≥] *[^\\d .]|(ND|BDL|BQL|BLQ)$", str(series.iloc[int(np.argmax(words))])):
            remedy = "If it marks a limit of detection, write the limit, as in '<0.6'"
        raise DataError(
            f"Column {name!r} should hold numbers, but has {first(series, words)}. {remedy}; if "
            "the values are labels, declare the column Categorical()."
        )
    result: Array = np.array(parsed, dtype=np.float64)[codes]
    return result


def first(series: pd.Series, rows: Array) -> str:
    """Describe the first of the marked rows for a message: its value and its place."""
    position = int(np.argmax(rows))
    text = repr(plain(series.iloc[position]))
    if len(series) > 1:
        label = plain(series.index[position])
        text += f" in row {label!r}" + (" (counting from 0)" if label == position else "")
    more = int(rows.sum()) - 1
    return text + (f", and {more} more like it" if more else "")


def blanked(series: pd.Series, codes: tuple[Any, ...]) -> pd.Series:
    """The column without the cells that are one of these codes, however they are spelled."""
    if not codes:
        return series
    wanted = {spelling(code) for code in codes}
    if series.dtype.kind in "iuf":
        figures = np.array([code for code in wanted if isinstance(code, float)])
        marked = series.isin(
            [*figures, *figures.astype(np.float32)] if series.dtype == "f4" else figures
        )
    else:
        rows, values = distinct(series, series.name)
        marked = np.array([*(spelling(value) in wanted for value in values), False])[rows]
    return series.mask(marked) if marked.any() else series
