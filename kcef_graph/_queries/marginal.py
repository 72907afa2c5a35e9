"""One column's law with the rest summed out, for one case of evidence or for many.

Where nothing at or below the column is known, that is the node's own law, averaged over weighted
draws of its parents. Elsewhere, weighted draws of the column itself are smoothed.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from kcef_graph._common.errors import DataError, DataWarning, SamplingWarning, warn
from kcef_graph._common.parallel import blocks, progress_bar
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._data.names import listing
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.averaged import Average, Averaged, LevelTable, Terms
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._queries.smoothing import merged, smoothed, strata
from kcef_graph._queries.weighted import DRAWS, weighted_rows
from kcef_graph._sampling.ancestral import complete, exact_sampler
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.evidence import Evidence, latent_cells
from kcef_graph._sampling.posterior import choice
from kcef_graph._sampling.posterior.importance import sobol
from kcef_graph._sampling.posterior.tables import Effort, completions, impossible
from kcef_graph._sampling.shared import rows_at

_ROW_DRAWS = 250
_SHARING_ROW_DRAWS = 1000
_LEAST_ROW_EFFECTIVE = 30
_LEAST_TERMS, _MOST_TERMS = 128, 1024
_SPIKY_SHARE, _TIED_SHARE, _LATTICE_SHARE = 0.1, 0.01, 0.95


@dataclass(frozen=True, eq=False)
class _Question:
    network: Network
    position: int
    column: Column
    evidence: Evidence
    most: int
    rng: np.random.Generator

    @property
    def index(self) -> int:
        return int(self.network.owner[self.position])

    @property
    def is_shared(self) -> bool:
        return self.evidence.shared is not None and bool(self.evidence.shared[self.position])

    @property
    def leaves_levels(self) -> bool:
        """Whether a policy, a setting or the evidence may put the column between its levels."""
        is_between = self.column.excludes(self.evidence.known[:, self.position]).any()
        return bool(is_between) or self.index in dict(self.network.policies)

    @cached_property
    def own_law(self) -> Array:
        """Whether, in each case, the node's own law holds once its parents are drawn."""
        network, evidence = self.network, self.evidence
        plain = network.is_scalar(self.index) and not network.is_computed(self.position)
        touched = latent_cells(network, evidence) | evidence.informative
        return np.asarray(~touched[:, self.position] & plain & (not self.is_shared))

    @cached_property
    def wanted(self) -> Array:
        wanted = np.zeros(self.evidence.lower.shape, dtype=bool)
        wanted[:, self.network.inputs[self.index]] = self.own_law[:, None]
        wanted[:, self.position] = ~self.own_law
        return wanted

    @cached_property
    def joint(self) -> Joint:
        return Joint.of(self.network, self.evidence, self.wanted)

    def _at_parents(self, method: str, parents: Array, arguments: Array) -> Array:
        """A method of the node's law, for each row of `parents` and of `arguments`."""
        node, parts = self.network.nodes[self.index], []
        for block in blocks(len(parents), BLOCK_ROWS):
            batch = node.batch(parents[block])
            some = np.broadcast_to(arguments, (len(parents), arguments.shape[-1]))[block]
            rows = np.arange(batch.size)
            parts.append(np.column_stack([getattr(batch, method)(y.copy(), rows) for y in some.T]))
        node.require_values(result := np.vstack(parts))
        return result

    def _parents(self, matrix: Array, weights: Array) -> Terms:
        parents = self.network.parents(self.index, matrix)
        return (
            merged(parents, weights)
            if np.ptp(parents, axis=0).any()
            else Terms(parents[:1], np.ones(1))
        )

    def probabilities(self, case: int, matrix: Array, weights: Array, exact: bool) -> Array:
        count = len(self.column.levels)
        if not self.own_law[case]:
            return np.bincount(matrix[:, self.position].astype(np.intp), weights, count)
        parents, weights = self._parents(matrix, weights)
        logs = self._at_parents("logpdf", parents, np.arange(count) + 0.0)
        return np.asarray(weights @ np.exp(logs))

    def _atoms(self, case: int, values: Array, exact: bool) -> Array:
        """Which draws are of values that have a probability of their own."""
        computed, whole = (
            self.network.is_computed(self.position),
            isinstance(self.column.kind, Integer),
        )
        if exact or self.position in self.evidence.among or (computed and whole):
            return np.ones(len(values), dtype=bool)
        atoms = np.isin(values, getattr(self.column.kind, "atoms", ()))
        if whole:
            return atoms | (len(np.unique(values)) <= self.most / 2)
        _, labels, counts = np.unique(values, return_inverse=True, return_counts=True)
        lattice = np.mean(counts[labels] > 1) > _LATTICE_SHARE
        return np.asarray(atoms | lattice | (counts[labels] > max(_TIED_SHARE * len(values), 2)))

    def _smoothed(self, case: int, values: Array, weights: Array, exact: bool) -> Average:
        kind, at = self.column.kind, (case, self.position)
        is_solved = self.evidence.shared is None and self.joint.has_equation[case]
        if is_solved and not exact and (size := np.abs(values).max()):
            values = values.round(11 - int(np.log10(size)))  # one root is found with many last bits
        bounds = np.array([getattr(kind, "lower", None), getattr(kind, "upper", None)], dtype=float)
        if self.index in dict(self.network.policies):
            bounds[:] = np.nan
        lower = np.fmax(bounds[0], self.evidence.lower[at])
        ends = np.array([lower, np.fmin(bounds[1], self.evidence.upper[at])])
        whole, atoms = isinstance(kind, Integer), self._atoms(case, values, exact)
        return smoothed(values, weights, atoms, ends, whole, self.most)

    def average(self, case: int, matrix: Array, weights: Array, exact: bool) -> Average:
        if not self.own_law[case]:
            return self._smoothed(case, matrix[:, self.position], weights, exact)
        parents, weights = self._parents(matrix, weights)
        if exact or len(weights) <= self.most:
            return Average(Terms(parents, weights))
        # Strata of the law's centre stand for all of the draws far better than a random few.
        centres = self._at_parents("quantile", parents, np.array([0.2, 0.8])).mean(axis=1)
        order = np.argsort(centres, kind="stable")
        picks, shares = strata(weights[order], self.most)
        picks = order[picks]
        spans = np.ptp(self._at_parents("quantile", parents[picks], np.array([0.2, 0.8])), axis=1)
        apart = np.diff(centres[picks]) > spans[1:] + isinstance(self.column.kind, Integer)
        if shares[1:] @ (apart & (spans[1:] > 0)) < _SPIKY_SHARE:
            return Average(Terms(parents[picks], shares))
        # The node is so sharp that its average over these few would be a comb.
        ranks = self.rng.uniform(1e-14, 1 - 1e-14, (len(parents), 1))
        return self._smoothed(
            case, self._at_parents("quantile", parents, ranks)[:, 0], weights, False
        )


