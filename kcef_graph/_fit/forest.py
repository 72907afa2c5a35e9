"""Growing a forest so that every group of rows has trees that never saw it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._fit import constants as c
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.trees import Targets, Trees
from kcef_graph._laws.forest import Forest
from kcef_graph._numerics.hashes import scrambled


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


def dealt(sample: Sample, rounds: int, parts: int, seed: int) -> Array:
    """Of shape (rounds, rows): the part that each row's group falls in, in any partition."""
    salts = np.random.default_rng(seed).integers(2**63, size=rounds, dtype=np.uint64)
    return (scrambled(sample.group.view(np.uint64) ^ salts[:, None]) % parts).astype(np.intp)


class ForestSettings(NamedTuple):
    """Each of the `rounds` deals the groups into `parts`, and grows one tree without each part.

    Attributes:
        tries: The random cuts that a node tries in each column.
    """

    axes: Array
    rounds: int
    parts: int
    tries: int
    grain: c.Grain
    seed: int

    @classmethod
    def finest(cls, sample: Sample, rng: np.random.Generator) -> "ForestSettings":
        axes, size = _principal_axes(sample.x[: c.WARP_ROWS]), len(sample)
        rounds, tries, seed = c.FOREST_ROUNDS(size), c.TRIES(size), int(rng.integers(2**63))
        return cls(axes, rounds, c.FOREST_PARTS, tries, c.GRAINS[-1], seed)

    def voters(self, sample: Sample) -> Array:
        """Of shape (rounds, rows): the trees that leave out each row's group, in any partition."""
        part = dealt(sample, self.rounds, self.parts, self.seed)
        return np.asarray(self.parts * np.arange(self.rounds)[:, None] + part)

    def trees(self, sample: Sample, targets: Targets) -> Trees:
        bags = np.ones((self.rounds * self.parts, len(sample)), dtype=bool)
        bags[self.voters(sample), np.arange(len(sample))] = False
        rng = np.random.default_rng(self.seed + 1)
        return Trees.grow(sample, self.axes, targets, bags, self.tries, rng)

    def _without_anomalies(self, sample: Sample, trees: Trees) -> Trees:
        """A number far from every vote on it takes the nearest vote, so no leaf can hide it."""
        if trees.targets.outputs > 1:
            return trees
        values = trees.targets.values
        votes = trees.forest(c.GRAINS[-1]).votes(sample.x, self.voters(sample))[..., 0]
        nearest = votes[np.abs(votes - values).argmin(axis=0), np.arange(len(values))]
        misses = np.abs(nearest - values)
        is_anomaly = misses > c.ANOMALY_RATIO * np.quantile(misses, 0.9)
        return trees._replace(targets=Targets.of_numbers(np.where(is_anomaly, nearest, values)))

    def forest(self, sample: Sample, targets: Targets) -> Forest:
        return next(self.prunings(sample, targets, [self.grain]))[1]

    def prunings(
        self, sample: Sample, targets: Targets, grains: Iterable[c.Grain] = c.GRAINS
    ) -> Iterator[tuple["ForestSettings", Forest]]:
        """One forest of each grain."""
        trees = self._without_anomalies(sample, self.trees(sample, targets))
        for grain in grains:
            yield self._replace(grain=grain), trees.forest(grain)


def promise(
    sample: Sample,
    targets: Targets,
    errors: Array,
    baseline: Array | float,
    rng: np.random.Generator,
) -> float:
    """The correlation of a fit's errors with the moves from `baseline` that a few trees propose.

    It is 0 if in doubt.
    """
    if len(sample.starts) < c.FOREST_GROUPS:
        return 0.0
    pilot = ForestSettings.finest(sample, rng)._replace(rounds=c.PILOT_ROUNDS, parts=2, tries=1)
    forest, weight = pilot.trees(sample, targets).forest(c.PILOT_GRAIN), sample.weight
    moves = forest.votes(sample.x, pilot.voters(sample)).mean(axis=0) - baseline
    products = np.add.reduceat(weight * np.vecdot(moves, errors), sample.starts)
    if not products.sum() > c.PILOT_SCORE * np.linalg.norm(products):
        return 0.0
    sizes = [np.sqrt(weight @ np.vecdot(part, part)) for part in (moves, errors)]
    return float(products.sum() / np.prod(sizes))
