"""Boosted trees for the logits of a label that follows many of its parents closely.

Each tree takes a Newton step on what those before it have left (Friedman, 2001). The groups are
dealt into parts, and each part has a run of trees that never saw it. The runs grow side by side, so
they all stop when the rows that they leave out stop gaining.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._core import histograms
from kcef_graph._fit import constants as c
from kcef_graph._fit.forest import dealt
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.trees import GAP_SHARE, Targets, row_counts
from kcef_graph._laws.forest import LEAF, Forest


def _bin_means(column: Array, count: int) -> Array:
    """Of about so many runs of equally many rows. A value that would fill one has its own."""
    values, sizes = np.unique(column, return_counts=True)
    is_own = (sizes * count >= len(column)) | (len(values) <= count)
    ranks = np.cumsum(sizes) * count // len(column)
    run = np.cumsum(np.r_[False, is_own[1:] | is_own[:-1] | (np.diff(ranks) > 0)])
    return np.asarray(np.bincount(run, values * sizes) / np.bincount(run, sizes))


class _Bins(NamedTuple):
    """Each bin's column, and the cut and the ramp after it; and the bin of each of the `cells`."""

    columns: Array
    cuts: Array
    ramps: Array
    cells: Array

    @classmethod
    def of(cls, x: Array, rng: np.random.Generator) -> "_Bins":
        """A cut lies near the middle between two bins, but not on it, which would show them."""
        count = min(c.MOST_BINS, len(x) // c.BIN_ROWS)
        columns: list[int] = []
        cuts, ramps, cells = [], [], np.empty(x.shape)
        for k, column in enumerate(x.T):
            means = _bin_means(column, count)
            gaps = np.append(np.diff(means), 0.0)
            own = means + gaps * rng.uniform(GAP_SHARE, 1 - GAP_SHARE, len(gaps))
            cells[:, k] = len(columns) + np.searchsorted(own[:-1], column)
            columns += [k] * len(means)
            cuts += list(own)
            ramps += list(GAP_SHARE * gaps)
        return cls(np.array(columns, float), np.array(cuts), np.array(ramps), cells)


class _Tree(NamedTuple):
    """In breadth-first order: the bin after which each node cuts, or -1, and each leaf's steps.

    Attributes:
        loss: That of the rows left out, after those steps.
    """

    cuts: Array
    steps: Array
    loss: float


def _run(
    bins: _Bins, sample: Sample, targets: Targets, is_seen: Array, rng: np.random.Generator
) -> Iterator[_Tree]:
    """A tree is cut for one level, and steps in all. Rows left out go along without weight."""
    kept = targets.outputs
    marks = np.eye(max(targets.output.max() + 1, kept))[targets.output]
    weight, counts = sample.weight * is_seen, is_seen * row_counts(sample)
    logits = np.tile(np.log(weight @ marks + 0.5), (len(sample), 1))
    chances, rate = special.softmax(logits, axis=1), c.BOOSTING_RATE * (1 - 1 / marks.shape[1])
    while True:
        gradients = weight * (marks - chances).T[:kept]
        curvatures = weight * (chances * (1 - chances)).T[:kept]
        needs = np.square(gradients).sum(axis=1) + 1e-12
        level = rng.choice(kept, p=needs / needs.sum())
        facts = np.column_stack([gradients[level], curvatures[level], counts])
        cuts, places = histograms.GROW.compiled(
            bins.cells, bins.columns, facts, c.BOOSTED_DEPTH, c.BOOSTED_LEAF_ROWS, c.LEAF_PENALTY
        )
        leaf, size = places.astype(np.intp), len(cuts)
        pulls = np.column_stack([np.bincount(leaf, own, size) for own in gradients])
        stiffness = np.column_stack([np.bincount(leaf, own, size) for own in curvatures])
        steps = rate * pulls / (stiffness + c.LEAF_PENALTY)
        logits[:, :kept] += steps[leaf]
        logs = special.log_softmax(logits, axis=1)
        chances, loss = np.exp(logs), (weight - sample.weight) @ np.vecdot(logs, marks)
        exists = np.r_[True, (cuts[: size // 2] >= 0).repeat(2)]
        yield _Tree(cuts[exists].astype(np.intp), steps[exists & (cuts < 0)], float(loss))


def _joined(bins: _Bins, rounds: list[tuple[_Tree, ...]]) -> Forest:
    """The mean vote is then the sum of a run's steps, in the `BOOSTED_UNIT`."""
    trees = [tree for own in rounds for tree in own]
    cuts = np.concatenate([tree.cuts for tree in trees])
    values = np.concatenate([tree.steps for tree in trees]) * len(rounds) / c.BOOSTED_UNIT
    return Forest(
        np.zeros((bins.cells.shape[1], 0)),
        np.cumsum([0, *(len(tree.cuts) for tree in trees[:-1])]),
        np.where(cuts >= 0, bins.columns[cuts], LEAF).astype(np.int16),
        bins.cuts[cuts[cuts >= 0]].astype(np.float32),
        values.astype(np.float32),
        bins.ramps[cuts[cuts >= 0]].astype(np.float32),
    )


class Boosting(NamedTuple):
    """So many `rounds`, each of which adds a tree to every run."""

    rounds: int
    seed: int

    def _parts(self, sample: Sample) -> Array:
        return np.asarray(dealt(sample, 1, c.FOREST_PARTS, self.seed)[0])

    def voters(self, sample: Sample) -> Array:
        """Of shape (rounds, rows): the trees that leave out each row's group."""
        return np.asarray(c.FOREST_PARTS * np.arange(self.rounds)[:, None] + self._parts(sample))

    def _start(self, sample: Sample, targets: Targets) -> tuple[_Bins, Iterator[tuple[_Tree, ...]]]:
        parts, rng = self._parts(sample), np.random.default_rng(self.seed + 1)
        bins = _Bins.of(sample.x, rng)
        runs = [_run(bins, sample, targets, parts != k, rng) for k in range(c.FOREST_PARTS)]
        return bins, islice(zip(*runs, strict=True), self.rounds)

    def forest(self, sample: Sample, targets: Targets) -> Forest:
        bins, rounds = self._start(sample, targets)
        return _joined(bins, list(rounds))

    def stopped(self, sample: Sample, targets: Targets) -> tuple["Boosting", Forest]:
        """With only the rounds that the rows left out ask for."""
        bins, growing = self._start(sample, targets)
        rounds, losses = [], []
        for trees in growing:
            rounds.append(trees)
            losses.append(sum(tree.loss for tree in trees) / sample.weight.sum())
            recent = losses[-1 - c.BOOSTING_PATIENCE :]
            if len(recent) > c.BOOSTING_PATIENCE and recent[0] - recent[-1] < c.BOOSTING_GAIN:
                break
        count = int(np.argmin(losses)) + 1
        return self._replace(rounds=count), _joined(bins, rounds[:count])
