"""What a synthetic table must not show: the values and the rows that one subject alone has.

A subject is a row, or a group of rows if there are many groups.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kcef_graph._common.types import Array
from kcef_graph._data.support import FEW_VALUES

SHARED = -1
"""In place of the owner of a value that several subjects have."""
LEAST_SUBJECTS = 20
"""Fewer groups are sites rather than people, and many values belong to one of them."""
_CHANCE_COPIES = 0.01
"""Equal rows are one record if chance would give fewer copies of them than this."""
_ISOLATING_GAP = 0.3
"""A value is isolated if the next is this much nearer to the median."""
_LEAST_CLUSTER = 5
"""Fewer subjects above an isolating gap are hidden, however close they are to each other."""
_MOST_HIDDEN_SHARE = 0.1


def row_hashes(codes: Array) -> Array:
    # Adding 0 turns -0 into 0, and one NaN stands for all.
    plain = np.where(np.isnan(codes), np.nan, codes + 0.0)
    return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(plain), index=False))


def find_subjects(codes: Array, group: Array | None, count: Array | None) -> Array:
    """A number for each row's subject; `SHARED` for a row that stands for several."""
    subjects = np.arange(len(codes))
    if group is not None and len(np.unique(group)) >= LEAST_SUBJECTS:
        return np.asarray(pd.factorize(group)[0])
    if count is not None:
        return np.where(count > 1, SHARED, subjects)
    chance_copies = np.full(len(codes), float(len(codes)))
    for cells in codes.T:
        _, index, counts = np.unique(cells, return_inverse=True, return_counts=True)
        if len(counts) > FEW_VALUES:
            chance_copies *= counts[index] / len(codes)
    _, first, record = np.unique(row_hashes(codes), return_index=True, return_inverse=True)
    return np.where(chance_copies < _CHANCE_COPIES, first[record], subjects)


@dataclass(frozen=True, eq=False)
class Owners:
    """A column's sorted distinct `values`, and for each its one subject or else `SHARED`."""

    values: Array
    subjects: Array
    rows: Array

    @classmethod
    def of(cls, cells: Array, subjects: Array) -> "Owners":
        known = ~np.isnan(cells)
        values, first, index = np.unique(cells[known], return_index=True, return_inverse=True)
        owners = subjects[known][first]
        owners[index[owners[index] != subjects[known]]] = SHARED
        return cls(values, owners, np.bincount(index))

    @property
    def lone(self) -> Array:
        """The values that one subject alone has."""
        return np.asarray(self.values[self.subjects != SHARED])

    @property
    def lone_share(self) -> float:
        """The share of the rows that have such a value."""
        return float(self.rows[self.subjects != SHARED].sum() / self.rows.sum())

    def limits(self) -> tuple[float, float]:
        """The least and the greatest value to show, which lie inside any one subject's extreme."""
        lower = -_top_code(-self.values, self.subjects)
        upper = _top_code(self.values[::-1], self.subjects[::-1])
        if lower > upper:
            lower = upper = (lower + upper) / 2
        return lower, upper


def _top_code(falling: Array, subjects: Array) -> float:
    """The first value that is shared, or else the midpoint of the first two that are not isolated.

    The greatest value is never one of those two, and each subject counts once.
    """
    median = np.median(falling)
    counted = (subjects == SHARED) | ~pd.Series(subjects).duplicated().to_numpy()
    falling = falling[counted]
    shared = subjects[counted] == SHARED
    if len(falling) < 3:
        return float(falling[shared][0] if shared.any() else falling.mean())
    above_gap = -np.diff(falling) > _ISOLATING_GAP * (falling[:-1] - median)
    last = max(1, int(_MOST_HIDDEN_SHARE * len(falling)))
    place = 1
    while place < last and above_gap[place : max(place + 1, _LEAST_CLUSTER - 1)].any():
        place += 1
    if shared[: place + 2].any():
        return float(falling[shared][0])
    return float(falling[place] / 2 + falling[place + 1] / 2)


@dataclass(frozen=True, eq=False)
class LoneRows:
    """The hashes of the training rows that one subject alone has, in some `columns`."""

    columns: Array
    hashes: Array

    @classmethod
    def of(cls, codes: Array, subjects: Array, columns: Array) -> "LoneRows":
        hashes, record = np.unique(row_hashes(codes[:, columns]), return_inverse=True)
        return cls(columns, hashes[Owners.of(record.astype(float), subjects).subjects != SHARED])

    def copied(self, matrix: Array) -> Array:
        found = row_hashes(matrix[:, self.columns])
        return np.asarray(
            self.hashes.searchsorted(found, "right") > self.hashes.searchsorted(found)
        )
