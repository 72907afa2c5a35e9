"""Likelihood weighting: one pass down the graph that fills the unknown cells and weighs the rest.

Each unknown cell is the quantile of its conditional law at a normal score. So standard normal
scores give draws from the model, whatever the columns' kinds, and the posterior of the scores is
a standard normal times the weight.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._laws.protocol import Batch, ScalarBatch
from kcef_graph._laws.vector import VectorBatch
from kcef_graph._sampling.posterior import formulas, quantiles
from kcef_graph._sampling.posterior.evidence import Evidence, few_values, latent_cells
from kcef_graph._sampling.posterior.formulas import Barred, Equation, is_exact
from kcef_graph._sampling.posterior.quantiles import Cells, Drawn

_PROBES = 64


@dataclass(frozen=True, eq=False)
class Cases:
    """Rows of evidence, and the `latent` cells that are to be filled in each.

    Attributes:
        free: The cells that have a score: the latent ones with laws, and observed formulas.
        width: The most free cells in a case.
    """

    network: Network
    evidence: Evidence
    latent: Array
    free: Array
    width: int

    @classmethod
    def of(cls, network: Network, evidence: Evidence, wanted: Array | bool = False) -> "Cases":
        latent = latent_cells(network, evidence, wanted)
        free = latent.copy()
        for index, (own, inputs) in enumerate(zip(network.own, network.inputs, strict=True)):
            if is_exact(network, index):
                free[:, own] = evidence.observed[:, own] & latent[:, inputs].any(axis=1)[:, None]
        return cls(network, evidence, latent, free, max(int(free.sum(axis=1).max(initial=0)), 1))

    def __len__(self) -> int:
        return len(self.latent)

    def take(self, rows: Array | slice) -> "Cases":
        evidence = self.evidence.take(rows)
        return replace(self, evidence=evidence, latent=self.latent[rows], free=self.free[rows])

    @cached_property
    def slots(self) -> Array:
        """Which of a case's scores belongs to each free cell."""
        return np.asarray(np.maximum(np.cumsum(self.free, axis=1) - 1, 0))

    @cached_property
    def used(self) -> Array:
        """Which of the `width` scores each case uses."""
        return np.asarray(np.arange(self.width) < self.free.sum(axis=1)[:, None])

    @cached_property
    def active(self) -> Array:
        """Whether each node of each case is latent, or observed with a latent parent."""
        network, seen = self.network, self.evidence.observed
        return np.column_stack(
            [
                self.latent[:, own].any(axis=1)
                | seen[:, own].all(axis=1) & self.latent[:, inputs].any(axis=1)
                for own, inputs in zip(network.own, network.inputs, strict=True)
            ]
        )

    @cached_property
    def constrained(self) -> Array:
        """Whether each case has evidence on a formula of latent cells."""
        return np.asarray((self.free & ~self.latent).any(axis=1))


class Particles(NamedTuple):
    """Arrays of shape (cases, particles, ...).

    Attributes:
        matrix: The rows, with their latent cells filled.
        factors: Each node's log-factor of the weight.
        proposal: Each latent node's log-density under the sweep, if any cells were preset.
        scores: The scores, with those of preset cells worked out, if that was asked for.
    """

    matrix: Array
    factors: Array
    proposal: Array
    scores: Array


