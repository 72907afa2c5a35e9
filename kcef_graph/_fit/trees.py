"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), grown a level at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy  # loads its slow submodules only when they are used

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.forest import LEAF, Forest, with_axes

_CELLS = 400_000
"""Trees grow together until they hold so many cells, which spares calls and fits the cache."""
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
        return Forest(axes, roots, columns, self.cut[splits], self.mean[kept & ~splits])


class _Table:
    """The columns to cut, and each row's weight beside its weighted targets."""

    def __init__(self, points: Array, targets: Array, weight: Array, tries: int) -> None:
        ends = (points == points.min(axis=0)) | (points == points.max(axis=0))
        # A column with two values has only one cut to try.
        self.columns = np.arange(points.shape[1]).repeat(np.where(ends.all(axis=0), 1, tries))
        self.points, self.centre = (
            points.take(self.columns, axis=1),
            weight @ targets / weight.sum(),
        )
        centred = targets - self.centre
        self.sums = np.vstack([weight, weight * centred.T])
        self.squares = weight * np.vecdot(centred, centred)
        self.least_variance = _PURE * self.squares.sum() / weight.sum()

    def best_cuts(
        self, rows: Array, sizes: Array, totals: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Each node's column and cut of least squared error, and whether each row is above it."""
        points, nodes = self.points.take(rows, axis=0), np.arange(len(sizes))
        layout = np.arange(len(rows)), np.r_[0, np.cumsum(sizes)]
        low, high = (end.reduceat(points, layout[1][:-1]) for end in (np.minimum, np.maximum))
        cuts = low + (high - low) * (0.01 + 0.98 * rng.random(low.shape, np.float32))
        above = np.greater(points, cuts.repeat(sizes, axis=0), out=points)
        weight, *sums = (
            scipy.sparse.csr_array((values, *layout)) @ above
            for values in self.sums.take(rows, axis=1).astype(np.float32)
        )
        whole, *others = totals.astype(np.float32)[:, :, None]
        share = weight / whole
        gaps = sum(np.square(part - share * all_) for part, all_ in zip(sums, others, strict=True))
        valid = (share > 0) & (share < 1 - 1e-4)
        best = np.divide(gaps, share * (1 - share), out=-np.ones_like(share), where=valid).argmax(1)
        is_above = above[layout[0], best.repeat(sizes)] > 0
        return np.where(valid[nodes, best], self.columns[best], LEAF), cuts[nodes, best], is_above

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
    table, trees = (
        _Table(with_axes(x, axes), targets, weight, tries),
        np.arange(len(bags), dtype=np.int16),
    )
    together = blocks(len(bags), max(1, _CELLS // table.points.size))
    return Nodes.join(
        level for some in together for level in table.levels(bags[some], trees[some], least, rng)
    )
