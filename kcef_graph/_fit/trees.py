"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), grown a level at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # loads its slow submodules only when they are used

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.forest import LEAF, Forest, with_axes

_CELLS = 400_000
"""Trees grow together until they hold so many cells, which spares calls."""
_MOST_CUTS = 40
"""Each level tries a random few of the cuts on offer, so a wide table costs no more."""
_DEEPEST, _PURE = 48, 1e-5
"""A node whose targets have under this share of their whole variance is a leaf."""


class Nodes(NamedTuple):
    """Nodes in the order of a `Forest`'s, with what it takes to prune them.

    Attributes:
        size: How many rows a node holds.
        above: How many its parent holds.
    """

    tree: Array
    column: Array
    cut: Array
    mean: Array
    size: Array
    above: Array

    @classmethod
    def join(cls, parts: Iterable["Nodes"]) -> "Nodes":
        fields = list(map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(fields[0], kind="stable")
        return cls(*(field[order] for field in fields))

    def pruned(self, axes: Array, least: int) -> Forest:
        """The forest in which only nodes of at least so many rows are cut."""
        kept = self.above >= least
        splits = kept & (self.size >= least) & (self.column != LEAF)
        columns = np.where(splits, self.column, LEAF)[kept]
        roots = np.flatnonzero(np.diff(self.tree[kept], prepend=-1))
        return Forest(
            axes,
            roots,
            columns,
            self.cut[splits],
            self.mean[kept & ~splits],
            np.zeros(splits.sum(), np.float32),
        )


def _candidates(points: Array, tries: int) -> Array:
    """Each column, once for each cut to try. One with two values has one, unless it repeats."""
    is_low = points == points.min(axis=0)
    two_valued = (is_low | (points == points.max(axis=0))).all(axis=0)
    patterns = [column.tobytes() for column in np.packbits(is_low == is_low[0], axis=0).T]
    is_new = ~pd.DataFrame({"pattern": patterns, "two": two_valued}).duplicated().to_numpy()
    return np.arange(points.shape[1]).repeat(np.where(two_valued, is_new, tries))


class _Table:
    """The columns to cut, and each row's weight beside its weighted targets."""

    def __init__(self, points: Array, targets: Array, weight: Array, tries: int) -> None:
        self.points, self.candidates = points, _candidates(points, tries)
        self.width = min(len(self.candidates), _MOST_CUTS)
        self.centre = weight @ targets / weight.sum()
        centred = targets - self.centre
        self.sums = np.vstack([weight, weight * centred.T])
        self.squares = weight * np.vecdot(centred, centred)
        self.least_variance = _PURE * self.squares.sum() / weight.sum()

    def _random_cuts(
        self, rows: Array, sizes: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Some columns; a cut within each node's range of each; and 1 where a row is above it."""
        columns = rng.choice(self.candidates, self.width, replace=False)
        distinct, source = np.unique(columns, return_inverse=True)
        points = self.points.take(distinct, axis=1).take(rows, axis=0)
        low, high = (
            end.reduceat(points, np.cumsum(sizes) - sizes).take(source, axis=1)
            for end in (np.minimum, np.maximum)
        )
        cuts = low + (high - low) * (0.01 + 0.98 * rng.random(low.shape, np.float32))
        points = points.take(source, axis=1)
        return columns, cuts, np.greater(points, cuts.repeat(sizes, axis=0), out=points)

    def _sums_above(self, rows: Array, sizes: Array, above: Array) -> Array:
        """Of shape (sums, nodes, columns)."""
        count, sums = len(self.sums), self.sums.take(rows, axis=1).astype(np.float32)
        layout = np.tile(np.arange(len(rows)), count), np.r_[0, np.tile(sizes, count).cumsum()]
        by_node = scipy.sparse.csr_array((sums.ravel(), *layout), (count * len(sizes), len(rows)))
        return np.asarray(by_node @ above).reshape(count, len(sizes), -1)

    def best_cuts(
        self, rows: Array, sizes: Array, totals: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Each node's column and cut of least squared error, and whether each row is above it."""
        columns, cuts, above = self._random_cuts(rows, sizes, rng)
        sums, totals = self._sums_above(rows, sizes, above), totals.astype(np.float32)[:, :, None]
        share = sums[0] / totals[0]
        gaps = np.square(sums[1:] - share * totals[1:]).sum(axis=0)
        valid = (share > 0) & (share < 1 - 1e-4)
        best = np.divide(gaps, share * (1 - share), out=-np.ones_like(share), where=valid).argmax(1)
        nodes, is_above = np.arange(len(sizes)), above[np.arange(len(rows)), best.repeat(sizes)] > 0
        return np.where(valid[nodes, best], columns[best], LEAF), cuts[nodes, best], is_above

    def levels(
        self, bags: Array, tree: Array, least: int, rng: np.random.Generator
    ) -> Iterator[Nodes]:
        """The nodes at each depth. `rows` lists the first node's, then the next's, and so on."""
        rows, sizes = np.nonzero(bags)[1], bags.sum(axis=1)
        above = np.full(len(bags), np.iinfo(np.int32).max)
        for depth in range(_DEEPEST + 1):
            starts = np.cumsum(sizes) - sizes
            totals = np.add.reduceat(self.sums.take(rows, axis=1), starts, axis=1)
            means = totals[1:] / totals[0]
            variance = np.add.reduceat(self.squares[rows], starts) / totals[0] - (means**2).sum(0)
            tried = (sizes >= least) & (variance > self.least_variance) & (depth < _DEEPEST)
            column, cut = np.full(len(sizes), LEAF, np.int16), np.zeros(len(sizes), np.float32)
            rows = rows[tried.repeat(sizes)]
            if len(rows):
                column[tried], cut[tried], side = self.best_cuts(
                    rows, sizes[tried], totals[:, tried], rng
                )
            mean = (means.T + self.centre).astype(np.float32)
            yield Nodes(tree, column, cut, mean, sizes.astype(np.int32), above.astype(np.int32))
            if not (split := column != LEAF).any():
                return
            going = split[tried].repeat(sizes[tried])
            child = 2 * np.arange(split.sum()).repeat(sizes[split]) + side[going]
            rows = rows[going][np.argsort(child, kind="stable")]
            tree, above, sizes = tree[split].repeat(2), sizes[split].repeat(2), np.bincount(child)


def grow(
    x: Array,
    axes: Array,
    targets: Array,
    weight: Array,
    bags: Array,
    least: int,
    tries: int,
    rng: np.random.Generator,
) -> Nodes:
    """A tree for each row of `bags`, which marks its rows, cut down to nodes of `least` rows."""
    table = _Table(with_axes(x, axes), targets, weight, tries)
    trees = np.arange(len(bags), dtype=np.int16)
    together = blocks(len(bags), max(1, _CELLS // (len(x) * table.width)))
    return Nodes.join(
        level for some in together for level in table.levels(bags[some], trees[some], least, rng)
    )
