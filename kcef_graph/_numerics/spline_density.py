"""A batch of densities on an axis or a stack of axes, each with its own tilt."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.quadrature import (
    POWER_FORM,
    cell_expectations,
    log_integrals,
    panel_expectations,
    restrict,
    spline_integrals,
)
from kcef_graph._numerics.roots import rank_gap, rank_tolerance, solve_increasing

_SLOPE_FORM = np.polynomial.polynomial.polyder(POWER_FORM)
_STEP_FORM = np.array([[1, 1, 0], [-2, 2, 0], [1, -2, 1]], np.float32) / 2
_RISE_FORM = POWER_FORM[1:].sum(axis=0, keepdims=True)
_NO_MASS = 1e-20
_LONG_ROW = 300
"""From this length, adding whole rows is quicker than `cumsum` down the columns."""


class _Place(NamedTuple):
    """The nearest cell to each value, the nearest place in it, and whether the value is beyond."""

    cell: Array
    t: Array
    outside: Array


class SplineDensity:
    """Densities q0(u) exp(tilt(u)) / Z. Each method takes values and the row of each value.

    A row's mass is kept in `cells + 2` slots: the lower tail, the cells and the upper tail.
    On a stack of axes, values and rows are matrices, whose first index is that of the axis.
    """

    def __init__(self, axis: Axis, coefficients: Array, owners: Array | None = None) -> None:
        """Each row's log-density is a column of `coefficients`, as from `Axis.coefficients`.

        With a stack, `owners` holds each row's axis, and shorter columns repeat their last entry.
        """
        self.axis, self._coefficients = axis, coefficients
        self._offsets = coefficients.shape[1] * np.arange(4)
        self._width: Array | float
        self._width, self._tails, cells = axis.width, axis.tails[:, None], None
        if owners is not None:
            self._width, cells = np.take(axis.width, owners), np.take(axis.cells, owners)
            self._tails = axis.tails[:, :, 0].take(owners, axis=1)
        self._integrals, self._top = spline_integrals(coefficients, cells)
        total = self._integrals.sum(axis=0, dtype=float) * self._width
        unit = np.maximum(self._top, 0.0)
        total = total * np.exp(self._top - unit) + (self._tails[0] + self._tails[1]) * np.exp(-unit)
        self.log_normaliser = unit + np.log(total)

    @cached_property
    def _unit(self) -> Array:
        """What turns a row's integrals into masses."""
        return np.asarray(self._width * np.exp(self._top - self.log_normaliser))

    @cached_property
    def _tail_masses(self) -> Array:
        return np.asarray(np.exp(np.log(self._tails) - self.log_normaliser))

    def _running(self, order: int) -> Array:
        """The mass on one side of each edge between slots, summed from that side's end, so that
        small tails keep their digits."""
        result = np.empty((len(self._integrals) + 3, len(self._top)))
        slots = result[1:] if order > 0 else result[:-1]
        slots[1:-1], (slots[0], slots[-1]) = self._integrals, self._tail_masses
        slots[1:-1] *= self._unit
        sums = result[::order]
        sums[0] = 0.0
        if len(self._top) < _LONG_ROW:
            np.cumsum(sums, axis=0, out=sums)
        else:
            for before, row in pairwise(sums):
                row += before
        return result

    @cached_property
    def _below(self) -> Array:
        """The mass before each slot."""
        return self._running(1)[:-1]

    @cached_property
    def _above(self) -> Array:
        """The mass after each slot."""
        return self._running(-1)[1:]

    def _locate(self, u: Array) -> _Place:
        position = (u - self.axis.start) / self.axis.width
        inner = np.fmin(np.fmax(position, 0.0), self.axis.cells * (1 - 1e-15))
        cell = np.floor(inner)
        return _Place(cell.astype(np.intp), inner - cell, inner != position)

    def _window(self, cell: Array, rows: Array) -> Array:
        """The flat positions of the four coefficients that shape each cell."""
        return np.asarray(np.add.outer(self._offsets, cell * len(self._top) + rows))

    def _polynomial(self, form: Array, cell: Array, rows: Array) -> Array:
        window = self._coefficients.take(self._window(cell, rows).reshape(4, -1), mode="clip")
        return np.asarray((form @ window).reshape(len(form), *cell.shape))

    def _cubic(self, cell: Array, rows: Array) -> Array:
        """The log-density within a cell, as a cubic in the place there."""
        cubic = self._polynomial(POWER_FORM, cell, rows)
        cubic[0] -= self.log_normaliser[rows]
        return cubic

    @staticmethod
    def _in_tails(
        result: Array, outside: Array, function: Callable[..., Array], u: Array, *others: Array
    ) -> Array:
        """Put `function(u, *others)` in the result's places that are outside the cells."""
        if outside.any():
            some = np.s_[..., np.flatnonzero(outside.any(axis=0) if u.ndim > 1 else outside)]
            # A stack's other axes come along, as NaN, on which special functions spend no time.
            wanted = np.where(outside[some], u[some], np.nan)
            with np.errstate(all="ignore"):
                values = function(wanted, *(other[some] for other in others))
            result[some] = np.where(outside[some], values, result[some])
        return result

    def _base_logpdf(self, u: Array, rows: Array) -> Array:
        return np.asarray(self.axis.base_logpdf(u) - self.log_normaliser[rows])

    def _logpdf(self, u: Array, rows: Array, place: _Place, cubic: Array) -> Array:
        inner = cubic[0] + place.t * (cubic[1] + place.t * (cubic[2] + place.t * cubic[3]))
        return self._in_tails(inner, place.outside, self._base_logpdf, u, rows)

    def logpdf(self, u: Array, rows: Array) -> Array:
        place = self._locate(u)
        return self._logpdf(u, rows, place, self._cubic(place.cell, rows))

    def slope(self, u: Array, rows: Array) -> Array:
        """The derivative of `logpdf`."""
        cell, t, outside = self._locate(u)
        c1, c2, c3 = self._polynomial(_SLOPE_FORM, cell, rows)
        inner = (c1 + t * (c2 + t * c3)) / self.axis.width
        return self._in_tails(inner, outside, self.axis.base_slope, u)

    @cached_property
    def _steps(self) -> Array:
        """The slope is the quadratic spline with these coefficients, in nats a cell."""
        return np.diff(self._coefficients, axis=0).astype(np.float32, copy=False)

    def force(self, u: Array, rows: Array) -> Array:
        """`slope` in single precision, held constant beyond the cells. That is cheaper, and
        leapfrog is valid with any function of the position."""
        axis = self.axis
        position = np.fmin(np.fmax((u - axis.start) / axis.width, 0.0), axis.cells * (1 - 1e-15))
        cell = position.astype(np.intp)
        t, places = (position - cell).astype(np.float32), cell * len(self._top) + rows
        c1, c2, c3 = _STEP_FORM @ self._steps.take(self._offsets[:3, None] + places, mode="clip")
        return np.asarray((c1 + t * (c2 + t * c3)) / axis.width, float)

    def _tail(self, u: Array, rows: Array, place: _Place, cubic: Array, upper: bool) -> Array:
        piece = restrict(cubic, place.t, from_right=upper).reshape(4, -1)
        length = (1 - place.t if upper else place.t) * self.axis.width
        whole = (self._above if upper else self._below)[1:].take(place.cell * len(self._top) + rows)
        inner = whole + length * np.exp(log_integrals(piece)).reshape(u.shape)
        return self._in_tails(inner, place.outside, partial(self._outer_tail, upper), u, rows)

    def tail(self, u: Array, rows: Array, upper: bool = False) -> Array:
        """The mass below u, or above it."""
        place = self._locate(u)
        if place.outside.all():
            with np.errstate(all="ignore"):
                return self._outer_tail(upper, u, rows)
        return self._tail(u, rows, place, self._cubic(place.cell, rows), upper)

    def cdf_and_logpdf(self, u: Array, rows: Array) -> tuple[Array, Array]:
        place = self._locate(u)
        cubic = self._cubic(place.cell, rows)
        return self._tail(u, rows, place, cubic, False), self._logpdf(u, rows, place, cubic)

    def _outer_tail(self, upper: bool, u: Array, rows: Array) -> Array:
        mass, middle = np.full(u.shape, np.nan), self.axis.start + self.axis.width
        for side, chosen in ((False, u < middle), (True, u > middle)):
            if chosen.any():
                base = self.axis.base_tail(np.where(chosen, u, np.nan), side)
                beyond = np.exp(np.log(base) - self.log_normaliser[rows])
                np.copyto(mass, beyond if side == upper else 1 - beyond, where=chosen)
        return mass

    def _mass_of(self, cell: Array, rows: Array) -> Array:
        return np.asarray(self._integrals.take(cell * len(self._top) + rows) * self._unit[rows])

    def coarse_logpdf(self, u: Array, rows: Array) -> Array:
        """The density that is flat in each cell, with the right mass, and exact in the tails."""
        cell, _, outside = self._locate(u)
        inner = np.log(np.maximum(self._mass_of(cell, rows), 1e-300) / self.axis.width)
        return self._in_tails(inner, outside, self._base_logpdf, u, rows)

    def coarse_cdf(self, u: Array, rows: Array) -> Array:
        cell, t, outside = self._locate(u)
        inner = self._below[cell + 1, rows] + t * self._mass_of(cell, rows)
        return self._in_tails(inner, outside, partial(self._outer_tail, False), u, rows)

    def _slot_of(self, q: Array, rows: Array) -> tuple[Array, Array, Array]:
        """The slot that holds each quantile, its mass, and the share of that below the quantile."""
        below, size = self._below, len(self._top)
        found, last = rows, rows + (len(below) - 1) * size
        for power in reversed(range((len(below) - 1).bit_length())):
            trial = np.minimum(found + (size << power), last)
            found = found + (trial - found) * (below.take(trial) <= q)  # `where` would branch
        slot, mass = (
            found // size,
            self._integrals.take(found - size, mode="clip") * self._unit[rows],
        )
        for end, tail in zip((0, len(below) - 1), self._tail_masses, strict=True):
            np.copyto(mass, tail[rows], where=slot == end)
        mass = np.maximum(mass, 1e-300)
        return slot, mass, np.minimum((q - below.take(found)) / mass, 1.0)

    def coarse_quantile(self, q: Array, rows: Array) -> Array:
        """The inverse of `coarse_cdf`; the true quantile is in the same cell."""
        slot, _, share = self._slot_of(q, rows)
        return self._within(slot, share)

    def rough_quantile(self, q: Array, rows: Array) -> tuple[Array, Array]:
        """A closer guess in that cell, given the density's slope; and the slot's mass."""
        slot, mass, share = self._slot_of(q, rows)
        cell = (slot - 1).clip(0, self.axis.cells - 1)
        rise = self._polynomial(_RISE_FORM, cell, rows)[0].clip(-1, 1) * (cell == slot - 1)
        return self._within(slot, share + rise / 2 * share * (1 - share)), mass

    def _within(self, slot: Array, share: Array) -> Array:
        axis = self.axis

        def in_tail(share: Array, slot: Array) -> Array:
            from_top = 1 - (1 - share) * axis.tails[1]
            return axis.base_quantile(np.where(slot == 0, share * axis.tails[0], from_top))

        inner = axis.start + (slot - 1 + share) * axis.width
        return self._in_tails(inner, (slot == 0) | (slot > axis.cells), in_tail, share, slot)

    def quantile(self, q: Array, rows: Array) -> Array:
        def miss(u: Array, which: Array) -> tuple[Array, Array]:
            cdf, logpdf = self.cdf_and_logpdf(u, rows[which])
            return rank_gap(cdf, np.exp(logpdf), q[which])

        start, width = self.rough_quantile(q, rows)[0], self.axis.width
        return solve_increasing(miss, start, start - width, start + width, rank_tolerance(q))

    @cached_property
    def spread(self) -> Array:
        """Each row's Fisher information to the power -1/2: the width of its modes."""
        slope, bend, masses = self._steps[1:-1], self._steps[2:] - self._steps[:-2], self._integrals
        squares = [np.einsum("ij,ij,ij->j", masses, part, part) for part in (slope, bend)]
        information = ((squares[0] + squares[1] / 48) / masses.sum(axis=0)).astype(float)
        return np.asarray(self.axis.width / np.sqrt(information + self.axis.cells**-2.0))

    # Derivatives in the coefficients, with Z held fixed. They mean something only for rows that
    # are named once, and for the coefficients that a tilt can change.

    def pullback_at(self, u: Array, rows: Array, weights: Array) -> Array:
        """The gradient of `weights * logpdf(u, rows)`: the B-splines at u."""
        cell, t, outside = self._locate(u)
        powers = np.array([np.ones(t.shape), t, t * t, t * t * t]) * (weights * ~outside)
        result = np.zeros(self._coefficients.shape)
        result.put(self._window(cell, rows), POWER_FORM.T @ powers.reshape(4, -1))
        return result

    @cached_property
    def _expectations(self) -> Array:
        matters = self._integrals > _NO_MASS
        return cell_expectations(self._coefficients, self.log_normaliser, matters)

    def pullback_between(self, lower: Array, upper: Array, rows: Array, weights: Array) -> Array:
        """The gradient of `weights` times the mass between two values: ∫ B-spline × density."""
        low, high, weights = self._locate(lower), self._locate(upper), weights * self.axis.width
        cells, parts = len(self._integrals), self._expectations
        by_row = np.zeros((3, len(self._top)))
        by_row[:, rows] = weights, low.cell + (low.t > 0), high.cell
        is_cut = not (low.outside & high.outside & (low.cell < high.cell)).all()
        if is_cut:
            index = np.arange(cells)[:, None]
            parts = parts * ((index >= by_row[1]) & (index < by_row[2]))
        total = np.zeros(self._coefficients.shape, parts.dtype)
        for shift, part in enumerate(parts):
            total[shift : shift + cells] += part
        result: Array = total * by_row[0]
        if is_cut:
            same = low.cell == high.cell
            first = low.t, np.where(same, high.t, np.ceil(low.t))
            last = np.zeros(same.shape), np.where(same, 0.0, high.t)
            for cell, (start, stop) in ((low.cell, first), (high.cell, last)):
                cubics = self._cubic(cell, rows).reshape(4, -1)
                piece = panel_expectations(cubics, start.ravel(), stop.ravel()) * weights.ravel()
                result.reshape(-1)[self._window(cell, rows).reshape(4, -1)] += piece
        return result
