"""The line on which a scalar KCEF lives: a base density and equal cells for a cubic spline."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from kcef_graph._common.types import Array
from kcef_graph._core import layout
from kcef_graph._core.fitting import TILTED_LOGPDF
from kcef_graph._core.lanes import WIDTH
from kcef_graph._core.splines import POWER_FORM
from kcef_graph._core.structs import pack
from kcef_graph._numerics.bases import BaseDensity
from kcef_graph._numerics.warps import Warp

_FARTHEST = 1e15
"""The base is tabulated this many scales out. Further on, its log-density is straight in u."""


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

    def _tail_table(self, upper: bool) -> Array:
        """The base beyond one end of the cells, as the knots of a `layout.Spline`."""
        side, end = (1.0, self.stop) if upper else (-1.0, self.start)
        reach = max(side * (float(self.stretch(np.array(side * _FARTHEST))) - end), 1.0)
        distances = np.expm1(np.arange(0, np.log1p(reach), layout.TAIL_STEP))
        u = end + side * distances
        logs, slopes = self.base_logpdf(u), side * self.base_slope(u)
        masses = self.base_tail(u, upper)
        # Where a mass underflows, the tail is as good as exponential.
        guesses = logs - np.log(np.maximum(-slopes, 1e-300))
        log_masses = np.where(masses > 1e-290, np.log(np.maximum(masses, 1e-290)), guesses)
        hazards = np.where(masses > 1e-290, np.exp(np.minimum(logs - log_masses, 700)), -slopes)
        table = np.column_stack([distances, logs, slopes, log_masses, -hazards])
        return table[np.logical_and.accumulate(np.isfinite(table).all(axis=1))]

    @cached_property
    def _tail_tables(self) -> tuple[Array, Array]:
        return self._tail_table(False), self._tail_table(True)

    @property
    def tails(self) -> Array:
        """The base's mass before and after the cells."""
        return np.exp([max(table[0, 3], -690.0) for table in self._tail_tables])

    def layout(self, tilt: Array | float) -> "layout.Spline":
        """The base under a fixed tilt, for the compiled core."""
        lower, upper = self._tail_tables
        if not (self.cells > 3 and self.width > 0 and len(lower) > 1 and len(upper) > 1):
            raise ValueError("an axis has no cells, or its base no tails")
        coefficients = self.base_coefficients.copy()
        coefficients[3:-3] += tilt
        return layout.Spline(
            stretch=self.stretch.layout(),
            start=self.start,
            width=self.width,
            cells=self.cells,
            tails=np.vstack([lower, upper]),
            lower_knots=len(lower),
            upper_knots=len(upper),
            base=coefficients,
            coefficients=self.cells + WIDTH,
            d_coefficients=self.cells + WIDTH,
            masses=self.cells,
            d_masses=self.cells,
            beyond=2 * (self.cells + 1),
            d_beyond=2 * (self.cells + 1),
            rough=self.cells,
        )

    @cached_property
    def _packed(self) -> Array:
        return pack(self.layout(0.0))

    def tilted_logpdf(self, tilts: Array, u: Array, limits: Array, outside: float) -> Array:
        """The log-density of each u within its column of `limits`, under its row of `tilts`.

        One row of tilts serves all. A share `outside` of the mass beyond the limits counts in Z.
        """
        points = np.column_stack([u, *np.broadcast_to(limits, (2, len(u)))])
        score = TILTED_LOGPDF.compiled
        return np.asarray(score(self._packed, np.ascontiguousarray(tilts), points, outside))

    @cached_property
    def base_coefficients(self) -> Array:
        """The spline with the base's log-density at the knots, and its slope at both ends."""
        size = self.cells + 3
        at_knots = sum(w * np.eye(size - 2, size, k) for k, w in enumerate(POWER_FORM[0]))
        at_ends = (np.eye(size - 2, size, 2) - np.eye(size - 2, size))[[0, -1]] / (2 * self.width)
        wanted = np.r_[self.base_logpdf(self.knots), self.base_slope(self.knots[[0, -1]])]
        return np.asarray(np.linalg.solve(np.vstack([at_knots, at_ends]), wanted))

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
