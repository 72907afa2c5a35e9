"""Landmarks by randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022), in batches."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from kcef_graph._common.types import Array
from kcef_graph._numerics.kernels import Kernel, gram


class Landmarks(NamedTuple):
    """K ≈ features @ features.T, where features = K[:, rows] @ whitener()."""

    rows: Array
    features: Array
    unexplained: Array
    converged: bool

    def first(self, count: int) -> "Landmarks":
        return self._replace(rows=self.rows[:count], features=self.features[:, :count])

    def whitener(self) -> Array:
        return invert_lower(np.tril(self.features[self.rows])).T


def invert_lower(triangle: Array) -> Array:
    inverse, _ = lapack.dtrtri(triangle, lower=1)
    return np.asarray(inverse)


def cholesky(matrix: Array) -> Array:
    """L for matrix = L Lᵀ, in the matrix's precision. The symmetric `matrix` is overwritten."""
    factor, failure = lapack.get_lapack_funcs("potrf", (matrix,))(matrix.T, lower=1, overwrite_a=1)
    if failure:
        raise np.linalg.LinAlgError("The kernel matrix is not positive definite.")
    return np.asarray(factor)


def inverse_cholesky(matrix: Array) -> Array:
    """The inverse of `cholesky`'s result."""
    invert = lapack.get_lapack_funcs("trtri", (matrix,))
    return np.asarray(invert(cholesky(matrix), lower=1, overwrite_c=1)[0])


def times_lower_transposed(matrix: Array, triangle: Array) -> Array:
    """matrix @ triangle.T, at half the cost and in the matrix's precision."""
    multiply = blas.strmm if matrix.dtype == np.float32 else blas.dtrmm
    return np.asarray(multiply(1.0, triangle, matrix.T, lower=1).T)


def pivot(
    kernel_rows: Callable[[Array], Array],
    diagonal: Array,
    limit: int,
    tolerance: float,
    rng: np.random.Generator,
) -> Landmarks:
    """Add landmarks up to `limit`, or until each explains less mean variance than `tolerance`.

    The features have the precision of `diagonal`.
    """
    size, dtype = len(diagonal), diagonal.dtype
    smallest = (1e-5 if dtype == np.float32 else 1e-11) * float(np.mean(diagonal))
    factor, unexplained = np.empty((min(limit, size), size), dtype), diagonal.astype(float)
    rows: list[int] = []
    converged = False
    while len(rows) < len(factor) and not converged:
        rank = len(rows)
        wanted = min(max(16, rank // 4), len(factor) - rank)
        running = unexplained.cumsum()
        trial = np.unique(running.searchsorted(running[-1] * rng.random(wanted), side="right"))
        residual = kernel_rows(trial).astype(dtype, copy=False)
        residual -= factor[:rank, trial].T @ factor[:rank]
        root, order, found, _ = lapack.dpstrf(residual[:, trial], lower=1, tol=smallest)
        if not found:
            converged = True
            break
        order = order[:found] - 1
        added = invert_lower(np.tril(root[:found, :found])).astype(dtype) @ residual[order]
        factor[rank : rank + found] = added
        explained = np.einsum("ij,ij->j", added, added)
        unexplained = np.maximum(unexplained - explained, 0.0)
        rows += trial[order].tolist()
        converged = explained.mean() < tolerance * found or unexplained.max() <= smallest
    return Landmarks(np.array(rows), factor[: len(rows)].T, unexplained, converged)


def radial_landmarks(
    kernel: Kernel, points: Array, limit: int, tolerance: float, rng: np.random.Generator
) -> Landmarks:
    """`pivot` for a radial kernel, on points that are already divided by their bandwidths."""
    ones = np.ones(len(points))
    return pivot(lambda rows: gram(kernel, points[rows], points), ones, limit, tolerance, rng)
