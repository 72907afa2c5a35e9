"""Gaussian mixtures, one for each problem, that propose its unknown cells."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._sampling.weights import log_sum

_POINTS_A_PARAMETER = 2
"""A component must have this many effective points for each of its means and covariances."""
_GOLDEN = 0.618


@dataclass(frozen=True, eq=False)
class Mixtures:
    """Arrays of shape (problems, components, ...), in which covariance = root @ root.T.

    A problem with fewer unknowns than there are dimensions has standard normals in the others.
    """

    log_shares: Array
    means: Array
    roots: Array

    @classmethod
    def round(cls, used: Array, scales: Array, shares: Array) -> "Mixtures":
        """Centred components, each with its one of the `scales` in every `used` dimension."""
        deviations = np.where(used[:, None], scales[..., None], 1.0)
        roots = deviations[..., None] * np.eye(used.shape[1])
        return cls(np.tile(np.log(shares), (len(used), 1)), np.zeros(deviations.shape), roots)

    def take(self, problems: Array) -> "Mixtures":
        return Mixtures(self.log_shares[problems], self.means[problems], self.roots[problems])

    def beside(self, other: "Mixtures", share: float) -> "Mixtures":
        """Both sets of components, with this `share` for the other's."""
        return Mixtures(
            np.hstack([self.log_shares + np.log1p(-share), other.log_shares + np.log(share)]),
            np.hstack([self.means, other.means]),
            np.hstack([self.roots, other.roots]),
        )

    def widened(self, used: Array, scale: float) -> "Mixtures":
        return replace(self, roots=self.roots * np.where(used, scale, 1.0)[:, None, :, None])

    @property
    def mean(self) -> Array:
        return np.asarray(np.einsum("ck,ckd->cd", np.exp(self.log_shares), self.means))

    def sample(self, choice: Array, normal: Array) -> Array:
        """Points from uniforms of shape (problems, points) and normals of (problems, points, d)."""
        edges = np.cumsum(np.exp(self.log_shares), axis=1)
        chosen = (choice * edges[:, -1:] > edges.T[:-1, :, None]).sum(axis=0)
        points = np.empty(normal.shape)
        for k in range(self.means.shape[1]):
            # Points that no problem takes from this component are passed over.
            some = np.flatnonzero((chosen == k).any(axis=0))
            own = self.means[:, k, None] + normal[:, some] @ self.roots[:, k].mT
            points[:, some] = np.where((chosen[:, some] == k)[:, :, None], own, points[:, some])
        return points

    @cached_property
    def _whitening(self) -> tuple[Array, Array]:
        """The inverse roots, and the log of each component's share times its height."""
        inverse = np.linalg.inv(self.roots)
        return inverse, self.log_shares + np.linalg.slogdet(inverse)[1]

    def component_logs(self, points: Array) -> Array:
        """Share times density, but for the constant in 2π, as (components, problems, points)."""
        inverse, heights = self._whitening
        # With the points along the last axis, NumPy's inner loops are long.
        columns, shifts = np.ascontiguousarray(points.mT), inverse @ self.means[..., None]
        logs = np.empty((self.means.shape[1], *points.shape[:2]))
        for k in range(len(logs)):
            white = inverse[:, k] @ columns
            white -= shifts[:, k]
            logs[k] = heights[:, k, None] - 0.5 * np.einsum("cdn,cdn->cn", white, white)
        return logs

    def logpdf(self, points: Array) -> Array:
        """But for the constant in 2π. Dimensions that are not in use must hold 0."""
        return log_sum(self.component_logs(points), axis=0)

    @classmethod
    def fit(cls, points: Array, weights: Array, used: Array, most: int, rounds: int) -> "Mixtures":
        """Weighted expectation maximisation, in the `used` dimensions of each problem.

        Each problem gets as many components, up to `most`, as its effective points can support.
        """
        dimensions = used.sum(axis=1)
        effective = 1 / np.maximum(np.vecdot(weights, weights), 1e-9)
        parameters = (dimensions + 1) * (dimensions + 2) / 2
        counts = np.clip(effective // (_POINTS_A_PARAMETER * parameters), 1, most)
        members = _first_members(points, weights, counts)
        for _ in range(rounds if members.shape[1] > 1 else 0):
            logs = _from_members(points, weights, members, used).component_logs(points)
            members = np.exp(logs - log_sum(logs, axis=0)).swapaxes(0, 1)
        return _from_members(points, weights, members, used)


def _first_members(points: Array, weights: Array, counts: Array) -> Array:
    """Each point joins the nearest of some seeds, each heavy and far from those before it.

    The result has the shape (problems, components, points).
    """
    if counts.max() == 1:
        return np.ones((len(points), 1, points.shape[1]))
    problems, distances = np.arange(len(points)), []
    nearest = np.ones(weights.shape)
    for k in range(int(counts.max())):
        # A fixed quantile of weight × distance² stands in for the draw of k-means++.
        odds = np.cumsum(weights * nearest, axis=1)
        seeds = points[problems, (odds < (_GOLDEN * (k + 1) % 1) * odds[:, -1:]).sum(axis=1)]
        gaps = points - seeds[:, None]
        squares = np.einsum("cnd,cnd->cn", gaps, gaps)
        distances.append(np.where(k < counts[:, None], squares, np.inf))
        nearest = np.minimum(nearest, squares) if k else squares
    return np.asarray(np.argmin(distances, axis=0)[:, None] == np.arange(len(distances))[:, None])


def _from_members(points: Array, weights: Array, members: Array, used: Array) -> Mixtures:
    """The M-step, with covariances that err on the wide side."""
    own = weights[:, None] * members
    shares, dimensions = own.sum(axis=2), used.sum(axis=1)[:, None]
    own = own / np.maximum(shares, 1e-300)[:, :, None]
    effective = (shares > 0) / np.maximum(np.vecdot(own, own), 1e-300)
    means = own @ points
    scatter = np.empty((*means.shape, means.shape[2]))
    for k in range(means.shape[1]):
        centred = points - means[:, k, None]
        scatter[:, k] = (centred * own[:, k, :, None]).mT @ centred
    # A small component borrows the others' shape, and a problem with too few points stays wide.
    pooled = np.einsum("ck,ckij->cij", shares, scatter)
    borrowed = dimensions / (dimensions + effective + 1e-9)
    scatter += borrowed[:, :, None, None] * (pooled[:, None] - scatter)
    floor = np.where(effective.sum(axis=1, keepdims=True) < dimensions + 1.5, 0.5, 1e-15)
    scatter += np.where(used, floor, 1.0)[:, None, :, None] * np.eye(used.shape[1])
    variances, axes = np.linalg.eigh(scatter)
    # Most directions are as in the prior, and differ from 1 by no more than Marchenko and Pastur's
    # law allows. The others are widened, since a proposal that is too narrow costs far more.
    noise = np.minimum(np.sqrt(dimensions / (effective + 1e-9)), 0.3)[:, :, None]
    is_unmoved = np.abs(np.sqrt(np.abs(variances)) - 1) <= noise + 1e-9
    variances = np.where(is_unmoved, 1.0, np.maximum(variances, 1e-15) * (1 + noise) ** 2)
    # A symmetric root does not depend on the order or the signs of the axes.
    roots = (axes * np.sqrt(variances)[:, :, None]) @ axes.mT
    shares += shares.sum(axis=1, keepdims=True) == 0
    return Mixtures(np.log(np.maximum(shares, 1e-300)), means, roots)
