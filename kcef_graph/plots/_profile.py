"""The numbers behind a conditional plot: a node's probabilities along one parent."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from kcef_graph._common.types import Array
from kcef_graph._laws.factor import Factor
from kcef_graph._model.distribution import Distribution
from kcef_graph._model.node import Node
from kcef_graph.plots._scale import Scale

_NEIGHBOURS, _VECTOR_DRAWS, _TAIL = 12, 2400, 0.002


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


def most_informative(parents: Array, response: Array) -> int:
    """The parent column with the most mutual information with the response, over sextiles."""

    def bins(values: Array) -> Array:
        distinct, ranks = np.unique(values, return_inverse=True)
        cuts = np.quantile(values, np.arange(1, 6) / 6)
        return np.asarray(ranks if len(distinct) <= 6 else np.searchsorted(cuts, values))

    def entropy(cells: Array) -> float:
        shares = np.unique(cells, return_counts=True)[1] / len(cells)
        return float(-shares @ np.log(shares))

    own = bins(response)
    return int(np.argmax([entropy(x) - entropy(6 * x + own) for x in map(bins, parents.T)]))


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
        distribution = Node(factor).given(factor.predictors.decode(rows) if rows.size else None)
        if len(factor.columns) == 1:
            return cls(distribution, weights, None)
        draws = distribution.sample(-(-_VECTOR_DRAWS // len(rows)), rng=rng)
        return cls(distribution, weights, draws[..., column])

    def extent(self) -> Array:
        """Values between which nearly all of the probability lies."""
        if self.draws is not None:
            return np.quantile(self.draws, [_TAIL, 1 - _TAIL])
        return np.concatenate(self.distribution.interval(1 - 2 * _TAIL))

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
