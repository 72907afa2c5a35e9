"""Draws and Markov chains from one posterior.

A chain jumps to particles from the adapted proposal, which crosses modes and changes discrete
values. Where few jumps would be accepted, or the user asks, leapfrog paths move the numbers too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from kcef_graph._common.errors import SamplingWarning, warn
from kcef_graph._common.parallel import blocks, progress_bar
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._sampling.hmc import sampler as hmc
from kcef_graph._sampling.hmc.sampler import HMC
from kcef_graph._sampling.posterior.engine import PARTICLES_AT_ONCE, Proposal
from kcef_graph._sampling.posterior.formulas import is_exact
from kcef_graph._sampling.posterior.jumps import MOST_TRIES, Source, by_jumps
from kcef_graph._sampling.posterior.single import Posterior
from kcef_graph._sampling.posterior.sweep import sweep
from kcef_graph._sampling.posterior.weights import normalised, resample, tempered

_LEAST_EFFICIENCY = 0.02
"""Below this, a draw by jumps alone would cost more than a leapfrog path."""
_WALKERS, _WALKER_DRAWS, _SETTLING = 64, 25, 20


class Chains(NamedTuple):
    """Arrays of shape (chains, draws, ...): rows with their latent cells filled, and records."""

    matrix: Array
    records: Array

    def joined(self, chains: int, draws: int) -> "Chains":
        """Fewer chains, each of which is some of these, one after another."""
        share = len(self.matrix) // chains
        return Chains(
            *(a[: share * chains].reshape(chains, -1, *a.shape[2:])[:, :draws] for a in self)
        )


@dataclass(frozen=True, eq=False)
class _Joint:
    """The posterior as HMC's target. A position is the latent cells, the `smooth` ones whitened."""

    posterior: Posterior
    smooth: Array
    root: Array
    rng: np.random.Generator
    size: int = 1

    @classmethod
    def of(cls, posterior: Posterior, rng: np.random.Generator) -> "_Joint | None":
        """None if nothing can move along a gradient."""
        cases, network = posterior.cases, posterior.cases.network
        plain = all(
            network.is_scalar(k) and not is_exact(network, k) and k not in dict(network.policies)
            for k in np.flatnonzero(cases.active[0]).tolist()
        )
        smooth = cases.latent[0] & [
            isinstance(c.kind, Continuous) and not c.kind.atoms and k not in cases.evidence.among
            for k, c in enumerate(network.schema.columns)
        ]
        if not (plain and smooth.any()):
            return None
        weights = tempered(posterior.pilot.log_weights, np.array([10.0 * smooth.sum()]))[0]
        values = posterior.pilot.matrix[0, weights > 0][:, smooth]
        spread = np.atleast_2d(np.cov(values.T, aweights=weights[weights > 0], bias=True))
        return cls(
            posterior,
            smooth,
            np.linalg.cholesky(spread + np.diag(1e-9 * spread.diagonal() + 1e-300)),
            rng,
        )

    def position(self, matrix: Array) -> Array:
        position = np.nan_to_num(matrix)
        position[:, self.smooth] = np.linalg.solve(self.root, position[:, self.smooth].T).T
        return position[:, self.posterior.cases.latent[0]]

    def rows(self, position: Array) -> Array:
        cases = self.posterior.cases
        matrix = cases.evidence.known.repeat(len(position), axis=0)
        matrix[:, cases.latent[0]] = position
        matrix[:, self.smooth] = matrix[:, self.smooth] @ self.root.T
        return matrix

    def _evaluate(self, position: Array, with_gradient: bool) -> tuple[Array, Array]:
        cases, matrix = self.posterior.cases, self.rows(position)
        network, slopes = cases.network, np.zeros(matrix.shape)
        logs = np.where((np.abs(position) < 1e100).all(axis=1), 0.0, -np.inf)
        for index in np.flatnonzero(cases.active[0]).tolist():
            rows, own, inputs = (
                np.flatnonzero(logs > -np.inf),
                network.own[index][0],
                network.inputs[index],
            )
            if not with_gradient:
                logs[rows] += network.node_logpdf(index, matrix[rows])
            elif rows.size:
                at = np.ix_(rows, inputs)
                term, along_own, along_parents = network.nodes[index].logpdf_and_gradient(
                    matrix[at], matrix[rows, own]
                )
                logs[rows] += term
                slopes[rows, own] += along_own
                slopes[at] += along_parents
        slopes[~(logs > -np.inf)] = 0.0
        slopes[:, self.smooth] = slopes[:, self.smooth] @ self.root
        return logs, np.nan_to_num(slopes * self.smooth)[:, cases.latent[0]]

    def log_density(self, position: Array) -> Array:
        return self._evaluate(position, False)[0]

    def gradient(self, position: Array) -> Array:
        return self._evaluate(position, True)[1]

    def contains(self, position: Array) -> Array:
        matrix, evidence = self.rows(position), self.posterior.cases.evidence
        return np.asarray(~((matrix < evidence.lower) | (matrix > evidence.upper)).any(axis=1))

    @cached_property
    def spread(self) -> Array:
        return np.tile(1.0 * self.smooth[self.posterior.cases.latent[0]], (self.size, 1))

    def take(self, rows: Array) -> "_Joint":
        return replace(self, size=len(rows))

    def start(self, rng: np.random.Generator) -> Array:
        """Particles from a flattened posterior, so that the starts differ."""
        pilot = self.posterior.pilot
        picks = resample(tempered(pilot.log_weights, np.array([self.size])), self.size, rng)
        return self.position(pilot.matrix[0, picks[0]])

    start_from_base = start

    def propose(self, rng: np.random.Generator) -> Array:
        matrix, logs = next(self.posterior.particles(self.size, rng))
        return np.where(logs[:, None] > -np.inf, self.position(matrix), np.inf)[: self.size]

    def log_proposal(self, position: Array) -> Array:
        cases, proposal = self.posterior.cases, cast(Proposal, self.posterior.proposal)
        logs, sound = np.zeros(len(position)), np.isfinite(position).all(axis=1)
        if sound.any():
            noise = self.rng.standard_normal((1, sound.sum(), cases.width))
            found = sweep(cases, noise, self.rows(position[sound])[None], inverting=True)
            logs[sound] = (found.proposal.sum(axis=2) + proposal.log_ratio(found.scores))[0]
        return logs

    def rank(self, position: Array) -> Array:
        return np.full(len(position), np.nan)


