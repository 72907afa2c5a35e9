"""The marginal likelihood of a Gaussian process on blocks of rows, with its derivatives."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._fit.rows import Sample, Sums, add
from kcef_graph._laws.regression import KernelSum, Term
from kcef_graph._numerics.kernels import CACHE_ENTRIES, Bumps, RationalKernel, gram, lifted
from kcef_graph._numerics.landmarks import cholesky

_SINGLE_NOISE = 1e-4
"""Noise of this share of the largest number in play dwarfs the error of single precision."""
_NOISY = 1e-3
"""The same for a whole process, as a share of the prior variance."""
_LEAST_VALUE = 1e-13
"""Smaller kernel values would lead to subnormal products, which are slow."""
_SAFE_NORM = 1e4
"""Squared distances up to this cannot be rounded to below zero by as much as a kernel's width."""


class OwnEffect(NamedTuple):
    """A term in one column, of low rank: its features are the kernel at the knots times `root`."""

    term: Term
    knots: Array
    root: Array

    def __call__(self, x: Array) -> Array:
        metric = self.term.metric
        return np.asarray(gram(self.term.kernel, x @ metric, self.knots @ metric) @ self.root)

    def summed(self, centres: Array, weights: Array) -> KernelSum:
        """The weighted sum of this term at the centres, on its few knots."""
        return KernelSum(self.term, self.knots, self.root @ (weights @ self(centres)))


@dataclass(frozen=True, eq=False)
class Covariance:
    """A sum of terms and `own` effects, plus `linear · (1 + a·b / columns)`.

    It is observed with variance `noise`, and the rows of a group have `shared` more in common.
    """

    terms: tuple[Term, ...]
    linear: float
    noise: float
    shared: float = 0.0
    own: tuple[OwnEffect, ...] = field(default=(), kw_only=True)

    def features(self, x: Array) -> Array:
        """Their inner products are the part of low rank: the line and the own effects."""
        line = np.column_stack([x / np.sqrt(x.shape[1]), np.ones(len(x))]) * np.sqrt(self.linear)
        return np.hstack([line, *(effect(x) for effect in self.own)])


