"""A smooth increasing map of any shape: a warp, and then a quadratic spline."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._numerics.warps import Warp


@dataclass(frozen=True, eq=False)
class Transformation:
    """z = start + ∫ slope(u) du from the first knot to warp(y).

    The slope runs straight from each of the `knots` to the next, and is constant beyond them.
    """

    warp: Warp
    knots: Array
    slopes: Array
    start: float

    @cached_property
    def _heights(self) -> Array:
        areas = np.diff(self.knots) * (self.slopes[1:] + self.slopes[:-1]) / 2
        return np.asarray(self.start + np.r_[0.0, areas.cumsum()])

    @cached_property
    def _bends(self) -> Array:
        """The second derivative before the first knot, between each two, and after the last."""
        return np.asarray(np.r_[0.0, np.diff(self.slopes) / np.diff(self.knots), 0.0])

    def with_slopes(self, y: Array) -> tuple[Array, Array, Array]:
        """z, dz/dy and d log(dz/dy) / dy, at finite values."""
        u, outer = self.warp.with_slope(y)
        piece = self.knots.searchsorted(u)
        knot = np.maximum(piece - 1, 0)
        step = u - self.knots[knot]
        inner = self.slopes[knot] + self._bends[piece] * step
        z = self._heights[knot] + step * (self.slopes[knot] + inner) / 2
        bend = self._bends[piece] * outer / inner + self.warp.log_slope_gradient(y)
        return z, inner * outer, bend

    def __call__(self, y: Array) -> Array:
        """An infinite value stays so."""
        is_finite = np.isfinite(y)
        return np.where(is_finite, self.with_slopes(np.where(is_finite, y, 0.0))[0], y)

    def inverse(self, z: Array) -> Array:
        is_finite = np.isfinite(z)
        piece = self._heights.searchsorted(z)
        knot = np.maximum(piece - 1, 0)
        rise = np.where(is_finite, z, self._heights[knot]) - self._heights[knot]
        slope = self.slopes[knot]
        reached = np.sqrt(np.maximum(slope**2 + 2 * self._bends[piece] * rise, 0.0))
        y = self.warp.inverse(self.knots[knot] + 2 * rise / (slope + reached))
        return np.where(is_finite, y, z)


def slope_basis(knots: Array, u: Array) -> Array:
    """The matrix that takes the slopes at the knots to those at `u`."""
    return np.column_stack([np.interp(u, knots, unit) for unit in np.eye(len(knots))])


def height_basis(knots: Array, u: Array) -> Array:
    """The matrix that takes them to the integral from the first knot to `u`."""
    gaps = np.diff(knots)
    passed = (u[:, None] - knots[:-1]).clip(0, gaps)
    later = passed * passed / (2 * gaps)
    basis = np.zeros((len(u), len(knots)))
    basis[:, :-1] = passed - later
    basis[:, 1:] += later
    basis[:, 0] += np.minimum(u - knots[0], 0.0)
    basis[:, -1] += np.maximum(u - knots[-1], 0.0)
    return basis
