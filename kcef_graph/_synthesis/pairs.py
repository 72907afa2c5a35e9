"""Labels, and pairs of labels, that a synthetic table may not show."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._data.schema import Schema
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._synthesis.rules import LEAST_BREACHES

_CLOSED_RATIO = 10
"""Two columns show all their pairs if shuffling gives this many times more unseen ones than a new
sample would. By Good and Turing, a new sample has about as many as there are pairs seen once."""


def _places(keys: Array, cells: Array) -> Array:
    """Each cell's index among the sorted keys, or one past them if it is not there."""
    places = keys.searchsorted(cells).clip(max=len(keys) - 1)
    return np.where(keys[places] == cells, places, len(keys))


@dataclass(frozen=True, eq=False)
class Banned:
    """Codes of one or two columns that may not occur together.

    Attributes:
        keys: The sorted codes of each column.
        table: True for what is banned. Each axis has one more entry, for any other cell.
    """

    columns: tuple[int, ...]
    keys: tuple[Array, ...]
    table: Array

    @classmethod
    def labels(cls, position: int, codes: Array) -> "Banned":
        return cls((position,), (codes,), np.arange(len(codes) + 1) < len(codes))

    def broken(self, schema: Schema, matrix: Array) -> Array:
        places = map(_places, self.keys, matrix.T[list(self.columns)])
        return np.asarray(self.table[tuple(places)])

    def excludes(self, position: int, levels: int, matrix: Array) -> Array:
        """Whether each row would break the rule with each level of one of its columns."""
        cells = [np.arange(levels)[None] if k == position else matrix[:, [k]] for k in self.columns]
        return np.asarray(self.table[tuple(map(_places, self.keys, cells))])


def _never(counts: Array) -> Array:
    """The empty cells of a table of counts that are not empty by chance."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    unseen = (counts == 0) & (expected > 0)
    is_closed = expected[unseen].sum() >= _CLOSED_RATIO * (np.count_nonzero(counts == 1) + 1)
    return np.asarray(unseen & (is_closed | (expected >= LEAST_BREACHES)))


def find_pairs(schema: Schema, matrix: Array, positions: list[int]) -> list[Banned]:
    """Among labels, and whole numbers with so few values that they may be codes."""
    keys = {}
    for k in positions:
        column = schema.columns[k]
        seen = np.unique(matrix[~np.isnan(matrix[:, k]), k])
        is_coded = isinstance(column.kind, Integer) and len(seen) <= FEW_VALUES
        if len(seen) > 1 and (column.levels or is_coded):
            keys[k] = seen
    places = {k: _places(seen, matrix[:, k]) for k, seen in keys.items()}
    found = []
    for j, k in combinations(keys, 2):
        height = len(keys[j]) + 1
        width = len(keys[k]) + 1
        counts = np.bincount(places[j] * width + places[k], minlength=height * width)
        never = _never(counts.reshape(height, width)[:-1, :-1])
        if never.any():
            found.append(Banned((j, k), (keys[j], keys[k]), np.pad(never, (0, 1))))
    return found
