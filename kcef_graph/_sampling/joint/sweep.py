"""Likelihood weighting: one pass down the graph that fills the unknown cells and weighs the rest.

Each unknown cell is the quantile of its conditional law at a normal score. So standard normal
scores give draws from the model, and the posterior of the scores is a standard normal times the
weight.
"""

from typing import NamedTuple

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Batch
from kcef_graph._sampling.joint import equations
from kcef_graph._sampling.joint.density import Joint, Term
from kcef_graph._sampling.joint.equations import Barred, Equation
from kcef_graph._sampling.joint.problems import LATENT
from kcef_graph._sampling.joint.scores import Range, scores_of, values_at, vector_at, vector_scores

_ENTRIES_AT_ONCE = 400_000
_PROBES = 64


class Swept(NamedTuple):
    """The values of each problem's particles, and the log-factor of the weight at each place."""

    values: Array
    factors: Array


def allowed_range(joint: Joint, term: Term, particles: int) -> Range:
    """The evidence on an unknown term's cells, for each particle and then each entry."""
    position = int(joint.network.own[term.node][0])
    lower, upper = (np.tile(ends, (particles, 1)) for ends in (term.lower, term.upper))
    if lower.shape[1] > 1:
        return Range(lower, upper, None)
    return Range(lower[:, 0], upper[:, 0], joint.few_values(position))


def _vector_spread(joint: Joint, term: Term) -> Array:
    lower, upper = joint.network.ranges[:, joint.network.own[term.node]]
    return np.array([(lower + upper) / 2, np.maximum(upper - lower, 1e-9) / 5])


