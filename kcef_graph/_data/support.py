"""Inferring a numeric column's kind, bounds and point masses from its distinct values."""

import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous, Integer, Kind
from kcef_graph._data.limits import MIN_ROWS

FEW_VALUES = 12
_PILE_ROWS = 5
_CODE_ROWS = 3
_PILE_SHARE = 0.05
_ATOM_RATIO = 4
_ATOM_SHARE = 0.01
_NEIGHBOURS = 3
_MOST_CODES, _CODE_GAP = 3, 2.5
_NINES = re.compile(r"-?9+[6-9](\.9+)?")


def numeric_kind(values: Array, exact_below: float = 2.0**53) -> Kind:
    """Choose the kind of a column of finite values.

    Past `exact_below` the column's type holds only whole numbers, so wholeness is no evidence.
    """
    points, counts = np.unique(values, return_counts=True)
    few = len(points) <= FEW_VALUES
    if len(points) <= 2:
        return Categorical()
    if (points == np.rint(points)).all() and np.abs(points).max() < exact_below:
        # Codes such as 0, 25 and 100 have many whole numbers between them that never occur.
        if few and counts.min() >= _CODE_ROWS and len(points) <= 0.6 * (np.ptp(points) + 1):
            return Categorical()
        piles = few & (counts >= max(_PILE_ROWS, _PILE_SHARE * len(values)))
        lower, upper = _bounds(points, piles if few else _end_piles(counts))
        return Integer(None if lower is None else int(lower), None if upper is None else int(upper))
    if few and np.median(counts) >= _PILE_ROWS:
        return Categorical()
    piles = _atoms(counts)
    atoms = piles | _codes(points, counts)
    if atoms.any() and counts[~atoms].sum() < MIN_ROWS:
        return Categorical()
    return Continuous(*_bounds(points, piles), atoms=tuple(points[atoms].tolist()))


def missing_codes(values: Array) -> Array:
    """The values that look like codes for a missing one, such as -999."""
    points, counts = np.unique(values, return_counts=True)
    return np.asarray(points[_codes(points, counts)])


def far_piles(points: Array, counts: Array) -> tuple[int | None, int | None]:
    """The least and greatest of these whole numbers, if repeated and far from all the others.

    Among dates, such a value is a placeholder like 9999-12-31.
    """
    if len(points) <= FEW_VALUES:
        return None, None
    far = _CODE_GAP * np.ptp(points[1:-1])
    lower = counts[0] > 1 and points[1] - points[0] > far
    upper = counts[-1] > 1 and points[-1] - points[-2] > far
    return int(points[0]) if lower else None, int(points[-1]) if upper else None


def split_support(
    kind: Continuous | Integer, values: Array, declared: bool
) -> tuple[Array, float, float]:
    """The values that get a probability of their own, and the bounds of all the others."""
    lower = -np.inf if kind.lower is None else float(kind.lower)
    upper = np.inf if kind.upper is None else float(kind.upper)
    points, counts = np.unique(values, return_counts=True)
    codes = _codes(points, counts)
    if len(rest := points[~codes]) and not declared and codes[0] and rest[0] >= 0:
        lower = 0.0
    if isinstance(kind, Continuous):
        return np.array(kind.atoms), lower, upper
    atoms = points[codes].tolist()
    if len(rest) > FEW_VALUES:
        piles = _atoms(counts[~codes])
        if piles[0] and rest[0] == lower:
            atoms.append(lower)
        if _end_piles(counts[~codes])[-1] and rest[-1] == upper:
            atoms.append(upper)
    if counts[~np.isin(points, atoms)].sum() < MIN_ROWS:
        return np.empty(0), lower, upper
    for atom in atoms:
        lower = max(lower, atom + 1) if atom <= rest[0] else lower
        upper = min(upper, atom - 1) if atom >= rest[-1] else upper
    return np.sort(atoms), lower, upper


def _codes(points: Array, counts: Array) -> Array:
    """Mark up to three values at each end that stand apart, and are nines or the only negatives."""
    codes = np.zeros(len(points), dtype=bool)
    for order in (np.s_[:], np.s_[::-1]):
        values, rows = points[order], counts[order]
        for size in range(1, min(_MOST_CODES, len(points) - 2) + 1):
            ends, rest = values[:size], values[size:][: _NEIGHBOURS + 1]
            nines = all(_NINES.fullmatch(f"{end:.10g}") for end in ends)
            negative = ends.max() < 0 <= rest[0] and not (ends % 1).any()
            if not (nines or negative):
                continue
            needed = (1 if negative else 2) if nines else _CODE_ROWS
            if rows[:size].max() >= needed and abs(rest[0] - ends[-1]) > _CODE_GAP * np.ptp(rest):
                codes[order][:size] = True
    return codes if counts[~codes].sum() >= MIN_ROWS else np.zeros(len(points), dtype=bool)


def _end_piles(counts: Array) -> Array:
    """Mark a top or bottom code among whole numbers. A mere heap must not become a bound."""
    piles = np.zeros(len(counts), dtype=bool)
    for end, beside in ((0, counts[1:][:_NEIGHBOURS]), (-1, counts[:-1][-_NEIGHBOURS:])):
        needed = max(2 * _PILE_ROWS, _ATOM_SHARE * counts.sum(), _ATOM_RATIO * beside.max() + 1)
        piles[end] = counts[end] >= needed
    return piles


def _bounds(points: Array, piles: Array) -> tuple[float | None, float | None]:
    floor = 0.0 if points[0] >= 0 else None
    return float(points[0]) if piles[0] else floor, float(points[-1]) if piles[-1] else None


def _atoms(counts: Array) -> Array:
    """Mark the values that are repeated far more than their neighbours.

    Rounding repeats neighbours about equally. Only counts enter, so units cannot matter.
    """
    candidates = counts >= max(_PILE_ROWS, _ATOM_SHARE * counts.sum())
    # An end is where caps and zeros sit, and there are only two, so less evidence will do.
    ends = np.isin(np.arange(len(counts)), [0, len(counts) - 1])
    candidates |= ends & (counts >= _PILE_ROWS)
    windows = sliding_window_view(
        np.pad(counts, _NEIGHBOURS, constant_values=1), 2 * _NEIGHBOURS + 1
    )
    neighbours = np.delete(windows[candidates], _NEIGHBOURS, axis=1)
    # The second largest, so that two adjacent atoms do not hide each other.
    usual = np.sort(neighbours, axis=1)[:, -2]
    margin = np.where(ends[candidates], 1, _ATOM_RATIO)
    atoms = np.zeros(len(counts), dtype=bool)
    atoms[candidates] = counts[candidates] >= _ATOM_RATIO * usual + margin
    return atoms
