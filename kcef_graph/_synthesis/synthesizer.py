"""A network, with all that a table shows of how its values were recorded."""

import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kcef_graph._common.errors import SamplingWarning
from kcef_graph._common.parallel import blocks, parallel_map, single_threaded, streams
from kcef_graph._common.types import Array
from kcef_graph._data.schema import Column
from kcef_graph._fit.rows import Sample
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._queries.tables import with_gaps_drawn
from kcef_graph._sampling.ancestral import exact_sampler
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.samplers import draw
from kcef_graph._synthesis.blanks import fit_blanks, with_blanks
from kcef_graph._synthesis.digits import Digits
from kcef_graph._synthesis.disclosure import LoneRows, Owners
from kcef_graph._synthesis.elapsed import Elapsed, find_origin
from kcef_graph._synthesis.hours import Hours
from kcef_graph._synthesis.levels import before_losses, raked_draws
from kcef_graph._synthesis.orderings import find_orderings
from kcef_graph._synthesis.pairs import Banned, find_pairs
from kcef_graph._synthesis.recording import Recorder
from kcef_graph._synthesis.rules import Rule, any_broken
from kcef_graph._synthesis.showing import Showable

_ATTEMPTS = 6
_ARITHMETIC = 1e-12
_HIDDEN_BREACHES = 0.03
"""If completed cells break a rule in this share of the rows, that may be why they are blank, as
with a treatment that would have come after death. It is then asked only of cells that show."""
_LONG_TRIAL_ROWS = 10_000
_NEGLIGIBLE_LONE_SHARE = 0.002
_MOST_LONE_SHARE = 0.5
"""Where more rows have a label that is one subject's, or more draws are one subject's row, the
table lists what there is, as a designed experiment does. Hiding it would leave nothing to show."""
_TRIAL_ROWS = 500
_LEAST_ALLOWED = 1e-3
"""A row whose allowed levels have less chance than this is not forced into one of them."""


def _drawn(network: Network, index: int, matrix: Array, rng: np.random.Generator) -> Array:
    values = draw(network.batch(index, matrix), exact_sampler(network), rng).values
    network.nodes[index].require_values(values)
    return values


def _recorder(
    network: Network, sample: Sample, position: int, showable: Showable, rng: np.random.Generator
) -> Recorder:
    cells = sample.values[:, position]
    index = network.owner[position]
    recorder = Recorder.of(network.schema.columns[position], showable, cells, sample.weight, rng)
    if network.nodes[index].is_formula:
        return recorder
    parents = (sample.values[block] for block in blocks(len(sample), BLOCK_ROWS))
    draws = np.concatenate([_drawn(network, index, rows, rng) for rows in parents])
    return recorder.checked(cells, draws[:, network.own[index] == position][:, 0], rng)


def _origin(network: Network, cells: Array, position: int) -> int | None:
    index = network.owner[position]
    if network.nodes[index].is_formula:
        return None
    return find_origin(network.schema, cells, position, network.inputs[index])


def showable_of(column: Column, position: int, cells: Array, owners: Owners) -> Showable:
    digits = Digits.of(column, cells[~np.isnan(cells)])
    return Showable.of(digits, owners, Hours.find(position, column.clock, owners.values))


def lone_labels(column: Column, owners: Owners) -> Array:
    """Those to hide. A column that the user declares shows all of its labels."""
    hides = not column.declared and owners.lone_share <= _MOST_LONE_SHARE
    return owners.lone if hides else np.empty(0)


def _shares(sample: Sample, position: int, levels: int, hidden: Array) -> Array:
    totals = np.bincount(sample.values[:, position].astype(np.intp), sample.weight, levels)
    totals[hidden.astype(np.intp)] = 0.0
    return np.asarray(totals / max(totals.sum(), np.finfo(float).tiny))


