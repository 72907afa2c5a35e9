"""Reading tables from files."""

import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from kcef_graph._common.errors import DataError
from kcef_graph._data.files import delimited, gaps, layout, source, workbook
from kcef_graph._data.files.reading import Reading
from kcef_graph._data.files.totals import without_totals
from kcef_graph._data.files.typed import read_typed
from kcef_graph._data.files.values import typed_frame


class Sheet(NamedTuple):
    """A file's values, and the text of each cell if it is a text file."""

    values: pd.DataFrame
    text: pd.DataFrame | None


def read_table(path: str | os.PathLike[str], reading: Reading | None = None) -> pd.DataFrame:
    return read_sheet(path, reading or Reading()).values


def read_sheet(path: str | os.PathLike[str], reading: Reading) -> Sheet:
    """Read delimited text, xlsx, Parquet, Stata or SAS, telling them apart by content.

    Raises:
        DataError: The file is absent, too large, damaged or ambiguous.
    """
    with source.naming(path, DataError):
        content = source.read_bytes(path)
        stored = read_typed(content, Path(path).suffix.lower(), reading.encoding)
        if stored is not None:
            return Sheet(stored, None)
        style: gaps.GapStyle | None = None
        if content.startswith(b"PK\x03\x04"):
            rows = workbook.read_rows(content)
            separator = ""
        else:
            text = source.decode(content, reading.encoding, reading.usual_encoding)
            _refuse_markup(text)
            if gaps.has_bare_gaps(text):
                text = gaps.guard_quoted_na(text)
                style = "NA"
            text, separator = delimited.find_separator(text)
            rows = delimited.split(text, separator)
        columns, lines = layout.text_columns(rows, reading.spare)
        values = without_totals(typed_frame(columns, lines, separator, reading, style))
        sheet = Sheet(values, None)
        if separator:
            cells = pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype).set_axis(lines)
            sheet = Sheet(values, cells if len(cells) == len(values) else cells.loc[values.index])
        return sheet if reading.numbered else sheet._replace(values=values.reset_index(drop=True))


def _refuse_markup(text: str) -> None:
    start = "".join(text[:200].split()).lower()
    if start.startswith(('{"', "[{", "[[", "<?xml", "<!doctype", "<html")):
        raise DataError(
            "The file is JSON, XML or HTML. Load it with pandas.read_json, read_xml or "
            "read_html, and pass the frame or save it as CSV or Parquet."
        )