def _by_leapfrog(
    target: _Joint, settings: HMC, draws: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    thinning = settings.transitions or 1
    run = hmc.chain(hmc.adapted(replace(settings, transitions=1), target, rng), target, rng)
    for position, record in islice(run, _SETTLING, _SETTLING + draws * thinning, thinning):
        yield target.rows(position), record


def _target(posterior: Posterior, settings: HMC, rng: np.random.Generator) -> _Joint | None:
    """The leapfrog's target, if it is called for."""
    asked = replace(settings, transitions=None) != HMC()
    poor = posterior.efficiency < _LEAST_EFFICIENCY and posterior.sketch is None
    return _Joint.of(posterior, rng) if asked or poor else None


def run_chains(
    posterior: Posterior,
    settings: HMC,
    chains: int,
    draws: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> Chains:
    if (target := _target(posterior, settings, rng)) is not None:
        # Many walkers in lockstep cost little more than a few.
        share = int(np.clip(draws // _WALKER_DRAWS, 1, max(_WALKERS // chains, 1)))
        length, steps = -(-draws // share), []
        with progress_bar("Conditioning", length, progress) as bar:
            for step in _by_leapfrog(target.take(np.arange(share * chains)), settings, length, rng):
                steps.append(step)
                bar.update()
        return Chains(*(np.stack(part, axis=1) for part in zip(*steps, strict=True))).joined(
            chains, draws
        )
    parts = []
    with progress_bar("Conditioning", draws, progress) as bar:
        for matrix, records in by_jumps(posterior, settings.transitions or 1, chains, draws, rng):
            parts.append((matrix, records))
            bar.update(records.shape[1])
    return Chains(*(np.concatenate(part, axis=1) for part in zip(*parts, strict=True)))


def sample(
    posterior: Posterior, settings: HMC, size: int, rng: np.random.Generator, progress: bool | None
) -> Array:
    """Importance resampling where it is efficient, and many short chains elsewhere."""
    if _target(posterior, settings, rng) is not None:
        matrix = run_chains(
            posterior, settings, _WALKERS, max(-(-size // _WALKERS), 8), rng, progress
        ).matrix
        warn_if_stuck(matrix[:, :, posterior.cases.latent[0]], size, "kg.HMC(transitions=30)")
        return np.asarray(
            rng.permutation(matrix.swapaxes(0, 1).reshape(-1, matrix.shape[2])[:size])
        )
    # Twice the effective size keeps repeated rows rare. An exact posterior needs no spare.
    source = Source.of(posterior, rng)
    efficiency = source.efficiency if posterior.sketch else posterior.efficiency
    spare = 1 if posterior.pilot.exact else min(2 / efficiency, MOST_TRIES)
    parts, worth = [], 0.0
    with progress_bar("Conditioning", size, progress) as bar:
        for block in blocks(size, max(1, int(4 * PARTICLES_AT_ONCE / spare))):
            count = block.stop - block.start
            matrix, logs, _ = source.draw(int(spare * max(count, 100)), rng)
            weights, effective = (
                normalised(logs) if logs.max() > -np.inf else (posterior.pilot.weights[0], 0)
            )
            parts.append(
                (matrix if effective else posterior.pilot.matrix[0])[
                    resample(weights[None], count, rng)[0]
                ]
            )
            worth += float(effective)
            bar.update(count)
    if worth < max(size / 5, 20) or posterior.pilot.effective[0] < 5:
        warn(
            f"These {size:,} draws are worth only about {min(worth, size):,.0f} independent ones, "
            "and may miss part of the posterior: the evidence is very unlikely, or very tight.",
            SamplingWarning,
        )
    return np.concatenate(parts)


def warn_if_stuck(chains: Array, size: int, remedy: str) -> None:
    """Warn if many short chains, (chains, draws, columns), are worth under a fifth of `size`."""
    high = chains > np.median(chains, axis=(0, 1))
    total, between = high.var(axis=(0, 1)), high.mean(axis=1).var(axis=0)
    effective = len(chains) * np.min(total[between > 0] / between[between > 0], initial=np.inf)
    if effective < size / 5 or effective < 1.25 * len(chains):
        warn(
            f"The Markov chains mixed slowly: these {size:,} draws are worth about "
            f"{effective:,.0f} independent ones. Use {remedy}, or "
            "model.sample_chains to look at them.",
            SamplingWarning,
        )
