"""Chains that jump to independent proposals, which are first thinned by rejection.

A particle of weight w goes on with probability min(1, w / ceiling), and then weighs the greater of
the two. That is Tierney's rejection sampling chain (1994), which is exact for any ceiling.
"""

from collections.abc import Iterator

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._numerics.hmc.transition import no_records
from kcef_graph._sampling.posterior.search import PARTICLES_AT_ONCE, Posterior
from kcef_graph._sampling.weights import normalised, resample

MOST_TRIES = 100
_BURN_IN = 5
_EXCESS_SHARE = 0.04
"""This share of the posterior may lie above the ceiling, where a chain lingers."""


def ceiling(log_weights: Array, masses: Array, excess: float, least: float) -> tuple[float, float]:
    """The log of a bound for rejection sampling, and the share of the proposals that pass it.

    It leaves a share `excess` of the weight above it, unless fewer than `least` would then pass.
    Each particle stands for proposals in proportion to its mass.
    """
    order = np.argsort(-log_weights)[: (log_weights > -np.inf).sum()]
    weights = np.exp(log_weights[order] - log_weights.max())
    masses = masses[order] / masses.sum()
    above = np.cumsum(masses * weights) - np.cumsum(masses) * weights
    # Summed from the light end, since the total less `above` has no digits left there.
    lighter = np.r_[np.cumsum((masses * weights)[:0:-1])[::-1], 0.0]
    passing = np.cumsum(masses) + lighter / np.maximum(weights, 1e-300)
    highest = (above <= excess * (masses @ weights)).sum() - 1
    chosen = min(max(highest, (passing < least).sum()), len(order) - 1)
    return float(log_weights[order[chosen]]), min(float(passing[chosen]), 1.0)


def _thinned(
    posterior: Posterior, count: int, log_ceiling: float, passing: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """`count` proposals. Those not found within a bound on the tries are void, and weigh 0."""
    values, logs = np.zeros((count, posterior.joint.width)), np.full(count, -np.inf)
    filled, tries = 0, 2 * MOST_TRIES * count
    while filled < count and tries > 0:
        # A second sweep costs more than a few spare particles.
        short = count - filled
        size = (
            int((short + np.sqrt(1 - passing) * (0.03 * short + 2 * np.sqrt(short))) / passing) + 1
        )
        found, weights = posterior.draw(size := min(size, PARTICLES_AT_ONCE), rng)
        kept = np.flatnonzero(weights + rng.standard_exponential(size) >= log_ceiling)[:short]
        values[filled : filled + len(kept)] = found[kept]
        logs[filled : filled + len(kept)] = np.maximum(weights[kept], log_ceiling)
        filled += len(kept)
        tries -= size
    order = rng.permutation(count)
    return values[order], logs[order]


def _held(trials: Array, current: Array, rng: np.random.Generator) -> Array:
    """Which of each chain's trials it holds after each, by Metropolis's test; -1 before any."""
    bars = trials + rng.standard_exponential(trials.shape)
    held = np.empty(trials.shape, np.intp)
    for chain, weight in enumerate(current.tolist()):
        at, own = -1, trials[chain].tolist()
        for step, bar in enumerate(bars[chain].tolist()):
            if bar > weight:
                at, weight = step, own[step]
            held[chain, step] = at
    return held


def _records(log_ratios: Array) -> Array:
    """A record for each run of jumps along the last axis. A jump has no momentum and no step, and
    its `energy_error` is what Metropolis's test saw."""
    records = no_records(log_ratios.shape[:-1])
    records["acceptance_rate"] = np.exp(np.minimum(log_ratios, 0.0)).mean(axis=-1)
    records["energy_error"] = np.clip(-log_ratios[..., -1], -1e6, 1e6)
    records["n_steps"] = records["diverging"] = 0
    return records


def by_jumps(
    posterior: Posterior, jumps: int, chains: int, draws: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Blocks of values and records, of shape (chains, draws, ...), with `jumps` jumps to a draw.

    Jumps do not depend on the state, so many are weighed at once, and a loop only picks.
    """
    pilot, logs, masses = posterior.pilot()
    log_ceiling, passing = ceiling(logs, masses, _EXCESS_SHARE, 1 / MOST_TRIES)
    starts = resample((normalised(logs)[0] * masses)[None], chains, rng)[0]
    state, weight = pilot[starts], np.maximum(logs[starts], log_ceiling)
    own = np.arange(chains)[:, None]
    for block in blocks(
        _BURN_IN + draws, max(1, int(4 * PARTICLES_AT_ONCE * passing / (chains * jumps)))
    ):
        shape = (chains, block.stop - block.start, jumps)
        count = int(np.prod(shape))
        values, logs = _thinned(posterior, count, log_ceiling, passing, rng)
        trials = logs.reshape(chains, -1)
        held = _held(trials, weight, rng)
        held = np.where(held < 0, count + own, held + trials.shape[1] * own)
        values, logs = np.vstack([values, state]), np.r_[logs, weight]
        before = np.column_stack([weight, logs[held[:, :-1]]])
        state, weight = values[held[:, -1]], logs[held[:, -1]]
        kept = slice(max(_BURN_IN - block.start, 0), None)
        records = _records((trials - before).reshape(shape))
        yield values[held.reshape(shape)[:, kept, -1]], records[:, kept]
