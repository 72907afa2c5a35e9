"""The line on which a scalar KCEF lives: a base density and equal cells for a cubic spline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from kcef_graph._common.types import Array
from kcef_graph._numerics.bases import BaseDensity, BaseStack
from kcef_graph._numerics.quadrature import POWER_FORM
from kcef_graph._numerics.warps import Warp


@dataclass(frozen=True, eq=False)
class Axis:
    """The coordinate u = stretch(z), where z follows `base`, with `cells` cells from `start`.

    A tilt is a sum of the `cells - 3` cubic B-splines that vanish outside the cells. Inside them
    the base's log-density is its clamped spline interpolant, so a tilted log-density is one spline
    of `cells + 3` coefficients; outside them it is the base's own.
    """

    base: BaseDensity
    stretch: Warp
    start: float
    width: float
    cells: int

    @classmethod
    def stack(cls, axes: "Sequence[Axis]") -> "Axis":
        """One axis for each row of a matrix. Its numbers are columns, and it has no one spline."""
        names = ("start", "width", "cells")
        numbers: list[Any] = [np.array([[getattr(axis, name)] for axis in axes]) for name in names]
        base = BaseStack([axis.base for axis in axes])
        return cls(base, Warp.by_row([axis.stretch for axis in axes]), *numbers)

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
        return self.stretch(self.base.ppf(q.clip(1e-200, 1 - 2e-16)))

    @cached_property
    def tails(self) -> Array:
        """The base's mass before and after the cells."""
        ends = np.hstack([self.start, self.stop])
        masses = self.base_tail(ends, upper=False).T[0], self.base_tail(ends, upper=True).T[1]
        return np.maximum(masses, 1e-300).reshape(2, *np.shape(self.start))

    @cached_property
    def base_coefficients(self) -> Array:
        """The spline with the base's log-density at the knots, and its slope at both ends."""
        size = self.cells + 3
        at_knots = sum(w * np.eye(size - 2, size, k) for k, w in enumerate(POWER_FORM[0]))
        at_ends = (np.eye(size - 2, size, 2) - np.eye(size - 2, size))[[0, -1]] / (2 * self.width)
        wanted = np.r_[self.base_logpdf(self.knots), self.base_slope(self.knots[[0, -1]])]
        return np.asarray(np.linalg.solve(np.vstack([at_knots, at_ends]), wanted))

    def coefficients(self, tilts: Array, base: Array | float = 1.0) -> Array:
        """A column of spline coefficients for each row of `tilts`, with `base` times the base's."""
        result = np.outer(self.base_coefficients, np.broadcast_to(base, len(tilts)))
        result[3:-3] += tilts.T
        return result

    def basis(self, u: Array, order: int = 0) -> Array:
        """The B-splines' derivatives of the given order, of shape (len(u), cells - 3)."""
        position = np.clip((u - self.start) / self.width, 0, self.cells)
        cell = np.minimum(position.astype(int), self.cells - 1)
        form = np.polynomial.polynomial.polyder(POWER_FORM, order, 1 / self.width)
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