class _Pass:
    """The working arrays of a sweep. Each has a row for each particle, as a state has."""

    def __init__(self, joint: Joint, scores: Array, preset: Array | None) -> None:
        self.joint = joint
        self.scores = joint.state(scores)
        self.state = joint.state(np.full(scores.shape, np.nan) if preset is None else preset)
        self.factors = np.zeros((len(self.state), len(joint), joint.depth))
        self.is_dead = np.zeros(self.factors.shape[:2], dtype=bool)

    def _batch(self, term: Term) -> Batch:
        parents = self.joint.gather(term, self.state)
        if self.is_dead.any():  # their values may be no valid parents
            parents[self.is_dead[:, term.problems].ravel()] = np.nan
        return self.joint.law(term).given(parents)

    def _dense(self, term: Term) -> Array:
        """The whole row of each particle and entry."""
        matrix = self.joint.matrix(self.joint.values(self.state))[term.problems]
        return matrix.swapaxes(0, 1).reshape(-1, matrix.shape[2])

    def _add(self, term: Term, logs: Array) -> None:
        logs = np.fmax(logs, -np.inf).reshape(len(self.state), -1)
        firsts = np.flatnonzero(np.diff(term.problems, prepend=-1))
        if len(firsts) < len(term.problems):
            logs = np.add.reduceat(logs, firsts, axis=1)
        self.factors[:, term.problems[firsts], term.places[firsts]] += logs
        if logs.min() == -np.inf:
            self.is_dead[:, term.problems[firsts]] |= logs == -np.inf

    def _drawn(self, term: Term, batch: Batch, allowed: Range) -> tuple[Array, Array]:
        scores, rows = self.joint.own_values(term, self.scores), np.arange(batch.size)
        if scores.ndim > 1:
            return vector_at(batch, allowed, scores, _vector_spread(self.joint, term))
        law = self.joint.law(term)
        if not law.formula or law.breach_rate:
            return values_at(batch, allowed, scores)
        values = batch.quantile(np.full(batch.size, 0.5), rows)
        is_allowed = allowed._replace(codes=None).holds(values)
        listed = self.joint.evidence.among.get(int(self.joint.network.own[term.node][0]))
        if listed is not None:  # 0.1 * 3 must count as 0.3
            is_allowed = (batch.log_table(listed) == 0).any(axis=1)
        return values, np.where(is_allowed, 0.0, -np.inf)

    def _settle(self, term: Term, values: Array, logs: Array) -> None:
        values = values.reshape(len(logs), -1)
        is_alive = logs > -np.inf
        if self.joint.network.policies and is_alive.any():
            values[is_alive] = self.joint.network.act(term.node, values[is_alive])
        self.state[:, term.own] = values.reshape(len(self.state), *term.own.shape)
        self._add(term, logs)

    def fill(self, term: Term) -> None:
        """Draw an unknown term's cells, or weigh those that are preset."""
        batch, allowed = self._batch(term), allowed_range(self.joint, term, len(self.state))
        values = self.joint.own_values(term, self.state)
        is_preset = ~np.isnan(values) if values.ndim == 1 else np.zeros(len(values), dtype=bool)
        logs = np.empty(batch.size)
        if not is_preset.all():
            drawn, logs = self._drawn(term, batch, allowed)
            values[~is_preset] = drawn[~is_preset]
        if (rows := np.flatnonzero(is_preset)).size:
            is_inside = allowed.holds(values)[rows]
            logs[rows] = np.where(is_inside, batch.logpdf(values[rows], rows), -np.inf)
        self._settle(term, values, logs)

    def weigh(self, term: Term) -> None:
        state = self.state
        if self.is_dead.any():
            state = state.copy()
            self.joint.values(state)[self.is_dead.T] = np.nan
        self._add(term, self.joint.log_factors(term, state))

    def run(self, terms: list[Term]) -> None:
        for term in terms:
            if term.kind == LATENT:
                self.fill(term)
            else:
                self.weigh(term)

    def solve(self, term: Term, equation: Equation) -> Array:
        """Fill a term with roots. It gives the problems in which a whole stretch would do."""
        joint, particles = self.joint, len(self.state)
        positions = [joint.network.own[k][0] for k in (equation.unknown, equation.formula)]
        slots = term.problems[:, None] * joint.width + joint.slots[term.rows[:, None], positions]
        scores = self.scores.take(slots, axis=1).reshape(-1, 2)
        rows = np.flatnonzero(~self.is_dead[:, term.problems])
        values, logs = np.full(len(scores), np.nan), np.full(len(scores), -np.inf)
        is_stretch = np.zeros(len(scores), dtype=bool)
        if rows.size:
            batch = joint.law(term).given(joint.gather(term, self.state)[rows])
            values[rows], logs[rows], is_stretch[rows] = equations.solve(
                joint.network,
                equation,
                batch,
                np.arange(len(rows)),
                self._dense(term)[rows],
                scores[rows],
            )
        is_inside = allowed_range(joint, term, particles).holds(values)
        self._settle(term, values, np.where(is_inside, logs, -np.inf))
        return np.asarray(term.problems[is_stretch.reshape(particles, -1).any(axis=0)])

    def require_solved(self, term: Term, was_dead: Array) -> None:
        """Refuse a formula that rejected all of a problem's particles for want of a solution."""
        rows = self._dense(term).reshape(len(self.state), len(term.rows), -1)
        for k in np.flatnonzero(self.is_dead[:, term.problems].all(axis=0)).tolist():
            probes = rows[~was_dead[:, term.problems[k]], k][:_PROBES]
            latent = self.joint.latent[term.rows[k]]
            equations.require_solved(self.joint.network, term.node, latent, probes)

    def result(self) -> Swept:
        return Swept(self.joint.values(self.state), self.factors.swapaxes(0, 1))


class _RowPass(_Pass):
    """A sweep of one problem, in which each row has a weight of its own."""

    def __init__(self, joint: Joint, scores: Array, preset: Array) -> None:
        super().__init__(joint, scores[None], preset[None])
        self.logs = np.zeros((len(self.state), len(joint.evidence)))

    def _add(self, term: Term, logs: Array) -> None:
        self.logs[:, term.rows] += np.fmax(logs, -np.inf).reshape(len(self.state), -1)

    def _settle(self, term: Term, values: Array, logs: Array) -> None:
        values[~(logs > -np.inf)] = np.nan  # they may be no valid parents
        super()._settle(term, values, logs)


def sweep_rows(joint: Joint, terms: list[Term], scores: Array, preset: Array) -> Swept:
    """`sweep` for some terms of one problem, with arrays of shape (particles, width).

    The factors are summed by row. A row that fails leaves the particle's other rows alone.
    """
    work = _RowPass(joint, scores, preset)
    work.run(terms)
    return Swept(work.state[:, : joint.width], work.logs)


def _plain_sweep(joint: Joint, scores: Array, preset: Array | None) -> Swept:
    work = _Pass(joint, scores, preset)
    work.run(joint.terms)
    return work.result()


