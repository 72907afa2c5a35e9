"""A Gaussian kernel between rows of any column types, summed in blocks."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from scipy.spatial.distance import pdist

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._laws.design import design_groups, design_matrix
from kcef_graph._numerics.kernels import GaussianKernel, gram

_BLOCK_ROWS, _MEDIAN_ROWS = 512, 500
# Distances come from a matrix product, which loses its digits for points farther out than this.
_FARTHEST = 1e5


@dataclass(frozen=True, eq=False)
class RowKernel:
    """exp(-|u - v|² / 2), where u is a row's numbers and level indicators, centred and scaled."""

    schema: Schema
    centre: Array
    widths: Array

    def _points(self, codes: Array) -> Array:
        scaled = (design_matrix(self.schema, codes) - self.centre) / self.widths
        return np.asarray(np.clip(scaled, -_FARTHEST, _FARTHEST))

    def means_between(self, a: Array, b: Array) -> tuple[Array, Array]:
        """The mean kernel from each row of `a` to `b`, and from each row of `b` to `a`."""
        from_a, from_b = np.zeros(len(a)), np.zeros(len(b))
        for rows in blocks(len(a), _BLOCK_ROWS):
            points = self._points(a[rows])
            for others in blocks(len(b), _BLOCK_ROWS):
                values = gram(GaussianKernel(), points, self._points(b[others]))
                from_a[rows] += values.sum(axis=1)
                from_b[others] += values.sum(axis=0)
        return from_a / len(b), from_b / len(a)

    def means_within(self, a: Array) -> Array:
        """The mean kernel from each row to the others."""
        return np.asarray((self.means_between(a, a)[0] * len(a) - 1) / (len(a) - 1))


def choose_kernel(schema: Schema, samples: list[Array], bandwidth: float | None) -> RowKernel:
    """The given bandwidth in the columns' own units, or the median distance in standard units."""
    if bandwidth is not None and not (isinstance(bandwidth, Real) and 0 < bandwidth < math.inf):
        raise ValueError(f"bandwidth must be a positive number or None, not {bandwidth!r}.")
    schema = Schema(tuple(replace(column, knots=()) for column in schema.columns))
    pooled, (groups, is_level) = np.concatenate(samples), design_groups(schema)
    centre = np.where(is_level, 0.0, np.median(pooled, axis=0)[groups])
    if bandwidth is not None:
        return RowKernel(schema, centre, np.full(len(groups), float(bandwidth)))
    standard = RowKernel(schema, centre, np.where(is_level, 1.0, _deviations(pooled)[groups]))
    # Evenly spaced rows in sorted order depend on no seed, and on no order of rows or samples.
    spaced = np.linspace(0, len(pooled) - 1, min(len(pooled), _MEDIAN_ROWS)).astype(np.intp)
    distances = pdist(standard._points(pooled[np.lexsort(pooled.T)[spaced]]))
    median = np.median(distances[distances > 0]) if distances.any() else 1.0
    return replace(standard, widths=standard.widths * median)


def _deviations(pooled: Array) -> Array:
    """Clipped, so that one wild draw cannot shrink a column out of the comparison."""
    clipped = np.clip(pooled, *np.quantile(pooled, [0.01, 0.99], axis=0, method="nearest"))
    deviations = np.where(np.ptp(clipped, axis=0) > 0, clipped.std(axis=0), pooled.std(axis=0))
    return np.where(np.ptp(pooled, axis=0) > 0, deviations, 1.0)
