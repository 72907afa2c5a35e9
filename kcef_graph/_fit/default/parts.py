"""The KCEFs that the default may average: a base around a location, and a tilt of it."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.bandwidths import rank_waves, tune_shape
from kcef_graph._fit.default.location import Located, LocationSettings, locate
from kcef_graph._fit.default.scale import Scale, ScaleSettings, fit_scale
from kcef_graph._fit.default.tilt import TiltProblem, TiltSettings
from kcef_graph._fit.features import Basis, build_basis
from kcef_graph._fit.likelihood import Choice, Problem, follow_path
from kcef_graph._fit.protocol import Design
from kcef_graph._fit.rows import Folds, Rows, Sample
from kcef_graph._laws.component import Bounds, Component
from kcef_graph._laws.regression import Regression
from kcef_graph._numerics.bases import StudentBase
from kcef_graph._numerics.warps import Warp


def _standardised(
    warp: Warp, response: Array, location: Array, scale: Array, bounds: Bounds
) -> tuple[Array, Array]:
    """The warped response and its bounds, in scales from the location."""
    ends = warp.at_bounds(bounds)[:, None]
    location = location.clip(ends[0] - c.REACH * scale, ends[1] + c.REACH * scale)
    limits = ends if np.isinf(ends).all() else (ends - location) / scale
    return (response - location) / scale, limits


def _placed(located: Located, scale: Scale | None, bounds: Bounds) -> tuple[Array, Array]:
    """`_standardised` for the tuning rows. With no scale, the base stays at 0 with a scale of 1."""
    size = np.exp(scale.held_out) if scale else np.ones(len(located.location))
    location = located.location * bool(scale)
    return _standardised(located.regression.y_warp, located.sample.y, location, size, bounds)


class Unfinished(NamedTuple):
    """A component that still lacks its tilt, and the problem whose solution that is."""

    location: LocationSettings
    regression: Regression
    component: Component
    transform: Array
    bounds: Bounds
    problem: TiltProblem

    def finished(self, tilt: Array, regression: int) -> Component:
        coefficients = self.transform @ tilt @ self.problem.settings.shapes.T
        return replace(self.component, regression=regression, tilt=coefficients)

    def without_rows(self) -> "Unfinished":
        """As it is sent to workers."""
        nothing = np.empty(0)
        return self._replace(problem=TiltProblem(self.problem.settings, *[nothing] * 4))


def problems_on(parts: list[Unfinished], sample: Sample) -> list[Problem]:
    """Each part's problem on rows that only a forest needs to leave out."""
    regressions = {part.regression: part.location for part in parts}
    predictions = {
        r: r.predict(*r.warped(sample.x), voters=location.voters(sample))
        for r, location in regressions.items()
    }
    problems: list[Problem] = []
    for _, regression, component, transform, bounds, problem in parts:
        prediction, warp = predictions[regression], regression.y_warp
        features = component.features(prediction.inputs)
        log_scale = (features @ component.log_scale).clip(*component.log_scale_range)
        scale = np.hypot(np.exp(log_scale), component.widening * prediction.excess)
        location = prediction.location * component.centred
        z, limits = _standardised(warp, warp(sample.y), location, scale, bounds)
        problems.append(
            TiltProblem(problem.settings, features @ transform, z, limits, sample.weight)
        )
    return problems


@dataclass(frozen=True, eq=False)
class Part:
    """One KCEF's settings, and its log-likelihood of each held-out row."""

    name: str
    location: LocationSettings
    basis: Basis
    scale: ScaleSettings | None
    tilt: TiltSettings
    choice: Choice
    bounds: Bounds
    held_out: Array

    @property
    def is_common(self) -> bool:
        """Whether all rows have one tilt."""
        return len(self.choice.coefficients[0]) == 1

    @property
    def varies(self) -> bool:
        """Whether the parents change its shape, beside its location and scale."""
        return self.choice.method != "none" and not self.is_common

    def describe(self) -> str:
        name = self.name if self.location.warp.straight else f"warped {self.name}"
        method, penalty = self.choice.method, self.choice.penalty
        return name if method == "none" else f"{name} ({method}, λ={penalty:.2g})"

    def prepare(self, rows: Rows) -> Unfinished:
        """Fit all but the tilt to these rows."""
        located = locate(rows, self.location)
        values = self.basis(located.sample.x)
        scale = self.scale and fit_scale(located, self.basis, values, self.scale)
        placed = _placed(located, scale, self.bounds)
        problem = TiltProblem(self.tilt, values, *placed, located.sample.weight)
        return self.around(located, scale, problem.common() if self.is_common else problem)

    def around(self, located: Located, scale: Scale | None, problem: TiltProblem) -> Unfinished:
        features, transform = self.basis.constant() if self.is_common else self.basis
        log_scale = scale.coefficients.copy() if scale else np.zeros(len(transform))
        log_scale[len(features.centres)] += self.location.optimism * bool(scale)
        centred, limits = bool(scale), (c.LOG_SCALE_RANGE, c.REACH)
        component = Component(
            0,
            features,
            centred,
            c.WIDENING * centred,
            log_scale,
            self.tilt.axis,
            np.empty(0),
            *limits,
        )
        return Unfinished(
            self.location, located.regression, component, transform, self.bounds, problem
        )


