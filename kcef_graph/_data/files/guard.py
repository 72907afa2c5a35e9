"""The leading apostrophe that keeps a label from being read as something else.

Spreadsheets use the same mark for text that would otherwise be a formula or a number.
"""

import re

from kcef_graph._data.cells import MISSING_NUMBER, TRUTH, tidy
from kcef_graph._data.files.numerals import is_numeral

MISSING_LABEL = frozenset(
    {"", "NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "#N/A", "#NA", "<NA>", "?", "\\N"}
    | {"NaN", "nan", "NAN", "NULL", "null", "Null", "(null)"}
)
_PLAIN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?|True|False")


def guard(label: str, *, among_numbers: bool = False) -> str:
    """Mark a label if a spreadsheet would run it or our reader would change it."""
    return "'" + label if _is_at_risk(label, among_numbers) else label


def unguard(cell: str) -> str:
    """Undo `guard`, or else tidy the text."""
    return cell[1:] if _is_guarded(cell) else tidy(cell)


def _is_guarded(cell: str) -> bool:
    return cell.startswith("'") and _is_at_risk(cell[1:], among_numbers=True)


def _is_at_risk(label: str, among_numbers: bool) -> bool:
    core = label.lstrip("'")
    if _PLAIN.fullmatch(core):
        return False
    as_number = (among_numbers or core != label) and core.casefold() in MISSING_NUMBER
    changed = core != tidy(core) or core in MISSING_LABEL or core.casefold() in TRUTH
    return core.startswith(("=", "+", "-", "@")) or changed or as_number or is_numeral(core)
