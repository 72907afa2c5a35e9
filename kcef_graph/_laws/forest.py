"""A partition kernel on the parents: random trees, each of which votes with its leaf's mean."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._core import layout
from kcef_graph._core.fitting import VOTES
from kcef_graph._core.lanes import WIDTH
from kcef_graph._core.structs import pack, padded_size
from kcef_graph._numerics.kernels import side_by_side

LEAF = -1
_NARROWEST_RAMP = 1e-100
_VOTES_AT_ONCE = 4_000_000


@dataclass(frozen=True, eq=False)
class Forest:
    """Binary trees, end to end, each with its nodes in breadth-first order.

    Attributes:
        axes: Oblique directions, which count as further columns.
        roots: Where each tree begins.
        columns: For each node, the column that it cuts, or `LEAF`.
        cuts: For each node that cuts. Rows above it go to the second child.
        values: A row for each leaf.
        ramps: For each node that cuts. A row this near to the cut goes partly to both children.
    """

    axes: Array
    roots: Array
    columns: Array
    cuts: Array
    values: Array
    ramps: Array

    def _nodes(self) -> tuple[Array, int]:
        """The rows of a `layout.Forest`'s nodes, and the depth of the deepest."""
        numbers, splits = np.arange(len(self.columns)), self.columns != LEAF
        earlier = np.cumsum(splits) - splits
        children = np.searchsorted(self.roots, numbers, "right") + 2 * earlier
        nodes = np.zeros((len(numbers), 4))
        nodes[splits, 0] = self.columns[splits]
        nodes[splits, 1] = self.cuts
        nodes[splits, 2] = 1 / np.maximum(self.ramps, _NARROWEST_RAMP, dtype=float)
        nodes[:, 3] = np.where(splits, 4 * children, self.values.shape[1] * (numbers - earlier))
        is_sound = (
            0 <= self.roots.min() <= self.roots.max() < len(numbers)
            and LEAF <= self.columns.min() <= self.columns.max() < sum(self.axes.shape)
            and ((children > numbers) & (children + 1 < len(numbers)))[splits].all()
            and np.isfinite(nodes).all()
            and nodes[splits, 2].all()
            and self.values.shape[:-1] == (len(numbers) - splits.sum(),)
        )
        if not is_sound:
            raise ValueError("a forest's nodes do not make trees")
        level, depth = self.roots, 0
        while len(level := children[level[splits[level]]]):
            level, depth = np.r_[level, level + 1], depth + 1
        return nodes, depth

    def layout(self) -> "layout.Forest":
        """The forest, for the compiled core."""
        nodes, depth = self._nodes()
        axes = layout.Matrix.of(np.hstack([np.eye(len(self.axes)), self.axes]))
        room = WIDTH * len(self.roots) + 2 * layout.BRANCHES * (depth + 1)
        return layout.Forest(
            axes=axes,
            trees=len(self.roots),
            roots=self.roots,
            nodes=nodes,
            leaves=self.values,
            outputs=self.values.shape[1],
            points=padded_size(axes.width),
            d_points=padded_size(axes.width),
            room=room,
            pending=4 * room // WIDTH,
        )

    def votes(self, x: Array, trees: Array | None = None) -> Array:
        """Of shape (trees, rows, outputs). `trees` may say which ones vote on each row."""
        if trees is None:
            trees = np.arange(len(self.roots))[:, None].repeat(len(x), axis=1)
        x, chosen = np.ascontiguousarray(x, float), np.ascontiguousarray(self.roots[trees].T, float)
        votes = VOTES.compiled(pack(self.layout()), x, chosen)
        return np.asarray(votes.reshape(len(x), len(trees), self.values.shape[1]).swapaxes(0, 1))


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
        """The derivative of the new location in the old."""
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
    """An input for each level: the log of its mean share of a forest's leaves, plus a `floor`.

    Boosted trees vote for logits and have no floor. Their input is the mean vote itself.
    """

    forest: Forest
    floor: float | None

    def __call__(self, x: Array, trees: Array) -> Array:
        runs = blocks(len(x), _VOTES_AT_ONCE // (len(trees) * self.forest.values.shape[1]))
        means = np.vstack([self.forest.votes(x[run], trees[:, run]).mean(axis=0) for run in runs])
        return means if self.floor is None else np.log(means + self.floor)
