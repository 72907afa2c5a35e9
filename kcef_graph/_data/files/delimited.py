"""Splitting delimited text into rows of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kcef_graph._common.errors import DataError

_SAMPLE_ROWS, _SAMPLE_CELLS, _LEAST_ROWS = 200, 100_000, 12
# In order of preference, since commas also occur inside numbers.
_SEPARATORS = "\t;|,"
_HINT = re.compile(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
# NumPy writes the names as the last comment before its numbers.
_COMMENTED_NAMES = re.compile(
    r"((?:#.*\n)*)# (?=.*\n *(-?\d\.\d{18}e|[-+]?\d[-+\d.e]*( +[-+]?\d[-+\d.e]*)+\s*\n))"
)
# A space before exactly three digits may only group thousands.
_SPACED_NUMBERS = re.compile(r"\d +[-+]?(\d*\.\d|\d\d?\b|\d{4,}\b)")


class Row(NamedTuple):
    """The cells of one record, and the line on which it starts."""

    line: int
    cells: list[str]


def sample(rows: Iterator[Row]) -> list[Row]:
    """Take enough of the first rows to show the layout: fewer, if they are very long."""
    taken: list[Row] = []
    for row in rows:
        taken.append(row)
        if len(taken) >= min(_SAMPLE_ROWS, max(_LEAST_ROWS, _SAMPLE_CELLS / len(row.cells))):
            break
    return taken


def find_separator(text: str) -> tuple[str, str]:
    """Give a text without any line that declares its separator, and the separator."""
    if hint := _HINT.match(text):
        return text[hint.end() :], hint[1]
    if comments := _COMMENTED_NAMES.match(text):
        text = "\n" * comments[1].count("\n") + text[comments.end() :]
    # csv.Sniffer is misled by titles, decimal commas and single columns.
    shares = {separator: _regularity(text, separator) for separator in _SEPARATORS}
    if max(shares.values()) > 0.5:
        return text, max(shares, key=shares.__getitem__)
    spaced = _regularity(text, " ") == 1 and _SPACED_NUMBERS.search(text[:10_000])
    # A single column holds no separator, so any that is absent from it will do.
    return text, " " if spaced else "\t"


def _regularity(text: str, separator: str) -> float:
    """Give the share of the first rows that split into the same number of cells, at least two."""
    try:
        head = [row.cells for row in sample(split(text, separator, strict=False))]
    except DataError:
        return 0.0
    worded = [c for c in head if not re.fullmatch(r"[-+]?[\d.]+(,\d+)?", ",".join(c).strip())]
    if separator == "," and set(map(len, worded)) == {1}:
        return 0.0  # one column with decimal commas
    widths = Counter(len(cells) for cells in head if len(cells) > 1)
    return max(widths.values()) / len(head) if widths else 0.0


def split(text: str, separator: str, *, strict: bool = True) -> Iterator[Row]:
    """Give the rows that hold anything."""
    # StringIO would hold four bytes for each character.
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    if separator == " ":
        lines = map(str.strip, lines)
    elif '" ' in text:
        # Spaces between a closing quote and the separator would be a syntax error.
        edge = re.escape(separator)
        padded = re.compile(rf'((?:^|{edge}) *"(?:[^"]|"")*") +(?={edge}|\r|$)')
        lines = (padded.sub(r"\1", line) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"Line {start} cannot be split ({error}). Check its quotation marks."
        ) from None
