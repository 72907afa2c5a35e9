"""Turning columns of text into numbers, booleans and labels."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data.cells import CODE_DIGITS, DIGITS, MISSING_NUMBER, TRUTH
from kcef_graph._data.files import gaps
from kcef_graph._data.files.reading import Reading
from kcef_graph._data.files.spellings import MISSING_LABEL, Numeral, read_numeral, unguard
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.names import listing
from kcef_graph._data.ranges import split_sign
from kcef_graph._data.screening import is_numeric_text
from kcef_graph._data.support import FEW_VALUES

_MISSING = pa.array(sorted(MISSING_NUMBER), pa.large_string())
_MOST_UNITS = 3
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


def typed_frame(
    text: Mapping[str, pa.Array],
    lines: list[int],
    separator: str,
    reading: Reading,
    style: gaps.GapStyle | None,
) -> pd.DataFrame:
    """Give each column its natural type. The whole file settles the decimal mark and the gaps."""
    columns = [
        _TextColumn(name, cells, lines, reading.known_labels(name)) for name, cells in text.items()
    ]
    marks = {mark for column in columns for mark in column.proofs}
    mark = marks.pop() if len(marks) == 1 else None
    styles = {column.gap_style() for column in columns}
    if style is None:
        style = "NA" if "NA" in styles else "empty" if "empty" in styles else "unknown"
    typed = {column.name: column.convert(mark, separator, style) for column in columns}
    return pd.DataFrame(typed).set_axis(lines)


class _TextColumn:
    """A column of text, and for each decimal mark the first cell that proves its use."""

    def __init__(
        self, name: str, text: pa.Array, lines: list[int], known: Collection[str] | None
    ) -> None:
        self.name = name
        self.text = text
        self.lines = lines
        self.known = known
        self.trimmed = trimmed = pc.utf8_trim_whitespace(text)
        self.cells = cells = pc.if_else(pc.is_in(pc.utf8_lower(trimmed), _MISSING), None, trimmed)
        self.plain = _cast(cells)
        if self.plain is not None:
            # What programs write needs no reading cell by cell: one decimal shows its mark.
            doubtful = pc.match_substring_regex(cells, _MAYBE_THOUSANDS)
            cells = cells.filter(pc.and_not(pc.match_substring(cells, "."), doubtful))[:1]
        self.numerals = {} if known else _numerals(name, cells)
        found = reversed(self.numerals.items())
        self.proofs = {min(marks): cell for cell, (marks, *_) in found if len(marks) == 1}

    def gap_style(self) -> gaps.GapStyle:
        """How this column shows that the file writes its gaps."""
        blanks = self.trimmed.filter(self.cells.is_null()).unique().to_pylist()
        if "NA" in blanks and "NA" not in (self.known or ()):
            is_numeric = self.plain is not None
            if is_numeric or not gaps.are_codes(self.trimmed.unique().to_pylist()):
                return "NA"
        return "empty" if "" in blanks else "unknown"

    def convert(self, file_mark: str | None, separator: str, style: gaps.GapStyle) -> pd.Series:
        """Read the column as numbers, unless that would change what its cells say."""
        if self._holds_digit_codes():
            return _recode(self.cells, {}).to_pandas()
        numbers = None if self.known else self._as_numbers(file_mark, separator)
        if numbers is None:
            return self._labels(style)
        merges = (
            self.known is not None and numbers.nunique() < pc.count_distinct(self.cells).as_py()
        )
        return _recode(self.cells, {}).to_pandas() if merges else numbers

    def _holds_digit_codes(self) -> bool:
        if self.plain is None or not _count(self.cells, f"^({CODE_DIGITS})$"):
            return False
        # An integer dtype holds long numbers exactly.
        if self.plain.dtype.kind == "i":
            return bool(_count(self.cells, r"^0\d"))
        return _count(self.cells, f"^{DIGITS}$") == len(self.cells) - int(self.cells.null_count)

    def _as_numbers(self, file_mark: str | None, separator: str) -> pd.Series | None:
        """Fall back on the file's decimal mark if the column shows none itself."""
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
            return None
        if self.plain is not None and (mark == "." or self.plain.dtype.kind == "i"):
            return self.plain
        return self._numbers(self.numerals or _numerals(self.name, self.cells), mark)

    def _numbers(self, numerals: dict[str, Numeral], mark: str | None) -> pd.Series:
        for cell, (readings, *_) in numerals.items():
            if mark is None and len(set(readings.values())) > 1:
                raise DataError(
                    f"Column {self.name!r} has {self._cite(cell)}, which could be "
                    f"{' or '.join(readings.values())}. Save the file with decimal points, "
                    "commas between cells and no thousands separators."
                )
        example = max(numerals, key=lambda cell: numerals[cell].unit, default="")
        if (unit := numerals[example].unit if numerals else "") == "%":
            warn(f"Column {self.name!r} holds percentages; 12% is read as 12.", DataWarning)
        elif unit and numerals[example].like_label:
            warn(
                f"Column {self.name!r} has cells such as {example!r}, which were read as numbers "
                "without their unit. If they are labels, declare the column Categorical().",
                DataWarning,
            )
        spelled = _recode(self.cells, {c: n.readings[mark or "."] for c, n in numerals.items()})
        # Stray words stay, to be reported only if the model uses this column.
        return spelled.to_pandas() if (numbers := _cast(spelled)) is None else numbers

    def _labels(self, style: gaps.GapStyle) -> pd.Series:
        lower = pc.utf8_lower(self.cells)
        words = set(lower.unique().to_pylist()) - {None}
        if words and words <= set(TRUTH) and not self.known:
            truth = pc.equal(lower, "true").to_pandas()
            return truth.astype("boolean" if lower.null_count else "bool")
        missing = MISSING_LABEL.difference(self.known or ()) | {"", "NA"}
        if self._has_label_na(style):
            missing -= {"NA"}
        labels = _recode(self.text, dict.fromkeys(missing)).to_pandas()
        return labels if labels.notna().any() else labels.astype(np.float64)

    def _has_label_na(self, style: gaps.GapStyle) -> bool:
        if not _count(self.trimmed, "^NA$"):
            return False
        found = gaps.is_label(self.trimmed.unique().to_pylist(), style, self.known or ())
        if found and style == "unknown" and not self.known:
            warn(
                f"Column {self.name!r} has NA among other two-letter codes, and it was read as one "
                f"of them. If it means missing, pass na_values={ {self.name: 'NA'} }.",
                DataWarning,
            )
        return found

    def _cite(self, cell: str) -> str:
        return f"{cell!r} on line {self.lines[self.cells.index(cell).as_py()]}"


