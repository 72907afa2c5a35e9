"""Fitting one KCEF's tilt to standardised residuals, by likelihood or by score matching."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.features import CONSTANT_WEIGHT
from kcef_graph._fit.likelihood import Choice, Likelihood, follow_path
from kcef_graph._fit.rows import Folds
from kcef_graph._fit.scaling import fence
from kcef_graph._fit.score import score_sums
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.bases import BaseDensity
from kcef_graph._numerics.ridge import ridge_path
from kcef_graph._numerics.warps import Warp

_END_STEPS = 16
"""The range of the rows is rounded to this part of a scale, since each end is one row's."""


def prior_shapes(cells: int, gaussians: tuple[tuple[float, float], ...]) -> Array:
    """A square root of the B-splines' prior covariance, with its largest columns first."""
    index = np.arange(cells - 3)
    gaps = (index[:, None] - index) / cells
    kernel = sum(size * np.exp(-0.5 * (gaps / width) ** 2) for size, width in gaussians)
    taper = np.minimum(np.minimum(index + 1, index[::-1] + 1) / 4, 1.0)
    values, vectors = np.linalg.eigh(kernel * np.outer(taper, taper))
    return np.array((vectors * np.sqrt(np.abs(values)))[:, values > 1e-4 * values[-1]][:, ::-1])


class TiltSettings(NamedTuple):
    """An axis, and a square root of the prior covariance of its B-splines."""

    axis: Axis
    shapes: Array
    points_per_cell: int

    @classmethod
    def over(cls, z: Array, base: BaseDensity, prior: c.Prior, cells: int) -> "TiltSettings":
        stretch = Warp(0.0, prior.stretch, -1e30, 1e30)
        lower, upper = fence(stretch(z), reach=c.AXIS_MARGIN)
        lower, upper = (
            np.floor(lower * _END_STEPS) / _END_STEPS,
            np.ceil(upper * _END_STEPS) / _END_STEPS,
        )
        span = float(max(upper - lower, 0.5) * (1 + 2 * c.AXIS_MARGIN))
        axis = Axis(base, stretch, float(lower + upper - span) / 2, span / cells, cells)
        return cls(axis, prior_shapes(cells, prior.gaussians), prior.points_per_cell)


