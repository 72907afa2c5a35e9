"""The rows of a joint whose unknowns are partly shared. Given those, the rows are independent.

So the likelihood of the shared cells is a product of small integrals, one over each row's own
unknown cells. A row with few combinations of values is summed. Any other takes a randomly shifted
lattice in the cells' normal scores (Cranley and Patterson, 1976), whose mean is unbiased.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._sampling.joint.density import Joint, Term
from kcef_graph._sampling.joint.problems import ranks_within
from kcef_graph._sampling.joint.sweep import sweep_rows, unsweep
from kcef_graph._sampling.weights import log_sum

_MOST_COMBINATIONS = 64
_LATTICE_POINTS = 13
_LATTICE_GENERATOR = np.array([1, 5, 3, 2, 4, 6])
"""In two dimensions this is the Fibonacci lattice."""
_MOST_LATTICES = 100
_CELLS_AT_ONCE = 200_000


class Rows:
    """Values have the shape (particles, width), as the joint's density takes them.

    Attributes:
        is_own: Whether each slot belongs to one row alone.
        is_open: Whether each row has such a slot.
        is_summed: Whether each row's integral is exact.
    """

    def __init__(self, joint: Joint) -> None:
        assert joint.evidence.shared is not None
        self.joint = joint
        self._shared = joint.evidence.shared
        self._count = len(joint.evidence)
        self.is_own = joint.has_value[0] & ~self._shared[joint.columns[0]]
        self._slot_rows = np.where(self.is_own, joint.cells[0] // len(self._shared), 0)
        self.is_open = np.bincount(self._slot_rows, self.is_own, self._count) > 0
        self._sizes = np.where(self.is_own, joint.value_counts[0], 1.0)
        self._powers = np.bincount(self._slot_rows, np.log2(self._sizes), self._count)
        self.is_summed = self._powers <= np.log2(_MOST_COMBINATIONS)

    def _is_shared(self, term: Term) -> bool:
        return bool(self._shared[self.joint.network.own[term.node][0]])

    @property
    def shared_terms(self) -> list[Term]:
        return list(filter(self._is_shared, self.joint.terms))

    def terms(self, rows: Array) -> list[Term]:
        """The factors that belong to the rows that this marks."""
        terms = (term for term in self.joint.terms if not self._is_shared(term))
        return [term.take(rows[term.rows]) for term in terms if rows[term.rows].any()]

    @cached_property
    def part(self) -> Joint:
        """The joint of the shared cells with the rows that have no unknowns of their own."""
        joint, evidence = self.joint, self.joint.evidence
        is_dropped = self.is_open[:, None] & ~self._shared
        lower = np.where(is_dropped, -np.inf, evidence.lower)
        upper = np.where(is_dropped, np.inf, evidence.upper)
        closed = replace(evidence, lower=lower, upper=upper)
        return Joint.of(joint.network, closed, joint.latent & self._shared)

    @cached_property
    def shared_slots(self) -> Array:
        """Where the slots of `part` are among the joint's."""
        return np.asarray(self.joint.slots.take(self.part.cells[0]))

    def widened(self, shared: Array) -> Array:
        """Values of `part` as values of the joint, with NaN in the rows' own slots."""
        values = np.full((len(shared), self.joint.width), np.nan)
        values[:, self.shared_slots] = shared
        return values

    @cached_property
    def _ranks(self) -> Array:
        """Each random slot's rank among those of its row."""
        slots = np.flatnonzero(self.is_own & self.joint.is_random[0])
        slots = slots[np.argsort(self._slot_rows[slots], kind="stable")]
        ranks = np.full(self.joint.width, -1)
        ranks[slots] = ranks_within(self._slot_rows[slots])
        return ranks

    @cached_property
    def _rule(self) -> tuple[Array, Array]:
        """For each point of the rule, the values of the summed slots and each row's log-weight."""
        counts = np.where(self.is_summed, np.round(2 ** self._powers.clip(max=60)), _LATTICE_POINTS)
        points = np.arange(int(counts.max()))[:, None]
        weights = np.where(self.is_summed, 0.0, -np.log(_LATTICE_POINTS))
        preset = np.full((len(points), self.joint.width), np.nan)
        strides = np.ones(self._count, np.intp)
        is_listed = (self._ranks >= 0) & self.is_summed[self._slot_rows]
        for position in np.unique(self.joint.columns[0, is_listed]).tolist():
            slots = np.flatnonzero(is_listed & (self.joint.columns[0] == position))
            codes, rows = np.asarray(self.joint.few_values(position)), self._slot_rows[slots]
            preset[:, slots] = codes[points // strides[rows] % len(codes)]
            strides[rows] *= len(codes)
        return preset, np.where(points < counts, weights, -np.inf)

    @cached_property
    def _open_terms(self) -> list[Term]:
        return self.terms(self.is_open)

    def _candidates(self, shared: Array, shifts: Array) -> tuple[Array, Array]:
        """Values at each point of the rule, and each row's log-weight there.

        The shapes are (particles, points, width) and (particles, points, rows).
        """
        listed, weights = self._rule
        steps = _LATTICE_GENERATOR.take(self._ranks, mode="wrap") / _LATTICE_POINTS
        uniform = (shifts[:, None] + np.arange(len(listed))[:, None] * steps) % 1
        scores = special.ndtri(uniform.clip(1e-300, 1 - 1e-16))
        preset = np.where(self.is_own, listed, self.widened(shared)[:, None])
        flat = (array.reshape(-1, self.joint.width) for array in (scores, preset))
        values, logs = sweep_rows(self.joint, self._open_terms, *flat)
        return values.reshape(preset.shape), logs.reshape(len(shared), *weights.shape) + weights

    def _blocks(self, count: int) -> list[slice]:
        cells = len(self._rule[0]) * len(self.joint.entries.row)
        return list(blocks(count, max(1, _CELLS_AT_ONCE // cells)))

    def log_integrals(self, shared: Array, shifts: Array) -> Array:
        """Each open row's log-likelihood at these values of `part`, and 0 for the other rows.

        `shifts` has a uniform number for each slot, which is the lattice's first point.
        """
        shifts = np.broadcast_to(shifts, (len(shared), self.joint.width))
        parts = (self._candidates(shared[k], shifts[k])[1] for k in self._blocks(len(shared)))
        return np.concatenate([log_sum(logs, axis=1) for logs in parts])

    def _log_likelihood(self, shifts: Array, shared: Array) -> Array:
        return np.asarray(self.log_integrals(shared, shifts).sum(axis=1))

    def marginal(self, rng: np.random.Generator) -> Joint:
        """`part`, weighed by the open rows too. It is exact if all of those are summed."""
        if not self.is_open.any():
            return self.joint
        shifts = rng.random(self.joint.width)
        return replace(self.part, integrated=partial(self._log_likelihood, shifts))

    def shifts_through(self, values: Array, rng: np.random.Generator) -> Array:
        """The shifts of lattices that pass through these values."""
        if self.is_summed.all():
            return np.full(values.shape, 0.5)
        return np.asarray(special.ndtr(unsweep(self.joint, values[None], rng)[0]))

    def drawn(self, shared: Array, shifts: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Values in which each row has picked a point by its weight, and the log-likelihood.

        A row that has no weight gets NaN.
        """
        picked, totals = np.empty((len(shared), self.joint.width)), np.empty(len(shared))
        for block in self._blocks(len(shared)):
            values, logs = self._candidates(shared[block], shifts[block])
            picks = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)[:, None, self._slot_rows]
            integrals = log_sum(logs, axis=1)
            is_lost = (integrals == -np.inf)[:, self._slot_rows] & self.is_own
            picked[block] = np.where(is_lost, np.nan, np.take_along_axis(values, picks, 1)[:, 0])
            totals[block] = integrals.sum(axis=1)
        return picked, totals

    def completed(self, shared: Array, rng: np.random.Generator) -> Array:
        """Values of the joint, in which a summed row has a draw from its exact posterior.

        A row whose lattice misses its support tries others.
        """
        values = self.widened(shared)
        for _ in range(_MOST_LATTICES):
            is_lost = np.isnan(values).any(axis=1)
            if not is_lost.any():
                break
            shifts = rng.random((is_lost.sum(), self.joint.width))
            found = self.drawn(shared[is_lost], shifts, rng)[0]
            values[is_lost] = np.where(np.isnan(values[is_lost]), found, values[is_lost])
        return values