class Gram:
    """A covariance at fixed rows, which keeps the work that each row needs alone."""

    def __init__(self, covariance: Covariance, x: Array) -> None:
        self._terms, self._features = covariance.terms, covariance.features(x)
        self._points = [x @ term.metric for term in self._terms]
        self.diagonal: Array = np.vecdot(self._features, self._features)
        self.diagonal += sum(term.amplitude for term in self._terms)

    def between(
        self, rows: Array | slice, other: "Gram", columns: Array | slice, precision: DTypeLike
    ) -> Array:
        """Distances are always in double precision, since they are differences of squares."""
        features, others = self._features[rows], other._features[columns]
        matrix: Array = features.astype(precision) @ others.T.astype(precision)
        for term, left, right in zip(self._terms, self._points, other._points, strict=True):
            for block, kernel in Bumps(term.kernel, right[columns]).in_blocks(lifted(left[rows])):
                kernel *= term.amplitude
                matrix[block] += kernel.astype(precision, copy=False)
        return matrix

    def upper(self, dtype: DTypeLike) -> Array:
        """The matrix on and above its diagonal, which is all that `cholesky` reads."""
        size = len(self.diagonal)
        matrix = np.zeros((size, size), dtype)
        for block in blocks(size, max(16, 2 * CACHE_ENTRIES // size)):
            matrix[block, block.start :] = self.between(
                block, self, slice(block.start, None), dtype
            )
        return matrix

    def precision(self, noise: Array | float) -> DTypeLike:
        """Single, if the noise in every row dwarfs its error."""
        return np.float32 if np.min(noise) > _NOISY * self.diagonal.mean() else np.float64


@dataclass(frozen=True, eq=False)
class Parameters:
    """The layout of a covariance's parameters in one vector.

    In order: for each kernel, a log inverse bandwidth per parent; each kernel's log amplitude;
    the logs of the linear, the noise and, if rows are `grouped`, the shared variance; and
    optionally a shear, which is added to the identity and mixes the columns before the bandwidths.
    """

    kernels: tuple[RationalKernel, ...]
    parent: Array
    grouped: bool = False

    @cached_property
    def bandwidths(self) -> int:
        return len(self.kernels) * (int(self.parent.max()) + 1)

    @property
    def unsheared(self) -> int:
        return self.bandwidths + len(self.kernels) + 2 + self.grouped

    def inverse_bandwidths(self, vector: Array) -> Array:
        """Of shape (kernels, columns)."""
        logs = vector[: self.bandwidths].reshape(len(self.kernels), -1)
        return np.asarray(np.exp(logs[:, self.parent]))

    def covariance(self, vector: Array) -> Covariance:
        variances = np.exp(vector[self.bandwidths : self.unsheared]).tolist()
        metrics = [np.diag(scales) for scales in self.inverse_bandwidths(vector)]
        if len(vector) > self.unsheared:
            shear = vector[self.unsheared :].reshape(metrics[0].shape)
            metrics = [metric + shear @ metric for metric in metrics]
        return Covariance(
            tuple(map(Term, self.kernels, metrics, variances)), *variances[len(metrics) :]
        )

    @cached_property
    def membership(self) -> Array:
        """Of shape (parents, columns)."""
        return np.asarray(np.arange(self.parent.max() + 1)[:, None] == self.parent)


class Blocks(NamedTuple):
    """Blocks of one size. Rows come last, so x is (blocks, columns, rows) and y likewise."""

    x: Array
    y: Array
    weight: Array
    group: Array

    @classmethod
    def at(cls, rows: Array, sample: Sample, y: Array) -> "Blocks":
        """The blocks whose row numbers are the rows of `rows`. The sample holds x."""
        weight = sample.weight[rows] / sample.weight[rows].mean()
        return cls(sample.values[rows].mT.copy(), y[rows].mT.copy(), weight, sample.group[rows])


def _norms(points: Array) -> Array:
    return np.asarray(np.einsum("bji,bji->bi", points, points)[:, None])


class _Term(NamedTuple):
    """A term in each block. Twice its derivative in s is factor · values · reciprocals."""

    points: Array
    values: Array
    reciprocals: Array
    factor: float

    @classmethod
    def of(cls, kernel: RationalKernel, amplitude: float, points: Array) -> "_Term":
        norms = _norms(points)
        left = np.hstack([points, norms, np.ones_like(norms)]).mT
        sums = left @ np.hstack([-2 * points, np.ones_like(norms), norms + kernel.width])
        farthest = kernel.width * _LEAST_VALUE ** (-1 / kernel.power)
        if 4 * norms.max() > min(farthest - kernel.width, _SAFE_NORM):
            sums.clip(0, farthest, out=sums)
        root = amplitude ** (1 / kernel.power)
        reciprocals = np.divide(kernel.width * root, sums, out=sums)
        values = kernel.raised(reciprocals.copy()) if kernel.squarings else reciprocals
        return cls(points, values, reciprocals, -2 * kernel.power / (kernel.width * root))


class Marginal:
    """The negative log-likelihood of independent blocks, in which the outputs share the kernel.

    `value` needs only a factorisation, so a search asks for `derivatives` where it will go on.
    """

    def __init__(self, parameters: Parameters, vector: Array, blocks: Blocks) -> None:
        self._parameters, self._vector = parameters, vector
        covariance = parameters.covariance(vector)
        x, ones = blocks.x - blocks.x.mean(axis=2, keepdims=True), np.ones_like(blocks.x[:, :1])
        points = [term.metric.T @ x for term in covariance.terms]
        linear = np.hstack([blocks.x / np.sqrt(x.shape[1]), ones]) * covariance.linear**0.5
        terms = list(zip(parameters.kernels, covariance.terms, points, strict=True))
        largest = _norms(linear).max() + sum(
            term.amplitude * (kernel.power / 4 + 1 + _norms(z).max()) for kernel, term, z in terms
        )
        noise = covariance.noise / blocks.weight
        dtype: Any = np.float32 if noise.min() > _SINGLE_NOISE * largest else np.float64
        self._x, self._linear, self._noise = (part.astype(dtype) for part in (x, linear, noise))
        self._terms = [_Term.of(kernel, t.amplitude, z.astype(dtype)) for kernel, t, z in terms]
        matrices = self._linear.mT @ self._linear.copy()
        for term in self._terms:
            matrices += term.values
        if parameters.grouped:
            self._shared = (blocks.group[:, None] == blocks.group[..., None]) * dtype(
                covariance.shared
            )
            matrices += self._shared
        diagonals = np.einsum("bii->bi", matrices)
        diagonals += noise + 1e-13 * diagonals.sum(axis=1, keepdims=True)
        self._factors = [cholesky(matrix) for matrix in matrices]
        self._white = self._solved(blocks.y.astype(dtype))
        log_roots = np.log([factor.diagonal() for factor in self._factors]).sum(dtype=float)
        self.value = float(
            0.5 * np.square(self._white).sum(dtype=float) + blocks.y.shape[1] * log_roots
        )

    def _solved(self, values: Array, from_right: bool = False) -> Array:
        """L⁻¹ Vᵀ, or else Vᵀ L⁻¹, for each block's `values` V, which its transpose overwrites."""
        solve = linalg.get_blas_funcs("trsm", dtype=values.dtype)
        for factor, block in zip(self._factors, values, strict=True):
            block[:] = solve(1.0, factor, block.T, side=from_right, lower=1, overwrite_b=1).T
        return values

    def derivatives(self) -> Sums:
        """The gradient, and as curvature the average information ½ (K_i α)ᵀ K⁻¹ (K_j α).

        That is due to Gilmour, Thompson and Cullis (Biometrics 1995), and needs no trace.
        """
        count, outputs, rows = self._white.shape
        identities = np.zeros((count, rows, rows), self._x.dtype)
        np.einsum("bii->bi", identities)[:] = 1
        roots = self._solved(identities, from_right=True)  # which BLAS does a third quicker
        precision, alpha = roots @ roots.mT, self._white @ roots.mT
        parts = self._changes(precision, alpha)
        traces = np.concatenate([trace for trace, _ in parts]).astype(float)
        pushes = np.concatenate([pushed for _, pushed in parts], axis=1)
        white = (pushes.reshape(count, -1, rows) @ roots).reshape(count, len(traces), -1)
        fit = (white @ self._white.reshape(count, -1, 1)).sum(axis=(0, 2), dtype=float)
        white = white.astype(float)
        return 0.5 * (outputs * traces - fit), 0.5 * (white @ white.mT).sum(axis=0)

    def _changes(self, precision: Array, alpha: Array) -> list[Sums]:
        """For runs of parameters: tr(K⁻¹ K_i), and K_i α as (blocks, parameters, outputs, rows)."""
        parameters, noise = self._parameters, self._noise
        x, linear = self._x, self._linear
        scales, columns = parameters.inverse_bandwidths(self._vector).astype(x.dtype), x.shape[1]
        bandwidths, variances, shears = [], [], []
        for k, (z, kernel, reciprocals, factor) in enumerate(self._terms):
            slope = kernel * reciprocals
            trace, pushed = _differences(slope, precision, alpha, z, z)
            members = (factor * parameters.membership).astype(x.dtype)
            grouped = members @ pushed.reshape(len(x), columns, -1)
            bandwidths.append((members @ trace, grouped.reshape(len(x), -1, *alpha.shape[1:])))
            variances.append((np.vdot(precision, kernel), alpha @ kernel))
            if len(self._vector) > parameters.unsheared:
                right = np.tile(factor * scales[k, :, None] * z, (1, columns, 1))
                shears.append(_differences(slope, precision, alpha, x.repeat(columns, 1), right))
        variances.append((np.vdot(linear @ precision, linear), alpha @ linear.mT @ linear))
        variances.append((np.einsum("bii,bi->", precision, noise), noise[:, None] * alpha))
        if parameters.grouped:
            variances.append((np.vdot(precision, self._shared), alpha @ self._shared))
        singles: list[Sums] = [(np.array([trace]), pushed[:, None]) for trace, pushed in variances]
        return [*bandwidths, *singles, *([add(shears)] if shears else [])]


def _differences(slope: Array, precision: Array, alpha: Array, a: Array, b: Array) -> Sums:
    """tr(precision D) and D α for each column's D_ij = slope_ij (a_i - a_j)(b_i - b_j)."""
    product = a * b
    weighted = np.hstack([b, np.ones_like(b[:, :1])]) @ (slope * precision)
    trace = 2 * (product * weighted[:, -1:] - a * weighted[:, :-1]).sum(axis=(0, 2))

    def spread(values: Array) -> Array:
        pairs = values[:, :, None] * alpha[:, None]
        return np.asarray(pairs.reshape(len(a), -1, a.shape[2]) @ slope).reshape(pairs.shape)

    cross = a[:, :, None] * spread(b)
    cross += cross if a is b else b[:, :, None] * spread(a)
    return trace, product[:, :, None] * (alpha @ slope)[:, None] - cross + spread(product)
