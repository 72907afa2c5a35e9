"""Users' names and figures, as text for people to read."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

_MOST_ITEMS, _FORM = 6, ".3f"
_FORMS = {
    "lower": ".8g",
    "upper": ".8g",
    "seen_from": ".8g",
    "seen_to": ".8g",
    "ess": ".0f",
    "pvalue": ".2g",
    "pit_pvalue": ".2g",
    "cdf_pvalue": ".2g",
}


def visible(value: object, most: int | None = None) -> str:
    """One line of at most `most` characters, with control characters spelled out."""
    text = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in str(value)
    )
    return text if most is None or len(text) <= most else text[: most - 1] + "…"


def cell(value: Any, form: str = _FORM) -> str:
    """A table's cell: figures rounded, and long lists cut short."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "" if np.isnan(value) else format(value, form)
    if isinstance(value, tuple):
        shown = value if len(value) <= _MOST_ITEMS + 1 else value[:_MOST_ITEMS]
        rest = f" and {len(value) - len(shown)} more" * (len(shown) < len(value))
        return ", ".join(cell(item, "g") for item in shown) + rest
    return visible(value)


def text_columns(table: pd.DataFrame, form: str | None = None) -> list[tuple[str, list[str], bool]]:
    """The heading, cells and right alignment of the index and of each column that is not blank."""
    columns = [(str(table.index.name), list(map(visible, table.index)), False)]
    for name, values in table.items():
        if any(cells := [cell(value, form or _FORMS.get(str(name), _FORM)) for value in values]):
            columns.append((str(name), cells, values.dtype.kind in "iuf"))
    return columns


def plain_table(table: pd.DataFrame, form: str | None = None) -> str:
    """Aligned columns for a terminal. `form` is the format of all figures, if they share one."""
    padded = []
    for heading, cells, right in text_columns(table, form):
        width = max(map(len, [heading, *cells]))
        padded.append([c.rjust(width) if right else c.ljust(width) for c in [heading, *cells]])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))