Found = Iterator[tuple[int, Array, Array, bool]]
"""A case's number, its rows and their weights, and whether those are all that there are."""


def _one_case(question: _Question, draws: int, progress: bool | None) -> Found:
    network, evidence = question.network, question.evidence
    rows = weighted_rows(network, evidence, question.wanted[0], draws, question.rng, progress)
    rows.warn_if_poor("distribution")
    yield 0, rows.matrix, rows.weights, rows.exact


def _many_cases(question: _Question, draws: int, progress: bool | None) -> Found:
    first, cases = 2 ** int(np.ceil(np.log2(2 * draws))), question.joint
    effort = Effort(tuple(first * k for k in (1, 1, 1, 2, 2, 4, 4)), draws, is_guided=False)
    poor = np.zeros(len(cases), dtype=bool)
    with progress_bar("Conditioning", len(cases), progress) as bar:
        for numbers, found in completions(cases, effort, sobol):
            if not found.effective.all():
                raise impossible(found, f"Row {numbers[np.argmin(found.effective)]}")
            poor[numbers] = found.effective < _LEAST_ROW_EFFECTIVE
            matrices = found.joint.matrix(found.values)
            for case, matrix, weights in zip(numbers, matrices, found.weights, strict=True):
                yield case, matrix, weights, found.is_exact
            bar.update(len(numbers))
    if poor.any():
        warn(
            f"The distributions of {poor.sum():,} rows, first row {np.argmax(poor)}, rest on very "
            "few effective draws: their cells are very unlikely together, or very tight evidence. "
            "Raise draws=.",
            SamplingWarning,
        )


