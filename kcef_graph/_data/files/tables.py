"""Reading and writing tables as files."""

import csv
import os
from itertools import chain
from pathlib import Path
from typing import TextIO

import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._data.cells import distinct, has_numbers
from kcef_graph._data.files import delimited, layout, source, workbook
from kcef_graph._data.files.atomic import atomic_path
from kcef_graph._data.files.spellings import guard, read_numeral
from kcef_graph._data.files.totals import without_totals
from kcef_graph._data.files.typed import read_typed
from kcef_graph._data.files.values import typed_frame

_WRITABLE = (".csv", ".tsv", ".parquet")


def read_table(
    path: str | os.PathLike[str], *, numbered: bool = False, spare: int | None = None
) -> pd.DataFrame:
    """Read delimited text, xlsx, Parquet, Stata or SAS, telling them apart by content.

    If `numbered`, the index holds each row's line in the text or sheet, which messages then cite.
    If all but `spare` columns are to be modelled, a table with too many is refused at its header.

    Raises:
        DataError: The file is absent, too large, damaged or ambiguous.
    """
    with source.naming(path, DataError):
        content = source.read_bytes(path)
        if (stored := read_typed(content, Path(path).suffix.lower())) is not None:
            return stored
        if content.startswith(b"PK\x03\x04"):
            rows, separator = workbook.read_rows(content), ""
        else:
            text, separator = delimited.find_separator(source.decode(content))
            start = "".join(text[:200].split()).lower()
            if start.startswith(('{"', "[{", "[[", "<?xml", "<!doctype", "<html")):
                raise DataError(
                    "The file is JSON, XML or HTML. Load it with pandas.read_json, read_xml or "
                    "read_html, and pass the frame or save it as CSV or Parquet."
                )
            rows = delimited.split(text, separator)
        frame = without_totals(typed_frame(*layout.text_columns(rows, spare), separator))
        return frame if numbered else frame.reset_index(drop=True)


def write_table(frame: pd.DataFrame, target: str | os.PathLike[str] | TextIO) -> None:
    """Write a frame, without its index, atomically to a file or as CSV to a text stream."""
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise DataError(f"Two columns would both be written as {name!r}. Rename one of them.")
    if not isinstance(target, str | os.PathLike):
        return _write_text(frame, target, ",")
    if (suffix := Path(target).suffix.lower()) not in _WRITABLE:
        raise DataError(f"End {os.fspath(target)!r} with one of {', '.join(_WRITABLE)}.")
    with atomic_path(target) as temporary:
        if suffix == ".parquet":
            columns = {name: _for_parquet(series) for name, series in frame.items()}
            pd.DataFrame(columns).to_parquet(temporary, index=False)
        else:
            _write_text(frame, temporary, "\t" if suffix == ".tsv" else ",")


def _for_parquet(series: pd.Series) -> pd.Series:
    """Turn mixed, tuple and interval labels, which Parquet cannot give back, into text."""
    is_category = isinstance(series.dtype, pd.CategoricalDtype)
    found = pd.api.types.infer_dtype(series.cat.categories if is_category else series)
    if found not in ("mixed", "mixed-integer", "interval"):
        return series
    return series.cat.rename_categories(str) if is_category else series.map(str, na_action="ignore")


def _write_text(frame: pd.DataFrame, target: Path | TextIO, separator: str) -> None:
    text = pd.DataFrame({guard(name): _guarded(series) for name, series in frame.items()})
    # A row of empty cells would be skipped as a blank line.
    missing = "NA" if frame.isna().all(axis=1).any() else ""
    # Left to itself, csv quotes no line end but the one that it writes.
    labels = (cells.unique() for _, cells in text.items() if not has_numbers(cells))
    multiline = any(len(f"{word}.".splitlines()) > 1 for word in chain(text.columns, *labels))
    # With one column, a semicolon in a bare label would pass for the separator.
    quoting = csv.QUOTE_NONNUMERIC if multiline or text.shape[1] == 1 else csv.QUOTE_MINIMAL
    text.to_csv(
        target, sep=separator, index=False, na_rep=missing, quoting=quoting, lineterminator="\n"
    )


def _guarded(series: pd.Series) -> pd.Series:
    if has_numbers(series):
        return series.reset_index(drop=True)
    rows, values = distinct(series, series.name)
    among_numbers = any(read_numeral(str(value)) for value in values)
    labels = [guard(v, among_numbers=among_numbers) if isinstance(v, str) else v for v in values]
    return pd.Series([*labels, None], dtype=object).iloc[rows].reset_index(drop=True)
