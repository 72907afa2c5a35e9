"""Turning columns of text into numbers, booleans and labels."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data.cells import MISSING_NUMBER, TRUTH
from kcef_graph._data.files.spellings import MISSING_LABEL, Numeral, read_numeral, unguard
from kcef_graph._data.screening import is_numeric_text

_MISSING = pa.array(sorted(MISSING_NUMBER), pa.large_string())
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


def typed_frame(text: Mapping[str, pa.Array], lines: list[int], separator: str) -> pd.DataFrame:
    """Give each column its natural type, using the whole file to settle the decimal mark."""
    columns = [_TextColumn(name, cells, lines) for name, cells in text.items()]
    marks = {mark for column in columns for mark in column.proofs}
    mark = marks.pop() if len(marks) == 1 else None
    return pd.DataFrame({c.name: c.convert(mark, separator) for c in columns}).set_axis(lines)


class _TextColumn:
    """A column of text, and for each decimal mark the first cell that proves its use."""

    def __init__(self, name: str, text: pa.Array, lines: list[int]) -> None:
        self.name, self.text, self.lines = name, text, lines
        trimmed = pc.utf8_trim_whitespace(text)
        self.cells = cells = pc.if_else(pc.is_in(pc.utf8_lower(trimmed), _MISSING), None, trimmed)
        self.plain = _cast(cells)
        if self.plain is not None:
            # What programs write needs no reading cell by cell: one decimal shows its mark.
            doubtful = pc.match_substring_regex(cells, _MAYBE_THOUSANDS)
            cells = cells.filter(pc.and_not(pc.match_substring(cells, "."), doubtful))[:1]
        self.numerals = _numerals(cells)
        found = reversed(self.numerals.items())
        self.proofs = {min(marks): cell for cell, (marks, _) in found if len(marks) == 1}

    def convert(self, file_mark: str | None, separator: str) -> pd.Series:
        """Read the column, falling back on the file's decimal mark if it shows none itself."""
        if len(self.proofs) > 1:
            raise DataError(
                f"Column {self.name!r} mixes decimal points ({self._cite(self.proofs['.'])}) and "
                f"decimal commas ({self._cite(self.proofs[','])}). Use one of them throughout."
            )
        mark = min(self.proofs, default=file_mark)
        # Semicolons go with decimal commas, and these currencies with decimal points.
        if mark is None and separator != ";" and not _count(self.cells, "^[^$£¥₹]*,"):
            mark = "."
        if self.cells.null_count == len(self.cells) or (self.plain is None and not self.numerals):
            return self._labels()
        if self.plain is not None and _count(self.cells, r"^0\d+$"):
            return _recode(self.cells, {}).to_pandas()
        if self.plain is not None and (mark == "." or self.plain.dtype.kind == "i"):
            return self.plain
        return self._numbers(self.numerals or _numerals(self.cells), mark)

    def _numbers(self, numerals: dict[str, Numeral], mark: str | None) -> pd.Series:
        for cell, (readings, _) in numerals.items():
            if mark is None and len(set(readings.values())) > 1:
                raise DataError(
                    f"Column {self.name!r} has {self._cite(cell)}, which could be "
                    f"{' or '.join(readings.values())}. Save the file with decimal points, "
                    "commas between cells and no thousands separators."
                )
        if any(numeral.unit == "%" for numeral in numerals.values()):
            warn(f"Column {self.name!r} holds percentages; 12% is read as 12.", DataWarning)
        spelled = _recode(self.cells, {c: n.readings[mark or "."] for c, n in numerals.items()})
        # Stray words stay, to be reported only if the model uses this column.
        return spelled.to_pandas() if (numbers := _cast(spelled)) is None else numbers

    def _labels(self) -> pd.Series:
        lower = pc.utf8_lower(self.cells)
        if set(lower.unique().to_pylist()) - {None} in ({"true"}, {"false"}, set(TRUTH)):
            truth = pc.equal(lower, "true").to_pandas()
            return truth.astype("boolean" if lower.null_count else "bool")
        labels = _recode(self.text, dict.fromkeys(MISSING_LABEL)).to_pandas()
        return labels if labels.notna().any() else labels.astype(np.float64)

    def _cite(self, cell: str) -> str:
        return f"{cell!r} on line {self.lines[self.cells.index(cell).as_py()]}"


def _numerals(cells: pa.Array) -> dict[str, Numeral]:
    """Read the distinct cells that are numbers, if the column is one of numbers in one unit."""
    distinct, counts = (part.to_pylist() for part in cells.drop_null().value_counts().flatten())
    found = {cell: numeral for cell in distinct if (numeral := read_numeral(cell))}
    # Zero is the same in every unit, and is often typed bare.
    units = {numeral.unit for cell, numeral in found.items() if cell.strip("0.,")}
    as_numbers = ["0" if cell in found else cell for cell in distinct]
    numeric = len(found) == len(distinct) or is_numeric_text(as_numbers, np.array(counts))
    return found if numeric and len(units) <= 1 else {}


def _recode(cells: pa.Array, spellings: Mapping[str, str | None]) -> pa.Array:
    encoded = cells.dictionary_encode()
    labels = (spellings.get(cell.strip(), unguard(cell)) for cell in encoded.dictionary.to_pylist())
    return pa.array(labels, pa.large_string()).take(encoded.indices)


def _count(cells: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(cells, pattern).true_count)


def _cast(cells: pa.Array) -> pd.Series | None:
    """Give the column as numbers, if each cell is in the form that programs write."""
    whole = _count(cells, r"^-?\d{1,18}$") == len(cells)
    try:
        # Arrow rounds correctly, unlike the default parser of pandas.
        return pd.Series(np.array(cells.cast(pa.int64() if whole else pa.float64())))
    except pa.ArrowInvalid:
        return None
