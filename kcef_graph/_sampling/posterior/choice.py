"""Which kernel draws the posterior of one problem.

| when                                                       | kernel                      |
|------------------------------------------------------------|-----------------------------|
| few combinations of discrete unknowns                      | `summation`                 |
| the searched proposal is efficient                         | `independence`, resampling  |
| it is not, or the user tunes HMC                           | `hamiltonian` with `gibbs`  |
| rows share unknowns: in chains, or if rows can't be summed | `hamiltonian` with `gibbs`  |
| the user asks for `kg.Emcee()`                             | `ensemble`                  |
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kcef_graph._common.errors import DataError, SamplingWarning, warn
from kcef_graph._common.parallel import blocks, progress_bar
from kcef_graph._common.types import Array
from kcef_graph._numerics.hmc.transition import summarised
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.rows import Rows
from kcef_graph._sampling.posterior import hamiltonian
from kcef_graph._sampling.posterior.independence import MOST_TRIES, by_jumps
from kcef_graph._sampling.posterior.search import PARTICLES_AT_ONCE, Posterior
from kcef_graph._sampling.weights import normalised, resample

_LEAST_EFFICIENCY = 0.02
"""Below this, a draw by jumps alone would cost more than a leapfrog path."""
_LEAST_WALKERS = 8
_MOST_WALKERS = 32
_ENTRIES_AT_ONCE = 16_000
_DRAWS_A_WALKER = 50
"""Many chains in lockstep cost little more than a few, so a long chain joins several walkers."""
_SPARE = 1.5
"""Draws are resampled from particles that are worth this many times as many, so few repeat."""
TOLERATED_UNREACHED = 0.05


class Draws(NamedTuple):
    """Arrays of shape (chains, draws, ...), and the share of the posterior out of reach."""

    values: Array
    records: Array
    unreached: float = 0.0

    def joined(self, chains: int, draws: int) -> "Draws":
        """Fewer chains, each of which is some of these, one after another."""
        count = len(self.values) // chains * chains
        values, records = (a[:count].reshape(chains, -1, *a.shape[2:])[:, :draws] for a in self[:2])
        return Draws(values, records, self.unreached)


def searched(joint: Joint, rng: np.random.Generator) -> Posterior:
    """Where rows share unknowns, the search is for those alone."""
    is_shared = joint.evidence.shared is not None
    return Posterior.required(Rows(joint).marginal(rng) if is_shared else joint, rng)


def _completed(joint: Joint, search: Posterior, values: Array, rng: np.random.Generator) -> Array:
    """The search's values, with draws of the rows' own unknowns that it has summed out."""
    if not search.joint.integrated:
        return values
    drawn = Rows(joint).completed(values.reshape(-1, values.shape[-1]), rng)
    return drawn.reshape(*values.shape[:-1], joint.width)


def needs_leapfrog(joint: Joint, search: Posterior, is_asked: bool) -> bool:
    """Whether the search's weights are inexact or inefficient, or leapfrog is asked for."""
    if search.joint.integrated and not Rows(joint).is_summed.all():
        if not hamiltonian.suits(joint):
            raise DataError(
                "Rows that share unknowns cannot have both a discrete unknown and a blank in a "
                "vector-valued node. Give one of the two, or fit the vector's columns as nodes."
            )
        return True
    if search.joint.is_lenient or not hamiltonian.suits(joint):
        return False
    is_inefficient = search.efficiency < _LEAST_EFFICIENCY
    return bool(hamiltonian.smooth_slots(joint).any() and (is_asked or is_inefficient))


def _is_tuned(settings: HMC) -> bool:
    return replace(settings, transitions=None) != HMC()


