"""Fitting one KCEF's tilt to standardised residuals: score matching, then likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import likelihood as path
from kcef_graph._fit.likelihood import Choice, Likelihood
from kcef_graph._fit.protocol import Folds
from kcef_graph._fit.scaling import fence
from kcef_graph._fit.score import ridge_path, score_sums
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.bases import BaseDensity
from kcef_graph._numerics.spline_density import SplineDensity
from kcef_graph._numerics.warps import Warp

_MARGIN = 0.15
_SMALL_PENALTY = 0.02
_OUTSIDE = 0.01
"""The share of the mass beyond a bound that a fit pays for. Were it free, a pile on the bound could
leave almost all of the mass beyond, and too little inside to normalise or to propose from."""
_SCORE_PENALTIES = np.array([1e-1, 1e-2, 1e-3, 1e-4, 1e-5])


class Prior(NamedTuple):
    """The kernel on the response, and the penalties to try.

    The kernel is a sum of Gaussians, as (variance, bandwidth as a share of the axis), so that a
    falling penalty admits ever finer detail. Finer detail needs more points in the fit's own rule.
    A small table gets these many `landmarks` among the parents, and `cells` on the response.
    """

    stretch: float
    gaussians: tuple[tuple[float, float], ...]
    penalties: tuple[float, ...]
    points_per_cell: int
    landmarks: int
    cells: int


RESIDUAL = Prior(
    stretch=1.5,
    gaussians=((1.0, 0.2), (0.5, 0.08), (0.03, 0.03)),
    penalties=(30.0, 5.0, 1.0, 0.2, 0.04, 0.008),
    points_per_cell=1,
    landmarks=50,
    cells=32,
)
RESPONSE = Prior(
    stretch=2.0,
    gaussians=((1.0, 0.25), (0.3, 0.07), (0.03, 0.02)),
    penalties=(2.0, 0.3, 0.06, 0.012, 0.002, 4e-4),
    points_per_cell=2,
    landmarks=100,
    cells=48,
)


def build_axis(z: Array, base: BaseDensity, prior: Prior, cells: int) -> tuple[Axis, Array]:
    """An axis over the residuals, and a square root of the prior covariance of its B-splines."""
    stretch = Warp(0.0, prior.stretch, -1e30, 1e30)
    lower, upper = fence(stretch(z), reach=0.15)
    span = max(upper - lower, 0.5)
    start = (lower + upper) / 2 - (0.5 + _MARGIN) * span
    axis = Axis(base, stretch, float(start), float((1 + 2 * _MARGIN) * span / cells), cells)
    index = np.arange(cells - 3)
    gaps = (index[:, None] - index) / cells
    kernel = sum(size * np.exp(-0.5 * (gaps / width) ** 2) for size, width in prior.gaussians)
    taper = np.minimum(np.minimum(index + 1, index[::-1] + 1) / 4, 1.0)
    values, vectors = np.linalg.eigh(kernel * np.outer(taper, taper))
    return axis, (vectors * np.sqrt(np.abs(values)))[:, values > 1e-4 * values[-1]][:, ::-1]


@dataclass(frozen=True, eq=False)
class Tilt:
    """The problem of finding W in tilt = features @ W @ shapes.T.

    `z` holds the standardised responses and `limits` each row's standardised bounds, of shape
    (2, rows), or (2, 1) where there are none.
    """

    axis: Axis
    shapes: Array
    features: Array
    z: Array
    limits: Array
    points_per_cell: int

    @cached_property
    def _u(self) -> Array:
        return self.axis.stretch(self.z)

    @cached_property
    def _u_limits(self) -> Array:
        return self.axis.stretch(np.clip(self.limits, -1e30, 1e30))

    def score(self, weights: Array, rows: Array) -> Array:
        """The log-density of z, by the checked quadrature that the fitted node will use, less the
        charge for mass beyond the bounds."""
        if weights.any():
            distinct, index = rows, np.arange(len(rows))
        else:  # with no tilt, rows share one density
            distinct, index = rows[:1], np.zeros(len(rows), dtype=np.intp)
        tilts = self.features[distinct] @ weights @ self.shapes.T
        density, kept = SplineDensity(self.axis, self.axis.coefficients(tilts)), np.ones(len(rows))
        for upper in (False, True):
            if np.isfinite(self.limits[int(upper), 0]):
                lost = density.tail(self._u_limits[int(upper), rows], index, upper)
                kept -= (1 - _OUTSIDE) * lost
        slope = self.axis.stretch.with_slope(self.z[rows])[1]
        return np.asarray(density.logpdf(self._u[rows], index) + np.log(slope / kept.clip(1e-15)))

    @cached_property
    def likelihood(self) -> Likelihood:
        """The midpoint rule on the cells, with one last point for the base's tails."""
        axis = self.axis
        edges, step = np.linspace(
            axis.start, axis.stop, axis.cells * self.points_per_cell + 1, retstep=True
        )
        points = edges[:-1] + step / 2
        lower, upper = self._u_limits[:, :, None]
        inside = np.clip(np.minimum(upper, edges[1:]) - np.maximum(lower, edges[:-1]), 0, None)
        inside += _OUTSIDE * (step - inside)
        before = axis.tails[0] - axis.base_tail(np.minimum(lower, axis.start), upper=False)
        after = axis.tails[1] - axis.base_tail(np.maximum(upper, axis.stop), upper=True)
        masses = np.hstack([inside * np.exp(axis.base_logpdf(points)), before + after])
        basis = np.vstack([axis.basis(points) @ self.shapes, np.zeros(self.shapes.shape[1])])
        observed = axis.basis(self._u) @ self.shapes
        return Likelihood(self.features, observed, basis, np.log(np.maximum(masses, 1e-100)))

    def _score_sums(self, rows: Array, ranks: tuple[int, int]) -> tuple[Array, Array]:
        u, shapes = self._u[rows], self.shapes[:, : ranks[1]]
        slopes, curvatures = (self.axis.basis(u, order) @ shapes for order in (1, 2))
        base_slopes = self.axis.base_slope(u)[:, None]
        return score_sums(self.features[rows, : ranks[0]], slopes[:, None], curvatures, base_slopes)

    def match_score(self, rows: Array, ranks: tuple[int, int], penalties: Array) -> list[Array]:
        """The closed-form fits within the leading directions of the features and the shapes."""
        full = np.array([self.features.shape[1], self.shapes.shape[1]])
        used = np.minimum(ranks, full)
        solutions = ridge_path(*self._score_sums(rows, ranks), len(rows) * penalties)
        return [np.pad(s.reshape(used), [(0, gap) for gap in full - used]) for s in solutions]

    def untilted(self, folds: Folds) -> Choice:
        zero = np.zeros((self.features.shape[1], self.shapes.shape[1]))
        return Choice.scored([zero] * len(folds.parts), folds, self.score, "none", 0.0)

    def choose(self, folds: Folds, prior: Prior, refine: bool) -> Choice:
        """The best on held-out rows of no tilt, score matching and its refinement."""
        best = self.untilted(folds)
        ranks = _ranks(refine)
        penalties = _SCORE_PENALTIES[1:3] if refine else _SCORE_PENALTIES
        fits = [self.match_score(folds.others(part), ranks, penalties) for part in folds.parts]
        for penalty, weights in zip(penalties, zip(*fits, strict=True), strict=True):
            choice = Choice.scored(list(weights), folds, self.score, "score", penalty)
            best = max(best, choice, key=lambda candidate: candidate.value)
        if refine:
            return path.refine(self.likelihood, folds, self.score, best, prior.penalties)
        return best

    def adapt_detail(self, choice: Choice, folds: Folds) -> tuple["Tilt", Choice]:
        """The problem and choice under a prior with other detail, if held-out rows gain by it.

        Rows that asked for a small penalty are offered more fine detail, and others less.
        """
        sizes = np.linalg.norm(self.shapes, axis=0)
        scales = (2 * sizes / sizes[0]) ** (-0.25 if choice.penalty < _SMALL_PENALTY else 0.5)
        other = replace(self, shapes=self.shapes * scales)
        start = choice._replace(weights=[weights / scales for weights in choice.weights])
        trial = path.refine(other.likelihood, folds, other.score, start, [choice.penalty])
        return (self, choice) if trial is start else (other, trial)

    def finish(self, choice: Choice, refine: bool) -> Array:
        """The weights for a choice, from all of these rows."""
        if choice.method == "likelihood":
            return path.finish(self.likelihood, choice)
        if choice.method == "score":
            rows = np.arange(len(self.z))
            (refit,) = self.match_score(rows, _ranks(refine), np.array([choice.penalty]))
            # One more row far out can wreck a score-matching fit, and no fold has checked this one.
            fits = [refit, np.mean(choice.weights, axis=0)]
            return max(fits, key=lambda weights: float(self.score(weights, rows).mean()))
        return choice.weights[0]

    def on(self, features: Array, z: Array, limits: Array) -> "Tilt":
        """The same problem on other rows."""
        return replace(self, features=features, z=z, limits=limits)

    def without_rows(self) -> "Tilt":
        """The problem as it is sent to workers."""
        return self.on(self.features[:0], self.z[:0], self.limits[:, :0])


def _ranks(refine: bool) -> tuple[int, int]:
    """A fit that is only a starting point needs few directions."""
    return (6, 12) if refine else (40, 24)