@dataclass(frozen=True, eq=False)
class _Pass:
    """A sweep's working arrays, with one row for each particle, and the case that it is of."""

    cases: Cases
    origin: Array
    particles: Particles
    flatten: bool
    densities: bool
    inverting: bool

    def _batches(self, index: int, chosen: Array) -> Iterator[tuple[Array, Batch, Array]]:
        """Blocks of the chosen rows; neighbours with equal parents share the parents' work."""
        network, matrix = self.cases.network, self.particles.matrix
        # Values at atoms go apart, since they need none of the work of the law around them.
        position = network.own[index][0]
        at_atom = network.has_mass(position, matrix[chosen, position])
        for part in filter(len, (chosen[at_atom], chosen[~at_atom])):
            for block in blocks(len(part), BLOCK_ROWS):
                parents = matrix[np.ix_(part[block], network.inputs[index])]
                new = np.r_[True, (parents[1:] != parents[:-1]).any(axis=1)]
                yield part[block], network.nodes[index].batch(parents[new]), np.cumsum(new) - 1

    def _draw(self, index: int, batch: Batch, rows: Array, some: Array) -> Drawn:
        network, evidence, own = (
            self.cases.network,
            self.cases.evidence,
            self.cases.network.own[index],
        )
        at, (matrix, _, _, scores) = np.ix_(self.origin[some], own), self.particles
        slots = some[:, None], self.cases.slots[at]
        columns = evidence.lower[at], evidence.upper[at], scores[slots], matrix[np.ix_(some, own)]
        if isinstance(batch, VectorBatch):
            return quantiles.vector(batch, Cells(rows, *columns))
        cells, batch = Cells(rows, *(part[:, 0] for part in columns)), cast(ScalarBatch, batch)
        if is_exact(network, index):
            values = batch.ppf(np.full(len(rows), 0.5), rows)
            allowed = (values >= cells.lower) & (values <= cells.upper)
            if own[0] in evidence.among:
                allowed = np.any(
                    [batch.logpdf(0 * values + code, rows) == 0 for code in evidence.among[own[0]]],
                    axis=0,
                )
            return Drawn(values, np.where(allowed, 0.0, -np.inf), None)
        if (codes := few_values(network, evidence, own[0])) is not None:
            if self.inverting:
                scores[slots] = quantiles.listed_scores(batch, cells, codes)[:, None]
            return quantiles.listed(batch, cells, codes, self.flatten)
        if self.inverting:
            scores[slots] = quantiles.ordered_scores(batch, cells)[:, None]
        return quantiles.ordered(batch, cells, self.densities)

    def _solve(
        self, equation: Equation, batch: Batch, rows: Array, some: Array
    ) -> tuple[Drawn, Array]:
        network, evidence, origin = self.cases.network, self.cases.evidence, self.origin[some]
        own = [network.own[index][0] for index in (equation.unknown, equation.formula)]
        scores = self.particles.scores[some[:, None], self.cases.slots[np.ix_(origin, own)]]
        known = self.particles.matrix[some]
        values, factor, stretch = formulas.solve(
            network, equation, cast(ScalarBatch, batch), rows, known, scores
        )
        allowed = (values >= evidence.lower[origin, own[0]]) & (
            values <= evidence.upper[origin, own[0]]
        )
        allowed &= np.isin(values, evidence.among.get(own[0], values))
        return Drawn(values, np.where(allowed, factor, -np.inf), None), origin[stretch]

    def _fill(self, index: int, chosen: Array, equation: Equation | None) -> Iterator[Array]:
        """Weigh or draw one node, and yield the cases in which a stretch satisfies the equation."""
        network, (matrix, factors, proposal, _) = self.cases.network, self.particles
        own = network.own[index]
        latent = self.cases.latent[:, own].any(axis=1)[self.origin]
        for some, batch, rows in self._batches(index, chosen):
            if (seen := ~latent[some]).any():
                values = network.values(index, matrix[some[seen]])
                factors[some[seen], index] = batch.logpdf(values, rows[seen])
                some, rows = some[~seen], rows[~seen]
            if not some.size:
                continue
            if equation:
                drawn, stretched = self._solve(equation, batch, rows, some)
                factors[some[~(drawn.factor > -np.inf)], equation.formula] = -np.inf
                yield stretched
            else:
                drawn = self._draw(index, batch, rows, some)
            factors[some, index] = drawn.factor
            if drawn.proposal is not None:
                proposal[some, index] = drawn.proposal
                factors[some[~(drawn.proposal > -np.inf)], index] = -np.inf
            matrix[np.ix_(some, own)] = network.act(index, drawn.values.reshape(len(some), -1))

    def _require_solved(self, formula: int, chosen: Array) -> None:
        cases, origin, (matrix, factors, _, _) = self.cases, self.origin[chosen], self.particles
        for case in np.setdiff1d(origin, origin[factors[chosen, formula] > -np.inf]):
            rows = matrix[chosen[origin == case][:_PROBES]]
            formulas.require_solved(cases.network, formula, cases.latent[case], rows)

    def _again(self, group: Array, unsolved: frozenset[int], barred: Barred) -> None:
        rows, (matrix, factors, _, _) = group[self.origin], self.particles
        matrix[rows], factors[rows] = self.cases.evidence.known[self.origin[rows]], 0.0
        self.run(group, unsolved, barred)

    def run(self, group: Array, unsolved: frozenset[int], barred: Barred = frozenset()) -> None:
        """Fill the particles of the cases in `group`, which share a pattern about formulas."""
        cases, network, first = self.cases, self.cases.network, np.argmax(group)
        order, equations, tested = list(range(len(network.nodes))), list[Equation](), set[int]()
        if cases.constrained[first]:
            observed, latent = cases.evidence.observed[first], cases.latent[first]
            order, equations = formulas.plan(network, observed, latent, unsolved, barred)
            tested = set(network.owner[cases.free[first] & ~latent].tolist())
            tested -= unsolved | {equation.formula for equation in equations}
        # A particle without weight goes no further: its values may be no valid parents.
        alive, solving = group[self.origin], {e.unknown: e for e in equations}
        for index in order:
            chosen = np.flatnonzero(alive & cases.active[self.origin, index])
            try:
                stretched = list(self._fill(index, chosen, solving.get(index)))
            except formulas.Unsuited:
                return self._again(group, unsolved, barred | {solving[index][:2]})
            if any(map(len, stretched)):
                # Where a stretch satisfies a formula, that has a probability: just try values.
                again = np.isin(np.arange(len(cases)), np.concatenate(stretched))
                self._again(again, unsolved | {solving[index].formula}, barred)
                group, alive = group & ~again, alive & ~again[self.origin]
            if index in tested:
                self._require_solved(index, chosen)
            alive &= self.particles.factors[:, index] > -np.inf


