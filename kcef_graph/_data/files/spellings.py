"""How people write a number in a cell, and how a label is kept from being read as one."""

import re
import unicodedata
from typing import NamedTuple

from kcef_graph._data.cells import MISSING_NUMBER, TRUTH, tidy

MISSING_LABEL = frozenset(
    {"", "NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "#N/A", "#NA", "<NA>", "?", "\\N"}
    | {"NaN", "nan", "NAN", "NULL", "null", "Null", "(null)"}
)
_SYMBOLS = "%$¢£¥฿" + "".join(map(chr, range(0x20A0, 0x20C1)))  # Unicode's block of currencies
_NUMERAL = re.compile(
    rf"(?P<before>[-+( ]*(?:[A-Z]{{1,2}}\$)?[-+( {_SYMBOLS}]*)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.,])?)(?P<exponent>[eE][-+]?\d+|)"
    rf"(?:(?P<after>[-) {_SYMBOLS}]*)| ?(?P<word>[^\d\s]{{1,12}}[23]?))",
    re.ASCII,
)
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_TYPOGRAPHY = str.maketrans("−–’", "--'")
# The digits under each decimal mark. Groups of two are the Indian convention.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d?\d?([{group}' ]\d{{3}})+|[1-9]\d?([{group}]\d\d)+[{group}]\d{{3}})"
        rf"([{mark}]\d*)?"
    )
    for mark, group in (".,", ",.")
}
_PLAIN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?|True|False")
_FORMULA = re.compile(r"(?s)\s*(?:[=@]|[-+](?![-+\d\s.,()%$£€]*(?:[eE][-+]?\d+)?\Z))")


class Numeral(NamedTuple):
    """A number's plain spelling under each decimal mark that fits it, and its unit."""

    readings: dict[str, str]
    unit: str
    like_label: bool
    """Whether labels are also written this way, as are (1), 18- and 10 mg."""


def read_numeral(text: str, *, worded: bool = False) -> Numeral | None:
    """Read grouped digits with a sign and a unit around them; None if the text is no number.

    The unit is a currency or percent sign or, if `worded`, any word after the digits.
    """
    # Normalising superscripts and fractions would turn 10² into 102.
    if not text.isascii() and "No" not in map(unicodedata.category, text):
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if not (parts := _NUMERAL.fullmatch(text.strip())):
        return None
    before, digits, exponent, after, word = parts.groups("")
    if word and not (worded and (word[0].isalpha() or word[0] in "°‰/")):
        return None
    marks, symbol = re.sub("[^-+()]", "", before + after), re.sub("[-+() ]", "", before + after)
    readings = {
        mark: _SIGNS[marks] + re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent
        for mark, pattern in _DIGITS.items()
        if marks in _SIGNS and pattern.fullmatch(digits)
    }
    like_label = bool(word or (after.strip() and not symbol and digits.isdecimal()))
    # "1 year" and "2 years" share a unit, but "m" and "ms" do not.
    unit = symbol + (word.removesuffix("s") if len(word) > 2 else word)
    return Numeral(readings, unit, like_label) if readings else None


def guard(label: str, *, among_numbers: bool = False) -> str:
    """Put an apostrophe before a label that a spreadsheet would run or our reader would change."""
    core = label.lstrip("'")
    as_number = (among_numbers or core != label) and core.casefold() in MISSING_NUMBER
    changed = core != tidy(core) or core in MISSING_LABEL or core.casefold() in TRUTH
    at_risk = core.startswith(("=", "+", "-", "@")) or changed or as_number or read_numeral(core)
    return "'" + label if at_risk and not _PLAIN.fullmatch(core) else label


def defused(cell: str) -> str:
    """Put an apostrophe before a cell only if a spreadsheet would run it as a formula."""
    return "'" + cell if _FORMULA.match(cell) else cell


def unguard(cell: str) -> str:
    """Undo `guard`, or else tidy the text."""
    guarded = cell.startswith("'") and guard(cell[1:], among_numbers=True) == cell
    return cell[1:] if guarded else tidy(cell)
