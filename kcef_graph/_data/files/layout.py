"""Finding the table among a sheet's titles, units and notes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from statistics import mode

import pyarrow as pa

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data.cells import MISSING_NUMBER
from kcef_graph._data.files.delimited import Row, sample
from kcef_graph._data.files.spellings import read_numeral, unguard
from kcef_graph._data.limits import MAX_COLUMNS
from kcef_graph._data.names import listing

_BLOCK_ROWS = 500
_NO_LABEL = re.compile(r"-|\(.*\)|\[.*\]")
_DASHES = re.compile(r"[(\[:]?[-–—]+[)\]:]?")
_PROSE = re.compile(r"\S \S|^```")


def text_columns(rows: Iterator[Row], spare: int | None) -> tuple[dict[str, pa.Array], list[int]]:
    """Find the header, and give the columns of text beneath it and the line of each row."""
    head = sample(rows)
    if not head:
        raise DataError("The file is empty. It needs a header and one line per row.")
    header, *below = head[_header_position(head) :]
    if spare is not None and (count := len(_filled(header))) - spare > MAX_COLUMNS:
        raise DataError(
            f"The table has {count:,} columns, over a model's limit of {MAX_COLUMNS:,}. Name those "
            "that you need in a graph, or transpose the table if its rows are the variables."
        )
    width = max(len(header.cells), mode(len(row.cells) for row in [header, *below]))
    numeric = {k for k in _filled(header) if _mostly_numbers(below, k)}
    _check_header(header, numeric)
    if below and _is_units(below[0], numeric):
        warn(f"Line {below.pop(0).line} was left out as a row of units.", DataWarning)
    body = _fit_rows(_without_notes(chain(below, rows), header), header, width)
    lines: list[int] = []
    blocks = [pa.array([], pa.large_string())]
    # Blocks of Arrow text take a fraction of the memory of Python strings.
    while block := dict(islice(body, _BLOCK_ROWS)):
        lines += block
        blocks.append(pa.array(list(chain(*block.values())), pa.large_string()))
    return _name_columns(header, blocks), lines


def _filled(row: Row) -> set[int]:
    return {position for position, cell in enumerate(row.cells) if cell.strip()}


def _numerals(row: Row) -> set[int]:
    return {position for position, cell in enumerate(row.cells) if read_numeral(cell)}


def _mostly_numbers(rows: list[Row], position: int) -> bool:
    cells = [cell for row in rows for cell in row.cells[position : position + 1] if cell.strip()]
    return sum(read_numeral(cell) is not None for cell in cells) > len(cells) / 2


def _header_position(head: list[Row]) -> int:
    """Find the first row that spans the table, since a title fills only a cell or two."""
    uses = Counter(position for row in head[len(head) // 2 :] for position in _filled(row))
    used = {position for position, count in uses.items() if count > len(head) / 20}
    for position, row in enumerate(head[:-1]):
        own, below = _filled(row), head[position + 1]
        # The cell above row labels is often empty.
        spans = len(own & used) > len(used) / 2 or (own and own == used - {0})
        below_is_fuller = 0 in own and len(_filled(below)) > len(own)
        if spans and (not below_is_fuller or _is_data(below, head[position + 2 :])):
            return position
    return 0


def _is_data(row: Row, later: list[Row]) -> bool:
    """Tell whether a row has a number, or a label that other rows have in the same column."""
    labels = {(k, row.cells[k]) for k in _filled(row)}
    others = (enumerate(other.cells) for other in later if other.cells != row.cells)
    return bool(_numerals(row)) or not all(map(labels.isdisjoint, others))


def _is_units(row: Row, numeric: set[int]) -> bool:
    """Tell whether a row has words or dashes over columns of numbers, and no value of its own."""
    cells = [cell.strip() for cell in row.cells]
    # A dash is the unit of a pure number, and a line of dashes is a rule under the header.
    if len(cells) > 1 and all(_DASHES.fullmatch(cell) for cell in cells if cell):
        return bool(numeric) or all(len(cell) > 1 for cell in cells)
    words = {k for k, cell in enumerate(cells) if cell.casefold() not in MISSING_NUMBER}
    labels = {k for k in _filled(row) - numeric if not _NO_LABEL.fullmatch(cells[k])}
    return len(numeric) > 1 and bool(numeric & words) and not (labels or numeric & _numerals(row))


def _check_header(header: Row, numeric: set[int]) -> None:
    names = [header.cells[position].strip() for position in sorted(numeric)]
    if names == [str(position) for position in sorted(numeric)] or numeric - _numerals(header):
        return
    message = (
        f"Line {header.line} holds numbers ({listing(names, 3)}) where the column names should "
        "be. If they are data, add a first line that names the columns."
    )
    if not all(name.isdecimal() for name in names) or len(set(names)) < len(names):
        raise DataError(message)
    warn(message, DataWarning)


def _without_notes(rows: Iterable[Row], header: Row) -> Iterator[Row]:
    """Leave out repeated headers, comment lines, and lone remarks after the last row."""
    if len(_filled(header)) == 1:
        yield from rows
        return
    remarks: list[Row] = []
    notes: list[Row] = []
    last = header
    for row in (row for row in rows if row.cells != header.cells):
        if len(row.cells) < len(header.cells) and row.cells[0].startswith("#"):
            notes.append(row)
        elif not any(row.cells[1:]) and not read_numeral(row.cells[0]):
            remarks.append(row)
        else:
            yield from (*remarks, row)
            remarks, last = [], row
    if remarks and _is_footnote(remarks[0], last):
        notes += remarks
    else:
        yield from remarks
    if notes:
        found = listing((f"line {row.line}: {row.cells[0][:40]}" for row in notes), 3)
        warn(f"Left out as notes: {found}.", DataWarning)


def _is_footnote(remark: Row, last: Row) -> bool:
    # A lone label straight after the table may be a row that is incomplete or cut short.
    sentence = len(remark.cells) < len(last.cells) and bool(_PROSE.search(remark.cells[0]))
    return sentence or remark.line > last.line + len(re.split(r"\r\n?|\n", ",".join(last.cells)))


def _fit_rows(rows: Iterable[Row], header: Row, width: int) -> Iterator[Row]:
    named = max(_filled(header)) + 1
    for row in rows:
        if len(row.cells) == width == len(header.cells):
            yield row
        elif len(row.cells) >= named and not "".join(row.cells[named:]).strip():
            yield Row(row.line, row.cells[:named] + [""] * (len(header.cells) - named))
        else:
            raise DataError(
                f"Line {row.line} has {len(row.cells)} cells, but the header on line "
                f"{header.line} has {named}. Give every line one cell per column, and put "
                "quotation marks around cells that contain the separator."
            )


def _name_columns(header: Row, blocks: list[pa.Array]) -> dict[str, pa.Array]:
    named: dict[str, pa.Array] = {}
    for position, cell in enumerate(header.cells):
        name = unguard(cell) if cell.strip() else f"Unnamed: {position}"
        column = pa.concat_arrays([block[position :: len(header.cells)] for block in blocks])
        if name in named:
            raise DataError(f"The header on line {header.line} has {name!r} twice. Rename one.")
        if cell.strip() or "".join(column.unique().to_pylist()).strip():
            named[name] = column
    return named
