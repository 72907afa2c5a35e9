"""Weighted completions of many problems, each of which can afford only a few particles."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.problems import LATENT
from kcef_graph._sampling.posterior.guide import Guide
from kcef_graph._sampling.posterior.importance import (
    Particles,
    Proposal,
    Uniforms,
    adapt,
    from_prior,
)
from kcef_graph._sampling.posterior.summation import combinations, summed

TOO_FEW = 2.0
"""Under this many effective particles, a problem has not been solved at all."""

ADAPTED_WIDTH = 24
"""A few hundred particles cannot adapt a proposal for more unknowns than this."""

_ENTRIES_AT_ONCE = 300_000
_LIGHT_EVIDENCE = 3
"""With so few known cells among many unknown ones, draws from the prior are the best proposal."""
_POOLED_SHARE = 0.3
"""A last, fresh draw takes this share from all earlier proposals."""
_UNGUIDED = (128, 128, 256, 256, 256, 512, 512, 512)

Completed = Iterator[tuple[Array, Particles]]
"""The numbers of some problems and their particles, until every problem has come once."""


class Effort(NamedTuple):
    """A problem gets the first of these `counts` of particles, and the next until `enough` count.

    Attributes:
        is_guided: Without the model's guide, a result does not depend on the model's other columns.
        is_unbiased: Whether an adapted proposal draws afresh. The particles that it was fitted to
            have too little weight under it, which matters to the evidence but hardly to a draw.
    """

    counts: tuple[int, ...]
    enough: float
    is_guided: bool
    is_unbiased: bool = False

    def times(self, factor: int) -> "Effort":
        counts = tuple(factor * count for count in self.counts)
        return self._replace(counts=counts, enough=factor * self.enough)


def _chunks(joint: Joint, problems: Array, particles: int) -> Iterator[tuple[Array, Joint]]:
    """Problems of like width go together, which keeps the arrays small. Then those of like nodes
    do, which keeps the terms few."""
    first_nodes = np.append(joint.entries.node, 0)[np.cumsum(joint.sizes) - joint.sizes]
    classes = np.ceil(np.log2(np.maximum(joint.widths, 1)) / 2)
    for own in np.unique(classes[problems]):
        chosen = problems[classes[problems] == own]
        chosen = chosen[np.argsort(first_nodes[chosen], kind="stable")]
        loads = np.cumsum(joint.sizes[chosen] + 1) * particles // _ENTRIES_AT_ONCE
        for part in np.split(chosen, np.flatnonzero(np.diff(loads)) + 1):
            yield part, joint.take(part).trimmed()


def _adapted(proposal: Proposal[Any], effort: Effort, uniforms: Uniforms) -> Completed:
    for numbers, pooled, found in adapt(proposal, effort.counts, effort.enough, uniforms):
        if (
            effort.is_unbiased
            and found.count > effort.counts[0]
            and not pooled.coordinates.is_guided
        ):
            mixtures = pooled.fitted(found).beside(pooled.mixtures, _POOLED_SHARE)
            found = replace(pooled, mixtures=mixtures).draw(found.count, uniforms)
        yield numbers, found


def _sampled(joint: Joint, effort: Effort, is_guided: bool, uniforms: Uniforms) -> Completed:
    """A problem that the guide has failed starts again from the prior."""
    is_narrow = joint.width <= 2 * ADAPTED_WIDTH
    counts = effort.counts if is_narrow else effort.counts[:2]
    if not (is_guided or is_narrow) and counts[0] < joint.width:  # too few to fit a covariance
        yield np.arange(len(joint)), from_prior(joint, sum(counts), uniforms)
        return
    proposal = Guide.of(joint.network).proposal(joint) if is_guided else Proposal.wide(joint)
    for numbers, found in _adapted(proposal, effort._replace(counts=counts), uniforms):
        too_few = max(TOO_FEW, effort.enough / 4)
        is_lost = found.effective < np.where(found.joint.widths <= ADAPTED_WIDTH, too_few, 1e-9)
        if not (is_guided and is_lost.any()):
            yield numbers, found
            continue
        if not is_lost.all():
            yield numbers[~is_lost], found.take(np.flatnonzero(~is_lost))
        again = Proposal.wide(found.joint.take(np.flatnonzero(is_lost)))
        for some, retried in _adapted(again, effort._replace(counts=_UNGUIDED), uniforms):
            yield numbers[is_lost][some], retried


def _strictly(joint: Joint, effort: Effort, uniforms: Uniforms) -> Completed:
    ways = combinations(joint)
    is_few = ways <= 8 * effort.counts[0]
    for count in np.unique(ways[is_few]):
        for numbers, part in _chunks(joint, np.flatnonzero(ways == count), int(count)):
            yield numbers, summed(part)
    known = np.bincount(joint.entries.problem, joint.entries.kind != LATENT, len(joint))
    is_guided = (known > _LIGHT_EVIDENCE) | ((known > 0) & (joint.widths <= 2 * _LIGHT_EVIDENCE))
    is_guided &= ~joint.has_equation & (effort.is_guided and Guide.suits(joint))
    # Each value of a discrete cell needs particles of its own, however rare it is.
    values = joint.value_counts.max(axis=1, where=np.isfinite(joint.value_counts), initial=1)
    factors = 2 ** np.ceil(np.log2(np.maximum(6 * values / effort.counts[0], 1)))
    is_linked = is_guided & Guide.is_linked(joint) if is_guided.any() else is_guided
    sorts = np.column_stack([is_guided, is_linked, factors])
    for sort in np.unique(sorts[~is_few], axis=0):
        guided, _, factor = sort
        own = effort._replace(counts=tuple(int(factor * count) for count in effort.counts))
        if not guided and effort.is_guided:
            own = own._replace(counts=(*own.counts[:2], *_UNGUIDED))
        problems = np.flatnonzero(~is_few & (sorts == sort).all(axis=1))
        for numbers, part in _chunks(joint, problems, 2 * own.counts[0]):
            for some, found in _sampled(part, own, bool(guided), uniforms):
                yield numbers[some], found


def completions(joint: Joint, effort: Effort, uniforms: Uniforms) -> Completed:
    """Found rules hold, unless no particle can keep them. With `sobol` points and no guide, a
    problem's result does not depend on the others."""
    may_break = any(node.law.strict is not node.law for node in joint.network.nodes)
    for numbers, found in _strictly(joint, effort, uniforms):
        is_broken = (found.effective == 0) & may_break
        if not is_broken.any():
            yield numbers, found
            continue
        if not is_broken.all():
            yield numbers[~is_broken], found.take(np.flatnonzero(~is_broken))
        lenient = replace(found.joint.take(np.flatnonzero(is_broken)), is_lenient=True)
        for some, retried in _strictly(lenient, effort._replace(counts=_UNGUIDED), uniforms):
            yield numbers[is_broken][some], retried


def impossible(found: Particles, subject: str) -> DataError:
    """The error for the first of these problems that has no weight."""
    joint, first = found.joint, int(np.argmin(found.effective))
    entries = joint.entries.take(joint.entries.problem == first)
    is_fatal = found.factors[first] == -np.inf
    # A particle that one node has ruled out fails at all later ones.
    places = np.unique(is_fatal.argmax(axis=1)[is_fatal.any(axis=1)])
    nodes = [
        joint.network.nodes[k] for k in np.unique(entries.node[np.isin(entries.place, places)])
    ]
    formulas = [joint.network.nodes[k].name for k in np.unique(entries.node[entries.is_equation])]
    if formulas := formulas or [node.name for node in nodes if node.law.formula]:
        return DataError(
            f"{subject} cannot be met: no values of the unknown parents were found that satisfy "
            f"the formula of {listing(formulas)}. Check the values; or if several formulas share "
            "their unknowns, give one of those, or a kg.Between for a formula."
        )
    where = f" at {listing(node.name for node in nodes)}" if nodes else ""
    return DataError(
        f"{subject} has probability zero{where}, or too close to it. Correct or loosen it."
    )
