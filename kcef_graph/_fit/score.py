"""The score-matching loss, and the choices that define one score-matching problem."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from kcef_graph._common.types import Array
from kcef_graph._numerics.bases import BaseDensity
from kcef_graph._numerics.kernels import Kernel


@dataclass(frozen=True, eq=False)
class Family:
    """The kernels and base density of a KCEF."""

    x_kernel: Kernel
    x_bandwidths: Array
    y_kernel: Kernel
    y_bandwidths: Array
    base: BaseDensity


def score_sums(
    features: Array, slopes: Array, curvatures: Array, base_slopes: Array
) -> tuple[Array, Array]:
    """A and b such that the loss of T = features @ W @ ψ, summed over rows, is ½ wᵀAw - bᵀw.

    `slopes` is ∇ψ, of shape (rows, dimensions, shapes), and `curvatures` is Δψ.
    """
    design = features[:, None, :, None] * slopes[:, :, None, :]
    design = design.reshape(-1, features.shape[1] * slopes.shape[2])
    linear = curvatures + np.einsum("nd,ndj->nj", base_slopes, slopes)
    return design.T @ design, -(features.T @ linear).ravel()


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
