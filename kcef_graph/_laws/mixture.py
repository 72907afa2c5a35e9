"""The law of a continuous scalar node: a weighted average of KCEFs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcef_graph._laws.protocol import Piece, choose
from kcef_graph._laws.tilted import Tilted
from kcef_graph._laws.view import Context, Features, View
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.roots import rank_tolerance, solve_increasing
from kcef_graph._numerics.spline_density import SplineDensity
from kcef_graph._numerics.warps import Warp
from kcef_graph._types import Array

Bounds = tuple[float, float]
UNBOUNDED = (-np.inf, np.inf)

_LOG_SCALE_RANGE = (-15.0, 5.0)


@dataclass(frozen=True, eq=False)
class Component:
    """One KCEF: a base density with a location and a scale, tilted by a kernel function.

    Attributes:
        view: The index of its view in the mixture.
        centred: Whether the base is centred on the view's location, or stays at 0.
        widening: The deviation added per unit of distance from the training rows' box.
        log_scale: Coefficients of the features.
        tilt: Coefficients of the features, for each B-spline of the axis.
    """

    view: int
    features: Features
    centred: bool
    widening: float
    log_scale: Array
    axis: Axis
    tilt: Array

    def place(
        self, context: Context, log_scale: Array, warp: Warp, bounds: Bounds
    ) -> tuple[Array, Array]:
        """The base's location and scale, given the features times `self.log_scale`."""
        variance = np.exp(2 * np.clip(log_scale, *_LOG_SCALE_RANGE))
        scale = np.sqrt(variance + np.square(self.widening * context.excess))
        return within_reach(context.location * self.centred, scale, warp, bounds), scale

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

    def given(self, context: Context, warp: Warp, bounds: Bounds) -> Tilted:
        needed = self.log_scale[None] if self._shared else self._coefficients
        values = self.features.times(needed, context.inputs)
        location, scale = self.place(context, values[0], warp, bounds)
        density = self._shared or SplineDensity(self.axis, values[1:])
        source = np.zeros(len(scale), dtype=np.intp) if self._shared else np.arange(len(scale))
        return Tilted(density, source, warp, location, scale, bounds)


def within_reach(location: Array, scale: Array, warp: Warp, bounds: Bounds) -> Array:
    """Keep a location within three scales of the bounds, so that some mass is always inside."""
    lower, upper = (end if np.isinf(end) else warp(np.array(end)) for end in bounds)
    return np.asarray(np.clip(location, lower - 3 * scale, upper + 3 * scale))


@dataclass(frozen=True, eq=False)
class Mixture:
    views: tuple[View, ...]
    components: tuple[Component, ...]
    weights: Array
    bounds: Bounds

    def given(self, x: Array) -> "MixtureBatch":
        return MixtureBatch(self, x)


def _log_sum(logs: Array) -> Array:
    """`np.logaddexp.reduce`, at a quarter of its cost."""
    top = np.maximum(logs.max(axis=0), np.finfo(float).min)
    with np.errstate(divide="ignore"):
        return np.asarray(top + np.log(np.exp(logs - top).sum(axis=0)))


class MixtureBatch:
    """The parents' work is done when first needed, and once."""

    def __init__(self, law: Mixture, x: Array) -> None:
        self._law, self._x, self.size = law, x, len(x)

    def _tilted(self, component: Component, context: Context) -> Tilted:
        return component.given(context, self._law.views[component.view].y_warp, self._law.bounds)

    @cached_property
    def _parts(self) -> list[Tilted]:
        distinct = {view.framing: view for view in self._law.views}
        frames = {framing: view.frame(self._x) for framing, view in distinct.items()}
        contexts = [view.locate(*frames[view.framing]) for view in self._law.views]
        return [self._tilted(c, contexts[c.view]) for c in self._law.components]

    def _clip(self, y: Array) -> tuple[Array, Array]:
        """Finite values within the bounds, and whether each was so already."""
        lower, upper = np.clip(self._law.bounds, -1e200, 1e200)
        inner = np.clip(y, lower, upper)
        return inner, inner == y

    def _weighted_logpdfs(self, y: Array, rows: Array) -> Array:
        logs = np.array([part.logpdf(y, rows) for part in self._parts])
        return np.asarray(logs + np.log(self._law.weights)[:, None])

    def logpdf(self, y: Array, rows: Array) -> Array:
        y, inside = self._clip(y)
        return np.where(inside, _log_sum(self._weighted_logpdfs(y, rows)), -np.inf)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        y, inside = self._clip(y)
        logs = self._weighted_logpdfs(y, rows)
        shares = np.exp(logs - _log_sum(logs))
        slopes = np.array([part.grad_logpdf(y, rows) for part in self._parts])
        return np.where(inside, (shares * slopes).sum(axis=0), 0.0)

    def _tail(self, y: Array, rows: Array, upper: bool) -> Array:
        inner, _ = self._clip(y)
        mass = self._law.weights @ np.array([p.tail(inner, rows, upper) for p in self._parts])
        lowest, highest = self._law.bounds
        return np.where(y <= lowest, upper, np.where(y >= highest, not upper, np.minimum(mass, 1)))

    def cdf(self, y: Array, rows: Array) -> Array:
        return self._tail(y, rows, upper=False)

    def sf(self, y: Array, rows: Array) -> Array:
        return self._tail(y, rows, upper=True)

    def ppf(self, q: Array, rows: Array) -> Array:
        weights = self._law.weights
        brackets = np.array([part.bracket(q, rows) for part in self._parts])
        lower, upper = brackets[:, 0].min(axis=0), brackets[:, 2].max(axis=0)

        def miss(y: Array, which: Array) -> tuple[Array, Array]:
            parts = np.array([part.cdf_and_pdf(y, rows[which]) for part in self._parts])
            return weights @ parts[:, 0] - q[which], weights @ parts[:, 1]

        ends = (q <= 0) | (q >= 1)
        start = np.clip(weights @ brackets[:, 1], lower, upper)
        y = solve_increasing(miss, start, lower, np.where(ends, lower, upper), rank_tolerance(q))
        return np.where(ends, np.where(q <= 0, *self._law.bounds), y)

    def is_atom(self, y: Array) -> Array:
        return np.zeros(len(y), dtype=bool)

    def partial_moments(self, lower: Array, upper: Array, origin: Array) -> Array:
        """∫ (y - origin)^k p(y) dy from lower to upper, for k = 0, 1, 2."""
        parts = [part.partial_moments(lower, upper, origin) for part in self._parts]
        return np.tensordot(self._law.weights, parts, 1)

    def moments(self) -> tuple[Array, Array]:
        median = self.ppf(np.full(self.size, 0.5), np.arange(self.size))
        far = np.full(self.size, np.inf)
        mass, first, second = self.partial_moments(-far, far, median)
        return median + first / mass, second / mass - (first / mass) ** 2

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Piece]]:
        """Each row picks a component, and so pays for the parents' work of that one alone."""
        chosen = choose(self._law.weights[None], rng.random(self.size))
        pieces = []
        for index in np.unique(chosen):
            component, rows = self._law.components[index], np.flatnonzero(chosen == index)
            target = self._tilted(component, self._law.views[component.view](self._x[rows]))
            pieces.append(Piece(rows, target, target.decode))
        return np.empty((self.size, 1)), pieces
