"""The KCEFs that the default may average, each with its held-out likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.bandwidths import rank_waves, tune_shape
from kcef_graph._fit.default.location import FittedView
from kcef_graph._fit.default.scale import fit_log_scale, fit_tails
from kcef_graph._fit.default.tilt import RESIDUAL, RESPONSE, Prior, Tilt, build_axis
from kcef_graph._fit.features import Design, build_design, landmark_count
from kcef_graph._fit.likelihood import Choice
from kcef_graph._fit.protocol import Folds, Task
from kcef_graph._laws.component import Bounds, Component, within_reach
from kcef_graph._laws.regression import Prediction, Regression
from kcef_graph._numerics.bases import BaseDensity, StudentBase

_WIDENING = 0.15
_COVERAGE_POWER = 0.7


@dataclass(frozen=True, eq=False)
class Candidate:
    """A component that still lacks its tilt, and the problem and choice that will supply it."""

    name: str
    view: Regression
    component: Component
    transform: Array
    problem: Tilt
    choice: Choice
    held_out: Array

    def with_weights(self, weights: Array) -> Component:
        return replace(self.component, tilt=self.transform @ weights @ self.problem.shapes.T)

    def gradient(self, context: Prediction, y: Array, bounds: Bounds) -> Array:
        """The log-likelihood's gradient on new rows, at the weights of the first fold."""
        features, warp = self.component.features(context.inputs), self.view.y_warp
        log_scale = features @ self.component.log_scale
        location, scale = self.component.place(context, log_scale, warp, bounds)
        z, limits = _standardised(self.view, warp(y), location, scale, bounds)
        problem = self.problem.on(features, z, limits).likelihood
        return self.transform.T @ problem.gradient(self.transform @ self.choice.weights[0])


def _standardised(
    view: Regression, response: Array, location: Array, scale: Array, bounds: Bounds
) -> tuple[Array, Array]:
    location = within_reach(location, c.REACH * scale, view.y_warp, bounds)
    ends = np.array([[end if np.isinf(end) else view.y_warp(np.array(end))] for end in bounds])
    limits = ends if np.isinf(ends).all() else (ends - location) / scale
    return (response - location) / scale, limits


@dataclass(frozen=True, eq=False)
class Builder:
    """Makes the candidates of one view. `task.bounds` are in standardised units."""

    task: Task
    fitted: FittedView
    folds: Folds
    rng: np.random.Generator
    bandwidths: dict[Prior, Array]
    """Inverse bandwidths of the tilts, found in the first view and reused in the next."""

    @cached_property
    def _spread(self) -> float:
        return max(float(np.median(np.abs(self.fitted.residuals))) / 0.6745, 1e-3)

    @cached_property
    def _inputs(self) -> Array:
        """A left-out location differs from the full one by a multiple of the row's own residual.
        Noise as large as the location's uncertainty keeps the tilt from reading that off."""
        inputs = self.fitted.context.inputs.copy()
        blur = np.minimum(0.7 * np.sqrt(self.fitted.leverage.clip(0)), 0.25) * self._spread
        inputs[:, -3] += blur * self.rng.standard_normal(len(inputs))
        return inputs

    def _scales(self, prior: Prior, values: Array, orders: range) -> Array | None:
        groups = self.task.groups
        if len(groups) and prior not in self.bandwidths:
            inputs, waves = np.clip(self._inputs[:, :-2], -20, 20), rank_waves(values, orders)
            found = tune_shape(inputs, waves, np.r_[groups, groups.max() + 1], 1 / self._spread)
            self.bandwidths[prior] = np.r_[found, 0, 0]
        return self.bandwidths.get(prior)

    def _design(self, prior: Prior, scales: Array | None) -> Design:
        groups = self.task.groups
        count = max(groups, default=0) + 1
        weights = np.r_[np.full(len(groups), 0.5 / np.sqrt(count)), 0.7, 3.0, 0.7]
        landmarks = landmark_count(self.task.source.count, prior.landmarks)
        return build_design(self._inputs, scales, weights, landmarks, self.rng)

    def _scale(self, design: Design) -> tuple[BaseDensity, Array, Array]:
        """The base, the coefficients of its log-scale, and each row's left-out log-scale."""
        features, residuals = design.features, self.fitted.residuals
        offset = _COVERAGE_POWER * features.linear(self._inputs)[:, -2]
        values = design.values if self.task.uses("scale") else design.values[:, :0]
        intercept, weights, held_out = fit_log_scale(values, residuals, offset)
        base, shift = fit_tails(residuals * np.exp(-held_out))
        coefficients = design.transform[:, : len(weights)] @ weights
        coefficients[len(features.centres)] += intercept + shift + self.fitted.optimism
        coefficients[-2] += _COVERAGE_POWER
        return base, coefficients, held_out + shift

    def _candidate(self, name: str, design: Design, prior: Prior, tilted: bool) -> Candidate:
        fitted, centred, size = self.fitted, prior is RESIDUAL, self.folds.size
        base, coefficients, log_scale = (
            self._scale(design)
            if centred
            else (StudentBase(4.0), np.zeros(len(design.transform)), np.zeros(size))
        )
        location = fitted.context.location * centred
        z, limits = _standardised(
            fitted.view, fitted.response, location, np.exp(log_scale), self.task.bounds
        )
        cells = int(np.clip(32 * (self.task.source.count / 2000) ** 0.25, prior.cells, 64))
        axis, shapes = build_axis(z, base, prior, cells if tilted else 24)
        problem = Tilt(axis, shapes, design.values, z, limits, prior.points_per_cell)
        refine = self.task.estimator.objective == "auto"
        choice = (
            problem.choose(self.folds, prior, refine) if tilted else problem.untilted(self.folds)
        )
        if not centred and choice.method == "likelihood":
            problem, choice = problem.adapt_detail(choice, self.folds)
        held_out = choice.held_out + (fitted.log_slope - log_scale)[self.folds.held]
        component = Component(
            0,
            design.features,
            centred,
            _WIDENING * centred,
            coefficients,
            axis,
            np.empty(0),
            c.LOG_SCALE_RANGE,
            c.REACH,
        )
        return Candidate(
            name,
            fitted.view,
            component,
            design.transform,
            problem,
            choice,
            held_out - fitted.optimism,
        )

    def plain(self, name: str) -> Candidate:
        """The base alone, with a log-scale that is linear in the inputs."""
        return self._candidate(name, self._design(RESIDUAL, None), RESIDUAL, tilted=False)

    def residual(self, name: str) -> Candidate:
        """A KCEF on the residuals, whose shapes move and stretch with the base."""
        design = self._design(RESIDUAL, self._scales(RESIDUAL, self.fitted.residuals, range(2, 5)))
        return self._candidate(name, design, RESIDUAL, self.task.uses("tilt"))

    def response(self, name: str) -> Candidate:
        """A KCEF on the response itself, for clumps that stay put while the parents move."""
        design = self._design(RESPONSE, self._scales(RESPONSE, self.fitted.response, range(1, 9)))
        return self._candidate(name, design, RESPONSE, tilted=True)
