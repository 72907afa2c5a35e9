"""The score-matching loss, and the choices that define one score-matching problem."""

from dataclasses import dataclass

import numpy as np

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
    features: Array, slopes: Array, curvatures: Array, base_slopes: Array, weight: Array
) -> tuple[Array, Array]:
    """A and b such that the loss of T = features @ W @ ψ, summed over rows, is ½ wᵀAw - bᵀw.

    `slopes` is ∇ψ, of shape (rows, dimensions, shapes), and `curvatures` is Δψ.
    """
    design = (features * np.sqrt(weight)[:, None])[:, None, :, None] * slopes[:, :, None, :]
    design = design.reshape(-1, features.shape[1] * slopes.shape[2])
    linear = curvatures + np.einsum("nd,ndj->nj", base_slopes, slopes)
    return design.T @ design, -((features.T * weight) @ linear).ravel()
