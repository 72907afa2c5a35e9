"""Matching the names that a model or graph uses to those of a table."""

import difflib
from collections.abc import Hashable, Iterable

import pandas as pd


def locate(wanted: Iterable[Hashable], names: Iterable[Hashable]) -> dict[Hashable, int]:
    """Find the position of each wanted name that is present.

    A name also matches its own text, because files cannot hold integer or tuple names.
    """
    positions = {name: position for position, name in enumerate(names)}
    found = {name: positions.get(name, positions.get(str(name))) for name in wanted}
    return {name: position for name, position in found.items() if position is not None}


def one_or_many(names: Hashable | Iterable[Hashable]) -> list[Hashable]:
    """An argument that lists names, where a lone name need not be in a list."""
    return [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)


def suggest(name: object, names: Iterable[Hashable], noun: str = "columns") -> str:
    """Write a sentence that offers the closest names, or else the first few."""
    by_text = {str(other).casefold(): other for other in names}
    close = difflib.get_close_matches(str(name).casefold(), by_text)
    if close:
        return f"Did you mean {' or '.join(repr(by_text[text]) for text in close)}?"
    return f"The {noun} are {listing(by_text.values())}."


def listing(values: Iterable[object], most: int = 12) -> str:
    """Join the first few values for a message."""
    shown = [repr(value) for value in values]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def name_index(names: Iterable[Hashable], label: str | None = None) -> pd.Index:
    """An index of names in which tuples stay tuples."""
    return pd.Index(list(names), name=label, tupleize_cols=False)
