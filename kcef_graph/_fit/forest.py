"""Growing a forest so that every group of rows has trees that never saw it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from kcef_graph._common.types import Array
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._fit import constants as c
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.trees import Nodes, grow
from kcef_graph._laws.forest import Forest


def forest_rows(rows: Rows) -> Sample:
    """The tuning rows, and then as many more as a forest takes."""
    return rows.split(c.FOREST_ROWS)[0]


def _principal_axes(x: Array) -> Array:
    """Of the many-valued columns, if those move together: rows then differ along oblique lines."""
    many = np.flatnonzero([len(np.unique(column)) > FEW_VALUES for column in x.T])
    if len(many) < 2:
        return np.zeros((x.shape[1], 0))
    variances, vectors = np.linalg.eigh(np.cov(x[:, many].clip(-10, 10).T))
    oblique = (variances > 1e-4) & (variances[0] < c.OBLIQUE_VARIANCE * variances[-1])
    return np.asarray(np.eye(x.shape[1])[:, many] @ vectors[:, oblique])


class ForestSettings(NamedTuple):
    """Each of the `rounds` deals the groups into `parts`, and grows one tree without each part.

    Attributes:
        tries: The random cuts that a node tries in each column.
        least: The rows that a node needs to be cut.
    """

    axes: Array
    rounds: int
    parts: int
    tries: int
    least: int
    seed: int

    @classmethod
    def finest(cls, sample: Sample, rng: np.random.Generator) -> "ForestSettings":
        axes, size = _principal_axes(sample.x[: c.WARP_ROWS]), len(sample)
        rounds, tries, seed = c.FOREST_ROUNDS(size), c.TRIES(size), int(rng.integers(2**63))
        return cls(axes, rounds, c.FOREST_PARTS, tries, min(c.NODE_ROWS), seed)

    def voters(self, sample: Sample) -> Array:
        """Of shape (rounds, rows): the trees that leave out each row's group, in any partition."""
        salts = np.random.default_rng(self.seed).integers(2**63, size=self.rounds, dtype=np.uint64)
        keys = sample.group.view(np.uint64) ^ salts[:, None]
        part = pd.util.hash_array(keys.ravel(), categorize=False).reshape(keys.shape) % self.parts
        return np.asarray(self.parts * np.arange(self.rounds)[:, None] + part.astype(np.intp))

    def _nodes(self, sample: Sample, targets: Array) -> Nodes:
        bags = np.ones((self.rounds * self.parts, len(sample)), dtype=bool)
        bags[self.voters(sample), np.arange(len(sample))] = False
        rng = np.random.default_rng(self.seed + 1)
        return grow(sample.x, self.axes, targets, sample.weight, bags, self.least, self.tries, rng)

    def forest(self, sample: Sample, targets: Array) -> Forest:
        return self._nodes(sample, targets).pruned(self.axes, self.least)

    def prunings(self, sample: Sample, targets: Array) -> Iterator[tuple["ForestSettings", Forest]]:
        """One forest at each size of node, from the coarsest."""
        nodes = self._nodes(sample, targets)
        for least in c.NODE_ROWS:
            yield self._replace(least=least), nodes.pruned(self.axes, least)


def promise(
    sample: Sample, targets: Array, fitted: Array, of_residuals: bool, rng: np.random.Generator
) -> float:
    """The correlation of a fit's errors with the moves that a few trees propose; 0 if in doubt."""
    if len(sample.starts) < c.FOREST_GROUPS:
        return 0.0
    pilot = ForestSettings.finest(sample, rng)._replace(
        rounds=c.PILOT_ROUNDS, parts=2, tries=1, least=c.PILOT_NODE_ROWS
    )
    errors, weight = targets - fitted, sample.weight
    forest = pilot.forest(sample, errors if of_residuals else targets)
    votes = forest.votes(sample.x, pilot.voters(sample)).mean(axis=0)
    moves = votes if of_residuals else votes - fitted
    products = np.add.reduceat(weight * np.vecdot(moves, errors), sample.starts)
    if not products.sum() > c.PILOT_SCORE * np.linalg.norm(products):
        return 0.0
    sizes = [np.sqrt(weight @ np.vecdot(part, part)) for part in (moves, errors)]
    return float(products.sum() / np.prod(sizes))
