"""Finding the table among a sheet's titles, empty rows and notes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.files.delimited import Row
from kcef_graph._data.files.guard import MISSING_LABEL, unguard
from kcef_graph._data.files.numerals import is_numeral
from kcef_graph._data.names import listing

_SAMPLE_ROWS = 200
_BLOCK_ROWS = 500
_NO_LABEL = re.compile(r"-|\(.*\)|\[.*\]")
_PROSE = re.compile(r"\S \S|^```")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


class Grid(NamedTuple):
    """Columns of text by name, and the line on which each row starts."""

    columns: dict[str, pa.ChunkedArray]
    lines: Array


def find_grid(rows: Iterable[Row]) -> Grid:
    """Find the header, and gather the rows beneath it into columns."""
    filled = (row for row in rows if "".join(row.cells).strip())
    head = list(islice(filled, _SAMPLE_ROWS))
    if not head:
        raise DataError("The file is empty. It needs a header and one line per row.")
    start = _header_position(head)
    header = head[start]
    below = head[start + 1 :]
    numeric = _numeric_columns(below) & _filled(header)
    _check_header(header, numeric)
    if below and _is_units(below[0], numeric):
        warn(f"Line {below.pop(0).line} was left out as a row of units.", DataWarning)
    width = max(len(header.cells), _usual_width(head[start:]))
    body = _fit_rows(_without_notes(chain(below, filled), header), header, width)
    columns, lines = _gather(body, width)
    return Grid(_name_columns(header, columns), lines)


def without_total(frame: pd.DataFrame, lines: Array) -> pd.DataFrame:
    """Leave out a last row that is labelled as a total, and is one."""
    if len(frame) < 3 or not any(_TOTAL.fullmatch(str(cell)) for cell in frame.iloc[-1]):
        return frame
    numeric = frame.select_dtypes("number").astype(float)
    above, last = numeric.iloc[:-1], numeric.iloc[-1]
    summed = np.isclose(last, above.sum(), rtol=1e-3) | np.isclose(last, above.mean(), rtol=1e-3)
    if 2 * summed.sum() < max(1, last.count()):
        return frame
    warn(f"Line {lines[-1]} is a total of the rows above it, and was left out.", DataWarning)
    return frame.iloc[:-1]


def _filled(row: Row) -> set[int]:
    return {position for position, cell in enumerate(row.cells) if cell.strip()}


def _numerals(row: Row) -> set[int]:
    return {position for position, cell in enumerate(row.cells) if is_numeral(cell.strip())}


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _header_position(head: list[Row]) -> int:
    """Find the first row that spans the table, since a title fills only a cell or two."""
    uses = Counter(position for row in head[len(head) // 2 :] for position in _filled(row))
    used = {position for position, count in uses.items() if count > len(head) / 20}
    for position, row in enumerate(head[:-1]):
        own, below = _filled(row), head[position + 1]
        # The cell above row labels is often empty.
        spans = len(own & used) > len(used) / 2 or own == used - {0} != set()
        outdone = len(_filled(below)) > len(own) and not _numerals(below) and 0 in own
        if spans and not outdone:
            return position
    return 0


def _numeric_columns(body: list[Row]) -> set[int]:
    counts = Counter(position for row in body for position in _numerals(row))
    filled = Counter(position for row in body for position in _filled(row))
    return {position for position, count in counts.items() if count > filled[position] / 2}


def _is_units(row: Row, numeric: set[int]) -> bool:
    """Tell whether a row has a word over every column of numbers, and no label of its own."""
    cells = [cell.strip() for cell in row.cells]
    words = {k for k, cell in enumerate(cells) if cell not in MISSING_LABEL} - _numerals(row)
    labels = {k for k in _filled(row) - numeric if not _NO_LABEL.fullmatch(cells[k])}
    return len(numeric) > 1 and numeric <= words and not labels


def _check_header(header: Row, numeric: set[int]) -> None:
    if not numeric or not numeric <= _numerals(header):
        return
    names = [header.cells[position].strip() for position in sorted(numeric)]
    if not all(name.isdecimal() for name in names) or len(set(names)) < len(names):
        raise DataError(
            f"Line {header.line} holds numbers ({listing(names, 3)}) where the column names "
            "should be. Add a first line that names the columns."
        )
    if names != [str(position) for position in sorted(numeric)]:
        warn(
            f"The numbers on line {header.line} were taken as column names. "
            "If they are data, add a first line that names the columns.",
            DataWarning,
        )


def _without_notes(rows: Iterable[Row], header: Row) -> Iterator[Row]:
    """Leave out repeated headers, comment lines, and lone remarks after the last row."""
    wide = len(_filled(header)) > 1
    held: list[Row] = []
    notes: list[Row] = []
    last = header
    for row in rows:
        if wide and row.cells == header.cells:
            continue
        if wide and len(row.cells) < len(header.cells) and row.cells[0].startswith("#"):
            notes.append(row)
        elif wide and _is_remark(row):
            held.append(row)
        else:
            yield from held
            yield row
            held, last = [], row
    if held and _is_footnote(held[0], last):
        notes, held = notes + held, []
    yield from held
    if notes:
        found = listing((f"line {row.line}: {row.cells[0][:40]}" for row in notes), 3)
        warn(f"Left out as notes: {found}.", DataWarning)


def _is_remark(row: Row) -> bool:
    return not any(row.cells[1:]) and not is_numeral(row.cells[0].strip())


def _is_footnote(remark: Row, last: Row) -> bool:
    # A lone label straight after the table may be a row that is incomplete or cut short.
    sentence = len(remark.cells) < len(last.cells) and bool(_PROSE.search(remark.cells[0]))
    return sentence or remark.line > last.line + 1 + "".join(last.cells).count("\n")


def _fit_rows(rows: Iterable[Row], header: Row, width: int) -> Iterator[Row]:
    named = max(_filled(header)) + 1
    for row in rows:
        if len(row.cells) == width == len(header.cells):
            yield row
        elif len(row.cells) >= named and not "".join(row.cells[named:]).strip():
            yield Row(row.line, row.cells[:named] + [""] * (width - named))
        else:
            raise DataError(
                f"Line {row.line} has {len(row.cells)} cells, but the header on line "
                f"{header.line} has {named}. Give every line one cell per column, and put "
                "quotation marks around cells that contain the separator."
            )


def _gather(rows: Iterator[Row], width: int) -> tuple[list[pa.ChunkedArray], Array]:
    # Blocks of Arrow text take a fraction of the memory of Python strings.
    blocks, lines = [], [np.empty(0, dtype=np.int64)]
    while block := list(islice(rows, _BLOCK_ROWS)):
        columns = zip(*(row.cells for row in block), strict=True)
        blocks.append([pa.array(column, pa.large_string()) for column in columns])
        lines.append(np.array([row.line for row in block]))
    gathered = [pa.chunked_array([b[k] for b in blocks], pa.large_string()) for k in range(width)]
    return gathered, np.concatenate(lines)


def _name_columns(header: Row, columns: list[pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    named: dict[str, pa.ChunkedArray] = {}
    for position, (cell, column) in enumerate(zip(header.cells, columns, strict=False)):
        if not cell.strip() and not "".join(column.unique().to_pylist()).strip():
            continue
        name = unguard(cell) if cell.strip() else f"Unnamed: {position}"
        if name in named:
            raise DataError(f"The header on line {header.line} has {name!r} twice. Rename one.")
        named[name] = column
    return named
