"""The posterior under one row of evidence, with a proposal adapted until it gains no more."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing
from kcef_graph._sampling.posterior.engine import (
    PARTICLES_AT_ONCE,
    Completions,
    Condition,
    Proposal,
    combinations,
    impossible,
    independent,
    summed,
)
from kcef_graph._sampling.posterior.mixtures import Mixtures
from kcef_graph._sampling.posterior.scouting import first_proposal
from kcef_graph._sampling.posterior.sketch import Sketch
from kcef_graph._sampling.posterior.sweep import Cases
from kcef_graph._sampling.posterior.weights import normalised, tempered

_PILOT, _PILOT_A_CELL, _MOST_PILOT = 768, 64, 8192
_MOST_ROUNDS, _GOOD, _GAIN = 24, 0.6, 1.25
"""Adaptation ends when this share of particles counts, or a round fails to gain this factor."""
_PLAIN_SHARE = 1 / 16
_MOST_COMBINATIONS = 50_000
_ROUGH, _CLOSE = 1.5, 0.5
"""A sketch whose log-likelihood errs by less than these may adapt a proposal, or screen one."""
_REHEARSALS, _REHEARSAL_POINTS, _REHEARSAL_COMPONENTS = 6, 4096, 4
_HEDGE = 0.2, 1.4


def _rehearsed(proposal: Proposal, sketch: Sketch, rng: np.random.Generator) -> Proposal:
    """Adapt a proposal to the sketch, which takes no sweep."""
    least = np.array([_REHEARSAL_POINTS / 16])
    for _ in range(_REHEARSALS):
        points = proposal.scores(_REHEARSAL_POINTS, rng)
        logs = sketch(points[0]) - proposal.log_ratio(points)
        last = normalised(logs)[1][0] > 2 * least[0]
        mixtures = Mixtures.fit(
            points, tempered(logs, least), proposal.cases.used, _REHEARSAL_COMPONENTS, 3
        )
        proposal = replace(proposal, mixtures=mixtures.hedged(*_HEDGE))
        if last:
            break
    return proposal


def is_summable(cases: Cases) -> bool:
    return bool(combinations(cases)[0] <= _MOST_COMBINATIONS)


@dataclass(frozen=True, eq=False)
class Posterior:
    """`pilot` is the last round of adaptation or, with no `proposal`, every combination.

    A `sketch` is kept only if it is close to the pilot's true likelihoods.
    """

    cases: Cases
    proposal: Proposal | None
    pilot: Completions
    sketch: Sketch | None = None

    @classmethod
    def of(
        cls, cases: Cases, rng: np.random.Generator, condition: Condition | None = None
    ) -> "Posterior":
        """Its pilot has no weight at all if the evidence seems impossible."""
        row = np.zeros(1, dtype=np.intp)
        if is_summable(cases):
            return cls(cases, None, summed(cases, row, condition))
        proposal = first_proposal(cases, rng, condition)
        count, tried = min(_PILOT + _PILOT_A_CELL * cases.width, _MOST_PILOT), list[Posterior]()
        sketch: Sketch | None = None
        while len(tried) < _MOST_ROUNDS:
            pilot = proposal.draw(count, partial(independent, rng))
            # The last round's sketch is judged on particles that it has not seen.
            foreseen, sketch = sketch and sketch.error(pilot) < _ROUGH, Sketch.fit(cases, pilot)
            error = sketch.error(pilot) if sketch else np.inf
            close = error < _CLOSE and pilot.effective[0] > 50 + 3 * cases.width
            tried.append(cls(cases, proposal, pilot, sketch if close else None))
            *earlier, now = (trial.efficiency for trial in tried)
            if close and foreseen and now > 0.1:
                return tried[-1]
            settled = (
                now * count > 40 * cases.width
                and now > 0.1
                and now < _GAIN * max(earlier, default=0)
            )
            if now > _GOOD or settled or (len(earlier) > 4 and not now):
                break
            proposal = proposal.refitted(pilot, _PLAIN_SHARE)
            if sketch and error < _ROUGH:
                proposal = _rehearsed(proposal, sketch, rng)
            else:
                sketch = None
            if now < _GAIN * max(earlier[-2:], default=0) or not now:
                count = min(2 * count, _MOST_PILOT)
                if (
                    len(earlier) > 5
                    and count == _MOST_PILOT
                    and 0.005 < now < _GAIN * max(earlier[:-2])
                ):
                    break
        return max(tried[-3:], key=lambda trial: trial.efficiency)

    @classmethod
    def required(cls, cases: Cases, rng: np.random.Generator) -> "Posterior":
        posterior = cls.of(cases, rng)
        if not posterior.efficiency:
            names = compress(cases.network.schema.names, cases.evidence.informative[0])
            raise impossible(cases, posterior.pilot, f"The evidence on {listing(names)}")
        return posterior

    @property
    def efficiency(self) -> float:
        """The share of the particles that counts."""
        return min(float(self.pilot.effective[0]) / self.pilot.count, 1.0)

    def particles(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        """Blocks of at least `count` fresh particles in all, in random order, with log-weights
        whose exponentials average to the evidence's probability."""
        for block in blocks(count, PARTICLES_AT_ONCE):
            size = -(-(block.stop - block.start) // 16) * 16
            if self.proposal is None:
                picks = rng.choice(len(self.pilot.weights[0]), size, p=self.pilot.weights[0])
                yield (
                    self.pilot.matrix[0, picks],
                    np.full(size, np.logaddexp.reduce(self.pilot.log_weights[0])),
                )
            else:
                found, order = (
                    self.proposal.draw(size, partial(independent, rng)),
                    rng.permutation(size),
                )
                yield found.matrix[0, order], found.log_weights[0, order] + np.log(size)
