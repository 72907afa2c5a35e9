"""One scalar KCEF: a warped, shifted, scaled and bounded spline density."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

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


def _at(values: Array, rows: Array | None) -> Array:
    return values if rows is None else values.take(rows, axis=-1)


class Placement(NamedTuple):
    """How a prediction sets a base's location and scale: numbers, or columns of them for a stack.

    `lower` and `upper` are the bounds after the response's warp; see `Component` for the rest.
    """

    centred: Any
    widening: Any
    least: Any
    most: Any
    reach: Any
    lower: Any
    upper: Any

    def __call__(self, centre: Array, excess: Array, log_scale: Array) -> tuple[Array, Array]:
        variance = np.exp(2 * log_scale.clip(self.least, self.most))
        scale = np.sqrt(variance + np.square(self.widening * excess))
        reach = self.reach * scale
        return (centre * self.centred).clip(self.lower - reach, self.upper + reach), scale

    def pullback(
        self, centre: Array, excess: Array, log_scale: Array, d_location: Array, d_scale: Array
    ) -> tuple[Array, Array, Array]:
        """Gradients in the first three arguments, from those in the location and the scale."""
        location, scale = self(centre, excess, log_scale)
        held = np.sign(centre * self.centred - location)
        d_square = (d_scale + d_location * held * self.reach) / scale
        inner = log_scale.clip(self.least, self.most)
        return (
            d_location * (held == 0) * self.centred,
            d_square * self.widening**2 * excess,
            d_square * np.exp(2 * inner) * (inner == log_scale),
        )


class Sensitivity(NamedTuple):
    """A gradient in what the parents set: a batch's locations, scales and spline coefficients."""

    location: Array
    scale: Array
    coefficients: Any

    def plus(self, other: "Sensitivity") -> "Sensitivity":
        return Sensitivity(*(a + b for a, b in zip(self, other, strict=True)))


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

    def placement(self, warp: Warp, bounds: Bounds) -> Placement:
        ends = _warped(bounds, warp)
        return Placement(self.centred, self.widening, *self.log_scale_range, self.reach, *ends)

    def place(
        self, prediction: Prediction, log_scale: Array, warp: Warp, bounds: Bounds
    ) -> tuple[Array, Array]:
        """The base's location and scale, given the features times `self.log_scale`."""
        return self.placement(warp, bounds)(prediction.location, prediction.excess, log_scale)

    @cached_property
    def coefficients(self) -> Array:
        """Of the features, for the log-scale and then for each B-spline of the log-density."""
        constant = np.arange(len(self.tilt)) == len(self.features.centres)
        return np.vstack([self.log_scale, self.axis.coefficients(self.tilt, constant)])

    @cached_property
    def is_rigid(self) -> bool:
        """Whether only the constant feature has a tilt, so that all rows have one shape."""
        return not np.delete(self.tilt, len(self.features.centres), axis=0).any()

    @cached_property
    def _shared(self) -> SplineDensity | None:
        constant = self.coefficients[1:, [len(self.features.centres)]]
        return SplineDensity(self.axis, constant) if self.is_rigid else None

    def given(self, prediction: Prediction, warp: Warp, bounds: Bounds) -> "ComponentBatch":
        needed = self.log_scale[None] if self._shared else self.coefficients
        values, size = self.features.times(needed, prediction.inputs), len(prediction.location)
        location, scale = self.place(prediction, values[0], warp, bounds)
        density = self._shared or SplineDensity(self.axis, values[1:])
        source = np.zeros(size, dtype=np.intp) if self._shared else np.arange(size)
        ends = _warped(bounds, warp)
        return ComponentBatch(density, source, warp, location, scale, bounds, ends)


def _warped(bounds: Bounds, warp: Warp) -> Bounds:
    lower, upper = (end if math.isinf(end) else float(warp(np.array(end))) for end in bounds)
    return lower, upper


def within_reach(location: Array, reach: Array, warp: Warp, bounds: Bounds) -> Array:
    """Keep a location within reach of the bounds, so that some mass is always inside."""
    lower, upper = _warped(bounds, warp)
    return np.asarray(np.clip(location, lower - reach, upper + reach))


