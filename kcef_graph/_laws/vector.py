"""The law of a vector-valued node: one KCEF over several columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kcef_graph._common.errors import SamplingWarning, warn
from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.cubature import Cubature, Proposal
from kcef_graph._laws.expansion import Expansion
from kcef_graph._laws.protocol import Gradient, Stratum, choose
from kcef_graph._numerics.bases import BaseDensity
from kcef_graph._numerics.warps import Warp

LARGE_ERROR = 0.05
# The estimate of the error stops at 1, where a single point holds all of the mass.
_UNKNOWN_ERROR = 0.5


def _warn_if_uncertain(error: float, columns: int) -> None:
    if error > LARGE_ERROR:
        amount = f"about {error:.2f} nats" if error < _UNKNOWN_ERROR else "any amount"
        warn(
            f"The normaliser of a {columns}-column node may be wrong by {amount}, and so may its "
            "logpdf. Use more regularization, or scalar nodes (graph='full'), which are "
            "normalised exactly.",
            SamplingWarning,
        )


@dataclass(frozen=True, eq=False)
class Vector:
    """p(z | x) ∝ Π base(z_i) exp(T(x, z)), in the coordinates of two affine warps."""

    x_warp: Warp
    y_warp: Warp
    base: BaseDensity
    expansion: Expansion
    cubature: Cubature
    proposal: Proposal

    def given(self, x: Array) -> "VectorBatch":
        return VectorBatch(self, self.x_warp(x))

    @cached_property
    def _table(self) -> Array:
        """T at the cubature's points, per feature; with no parents, every feature is 1."""
        points, root = self.cubature.points, not self.expansion.centres.shape[1]
        parts = (self.expansion.table(points[block]) for block in blocks(len(points), 256))
        return np.hstack([part.sum(axis=0, keepdims=True) if root else part for part in parts])

    def integrals(self, x: Array) -> Iterator[tuple[Array, tuple[Array, Array, Array]]]:
        """Blocks of row indices, with `Cubature.integrate` for them (for one, if all are alike)."""
        base = self.base.logpdf(self.cubature.points).sum(axis=1)
        if not x.shape[1]:
            yield np.arange(len(x)), self.cubature.integrate(self._table + base)
            return
        for block in blocks(len(x), 32):
            values = self.expansion.features(x[block]) @ self._table + base
            yield np.arange(len(x))[block], self.cubature.integrate(values)

    def pullback(self, x: Array, z: Array, shares: Array) -> Array:
        """The gradient in x of T(x, z) - log Z(x), given the cubature's shares of Z."""
        return self.expansion.pullback(x, self.expansion.table(z).T - shares @ self._table.T)


@dataclass(frozen=True, eq=False)
class VectorBatch:
    """The distributions at rows of warped parents, and the sampler's target in the coordinate z."""

    law: Vector
    x: Array

    @property
    def size(self) -> int:
        return len(self.x)

    @cached_property
    def _weights(self) -> Array:
        return self.law.expansion.weights(self.x)

    @cached_property
    def _normaliser(self) -> Array:
        """Rows: log Z, its error, and the sum of squared shares (1 / effective points)."""
        result = np.empty((3, self.size))
        for rows, (log_total, error, shares) in self.law.integrals(self.x):
            result[:, rows] = log_total, error, np.vecdot(shares, shares)
        return result

    def _unnormalised(self, z: Array, weights: Array) -> Array:
        tilt = np.empty(len(z))
        for block in blocks(len(z), 128):
            tilt[block] = np.vecdot(self.law.expansion.shapes(z[block]), weights[block])
        return np.asarray(tilt + self.law.base.logpdf(z).sum(axis=1))

    def _slope(self, z: Array, weights: Array) -> Array:
        slope = self.law.base.grad_logpdf(z)
        for block in blocks(len(z), 128):
            slope[block] += self.law.expansion.shapes.gradient(z[block], weights[block])
        return slope

    def _logpdf(self, y: Array, weights: Array, log_total: Array, error: Array) -> Array:
        _warn_if_uncertain(float(error.max(initial=0.0)), y.shape[1])
        z, slope = self.law.y_warp.with_slope(y)
        return np.asarray(self._unnormalised(z, weights) - log_total + np.log(slope).sum(axis=1))

    def logpdf(self, y: Array, rows: Array) -> Array:
        log_total, error, _ = self._normaliser[:, rows]
        return self._logpdf(y, self._weights[rows], log_total, error)

    def logpdf_and_gradient(self, y: Array) -> Gradient:
        law, z = self.law, self.law.y_warp(y)
        (log_total, error), d_x = np.empty((2, self.size)), np.zeros(self.x.shape)
        for rows, (total, doubt, shares) in law.integrals(self.x):
            log_total[rows], error[rows] = total, doubt
            if d_x.size:
                d_x[rows] = law.pullback(self.x[rows], z[rows], shares)
        logs = self._logpdf(y, self._weights, log_total, error)
        d_y = self.grad_logpdf(y, np.arange(self.size))
        return Gradient(logs, d_y, d_x * law.x_warp.with_slope(self.x)[1])

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        z, slope = self.law.y_warp.with_slope(y)
        return np.asarray(self._slope(z, self._weights[rows]) * slope)

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        error = 2 * float(np.sqrt(self._normaliser[2].max(initial=0.0)))
        stratum = Stratum(
            np.arange(self.size), self, lambda z, _: self.law.y_warp.inverse(z), error
        )
        return np.empty(self.spread.shape), [stratum] if self.size else []

    # The sampler's view.

    def log_density(self, position: Array) -> Array:
        return self._unnormalised(position, self._weights)

    def gradient(self, position: Array) -> Array:
        return self._slope(position, self._weights)

    def contains(self, position: Array) -> Array:
        return np.ones(len(position), dtype=bool)

    @property
    def spread(self) -> Array:
        widths = np.minimum(self.law.expansion.shapes.bandwidths, 1.0) / 2
        return np.tile(widths, (self.size, 1))

    def take(self, rows: Array) -> "VectorBatch":
        return replace(self, x=self.x[rows])

    def start(self, rng: np.random.Generator) -> Array:
        q, chosen = rng.random(self.size), np.empty(self.size, dtype=np.intp)
        for rows, (_, _, shares) in self.law.integrals(self.x):
            if len(shares) == 1:
                chosen[rows] = np.searchsorted(np.cumsum(shares[0])[:-1], q[rows])
            else:
                chosen[rows] = choose(shares, q[rows])
        return np.asarray(self.law.cubature.points[chosen])

    def start_from_base(self, rng: np.random.Generator) -> Array:
        return self.law.base.ppf(rng.uniform(1e-12, 1, self.spread.shape))

    def propose(self, rng: np.random.Generator) -> Array:
        return self.law.proposal.sample(self.size, rng)

    def log_proposal(self, position: Array) -> Array:
        return self.law.proposal.logpdf(position)

    def rank(self, position: Array) -> Array:
        """The cubature's cdf along a direction that no two points of a grid share."""
        direction = np.exp(-np.arange(position.shape[1]) / np.pi)
        along = self.law.cubature.points @ direction
        order = np.argsort(along)
        place = np.searchsorted(along[order], position @ direction).clip(1) - 1
        ranks = np.empty(self.size)
        for rows, (_, _, shares) in self.law.integrals(self.x):
            below = np.cumsum(shares[:, order], axis=1)
            ranks[rows] = below[np.arange(len(rows)) % len(below), place[rows]]
        return ranks
