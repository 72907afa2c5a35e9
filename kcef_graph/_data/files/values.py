"""Turning columns of text into numbers, booleans and labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.cells import MISSING_NUMBER, TRUTH
from kcef_graph._data.files.guard import MISSING_LABEL, unguard
from kcef_graph._data.files.layout import Grid
from kcef_graph._data.files.numerals import Numeral, read_numeral
from kcef_graph._data.screening import is_numeric_text

_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_ZERO_PADDED = r"^0\d+$"


def typed_frame(grid: Grid, separator: str) -> pd.DataFrame:
    """Give each column its natural type, using the whole file to settle the decimal mark."""
    columns = [_TextColumn(name, text, grid.lines) for name, text in grid.columns.items()]
    marks = set().union(*(column.marks for column in columns))
    mark = marks.pop() if len(marks) == 1 else None
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    lone_points_are_decimal = mark != "," and separator != ";"
    return pd.DataFrame({c.name: c.convert(mark, lone_points_are_decimal) for c in columns})


@dataclass(frozen=True)
class _TextColumn:
    name: str
    text: pa.ChunkedArray
    lines: Array

    @cached_property
    def present(self) -> pa.ChunkedArray:
        """The trimmed cells, with every spelling of a missing number as null."""
        return _without_missing(self.text)

    @cached_property
    def plain(self) -> pd.Series | None:
        """The column as numbers, if each cell is in the form that programs write."""
        return _cast(self.present)

    @cached_property
    def numerals(self) -> dict[str, Numeral]:
        """The cells that are numbers in some form, if the column is one of numbers."""
        counts = self.present.drop_null().value_counts()
        cells = counts.field("values").to_pylist()
        found = {cell: numeral for cell in cells if (numeral := read_numeral(cell))}
        units = {numeral.unit for numeral in found.values()}
        as_numbers = ["0" if cell in found else cell for cell in cells]
        numeric = len(found) == len(cells) or is_numeric_text(
            as_numbers, counts.field("counts").to_numpy()
        )
        return found if numeric and len(units) == 1 else {}

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell proves to be in use."""
        if self.plain is None:
            readings = (numeral.readings for numeral in self.numerals.values())
            return {mark for reading in readings if len(reading) == 1 for mark in reading}
        pointed = self.present.filter(pc.match_substring(self.present, "."))
        return {"."} if _matches(pointed, _MAYBE_THOUSANDS) < len(pointed) else set()

    def convert(self, file_mark: str | None, lone_points_are_decimal: bool) -> pd.Series:
        """Read the column, falling back on the file's decimal mark if it shows none itself."""
        if self.present.null_count == len(self.present):
            labels = self._recode({}, numeric=False)
            return labels if labels.notna().any() else labels.astype(np.float64)
        if self.plain is not None:
            if _matches(self.present, _ZERO_PADDED):
                return self._recode({}, numeric=True)
            if self.marks or lone_points_are_decimal or self.plain.dtype.kind == "i":
                return self.plain
        if not self.numerals:
            return self.plain if self.plain is not None else self._labels()
        mark = next(iter(self.marks)) if len(self.marks) == 1 else file_mark
        if mark is None and lone_points_are_decimal and not _matches(self.present, ","):
            mark = "."
        spelled = self._recode(dict(self._spellings(mark)), numeric=True)
        numbers = _cast(pa.array(spelled, pa.large_string(), from_pandas=True))
        if next(iter(self.numerals.values())).unit == "%":
            warn(f"Column {self.name!r} holds percentages; 12% is read as 12.", DataWarning)
        # Stray words stay, to be reported only if the model uses this column.
        return spelled if numbers is None else numbers

    def _spellings(self, mark: str | None) -> Iterator[tuple[str, str]]:
        if len(self.marks) > 1:
            point, comma = (self._locate(self._proof(each)) for each in ".,")
            raise DataError(
                f"Column {self.name!r} mixes decimal points ({point}) and decimal commas "
                f"({comma}). Use one of them throughout."
            )
        for cell, (readings, _) in self.numerals.items():
            if mark is None and len(set(readings.values())) > 1:
                raise DataError(
                    f"Column {self.name!r} has {self._locate(cell)}, which could be "
                    f"{' or '.join(readings.values())}. Save the file with decimal points, "
                    "commas between cells and no thousands separators."
                )
            yield cell, readings[mark or "."]

    def _proof(self, mark: str) -> str:
        return next(cell for cell, found in self.numerals.items() if set(found.readings) == {mark})

    def _locate(self, cell: str) -> str:
        return f"{cell!r} on line {self.lines[pc.index(self.present, cell).as_py()]}"

    def _labels(self) -> pd.Series:
        if all(cell.casefold() in TRUTH for cell in self.present.drop_null().unique().to_pylist()):
            truth = pc.equal(pc.utf8_lower(self.present), "true").to_pandas()
            return truth.astype("boolean" if self.present.null_count else "bool")
        return self._recode({}, numeric=False)

    def _recode(self, spellings: dict[str, str], *, numeric: bool) -> pd.Series:
        def read(cell: str) -> str | None:
            text = cell.strip()
            missing = text.casefold() in MISSING_NUMBER if numeric else text in MISSING_LABEL
            return None if missing else spellings.get(text, unguard(cell))

        encoded = self.text.combine_chunks().dictionary_encode()
        labels = pa.array(map(read, encoded.dictionary.to_pylist()), pa.large_string())
        return labels.take(encoded.indices).to_pandas()


def _without_missing(text: pa.ChunkedArray) -> pa.ChunkedArray:
    trimmed = pc.utf8_trim_whitespace(text)
    missing = pc.is_in(pc.utf8_lower(trimmed), pa.array(sorted(MISSING_NUMBER), text.type))
    return pc.if_else(missing, None, trimmed)


def _matches(text: pa.ChunkedArray, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(text, pattern)).as_py() or 0)


def _cast(text: pa.ChunkedArray) -> pd.Series | None:
    try:
        # Arrow rounds correctly, unlike the default parser of pandas.
        numbers = text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    if len(text) and _matches(text, r"^-?\d{1,18}$") == len(text):
        numbers = text.cast(pa.int64())
    return pd.Series(np.array(numbers))