@dataclass(frozen=True, eq=False)
class ComponentBatch:
    """The law of y when u = stretch((warp(y) - location) / scale) follows `density`, cut at
    `bounds`, which the warp takes to `ends`. Row i uses the density's row `source[i]`.

    A stack of components has a leading axis on each array, and on each result. A single one is
    also the sampler's target, in the coordinate u, where no tail is heavier than exponential.
    """

    density: SplineDensity
    source: Array
    warp: Warp
    location: Array
    scale: Array
    bounds: tuple[Any, Any]
    ends: tuple[Any, Any]

    def _standardised(self, v: Array, rows: Array | None = None) -> Array:
        z = v - _at(self.location, rows)
        z /= _at(self.scale, rows)
        return np.asarray(z.clip(-1e150, 1e150, out=z))

    def _coordinate(self, y: Array, rows: Array | None) -> tuple[Array, Array]:
        """u and du/dy."""
        v, outer = self.warp.with_slope(y)
        u, inner = self.density.axis.stretch.with_slope(self._standardised(v, rows))
        return u, inner * outer / _at(self.scale, rows)

    def value(self, u: Array, rows: Array) -> Array:
        z = self.density.axis.stretch.inverse(u)
        v = _at(self.location, rows) + _at(self.scale, rows) * z
        return self.warp.inverse(v).clip(*self.bounds)

    @cached_property
    def _cuts(self) -> list[bool]:
        """Whether there is a lower bound, and whether an upper one."""
        return [bool(np.isfinite(end).any()) for end in self.ends]

    @cached_property
    def _limits(self) -> list[Array]:
        stretch = self.density.axis.stretch
        return [
            stretch(self._standardised(end)) if cuts else np.full(self.scale.shape, end)
            for end, cuts in zip(self.ends, self._cuts, strict=True)
        ]

    @cached_property
    def _lost(self) -> list[Array]:
        """The mass that each bound cuts off."""
        return [
            self.density.tail(self._limits[upper], self.source, upper)
            if self._cuts[upper]
            else np.zeros(self.scale.shape)
            for upper in (False, True)
        ]

    @cached_property
    def _kept(self) -> Array:
        return np.asarray(np.maximum(1 - self._lost[0] - self._lost[1], 1e-15))

    def logpdf(self, y: Array, rows: Array | None = None) -> Array:
        """The log-density at values within the bounds; without `rows`, one for each row."""
        u, slope = self._coordinate(y, rows)
        if any(self._cuts):
            slope /= _at(self._kept, rows)
        jacobian = np.log(slope.clip(1e-300, np.inf))
        return np.asarray(self.density.logpdf(u, _at(self.source, rows)) + jacobian)

    def _scores(self, y: Array, rows: Array | None) -> tuple[Array, Array, Array, Array]:
        """z, u, and the derivatives of the log-density in z and in y."""
        stretch, (v, outer) = self.density.axis.stretch, self.warp.with_slope(y)
        z = self._standardised(v, rows)
        u, inner = stretch.with_slope(z)
        d_z = self.density.slope(u, _at(self.source, rows)) * inner + stretch.log_slope_gradient(z)
        return z, u, d_z, d_z * outer / _at(self.scale, rows) + self.warp.log_slope_gradient(y)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        return self._scores(y, rows)[3]

    def _renormalised(self, mass: Array, rows: Array | None, upper: bool) -> Array:
        if any(self._cuts):
            mass = (mass - _at(self._lost[upper], rows)) / _at(self._kept, rows)
        return np.asarray(mass.clip(0.0, 1.0))

    def _tail(self, u: Array, rows: Array | None, upper: bool) -> Array:
        return self._renormalised(self.density.tail(u, _at(self.source, rows), upper), rows, upper)

    def tail(self, y: Array, rows: Array | None, upper: bool) -> Array:
        """The mass below y, or above it."""
        return self._tail(self._coordinate(y, rows)[0], rows, upper)

    def cdf_and_pdf(self, y: Array, rows: Array) -> tuple[Array, Array]:
        u, slope = self._coordinate(y, rows)
        if any(self._cuts):
            slope /= _at(self._kept, rows)
        mass, logs = self.density.cdf_and_logpdf(u, _at(self.source, rows))
        return self._renormalised(mass, rows, False), np.exp(logs) * slope

    def bracket(self, q: Array, rows: Array) -> tuple[Array, Array, Array, Array]:
        """A value below each quantile, a guess at it, one above it, and a rough density there."""
        kept, width = _at(self._kept, rows), self.density.axis.width
        target = _at(self._lost[0], rows) + q * kept
        u, mass = self.density.rough_quantile(target, _at(self.source, rows))
        below, guess, above = (self.value(u + step * width, rows) for step in (-1, 0, 1))
        return below, guess, above, 2 * mass / kept / np.maximum(above - below, 1e-200)

    # Gradients, at one value for each row. The law is a ratio of two unnormalised quantities, so
    # each pullback is of a numerator, and `normaliser_pullback` is of the denominator.

    def density_pullback(self, y: Array, weights: Array) -> tuple[Array, Sensitivity]:
        """Of `weights * logpdf(y)`: the gradient in y, and the numerator's in the rest."""
        z, u, d_z, d_y = self._scores(y, None)
        rate = -weights / self.scale
        splines = self.density.pullback_at(u, self.source, weights)
        return weights * d_y, Sensitivity(rate * d_z, rate * (d_z * z + 1), splines)

    def mass_pullback(self, lower: Array, upper: Array, weights: Array) -> Sensitivity:
        """Of `weights` times the mass between two values within the bounds."""
        return self._between((self.warp(lower), self.warp(upper)), [True, True], weights)

    def normaliser_pullback(self, weights: Array) -> Sensitivity:
        """Of `-weights * log Z`, where Z is the unnormalised mass within the bounds."""
        return self._between(self.ends, self._cuts, -weights)

    def _between(self, ends: tuple[Any, Any], cuts: list[bool], weights: Array) -> Sensitivity:
        weights, limits = weights / self._kept, []
        d_location, d_scale = np.zeros((2, *weights.shape))
        for end, is_cut, sign in zip(ends, cuts, (1.0, -1.0), strict=True):
            u = np.full(weights.shape, -sign * np.inf)
            if is_cut:
                z = self._standardised(end)
                u, slope = self.density.axis.stretch.with_slope(z)
                height = np.exp(self.density.logpdf(u, self.source)) * slope
                flow = sign * weights * height / self.scale
                d_location, d_scale = d_location + flow, d_scale + flow * z
            limits.append(u)
        splines = self.density.pullback_between(limits[0], limits[1], self.source, weights)
        return Sensitivity(d_location, d_scale, splines)

    def partial_moments(self, lower: Array, upper: Array, origin: Array) -> Array:
        """∫ (y - origin)^k p(y) dy from lower to upper, for k = 0, 1, 2; of shape (3, rows).

        A row's panels are split until its mass agrees with the cdf's.
        """
        axis, rows = self.density.axis, np.arange(len(self.source))
        edges = np.r_[axis.start - _TAIL_EDGES[::-1], axis.knots, axis.stop + _TAIL_EDGES]
        ends = [self._coordinate(np.clip(y, *self.bounds), rows)[0] for y in (lower, upper)]
        lower, upper = np.clip(ends, edges[0], edges[-1])
        mass = self._tail(upper, rows, False) - self._tail(lower, rows, False)
        moments, splits, rows = np.zeros((3, len(rows))), 1, rows[upper > lower]
        if rows.size:
            first, last = np.searchsorted(edges, [lower[rows].min(), upper[rows].max()])
            edges = edges[max(first - 1, 0) : last + 1]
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

    @cached_property
    def spread(self) -> Array:
        return np.asarray(self.density.spread[self.source, None])

    def take(self, rows: Array) -> "ComponentBatch":
        return replace(
            self, source=self.source[rows], location=self.location[rows], scale=self.scale[rows]
        )

    @cached_property
    def _coarse_limits(self) -> list[Array]:
        return [
            self.density.coarse_cdf(limit, self.source) if cuts else np.full(limit.shape, whole)
            for limit, cuts, whole in zip(self._limits, self._cuts, (0.0, 1.0), strict=True)
        ]

    def propose(self, rng: np.random.Generator) -> Array:
        lower, upper = self._coarse_limits
        ranks = lower + (upper - lower) * rng.random(len(lower))
        u = self.density.coarse_quantile(ranks, self.source)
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
        return self._tail(position[:, 0], None, False)
