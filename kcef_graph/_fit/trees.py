"""Random trees as they grew, and the forests that they can be pruned and smoothed to."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from kcef_graph._common.types import Array
from kcef_graph._core import growth
from kcef_graph._fit.constants import Grain
from kcef_graph._fit.rows import Sample
from kcef_graph._laws.forest import LEAF, Forest

_PURE = 1e-6
"""A cut must explain this share of the targets' whole variance."""
GAP_SHARE = 0.4
"""A ramp reaches at least this share of its gap to each side, where it meets no training row."""
_POOLED_ROWS = 10
_SLACK = 1e-6
"""Counts are sums of fractions, and so may fall this short of a whole number."""


class Targets(NamedTuple):
    """What trees predict: each row has one of the `values` in one output, and 0 in the others.

    Attributes:
        outputs: How many the forest keeps. A row may belong to one more.
    """

    values: Array
    output: Array
    outputs: int

    @classmethod
    def of_numbers(cls, values: Array) -> "Targets":
        return cls(values, np.zeros(len(values), np.intp), 1)

    @classmethod
    def of_levels(cls, codes: Array, levels: Array) -> "Targets":
        """The indicators of some levels."""
        marks = np.column_stack([codes[:, None] == levels, np.ones(len(codes), dtype=bool)])
        return cls(np.ones(len(codes)), marks.argmax(axis=1), len(levels))

    def pooled(self) -> "Targets":
        """With each value as the mean of a run of like ones, so that it is no longer one row's."""
        runs = np.empty(len(self.values), np.intp)
        runs[np.argsort(self.values)] = (
            np.arange(len(runs)) * max(len(runs) // _POOLED_ROWS, 1) // len(runs)
        )
        return self._replace(values=(np.bincount(runs, self.values) / np.bincount(runs))[runs])

    @property
    def matrix(self) -> Array:
        return np.asarray(self.values[:, None] * (self.output[:, None] == np.arange(self.outputs)))


def row_counts(sample: Sample) -> Array:
    """What each row adds to the count of a leaf: the copies of a row share 1."""
    _, originals, copies = np.unique(sample.key, return_inverse=True, return_counts=True)
    return np.asarray(1 / copies[originals])


def _candidates(points: Array, tries: int) -> Array:
    """Each column, once for each cut to try. One with two values has one, unless it repeats."""
    is_low = points == points.min(axis=0)
    is_two_valued = (is_low | (points == points.max(axis=0))).all(axis=0)
    patterns = [column.tobytes() for column in np.packbits(is_low == is_low[0], axis=0).T]
    is_new = ~pd.DataFrame({"pattern": patterns, "two": is_two_valued}).duplicated().to_numpy()
    return np.arange(points.shape[1], dtype=float).repeat(np.where(is_two_valued, is_new, tries))


class Trees(NamedTuple):
    """The `nodes` of all trees end to end, as `growth.NODE` has them, over one list of `rows`."""

    axes: Array
    nodes: Array
    rows: Array
    targets: Targets
    weight: Array

    @classmethod
    def grow(
        cls,
        sample: Sample,
        axes: Array,
        targets: Targets,
        bags: Array,
        tries: int,
        rng: np.random.Generator,
    ) -> "Trees":
        """A tree for each row of `bags`, which marks its rows."""
        points = np.ascontiguousarray(np.hstack([sample.x, sample.x @ axes]))
        weight = sample.weight
        facts = np.column_stack(
            [targets.output, weight * targets.values, weight, row_counts(sample)]
        )
        candidates = _candidates(points, tries)
        outputs, least_gain = targets.output.max() + 1, _PURE * targets.matrix.var(axis=0).sum()
        nodes, rows, start = [], [], 0
        for bag in map(np.flatnonzero, bags):
            seed = rng.integers(1, 2**31 - 1)
            settings = np.array([outputs, len(candidates), 1 - _SLACK, least_gain, seed])
            grown, order = growth.GROW.compiled(points, bag + 0.0, facts[bag], candidates, settings)
            grown[:, [growth.START, growth.STOP]] += start
            nodes.append(grown.copy())
            rows.append(order.astype(np.intp))
            start += len(order)
        return cls(axes, np.concatenate(nodes), np.concatenate(rows), targets, weight)

    def _means(self, nodes: Array) -> Array:
        weight = self.weight[self.rows, None]
        sums = np.zeros((len(self.rows) + 1, 1 + self.targets.outputs))
        np.cumsum(
            np.hstack([weight, weight * self.targets.matrix[self.rows]]), axis=0, out=sums[1:]
        )
        starts, stops = nodes[:, [growth.START, growth.STOP]].astype(np.intp).T
        totals = sums[stops] - sums[starts]
        return np.asarray(totals[:, 1:] / totals[:, :1])

    def forest(self, grain: Grain) -> Forest:
        """Ramps narrow as nodes grow, so an edge that many rows show stays sharp.

        A leaf of one row votes as its parent would, or if rows are trusted, with its pooled value.
        """
        least, softness, trusts_rows, _ = grain
        nodes = self.nodes[self.nodes[:, growth.PARENT_COUNT] >= least - _SLACK]
        start, _, parent_count, count, column, cut, gap, extent = nodes.T
        is_cut = (count >= least - _SLACK) & (column != LEAF)
        is_root = np.isinf(parent_count)
        source = np.arange(len(nodes))
        is_single = ~is_root & (count < 2 - _SLACK)
        parents = np.flatnonzero(is_cut).repeat(2)
        source[is_single] = parents[is_single[~is_root]]
        values = self._means(nodes[source])
        if trusts_rows:
            values[is_single] = self.targets.pooled().matrix[
                self.rows[start[is_single].astype(np.intp)]
            ]
        ramps = np.maximum(GAP_SHARE * gap, softness * extent / np.sqrt(count))
        return Forest(
            self.axes,
            np.flatnonzero(is_root),
            np.where(is_cut, column, LEAF).astype(np.int16),
            cut[is_cut].astype(np.float32),
            values[~is_cut].astype(np.float32),
            ramps[is_cut].astype(np.float32),
        )
