"""A partition kernel on the parents: random trees, each of which votes with its leaf's mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._numerics.kernels import side_by_side

LEAF = -1
_WALKS, _STRIDE = 16_000, 4
"""So many walks down a tree go together, and those that have ended drop out every few steps."""


def with_axes(x: Array, axes: Array) -> Array:
    """The columns that a tree may cut."""
    return np.ascontiguousarray(np.hstack([x, x @ axes]), np.float32)


@dataclass(frozen=True, eq=False)
class Forest:
    """Binary trees, end to end, each with its nodes in breadth-first order.

    Attributes:
        axes: Oblique directions, which count as further columns.
        roots: Where each tree begins.
        columns: For each node, the column that it cuts, or `LEAF`.
        cuts: For each node that cuts. Rows above it go to the second child.
        values: A row for each leaf.
    """

    axes: Array
    roots: Array
    columns: Array
    cuts: Array
    values: Array

    @cached_property
    def _steps(self) -> tuple[Array, Array, Array, Array]:
        """Each node's first child, column, cut and row of `values`. A leaf leads to itself."""
        nodes, splits = np.arange(len(self.columns)), self.columns != LEAF
        earlier = np.cumsum(splits) - splits
        children = np.where(
            splits, np.searchsorted(self.roots, nodes, "right") + 2 * earlier, nodes
        )
        if (children <= nodes)[splits].any():
            raise ValueError("a tree leads back to its own root")
        cuts = np.full(len(nodes), np.inf, np.float32)
        cuts[splits] = self.cuts
        leaves = np.where(splits, LEAF, nodes - earlier)
        return children.astype(np.int32), self.columns.clip(0), cuts, leaves.astype(np.int32)

    def _leaves(self, points: Array, trees: Array) -> Array:
        children, columns, cuts, leaves = self._steps
        at, found = self.roots[trees].ravel(), np.empty(trees.size, np.intp)
        walks, starts = np.arange(trees.size), np.tile(np.arange(len(points)), len(trees))
        starts *= points.shape[1]
        while len(walks):
            for _ in range(_STRIDE):
                above = points.take(starts + columns.take(at)) > cuts.take(at)
                at = np.add(children.take(at), above, dtype=np.intp)
            found[walks] = leaf = leaves.take(at)
            going = np.flatnonzero(leaf == LEAF)
            walks, starts, at = walks[going], starts[going], at[going]
        return found.reshape(trees.shape)

    def votes(self, x: Array, trees: Array | None = None) -> Array:
        """Of shape (trees, rows, outputs). `trees` may say which ones vote on each row."""
        if trees is None:
            trees = np.arange(len(self.roots))[:, None].repeat(len(x), axis=1)
        points, leaves = with_axes(x, self.axes), np.empty(trees.shape, np.intp)
        for some in blocks(len(trees), max(1, _WALKS // max(len(x), 1))):
            leaves[some] = self._leaves(points, trees[some])
        return np.asarray(self.values[leaves], float)


@dataclass(frozen=True, eq=False)
class Blend:
    """Moves a location some `share` of the way to the centre of a forest's votes.

    Attributes:
        of_residuals: Whether a vote is for the residual from the location, or for the response.
        robust: Whether the centre is the median, which a few near rows can settle, or the mean.
        floor: Added to the votes' deviation, whose logarithm would otherwise have none.
    """

    of_residuals: bool
    robust: bool
    share: float
    floor: float

    @property
    def slope(self) -> float:
        """The derivative of the new location in the old. The votes are flat between cuts."""
        return 1.0 if self.of_residuals else 1 - self.share

    def __call__(self, location: Array, votes: Array) -> Array:
        """Columns: the new location, the votes' log deviation, and their mean less their median."""
        mean, median = votes.mean(axis=0), np.median(votes, axis=0)
        deviation = np.median(np.abs(votes - median), axis=0) if self.robust else votes.std(axis=0)
        moved = self.slope * location + self.share * (median if self.robust else mean)
        return side_by_side(moved, np.log(deviation + self.floor), mean - median)


@dataclass(frozen=True, eq=False)
class Correction:
    forest: Forest
    blend: Blend

    def __call__(self, x: Array, location: Array, trees: Array | None = None) -> Array:
        return self.blend(location, self.forest.votes(x, trees)[..., 0])


@dataclass(frozen=True, eq=False)
class Poll:
    """The logarithm of each level's mean share of a forest's leaves, plus a `floor`."""

    forest: Forest
    floor: float

    def __call__(self, x: Array, trees: Array | None = None) -> Array:
        return np.asarray(np.log(self.forest.votes(x, trees).mean(axis=0) + self.floor))
