"""Reading the rows of an xlsx workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data.files.delimited import Row
from kcef_graph._data.files.source import check_size

_NEAR_COLUMNS = 100
# The cells that hold a value, by row and then by column.
_Sheet = dict[int, dict[int, object]]


def read_rows(content: bytes) -> Iterator[Row]:
    """Give the filled rows, as text, of the visible sheet that holds the most cells."""
    written = _load(content, computed=False)
    sheets = _load(content, computed=True) if any(map(_has_formulas, written.values())) else written
    sizes = {title: sum(map(len, sheet.values())) for title, sheet in sheets.items()}
    title = max(sizes, key=sizes.__getitem__)
    if others := [repr(other) for other, size in sizes.items() if size and other != title]:
        warn(
            f"Read the largest sheet, {title!r}, and not {', '.join(others)}. "
            "To use another, save it as its own file.",
            DataWarning,
        )
    sheet = sheets[title]
    used = {position for row in sheet.values() for position in row}
    # Near columns keep their positions, which name any that has no header. A far cell adds one.
    shown = sorted(used.union(range(min(max(used, default=0), _NEAR_COLUMNS))))
    _check_computed(sheet, written[title])
    rows = (Row(line, [_text(row.get(k, "")) for k in shown]) for line, row in sheet.items())
    return (row for row in rows if "".join(row.cells).strip())


def _load(content: bytes, *, computed: bool) -> dict[str, _Sheet]:
    import openpyxl

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if not any(part.filename == "[Content_Types].xml" for part in parts):
            raise DataError("The file is a zip archive, and no workbook. Unpack the table from it.")
        check_size(sum(part.file_size for part in parts))
        # openpyxl warns about styles and extensions, which have no bearing on values.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=computed)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = {}
            for sheet in visible or [book.worksheets[0]]:
                # The recorded size may cut the table short, or stretch it to one coloured cell.
                sheet.reset_dimensions()
                sheets[sheet.title] = {
                    line: {k: value for k, value in enumerate(row) if value is not None}
                    for line, row in enumerate(sheet.values, start=1)
                    if row
                }
            return sheets
    except (DataError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise
        raise DataError(f"The xlsx workbook cannot be read ({error}). Save it again.") from error


def _has_formulas(sheet: _Sheet) -> bool:
    # A formula that spans a range is an object with a `ref`.
    cells = (value for row in sheet.values() for value in row.values())
    return any(hasattr(value, "ref") or str(value).startswith("=") for value in cells)


def _check_computed(values: _Sheet, formulas: _Sheet) -> None:
    # A formula may rightly give an empty cell, but then others in the sheet have results.
    lines = [line for line, row in values.items() if row != formulas[line]]
    if lines and all(values[line].items() <= formulas[line].items() for line in lines):
        raise DataError(
            f"Row {lines[0]} has a formula with no stored result. "
            "Open the workbook in a spreadsheet program and save it."
        )


def _text(value: object) -> str:
    # A fourth decimal keeps a true number from looking like grouped thousands.
    return re.sub(r"\.\d{3}$", r"\g<0>0", str(value)) if isinstance(value, float) else str(value)
