"""Writing tables as files."""

import csv
import os
from itertools import chain
from pathlib import Path
from typing import TextIO

import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._data.cells import MISSING_NUMBER, are_digit_codes, distinct, has_numbers, number
from kcef_graph._data.files.atomic import atomic_path
from kcef_graph._data.files.gaps import are_codes
from kcef_graph._data.files.spellings import defused, guard, read_numeral
from kcef_graph._data.ranges import are_measurements, span_of

_WRITABLE = (".csv", ".tsv", ".parquet")


def write_table(
    frame: pd.DataFrame,
    target: str | os.PathLike[str] | TextIO,
    verbatim: pd.DataFrame | None = None,
) -> None:
    """Write a frame, without its index, atomically to a file or as CSV to a text stream.

    `verbatim` has the frame's shape. Where it holds text, CSV and TSV get that text for the cell.
    """
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise DataError(f"Two columns would both be written as {name!r}. Rename one of them.")
    if not isinstance(target, str | os.PathLike):
        return _write_text(frame, verbatim, target, ",")
    if (suffix := Path(target).suffix.lower()) not in _WRITABLE:
        raise DataError(f"End {os.fspath(target)!r} with one of {', '.join(_WRITABLE)}.")
    with atomic_path(target) as temporary:
        if suffix == ".parquet":
            columns = {name: _for_parquet(series) for name, series in frame.items()}
            pd.DataFrame(columns).to_parquet(temporary, index=False)
        else:
            _write_text(frame, verbatim, temporary, "\t" if suffix == ".tsv" else ",")


def _for_parquet(series: pd.Series) -> pd.Series:
    """Turn mixed, tuple and interval labels, which Parquet cannot give back, into text."""
    is_category = isinstance(series.dtype, pd.CategoricalDtype)
    found = pd.api.types.infer_dtype(series.cat.categories if is_category else series)
    if found not in ("mixed", "mixed-integer", "interval"):
        return series
    return series.cat.rename_categories(str) if is_category else series.map(str, na_action="ignore")


def _write_text(
    frame: pd.DataFrame, verbatim: pd.DataFrame | None, target: Path | TextIO, separator: str
) -> None:
    # A row of empty cells would be skipped as a blank line.
    missing = "NA" if frame.isna().all(axis=1).any() else ""
    text = pd.DataFrame({guard(name): _guarded(cells, missing) for name, cells in frame.items()})
    if verbatim is not None:
        for position, (_, given) in enumerate(verbatim.reset_index(drop=True).items()):
            own = text.iloc[:, position].astype(object)
            text.isetitem(position, own.mask(given.notna(), given.map(defused, "ignore")))
    # Left to itself, csv quotes no line end but the one that it writes.
    labels = (cells.unique() for _, cells in text.items() if not has_numbers(cells))
    multiline = any(len(f"{word}.".splitlines()) > 1 for word in chain(text.columns, *labels))
    # With one column, a semicolon in a bare label would pass for the separator.
    quoting = csv.QUOTE_NONNUMERIC if multiline or text.shape[1] == 1 else csv.QUOTE_MINIMAL
    text.to_csv(
        target, sep=separator, index=False, na_rep=missing, quoting=quoting, lineterminator="\n"
    )


def _guarded(series: pd.Series, missing: str) -> pd.Series:
    if has_numbers(series):
        return series.reset_index(drop=True)
    rows, values = distinct(series, series.name)
    bare = _need_no_guard(values, missing)
    among_numbers = any(read_numeral(str(value)) for value in values)
    labels = [
        guard(value, among_numbers=among_numbers) if isinstance(value, str) and not bare else value
        for value in values
    ]
    return pd.Series([*labels, None], dtype=object).iloc[rows].reset_index(drop=True)


def _need_no_guard(labels: list[object], missing: str) -> bool:
    """Whether the reader knows these by their company, as it does postcodes and Namibia's NA."""
    texts = [label for label in labels if isinstance(label, str) and label == label.strip()]
    if len(texts) < len(labels) or "" in texts:
        return False
    if are_measurements(texts):
        return all(number(text) is not None or span_of(text) is not None for text in texts)
    if are_digit_codes(texts):
        return not any(text.casefold() in MISSING_NUMBER for text in texts)
    return not missing and are_codes(texts, longest=2)