def _sharing_cases(question: _Question, draws: int, progress: bool | None) -> Found:
    """Each row's own column, from draws of the unknowns that the rows share."""
    network, evidence, rng = question.network, question.evidence, question.rng
    joint = Joint.of(network, evidence, np.asarray(evidence.shared))
    values, weights = choice.sample(joint, HMC(), draws, rng, progress), np.full(draws, 1 / draws)
    for block in blocks(len(evidence), max(1, 20 * BLOCK_ROWS // draws)):
        cases = np.arange(block.start, block.stop)
        known = rows_at(joint, values, cases, rng)
        flat = known.reshape(-1, known.shape[2])
        matrix = complete(network, flat, exact_sampler(network), rng, progress=False).matrix
        for case, rows in zip(cases.tolist(), matrix.reshape(known.shape), strict=True):
            yield case, rows, weights, False


def _as_numbers(column: Column, position: int, matrix: Array) -> Array:
    matrix[:, position] = column.numbers(matrix[:, position])
    return matrix


def marginal(
    network: Network,
    name: Hashable,
    evidence: Evidence,
    draws: int | None,
    rng: np.random.Generator,
    progress: bool | None,
) -> Factor:
    """A factor whose one input is the number of a case."""
    if name in network.dag.nodes and not network.is_scalar(index := network.index(name)):
        columns = listing(network.nodes[index].columns)
        raise DataError(f"Node {name!r} is vector-valued. Ask for one of its columns: {columns}.")
    position, shared = network.schema.index(name), evidence.shared
    single = len(evidence) == 1 if shared is None else bool(shared[position])
    draws = draws or (DRAWS if single else _ROW_DRAWS if shared is None else _SHARING_ROW_DRAWS)
    most = int(np.clip(draws // 8, _LEAST_TERMS, _MOST_TERMS))
    question = _Question(network, position, network.schema.columns[position], evidence, most, rng)
    column, node = question.column, network.nodes[question.index]
    if (
        len(evidence) > 1
        and not single
        and evidence.observed[:, position].all()
        and np.isnan(network.fixed[position])
    ):
        warn(
            f"Every row gives {column.name!r} itself, so each distribution is that one value. "
            "To predict it from the other columns, drop it from the table.",
            DataWarning,
        )
    by_row = _many_cases if shared is None else _sharing_cases
    found = (_one_case if single else by_row)(question, draws, progress)
    if column.is_spaced and question.leaves_levels:
        spaced = column
        found = (
            (case, _as_numbers(spaced, position, rows), weights, is_poor)
            for case, rows, weights, is_poor in found
        )
        column = replace(column.as_number(), knots=())
        question = replace(question, column=column)
    summarise, answers = question.probabilities if column.levels else question.average, {}
    for case, matrix, weights, exact in found:
        kept = weights > 1e-200
        answers[case] = summarise(case, matrix[kept], weights[kept], exact)
    ordered = [answers[case] for case in range(len(answers))]
    law = (
        LevelTable(np.reshape(cast(list[Array], ordered), (-1, len(column.levels))))
        if column.levels
        else Averaged(node, column, cast(list[Average], ordered))
    )
    return Factor(column.name, Schema((column,)), Schema(()), np.empty((2, 0)), law, node.report)
