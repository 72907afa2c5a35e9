"""The exact score-matching solution (Arbel and Gretton, AISTATS 2018, theorem 3)."""

import os
from dataclasses import replace

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._fit.score import Family
from kcef_graph._laws.expansion import Expansion, Shapes
from kcef_graph._numerics.kernels import squared_distances
from kcef_graph._numerics.ridge import ridge_path

_ASSUMED_MEMORY = 8 << 30


def _memory() -> int:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return _ASSUMED_MEMORY


def check_memory(rows: int, dimensions: int) -> None:
    """Refuse a system that would take over half of the machine's memory."""
    needed = 2 * 8 * (rows * dimensions) ** 2
    if needed > _memory() / 2:
        raise DataError(
            f"The exact solver would need {needed / 2**30:,.0f} GiB for {rows:,} rows, and this "
            f"machine has {_memory() / 2**30:,.0f} GiB. Use kg.KCEF(solver='low_rank')."
        )


def _gram(family: Family, weights: Array, a: Array, y: Array) -> Array:
    """The rows of G_(a,i),(b,j) = k_X ∂_i ∂_(j+d) k that belong to the responses `a`."""
    scale, m = family.y_bandwidths, 2 / family.y_bandwidths**2
    s = np.abs(squared_distances(a / scale, y / scale))
    e = m * (a[:, None] - y)
    matrix = np.einsum("ab,abi,abj->aibj", -weights * family.y_kernel.profile(s, 2), e, e)
    first = weights * family.y_kernel.profile(s, 1)
    for i in range(len(m)):
        matrix[:, i, :, i] -= m[i] * first
    return np.asarray(matrix)


def _xi(family: Family, x: Array, y: Array) -> Expansion:
    """The paper's ξ, with one shape for each row's term."""
    # The paper's ∂ acts on the kernel's first argument, so it is minus the shapes' gradient.
    slopes = -family.base.grad_logpdf(y) / len(y)
    shapes = Shapes(family.y_kernel, family.y_bandwidths, y, 0.0, slopes, 1 / len(y))
    return Expansion(family.x_kernel, family.x_bandwidths, x, None, shapes)


def solve_exact(
    family: Family, x: Array, y: Array, regularizations: Array, weight: Array | None = None
) -> list[Expansion]:
    """T = -ξ/λ + Σ β k_X ∂k, where (G + nλI) β = h/λ, for each λ. Weights scale each row's k_X."""
    n, d = y.shape
    mixing = None if weight is None or not np.ptp(weight) else weight / weight.mean()
    template, roots = replace(_xi(family, x, y), mixing=mixing), np.ones((n, 1))
    if mixing is not None:
        roots = np.sqrt(mixing)[:, None]
    xi = template.shapes
    matrix, h = np.empty((n, d, n, d)), np.empty((n, d))
    for block in blocks(n, max(1, 40_000 // (n * d))):
        weights = template.weights(x[block])
        matrix[block] = _gram(family, weights * roots[block] / roots.T, y[block], y)
        h[block] = xi.gradient(y[block], weights)
    path = ridge_path(matrix.reshape(n * d, n * d), (roots * h).ravel(), n * regularizations)
    return [
        replace(
            template,
            shapes=replace(
                xi, slopes=-(xi.slopes + b.reshape(n, d) / roots) / lam, curvature=-1 / (n * lam)
            ),
        )
        for lam, b in zip(regularizations.tolist(), path, strict=True)
    ]


def leave_one_out(family: Family, x: Array, y: Array, regularizations: Array) -> Array:
    """Each row's score-matching loss under the fit to all other rows, of shape (λ, rows).

    A row's loss is ½|∇T|² + ⟨ξ_a, T⟩. Leaving it out takes ξ_a from ξ and a block of rank d from
    the system, so by Woodbury's identity one eigendecomposition serves every row and λ.
    """
    (n, d), xi = y.shape, _xi(family, x, y)
    weights = xi.weights(x)
    # h[a, :, b] is the gradient of ξ_b at row a, and inner[a, b] is ⟨ξ_a, ξ_b⟩.
    h = n * weights[:, None] * xi.shapes.gradients(y)
    inner = n * weights * xi.shapes.laplacian(y)
    inner += np.einsum("ai,aib->ab", family.base.grad_logpdf(y), h)
    values, vectors = np.linalg.eigh(_gram(family, weights, y, y).reshape(n * d, n * d))
    own = h.reshape(n * d, n).T @ vectors
    others, vectors = own.sum(axis=0) - own, vectors.reshape(n, d, n * d)

    penalties = (n - 1) * regularizations
    inverse = 1 / (np.maximum(values, 0.0)[:, None] + penalties)
    slack = np.array([(vectors * column) @ vectors.mT for column in (penalties * inverse).T])
    pull, push = (np.moveaxis((vectors * v[:, None]) @ inverse, -1, 0) for v in (others, own))
    gradients = -np.linalg.solve(slack, pull[..., None])[..., 0]
    shared = (inner.sum(axis=1) - inner.diagonal())[:, None] - (own * others) @ inverse
    return np.asarray(np.vecdot(gradients, 0.5 * gradients + push) - (shared / penalties).T)