def _limit(cell: str, unit: str) -> Numeral | None:
    """A one-sided range whose limit is written as the column's numbers are, as in <0,6 mg."""
    if not (parts := split_sign(cell)):
        return None
    before, limit, after = parts
    numeral = read_numeral(limit, worded=True)
    if numeral is None or numeral.unit not in (unit, ""):
        return None
    readings = {mark: before + text + after for mark, text in numeral.readings.items()}
    return numeral._replace(readings=readings)


def _numerals(name: str, cells: pa.Array) -> dict[str, Numeral]:
    """Read the distinct cells that are numbers in the usual unit, if the column is one of those."""
    distinct, counts = (part.to_pylist() for part in cells.drop_null().value_counts().flatten())
    rows = dict(zip(distinct, counts, strict=True))
    found = {cell: numeral for cell in rows if (numeral := read_numeral(cell, worded=True))}
    # Zero is the same in every unit, and is often typed bare.
    telling = {cell: numeral for cell, numeral in found.items() if cell.strip("0.,")}
    few = len(telling) <= min(FEW_VALUES, max(MIN_ROWS, sum(counts) / 2))
    # Among a few values, "2-" is more often a grade than a number.
    grades = any(re.fullmatch(r"\d-", cell) for cell in telling)
    if telling and few and (grades or all(numeral.like_label for numeral in telling.values())):
        return {}
    units = Counter[str]()
    for cell, numeral in telling.items():
        units[numeral.unit] += rows[cell]
    usual = max(units, key=units.__getitem__, default="")
    same = {cell: n for cell, n in found.items() if n.unit == usual or cell not in telling}
    limits = {cell: n for cell in rows.keys() - found.keys() if (n := _limit(cell, usual))}
    # A cell in another unit is a stray word, but a bare number would pass for one in this unit.
    spelled = dict.fromkeys(found, "word") | dict.fromkeys(same, "0")
    if limits:
        spelled |= {cell: min(n.readings.values()) for cell, n in (same | limits).items()}
    as_numbers = [spelled.get(cell, cell) for cell in rows]
    bare = bool(usual) and "" in units
    if not bare and (len(same) == len(rows) or is_numeric_text(as_numbers, np.array(counts))):
        return same | limits
    if len(found) == len(rows) and len(units) <= _MOST_UNITS and not few:
        examples = {numeral.unit: cell for cell, numeral in telling.items()}
        warn(
            f"Column {name!r} mixes units, as in {listing(examples.values())}, and was read as "
            "labels. If it holds measurements, write them all in one unit.",
            DataWarning,
        )
    return {}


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
