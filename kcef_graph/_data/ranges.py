"""Cells that give a range in place of a value, and the columns in which such cells are labels."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.support import FEW_VALUES

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[iI]nf)"
_ONE_SIDED = re.compile(r"(?P<before>[<>]=?|[≤≥])\s*(?P<limit>.+)|(?P<least>.+?)\s*\+")
_BRACKETED = re.compile(rf"([\[(])\s*({_NUMBER})\s*[,;]\s*({_NUMBER})\s*([\])])")


@dataclass(frozen=True)
class Between:
    """A closed range in which a value lies: evidence for a query, or a cell of a table.

    `DataError` is raised where the range is used, if it holds no value that the column can take.

    Args:
        lower: A number, or a level of an ordered categorical column. `None` leaves this end open.
        upper: Likewise.

    >>> bool(model.sample(5, given={"x": kg.Between(0, 1)}, rng=0)["x"].between(0, 1).all())
    True
    """

    lower: Hashable = None
    upper: Hashable = None


class Span(NamedTuple):
    """The ends of a range as the cell gives them, with None for one that it lacks."""

    lower: Any
    upper: Any
    excludes_lower: bool = False
    excludes_upper: bool = False


def split_sign(text: str) -> tuple[str, str, str] | None:
    """What stands before the limit of a one-sided range, the limit, and what follows it."""
    if not (parts := _ONE_SIDED.fullmatch(text)):
        return None
    return (parts["before"], parts["limit"], "") if parts["before"] else ("", parts["least"], "+")


def _end(value: Any) -> Any:
    is_open = pd.isna(value) or (isinstance(value, float) and np.isinf(value))
    return None if is_open else value


def _text_span(text: str) -> Span | None:
    if parts := _BRACKETED.fullmatch(text):
        left, lower, upper, right = parts.groups()
        return Span(_end(float(lower)), _end(float(upper)), left == "(", right == ")")
    signs = split_sign(text)
    if signs is None or not re.fullmatch(_NUMBER, signs[1]):
        return None
    sign, limit = signs[0], _end(float(signs[1]))
    if sign.startswith(("<", "≤")):
        return Span(None, limit, excludes_upper=sign == "<")
    return Span(limit, None, excludes_lower=sign == ">")


def span_of(cell: Any) -> Span | None:
    """None for a cell that is no range."""
    if isinstance(cell, Between):
        return Span(_end(cell.lower), _end(cell.upper))
    if isinstance(cell, pd.Interval):
        return Span(_end(cell.left), _end(cell.right), cell.open_left, cell.open_right)
    if isinstance(cell, str) and not (cell[:1].isdigit() and cell[-1:].isdigit()):
        return _text_span(cells.tidy(cell))
    return None


def find_spans(series: pd.Series, name: Hashable) -> tuple[Array, list[Span]]:
    """Each cell's index among the column's distinct ranges, or -1; and those ranges."""
    if series.dtype.kind != "O" and series.dtype.kind != "U":
        return np.full(len(series), -1), []
    rows, values = cells.distinct(series, name)
    spans = [span_of(value) for value in values]
    is_span = np.array([*(span is not None for span in spans), False])
    places = np.where(is_span, is_span.cumsum() - 1, -1)
    return places[rows], [span for span in spans if span is not None]


def _are_bands(spans: Sequence[Span]) -> bool:
    """Whether no two overlap, as with the groups that `pandas.cut` makes."""
    bounded = [span for span in spans if span.lower is not None]
    ordered = [span for span in spans if span.lower is None]
    ordered += sorted(bounded, key=lambda span: span.lower)
    return all(
        first.upper is not None and second.lower is not None and first.upper <= second.lower
        for first, second in pairwise(ordered)
    )


def are_measurements(values: Sequence[Any]) -> bool:
    """Whether distinct cells are numbers of which some are ranges, and not labels that look so.

    Bands are labels, and so are a few whole numbers with an open end, such as 0, 1, 2 and 3+.
    """
    spans = {value: span for value in values if (span := span_of(value)) is not None}
    if not spans or any(isinstance(value, Between) for value in spans):
        return bool(spans)
    others = [cells.number(value) for value in values if value not in spans]
    numbers = np.array([number for number in others if number is not None], dtype=float)
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) > FEW_VALUES:
        return True
    if None in others:
        return False
    is_text = all(isinstance(value, str) for value in spans)
    if len(numbers):
        return not is_text or bool((numbers % 1).any())
    is_one_sided = all(span.lower is None or span.upper is None for span in spans.values())
    if is_text and is_one_sided and len(spans) <= FEW_VALUES:
        return False
    return not _are_bands(list(spans.values()))
