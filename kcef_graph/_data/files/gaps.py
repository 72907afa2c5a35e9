"""Telling the code NA, as for Namibia or North America, from a gap."""

import re
from collections.abc import Collection, Iterable
from typing import Literal, TypeAlias

GapStyle: TypeAlias = Literal["NA", "empty", "unknown"]
"""How a file writes its gaps."""

_YES_AND_NO = {"YES", "NO"}
_CELL = r"(?<![^\n,;\t| ]){}(?![^\r\n,;\t| ])"
_QUOTED_CODE = re.compile(_CELL.format('"[A-Z]{2,5}"'))
_QUOTED_NA = re.compile(_CELL.format('"NA"'))
_BARE_NA = re.compile(r'"[^"]*"|' + _CELL.format("(NA)"))


def are_codes(labels: Iterable[str], longest: int = 5) -> bool:
    """Whether the labels other than NA are short and in capitals, so that NA could be one."""
    others = set(labels) - {"NA", ""}
    alike = all(re.fullmatch(f"[A-Z]{{2,{longest}}}", label) for label in others)
    return alike and not others <= _YES_AND_NO


def has_bare_gaps(text: str) -> bool:
    """Whether codes are in quotation marks and some NA is not, which is how R writes a gap."""
    if "NA" not in text or not _QUOTED_CODE.search(text):
        return False
    return any(found[1] for found in _BARE_NA.finditer(text))


def guard_quoted_na(text: str) -> str:
    return _QUOTED_NA.sub('"\'NA"', text)


def is_label(labels: Collection[str], style: GapStyle, known: Collection[str]) -> bool:
    """Whether NA is a label in a column that has it among these distinct cells.

    `known` holds the column's labels in a model, if there is one.
    """
    if "NA" in known:
        return style != "NA" or "" in labels
    if "" in labels or style == "empty":
        return are_codes(labels)
    return style == "unknown" and not known and are_codes(labels, longest=2)
