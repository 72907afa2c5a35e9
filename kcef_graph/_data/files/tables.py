"""Reading and writing tables as files."""

import csv
import os
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kcef_graph._common.errors import DataError
from kcef_graph._data.cells import distinct, has_numbers
from kcef_graph._data.files import delimited, layout, source, workbook
from kcef_graph._data.files.atomic import atomic_path
from kcef_graph._data.files.guard import guard
from kcef_graph._data.files.numerals import is_numeral
from kcef_graph._data.files.values import typed_frame

WRITABLE_SUFFIXES = (".csv", ".tsv", ".parquet")


def read_table(path: str | os.PathLike[str], *, numbered: bool = False) -> pd.DataFrame:
    """Read delimited text, Parquet or xlsx, telling them apart by content.

    If `numbered`, the index holds each row's line in the text or sheet, which messages then cite.

    Raises:
        DataError: The file is absent, too large, damaged or ambiguous.
    """
    with source.naming(path, DataError):
        content = source.read_bytes(path)
        if content.startswith(b"PAR1\x15") or Path(path).suffix.lower() == ".parquet":
            return _read_parquet(content)
        if content.startswith(b"\xd0\xcf\x11\xe0"):
            raise DataError("This is an xls or password-protected workbook. Save it as plain xlsx.")
        if content.startswith(b"PK\x03\x04"):
            grid, separator = layout.find_grid(workbook.read_rows(content)), ""
        else:
            rows, separator = delimited.split(_table_text(content))
            grid = layout.find_grid(rows)
        frame = layout.without_total(typed_frame(grid, separator), grid.lines)
        return frame.set_axis(grid.lines[: len(frame)]) if numbered else frame


def write_table(frame: pd.DataFrame, target: str | os.PathLike[str] | TextIO) -> None:
    """Write a frame, without its index, atomically to a file or as CSV to a text stream."""
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    for name in frame.columns[frame.columns.duplicated()]:
        raise DataError(f"Two columns would both be written as {name!r}. Rename one of them.")
    if not isinstance(target, str | os.PathLike):
        _write_text(frame, target, ",")
        return
    suffix = Path(target).suffix.lower()
    if suffix not in WRITABLE_SUFFIXES:
        raise DataError(
            f"{os.fspath(target)}: Unknown table format. "
            f"End the name with one of {', '.join(WRITABLE_SUFFIXES)}."
        )
    with atomic_path(target) as temporary:
        if suffix == ".parquet":
            _write_parquet(frame, temporary)
        else:
            _write_text(frame, temporary, "\t" if suffix == ".tsv" else ",")


def _table_text(content: bytes) -> str:
    text = source.decode(content)
    start = "".join(text[:200].split()).lower()
    if start.startswith(('{"', "[{", "[[", "<?xml", "<!doctype", "<html")):
        raise DataError("The file is JSON, XML or HTML. Save the table as CSV, Parquet or xlsx.")
    return text


def _read_parquet(content: bytes) -> pd.DataFrame:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        source.check_size(sum(group.total_byte_size for group in groups))
        return file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"The file is not readable Parquet ({error}). Export it again.") from error


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    columns = {name: _for_parquet(series) for name, series in frame.items()}
    pd.DataFrame(columns).to_parquet(path, index=False)


def _for_parquet(series: pd.Series) -> pd.Series:
    """Turn mixed, tuple and interval labels, which Parquet cannot give back, into text."""
    is_category = isinstance(series.dtype, pd.CategoricalDtype)
    found = pd.api.types.infer_dtype(series.cat.categories if is_category else series)
    if found not in ("mixed", "mixed-integer", "interval"):
        return series
    return series.cat.rename_categories(str) if is_category else series.map(str, na_action="ignore")


def _write_text(frame: pd.DataFrame, target: Path | TextIO, separator: str) -> None:
    frame = frame.reset_index(drop=True)
    text = pd.DataFrame({guard(name): _guarded(series) for name, series in frame.items()})
    # A row of empty cells would be skipped as a blank line.
    missing = "NA" if frame.isna().all(axis=1).any() else ""
    # Left to itself, csv quotes no line end but the one that it writes.
    words = chain(
        text.columns, *(cells.unique() for _, cells in text.items() if not has_numbers(cells))
    )
    multiline = any(len(f"{word}.".splitlines()) > 1 for word in words)
    # With one column, a semicolon in a bare label would pass for the separator.
    quoting = csv.QUOTE_NONNUMERIC if multiline or text.shape[1] == 1 else csv.QUOTE_MINIMAL
    text.to_csv(
        target, sep=separator, index=False, na_rep=missing, quoting=quoting, lineterminator="\n"
    )


def _guarded(series: pd.Series) -> Any:
    if has_numbers(series):
        return series
    rows, values = distinct(series, series.name)
    among_numbers = any(is_numeral(str(value)) for value in values)
    labels = [guard(v, among_numbers=among_numbers) if isinstance(v, str) else v for v in values]
    return pd.Series([*labels, None], dtype=object).to_numpy()[rows]