@dataclass(frozen=True, eq=False)
class Synthesizer:
    """Each value is recorded before its children are drawn, so exact relations hold as shown.

    Attributes:
        elapsed: The times that are recorded by their gap from another, and not by `recorders`.
        shares: Those of the levels of each fitted column of labels.
        ranges: The least and greatest code that each column may show.
        steering: Those of the `rules` that hold in blank cells too, and so guide each draw.
        lone_rows: The training rows that no draw may equal.
    """

    network: Network
    recorders: dict[int, Recorder]
    elapsed: dict[int, Elapsed]
    shares: dict[int, Array]
    ranges: Array
    rules: list[Rule]
    steering: list[Rule]
    blanks: dict[int, Factor]
    lone_rows: LoneRows | None = None

    @classmethod
    def of(
        cls,
        network: Network,
        codes: Array,
        subjects: Array,
        sample: Sample,
        rng: np.random.Generator,
        n_jobs: int | None,
        progress: bool | None,
    ) -> "Synthesizer":
        """Learn what to hide from all `codes` and their `subjects`, and the rest from a `sample`.

        Stated nodes, and those that are set, are left as they draw.
        """
        columns = network.schema.columns
        cells = sample.values
        blank = np.isnan(cells)
        # Completed cells are only predictors here, so a rough completion does no harm.
        with warnings.catch_warnings(action="ignore", category=SamplingWarning):
            filled = single_threaded(with_gaps_drawn, network, Evidence.of(cells), rng, progress)
            sample = sample.having(filled)
        stated = np.array([node.stated for node in network.nodes])[network.owner]
        fitted = np.flatnonzero(~stated & np.isnan(network.fixed) & ~blank.all(axis=0)).tolist()
        owners = {k: Owners.of(codes[:, k], subjects) for k in fitted}
        hidden = {k: lone_labels(columns[k], owners[k]) for k in fitted if columns[k].levels}
        shares = {k: _shares(sample, k, len(columns[k].levels), lone) for k, lone in hidden.items()}
        showables = {
            k: showable_of(columns[k], k, cells[:, k], owners[k]) for k in fitted if k not in hidden
        }
        elapsed = {
            k: Elapsed.of(network.schema, j, k, showables[k], codes, subjects, sample.weight, rng)
            for k in showables
            if (j := _origin(network, cells, k)) is not None
        }
        plain = {k: showable for k, showable in showables.items() if k not in elapsed}
        work = zip(plain, plain.values(), streams(rng, len(plain)), strict=True)
        found = parallel_map(
            partial(_recorder, network, sample),
            list(work),
            label="Matching columns",
            progress=progress,
        )
        recorders = dict(zip(plain, list(found), strict=True))
        ranges = np.full((2, len(columns)), np.nan)
        for k, showable in showables.items():
            ranges[:, k] = showable.lower, showable.upper
        rules: list[Rule] = [
            *find_orderings(network.schema, cells, fitted),
            *find_pairs(network.schema, cells, fitted),
        ]
        steering = [
            rule
            for rule in rules
            if rule.broken(network.schema, sample.values).mean() < _HIDDEN_BREACHES
        ]
        steering += [showable.hours for showable in showables.values() if showable.hours]
        steering += elapsed.values()
        steering += [Banned.labels(k, lone) for k, lone in hidden.items() if len(lone)]
        blanks = fit_blanks(network.schema, sample, blank, rng, n_jobs, progress)
        synthesizer = cls(network, recorders, elapsed, shares, ranges, rules, steering, blanks)
        # A formula follows the other columns, but for the last digits of its arithmetic.
        free = [k for k in fitted if not network.nodes[network.owner[k]].is_formula]
        return synthesizer._without_copies(codes, subjects, free, rng)

    def _without_copies(
        self, codes: Array, subjects: Array, columns: list[int], rng: np.random.Generator
    ) -> "Synthesizer":
        if not columns:
            return self
        lone_rows = LoneRows.of(codes, subjects, np.array(columns))
        trial = single_threaded(self.codes, _TRIAL_ROWS, rng)
        copies = lone_rows.copied(trial).sum()
        if copies > _MOST_LONE_SHARE * len(trial):
            return self
        if copies <= _NEGLIGIBLE_LONE_SHARE * len(trial) or not self.shares:
            return replace(self, lone_rows=lone_rows)
        trial = single_threaded(self.codes, _LONG_TRIAL_ROWS, rng)
        is_kept = ~lone_rows.copied(trial)
        shares = {k: before_losses(own, trial[:, k], is_kept) for k, own in self.shares.items()}
        return replace(self, shares=shares, lone_rows=lone_rows)

    def _faulty(self, matrix: Array, columns: list[int], rules: list[Rule]) -> Array:
        """Whether each row has one of these columns out of range, or breaks one of the rules."""
        low, high = self.ranges[:, columns]
        values = matrix[:, columns]
        slack = _ARITHMETIC * (high - low)
        outside = ((values < low - slack) | (values > high + slack)).any(axis=1)
        return np.asarray(outside | any_broken(rules, self.network.schema, matrix))

    def _labels(
        self,
        position: int,
        chances: Array,
        matrix: Array,
        rules: list[Rule],
        rng: np.random.Generator,
    ) -> Array:
        """Draw among the levels that break no ban. A row with none draws freely, and is faulty."""
        allowed = chances.copy()
        for rule in rules:
            if isinstance(rule, Banned):
                allowed *= ~rule.excludes(position, chances.shape[1], matrix)
        totals = allowed.sum(axis=1, keepdims=True)
        chances = np.divide(allowed, totals, out=chances.copy(), where=totals > _LEAST_ALLOWED)
        return raked_draws(chances, self.shares[position], rng)

    def _fill(self, index: int, matrix: Array, rng: np.random.Generator) -> Array:
        """Write a node's values into the matrix, and give the rows in which they are faulty."""
        own, rows = self.network.own[index].tolist(), np.arange(len(matrix))
        is_formula = self.network.nodes[index].is_formula
        limited = [k for k in own if not (is_formula and k in self.blanks)]
        rules = [rule for rule in self.steering if set(rule.columns) & set(own)]
        if own[0] in self.shares and not is_formula:
            levels = np.arange(len(self.shares[own[0]]))
            chances = np.exp(self.network.batch(index, matrix).log_table(levels))
            matrix[:, own[0]] = self._labels(own[0], chances, matrix, rules, rng)
        else:
            matrix[:, own] = _drawn(self.network, index, matrix, rng)
        recorders = {k: self.recorders[k] for k in own if k in self.recorders}
        if is_formula:
            for k, recorder in recorders.items():
                matrix[:, k] = recorder.showable.digits.stored(matrix[:, k])
            return np.flatnonzero(self._faulty(matrix, limited, rules))
        maps = {}
        for k, recorder in recorders.items():
            matrix[:, k], maps[k] = recorder.record(matrix[:, k], rng)
        row_maps = {}
        for k in self.elapsed.keys() & own:
            matrix[:, k], row_maps[k] = self.elapsed[k].record(matrix, rng)
        for _ in range(_ATTEMPTS):
            if not (rows := rows[self._faulty(matrix[rows], limited, rules)]).size:
                return rows
            matrix[np.ix_(rows, own)] = _drawn(self.network, index, matrix[rows], rng)
            for k, recorded in maps.items():
                matrix[rows, k] = recorded(matrix[rows, k])
            for k, recorded in row_maps.items():
                matrix[rows, k] = recorded(matrix[rows])
        return np.asarray(rows[self._faulty(matrix[rows], limited, rules)])

    def codes(self, count: int, rng: np.random.Generator) -> Array:
        """At most `count` rows: copies are lost, and rows that keep breaking a range or rule."""
        matrix = np.full((count, len(self.network.owner)), np.nan)
        for index in range(len(self.network.nodes)):
            if not len(matrix := np.delete(matrix, self._fill(index, matrix, rng), axis=0)):
                return matrix
        matrix = with_blanks(self.blanks, matrix, rng)
        lost = self._faulty(matrix, list(self.blanks), self.rules)
        if self.lone_rows is not None:
            lost |= self.lone_rows.copied(matrix)
        return np.asarray(matrix[~lost])
