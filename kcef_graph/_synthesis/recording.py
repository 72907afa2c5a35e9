"""From a node's draws to values with the rounding, heaps and range of its column."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._data.schema import Column
from kcef_graph._synthesis.digits import Digits, nearest

_ANCHOR_SHARE = 0.1
"""A whole number this common may be structural, as 0 hours are without a job, and is not moved."""
_SPARSE, _LARGEST_MOVE = 0.3, 0.25
"""With this many distinct values a row, ranks may move a draw by at most this share of its own
spread. More would blur a close relation, such as a short stay's end with its start."""


@dataclass(frozen=True, eq=False)
class Recorder:
    """Gives each draw the recorded value of its rank, among those between the same two `anchors`.

    Attributes:
        values: The other recorded values. Value i has the ranks from `edges[i]` to `edges[i + 1]`.
        reach: How far to spread a value that only one row has, so that it is not simply copied.
        ranked: If not, draws are only rounded.
    """

    digits: Digits
    whole: bool
    anchors: Array
    values: Array
    edges: Array
    reach: Array
    ranked: bool = True

    @classmethod
    def of(cls, column: Column, cells: Array, known: Array, weight: Array) -> "Recorder":
        """Cells that are not `known` were completed, and count as the nearest that is."""
        digits, whole = Digits.of(column, cells[known]), isinstance(column.kind, Integer)
        seen, index = digits.seen, nearest(digits.seen, cells)
        masses = np.bincount(index, weight, len(seen))
        once = np.bincount(index[known], minlength=len(seen)) == 1
        fixed = whole & ~once & (masses >= _ANCHOR_SHARE * masses.sum())
        fixed |= np.isin(seen, getattr(column.kind, "atoms", ()))
        gaps = np.diff(seen, prepend=-np.inf, append=np.inf)
        reach = np.where(once & (len(seen) > 1), np.minimum(gaps[:-1], gaps[1:]) / 2, 0.0)
        edges = np.r_[0.0, masses[~fixed].cumsum()]
        return cls(digits, whole, seen[fixed], seen[~fixed], edges, reach[~fixed])

    def checked(self, cells: Array, draws: Array, rng: np.random.Generator) -> "Recorder":
        """Without ranks, if they move these draws, each at a cell's own parents, too far."""
        move = np.median(np.abs(self.record(draws, rng)[0] - draws))
        sparse = len(self.digits.seen) > _SPARSE * len(cells)
        too_far = sparse and move > _LARGEST_MOVE * np.median(np.abs(draws - cells))
        return replace(self, ranked=not too_far)

    def record(
        self, draws: Array, rng: np.random.Generator
    ) -> tuple[Array, Callable[[Array], Array]]:
        """A block of draws as recorded, and the same map for any that must be drawn again."""
        if not self.ranked:
            return self._rounded(draws), self._rounded
        keys = self._untied(draws, rng)
        knots = np.sort(keys[~np.isin(draws, self.anchors)])
        between, (first, last) = self.anchors.searchsorted(knots), self._stretch(knots)
        counts = np.bincount(between)
        places = np.arange(len(knots)) - (counts.cumsum() - counts)[between] + rng.random()
        low, high = self.edges[first], self.edges[last]
        ranks = low + places / counts[between] * (high - low)
        by_rank = partial(self._by_rank, np.r_[knots, np.inf], np.r_[ranks, self.edges[-1]])
        return by_rank(draws, keys), lambda more: by_rank(more, self._untied(more, rng))

    def _rounded(self, draws: Array) -> Array:
        return np.where(np.isin(draws, self.anchors), draws, self.digits(draws))

    def _untied(self, draws: Array, rng: np.random.Generator) -> Array:
        return draws + rng.uniform(-0.5, 0.5, len(draws)) if self.whole else draws

    def _stretch(self, points: Array) -> tuple[Array, Array]:
        """The slice of the values that lie between the same two anchors as each point."""
        ends = np.r_[0, self.values.searchsorted(self.anchors), len(self.values)]
        between = self.anchors.searchsorted(points)
        return ends[between], ends[between + 1]

    def _by_rank(self, knots: Array, ranks: Array, draws: Array, keys: Array) -> Array:
        first, last = self._stretch(draws)
        free = (first < last) & ~np.isin(draws, self.anchors)
        result = draws.copy()
        if not free.all():
            result[~free] = self.anchors[nearest(self.anchors, draws[~free])]
        if free.any():
            rank = ranks[knots.searchsorted(keys[free])]
            index = (self.edges.searchsorted(rank) - 1).clip(first[free], last[free] - 1)
            result[free] = self._near(index, rank)
        return result

    def _near(self, index: Array, rank: Array) -> Array:
        value, reach, start = self.values[index], self.reach[index], self.edges[index]
        within = ((rank - start) / np.maximum(self.edges[index + 1] - start, 1e-300)).clip(0, 1)
        moved = self.digits(value + reach * (2 * within - 1))
        moved = np.where(np.abs(moved - value) < reach, moved, value)
        return np.asarray(moved.clip(self.values[0], self.values[-1]))
