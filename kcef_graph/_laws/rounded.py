"""The law of an integer node: a continuous law, rounded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.mixture import Mixture
from kcef_graph._laws.protocol import Gradient, Stratum

_WINDOW, _GROWTH, _CDFS_AT_ONCE = 48, 1.03, 8192


def _none() -> Array:
    return np.zeros(0)


def moved(values: Array, old: Array, new: Array) -> Array:
    """The map that takes each old knot to its new one, is straight between, and shifts beyond."""
    if not old.size:
        return values
    inner = values.clip(old[0], old[-1])
    return np.asarray(np.interp(inner, old, new) + (values - inner))


@dataclass(frozen=True, eq=False)
class Rounded:
    """P(k) is the mass of `latent` between the cuts of k - ½ and k + ½.

    Each of the `edges` is moved to its one of the `cuts`, and others in line with their neighbours.
    """

    latent: Mixture
    edges: Array = field(default_factory=_none)
    cuts: Array = field(default_factory=_none)

    def cut(self, edge: Array) -> Array:
        return moved(edge, self.edges, self.cuts)

    def edge(self, cut: Array) -> Array:
        """The inverse of `cut`."""
        return moved(cut, self.cuts, self.edges)

    def given(self, x: Array) -> "RoundedBatch":
        return RoundedBatch(self, x)


class RoundedBatch:
    def __init__(self, law: Rounded, x: Array) -> None:
        self._law, self._x, self._latent, self.size = law, x, law.latent.given(x), len(x)
        self._lowest, self._highest = law.latent.bounds[0] + 0.5, law.latent.bounds[1] - 0.5

    def _round(self, latent: Array, slack: float = 0.0) -> Array:
        y = np.ceil(self._law.edge(latent) - slack - 0.5)
        return np.asarray(np.clip(y, self._lowest, self._highest) + 0.0)

    def _cell(self, y: Array) -> Array:
        return self._law.cut(np.array([y - 0.5, y + 0.5]))

    def _flat(self, y: Array) -> tuple[Array, Array]:
        """The middle and the log-width of each value's cell."""
        if not self._law.edges.size:
            return y, np.zeros(len(y))
        inner = y.clip(self._law.edges[0] - 1, self._law.edges[-1] + 1)
        return self._law.cut(y), np.log(np.diff(self._cell(inner), axis=0)[0].clip(1e-300))

    def _logpdf(self, y: Array, rows: Array) -> tuple[Array, Array, Array]:
        """Log-probabilities, the indices of those in the upper tail, and of those on tiny steps."""
        latent, edges, both = self._latent, self._cell(y), np.array([rows, rows])
        lower, upper = latent.cdf(edges.ravel(), both.ravel()).reshape(2, -1)
        mass = upper - lower
        if (far := np.flatnonzero(upper > 0.999)).size:
            above = latent.sf(edges[:, far].ravel(), both[:, far].ravel()).reshape(2, -1)
            mass[far] = above[0] - above[1]
        logs = np.log(np.maximum(mass, 1e-300))
        # Where a step is too small for a difference of cdfs, the density is as good as flat on it.
        if (flat := np.flatnonzero(mass < 1e-6 * np.minimum(upper, 1 - upper) + 1e-14)).size:
            middle, log_width = self._flat(y[flat])
            logs[flat] = latent.logpdf(middle, rows[flat]) + log_width
        possible = (y == np.floor(y)) & (y >= self._lowest) & (y <= self._highest)
        return np.where(possible, logs, -np.inf), far, flat

    def logpdf(self, y: Array, rows: Array) -> Array:
        return self._logpdf(y, rows)[0]

    def logpdf_and_gradient(self, y: Array) -> Gradient:
        logs, far, flat = self._logpdf(y, np.arange(self.size))
        mass = np.where(logs > -np.inf, np.exp(logs), np.inf)
        mass[flat] = np.inf
        lower, upper = self._cell(y)
        d_x = self._latent.log_mass_gradient(lower, upper, mass, far)
        if flat.size:
            latent = self._law.latent.given(self._x[flat])
            d_x[flat] = latent.logpdf_and_gradient(self._law.cut(y[flat])).d_x
        return Gradient(logs, np.zeros(self.size), d_x)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        return np.zeros(len(y))

    def cdf(self, y: Array, rows: Array) -> Array:
        return self._latent.cdf(self._law.cut(np.floor(y) + 0.5), rows)

    def sf(self, y: Array, rows: Array) -> Array:
        return self._latent.sf(self._law.cut(np.floor(y) + 0.5), rows)

    def ppf(self, q: Array, rows: Array) -> Array:
        # q = cdf(k) puts the latent quantile on an edge, and must give k whichever way it errs.
        return self._round(self._latent.ppf(q, rows), 1e-6)

    def is_atom(self, y: Array) -> Array:
        return np.ones(len(y), dtype=bool)

    def _summed_edges(self, median: Array) -> Array:
        """For each row, every edge near the median, and ever fewer as far as any has been moved."""
        edges, own = median + np.arange(-_WINDOW - 0.5, _WINDOW + 1)[:, None], self._law.edges
        reach = np.abs(own[:, None] - median).max(initial=0.0)
        if reach <= _WINDOW + 1:
            return np.asarray(edges)
        steps = _WINDOW * _GROWTH ** np.arange(np.log(reach / _WINDOW) / np.log(_GROWTH))
        outer = (median + np.r_[-steps, steps].round()[:, None] + 0.5).clip(own[0], own[-1])
        return np.sort(np.vstack([edges, outer, np.tile(own[:, None], self.size)]), axis=0)

    def moments(self) -> tuple[Array, Array]:
        """A sum between `_summed_edges`, and the latent law's integral beyond them."""
        rows, far = np.arange(self.size), np.full(self.size, np.inf)
        median = self.ppf(np.full(self.size, 0.5), rows)
        edges = self._summed_edges(median)
        cuts, offsets = self._law.cut(edges), (edges[1:] + edges[:-1]) / 2 - median
        below = 1.0 * (edges > self._highest)
        lines, owners = np.nonzero((edges > self._lowest) & (edges < self._highest))
        for block in blocks(len(lines), _CDFS_AT_ONCE):
            at = lines[block], owners[block]
            below[at] = self._latent.cdf(cuts[at], at[1])
        masses = np.diff(below, axis=0)
        sums = np.array([(masses * offsets**power).sum(axis=0) for power in range(3)])
        sums += self._latent.partial_moments(-far, cuts[0], median + cuts[0] - edges[0])
        sums += self._latent.partial_moments(cuts[-1], far, median + cuts[-1] - edges[-1])
        return median + sums[1], sums[2] - sums[1] ** 2

    def _decode(self, decode: Callable[[Array, Array], Array], u: Array, rows: Array) -> Array:
        return self._round(decode(u, rows))

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        values, strata = self._latent.split(rng)
        return values, [p._replace(decode=partial(self._decode, p.decode)) for p in strata]
