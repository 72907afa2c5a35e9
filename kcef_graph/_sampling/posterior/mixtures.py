"""Gaussian mixtures, one for each case, that propose the unknown cells."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._sampling.posterior.weights import normalised

_ROWS_A_PARAMETER = 4
"""A component must have this many effective points for each of its means and covariances."""
_LOCAL_WIDTH, _ROUNDNESS, _STEEPEST_DROP = 1.3, 0.2, 50.0


@dataclass(frozen=True, eq=False)
class Mixtures:
    """Arrays of shape (cases, components, ...), in which covariance = root @ root.T.

    A case with fewer unknowns than there are dimensions has standard normals in the others.
    """

    log_shares: Array
    means: Array
    roots: Array

    @classmethod
    def round(cls, scales: Array) -> "Mixtures":
        """One centred component for each row of `scales`."""
        roots = scales[:, None, :, None] * np.eye(scales.shape[1])
        return cls(np.zeros((len(scales), 1)), np.zeros(roots.shape[:3]), roots)

    @classmethod
    def around(cls, points: Array, heights: Array, seeds: Array, used: Array, root: Array) -> Self:
        """A component at each of the points numbered `seeds`, shaped by its nearest neighbours.

        It is narrow toward those whose `heights`, the target's log-densities, are much lower.
        Each case's `root` sets the metric.
        """
        cases, d = np.arange(len(points))[:, None], used.sum(axis=1)[:, None, None]
        white = points @ np.linalg.inv(root).mT
        squares = np.square(white[:, None] - white[cases, seeds, None]).sum(axis=3)
        counts = np.minimum(
            2 * d + 1 + points.shape[1] // (4 * seeds.shape[1]), points.shape[1] - 1
        )
        near = cases[..., None], np.argsort(squares)[:, :, 1 : counts.max() + 1]
        with np.errstate(invalid="ignore"):
            drops = np.fmin(heights[cases, seeds, None] - heights[near], _STEEPEST_DROP).clip(0)
        weights = (np.arange(counts.max()) < counts) / counts * _LOCAL_WIDTH**2 / (1 + drops / d)
        gaps = white[near] - white[cases, seeds, None]
        scatter, eye = (gaps * weights[..., None]).mT @ gaps, np.eye(used.shape[1])
        scatter += (_ROUNDNESS * np.linalg.trace(scatter)[..., None] / d + 1e-24)[..., None] * eye
        scatter = np.where((used[:, :, None] & used[:, None])[:, None], scatter, eye)
        log_shares = np.full(seeds.shape, -np.log(seeds.shape[1]))
        return cls(log_shares, points[cases, seeds], root[:, None] @ np.linalg.cholesky(scatter))

    def take(self, cases: Array) -> "Mixtures":
        return Mixtures(self.log_shares[cases], self.means[cases], self.roots[cases])

    def beside(self, other: "Mixtures", shares: Array | float) -> "Mixtures":
        """Both sets of components, with one of these `shares` for the other's in each case."""
        with np.errstate(divide="ignore"):
            own, others = np.log1p(-np.c_[shares]), np.log(np.c_[shares])
        return Mixtures(
            np.hstack([self.log_shares + own, other.log_shares + others]),
            np.hstack([self.means, other.means]),
            np.hstack([self.roots, other.roots]),
        )

    def hedged(self, share: float, scale: float) -> "Mixtures":
        """With a `share` for copies that are wider by `scale`, which keeps heavy weights rare."""
        return self.beside(replace(self, roots=scale * self.roots), share)

    def measured(self, values: Array, variances: Array) -> "Mixtures":
        """The first component, given `values` measured with each row of `variances` in turn."""
        whiten, noise = np.linalg.inv(self.roots[:, :1]), 1 / variances
        covariances = np.linalg.inv(whiten.mT @ whiten + noise[..., None] * np.eye(noise.shape[2]))
        pulls = noise * (values[:, None] - self.means[:, :1])
        return Mixtures(
            np.full(noise.shape[:2], -np.log(noise.shape[1])),
            self.means[:, :1] + np.vecdot(covariances, pulls[:, :, None]),
            np.linalg.cholesky(covariances),
        )

    def sample(self, choice: Array, normal: Array) -> Array:
        """Points from uniforms of shape (cases, points) and normals of (cases, points, d)."""
        edges = np.cumsum(np.exp(self.log_shares), axis=1)
        chosen = (choice * edges[:, -1:] > edges.T[:-1, :, None]).sum(axis=0)
        points = np.empty(normal.shape)
        for k in range(self.means.shape[1]):
            # Points that no case takes from this component are passed over.
            some = np.flatnonzero((chosen == k).any(axis=0))
            own = self.means[:, k, None] + normal[:, some] @ self.roots[:, k].mT
            points[:, some] = np.where((chosen[:, some] == k)[:, :, None], own, points[:, some])
        return points

    def _component_logs(self, points: Array) -> Array:
        """Share times density, but for the constant in 2π, as (cases, points, components)."""
        whiten, logs = np.linalg.inv(self.roots), np.empty((self.means.shape[1], *points.shape[:2]))
        # With the points along the last axis, NumPy's inner loops are long.
        columns, shifts = np.ascontiguousarray(points.mT), whiten @ self.means[..., None]
        for k in range(len(logs)):
            white = whiten[:, k] @ columns
            white -= shifts[:, k]
            logs[k] = -0.5 * np.einsum("cdn,cdn->cn", white, white)
        logs += (self.log_shares + np.linalg.slogdet(whiten)[1]).T[:, :, None]
        return np.moveaxis(logs, 0, 2)

    def log_ratio(self, points: Array) -> Array:
        """The log-density, less the standard normal's."""
        logs = self._component_logs(points)
        top = logs.max(axis=2)
        total = np.log(np.exp(logs - top[:, :, None]).sum(axis=2))
        return np.asarray(top + total + 0.5 * np.vecdot(points, points))

    @classmethod
    def fit(cls, points: Array, weights: Array, used: Array, most: int, rounds: int) -> "Mixtures":
        """Weighted expectation maximisation, in the `used` dimensions of each case.

        Each case gets as many components, up to `most`, as its effective points can support.
        """
        d, effective = used.sum(axis=1), 1 / np.maximum(np.vecdot(weights, weights), 1e-9)
        counts = np.clip(effective // (_ROWS_A_PARAMETER * (d + 1) * (d + 2) / 2), 1, most)
        points = points * used[:, None]
        members = _first_members(points, weights, counts)
        for _ in range(rounds if members.shape[2] > 1 else 0):
            members = normalised(_moments(points, weights, members, used)._component_logs(points))[
                0
            ]
        return _moments(points, weights, members, used)


def _first_members(points: Array, weights: Array, counts: Array) -> Array:
    """Each point joins the nearest of some seeds, each heavy and far from those before it."""
    cases, distances = np.arange(len(points)), []
    nearest = np.ones(weights.shape)
    for k in range(int(counts.max())):
        # A fixed quantile of weight × distance² stands in for the draw of k-means++.
        odds = np.cumsum(weights * nearest, axis=1)
        seeds = points[cases, (odds < (0.618 * (k + 1) % 1) * odds[:, -1:]).sum(axis=1)]
        squares = np.square(points - seeds[:, None]).sum(axis=2)
        distances.append(np.where(k < counts[:, None], squares, np.inf))
        nearest = np.minimum(nearest, squares) if k else squares
    return np.asarray(np.argmin(distances, axis=0)[:, :, None] == np.arange(len(distances)))


def _moments(points: Array, weights: Array, members: Array, used: Array) -> Mixtures:
    own = (weights[:, :, None] * members).mT
    shares, d = own.sum(axis=2), used.sum(axis=1)[:, None]
    own = own / np.maximum(shares, 1e-300)[:, :, None]
    effective, means = (shares > 0) / np.maximum(np.vecdot(own, own), 1e-300), own @ points
    scatter = np.empty((*means.shape, means.shape[2]))
    for k in range(means.shape[1]):
        centred = points - means[:, k, None]
        scatter[:, k] = (centred * own[:, k, :, None]).mT @ centred
    # A small component borrows the others' shape, and a case with too few points stays wide.
    pooled, borrowed = np.einsum("ck,ckij->cij", shares, scatter), d / (d + effective + 1e-9)
    scatter += borrowed[:, :, None, None] * (pooled[:, None] - scatter)
    floor = np.where(effective.sum(axis=1, keepdims=True) < d + 1.5, 0.5, 1e-15)
    scatter += np.where(used, floor, 1.0)[:, None, :, None] * np.eye(used.shape[1])
    variances, axes = np.linalg.eigh(scatter)
    # Most directions are as in the prior, and differ from 1 by no more than Marchenko and Pastur's
    # law allows. The others are widened, since a proposal that is too narrow costs far more.
    noise = np.minimum(np.sqrt(d / (effective + 1e-9)), 0.3)[:, :, None]
    unmoved = np.abs(np.sqrt(np.abs(variances)) - 1) < noise
    variances = np.where(unmoved, 1.0, np.maximum(variances, 1e-15) * (1 + noise) ** 2)
    # A symmetric root does not depend on the order or the signs of the axes.
    roots = (axes * np.sqrt(variances)[:, :, None]) @ axes.mT
    with np.errstate(divide="ignore"):
        return Mixtures(np.log(shares + (shares.sum(axis=1, keepdims=True) == 0)), means, roots)
