"""A forest's correction of the location, for structure too sharp or too local for the process."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.default.location import Located, LocationSettings, locate, robust_spread
from kcef_graph._fit.forest import ForestSettings, forest_rows, promise
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.trees import Targets
from kcef_graph._laws.forest import Blend, Correction, Forest

_SHARES = np.linspace(0.1, 1.2, 12)


class _Plain(NamedTuple):
    """The uncorrected regression; the forest's rows, warped; and the location at each."""

    located: Located
    sample: Sample
    location: Array

    @classmethod
    def of(cls, rows: Rows, settings: LocationSettings) -> "_Plain":
        located, sample = locate(rows, settings), forest_rows(rows)
        location = located.location
        if len(others := sample.x[len(location) :]):
            location = np.r_[location, located.regression(others).location]
        warped = settings.warp(sample.values)
        warped[:, -1] = warped[:, -1].clip(*settings.box[:, -1])
        return cls(located, sample.having(warped), location)

    def targets(self, of_residuals: bool) -> Targets:
        values = self.sample.y - of_residuals * self.location
        return Targets.of_numbers(values)

    def votes(self, forest: Forest, growth: ForestSettings) -> Array:
        """For each tuning row, those of the trees that never saw it."""
        tuning = self.sample[: len(self.located.location)]
        return forest.votes(tuning.x, growth.voters(tuning))[..., 0]

    def best_share(self, blend: Blend, votes: Array) -> tuple[float, Blend]:
        """With the nats a row by which errors shrink, were each held to a scale of its own."""
        plain, weight = self.located, self.located.sample.weight
        moves = blend(plain.location, votes)[:, 0] - plain.location
        errors = plain.residuals - np.r_[0, _SHARES][:, None] * moves
        losses = np.log(np.hypot(errors, c.ERROR_FLOOR * plain.spread)) @ weight / weight.sum()
        gains = losses[0] - losses[1:]
        return float(gains.max()), replace(blend, share=float(_SHARES[gains.argmax()]))

    def corrected(self, correction: Correction, votes: Array) -> Located:
        plain, blend = self.located, correction.blend
        parents, blurred, _, y = np.hsplit(plain.sample.values, [-4, -3, -1])
        sample = plain.sample.having(np.hstack([parents, blend(blurred[:, 0], votes), y]))
        location = blend(plain.location, votes)[:, 0]
        regression = replace(plain.regression, correction=correction)
        spread = robust_spread(sample.y - location)
        return Located(regression, sample, location, plain.log_slope, spread)


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrectedSettings(LocationSettings):
    plain: LocationSettings
    growth: ForestSettings
    blend: Blend

    def fit(self, rows: Rows) -> Located:
        plain = _Plain.of(rows, self.plain)
        forest = self.growth.forest(plain.sample, plain.targets(self.blend.of_residuals))
        return plain.corrected(Correction(forest, self.blend), plain.votes(forest, self.growth))

    def voters(self, sample: Sample) -> Array:
        return self.growth.voters(sample)


class _Trial(NamedTuple):
    gain: float
    growth: ForestSettings
    correction: Correction
    votes: Array


def _trials(plain: _Plain, finest: ForestSettings, of_residuals: bool) -> Iterator[_Trial]:
    """The votes' mean at each grain, and at the finest their median too.

    A single row's residual is never trusted. Two twins have the same error in their left-out
    locations, so it would foresee its twin's far better than a new row's.
    """
    grains = [grain for grain in c.GRAINS if not (of_residuals and grain.trusts_rows)]
    for growth, forest in finest.prunings(plain.sample, plain.targets(of_residuals), grains):
        votes = plain.votes(forest, growth)
        for robust in (False, True) if growth.grain.least == finest.grain.least else (False,):
            floor = c.VOTE_FLOORS[robust] * plain.located.spread
            gain, blend = plain.best_share(Blend(of_residuals, robust, 1.0, floor), votes)
            worth = growth.grain.worth * (c.MEDIAN_WORTH if robust else 1.0)
            yield _Trial(worth * gain - c.FOREST_PRICE, growth, Correction(forest, blend), votes)


def tune_correction(
    rows: Rows, settings: LocationSettings, rng: np.random.Generator
) -> CorrectedSettings | None:
    """The forest that best corrects a location, if a few trees show that one might."""
    located = locate(rows, settings)
    errors = located.residuals.clip(*c.PILOT_REACH * located.spread * np.array([-1, 1]))
    parents = located.sample.having(located.sample.values[:, :-3])
    kinds = []
    for of_residuals in (False, True):
        baseline = located.location * (not of_residuals)
        targets = Targets.of_numbers(baseline + errors)
        if promise(parents, targets, errors[:, None], baseline[:, None], rng) > c.NUMBER_PROMISE:
            kinds.append(of_residuals)
    if not kinds:
        return None
    plain = _Plain.of(rows, settings)
    finest = ForestSettings.finest(plain.sample, rng)
    trials = (trial for of_residuals in kinds for trial in _trials(plain, finest, of_residuals))
    gain, growth, correction, votes = max(trials, key=lambda trial: trial.gain)
    if gain <= 0:
        return None
    found = CorrectedSettings(
        **vars(settings), plain=settings, growth=growth, blend=correction.blend
    )
    rows.memo[found] = plain.corrected(correction, votes)
    return found
