"""Metropolis within Gibbs: each unknown cell in turn, at a cost that is linear in the graph.

A cell's normal score z moves to ρz + √(1 - ρ²) ε, which keeps the cell's own law (Neal, 1999). So
only its children have a say in the test. With ρ = 0 the proposal is a fresh draw, which crosses
modes and changes discrete values.
"""

from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._numerics.hmc.transition import accept
from kcef_graph._sampling.joint.density import Joint, Term
from kcef_graph._sampling.joint.problems import LATENT
from kcef_graph._sampling.joint.scores import values_at
from kcef_graph._sampling.joint.sweep import allowed_range, term_scores

_INNOVATIONS = np.array([1.0, 1.0, 0.6, 0.3, 0.1])
"""The values of √(1 - ρ²), of which each move takes one at random."""


class _Site(NamedTuple):
    """An unknown term, and the later entries that its cells reach, each with the cell's number."""

    term: Term
    children: list[tuple[Term, Array]]


class Gibbs:
    """It moves the `movable` slots of a joint without unknown vectors, policies or equations."""

    def __init__(self, joint: Joint, movable: Array) -> None:
        self._joint = joint
        readers: dict[int, list[int]] = {}
        for k, term in enumerate(joint.terms):
            for slot in np.unique(term.parents[term.parents < movable.size]).tolist():
                readers.setdefault(slot, []).append(k)
        self._sites = [
            self._site(term.take(movable.take(term.own[:, 0])), readers)
            for term in joint.terms
            if term.kind == LATENT and not self._follows(term) and movable.take(term.own).any()
        ]

    @staticmethod
    def suits(joint: Joint) -> bool:
        network = joint.network
        nodes = np.unique(joint.entries.node[joint.entries.kind == LATENT]).tolist()
        is_plain = all(map(network.is_scalar, nodes)) and not network.policies
        return is_plain and not joint.has_equation.any()

    def _follows(self, term: Term) -> bool:
        return term.kind == LATENT and bool(self._joint.network.nodes[term.node].law.formula)

    def _site(self, term: Term, readers: dict[int, list[int]]) -> _Site:
        """A formula's cell moves with its parents, so its children are reached too."""
        owners = dict(zip(term.own[:, 0].tolist(), range(len(term.own)), strict=True))
        pending = {k for slot in owners for k in readers.get(slot, ())}
        children = []
        while pending:
            child = self._joint.terms[first := min(pending)]
            pending.remove(first)
            slots = np.array(sorted(owners))
            found = slots[slots.searchsorted(child.parents).clip(max=len(slots) - 1)]
            reached = np.where(found == child.parents, found, -1).max(axis=1)
            entries = np.flatnonzero(reached >= 0)
            cells = np.array([owners[slot] for slot in reached[entries].tolist()])
            children.append((child.take(entries), cells))
            if self._follows(child):
                moved = child.own[entries, 0].tolist()
                owners.update(zip(moved, cells.tolist(), strict=True))
                pending |= {k for slot in moved for k in readers.get(slot, ())}
        return _Site(term, children)

    def _children_logs(self, site: _Site, state: Array) -> Array:
        """For each particle and cell, the sum of its children's factors. Formulas are updated."""
        joint, total = self._joint, np.zeros((len(site.term.own), len(state)))
        for child, cells in site.children:
            if self._follows(child):
                batch = joint.law(child).strict.given(joint.gather(child, state))
                values = batch.quantile(np.full(batch.size, 0.5), np.arange(batch.size))
                state[:, child.own[:, 0]] = values.reshape(len(state), -1)
                is_allowed = allowed_range(joint, child, len(state)).holds(values)
                logs = np.where(is_allowed, 0.0, -np.inf).reshape(len(state), -1)
            else:
                logs = joint.log_factors(child, state)
            np.add.at(total, cells, logs.T)
        return total.T

    def _move(self, site: _Site, state: Array, rng: np.random.Generator) -> None:
        joint, term, own = self._joint, site.term, site.term.own[:, 0]
        batch, allowed = joint.batch(term, state), allowed_range(joint, term, len(state))
        scores = term_scores(joint, term, state, rng)
        innovation = rng.choice(_INNOVATIONS, len(scores))
        proposed = np.sqrt(1 - innovation**2) * scores + innovation * rng.standard_normal(
            len(scores)
        )
        values, log_ratio = values_at(batch, allowed, proposed)
        # Listed values are proposed more evenly than their law has them.
        if allowed.codes is None:
            log_ratio = np.zeros(len(values))
        else:
            log_ratio = log_ratio - values_at(batch, allowed, scores)[1]

        shape = len(state), len(own)
        changed = [(own, np.arange(len(own)))]
        changed += [
            (child.own[:, 0], cells) for child, cells in site.children if self._follows(child)
        ]
        before = self._children_logs(site, state)
        old = [state[:, slots] for slots, _ in changed]
        state[:, own] = values.reshape(shape)
        with np.errstate(invalid="ignore"):
            gain = self._children_logs(site, state) - before
        accepted = accept((gain.ravel() + log_ratio).reshape(shape), rng) & ~np.isnan(state[:, own])
        for (slots, cells), kept in zip(changed, old, strict=True):
            state[:, slots] = np.where(accepted[:, cells], state[:, slots], kept)

    def __call__(self, values: Array, sweeps: int, rng: np.random.Generator) -> Array:
        """The values after each movable cell has had so many turns."""
        state = self._joint.state(values)
        for site in self._sites * sweeps:
            self._move(site, state, rng)
        return self._joint.values(state)
