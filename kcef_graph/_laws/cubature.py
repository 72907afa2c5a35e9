"""Fixed points and weights that integrate over a vector response."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._numerics.kernels import squared_distances

_DEGREES = 5.0
_WIDE_SHARE, _WIDE_SCALE = 0.15, 2.0


@dataclass(frozen=True, eq=False)
class Proposal:
    """Student bumps of shape `root @ root.T` on `centres`, and one wide round bump for safety."""

    centres: Array
    root: Array

    @cached_property
    def _whiten(self) -> Array:
        return np.linalg.inv(self.root).T

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((size, len(self.root)))
        noise /= np.sqrt(rng.chisquare(_DEGREES, (size, 1)) / _DEGREES)
        near = self.centres[rng.integers(len(self.centres), size=size)] + noise @ self.root.T
        return np.where(rng.random((size, 1)) < _WIDE_SHARE, _WIDE_SCALE * noise, near)

    def logpdf(self, z: Array) -> Array:
        d = len(self.root)
        power = -(_DEGREES + d) / 2
        peak = special.gammaln(-power) - special.gammaln(_DEGREES / 2)
        peak -= d / 2 * np.log(_DEGREES * np.pi)
        near = np.empty(len(z))
        for block in blocks(len(z), 256):
            squares = squared_distances(z[block] @ self._whiten, self.centres @ self._whiten)
            near[block] = np.exp(power * np.log1p(squares / _DEGREES)).mean(axis=1)
        near = np.log(np.maximum(near, 1e-300)) - np.linalg.slogdet(self.root)[1]
        wide = power * np.log1p(np.vecdot(z, z) / (_WIDE_SCALE**2 * _DEGREES))
        wide -= d * np.log(_WIDE_SCALE)
        return np.asarray(
            peak + np.logaddexp(np.log1p(-_WIDE_SHARE) + near, np.log(_WIDE_SHARE) + wide)
        )


@dataclass(frozen=True, eq=False)
class Cubature:
    """∫ f ≈ Σ exp(log_weights) f(points). Each quarter of the points, times 4, is a rule of its
    own, and the quarters' disagreement estimates the error."""

    points: Array
    log_weights: Array

    @classmethod
    def grid(cls, side: int, reach: float) -> "Cubature":
        """The trapezoid rule in the plane, in asinh coordinates, out to `reach`."""
        angles, step = np.linspace(-1, 1, side, retstep=True)
        angles, step = angles * np.arcsinh(reach / 3), step * np.arcsinh(reach / 3)
        quarters = [
            np.stack(np.meshgrid(angles[i::2], angles[j::2]), axis=-1).reshape(-1, 2)
            for i in (0, 1)
            for j in (0, 1)
        ]
        plane = np.concatenate(quarters)
        return cls(3 * np.sinh(plane), np.log(3 * step * np.cosh(plane)).sum(axis=1))

    @classmethod
    def importance(cls, proposal: Proposal, size: int, rng: np.random.Generator) -> "Cubature":
        points = proposal.sample(size, rng)
        return cls(points, -proposal.logpdf(points) - np.log(size))

    def integrate(self, log_values: Array) -> tuple[Array, Array, Array]:
        """For each row of values: the log-integral, its relative error, and each point's share."""
        logs = log_values + self.log_weights
        top = logs.max(axis=1, keepdims=True)
        shares = np.exp(logs - top)
        total = shares.sum(axis=1, keepdims=True)
        shares /= total
        quarters = 4 * shares.reshape(len(shares), 4, len(self.points) // 4).sum(axis=2)
        return (top + np.log(total))[:, 0], quarters.std(axis=1, ddof=1) / 2, shares
