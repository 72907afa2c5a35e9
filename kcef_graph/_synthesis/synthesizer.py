"""A network, with all that a table shows of how its values were recorded."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from kcef_graph._common.errors import SamplingWarning
from kcef_graph._common.parallel import blocks, parallel_map, single_threaded, streams
from kcef_graph._common.types import Array
from kcef_graph._fit.rows import Sample
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.multinomial import LevelBatch, Multinomial
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._queries.tables import with_gaps_drawn
from kcef_graph._sampling.ancestral import exact_sampler
from kcef_graph._sampling.samplers import draw
from kcef_graph._synthesis.blanks import fit_blanks, with_blanks
from kcef_graph._synthesis.levels import raked_draws
from kcef_graph._synthesis.orderings import Ordering, find_orderings
from kcef_graph._synthesis.recording import Recorder

_ATTEMPTS, _ARITHMETIC = 6, 1e-12
_HIDDEN_BREACHES = 0.03
"""If completed cells break an ordering in this share of the rows, that may be why they are blank,
as with a treatment that would have come after death. It is then asked only of cells that show."""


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


def _shares(sample: Sample, position: int, levels: int) -> Array:
    totals = np.bincount(sample.values[:, position].astype(np.intp), sample.weight, levels)
    return np.asarray(totals / sample.weight.sum())


@dataclass(frozen=True, eq=False)
class Synthesizer:
    """Each value is recorded before its children are drawn, so exact relations hold as shown.

    Attributes:
        shares: Those of the levels of each fitted column of labels.
        ranges: The least and greatest code that each column may show.
        steering: Those of the `orderings` that hold in blank cells too, and so guide each draw.
    """

    network: Network
    recorders: dict[int, Recorder]
    shares: dict[int, Array]
    ranges: Array
    orderings: list[Ordering]
    steering: list[Ordering]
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
        shares = {
            k: _shares(sample, k, len(network.schema.columns[k].levels))
            for k in np.flatnonzero(fitted & labelled).tolist()
        }
        ranges = np.where(fitted, [np.fmin.reduce(cells), np.fmax.reduce(cells)], np.nan)
        orderings = find_orderings(network.schema, cells, np.flatnonzero(fitted).tolist())
        steering = [
            rule
            for rule in orderings
            if rule.broken(network.schema, sample.values).mean() < _HIDDEN_BREACHES
        ]
        blanks = fit_blanks(network.schema, sample, blank, rng, n_jobs, progress)
        return cls(network, recorders, shares, ranges, orderings, steering, blanks)

    def _faulty(self, matrix: Array, columns: list[int], rules: list[Ordering]) -> Array:
        """Whether each row has one of these columns out of range, or breaks one of the rules."""
        (low, high), values = self.ranges[:, columns], matrix[:, columns]
        slack = _ARITHMETIC * (high - low)
        outside = ((values < low - slack) | (values > high + slack)).any(axis=1)
        broken = [rule.broken(self.network.schema, matrix) for rule in rules]
        return np.asarray(np.any([outside, *broken], axis=0))

    def _fill(self, index: int, matrix: Array, rng: np.random.Generator) -> Array:
        """Write a node's values into the matrix, and give the rows in which they are faulty."""
        own, rows = self.network.own[index].tolist(), np.arange(len(matrix))
        is_formula = self.network.nodes[index].is_formula
        limited = [k for k in own if not (is_formula and k in self.blanks)]
        rules = [rule for rule in self.steering if {rule.lesser, rule.greater} & set(own)]
        if own[0] in self.shares and isinstance(self.network.nodes[index].law, Multinomial):
            chances = cast(LevelBatch, self.network.batch(index, matrix)).probabilities
            matrix[:, own[0]] = raked_draws(chances, self.shares[own[0]], rng)
        else:
            matrix[:, own] = _drawn(self.network, index, matrix, rng)
        recorders = {k: self.recorders[k] for k in own if k in self.recorders}
        if is_formula:
            for k, recorder in recorders.items():
                matrix[:, k] = recorder.digits.stored(matrix[:, k])
            return np.flatnonzero(self._faulty(matrix, limited, rules))
        maps = {}
        for k, recorder in recorders.items():
            matrix[:, k], maps[k] = recorder.record(matrix[:, k], rng)
        for _ in range(_ATTEMPTS):
            if not (rows := rows[self._faulty(matrix[rows], limited, rules)]).size:
                return rows
            matrix[np.ix_(rows, own)] = _drawn(self.network, index, matrix[rows], rng)
            for k, recorded in maps.items():
                matrix[rows, k] = recorded(matrix[rows, k])
        return np.asarray(rows[self._faulty(matrix[rows], limited, rules)])

    def codes(self, count: int, rng: np.random.Generator) -> Array:
        """At most `count` rows: one that breaks a range or an ordering each time is lost."""
        matrix = np.full((count, len(self.network.owner)), np.nan)
        for index in range(len(self.network.nodes)):
            if not len(matrix := np.delete(matrix, self._fill(index, matrix, rng), axis=0)):
                return matrix
        matrix = with_blanks(self.blanks, matrix, rng)
        return np.asarray(matrix[~self._faulty(matrix, list(self.blanks), self.orderings)])
