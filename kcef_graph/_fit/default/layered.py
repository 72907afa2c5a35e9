"""A KCEF whose location, scale and tilt are all outputs of some layers, and are learned at once.

So its tilt can hold a shape still, such as an edge or two modes, while the parents move and
stretch it. Features that are learned in this way make a deep kernel (Wenliang et al., ICML 2019).
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core.layout import MOST_LOG_MOVE
from kcef_graph._fit import constants as c
from kcef_graph._fit.default.location import robust_spread
from kcef_graph._fit.default.tilt import prior_shapes
from kcef_graph._fit.layers.search import Trial
from kcef_graph._fit.layers.training import Recipe, train
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.scaling import fence
from kcef_graph._laws.component import Bounds, Component
from kcef_graph._laws.features import Features
from kcef_graph._laws.learned import Mixture
from kcef_graph._laws.regression import Location, Regression
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.bases import StudentBase
from kcef_graph._numerics.warps import Warp

_PLACING = 4
"""The outputs before the tilt's: see `Layers.beside`."""
_LOG_SCALE = 3
_LOG_SCALE_RANGE = (-10.0, 5.0)
_FARTHEST = 1e4
"""In scales. A residual further out pulls no harder."""
_TABLE_POINTS = 8
_RULE_POINTS = 2
"""In each cell: for the table of the shapes, and for the normaliser's midpoint rule."""


class _Shapes(NamedTuple):
    """The tilt's basis: its B-splines, its table, and its values at the points of a rule."""

    axis: Axis
    splines: Array
    table: Array
    rises: Array
    points: Array
    log_masses: Array


@cache
def _shapes() -> _Shapes:
    cells, reach = c.LAYERED_CELLS, c.LAYERED_REACH
    base, stretch = StudentBase(c.PLAIN_DEGREES), Warp(0.0, 1.0, -1e30, 1e30)
    axis = Axis(base, stretch, -reach, 2 * reach / cells, cells)
    splines = prior_shapes(cells, c.LAYERED_GAUSSIANS)[:, : c.LAYERED_SHAPES]
    table = axis.basis(np.linspace(-reach, reach, cells * _TABLE_POINTS + 1)) @ splines
    edges, step = np.linspace(-reach, reach, cells * _RULE_POINTS + 1, retstep=True)
    middles = edges[:-1] + step / 2
    points = np.vstack([axis.basis(middles) @ splines, np.zeros(splines.shape[1])])
    log_masses = np.r_[axis.base_logpdf(middles) + np.log(step), np.log(axis.tails.sum())]
    arrays = (table, np.diff(table, axis=0), points, log_masses[:, None])
    return _Shapes(axis, splines, *(array.astype(np.float32) for array in arrays))


@dataclass(frozen=True)
class _Density:
    """log p = log q₀(z) + θ·ψ(asinh z) - log Z(θ) - log scale, where θ is the last outputs."""

    varies: bool
    outputs = _PLACING + c.LAYERED_SHAPES

    @property
    def common(self) -> int:
        return 0 if self.varies else c.LAYERED_SHAPES

    def _expected_shapes(self, tilts: Array) -> Array:
        shapes = _shapes()
        logits = shapes.points @ (tilts if self.varies else tilts[:, :1])
        logits += shapes.log_masses
        logits -= logits.max(axis=0)
        odds = np.exp(np.maximum(logits, -30.0, out=logits), out=logits)
        return np.asarray(shapes.points.T @ odds / odds.sum(axis=0))

    def gradient(self, outputs: Array, y: Array) -> Array:
        shapes, tilts, degrees = _shapes(), outputs[_PLACING:], c.PLAIN_DEGREES
        log_scale = outputs[_LOG_SCALE].clip(*_LOG_SCALE_RANGE)
        precision = np.exp(-log_scale)
        size = np.exp(np.minimum(outputs[2], MOST_LOG_MOVE))
        residual, move = (y - outputs[0]) * precision, outputs[1] * size
        z = (residual - move).clip(-_FARTHEST, _FARTHEST)
        density = len(shapes.rises) / (2 * c.LAYERED_REACH)
        place = ((np.arcsinh(z) + c.LAYERED_REACH) * density).clip(0, len(shapes.rises) - 0.01)
        left = place.astype(np.intp)
        rises = shapes.rises.take(left, axis=0)
        observed = shapes.table.take(left, axis=0) + rises * (place - np.floor(place))[:, None]
        slope = np.einsum("ij,ji->i", rises, tilts) * density / np.sqrt(1 + z * z)
        pull = (degrees + 1) * z / (degrees + z * z) - slope
        gradient = np.empty_like(outputs)
        gradient[0], gradient[1], gradient[2] = pull * precision, pull * size, pull * move
        gradient[_LOG_SCALE] = pull * (z + move) - 1
        gradient[_PLACING:] = observed.T - self._expected_shapes(tilts)
        gradient[_PLACING:] -= (c.TILT_PENALTY + c.VARIATION_PENALTY) * tilts
        gradient[_PLACING:] += c.VARIATION_PENALTY * tilts.mean(axis=1, keepdims=True)
        return gradient


