"""What the ranges of a training column imply: its kind, and how far its values were seen."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous, Integer
from kcef_graph._data.observation import LOWER, UPPER, is_range
from kcef_graph._data.rounding import rounded_outwards
from kcef_graph._data.support import numeric_kind

_FEW_ROWS = 5
"""Fewer rows than this say little of what lies beyond them, and a value of theirs is not kept."""


def finite_ends(notes: Array) -> Array:
    ends = notes[:, [LOWER, UPPER]]
    return np.asarray(ends[np.isfinite(ends)])


def censored_kind(notes: Array) -> Continuous | Integer:
    """That of the exact values, but never labels, and with no bound that a range passes.

    The notes are those of a continuous column, in which an excluded end has moved by one float.
    """
    exact = notes[notes[:, LOWER] == notes[:, UPPER], LOWER]
    ranges = notes[is_range(notes)]
    ends = finite_ends(notes)
    is_whole = bool(len(exact)) and np.allclose(ends, np.rint(ends), rtol=1e-15, atol=1e-300)
    kind = numeric_kind(exact) if len(exact) else Categorical()
    lower = upper = None
    if not isinstance(kind, Categorical):
        lower = kind.lower if (ranges[:, LOWER] >= (kind.lower or 0)).all() else None
        upper = kind.upper if (ranges[:, UPPER] <= (kind.upper or 0)).all() else None
    if lower is None and ends.min() >= 0:
        lower = 0
    if is_whole:
        return Integer(None if lower is None else int(lower), None if upper is None else int(upper))
    return Continuous(lower, upper, kind.atoms if isinstance(kind, Continuous) else ())


def shows_bound(notes: Array, bound: float) -> bool:
    """Whether some exact values are at the lower bound, and none between it and every limit."""
    exact = notes[notes[:, LOWER] == notes[:, UPPER], LOWER]
    limits = notes[(notes[:, LOWER] == -np.inf) & (notes[:, UPPER] < np.inf), UPPER]
    if not len(limits) or limits.min() <= bound:
        return False
    return bool((exact == bound).any() and not ((exact > bound) & (exact <= limits.min())).any())


def _seen_to(lower: Array, upper: Array, least: float) -> float | None:
    """The highest point that any cell reaches, if a range is open there."""
    reached = np.where(np.isfinite(upper), upper, lower)
    highest = np.argsort(-reached, kind="stable")[:_FEW_ROWS]
    if not np.isinf(upper[reached >= reached[highest[-1]]]).any():
        return None
    top = float(reached[highest[0]])
    is_shared = len(highest) == _FEW_ROWS and reached[highest[-1]] == top
    return float(f"{top:.15g}") if is_shared else rounded_outwards(least, top)[1]


def seen_span(notes: Array, is_whole: bool) -> tuple[float | None, float | None]:
    """The least and the greatest code to which the cells speak; None where no range lies beyond.

    A limit that several rows share is kept as it is, and any other is rounded.
    """
    notes = notes[np.isfinite(notes[:, [LOWER, UPPER]]).any(axis=1)]
    ends = finite_ends(notes)
    # A whole number that is known to be 31 or more was followed to 30.
    lower = notes[:, LOWER] - (is_whole & np.isinf(notes[:, UPPER]))
    upper = notes[:, UPPER] + (is_whole & np.isinf(notes[:, LOWER]))
    bottom = _seen_to(-upper, -lower, -ends.max())
    return None if bottom is None else -bottom + 0.0, _seen_to(lower, upper, ends.min())
