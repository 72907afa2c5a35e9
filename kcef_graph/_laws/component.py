"""One scalar KCEF: a warped, shifted, scaled and bounded spline density."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.features import Features
from kcef_graph._laws.regression import Prediction
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.quadrature import gauss_panels
from kcef_graph._numerics.spline_density import SplineDensity
from kcef_graph._numerics.warps import Warp

Bounds = tuple[float, float]
UNBOUNDED = (-np.inf, np.inf)

# Beyond the cells, panels grow until even a Student's second moment has died out.
_TAIL_EDGES = np.r_[0.1, 0.25, 0.5, 1, 1.5, 2, 3, 4.5, 6, 8, 12, 16, 24, 32, 48, 64]
_MASS_TOLERANCE = 1e-5
_MAX_SPLITS = 256
_COARSE_ERROR = 0.02


@dataclass(frozen=True, eq=False)
class Component:
    """One KCEF: a base density with a location and a scale, tilted by a kernel function.

    Attributes:
        regression: The index of its regression in the mixture.
        centred: Whether the base is centred on the regression's location, or stays at 0.
        widening: The deviation added per unit of distance from the training rows' box.
        log_scale: Coefficients of the features.
        tilt: Coefficients of the features, for each B-spline of the axis.
        reach: By how many scales the location may lie beyond a bound.
    """

    regression: int
    features: Features
    centred: bool
    widening: float
    log_scale: Array
    axis: Axis
    tilt: Array
    log_scale_range: tuple[float, float]
    reach: float

    def place(
        self, prediction: Prediction, log_scale: Array, warp: Warp, bounds: Bounds
    ) -> tuple[Array, Array]:
        """The base's location and scale, given the features times `self.log_scale`."""
        variance = np.exp(2 * np.clip(log_scale, *self.log_scale_range))
        scale = np.sqrt(variance + np.square(self.widening * prediction.excess))
        location = prediction.location * self.centred
        return within_reach(location, self.reach * scale, warp, bounds), scale

    @cached_property
    def _coefficients(self) -> Array:
        """Of the features, for the log-scale and then for each B-spline of the log-density."""
        constant = np.arange(len(self.tilt)) == len(self.features.centres)
        return np.vstack([self.log_scale, self.axis.coefficients(self.tilt, constant)])

    @cached_property
    def _shared(self) -> SplineDensity | None:
        """The one density of all rows, if only the constant feature has a tilt."""
        constant = len(self.features.centres)
        varies = np.delete(self.tilt, constant, axis=0).any()
        return None if varies else SplineDensity(self.axis, self._coefficients[1:, [constant]])

    def given(self, prediction: Prediction, warp: Warp, bounds: Bounds) -> "ComponentBatch":
        needed = self.log_scale[None] if self._shared else self._coefficients
        values = self.features.times(needed, prediction.inputs)
        location, scale = self.place(prediction, values[0], warp, bounds)
        density = self._shared or SplineDensity(self.axis, values[1:])
        source = np.zeros(len(scale), dtype=np.intp) if self._shared else np.arange(len(scale))
        return ComponentBatch(density, source, warp, location, scale, bounds)


def within_reach(location: Array, reach: Array, warp: Warp, bounds: Bounds) -> Array:
    """Keep a location within reach of the bounds, so that some mass is always inside."""
    lower, upper = (end if np.isinf(end) else warp(np.array(end)) for end in bounds)
    return np.asarray(np.clip(location, lower - reach, upper + reach))


