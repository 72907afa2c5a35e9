"""Inferring a numeric column's kind, bounds and point masses from its distinct values."""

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
        lower, upper = _bounds(points, piles)
        return Integer(None if lower is None else int(lower), None if upper is None else int(upper))
    if few and np.median(counts) >= _PILE_ROWS:
        return Categorical()
    atoms = _atoms(counts)
    if atoms.any() and counts[~atoms].sum() < MIN_ROWS:
        return Categorical()
    return Continuous(*_bounds(points, atoms), atoms=tuple(points[atoms].tolist()))


def is_inflated(values: Array, lowest: float) -> bool:
    """Whether `lowest` is an atom below a long run of other values."""
    points, counts = np.unique(values, return_counts=True)
    return bool(len(points) > FEW_VALUES and points[0] == lowest and _atoms(counts)[0])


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
