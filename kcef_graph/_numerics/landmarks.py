"""Landmarks by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022), in batches."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from kcef_graph._common.types import Array
from kcef_graph._numerics.kernels import Bumps, Kernel, lifted


class Landmarks(NamedTuple):
    """K ≈ features @ features.T, where features = K[:, rows] @ whitener()."""

    rows: Array
    features: Array

    def first(self, count: int) -> "Landmarks":
        return self._replace(rows=self.rows[:count], features=self.features[:, :count])

    def whitener(self) -> Array:
        return invert_lower(np.tril(self.features[self.rows])).T


def invert_lower(triangle: Array) -> Array:
    return np.asarray(lapack.get_lapack_funcs("trtri", (triangle,))(triangle, lower=1)[0])


def cholesky(matrix: Array) -> Array:
    """L for matrix = L Lᵀ, in the matrix's precision. The symmetric `matrix` is overwritten."""
    factor, failure = lapack.get_lapack_funcs("potrf", (matrix,))(matrix.T, lower=1, overwrite_a=1)
    if failure:
        raise np.linalg.LinAlgError("The kernel matrix is not positive definite.")
    return np.asarray(factor)


def inverse_cholesky(matrix: Array) -> Array:
    """The inverse of `cholesky`'s result."""
    return invert_lower(cholesky(matrix))


def lower_times(triangle: Array, matrix: Array) -> Array:
    """triangle @ matrix, at half the cost. It may overwrite the matrix, whose precision it has."""
    multiply = blas.strmm if matrix.dtype == np.float32 else blas.dtrmm
    return np.asarray(
        multiply(1.0, triangle, matrix.T, side=1, lower=1, trans_a=1, overwrite_b=1).T
    )


def least_pivot(diagonal: Array) -> float:
    """A variance below this is lost in the rounding of the diagonal's precision."""
    return (1e-5 if diagonal.dtype == np.float32 else 1e-11) * float(np.mean(diagonal))


def batch_size(rank: int, limit: int) -> int:
    return min(max(16, rank // 4), limit - rank)


def distinct_draws(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """The positions that come up in so many draws."""
    running = weights.cumsum()
    return np.unique(running.searchsorted(running[-1] * rng.random(count), side="right"))


def independent(covariance: Array, least: float) -> tuple[Array, Array, Array]:
    """The rows that each add over `least` variance; their Cholesky factor, and its inverse."""
    root, order, found, _ = lapack.dpstrf(covariance, lower=1, tol=least)
    root = np.tril(root[:found, :found])
    inverse = invert_lower(root) if found else root
    return order[:found] - 1, root, inverse.astype(covariance.dtype)


def radial_landmarks(
    kernel: Kernel, points: Array, limit: int, tolerance: float, rng: np.random.Generator
) -> Landmarks:
    """Add landmarks up to `limit`, or until each explains less mean variance than `tolerance`.

    The points are already divided by their bandwidths.
    """
    factor, unexplained = np.empty((min(limit, len(points)), len(points))), np.ones(len(points))
    least, bumps = least_pivot(unexplained), Bumps(kernel, points)
    rows: list[int] = []
    while (rank := len(rows)) < len(factor):
        trial = distinct_draws(unexplained, batch_size(rank, len(factor)), rng)
        residual = bumps(lifted(points[trial])) - factor[:rank, trial].T @ factor[:rank]
        order, _, whitener = independent(residual[:, trial], least)
        if not order.size:
            break
        added = np.matmul(whitener, residual[order], out=factor[rank : rank + len(order)])
        explained = np.einsum("ij,ij->j", added, added)
        unexplained = np.maximum(unexplained - explained, 0.0)
        rows += trial[order].tolist()
        if explained.mean() < tolerance * len(order) or unexplained.max() <= least:
            break
    return Landmarks(np.array(rows), factor[: len(rows)].T)