@dataclass(frozen=True, eq=False)
class ComponentBatch:
    """The law of y when u = stretch((warp(y) - location) / scale) follows `density`, cut at
    `bounds`. Row i uses the density's row `source[i]`.

    It is also the sampler's target, in the coordinate u, where no tail is heavier than exponential.
    """

    density: SplineDensity
    source: Array
    warp: Warp
    location: Array
    scale: Array
    bounds: tuple[float, float]

    def _coordinate(self, y: Array, rows: Array) -> tuple[Array, Array]:
        """u and du/dy."""
        v, outer = self.warp.with_slope(y)
        scale = self.scale[rows]
        z = np.clip((v - self.location[rows]) / scale, -1e150, 1e150)
        u, inner = self.density.axis.stretch.with_slope(z)
        return u, inner * outer / scale

    def value(self, u: Array, rows: Array) -> Array:
        z = self.density.axis.stretch.inverse(u)
        return np.clip(self.warp.inverse(self.location[rows] + self.scale[rows] * z), *self.bounds)

    @cached_property
    def _limits(self) -> list[Array]:
        rows = np.arange(len(self.source))
        ends = (np.full(len(rows), end) for end in self.bounds)
        return [y if np.isinf(y).all() else self._coordinate(y, rows)[0] for y in ends]

    @cached_property
    def _lost(self) -> list[Array]:
        """The mass that each bound cuts off."""
        return [
            self.density.tail(self._limits[upper], self.source, upper)
            if np.isfinite(end)
            else np.zeros(len(self.source))
            for end, upper in zip(self.bounds, (False, True), strict=True)
        ]

    @cached_property
    def _kept(self) -> Array:
        return np.asarray(np.maximum(1 - self._lost[0] - self._lost[1], 1e-15))

    def logpdf(self, y: Array, rows: Array) -> Array:
        """The log-density at values within the bounds."""
        u, slope = self._coordinate(y, rows)
        return self._logpdf(u, slope, rows)

    def _logpdf(self, u: Array, slope: Array, rows: Array) -> Array:
        jacobian = np.log(np.maximum(slope / self._kept[rows], 1e-300))
        return np.asarray(self.density.logpdf(u, self.source[rows]) + jacobian)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        u, slope = self._coordinate(y, rows)
        stretch = self.density.axis.stretch
        dz = self.warp.with_slope(y)[1] / self.scale[rows]
        bend = stretch.log_slope_gradient(stretch.inverse(u)) * dz + self.warp.log_slope_gradient(y)
        return np.asarray(self.density.slope(u, self.source[rows]) * slope + bend)

    def _tail(self, u: Array, rows: Array, upper: bool) -> Array:
        mass = self.density.tail(u, self.source[rows], upper) - self._lost[upper][rows]
        return np.asarray(np.clip(mass / self._kept[rows], 0.0, 1.0))

    def tail(self, y: Array, rows: Array, upper: bool) -> Array:
        """The mass below y, or above it."""
        return self._tail(self._coordinate(y, rows)[0], rows, upper)

    def cdf_and_pdf(self, y: Array, rows: Array) -> tuple[Array, Array]:
        u, slope = self._coordinate(y, rows)
        return self._tail(u, rows, False), np.exp(self._logpdf(u, slope, rows))

    def bracket(self, q: Array, rows: Array) -> Array:
        """A value below each quantile, a guess at it, and a value above it."""
        target = self._lost[0][rows] + q * self._kept[rows]
        u = self.density.coarse_quantile(target, self.source[rows])
        return self.value(u + self.density.axis.width * np.array([[-1.0], [0.0], [1.0]]), rows)

    def partial_moments(self, lower: Array, upper: Array, origin: Array) -> Array:
        """∫ (y - origin)^k p(y) dy from lower to upper, for k = 0, 1, 2; of shape (3, rows).

        A row's panels are split until its mass agrees with the cdf's.
        """
        axis, rows = self.density.axis, np.arange(len(self.source))
        edges = np.r_[axis.start - _TAIL_EDGES[::-1], axis.knots, axis.stop + _TAIL_EDGES]
        ends = [self._coordinate(np.clip(y, *self.bounds), rows)[0] for y in (lower, upper)]
        lower, upper = np.clip(ends, edges[0], edges[-1])
        mass = self._tail(upper, rows, False) - self._tail(lower, rows, False)
        moments, splits = np.zeros((3, len(rows))), 1
        while rows.size and splits <= _MAX_SPLITS:
            for block in blocks(len(rows), max(1, 128 // splits)):
                some = rows[block]
                cuts = np.clip(edges, lower[some, None], upper[some, None])
                moments[:, some] = self._sum(*gauss_panels(cuts, splits), some, origin)
            rows, splits = rows[np.abs(moments[0, rows] - mass[rows]) > _MASS_TOLERANCE], 4 * splits
        return moments

    def _sum(self, u: Array, weights: Array, rows: Array, origin: Array) -> Array:
        logpdf = self.density.logpdf(u.ravel(), np.repeat(self.source[rows], u.shape[1]))
        mass = weights * np.exp(logpdf).reshape(u.shape) / self._kept[rows, None]
        y = self.value(u, rows[:, None]) - origin[rows, None]
        return np.array([mass.sum(axis=1), np.vecdot(mass, y), np.vecdot(mass * y, y)])

    # The sampler's view.

    def decode(self, position: Array, rows: Array) -> Array:
        return self.value(position[:, 0], rows)[:, None]

    def log_density(self, position: Array) -> Array:
        return self.density.logpdf(position[:, 0], self.source)

    def gradient(self, position: Array) -> Array:
        return self.density.force(position[:, 0], self.source)[:, None]

    def contains(self, position: Array) -> Array:
        return np.asarray((position[:, 0] >= self._limits[0]) & (position[:, 0] <= self._limits[1]))

    @property
    def spread(self) -> Array:
        return np.asarray(self.density.spread[self.source, None])

    def take(self, rows: Array) -> "ComponentBatch":
        return replace(
            self, source=self.source[rows], location=self.location[rows], scale=self.scale[rows]
        )

    @cached_property
    def _coarse_limits(self) -> list[Array]:
        return [self.density.coarse_cdf(limit, self.source) for limit in self._limits]

    def propose(self, rng: np.random.Generator) -> Array:
        u = self.density.coarse_quantile(rng.uniform(*self._coarse_limits), self.source)
        return np.clip(u, *self._limits)[:, None]

    def start(self, rng: np.random.Generator) -> Array:
        """A proposal; or, where a bound cuts a cell too steep for those to be close, a quantile."""
        position, (lower, upper) = self.propose(rng), self._coarse_limits
        error = np.abs(lower - self._lost[0]) + np.abs(1 - upper - self._lost[1])
        if (rows := np.flatnonzero(error > _COARSE_ERROR * self._kept)).size:
            position[rows] = self.take(rows).position_at(rng.uniform(1e-12, 1 - 1e-12, len(rows)))
        return position

    def start_from_base(self, rng: np.random.Generator) -> Array:
        axis = self.density.axis
        u = axis.base_quantile(rng.uniform(*(axis.base_tail(end, False) for end in self._limits)))
        return np.clip(u, *self._limits)[:, None]

    def log_proposal(self, position: Array) -> Array:
        return self.density.coarse_logpdf(position[:, 0], self.source)

    def position_at(self, rank: Array) -> Array:
        """The inverse of `rank`."""
        u = self.density.quantile(self._lost[0] + rank * self._kept, self.source)
        return np.clip(u, *self._limits)[:, None]

    def rank(self, position: Array) -> Array:
        return self._tail(position[:, 0], np.arange(len(position)), False)