def _walkers(joint: Joint) -> int:
    return int(np.clip(_ENTRIES_AT_ONCE // len(joint.entries.row), _LEAST_WALKERS, _MOST_WALKERS))


def _by_leapfrog(
    joint: Joint,
    search: Posterior,
    settings: HMC,
    walkers: int,
    length: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> Draws:
    chains, values, records = hamiltonian.Chains(joint, search, walkers, settings, rng), [], []
    with progress_bar("Warming up", None, progress) as bar:
        for _ in chains.warm_up():
            bar.update()
    with progress_bar("Conditioning", length, progress) as bar:
        for _ in range(length):
            steps = [chains.advance() for _ in range(settings.transitions or 1)]
            values.append(chains.values)
            records.append(summarised(np.array(steps)))
            bar.update()
    return Draws(np.stack(values, axis=1), np.stack(records, axis=1), search.unreached)


def run_chains(
    joint: Joint,
    settings: HMC,
    chains: int,
    draws: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> Draws:
    search = searched(joint, rng)
    if needs_leapfrog(joint, search, _is_tuned(settings) or joint.evidence.homes is not None):
        share = int(np.clip(draws // _DRAWS_A_WALKER, 1, max(_walkers(joint) // chains, 1)))
        found = _by_leapfrog(
            joint, search, settings, share * chains, -(-draws // share), rng, progress
        )
        return found.joined(chains, draws)
    parts = []
    with progress_bar("Conditioning", draws, progress) as bar:
        for values, records in by_jumps(search, settings.transitions or 1, chains, draws, rng):
            parts.append((values, records))
            bar.update(records.shape[1])
    values, records = (np.concatenate(part, axis=1) for part in zip(*parts, strict=True))
    return Draws(_completed(joint, search, values, rng), records, search.unreached)


def walk(
    joint: Joint,
    search: Posterior,
    settings: HMC,
    size: int,
    rng: np.random.Generator,
    progress: bool | None,
) -> Array:
    """At least `size` draws from many short chains, as (chains, draws, width)."""
    walkers = _walkers(joint)
    length = max(-(-size // walkers), 8)
    return _by_leapfrog(joint, search, settings, walkers, length, rng, progress).values


def _resampled(
    search: Posterior, size: int, rng: np.random.Generator, progress: bool | None
) -> Array:
    """An exact posterior needs no spare particles."""
    spare = 1 if search.exact else min(_SPARE / search.efficiency, MOST_TRIES)
    parts, worth = [], 0.0
    with progress_bar("Conditioning", size, progress) as bar:
        for block in blocks(size, max(1, int(4 * PARTICLES_AT_ONCE / spare))):
            count = block.stop - block.start
            values, logs = search.draw(int(spare * max(count, 100)), rng)
            weights, effective = normalised(logs)
            if not effective:
                values, logs, masses = search.pilot()
                weights = normalised(logs)[0] * masses
            parts.append(values[resample(weights[None], count, rng)[0]])
            worth += float(effective)
            bar.update(count)
    if worth < max(size / 5, 20) or not search.is_adapted or search.unreached > TOLERATED_UNREACHED:
        warn(
            f"These {size:,} draws are worth only about {min(worth, size):,.0f} independent ones, "
            "and may miss part of the posterior: the evidence is very unlikely, or very tight.",
            SamplingWarning,
        )
    return np.concatenate(parts)


def sample(
    joint: Joint, settings: HMC, size: int, rng: np.random.Generator, progress: bool | None
) -> Array:
    """Importance resampling where it is efficient, and many short chains elsewhere."""
    search = searched(joint, rng)
    if not needs_leapfrog(joint, search, _is_tuned(settings)):
        return _completed(joint, search, _resampled(search, size, rng, progress), rng)
    values = walk(joint, search, settings, size, rng, progress)
    warn_if_stuck(values[:, :, joint.has_value[0]], size, "kg.HMC(transitions=30)")
    return np.asarray(rng.permutation(values.swapaxes(0, 1).reshape(-1, joint.width)[:size]))


def warn_if_stuck(chains: Array, size: int, remedy: str) -> None:
    """Warn if many short chains, (chains, draws, columns), are worth under a fifth of `size`."""
    is_high = chains > np.median(chains, axis=(0, 1))
    total = is_high.var(axis=(0, 1))
    between = is_high.mean(axis=1).var(axis=0)
    effective = len(chains) * np.min(total[between > 0] / between[between > 0], initial=np.inf)
    if effective < size / 5 or effective < 1.25 * len(chains):
        warn(
            f"The Markov chains mixed slowly: these {size:,} draws are worth about "
            f"{effective:,.0f} independent ones. Use {remedy}, or "
            "model.sample_chains to look at them.",
            SamplingWarning,
        )
