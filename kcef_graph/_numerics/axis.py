"""The line on which a scalar KCEF lives: a base density and equal cells for a cubic spline."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from kcef_graph._numerics.bases import BaseDensity
from kcef_graph._numerics.warps import Warp
from kcef_graph._types import Array

# Row k holds the t^k coefficients of the four B-splines that are not zero in a cell.
_POWER_FORM = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


@dataclass(frozen=True, eq=False)
class Axis:
    """The coordinate u = stretch(z), where z follows `base`, with `cells` cells from `start`.

    A tilt is a sum of the `cells - 3` cubic B-splines that vanish outside the cells. Inside them
    the base's log-density is its cubic Hermite interpolant, so a tilted log-density is one cubic
    per cell; outside them it is the base's own.
    """

    base: BaseDensity
    stretch: Warp
    start: float
    width: float
    cells: int

    @property
    def stop(self) -> float:
        return self.start + self.width * self.cells

    @property
    def knots(self) -> Array:
        return self.start + self.width * np.arange(self.cells + 1)

    def base_logpdf(self, u: Array) -> Array:
        z = self.stretch.inverse(u)
        return np.asarray(self.base.logpdf(z) - np.log(self.stretch.with_slope(z)[1]))

    def base_slope(self, u: Array) -> Array:
        z = self.stretch.inverse(u)
        gradient = self.base.grad_logpdf(z) - self.stretch.log_slope_gradient(z)
        return np.asarray(gradient / self.stretch.with_slope(z)[1])

    def base_tail(self, u: Array, upper: bool) -> Array:
        """The base's mass above u, or below it."""
        return (self.base.sf if upper else self.base.cdf)(self.stretch.inverse(u))

    def base_quantile(self, q: Array) -> Array:
        return self.stretch(self.base.ppf(np.clip(q, 1e-200, 1 - 2e-16)))

    @cached_property
    def tails(self) -> Array:
        """The base's mass before and after the cells."""
        ends = self.knots[[0, -1]]
        masses = self.base_tail(ends, upper=False)[0], self.base_tail(ends, upper=True)[1]
        return np.maximum(masses, 1e-300)

    @cached_property
    def _base_cubics(self) -> Array:
        value, slope = self.base_logpdf(self.knots), self.base_slope(self.knots) * self.width
        rise, left, right = np.diff(value), slope[:-1], slope[1:]
        return np.array([value[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise])

    def cubics(self, tilts: Array) -> Array:
        """The tilted log-density of each row in each cell, of shape (4, rows, cells)."""
        shifted = np.zeros((4, len(tilts), self.cells))
        for k in range(4):
            shifted[k, :, 3 - k : self.cells - k] = tilts
        cubics: Array = (_POWER_FORM @ shifted.reshape(4, -1)).reshape(shifted.shape)
        cubics += self._base_cubics[:, None, :]
        return cubics

    def basis(self, u: Array, order: int = 0) -> Array:
        """The B-splines' derivatives of the given order, of shape (len(u), cells - 3)."""
        position = np.clip((u - self.start) / self.width, 0, self.cells)
        cell = np.minimum(position.astype(int), self.cells - 1)
        form = np.polynomial.polynomial.polyder(_POWER_FORM, order, 1 / self.width)
        values = np.vander(position - cell, 4 - order, increasing=True) @ form
        padded = np.zeros((len(u), self.cells + 3))
        np.put_along_axis(padded, cell[:, None] + np.arange(4), values, axis=1)
        return padded[:, 3:-3]

    @property
    def peaks(self) -> Array:
        """The knot at which each B-spline is highest."""
        return self.knots[2:-2]

    def interpolate(self, values: Array) -> Array:
        """The tilts that take each row of `values` at the `peaks`."""
        bands = np.repeat([[1 / 6], [4 / 6], [1 / 6]], self.cells - 3, axis=1)
        return np.asarray(linalg.solve_banded((1, 1), bands, values.T).T)
