"""Score matching on Nyström features: ridge regression whose statistics are sums over rows."""

from dataclasses import dataclass, replace

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._fit.rows import Rows, Sample, Sums, add
from kcef_graph._fit.score import Family, score_sums
from kcef_graph._laws.expansion import Expansion, Shapes
from kcef_graph._numerics.bases import BaseDensity
from kcef_graph._numerics.landmarks import radial_landmarks
from kcef_graph._numerics.ridge import ridge_path

_CANDIDATES = 4000
_UNKNOWNS = 3000


@dataclass(frozen=True, eq=False)
class _Basis:
    """φ(x) = expansion.features(x) @ left and ψ(y) = expansion.shapes(y) @ right."""

    expansion: Expansion
    left: Array
    right: Array
    base: BaseDensity

    def __call__(self, sample: Sample) -> Sums:
        d = self.expansion.shapes.centres.shape[1]
        parts = (sample[block] for block in blocks(len(sample), max(1, 1024 // d)))
        return add(
            self._sums(part.values[:, :-d], part.values[:, -d:], part.weight) for part in parts
        )

    def _sums(self, x: Array, y: Array, weight: Array) -> Sums:
        shapes = self.expansion.shapes
        slopes, curvatures = shapes.gradients(y) @ self.right, shapes.laplacian(y) @ self.right
        features = self.expansion.features(x) @ self.left
        sums = score_sums(features, slopes, curvatures, self.base.grad_logpdf(y), weight)
        return *sums, weight.sum()


def _basis(
    family: Family, x: Array, y: Array, rank: int | None, rng: np.random.Generator
) -> _Basis:
    # The solution is made of derivatives of the kernel, which landmarks on the rows alone would
    # not span where rows are sparse; so points around the rows are candidates too.
    around = y[rng.integers(len(y), size=_CANDIDATES)]
    around = around + family.y_bandwidths * rng.standard_normal(around.shape) / np.sqrt(y.shape[1])
    candidates = np.vstack([y, around])
    y_limit = rank or (_UNKNOWNS // 3 if not x.shape[1] else 32 if y.shape[1] == 1 else 100)
    tolerance = 1e-14 if rank else 1e-7
    right = radial_landmarks(
        family.y_kernel, candidates / family.y_bandwidths, y_limit, tolerance, rng
    )
    x_limit = rank or _UNKNOWNS // len(right.rows)
    left = radial_landmarks(family.x_kernel, x / family.x_bandwidths, x_limit, tolerance, rng)
    shapes = Shapes.bumps(family.y_kernel, family.y_bandwidths, candidates[right.rows])
    expansion = Expansion(family.x_kernel, family.x_bandwidths, x[left.rows], None, shapes)
    return _Basis(expansion, left.whitener(), right.whitener(), family.base)


def solve_low_rank(
    family: Family,
    rows: Rows,
    points: Array,
    regularization: float,
    rank: int | None,
    rng: np.random.Generator,
) -> Expansion:
    """The minimiser among functions of at most `rank` of the `points` on each side, in one pass."""
    d = len(family.y_bandwidths)
    basis = _basis(family, points[:, :-d], points[:, -d:], rank, rng)
    matrix, vector, count = rows.total(basis)
    (solution,) = ridge_path(matrix, vector, np.array([count * regularization]))
    mixing = basis.left @ solution.reshape(len(basis.left), -1) @ basis.right.T
    return replace(basis.expansion, mixing=mixing)
