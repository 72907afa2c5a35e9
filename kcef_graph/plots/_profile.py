"""The numbers behind a conditional plot: a node's probabilities along one parent."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import rel_entr

from kcef_graph._common.types import Array
from kcef_graph._laws.factor import Factor
from kcef_graph._model.distribution import Distribution
from kcef_graph._model.node import Node
from kcef_graph.plots._scale import Scale

_NEIGHBOURS, _VECTOR_DRAWS, _TAIL = 12, 2400, 0.002
_BINS, _CUTS, _CANDIDATES = 6, np.arange(1, 6) / 6, 400


def neighbour_weights(scale: Scale, grid: Array, values: Array) -> Array:
    """Each row's share in the average at each grid value, which is 0 at a level with no rows."""
    distance = np.abs(grid[:, None] - values)
    if scale.coarse:
        weights = (distance < 0.5).astype(float)
    else:
        reach = np.sort(distance, axis=1)[:, min(_NEIGHBOURS, len(values)) - 1, None]
        width = np.hypot(0.025 * (scale.high - scale.low), reach / 2)
        weights = np.exp(-0.5 * (distance / width) ** 2)
    return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300))


def information(rows: Array) -> Array:
    """The mutual information of each pair of columns over their sextiles, less that of chance."""

    def bins(values: Array) -> Array:
        distinct = np.unique(known := values[~np.isnan(values)])
        cuts = distinct[:-1] if len(distinct) <= _BINS else np.quantile(known, _CUTS)
        return np.where(np.isnan(values), -1, np.searchsorted(cuts, values))

    width = rows.shape[1]
    cells = np.column_stack([bins(values)[:, None] == np.arange(_BINS) for values in rows.T])
    counts = (cells.T.astype(float) @ cells).reshape(width, _BINS, width, _BINS).swapaxes(1, 2)
    left, right = counts.sum(axis=3), counts.sum(axis=2)
    total = np.maximum(left.sum(axis=2), 1)
    expected = left[..., None] * right[..., None, :] / total[..., None, None]
    freedom = ((left > 0).sum(axis=2) - 1) * ((right > 0).sum(axis=2) - 1)
    return np.asarray((rel_entr(counts, expected).sum(axis=(2, 3)) - freedom / 2) / total)


@dataclass(frozen=True, eq=False)
class Profile:
    """One column of a node at some parent rows, and the weights that average those rows.

    A vector-valued node has no cdf, so it is represented by `draws` of shape (draws, rows).
    """

    distribution: Distribution
    weights: Array
    draws: Array | None

    @classmethod
    def of(
        cls, factor: Factor, column: int, rows: Array, weights: Array, rng: np.random.Generator
    ) -> "Profile":
        distribution = Node(factor.in_steps).given(
            factor.predictors.decode(rows) if rows.size else None
        )
        if len(factor.columns) == 1:
            return cls(distribution, weights, None)
        draws = distribution.sample(-(-_VECTOR_DRAWS // len(rows)), rng=rng)
        return cls(distribution, weights, draws[..., column])

    def extent(self, tail: float = _TAIL) -> Array:
        """Values between which nearly all of the probability lies."""
        if self.draws is not None:
            return np.quantile(self.draws, [tail, 1 - tail])
        return np.concatenate(self.distribution.interval(1 - 2 * tail))

    def probabilities(self, values: tuple[object, ...]) -> Array:
        """The probability of each level or atom, of shape (values, grid)."""
        if not values:
            return np.empty((0, len(self.weights)))
        column = np.fromiter(values, dtype=object, count=len(values))[:, None]
        return np.asarray(self.distribution.pdf(column) @ self.weights.T)

    def cumulative(self, edges: Array) -> Array:
        """The probability up to each edge, of shape (edges, grid)."""
        if self.draws is not None:
            return np.asarray((self.draws <= edges[:, None, None]).mean(axis=1) @ self.weights.T)
        return np.asarray(self.distribution.cdf(edges[:, None]) @ self.weights.T)

    def quantiles(self, shares: Array, discrete: bool) -> Array:
        """The quantiles of a scalar node at each grid value, of shape (shares, grid)."""
        own = self.distribution.ppf(shares[:, None]).astype(float)
        if (self.weights.max(axis=1) == 1).all():
            return np.asarray(own[:, self.weights.argmax(axis=1)])
        # A mixture's quantile lies among those of its parts.
        values = np.quantile(own, np.linspace(0, 1, _CANDIDATES), method="nearest")
        values = np.unique(np.r_[values, np.linspace(own.min(), own.max(), _CANDIDATES // 2)])
        values = np.unique(np.rint(values)) if discrete else values
        found = np.column_stack(
            [
                values[np.searchsorted(cdf[:-1], shares)]
                if discrete
                else np.interp(shares, cdf, values)
                for cdf in self.cumulative(values).T
            ]
        )
        return np.where(self.weights.any(axis=1), found, np.nan)

    def masses(self, edges: Array, atoms: tuple[float, ...]) -> Array:
        """The probability of each cell without its atoms, of shape (cells, grid)."""
        if self.draws is not None:
            return _smoothed_histograms(self.draws, self.weights, edges)
        below = self.cumulative(edges)
        below -= (edges[:, None] >= np.array(atoms)) @ self.probabilities(atoms)
        return np.maximum(np.diff(below, axis=0), 0.0)

    def region_levels(self, edges: Array, atoms: tuple[float, ...]) -> Array:
        """For each cell, the share of the probability, atoms aside, that is in denser cells."""
        # What lies just outside the picture competes for a place in a region too.
        pad = len(edges) // 2
        steps = (edges[1] - edges[0]) * np.arange(1, pad + 1)
        masses = self.masses(np.r_[edges[0] - steps[::-1], edges, edges[-1] + steps], atoms)
        order = np.argsort(-masses, axis=0, kind="stable")
        ranked, denser = np.take_along_axis(masses, order, axis=0), np.empty_like(masses)
        np.put_along_axis(denser, order, np.cumsum(ranked, axis=0) - ranked, axis=0)
        levels = denser / np.maximum(masses.sum(axis=0), 1e-12)
        return np.where(masses > 1e-12, levels, 1.0)[pad:-pad]


def _smoothed_histograms(draws: Array, weights: Array, edges: Array) -> Array:
    """A kernel density estimate in each cell, with Silverman's bandwidth."""
    counts = np.column_stack([np.histogram(some, edges)[0] for some in draws.T])
    used = weights[weights.any(axis=1)]
    centred = draws - draws.mean()
    variances = used @ (centred**2).mean(axis=0) - (used @ centred.mean(axis=0)) ** 2
    effective = len(draws) / (used**2).sum(axis=1)
    bandwidth = np.median(0.9 * np.sqrt(np.abs(variances)) * effective**-0.2)
    cells = np.clip(bandwidth / (edges[1] - edges[0]), 0.5, len(edges))
    return np.asarray(gaussian_filter1d(counts @ weights.T / len(draws), cells, axis=0))
