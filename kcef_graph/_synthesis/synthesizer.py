"""A network, with all that a table shows of how its values were recorded."""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from kcef_graph._common.errors import SamplingWarning
from kcef_graph._common.parallel import blocks, parallel_map, single_threaded, streams
from kcef_graph._common.types import Array
from kcef_graph._fit.rows import Sample
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._queries.tables import with_gaps_drawn
from kcef_graph._sampling.ancestral import exact_sampler
from kcef_graph._sampling.samplers import draw
from kcef_graph._synthesis.blanks import fit_blanks, with_blanks
from kcef_graph._synthesis.orderings import Ordering, find_orderings
from kcef_graph._synthesis.recording import Recorder

_ATTEMPTS = 6


def _drawn(network: Network, index: int, matrix: Array, rng: np.random.Generator) -> Array:
    values = draw(network.batch(index, matrix), exact_sampler(network), rng).values
    network.nodes[index].require_values(values)
    return values


def _recorder(
    network: Network, sample: Sample, known: Array, position: int, rng: np.random.Generator
) -> Recorder:
    cells, index = sample.values[:, position], network.owner[position]
    recorder = Recorder.of(network.schema.columns[position], cells, known, sample.weight)
    if network.nodes[index].is_formula:
        return recorder
    parents = (sample.values[block] for block in blocks(len(sample), BLOCK_ROWS))
    draws = np.concatenate([_drawn(network, index, rows, rng) for rows in parents])
    return recorder.checked(cells, draws[:, network.own[index] == position][:, 0], rng)


@dataclass(frozen=True, eq=False)
class Synthesizer:
    """Each value is recorded before its children are drawn, so exact relations hold as shown.

    Attributes:
        ranges: The least and greatest code that each column may have.
    """

    network: Network
    recorders: dict[int, Recorder]
    ranges: Array
    orderings: list[Ordering]
    blanks: dict[int, Factor]

    @classmethod
    def of(
        cls,
        network: Network,
        sample: Sample,
        rng: np.random.Generator,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "Synthesizer":
        """Learn from rows of codes. Stated nodes, and those that are set, are left as they draw."""
        cells, blank = sample.values, np.isnan(sample.values)
        # Completed cells are only predictors here, so a rough completion does no harm.
        with warnings.catch_warnings(action="ignore", category=SamplingWarning):
            sample = sample.having(single_threaded(with_gaps_drawn, network, cells, rng, progress))
        stated = np.array([node.stated for node in network.nodes])[network.owner]
        fitted = ~stated & np.isnan(network.fixed)
        labelled = np.array([bool(column.levels) for column in network.schema.columns])
        numeric = np.flatnonzero(fitted & ~labelled & ~blank.all(axis=0)).tolist()
        own = zip(numeric, streams(rng, len(numeric)), strict=True)
        work = [(sample, ~blank[:, k], k, stream) for k, stream in own]
        found = parallel_map(
            partial(_recorder, network), work, label="Matching columns", progress=progress
        )
        recorders = dict(zip(numeric, list(found), strict=True))
        ranges = np.where(fitted, [np.fmin.reduce(cells), np.fmax.reduce(cells)], np.nan)
        orderings = find_orderings(network.schema, cells, np.flatnonzero(fitted).tolist())
        blanks = fit_blanks(network.schema, sample, blank, rng, n_jobs, progress)
        return cls(network, recorders, ranges, orderings, blanks)

    @cached_property
    def _rules(self) -> list[list[Ordering]]:
        """The orderings that each node is the last to take part in."""
        last = [max(self.network.owner[list(rule[:2])]) for rule in self.orderings]
        pairs = list(zip(last, self.orderings, strict=True))
        return [
            [rule for k, rule in pairs if k == index] for index in range(len(self.network.nodes))
        ]

    def _faulty(self, index: int, matrix: Array) -> Array:
        own = self.network.own[index]
        (low, high), values = self.ranges[:, own], matrix[:, own]
        slack = 1e-7 * (high - low) * self.network.nodes[index].is_formula
        outside = ((values < low - slack) | (values > high + slack)).any(axis=1)
        broken = [rule.broken(self.network.schema, matrix) for rule in self._rules[index]]
        return np.asarray(np.any([outside, *broken], axis=0))

    def _fill(self, index: int, matrix: Array, rng: np.random.Generator) -> Array:
        """Write a node's values into the matrix, and give the rows in which they are faulty."""
        own, rows = self.network.own[index].tolist(), np.arange(len(matrix))
        is_formula, maps = self.network.nodes[index].is_formula, {}
        matrix[:, own] = _drawn(self.network, index, matrix, rng)
        for k in (k for k in own if k in self.recorders):
            if is_formula:
                matrix[:, k] = self.recorders[k].digits.stored(matrix[:, k])
            else:
                matrix[:, k], maps[k] = self.recorders[k].record(matrix[:, k], rng)
        for _ in range(0 if is_formula else _ATTEMPTS):
            if not (rows := rows[self._faulty(index, matrix[rows])]).size:
                return rows
            matrix[np.ix_(rows, own)] = _drawn(self.network, index, matrix[rows], rng)
            for k, recorded in maps.items():
                matrix[rows, k] = recorded(matrix[rows, k])
        return np.asarray(rows[self._faulty(index, matrix[rows])])

    def codes(self, count: int, rng: np.random.Generator) -> Array:
        """At most `count` rows: one that breaks a range or an ordering each time is lost."""
        matrix = np.full((count, len(self.network.owner)), np.nan)
        for index in range(len(self.network.nodes)):
            if not len(matrix := np.delete(matrix, self._fill(index, matrix, rng), axis=0)):
                return matrix
        return with_blanks(self.blanks, matrix, rng)