@dataclass(frozen=True, eq=False)
class PartTuner:
    """Chooses the settings of parts, on standardised rows and bounds."""

    rows: Rows
    folds: Folds
    design: Design
    bounds: Bounds
    by_score: bool
    rng: np.random.Generator
    found: dict[tuple[c.Prior, bool], Array] = field(default_factory=dict)
    """Each prior's inverse bandwidths: those found under the first warp serve the second too."""
    values: list[float] = field(default_factory=list)
    """The held-out nats a row of each part so far."""

    def value(self, part: Part) -> float:
        return self.folds.mean(part.held_out)

    def _inverse_bandwidths(self, located: Located, prior: c.Prior) -> Array | None:
        """For the parents and the location, and for the spread and skew of a forest's votes.

        The two measures of a process's coverage enter only linearly.
        """
        voted = located.regression.correction is not None
        if self.design.width and (prior, voted) not in self.found:
            values = located.residuals if prior is c.RESIDUAL else located.sample.y
            parent = np.r_[self.design.parent, self.design.parents + np.arange(3 if voted else 1)]
            inputs = located.sample.having(located.sample.x[:, : len(parent)])
            scales = tune_shape(inputs, rank_waves(values, prior.waves), parent, 1 / located.spread)
            self.found[prior, voted] = np.r_[scales, [] if voted else [0, 0]]
        return self.found.get((prior, voted))

    def _choice(self, problem: TiltProblem, prior: c.Prior) -> Choice:
        start = problem.untilted(self.folds)
        if self.by_score:
            return problem.by_score(start, self.folds)
        return follow_path(problem, self.folds, start, prior.penalties)

    def _tilted(
        self, problem: TiltProblem, prior: c.Prior, to_beat: float
    ) -> tuple[TiltProblem, Choice]:
        """Residuals often have one shape whatever the parents, which is then easier to learn."""
        choice = self._choice(problem, prior)
        is_close = choice.value > to_beat - c.DETAIL_LAG
        if prior is c.RESPONSE and choice.method == "likelihood" and is_close:
            return problem.with_other_detail(choice, self.folds)
        if prior is c.RESIDUAL:
            simpler = self._choice(common := problem.common(), prior)
            if (choice.value - simpler.value) * len(self.folds.held) < c.VARYING_EVIDENCE:
                return common, simpler
        return problem, choice

    def part(
        self, name: str, location: LocationSettings, prior: c.Prior, tilted: bool = True
    ) -> Part:
        located, folds, count = locate(self.rows, location), self.folds, self.rows.count
        scales = self._inverse_bandwidths(located, prior) if tilted else None
        # Prior deviations of the linear terms: the parents, the location and its coverage.
        parents = np.full(self.design.width, 0.5 / np.sqrt(max(self.design.parents, 1)))
        linear, landmarks = np.r_[parents, 0.7, 3.0, 0.7], prior.landmarks(count)
        linear *= self.design.width > 0  # with no parents, every row has the same law
        basis, values = build_basis(
            located.sample.x, located.sample.group, scales, linear, landmarks, self.rng
        )
        scale = fit_scale(located, basis, values) if prior is c.RESIDUAL else None
        z, limits = _placed(located, scale, self.bounds)
        degrees = c.PLAIN_DEGREES if located.regression.y_warp.straight else c.WARPED_DEGREES
        base = scale.settings.base if scale else StudentBase(degrees)
        tilt = TiltSettings.over(z, base, prior, prior.cells(count) if tilted else 24)
        problem = TiltProblem(tilt, values, z, limits, located.sample.weight)
        if values.shape[1] == 1:
            problem = problem.common()
        jacobian = located.log_slope - (scale.held_out if scale else 0.0)
        offset = jacobian[folds.held] - location.optimism
        if tilted:
            to_beat = max(self.values, default=-np.inf) - folds.mean(offset)
            problem, choice = self._tilted(problem, prior, to_beat)
        else:
            choice = problem.untilted(folds)
        held_out = choice.held_out + offset
        self.values.append(folds.mean(held_out))
        settings = scale.settings if scale else None
        part = Part(
            name, location, basis, settings, problem.settings, choice, self.bounds, held_out
        )
        self.rows.memo[part] = part.around(located, scale, problem)
        return part