def _line(warped: Sample, columns: Array) -> Location:
    """Least squares on some columns, with gross outliers drawn in."""
    values = warped.values.clip(*fence(warped.values))
    design, roots = np.column_stack([np.ones(len(values)), values[:, columns]]), warped.weight**0.5
    found = np.linalg.lstsq(design * roots[:, None], values[:, -1] * roots, rcond=1e-4)[0]
    slope = np.bincount(columns, found[1:], warped.x.shape[1])
    return Location(float(found[0]), slope, (), 1.0, c.LEAST_COUNT)


@dataclass(frozen=True, eq=False)
class Layered:
    """Fits such a KCEF after a `warp` of every column. Its shape `varies`, or is one for all."""

    warp: Warp
    bounds: Bounds
    varies: bool

    @cached_property
    def _inputs(self) -> int:
        """The parents, the location's three columns and the outputs."""
        return len(self.warp.centre) - 1 + 3 + _Density.outputs

    def unwarped(self) -> Self:
        plain = Warp.stack([Warp.affine()] * len(self.warp.centre))
        return self if self.warp.straight else replace(self, warp=plain)

    def rigid(self) -> Self:
        return replace(self, varies=False) if self.varies else self

    def _component(self, common_tilt: Array) -> Component:
        features = replace(Features.constant(self._inputs), gain=np.ones(self._inputs), limit=1e3)
        shapes, first = _shapes(), 1 + self._inputs - c.LAYERED_SHAPES
        tilt = np.zeros((1 + self._inputs, len(shapes.splines)))
        if self.varies:
            tilt[first:] = shapes.splines.T
        else:
            tilt[0] = shapes.splines @ common_tilt
        log_scale = np.eye(len(tilt))[first - _PLACING + _LOG_SCALE]
        return Component(
            0, features, True, c.WIDENING, log_scale, shapes.axis, tilt, c.LOG_SCALE_RANGE, c.REACH
        )

    def fit(self, sample: Sample, recipe: Recipe) -> Mixture:
        warped = sample.having(self.warp(sample.values))
        line = _line(warped, recipe.columns)
        residuals = warped.y - line(warped.x)[:, 0]
        spread = robust_spread(residuals)
        targets = warped.having(np.column_stack([warped.x, residuals / spread]))
        layers = train(_Density(self.varies), targets, recipe)
        output = layers.output.copy()
        output[:, 0] *= spread
        output[0, _LOG_SCALE] += np.log(spread)
        x_warp, y_warp = self.warp.columns(slice(-1)), self.warp.columns(-1)
        layers = replace(layers, output=output)
        regression = Regression(x_warp, y_warp, layers.box, line, c.FARTHEST, layers=layers)
        component = self._component(output[0, _PLACING:])
        return Mixture((regression,), (component,), np.ones(1), self.bounds)


class LayeredPart(NamedTuple):
    """As the average takes it."""

    trial: Trial[Mixture]

    @property
    def held_out(self) -> Array:
        return self.trial.held_out

    @property
    def varies(self) -> bool:
        return bool(self.trial.law.components[0].tilt[1:].any())

    def describe(self) -> str:
        return f"layers ({self.trial.recipe.steps} steps)"