def sweep(
    cases: Cases,
    scores: Array,
    preset: Array | None = None,
    *,
    flatten: bool = True,
    inverting: bool = False,
) -> Particles:
    """Turn scores of shape (cases, particles, width) into weighted particles.

    Cells of `preset` that are not NaN take the place of quantiles, and no formula is then solved.
    A node whose value and parents are all observed is alike in all particles, and has no factor.
    """
    size, count, _ = scores.shape
    origin, network = np.repeat(np.arange(size), count), cases.network
    matrix = cases.evidence.known[origin]
    if preset is not None:
        matrix = np.where(cases.latent[origin], preset.reshape(matrix.shape), matrix)
    factors, flat = (
        np.zeros((len(origin), len(network.nodes))),
        scores.reshape(len(origin), -1).copy(),
    )
    particles = Particles(np.asfortranarray(matrix), factors, np.zeros(factors.shape), flat)
    work = _Pass(cases, origin, particles, flatten, preset is not None, inverting)
    unsolved = frozenset(range(len(network.nodes) * (preset is not None)))
    patterns = np.hstack([cases.latent, cases.evidence.observed]) & cases.constrained[:, None]
    labels = (
        np.unique(patterns, axis=0, return_inverse=True)[1].ravel()
        if patterns.any()
        else np.zeros(size)
    )
    for label in np.unique(labels):
        work.run(labels == label, unsolved)
    factors[np.isnan(factors)] = -np.inf
    return Particles(*(part.reshape(size, count, *part.shape[1:]) for part in particles))
