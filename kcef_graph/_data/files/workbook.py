"""Reading the rows of an xlsx workbook."""

import io
import re
import warnings
import zipfile
from contextlib import closing
from typing import Any

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data.files.delimited import Row
from kcef_graph._data.files.source import check_size

_Sheet = list[tuple[Any, ...]]


def read_rows(content: bytes) -> list[Row]:
    """Give the cells, as text, of the visible sheet that holds the most of them."""
    sheets = _load(content, computed=True)
    sizes = {
        title: sum(value is not None for row in rows for value in row)
        for title, rows in sheets.items()
    }
    title = max(sizes, key=sizes.__getitem__)
    if others := [repr(other) for other, size in sizes.items() if size and other != title]:
        warn(
            f"Read the largest sheet, {title!r}, and not {', '.join(others)}. "
            "To use another, save it as its own file.",
            DataWarning,
        )
    rows = sheets[title]
    if any(None in row or not row for row in rows):
        _check_computed(rows, _load(content, computed=False)[title])
    width = max(map(len, rows), default=0)
    return [
        Row(line, [*map(_text, row), *[""] * (width - len(row))])
        for line, row in enumerate(rows, start=1)
    ]


def _load(content: bytes, *, computed: bool) -> dict[str, _Sheet]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(sum(member.file_size for member in archive.infolist()))
        # openpyxl warns about styles and extensions, which have no bearing on values.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=computed)
            with closing(book):
                visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                return {sheet.title: _values(sheet) for sheet in visible or [book.worksheets[0]]}
    except (DataError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise
        raise DataError(
            f"The file is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV."
        ) from error


def _values(sheet: Any) -> _Sheet:
    # Some writers record too small a size, which would cut the table short.
    sheet.reset_dimensions()
    return list(sheet.iter_rows(values_only=True))


def _check_computed(values: _Sheet, formulas: _Sheet) -> None:
    # A formula may rightly give an empty cell, but then others in the sheet have results.
    results = [
        (line, value)
        for line, (row, sources) in enumerate(zip(values, formulas, strict=True), start=1)
        for value, source in zip(row, sources, strict=False)
        if source != value
    ]
    if results and all(value is None for _, value in results):
        raise DataError(
            f"Row {results[0][0]} has a formula with no stored result. "
            "Open the workbook in a spreadsheet program and save it."
        )


def _text(value: Any) -> str:
    text = "" if value is None else str(value)
    # A fourth decimal keeps a true number from looking like grouped thousands.
    return text + "0" if isinstance(value, float) and re.search(r"\.\d{3}$", text) else text
