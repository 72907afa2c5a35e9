"""Markov chains on one posterior: a standard normal prior times a costly likelihood."""

from collections.abc import Iterator

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._sampling.hmc.adaptation import DualAveraging, jittered
from kcef_graph._sampling.hmc.population import Clusters, LogLikelihood, log_prior
from kcef_graph._sampling.hmc.sampler import HMC
from kcef_graph._sampling.hmc.transition import State, accept, transition

_DIFFERENCE = 1e-3
_PILOT_CHAINS = 16
_STRIDE_PILOT = 256


class _Whitened:
    """The posterior at points = position @ root.T.

    Its gradient is a finite difference, which works for every kind of node. Any error in it costs
    acceptance alone, since a leapfrog path under any fixed force is reversible and keeps volume.
    """

    def __init__(self, log_likelihood: LogLikelihood, root: Array) -> None:
        self._log_likelihood, self._root = log_likelihood, root
        self._position: Array = np.empty(0)
        self._values: Array = np.empty(0)

    def _around(self, position: Array) -> Array:
        """The log-density at each position and beside it, kept for the other method's call."""
        if position is not self._position:
            d = position.shape[1]
            nudged = (position[:, None] + _DIFFERENCE * np.eye(d + 1, d, k=-1)).reshape(-1, d)
            points = np.clip(np.nan_to_num(nudged), -1e6, 1e6) @ self._root.T
            values = self._log_likelihood(points) + log_prior(points)
            self._position, self._values = position, values.reshape(-1, d + 1)
        return self._values

    def log_density(self, position: Array) -> Array:
        return self._around(position)[:, 0]

    def gradient(self, position: Array) -> Array:
        values = self._around(position)
        with np.errstate(invalid="ignore"):
            slope = (values[:, 1:] - values[:, :1]) / _DIFFERENCE
        # A step of a discrete node inside the difference is no force.
        return np.where(np.abs(slope) < 100, slope, 0.0)

    def contains(self, position: Array) -> Array:
        return np.ones(len(position), dtype=bool)


def _multiplier(settings: HMC, density: _Whitened, start: Array, rng: np.random.Generator) -> float:
    if settings.step_size is not None:
        return settings.step_size
    state, search = State.at(density, start), DualAveraging.start(0.5)
    for _ in range(settings.warmup):
        step = jittered(np.full((len(start), 1), search.current), rng)
        state, record = transition(density, state, step, 1, rng)
        search = search.update(float(record["acceptance_rate"].mean()))
    return search.averaged


def _odds(log_likelihood: LogLikelihood, clusters: Clusters, points: Array) -> Array:
    """The log-ratio of the posterior to the jumps' proposal."""
    return np.asarray(log_likelihood(points) + log_prior(points) - clusters.logpdf(points))


def _draws_per_path(
    log_likelihood: LogLikelihood, clusters: Clusters, particles: Array, rng: np.random.Generator
) -> int:
    """The better that jumps are accepted, the less often a path is needed."""
    points = np.vstack([particles[:_STRIDE_PILOT], clusters.sample(_STRIDE_PILOT, rng)])
    current, trial = _odds(log_likelihood, clusters, points).reshape(2, -1)
    return int(np.clip(500 * accept(trial - current, rng).mean(), 10, 250))


def run_chains(
    settings: HMC,
    log_likelihood: LogLikelihood,
    particles: Array,
    chains: int,
    draws: int,
    rng: np.random.Generator,
) -> Iterator[tuple[Array, Array]]:
    """Yield each draw's points, and the record of the leapfrog path that last moved them.

    Chains start at the particles. Between draws they try jumps proposed from the particles'
    clusters, which cross modes and change discrete values. A path costs as much as many jumps,
    so with jumps it is taken only now and then.
    """
    clusters = Clusters.fit(particles, rng)
    density, whiten = _Whitened(log_likelihood, clusters.root), np.linalg.inv(clusters.root).T
    multiplier = _multiplier(settings, density, particles[-_PILOT_CHAINS:] @ whiten, rng)
    position = particles[np.arange(chains) % len(particles)] @ whiten
    jumps = (settings.transitions or 6) * settings.jumps
    stride = _draws_per_path(log_likelihood, clusters, particles, rng) if jumps else 1
    for first in range(0, draws, stride):
        state = State.at(density, position)
        for _ in range(1 if jumps else settings.transitions or 1):
            step = jittered(np.full((chains, 1), multiplier), rng)
            state, record = transition(density, state, step, settings.steps, rng)
        position, count = state.position, min(stride, draws - first)
        if not jumps:
            yield position @ clusters.root.T, record
            continue
        # Jumps do not depend on the state, so a whole stride of them is evaluated at once.
        trials = clusters.sample(count * jumps * chains, rng)
        odds = _odds(log_likelihood, clusters, trials).reshape(-1, chains)
        points = position @ clusters.root.T
        current = state.log_density - clusters.logpdf(points)
        for index, trial in enumerate(trials.reshape(-1, *points.shape), start=1):
            moved = accept(odds[index - 1] - current, rng)
            points, current = (
                np.where(moved[:, None], trial, points),
                np.where(moved, odds[index - 1], current),
            )
            if index % jumps == 0:
                yield points, record
        position = points @ whiten
