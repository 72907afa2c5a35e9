"""`Joint`: the log-density of a graph's unknown cells given the others, and its gradient.

Every sampler and bridge stands on it. It holds many problems side by side. Each has `width` slots
for its unknown cells, so values have the shape (problems, particles, width).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._laws.protocol import Batch, ConditionalLaw, just_under
from kcef_graph._numerics.hashes import row_hashes
from kcef_graph._sampling.joint.evidence import Evidence, few_values, latent_cells
from kcef_graph._sampling.joint.problems import (
    LATENT,
    OBSERVED,
    RANGED,
    Entries,
    find_entries,
    ranks_within,
)


class Term(NamedTuple):
    """The entries of one node and one kind, which its law takes in one call.

    `parents` and `own` have a row for each entry, of positions in a state: see `Joint.state`.
    """

    node: int
    kind: int
    problems: Array
    places: Array
    rows: Array
    parents: Array
    own: Array
    lower: Array
    upper: Array

    def take(self, entries: Array) -> "Term":
        return Term(self.node, self.kind, *(field[entries] for field in self[2:]))


class _Layout(NamedTuple):
    """The terms with parents first, the known codes that they read, and each slot's flat cell."""

    terms: list[Term]
    known: Array
    cells: Array


def _number_slots(network: Network, evidence: Evidence, latent: Array, entries: Entries) -> Array:
    """Each unknown cell's slot in its problem, and -1 for other cells.

    An equation gets a slot too, for where within its last digit the formula's value lies.
    """
    owners = np.flatnonzero((entries.kind == LATENT) | entries.is_equation)
    counts = np.bincount(network.owner, minlength=len(network.nodes))[entries.node[owners]]
    owners = owners.repeat(counts)
    firsts = np.cumsum([0, *map(len, network.own)])[entries.node[owners]]
    columns = np.concatenate(network.own)[firsts + ranks_within(owners)]
    has_slot = latent[entries.row[owners], columns] | entries.is_equation[owners]
    owners, columns = owners[has_slot], columns[has_slot]
    slots = np.full(latent.shape, -1, dtype=np.int32)
    slots[entries.row[owners], columns] = ranks_within(entries.problem[owners])
    return slots


