"""The posterior of one problem, with a proposal that is adapted until it gains no more.

A proposal that settles on one mode also blinds every check that draws from it. So several searches
run apart, each with its own proposal and its own estimate of the evidence:

- one for each setting of the few discrete unknowns, tempered from the prior;
- and as many again from the likelihood's side, if the evidence conflicts with what those found.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.problems import OBSERVED
from kcef_graph._sampling.joint.sweep import sweep
from kcef_graph._sampling.posterior.importance import (
    Condition,
    Particles,
    Proposal,
    Scores,
    independent,
    log_condition,
)
from kcef_graph._sampling.posterior.mixtures import Mixtures
from kcef_graph._sampling.posterior.summation import combinations, settings, summed
from kcef_graph._sampling.posterior.tables import impossible
from kcef_graph._sampling.weights import log_sum, normalised, resample

PARTICLES_AT_ONCE = 16_384

_MOST_COMBINATIONS = 50_000
_MOST_STRATA = 32

_LEAST_PILOT = 384
_PILOT_A_CELL = 48
_MOST_PILOT = 8192
_MOST_ROUNDS = 24
_GOOD_EFFICIENCY = 0.5
_FAIR_EFFICIENCY = 0.1
_LEAST_GAIN = 1.25
"""Adaptation ends at a good efficiency, or at a fair one that no round raises by this factor."""
_LEAST_GAP = 3.0
_PRIOR_SHARE = 1 / 24
"""So much of a proposal is the prior, which bounds every weight."""

_CONFLICT_LEVEL = 1e-3
"""The evidence conflicts with a posterior under which it has a smaller tail probability."""
_CONFLICT_PARTICLES = 16
_LIKELIHOOD_REACH = 8.0
"""From the likelihood's side, the scores' prior is this many times wider."""
_LIKELIHOOD_ROUNDS = 8

_REACHES = (1.0, 1.7, 3.0, 5.0)
_SCOUTS = 4096
_ENOUGH_HITS = 150

_BLIND_WEIGHT = 200.0
"""Chains in effect never reach a point whose weight is this many times the mean."""
_LEAST_STRATUM_SHARE = 0.02


def is_summable(joint: Joint) -> bool:
    return bool(combinations(joint)[0] <= _MOST_COMBINATIONS)


def _strata(joint: Joint) -> Array | None:
    """The settings of the first few discrete unknowns that have children, as (settings, width)."""
    read = np.concatenate([term.parents.ravel() for term in joint.terms])
    counts = np.where(np.isin(np.arange(joint.width), read), joint.value_counts[0], np.inf)
    chosen, size = np.zeros(joint.width, dtype=bool), 1.0
    for slot in np.flatnonzero((counts > 1) & (counts <= _MOST_STRATA)):
        if size * counts[slot] <= _MOST_STRATA:
            chosen[slot], size = True, size * counts[slot]
    if not chosen.any() or joint.has_equation[0]:
        return None
    return np.asarray(settings(joint, chosen[None])[0])


def _scouted(proposal: Proposal[Scores], rng: np.random.Generator) -> Proposal[Scores]:
    """A start for demands that only accept or reject.

    Adapting to the first few rows that are accepted would lose the other parts of a region, such as
    its second tail. So the search widens until there are many.
    """
    joint, best, most = proposal.joint, proposal, 0
    is_limited = joint.evidence.informative.take(joint.cells[0]) & joint.has_value[0]
    limited = joint.columns[0, is_limited].tolist()
    if proposal.condition is None and not any(map(joint.network.is_computed, limited)):
        return proposal
    for reach in _REACHES:
        wide = replace(
            proposal, mixtures=Proposal.wide(joint, proposal.coordinates, reach).mixtures
        )
        found = wide.draw(max(_SCOUTS // len(joint), _LEAST_PILOT), partial(independent, rng))
        if (hits := int((found.log_weights > -np.inf).sum())) > most:
            best, most = replace(wide, mixtures=_with_prior(wide, wide.fitted(found))), hits
        if hits >= _ENOUGH_HITS:
            break
    return best


def _with_prior(proposal: Proposal[Scores], mixtures: Mixtures) -> Mixtures:
    prior = Mixtures.round(proposal.used, np.ones((len(proposal.joint), 1)), np.ones(1))
    return mixtures.beside(prior, _PRIOR_SHARE)


class Stratum(NamedTuple):
    """What one search ends with: its proposal, that proposal's particles, and all earlier ones."""

    proposal: Proposal[Scores]
    pilot: Particles
    history: list[Particles]

    @property
    def efficiency(self) -> float:
        return float(self.pilot.effective[0]) / self.pilot.count