def _solving_sweep(joint: Joint, scores: Array, unsolved: frozenset[int], barred: Barred) -> Swept:
    """For problems with one pattern of known cells, in which observed formulas are solved."""
    network, row = joint.network, joint.rows[0]
    pattern = joint.evidence.observed[row], joint.latent[row]
    order, found = equations.plan(network, *pattern, unsolved, barred)
    solving = {equation.unknown: equation for equation in found}
    tested = set(joint.entries.node[joint.entries.is_equation].tolist())
    tested -= unsolved | {equation.formula for equation in found}
    work, retries = _Pass(joint, scores, None), []
    for term in sorted(joint.terms, key=lambda term: order.index(term.node)):
        if equation := solving.get(term.node):
            try:
                retries.append((work.solve(term, equation), equation.formula))
            except equations.Unsuited:
                return _solving_sweep(joint, scores, unsolved, barred | {equation[:2]})
            work.is_dead[:, retries[-1][0]] = True
        elif term.kind == LATENT:
            work.fill(term)
        else:
            was_dead = work.is_dead.copy()
            work.weigh(term)
            if term.node in tested:
                work.require_solved(term, was_dead)
    swept = work.result()
    # Where a stretch satisfies a formula, that has a probability, and trying values finds it.
    for problems, formula in retries:
        if problems.size:
            again = _solving_sweep(
                joint.take(problems), scores[problems], unsolved | {formula}, barred
            )
            swept.values[problems], swept.factors[problems] = again
    return swept


def _sweep(joint: Joint, scores: Array, preset: Array | None) -> Swept:
    is_solvable = preset is None and joint.evidence.homes is None and not joint.is_lenient
    if not (is_solvable and joint.has_equation.any()):
        return _plain_sweep(joint, scores, preset)
    patterns = np.hstack([joint.latent[joint.rows], joint.evidence.observed[joint.rows]])
    labels = np.unique(patterns & joint.has_equation[:, None], axis=0, return_inverse=True)[
        1
    ].ravel()
    swept = Swept(np.empty(scores.shape), np.empty((*scores.shape[:2], joint.depth)))
    for label in np.unique(labels):
        problems = np.flatnonzero(labels == label)
        part, own = joint.take(problems), scores[problems]
        if part.has_equation.any():
            found = _solving_sweep(part, own, frozenset(), frozenset())
        else:
            found = _plain_sweep(part, own, None)
        swept.values[problems], swept.factors[problems] = found
    return swept


def sweep(joint: Joint, scores: Array, preset: Array | None = None) -> Swept:
    """Turn scores of shape (problems, particles, width) into weighted particles.

    A slot of `preset` that is not NaN keeps that value, and its factor is the law's density there.
    No formula is then solved.
    """
    size = max(1, _ENTRIES_AT_ONCE // max(len(joint.entries.row), 1))
    parts = [
        _sweep(joint, scores[:, block], None if preset is None else preset[:, block])
        for block in blocks(scores.shape[1], size)
    ]
    values, factors = (np.concatenate(part, axis=1) for part in zip(*parts, strict=True))
    if joint.integrated and (is_alive := factors[0].min(axis=1) > -np.inf).any():
        factors[0, is_alive, -1] += joint.integrated(values[0, is_alive])
    return Swept(values, factors)


def term_scores(joint: Joint, term: Term, state: Array, rng: np.random.Generator) -> Array:
    """The scores that give an unknown term the values that it has, one for each of its batch's."""
    values = joint.own_values(term, state)
    if values.ndim > 1:
        return vector_scores(values, _vector_spread(joint, term))
    allowed = allowed_range(joint, term, len(state))
    return scores_of(joint.batch(term, state), allowed, values, rng.random(len(values)))


def unsweep(joint: Joint, values: Array, rng: np.random.Generator) -> Array:
    """Scores that a sweep would turn into these values. No formula may need solving."""
    state, scores = joint.state(values), joint.state(np.zeros(values.shape))
    for term in joint.terms:
        if term.kind == LATENT:
            found = term_scores(joint, term, state, rng)
            scores[:, term.own] = found.reshape(len(state), *term.own.shape)
    return np.where(joint.is_random[:, None], joint.values(scores), 0.0)