@dataclass(frozen=True, eq=False)
class TiltProblem:
    """The problem of finding W in tilt = features @ W @ shapes.T.

    `z` holds the standardised responses and `limits` each row's standardised bounds, of shape
    (2, rows), or (2, 1) where there are none.
    """

    settings: TiltSettings
    features: Array
    z: Array
    limits: Array
    weight: Array

    @property
    def is_common(self) -> bool:
        """Whether the constant is the only feature, so that all rows have one tilt."""
        return bool(self.features.shape[1] == 1)

    def common(self) -> "TiltProblem":
        return replace(self, features=np.full((len(self.z), 1), CONSTANT_WEIGHT))

    def untilted(self, folds: Folds) -> Choice:
        return Choice.of_zero((self.features.shape[1], self.settings.shapes.shape[1]), self, folds)

    @cached_property
    def _u(self) -> Array:
        return self.settings.axis.stretch(self.z)

    @cached_property
    def _u_limits(self) -> Array:
        return self.settings.axis.stretch(np.clip(self.limits, -1e30, 1e30))

    def score(self, coefficients: Array, rows: Array) -> Array:
        """The log-density of z, by the checked quadrature that the fitted node will use, less the
        charge for mass beyond the bounds."""
        axis, shapes = self.settings[:2]
        distinct = rows if coefficients.any() and not self.is_common else rows[:1]
        tilts = self.features[distinct] @ coefficients @ shapes.T
        limits = self._u_limits if self._u_limits.shape[1] == 1 else self._u_limits[:, rows]
        logs = axis.tilted_logpdf(tilts, self._u[rows], limits, c.OUTSIDE_SHARE)
        return np.asarray(logs + np.log(axis.stretch.with_slope(self.z[rows])[1]))

    @cached_property
    def likelihood(self) -> Likelihood:
        """The midpoint rule on the cells, with one last point for the base's tails."""
        axis, shapes, points_per_cell = self.settings
        count = axis.cells * points_per_cell
        edges, step = np.linspace(axis.start, axis.stop, count + 1, retstep=True)
        points = edges[:-1] + step / 2
        lower, upper = self._u_limits[:, :, None]
        inside = np.clip(np.minimum(upper, edges[1:]) - np.maximum(lower, edges[:-1]), 0, None)
        inside += c.OUTSIDE_SHARE * (step - inside)
        before = axis.tails[0] - axis.base_tail(np.minimum(lower, axis.start), upper=False)
        after = axis.tails[1] - axis.base_tail(np.maximum(upper, axis.stop), upper=True)
        masses = np.hstack([inside * np.exp(axis.base_logpdf(points)), before + after])
        basis = np.vstack([axis.basis(points) @ shapes, np.zeros(shapes.shape[1])])
        observed, offsets = axis.basis(self._u) @ shapes, np.log(np.maximum(masses, 1e-100))
        return Likelihood(self.features, observed, basis, offsets, self.weight)

    def match_score(self, rows: Array, penalties: Array) -> list[Array]:
        """The closed-form fits within the leading directions of the features and the shapes."""
        axis, shapes, _ = self.settings
        full, u = np.array([self.features.shape[1], shapes.shape[1]]), self._u[rows]
        used, weight = np.minimum(c.SCORE_RANKS, full), self.weight[rows]
        slopes, curvatures = (axis.basis(u, order) @ shapes[:, : used[1]] for order in (1, 2))
        features, base_slopes = self.features[rows, : used[0]], axis.base_slope(u)[:, None]
        sums = score_sums(features, slopes[:, None], curvatures, base_slopes, weight)
        solutions = ridge_path(*sums, weight.sum() * penalties)
        return [np.pad(s.reshape(used), [(0, gap) for gap in full - used]) for s in solutions]

    def by_score(self, start: Choice, folds: Folds) -> Choice:
        """The best on held-out rows of `start` and score matching at each penalty."""
        penalties = np.array(c.SCORE_PENALTIES)
        paths = [self.match_score(folds.others(part), penalties) for part in folds.parts]
        fits = zip(penalties, zip(*paths, strict=True), strict=True)
        choices = (Choice.scored("score", penalty, list(fit), self, folds) for penalty, fit in fits)
        return max([start, *choices], key=lambda choice: choice.value)

    def with_other_detail(self, choice: Choice, folds: Folds) -> tuple["TiltProblem", Choice]:
        """The problem and choice under a prior with other detail, if held-out rows gain by it."""
        sizes, (finer, coarser) = np.linalg.norm(self.settings.shapes, axis=0), c.DETAIL_POWERS
        scales = (2 * sizes / sizes[0]) ** (finer if choice.penalty < c.SMALL_PENALTY else coarser)
        other = replace(self, settings=self.settings._replace(shapes=self.settings.shapes * scales))
        start = choice._replace(coefficients=[fit / scales for fit in choice.coefficients])
        trial = follow_path(other, folds, start, [choice.penalty])
        return (self, choice) if trial is start else (other, trial)

    def rematched(self, choice: Choice) -> Choice:
        """A choice made by score matching, as fitted to all of these rows."""
        if choice.method != "score":
            return choice
        rows = np.arange(len(self.z))
        (refit,) = self.match_score(rows, np.array([choice.penalty]))
        # One more row far out can wreck a score-matching fit, and no fold has checked this one.
        fits = [refit, np.mean(choice.coefficients, axis=0)]
        best = max(fits, key=lambda fit: float(self.weight @ self.score(fit, rows)))
        return choice._replace(coefficients=[best])
