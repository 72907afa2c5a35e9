"""Ridge regression at many penalties, from one eigendecomposition."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from kcef_graph._common.types import Array


class RidgeFit(NamedTuple):
    """`residuals` are each row's error under a fit to the other rows."""

    intercept: float
    slope: Array
    residuals: Array
    leverage: Array


class Ridge:
    """Minimises Σ w (y - a - x·b)² + penalty |b|² for any y. Weights are scaled to mean 1.

    It works in single precision if `x` is so.
    """

    def __init__(self, x: Array, penalties: Array, weights: Array | None = None) -> None:
        kind = np.float32 if x.dtype == np.float32 else np.float64
        weights = np.ones(len(x)) if weights is None else weights / weights.mean()
        self._weights = weights = weights.astype(kind)
        self._centre = weights @ x / len(x)
        centred = x - self._centre
        scaled = centred * np.sqrt(weights)[:, None]
        self._axes = np.linalg.eigh(scaled.T @ scaled)[1]
        # Fresh arrays of this size would cost more than the products do.
        self._basis = np.matmul(centred, self._axes, out=scaled)
        squares = np.square(self._basis, out=centred)
        # These sums are the eigenvalues, but rounding cannot make the small ones negative.
        self._shrinkage = (1 / ((weights @ squares)[:, None] + penalties)).astype(kind)
        leverage = (self._shrinkage.T @ squares.T + 1 / len(x)) * weights
        self._leverage = np.minimum(leverage, 1 - max(1e-9, 8 * float(np.finfo(kind).eps)))

    def fit(self, y: Array, starts: Array | None = None) -> RidgeFit:
        """The fit at the penalty of least weighted leave-one-out error.

        With `starts`, the residuals leave out each run of rows that begins at one.
        """
        level = float(self._weights @ y) / len(y)
        paths = self._shrinkage * ((self._weights * (y - level)) @ self._basis)[:, None]
        residuals = (y - level - paths.T @ self._basis.T) / (1 - self._leverage)
        best = np.argmin(residuals**2 @ self._weights)
        slope = self._axes @ paths[:, best]
        intercept = level - float(self._centre @ slope)
        errors, leverage = residuals[best], self._leverage[best]
        if starts is not None and len(starts) < len(y):
            spread = self._basis * np.sqrt(self._shrinkage[:, best])
            spread = np.column_stack([spread, np.full(len(y), len(y) ** -0.5)])
            errors = solve_by_group(
                spread, -1, (1 + 1e-9) / self._weights, starts, errors * (1 - leverage)
            )
            errors /= self._weights
        return RidgeFit(intercept, slope, errors, leverage)


def ridge_path(matrix: Array, vector: Array, penalties: Array) -> list[Array]:
    """(matrix + penalty I)⁻¹ vector for each penalty. `matrix` may be overwritten."""
    if len(penalties) == 1:
        # Rounding leaves the smallest eigenvalues of a kernel matrix slightly negative.
        least = 1e-15 * np.trace(matrix)
        matrix.flat[:: len(matrix) + 1] += max(penalties[0], least)
        return [linalg.cho_solve(linalg.cho_factor(matrix.T, overwrite_a=True), vector)]
    values, vectors = np.linalg.eigh(matrix)
    projected = vectors.T @ vector
    return [vectors @ (projected / (np.maximum(values, 0.0) + penalty)) for penalty in penalties]


def solve_by_group(
    factor: Array, sign: float, diagonal: Array, starts: Array, right: Array
) -> Array:
    """Solve (diagonal + sign · factor factorᵀ) x = right within each run of rows from `starts`.

    That turns a linear smoother's residuals into those of fits that leave each group out.
    """
    if len(starts) == len(right):
        return np.asarray(right / (diagonal + sign * np.einsum("ij,ij->i", factor, factor)))
    result, sizes = np.empty(len(right)), np.diff(starts, append=len(right))
    for size in np.unique(sizes):
        rows = starts[sizes == size, None] + np.arange(size)
        own = factor[rows].astype(float)
        matrices = sign * own @ own.mT + diagonal[rows, None] * np.eye(size)
        result[rows] = np.linalg.solve(matrices, right[rows, None])[..., 0]
    return result
