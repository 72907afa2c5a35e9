"""Reading one number as people write it."""

import re
import unicodedata
from typing import NamedTuple

_UNIT = r"[$€£¥₹%]"
_PARTS = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_UNIT}?) ?(?P<inner>[-+]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.,])?)(?P<exponent>[eE][-+]?\d+)? ?(?P<after>{_UNIT}?)",
    re.ASCII,
)
_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'"})


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    # Groups of two before the last three digits are the Indian convention.
    grouped = rf"[1-9]\d{{0,2}}([{group}' ]\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
    return re.compile(rf"(\d*|{grouped})({mark}\d*)?")


_DIGITS = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}


class Numeral(NamedTuple):
    """A number's plain spelling under each decimal mark that fits it, and its unit sign."""

    readings: dict[str, str]
    unit: str


def read_numeral(text: str) -> Numeral | None:
    """Read grouping, decimal marks, currency and accounting brackets; None if not a number."""
    if not text.isascii():
        text = "".join(map(_ordinary, text)).translate(_SIGNS)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-") and len(text) > 2:  # "2-" is more often a grade
        text = "-" + text[:-1]
    parts = _PARTS.fullmatch(text)
    if parts is None or (parts["sign"] and parts["inner"]):
        return None
    sign = (parts["sign"] + parts["inner"]).replace("+", "")
    exponent = parts["exponent"] or ""
    readings = {
        mark: sign + re.sub(rf"[^\d{mark}]", "", parts["digits"]).replace(",", ".") + exponent
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(parts["digits"])
    }
    return Numeral(readings, parts["before"] + parts["after"]) if readings else None


def _ordinary(character: str) -> str:
    # Normalising superscripts too would turn 10² into 102.
    if unicodedata.category(character) == "No":
        return character
    return unicodedata.normalize("NFKC", character)


def is_numeral(text: str) -> bool:
    """Tell whether text is a number under some convention."""
    return read_numeral(text) is not None
