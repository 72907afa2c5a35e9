"""Splitting delimited text into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from kcef_graph._common.errors import DataError

# In order of preference: commas also occur inside numbers, and spaces inside labels.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_SAMPLE_ROWS = 200


class Row(NamedTuple):
    """The cells of one record, and the line on which it starts."""

    line: int
    cells: list[str]


def split(text: str) -> tuple[Iterator[Row], str]:
    """Give the rows of a text, and the separator between their cells."""
    if hint := _HINT.match(text):
        text, separator = text[hint.end() - 1 :], hint[1]
    else:
        separator = _separator(text)
    return rows(text, separator), separator


def _separator(text: str) -> str:
    scores = {separator: _regularity(text, separator) for separator in _SEPARATORS}
    best = max(_SEPARATORS[:-1], key=scores.__getitem__)
    if scores[best] > 0.5:
        return best
    # A single column holds no separator, so any that is absent from it will do.
    return " " if scores[" "] == 1 and _has_spaced_numbers(text) else "\t"


def _has_spaced_numbers(text: str) -> bool:
    return bool(re.search(r"\d +[-+]?\d*\.\d|\d +[-+]?(\d\d?|\d{4,})\b", text[:10_000]))


def _regularity(text: str, separator: str) -> float:
    """Give the share of the first rows that split into the same number of cells, at least two."""
    filled = (row for row in rows(text, separator, strict=False) if "".join(row.cells).strip())
    try:
        sample = [row.cells for row in islice(filled, _SAMPLE_ROWS)]
    except DataError:
        return 0.0
    widths = Counter(len(cells) for cells in sample if len(cells) > 1)
    if not widths or (separator == "," and _is_one_column_of_numbers(sample)):
        return 0.0
    return widths.most_common(1)[0][1] / len(sample)


def _is_one_column_of_numbers(sample: list[list[str]]) -> bool:
    lines = [",".join(cells).strip() for cells in sample]
    words = [line for line in lines if not re.fullmatch(r"[-+]?[\d.]+(,\d+)?", line)]
    return bool(words) and not any("," in line for line in words)


def rows(text: str, separator: str, *, strict: bool = True) -> Iterator[Row]:
    """Split a text at a known separator."""
    lines: Iterator[str] = (match[0] for match in re.finditer(r".*\n|.+", text))
    if separator == " ":
        lines = (line.strip() for line in lines)
    elif '" ' in text:
        # Spaces between a closing quote and the separator would be a syntax error.
        edge = re.escape(separator)
        padded = re.compile(rf'((?:^|{edge}) *"(?:[^"]|"")*") +(?={edge}|$)')
        lines = (padded.sub(r"\1", line) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"Line {start} cannot be split into cells ({error}). Check its quotation marks."
        ) from None
