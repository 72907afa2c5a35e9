"""Independence jumps, whose proposals are thinned by rejection before Metropolis's test.

A particle of weight w goes on with probability min(1, w / ceiling), and then weighs the greater of
the two. That is Tierney's rejection sampling chain (1994), which is exact for any ceiling. It is
done first by the sketch's weights, which cost little, and then by the true ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._sampling.hmc.transition import jump_records
from kcef_graph._sampling.posterior.engine import PARTICLES_AT_ONCE
from kcef_graph._sampling.posterior.incomplete import observed_factors
from kcef_graph._sampling.posterior.single import Posterior
from kcef_graph._sampling.posterior.sweep import sweep
from kcef_graph._sampling.posterior.weights import ceiling, normalised, resample

MOST_TRIES, _SETTLING = 100, 5
_SKETCH_EXCESS, _EXCESS = 0.01, 0.05
"""The shares of the posterior that may lie above the ceilings, where a chain lingers."""
_TRIAL_POINTS, _LEAST_PASSING = 4096, 1 / 12
_BLIND_SHARE = 0.05
"""About this share of what passes does so whatever the sketch says, in case it is wrong."""


class Candidates(NamedTuple):
    """Rows, their log-weights but for a constant, and the log-density of the active nodes."""

    matrix: Array
    logs: Array
    densities: Array

    @classmethod
    def joined(cls, parts: list["Candidates"]) -> "Candidates":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, which: Array | slice) -> "Candidates":
        return Candidates(*(part[which] for part in self))


@dataclass(frozen=True, eq=False)
class Source:
    """Independent particles, of which a share `passing` got past the posterior's sketch."""

    posterior: Posterior
    log_ceiling: float = -np.inf
    passing: float = 1.0

    @classmethod
    def of(cls, posterior: Posterior, rng: np.random.Generator) -> "Source":
        proposal, sketch = posterior.proposal, posterior.sketch
        if proposal is None or sketch is None:
            return cls(posterior)
        points = proposal.scores(_TRIAL_POINTS, rng)
        logs = sketch(points[0]) - proposal.log_ratio(points)[0]
        return cls(posterior, *ceiling(logs, np.ones(len(logs)), _SKETCH_EXCESS, _LEAST_PASSING))

    def _log_chances(self, points: Array, log_ratios: Array) -> Array:
        if self.posterior.sketch is None:
            return np.zeros(len(points))
        logs = self.posterior.sketch(points) - log_ratios - self.log_ceiling
        return np.asarray(logs.clip(np.log(_BLIND_SHARE * self.passing), 0.0))

    def pilot(self) -> tuple[Array, Array]:
        """What the pilot's particles would weigh if they passed, and their chances of that."""
        pilot, proposal = self.posterior.pilot, self.posterior.proposal
        if proposal is None:
            return np.zeros(pilot.count), np.ones(pilot.count)
        chances = self._log_chances(pilot.points[0], proposal.log_ratio(pilot.points)[0])
        return pilot.log_weights[0] + np.log(pilot.count) - chances, np.exp(chances)

    @property
    def efficiency(self) -> float:
        """The share of the candidates that counts."""
        logs, chances = self.pilot()
        weights = normalised(logs)[0]
        return float((chances @ weights) ** 2 / (chances @ weights**2 * chances.sum()))

    def start(self, count: int, rng: np.random.Generator) -> Candidates:
        """Some of the pilot's particles, whose densities are not known."""
        pilot = self.posterior.pilot
        picks = resample(pilot.weights, count, rng)[0]
        return Candidates(pilot.matrix[0, picks], self.pilot()[0][picks], np.full(count, np.nan))

    def _passed(self, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        """Blocks of `count` scores in all, with the log of their density over the prior's."""
        proposal = self.posterior.proposal
        while count and proposal:
            points = proposal.scores(min(int(count / self.passing) + 1, PARTICLES_AT_ONCE), rng)
            ratios = proposal.log_ratio(points)[0]
            chances = self._log_chances(points[0], ratios)
            kept = np.flatnonzero(chances + rng.standard_exponential(len(chances)) >= 0)[:count]
            count -= len(kept)
            yield points[0, kept], (ratios + chances)[kept]

    def _block(self, count: int, rng: np.random.Generator) -> Candidates:
        cases, pilot = self.posterior.cases, self.posterior.pilot
        if pilot.exact:
            picks = rng.choice(pilot.count, count, p=pilot.weights[0])
            return Candidates(pilot.matrix[0, picks], np.zeros(count), pilot.log_weights[0, picks])
        points, ratios = map(np.concatenate, zip(*self._passed(count, rng), strict=True))
        # Blank presets make the sweep report its densities, but keep it from solving formulas.
        blank = None if cases.constrained[0] else np.full((1, count, cases.free.shape[1]), np.nan)
        (matrix,), (factors,), (proposed,), _ = sweep(cases, points[None], blank)
        likelihood = factors.sum(axis=1)
        densities = np.full(count, np.nan) if blank is None else likelihood + proposed.sum(axis=1)
        return Candidates(matrix, likelihood - ratios, densities)

    def draw(self, count: int, rng: np.random.Generator) -> Candidates:
        sizes = (block.stop - block.start for block in blocks(count, PARTICLES_AT_ONCE))
        return Candidates.joined([self._block(size, rng) for size in sizes])


def _thinned(
    source: Source, count: int, log_ceiling: float, share: float, rng: np.random.Generator
) -> Candidates:
    """`count` proposals. Those not found within a bound on the tries are void, and weigh 0."""
    parts, short, tries = [], count, 2 * MOST_TRIES * count
    while short > 0 and tries > 0:
        # A second sweep costs more than a few spare particles, and the pilot's share is hopeful.
        wanted = (short + np.sqrt(1 - share) * (0.1 * short + 3 * np.sqrt(short))) / share
        found = source.draw(size := min(int(wanted), PARTICLES_AT_ONCE), rng)
        kept = found.take(found.logs + rng.standard_exponential(size) >= log_ceiling)
        parts.append(kept._replace(logs=np.maximum(kept.logs, log_ceiling)))
        short, tries = short - len(kept.logs), tries - size
    if short > 0:
        parts.append(found.take(np.zeros(short, np.intp))._replace(logs=np.full(short, -np.inf)))
    return Candidates.joined(parts).take(rng.permutation(count))


def _held(trials: Array, current: Array, rng: np.random.Generator) -> Array:
    """Which of each chain's trials it holds after each, by Metropolis's test; -1 before any."""
    bars, held = trials + rng.standard_exponential(trials.shape), np.empty(trials.shape, np.intp)
    for chain, weight in enumerate(current.tolist()):
        at, own = -1, trials[chain].tolist()
        for step, bar in enumerate(bars[chain].tolist()):
            if bar > weight:
                at, weight = step, own[step]
            held[chain, step] = at
    return held


def by_jumps(
    posterior: Posterior, jumps: int, chains: int, draws: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Blocks of rows and records, of shape (chains, draws, ...), with `jumps` jumps to a draw.

    Jumps do not depend on the state, so many are weighed at once, and a loop only picks.
    """
    source, cases = Source.of(posterior, rng), posterior.cases
    log_ceiling, share = ceiling(*source.pilot(), _EXCESS, 1 / MOST_TRIES)
    state = source.start(chains, rng)
    state = state._replace(logs=np.maximum(state.logs, log_ceiling))
    constant = observed_factors(cases.network, cases.evidence.known).sum()
    for block in blocks(
        _SETTLING + draws, max(1, int(PARTICLES_AT_ONCE * share / (chains * jumps)))
    ):
        shape = (chains, block.stop - block.start, jumps)
        count = int(np.prod(shape))
        pool = Candidates.joined([_thinned(source, count, log_ceiling, share, rng), state])
        trials, own = pool.logs[:count].reshape(chains, -1), np.arange(chains)[:, None]
        held = _held(trials, state.logs, rng)
        held = np.where(held < 0, count + own, held + trials.shape[1] * own)
        before = np.column_stack([state.logs, pool.logs[held[:, :-1]]])
        state, kept = pool.take(held[:, -1]), pool.take(held.reshape(shape)[:, :, -1])
        records = jump_records((trials - before).reshape(shape))
        records["energy"] = -kept.densities - constant
        settled = slice(max(_SETTLING - block.start, 0), None)
        yield kept.matrix[:, settled], records[:, settled]