def _is_settled(efficiencies: list[float], count: int, width: int) -> bool:
    *earlier, now = efficiencies
    is_stalled = now < _LEAST_GAIN * max(earlier, default=0.0)
    if now > _GOOD_EFFICIENCY or (
        now > _FAIR_EFFICIENCY and now * count > 20 * width and is_stalled
    ):
        return True
    if len(earlier) > 4 and not now:
        return True
    is_futile = len(earlier) > 5 and count == _MOST_PILOT
    return is_futile and 0.005 < now < _LEAST_GAIN * max(earlier[:-2])


def _is_closing_in(before: Particles, now: Particles) -> bool:
    """Whether the best log-weights lie far apart, but much less so than before.

    Under very tight evidence, one particle has all the weight until the last rounds.
    """
    gaps = []
    for found in (before, now):
        best = np.sort(found.log_weights[0])[-_LEAST_PILOT // 8 :]
        gaps.append(best[-1] - best[0] if best[0] > -np.inf else np.nan)
    return bool(_LEAST_GAP < gaps[1] < gaps[0] / 2)


def _adapted(
    proposal: Proposal[Scores], count: int, rounds: int, rng: np.random.Generator
) -> Stratum:
    """One search. Each round fits a new mixture to the tempered weights of the last."""
    tried: list[Stratum] = []
    history: list[Particles] = []
    centre = proposal.mixtures.mean
    for _ in range(rounds):
        history.append(pilot := proposal.draw(count, partial(independent, rng)))
        tried.append(Stratum(proposal, pilot, history))
        efficiencies = [stratum.efficiency for stratum in tried]
        if _is_settled(efficiencies, count, proposal.joint.width):
            break
        is_near = efficiencies[-1] > _FAIR_EFFICIENCY / 4
        mixtures = fitted = proposal.fitted(Particles.merged(history[-3:]) if is_near else pilot)
        if efficiencies[-1] < _FAIR_EFFICIENCY / 2:
            mixtures = proposal.onward(fitted, centre)
        proposal, centre = replace(proposal, mixtures=_with_prior(proposal, mixtures)), fitted.mean
        is_stalled = efficiencies[-1] <= _LEAST_GAIN * max(efficiencies[-3:-1], default=-1.0)
        if is_stalled and not _is_closing_in(*history[-2:]):
            count = min(2 * count, _MOST_PILOT)
    return max(tried[-3:], key=lambda stratum: stratum.efficiency)


def _conflicts(stratum: Stratum, rng: np.random.Generator) -> bool:
    """Whether some observed number lies far out in its law, all over this posterior."""
    joint = stratum.proposal.joint
    if not stratum.efficiency:
        return False
    state = joint.state(
        stratum.pilot.values[:, resample(stratum.pilot.weights, _CONFLICT_PARTICLES, rng)[0]]
    )
    tails = [np.ones(1)]
    for term in joint.terms:
        node = joint.network.nodes[term.node]
        if term.kind == OBSERVED and not (
            node.column.levels or node.is_formula or node.columns[1:]
        ):
            batch, y = joint.batch(term, state), joint.own_values(term, state)
            rows = np.arange(batch.size)
            lower, upper = batch.cdf(y, rows), batch.sf(np.nextafter(y, -np.inf), rows)
            tails.append(np.minimum(lower, upper).reshape(len(state), -1).mean(axis=0))
    return bool(np.concatenate(tails).min() * sum(map(len, tails)) < _CONFLICT_LEVEL)


def _from_both_sides(stratum: Stratum, count: int, rng: np.random.Generator) -> Stratum:
    """The search goes on from its own proposal together with one that the likelihood leads."""
    proposal, scores = stratum.proposal, stratum.proposal.coordinates
    led = Proposal.wide(proposal.joint, replace(scores, reach=_LIKELIHOOD_REACH))
    led = _adapted(
        replace(led, condition=proposal.condition), count, _LIKELIHOOD_ROUNDS, rng
    ).proposal
    both = replace(proposal, mixtures=proposal.mixtures.beside(led.mixtures, 0.5))
    found = _adapted(both, 2 * count, _MOST_ROUNDS, rng)
    # A mode that is slight now may hold most of a rare event, so its components stay.
    kept = replace(proposal, mixtures=found.proposal.mixtures.beside(both.mixtures, 0.2))
    pilot = kept.draw(found.pilot.count, partial(independent, rng))
    return Stratum(kept, pilot, [*stratum.history, *found.history, pilot])


def _searched(proposal: Proposal[Scores], count: int, rng: np.random.Generator) -> Stratum:
    stratum = _adapted(_scouted(proposal, rng), count, _MOST_ROUNDS, rng)
    return _from_both_sides(stratum, count, rng) if _conflicts(stratum, rng) else stratum


@dataclass(frozen=True, eq=False)
class Posterior:
    """Either every combination of the unknowns, as `exact`, or a proposal for each of some strata.

    Attributes:
        shares: How often each stratum, or each combination, is proposed.
    """

    joint: Joint
    exact: Particles | None = None
    strata: tuple[Stratum, ...] = ()
    shares: Array = field(default_factory=partial(np.ones, 1))

    @classmethod
    def _strictly(
        cls, joint: Joint, rng: np.random.Generator, condition: Condition | None
    ) -> "Posterior":
        if is_summable(joint):
            exact = summed(joint, condition)
            shares = exact.weights[0] + _LEAST_STRATUM_SHARE / exact.count
            return cls(joint, exact, (), shares / shares.sum())
        found = _strata(joint)
        coordinates = [Scores()] if found is None else [Scores(own[None]) for own in found]
        count = min(_LEAST_PILOT + _PILOT_A_CELL * int(joint.is_random.sum()), _MOST_PILOT)
        starts = (replace(Proposal.wide(joint, own), condition=condition) for own in coordinates)
        strata = [_searched(start, count, rng) for start in starts]
        strata = [stratum for stratum in strata if stratum.efficiency] or strata[:1]
        shares = normalised(np.concatenate([stratum.pilot.log_evidence for stratum in strata]))[0]
        shares += _LEAST_STRATUM_SHARE / len(strata)
        return cls(joint, None, tuple(strata), shares / shares.sum())

    @classmethod
    def of(
        cls, joint: Joint, rng: np.random.Generator, condition: Condition | None = None
    ) -> "Posterior":
        """Its efficiency is 0 if the evidence seems impossible."""
        return cls._strictly(joint, rng, condition)

    @classmethod
    def required(cls, joint: Joint, rng: np.random.Generator) -> "Posterior":
        """Found rules give way to evidence that breaks them. Impossible evidence raises."""
        posterior = cls.of(joint, rng)
        if not posterior.efficiency and any(n.law.strict is not n.law for n in joint.network.nodes):
            posterior = cls.of(replace(joint, is_lenient=True), rng)
        if not posterior.efficiency:
            names = compress(joint.network.schema.names, joint.evidence.informative.any(axis=0))
            failed = posterior.exact or posterior.strata[0].pilot
            raise impossible(failed, f"The evidence on {listing(names)}")
        return posterior

    def pilot(self) -> tuple[Array, Array, Array]:
        """The last values that were drawn, the log-weight that `draw` would give each, and the
        share of its draws that each stands for."""
        if self.exact:
            evidence = np.full(self.exact.count, self.exact.log_evidence[0])
            return self.exact.values[0], evidence, self.exact.weights[0]
        pilots = [stratum.pilot for stratum in self.strata]
        masses = np.repeat(
            self.shares / [pilot.count for pilot in pilots], [pilot.count for pilot in pilots]
        )
        logs = np.concatenate([pilot.log_weights[0] for pilot in pilots]) - np.log(masses)
        return np.concatenate([pilot.values[0] for pilot in pilots]), logs, masses

    @property
    def efficiency(self) -> float:
        """The share of the particles that counts."""
        _, logs, masses = self.pilot()
        weights = normalised(logs)[0]
        return float((masses @ weights) ** 2 / max(masses @ weights**2, 1e-300))

    @property
    def is_adapted(self) -> bool:
        """Whether every search that matters ended with a few particles that count."""
        is_slight = self.shares < 1.5 * _LEAST_STRATUM_SHARE / max(len(self.strata), 1)
        counts = np.array([stratum.pilot.effective[0] for stratum in self.strata])
        return bool(self.exact or ((counts >= 5) | is_slight).all())

    @property
    def unreached(self) -> float:
        """The share of the posterior where the proposal has a blind spot.

        Any round of any search estimates it, since its particles came from another proposal.
        """
        if self.exact:
            return 0.0
        total = log_sum(np.concatenate([stratum.pilot.log_evidence for stratum in self.strata]))
        missed = np.full(len(self.strata), -np.inf)
        for k, (stratum, share) in enumerate(zip(self.strata, self.shares, strict=True)):
            rounds = []
            for found in stratum.history:
                proposal = stratum.proposal.mixtures.logpdf(found.points) + np.log(share)
                is_blind = found.log_weights + found.proposals - proposal > total + np.log(
                    _BLIND_WEIGHT
                )
                rounds.append(log_sum(np.where(is_blind, found.log_weights, -np.inf))[0])
            missed[k] = log_sum(np.array(rounds)) - np.log(len(rounds))
        return float(np.exp(log_sum(missed) - np.logaddexp(total, log_sum(missed))))

    def propose(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent points from the proposal, and the stratum of each."""
        labels = rng.choice(len(self.shares), count, p=self.shares)
        points = np.zeros((count, self.joint.width))
        for k in np.unique(labels).tolist() if self.strata else ():
            own = self.strata[k].proposal
            points[labels == k] = own.points(int((labels == k).sum()), partial(independent, rng))[0]
        return points, labels

    def log_ratio(self, points: Array, labels: Array) -> Array:
        """The log of the prior's density over the proposal's, but for the strata's own prior."""
        logs = -0.5 * np.vecdot(points, points) - np.log(self.shares[labels])
        for k in np.unique(labels).tolist() if self.strata else ():
            mixtures = self.strata[k].proposal.mixtures
            logs[labels == k] -= mixtures.logpdf(points[None, labels == k])[0]
        return np.asarray(logs)

    @cached_property
    def settings(self) -> Array | None:
        """The values that each stratum holds fixed, as (strata, width)."""
        if self.exact:
            return np.asarray(settings(self.joint, self.joint.is_random & self.joint.has_value)[0])
        found = [stratum.proposal.coordinates.settings for stratum in self.strata]
        return None if found[0] is None else np.array(found)[:, 0]

    def _block(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        if self.exact:
            values, logs, masses = self.pilot()
            picks = rng.choice(len(masses), count, p=masses)
            return values[picks], logs[picks]
        points, labels = self.propose(count, rng)
        preset = None if self.settings is None else self.settings[None, labels]
        swept = sweep(self.joint, points[None], preset)
        logs = swept.factors.sum(axis=2) + log_condition(
            self.joint, self.strata[0].proposal.condition, swept
        )
        return swept.values[0], logs[0] + self.log_ratio(points, labels)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent particles, whose weights average to the evidence's probability."""
        sizes = (block.stop - block.start for block in blocks(count, PARTICLES_AT_ONCE))
        values, logs = zip(*(self._block(size, rng) for size in sizes), strict=True)
        return np.concatenate(values), np.concatenate(logs)
