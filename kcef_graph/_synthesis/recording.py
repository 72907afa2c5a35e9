"""From a node's draws to values with the rounding, heaps and range of its column."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._data.schema import Column
from kcef_graph._synthesis.digits import nearest
from kcef_graph._synthesis.showing import Showable

_ANCHOR_SHARE = 0.1
"""A whole number this common may be structural, as 0 hours are without a job, and is not moved."""
_SPARSE = 0.3
"""A column is sparse if it has this many distinct values a row."""
_LARGEST_MOVE = 0.25
"""In a sparse column, ranks may move a draw by at most this share of its own spread. More would
blur a close relation, such as a short stay's end with its start."""
_CLOSE_SPREAD = 0.5
"""A relation is close if a draw's own spread is under this share of the column's median
absolute deviation. Otherwise the ranks are kept: in a short table they move every draw far."""


def median_deviation(values: Array) -> float:
    return float(np.median(np.abs(values - np.median(values))))


def _spacing(points: Array) -> Array:
    """The usual gap about each sorted point, or that to its nearest neighbour if wider."""
    if len(points) < 2:
        return np.zeros(len(points))
    gaps = sliding_window_view(np.pad(np.diff(points), 2, mode="symmetric"), 4)
    second_least = np.sort(gaps, axis=1)[:, 1]
    return np.asarray(np.maximum(second_least, gaps[:, 1:3].min(axis=1)))


@dataclass(frozen=True, eq=False)
class Recorder:
    """Gives each draw the recorded value of its rank, among those between the same two `anchors`.

    Attributes:
        values: The other recorded values. Value i has the ranks from `edges[i]` to `edges[i + 1]`.
        centres: Where each value is shown. One that may not be is moved once, at random, so that
            no number of draws can average back to it.
        reach: How far draws are spread about such a centre; 0 for a value that is shown as it is.
        ranked: If not, draws are only rounded.
    """

    showable: Showable
    whole: bool
    anchors: Array
    values: Array
    edges: Array
    centres: Array
    reach: Array
    ranked: bool = True

    @classmethod
    def of(
        cls,
        column: Column,
        showable: Showable,
        cells: Array,
        weight: Array,
        rng: np.random.Generator,
    ) -> "Recorder":
        """Cells that were completed count as the nearest that was recorded."""
        seen = showable.digits.seen
        whole = isinstance(column.kind, Integer)
        masses = np.bincount(nearest(seen, cells), weight, len(seen))
        refused = showable.refuses(seen)
        fixed = whole & (masses >= _ANCHOR_SHARE * masses.sum())
        fixed |= np.isin(seen, getattr(column.kind, "atoms", ()))
        fixed &= ~refused
        inside = seen.clip(showable.lower, showable.upper)
        points, place = np.unique(inside, return_inverse=True)
        reach = np.where(refused, np.maximum(_spacing(points)[place], showable.digits.unit) / 2, 0)
        centres = (inside + reach * rng.uniform(-1, 1, len(seen))).clip(points[0], points[-1])
        free = ~fixed
        edges = np.r_[0.0, masses[free].cumsum()]
        return cls(showable, whole, seen[fixed], seen[free], edges, centres[free], reach[free])

    def checked(self, cells: Array, draws: Array, rng: np.random.Generator) -> "Recorder":
        """Without ranks, if they move these draws, each at a cell's own parents, too far."""
        move = np.median(np.abs(self.record(draws, rng)[0] - draws))
        sparse = len(self.showable.digits.seen) > _SPARSE * len(cells)
        spread = np.median(np.abs(draws - cells))
        is_close = spread < _CLOSE_SPREAD * median_deviation(cells)
        too_far = sparse and is_close and move > _LARGEST_MOVE * spread
        return replace(self, ranked=not too_far)

    def record(
        self, draws: Array, rng: np.random.Generator
    ) -> tuple[Array, Callable[[Array], Array]]:
        """A block of draws as recorded, and the same map for any that must be drawn again."""
        if not self.ranked:
            return self._rounded(rng, draws), partial(self._rounded, rng)
        keys = self._untied(draws, rng)
        knots = np.sort(keys[~np.isin(draws, self.anchors)])
        between = self.anchors.searchsorted(knots)
        first, last = self._stretch(knots)
        counts = np.bincount(between)
        places = np.arange(len(knots)) - (counts.cumsum() - counts)[between] + rng.random()
        low = self.edges[first]
        ranks = low + places / counts[between] * (self.edges[last] - low)
        by_rank = partial(self._by_rank, np.r_[knots, np.inf], np.r_[ranks, self.edges[-1]], rng)
        return by_rank(draws, keys), lambda more: by_rank(more, self._untied(more, rng))

    def _rounded(self, rng: np.random.Generator, draws: Array) -> Array:
        showable = self.showable
        values = np.where(np.isin(draws, self.anchors), draws, showable.digits(draws))
        hidden = (
            showable.is_hidden(values) & (values >= showable.lower) & (values <= showable.upper)
        )
        values[hidden] = showable.near(values[hidden], np.zeros(hidden.sum()), rng)
        return values

    def _untied(self, draws: Array, rng: np.random.Generator) -> Array:
        return draws + rng.uniform(-0.5, 0.5, len(draws)) if self.whole else draws

    def _stretch(self, points: Array) -> tuple[Array, Array]:
        """The slice of the values that lie between the same two anchors as each point."""
        ends = np.r_[0, self.values.searchsorted(self.anchors), len(self.values)]
        between = self.anchors.searchsorted(points)
        return ends[between], ends[between + 1]

    def _by_rank(
        self, knots: Array, ranks: Array, rng: np.random.Generator, draws: Array, keys: Array
    ) -> Array:
        first, last = self._stretch(draws)
        free = (first < last) & ~np.isin(draws, self.anchors)
        result = draws.copy()
        if not free.all():
            result[~free] = self.anchors[nearest(self.anchors, draws[~free])]
        if free.any():
            rank = ranks[knots.searchsorted(keys[free])]
            index = (self.edges.searchsorted(rank) - 1).clip(first[free], last[free] - 1)
            result[free] = self._shown(index, rng)
        return result

    def _shown(self, index: Array, rng: np.random.Generator) -> Array:
        values = self.centres[index]
        moved = self.reach[index] > 0
        values[moved] = self.showable.near(values[moved], self.reach[index[moved]], rng)
        return np.asarray(values)
