"""A batch of densities on one axis, each with its own tilt."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.quadrature import POWER_FORM, log_integrals, restrict, spline_integrals
from kcef_graph._numerics.roots import rank_tolerance, solve_increasing

_SLOPE_FORM = np.polynomial.polynomial.polyder(POWER_FORM)


class SplineDensity:
    """Densities q0(u) exp(tilt(u)) / Z. Each method takes values and the row of each value.

    A row's mass is kept in `cells + 2` slots: the lower tail, the cells and the upper tail.
    """

    def __init__(self, axis: Axis, coefficients: Array) -> None:
        """Each row's log-density is a column of `coefficients`, as from `Axis.coefficients`."""
        self.axis, self._coefficients = axis, coefficients
        self._offsets = coefficients.shape[1] * np.arange(4)[:, None]
        self._integrals, self._top = spline_integrals(coefficients)
        total = self._integrals.sum(axis=0, dtype=float) * axis.width
        self.log_normaliser = np.logaddexp(self._top + np.log(total), np.log(axis.tails.sum()))

    @cached_property
    def masses(self) -> Array:
        masses = np.empty((len(self._top), self.axis.cells + 2))
        unit = self.axis.width * np.exp(self._top - self.log_normaliser)
        np.multiply(self._integrals.T, unit[:, None], out=masses[:, 1:-1])
        masses[:, [0, -1]] = np.exp(np.log(self.axis.tails) - self.log_normaliser[:, None])
        return masses

    @cached_property
    def _below(self) -> Array:
        """The mass before each slot."""
        below = np.zeros_like(self.masses)
        np.cumsum(self.masses[:, :-1], axis=1, out=below[:, 1:])
        return below

    @cached_property
    def _above(self) -> Array:
        """The mass after each slot, summed from the right so that small tails keep their digits."""
        above = np.zeros_like(self.masses)
        above[:, :-1] = np.cumsum(self.masses[:, :0:-1], axis=1)[:, ::-1]
        return above

    def _place(self, u: Array) -> tuple[Array, Array, Array]:
        """Each value's position in cells, the nearest cell, and the nearest place in that."""
        position = (u - self.axis.start) / self.axis.width
        inner = np.fmin(np.fmax(position, 0.0), self.axis.cells * (1 - 1e-15))
        cell = np.floor(inner)
        return position, cell.astype(np.intp), inner - cell

    def _locate(self, u: Array) -> tuple[Array, Array, Array]:
        """Each value's cell, its place in the cell, and the indices of values outside all cells."""
        position, cell, t = self._place(u)
        return cell, t, np.flatnonzero(cell + t != position)

    def _window(self, cell: Array, rows: Array) -> Array:
        return np.asarray(self._coefficients.take(cell * len(self._top) + rows + self._offsets))

    def _cubic(self, cell: Array, rows: Array) -> Array:
        """The log-density within a cell, as a cubic in the place there."""
        cubic: Array = POWER_FORM @ self._window(cell, rows)
        cubic[0] -= self.log_normaliser[rows]
        return cubic

    def _in_tails(self, result: Array, outside: Array, function: Callable[[Array], Array]) -> Array:
        if outside.size:
            with np.errstate(all="ignore"):
                result[outside] = function(outside)
        return result

    def _base_logpdf(self, u: Array, rows: Array) -> Array:
        return np.asarray(self.axis.base_logpdf(u) - self.log_normaliser[rows])

    def logpdf(self, u: Array, rows: Array) -> Array:
        cell, t, outside = self._locate(u)
        c0, c1, c2, c3 = self._cubic(cell, rows)
        inner = c0 + t * (c1 + t * (c2 + t * c3))
        return self._in_tails(inner, outside, lambda i: self._base_logpdf(u[i], rows[i]))

    def _inner_slope(self, cell: Array, t: Array, rows: Array) -> Array:
        c1, c2, c3 = _SLOPE_FORM @ self._window(cell, rows)
        return np.asarray((c1 + t * (c2 + t * c3)) / self.axis.width)

    def slope(self, u: Array, rows: Array) -> Array:
        """The derivative of `logpdf`."""
        cell, t, outside = self._locate(u)
        inner = self._inner_slope(cell, t, rows)
        return self._in_tails(inner, outside, lambda i: self.axis.base_slope(u[i]))

    def force(self, u: Array, rows: Array) -> Array:
        """`slope`, held constant beyond the cells, which is cheaper and keeps leapfrog valid."""
        return self._inner_slope(*self._place(u)[1:], rows)

    def tail(self, u: Array, rows: Array, upper: bool = False) -> Array:
        """The mass below u, or above it."""
        cell, t, outside = self._locate(u)
        piece = restrict(self._cubic(cell, rows), t, from_right=upper)
        length = (1 - t if upper else t) * self.axis.width
        whole = (self._above if upper else self._below)[rows, cell + 1]
        inner = whole + length * np.exp(log_integrals(piece))
        return self._in_tails(inner, outside, lambda i: self._outer_tail(u[i], rows[i], upper))

    def _outer_tail(self, u: Array, rows: Array, upper: bool) -> Array:
        mass = np.empty(len(u))
        for side in (False, True):
            chosen = (u > self.axis.start) == side
            slot = -1 if side else 0
            share = self.axis.base_tail(u[chosen], side) / self.axis.tails[slot]
            beyond = share * self.masses[rows[chosen], slot]
            mass[chosen] = beyond if side == upper else 1 - beyond
        return mass

    def coarse_logpdf(self, u: Array, rows: Array) -> Array:
        """The density that is flat in each cell, with the right mass, and exact in the tails."""
        cell, _, outside = self._locate(u)
        inner = np.log(np.maximum(self.masses[rows, cell + 1], 1e-300) / self.axis.width)
        return self._in_tails(inner, outside, lambda i: self._base_logpdf(u[i], rows[i]))

    def coarse_cdf(self, u: Array, rows: Array) -> Array:
        cell, t, outside = self._locate(u)
        inner = self._below[rows, cell + 1] + t * self.masses[rows, cell + 1]
        return self._in_tails(inner, outside, lambda i: self._outer_tail(u[i], rows[i], False))

    def coarse_quantile(self, q: Array, rows: Array) -> Array:
        """The inverse of `coarse_cdf`; the true quantile is in the same cell."""
        axis, slots = self.axis, self.axis.cells + 2
        below, first = self._below.ravel(), rows * slots
        slot = np.zeros(len(q), dtype=np.intp)
        for power in reversed(range(slots.bit_length())):
            trial = np.minimum(slot + (1 << power), slots - 1)
            slot = np.where(below[first + trial] <= q, trial, slot)
        mass = np.maximum(self.masses[rows, slot], 1e-300)
        share = np.minimum((q - below[first + slot]) / mass, 1.0)

        def in_tail(i: Array) -> Array:
            from_top = 1 - (1 - share[i]) * axis.tails[1]
            return axis.base_quantile(np.where(slot[i] == 0, share[i] * axis.tails[0], from_top))

        inner = axis.start + (slot - 1 + share) * axis.width
        return self._in_tails(inner, np.flatnonzero((slot == 0) | (slot == slots - 1)), in_tail)

    def quantile(self, q: Array, rows: Array) -> Array:
        def miss(u: Array, which: Array) -> tuple[Array, Array]:
            return self.tail(u, rows[which]) - q[which], np.exp(self.logpdf(u, rows[which]))

        start, width = self.coarse_quantile(q, rows), self.axis.width
        return solve_increasing(miss, start, start - width, start + width, rank_tolerance(q))

    @cached_property
    def spread(self) -> Array:
        """Each row's Fisher information to the power -1/2: the width of its modes."""
        slopes = np.diff(self._coefficients, axis=0).astype(np.float32)
        mean_slope, bend = slopes[1:-1], (slopes[2:] - slopes[:-2]) / 2
        squares = mean_slope * mean_slope + bend * bend / 12
        information = (self._integrals * squares).sum(axis=0) / self._integrals.sum(axis=0)
        information = information.astype(float)
        return np.asarray(self.axis.width / np.sqrt(information + self.axis.cells**-2.0))