@dataclass(frozen=True, eq=False)
class Joint:
    """The factors of a network that some evidence leaves open.

    Attributes:
        latent: Whether each cell of the evidence is unknown and needs a value.
        slots: Each such cell's slot.
        rows: The first row of each problem.
        widths: How many slots each problem uses.
        depth: The most nodes that a problem has.
        is_lenient: Whether found rules may be broken. They hold until the evidence shows otherwise.
        integrated: The log-likelihood of rows that are left out, at values of a single problem. A
            sweep adds it to the last factor.
    """

    network: Network
    evidence: Evidence
    latent: Array
    slots: Array
    entries: Entries
    rows: Array
    widths: Array
    width: int
    depth: int
    is_lenient: bool = False
    integrated: Callable[[Array], Array] | None = None

    @classmethod
    def of(
        cls,
        network: Network,
        evidence: Evidence,
        wanted: Array | bool = False,
        separate: bool = False,
    ) -> "Joint":
        """Over the cells that bear on the evidence, and those `wanted`. See `find_entries`."""
        latent = latent_cells(network, evidence, wanted)
        entries, rows = find_entries(network, evidence, latent, separate)
        slots = _number_slots(network, evidence, latent, entries)
        widths = np.zeros(len(rows), dtype=np.intp)
        for index in np.unique(entries.node).tolist():
            own = entries.take(entries.node == index)
            last = slots[own.row[:, None], network.own[index]].max(axis=1)
            np.maximum.at(widths, own.problem, last + 1)
        return cls(network, evidence, latent, slots, entries, rows, widths, 0, 0).trimmed()

    def __len__(self) -> int:
        return len(self.rows)

    def trimmed(self) -> "Joint":
        """With no more slots and places than its problems need."""
        width, depth = self.widths.max(initial=1), self.entries.place.max(initial=0) + 1
        return replace(self, width=int(width), depth=int(depth))

    @cached_property
    def _starts(self) -> Array:
        return np.asarray(self.entries.problem.searchsorted(np.arange(len(self) + 1)))

    @property
    def sizes(self) -> Array:
        """How many entries each problem has."""
        return np.diff(self._starts)

    def take(self, problems: Array) -> "Joint":
        """Some problems, in this order. One may come several times."""
        owners = np.arange(len(problems)).repeat(self.sizes[problems])
        chosen = self._starts[problems][owners] + ranks_within(owners)
        entries = self.entries.take(chosen)._replace(problem=owners)
        return replace(
            self, entries=entries, rows=self.rows[problems], widths=self.widths[problems]
        )

    @cached_property
    def _layout(self) -> _Layout:
        network, evidence, entries = self.network, self.evidence, self.entries
        key = 3 * entries.node + entries.kind
        order = np.argsort(key, kind="stable")
        slot_cells = np.full(len(self) * self.width, -1)
        terms, known, size = [], [np.empty(0)], len(slot_cells)
        for chosen in np.split(order, np.flatnonzero(np.diff(key[order])) + 1) if len(key) else ():
            own = entries.take(chosen)
            index, count = int(own.node[0]), len(network.inputs[own.node[0]])
            cells = evidence.cells(own.row, np.r_[network.inputs[index], network.own[index]])
            slots, is_latent = self.slots.take(cells), self.latent.take(cells)
            places = own.problem[:, None] * self.width + slots
            has_slot = slots[:, count:] >= 0
            slot_cells[places[:, count:][has_slot]] = cells[:, count:][has_slot]
            known.append(evidence.lower.take(cells[~is_latent]))
            places[~is_latent] = size + np.arange(len(known[-1]))
            size += len(known[-1])
            ends = (side.take(cells[:, count:]) for side in (evidence.lower, evidence.upper))
            family = places[:, :count], places[:, count:]
            terms.append(
                Term(index, int(own.kind[0]), own.problem, own.place, own.row, *family, *ends)
            )
        return _Layout(terms, np.concatenate(known), slot_cells.reshape(len(self), self.width))

    @property
    def terms(self) -> list[Term]:
        return self._layout.terms

    @property
    def cells(self) -> Array:
        """The flat position of each slot's cell in the evidence, or -1; as (problems, width)."""
        return self._layout.cells

    @cached_property
    def columns(self) -> Array:
        """Each slot's column. It means nothing for a slot that is not in use."""
        return np.asarray(self.cells % self.latent.shape[1])

    @cached_property
    def has_value(self) -> Array:
        """Whether each slot holds an unknown cell."""
        return np.asarray((self.cells >= 0) & self.latent.take(self.cells))

    @cached_property
    def is_random(self) -> Array:
        """Whether each slot is left to chance, and not to a formula."""
        laws = [node.law for node in self.network.nodes]
        follows = np.array([bool(law.formula) and not law.breach_rate for law in laws])
        is_computed = follows[self.network.owner[self.columns]] & self.has_value
        return np.asarray((self.cells >= 0) & ~is_computed)

    @cached_property
    def has_equation(self) -> Array:
        """Whether each problem has evidence on a formula of its unknown cells."""
        return np.bincount(self.entries.problem, self.entries.is_equation, len(self)) > 0

    @cached_property
    def fingerprints(self) -> Array:
        """A hash of each problem's entries and known cells, which equal problems share."""
        known = self.state(np.zeros((len(self), 1, self.width)))[0]
        hashes = np.zeros(len(self), np.uint64)
        for term in self.terms:
            slots = np.where(term.parents < len(self) * self.width, term.parents % self.width, -1)
            labels = np.full((len(slots), 2), (term.node, term.kind))
            facts = np.hstack([labels, slots, known[term.parents], term.lower, term.upper])
            np.add.at(hashes, term.problems, row_hashes(facts))
        return hashes

    def few_values(self, position: int) -> Array | None:
        return few_values(self.network, self.evidence, position)

    @cached_property
    def value_counts(self) -> Array:
        """How many values each slot may take: 1 if it is no random cell, and infinite for many."""
        counts, is_counted = np.ones(self.cells.shape), self.is_random & self.has_value
        for position in np.unique(self.columns[is_counted]).tolist():
            codes = self.few_values(position)
            # A function in `do` may be random, and then its values cannot be listed.
            is_acted_on = self.network.owner[position] in dict(self.network.policies)
            count = np.inf if codes is None or is_acted_on else len(codes)
            counts[is_counted & (self.columns == position)] = count
        return counts

    # A state has a row for each particle: the slots of every problem, and then the known codes.

    def state(self, values: Array) -> Array:
        known, count = self._layout.known, len(self) * self.width
        state = np.empty((values.shape[1], count + len(known)))
        state[:, :count] = values.swapaxes(0, 1).reshape(len(state), count)
        state[:, count:] = known
        return state

    def values(self, state: Array) -> Array:
        """The inverse of `state`."""
        slots = state[:, : len(self) * self.width]
        return slots.reshape(len(state), len(self), self.width).swapaxes(0, 1)

    def matrix(self, values: Array) -> Array:
        """The first row of each problem for each particle, with NaN in the cells that it lacks."""
        matrix = self.evidence.take(self.rows).known[:, None].repeat(values.shape[1], axis=1)
        in_row = self.has_value & (self.cells // self.latent.shape[1] == self.rows[:, None])
        problems, slots = np.nonzero(in_row)
        matrix[problems, :, self.columns[in_row]] = values[problems, :, slots]
        return matrix

    def law(self, term: Term) -> ConditionalLaw:
        law = self.network.nodes[term.node].reading
        is_free = self.is_lenient or (term.kind == LATENT and not self.has_equation.any())
        return law if is_free else law.strict

    def gather(self, term: Term, state: Array) -> Array:
        """The node's parents in its own codes, for each particle and then each entry."""
        shape = len(state) * len(term.rows), term.parents.shape[1]
        return self.network.read(term.node, state.take(term.parents, axis=1).reshape(shape))

    def batch(self, term: Term, state: Array) -> Batch:
        return self.law(term).given(self.gather(term, state))

    @staticmethod
    def own_values(term: Term, state: Array) -> Array:
        """The node's values as its batch takes them."""
        values = state.take(term.own, axis=1)
        return values.ravel() if term.own.shape[1] == 1 else values.reshape(-1, term.own.shape[1])

    @staticmethod
    def own_range(term: Term, particles: int) -> tuple[Array, Array]:
        """A ranged term's ends, as `Batch.log_mass` takes them."""
        return np.tile(just_under(term.lower[:, 0]), particles), np.tile(
            term.upper[:, 0], particles
        )

    def log_factors(self, term: Term, state: Array) -> Array:
        """Of shape (particles, entries). It is NaN where a parent is."""
        batch = self.batch(term, state)
        rows = np.arange(batch.size)
        if term.kind == RANGED:
            logs = batch.log_mass(*self.own_range(term, len(state)), rows)
        else:
            logs = batch.logpdf(self.own_values(term, state), rows)
        return logs.reshape(len(state), len(term.rows))

    # The density of a single problem, at points of shape (particles, width).

    @cached_property
    def _formulas(self) -> list[Term]:
        nodes = self.network.nodes
        return [term for term in self.terms if term.kind == LATENT and nodes[term.node].law.formula]

    @cached_property
    def _weighed(self) -> list[Term]:
        formulas = {term.node for term in self._formulas}
        return [term for term in self.terms if term.kind != LATENT or term.node not in formulas]

    @cached_property
    def limits(self) -> Array:
        """The ends of each slot's range of evidence, as (2, width)."""
        ends = [side.take(self.cells[0]) for side in (self.evidence.lower, self.evidence.upper)]
        return np.where(self.has_value[0], ends, [[-np.inf], [np.inf]])

    def completed(self, points: Array) -> Array:
        """The state in which each formula's slot follows from the others."""
        state = self.state(points[None])
        for term in self._formulas:
            law = self.network.nodes[term.node].reading.strict
            with np.errstate(all="ignore"):
                batch = law.given(self.gather(term, state))
            values = batch.quantile(np.full(batch.size, 0.5), np.arange(batch.size))
            state[:, term.own[:, 0]] = values.reshape(len(state), -1)
        return state

    def _is_allowed(self, state: Array) -> Array:
        points, (lower, upper) = state[:, : self.width], self.limits
        is_allowed = (points >= lower) & (points <= upper)
        for position, codes in self.evidence.among.items():
            listed = self.has_value[0] & (self.columns[0] == position)
            is_allowed[:, listed] &= np.isin(points[:, listed], codes)
        return np.asarray(is_allowed.all(axis=1, where=self.has_value[0]))

    def log_density(self, points: Array) -> Array:
        """The sum of the entries. It is -inf, and never NaN, where a point is impossible."""
        state = self.completed(points)
        logs = np.where(self._is_allowed(state), 0.0, -np.inf)
        if logs.min(initial=0.0) < 0:
            state[logs < 0, : self.width] = np.nan  # a user's function need not hold there
        factors = [self.log_factors(term, state) for term in self._weighed]
        return np.fmax(np.hstack([logs[:, None], *factors]).sum(axis=1), -np.inf)

    def _differentiate(self, term: Term, state: Array) -> tuple[Array, Array]:
        """The term's logs, and for each a row of derivatives in its parents and its own cells."""
        batch = self.batch(term, state)
        rows, count = np.arange(batch.size), term.parents.shape[1]
        slopes = np.zeros((batch.size, count + term.own.shape[1]))
        if term.kind == RANGED:
            logs, _, d_x = batch.mass_and_gradient(*self.own_range(term, len(state)), rows)
        elif term.kind == OBSERVED:
            logs, d_x = batch.parent_gradient(self.own_values(term, state), rows)
        else:
            logs, d_y, d_x = batch.value_and_gradient(self.own_values(term, state), rows)
            slopes[:, count:] = d_y.reshape(batch.size, -1)
        slopes[:, :count] = d_x
        self._scatter(term, state, slopes)
        return logs.reshape(len(state), -1), slopes.reshape(len(state), -1)

    def _scatter(self, term: Term, state: Array, slopes: Array) -> None:
        """Turn derivatives in a node's own codes for its parents into those in the model's."""
        for k, reader in enumerate(self.network.readers[term.node]):
            if not reader.is_plain:
                slopes[:, k] = reader.scatter(state[:, term.parents[:, k]].ravel(), slopes[:, k])

    @cached_property
    def _targets(self) -> Array:
        """For the slopes of all weighed terms, the slot of each; `width` stands for known cells."""
        cells = [np.hstack([term.parents, term.own]).ravel() for term in self._weighed]
        return np.asarray(np.minimum(np.concatenate([np.empty(0, np.intp), *cells]), self.width))

    def _sum_by_slot(self, slopes: Array, targets: Array) -> Array:
        size = self.width + 1
        flat = (size * np.arange(len(slopes))[:, None] + targets).ravel()
        return np.bincount(flat, slopes.ravel(), size * len(slopes)).reshape(-1, size)[:, :-1]

    def _pull_through(self, term: Term, state: Array, gradient: Array) -> None:
        """Hand a formula's share of the gradient on to its parents."""
        node, parents = self.network.nodes[term.node], self.gather(term, state)
        slopes = node.formula_slopes(parents) * gradient[:, term.own[:, 0]].reshape(-1, 1)
        self._scatter(term, state, slopes)
        targets = np.minimum(term.parents.ravel(), self.width)
        gradient += self._sum_by_slot(slopes.reshape(len(state), -1), targets)
        gradient[:, term.own[:, 0]] = 0.0

    def value_and_gradient(self, points: Array) -> tuple[Array, Array]:
        """`log_density` and its gradient, which is 0 where a point is impossible."""
        state = self.completed(points)
        logs = np.where(self._is_allowed(state), 0.0, -np.inf)
        if logs.min(initial=0.0) < 0:
            state[logs < 0, : self.width] = np.nan
        factors, slopes = zip(*(self._differentiate(t, state) for t in self._weighed), strict=True)
        logs = np.fmax(logs + np.hstack(factors).sum(axis=1), -np.inf)
        gradient = self._sum_by_slot(np.hstack(slopes), self._targets)
        for term in reversed(self._formulas):
            self._pull_through(term, state, gradient)
        return logs, np.where(np.isfinite(gradient) & (logs > -np.inf)[:, None], gradient, 0.0)


def observed_factors(network: Network, evidence: Evidence) -> Array:
    """What no `Joint` holds: each node's log-density where its cell and parents are observed,
    and 0 elsewhere. The shape is (rows, nodes)."""
    factors = np.zeros((len(network.nodes), len(evidence))).T
    known, observed = np.asfortranarray(evidence.known), np.asfortranarray(evidence.observed)
    for index, (own, inputs) in enumerate(zip(network.own, network.inputs, strict=True)):
        has_parents = observed[:, inputs].all(axis=1)
        rows = has_parents & observed[:, own].all(axis=1)
        if rows.any():
            factors[rows, index] = network.node_logpdf(index, known if rows.all() else known[rows])
    return factors
