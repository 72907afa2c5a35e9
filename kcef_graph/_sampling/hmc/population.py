"""A population of particles that finds a posterior's modes, and a proposal fitted to it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # loads its slow submodules only when they are used
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._sampling.hmc.transition import accept
from kcef_graph._sampling.hmc.weights import normalised, resample

LogLikelihood = Callable[[Array], Array]

_CLUSTERS, _DEGREES, _PRIOR_SHARE = 8, 6, 0.05
_MOST_STAGES, _MOVES = 60, 2


def log_prior(points: Array) -> Array:
    """The standard normal, up to a constant."""
    return np.asarray(-0.5 * np.vecdot(points, points))


@dataclass(frozen=True, eq=False)
class Clusters:
    """A mixture of Student laws, one per cluster of particles and one as wide as the prior."""

    shares: Array
    laws: list[Any]
    root: Array
    """A square root of the mean covariance within a cluster."""

    @classmethod
    def fit(cls, points: Array, rng: np.random.Generator) -> "Clusters":
        size, d = points.shape
        spread = points.std(axis=0) + 1e-9
        count = int(np.clip(len(np.unique(points, axis=0)) // (25 * d), 1, _CLUSTERS))
        with warnings.catch_warnings(action="ignore"):  # an empty cluster is simply left out
            labels = scipy.cluster.vq.kmeans2(points / spread, count, minit="++", rng=rng)[1]
        groups = [points[labels == label] for label in np.unique(labels)]
        scatters = np.array([len(g) * np.cov(g.T, bias=True).reshape(d, d) for g in groups])
        pooled = scatters.sum(axis=0) / size + np.diag((1e-4 * spread) ** 2)
        # Clusters cut one mode into slices, which must overlap to add up to something smooth.
        widen = 1 + (count > 1) / d
        laws = [
            scipy.stats.multivariate_t(
                g.mean(axis=0),
                widen * (s + d * pooled) / (len(g) + d),
                _DEGREES,
                allow_singular=True,
            )
            for g, s in zip(groups, scatters, strict=True)
        ]
        laws.append(scipy.stats.multivariate_t(np.zeros(d), np.eye(d), _DEGREES))
        shares = np.r_[[len(g) / size * (1 - _PRIOR_SHARE) for g in groups], _PRIOR_SHARE]
        return cls(shares, laws, np.linalg.cholesky(pooled))

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        counts = rng.multinomial(size, self.shares)
        parts = [
            np.reshape(law.rvs(count, random_state=rng), (count, -1))
            for law, count in zip(self.laws, counts, strict=True)
            if count
        ]
        return rng.permutation(np.concatenate(parts))

    def logpdf(self, points: Array) -> Array:
        logs = np.array([np.reshape(law.logpdf(points), -1) for law in self.laws])
        return np.asarray(special.logsumexp(logs, axis=0, b=self.shares[:, None]))


def _next_power(logs: Array, power: float) -> float:
    """The power of the likelihood at which half of the particles still count."""
    logs = logs[np.isfinite(logs)]

    def surplus(log_step: float) -> float:
        return float(normalised(np.exp(log_step) * logs)[1]) - len(logs) / 2

    longest = np.log(1 - power)
    if surplus(longest) >= 0:
        return 1.0
    return power + float(np.exp(scipy.optimize.brentq(surplus, -700, longest, xtol=0.05)))


def anneal(
    log_likelihood: LogLikelihood, points: Array, logs: Array, rng: np.random.Generator
) -> tuple[Array, bool]:
    """Carry draws from the prior, with their log-likelihoods, to the posterior by tempering.

    Returns the particles, and whether the likelihood's full power was reached in good time.
    """
    size, d = points.shape
    power = 0.0
    for _ in range(_MOST_STAGES):
        following = _next_power(logs, power)
        chosen = resample(normalised((following - power) * logs)[0], size, rng)
        points, logs, power = points[chosen], logs[chosen], following
        clusters = Clusters.fit(points, rng)
        for move in range(2 * _MOVES):
            if move % 2:
                lengths = np.exp(rng.uniform(-2, 1, (size, 1))) / np.sqrt(d)
                trial = points + lengths * rng.standard_normal((size, d)) @ clusters.root.T
                odds: Array = np.zeros(size)
            else:
                trial = clusters.sample(size, rng)
                odds = clusters.logpdf(points) - clusters.logpdf(trial)
            trial_logs = log_likelihood(trial)
            moved = accept(
                power * (trial_logs - logs) + log_prior(trial) - log_prior(points) + odds, rng
            )
            points[moved], logs[moved] = trial[moved], trial_logs[moved]
        if power >= 1:
            break
    return points, power >= 1
