"""The law of an integer node: a continuous law, rounded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.mixture import Mixture
from kcef_graph._laws.protocol import Gradient, Stratum

_WINDOW, _CDFS_AT_ONCE = 48, 8192


@dataclass(frozen=True, eq=False)
class Rounded:
    """P(k) is the mass of `latent` between k - ½ and k + ½."""

    latent: Mixture

    def given(self, x: Array) -> "RoundedBatch":
        return RoundedBatch(self.latent, x)


class RoundedBatch:
    def __init__(self, law: Mixture, x: Array) -> None:
        self._law, self._x, self._latent, self.size = law, x, law.given(x), len(x)
        self._lowest, self._highest = law.bounds[0] + 0.5, law.bounds[1] - 0.5

    def _round(self, y: Array) -> Array:
        return np.asarray(np.clip(np.ceil(y - 0.5), self._lowest, self._highest) + 0.0)

    def _logpdf(self, y: Array, rows: Array) -> tuple[Array, Array, Array]:
        """Log-probabilities, the indices of those in the upper tail, and of those on tiny steps."""
        latent, edges, both = self._latent, np.array([y - 0.5, y + 0.5]), np.array([rows, rows])
        lower, upper = latent.cdf(edges.ravel(), both.ravel()).reshape(2, -1)
        mass = upper - lower
        if (far := np.flatnonzero(upper > 0.999)).size:
            above = latent.sf(edges[:, far].ravel(), both[:, far].ravel()).reshape(2, -1)
            mass[far] = above[0] - above[1]
        logs = np.log(np.maximum(mass, 1e-300))
        # Where a step is too small for a difference of cdfs, the density is as good as flat on it.
        if (flat := np.flatnonzero(mass < 1e-6 * np.minimum(upper, 1 - upper) + 1e-14)).size:
            logs[flat] = latent.logpdf(y[flat], rows[flat])
        possible = (y == np.floor(y)) & (y >= self._lowest) & (y <= self._highest)
        return np.where(possible, logs, -np.inf), far, flat

    def logpdf(self, y: Array, rows: Array) -> Array:
        return self._logpdf(y, rows)[0]

    def logpdf_and_gradient(self, y: Array) -> Gradient:
        logs, far, flat = self._logpdf(y, np.arange(self.size))
        mass = np.where(logs > -np.inf, np.exp(logs), np.inf)
        mass[flat] = np.inf
        d_x = self._latent.log_mass_gradient(y - 0.5, y + 0.5, mass, far)
        if flat.size:
            d_x[flat] = self._law.given(self._x[flat]).logpdf_and_gradient(y[flat]).d_x
        return Gradient(logs, np.zeros(self.size), d_x)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        return np.zeros(len(y))

    def cdf(self, y: Array, rows: Array) -> Array:
        return self._latent.cdf(np.floor(y) + 0.5, rows)

    def sf(self, y: Array, rows: Array) -> Array:
        return self._latent.sf(np.floor(y) + 0.5, rows)

    def ppf(self, q: Array, rows: Array) -> Array:
        # q = cdf(k) puts the latent quantile on an edge, and must give k whichever way it errs.
        return self._round(self._latent.ppf(q, rows) - 1e-6)

    def is_atom(self, y: Array) -> Array:
        return np.ones(len(y), dtype=bool)

    def moments(self) -> tuple[Array, Array]:
        """A sum over the integers near the median, and the latent law's integral beyond them."""
        rows = np.arange(self.size)
        median = self.ppf(np.full(self.size, 0.5), rows)
        offsets = np.arange(-_WINDOW, _WINDOW + 1.0)
        points = median + np.r_[-_WINDOW - 1, offsets][:, None]
        edges = 1.0 * (points >= self._highest)
        lines, owners = np.nonzero((points >= self._lowest) & (points < self._highest))
        for block in blocks(len(lines), _CDFS_AT_ONCE):
            at = lines[block], owners[block]
            edges[at] = self.cdf(points[at], at[1])
        sums = np.vander(offsets, 3, increasing=True).T @ np.diff(edges, axis=0)
        far = np.full(self.size, np.inf)
        sums += self._latent.partial_moments(-far, median - _WINDOW - 0.5, median)
        sums += self._latent.partial_moments(median + _WINDOW + 0.5, far, median)
        return median + sums[1], sums[2] - sums[1] ** 2

    def _decode(self, decode: Callable[[Array, Array], Array], u: Array, rows: Array) -> Array:
        return self._round(decode(u, rows))

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        values, strata = self._latent.split(rng)
        return values, [p._replace(decode=partial(self._decode, p.decode)) for p in strata]
