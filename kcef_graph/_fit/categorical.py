"""The estimator of a categorical response: kernel logistic regression, shrunk to frequencies.

Where it pays, the votes of a forest, bagged or boosted, are further inputs, and the logits are
pooled with those of some layers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.bandwidths import tune_shape
from kcef_graph._fit.boosting import Boosting
from kcef_graph._fit.features import Basis, build_basis
from kcef_graph._fit.forest import ForestSettings, forest_rows, promise
from kcef_graph._fit.layers.levels import Pooling, tune_pooling
from kcef_graph._fit.likelihood import Choice, Likelihood, Problem, finish, follow_path
from kcef_graph._fit.protocol import Design, Settings
from kcef_graph._fit.rows import Folds, Rows, Sample, Sums
from kcef_graph._fit.scaling import snap, standardiser, straighten_all
from kcef_graph._fit.trees import Targets
from kcef_graph._laws.forest import Poll
from kcef_graph._laws.learned import Multinomial
from kcef_graph._numerics.warps import Warp


def _counts(levels: int, sample: Sample) -> Sums:
    return (np.bincount(sample.y.astype(np.intp), sample.weight, levels),)


@dataclass(frozen=True, eq=False)
class _Logistic:
    likelihood: Likelihood

    @classmethod
    def of(cls, features: Array, sample: Sample, offsets: Array) -> "_Logistic":
        identity = np.eye(len(offsets))
        observed = identity[sample.y.astype(np.intp)]
        return cls(Likelihood(features, observed, identity, offsets[None], sample.weight))

    def held_out_logits(self, choice: Choice, folds: Folds) -> Array:
        pairs = zip(folds.parts, choice.coefficients, strict=True)
        own = np.vstack([self.likelihood.features[rows] @ fit for rows, fit in pairs])
        return np.asarray(own + self.likelihood.offsets)

    def score(self, coefficients: Array, rows: Array) -> Array:
        part = self.likelihood.take(rows)
        logs = special.log_softmax(part.features @ coefficients + part.offsets, axis=1)
        return np.asarray(np.vecdot(logs, part.observed))


class _Polling(NamedTuple):
    """How to grow a forest on the indicators of some `levels`."""

    levels: Array
    growth: ForestSettings | Boosting

    def poll(self, rows: Rows) -> Poll:
        sample = forest_rows(rows)
        targets = Targets.of_levels(sample.y, self.levels)
        floor = None if isinstance(self.growth, Boosting) else c.POLL_FLOOR
        return Poll(self.growth.forest(sample, targets), floor)

    def beside(self, poll: Poll, sample: Sample) -> Sample:
        """The rows with further inputs, from the trees that never saw them."""
        shares = poll(sample.x, self.growth.voters(sample))
        return sample.having(np.column_stack([sample.x, shares, sample.y]))


def _indicators(sample: Sample, levels: Array) -> Array:
    return np.asarray(sample.y[:, None] == levels, float)


def _warped(units: Warp, warp: Warp, sample: Sample) -> Sample:
    return sample.having(np.column_stack([warp(snap(units(sample.x))), sample.y]))


def _problems(basis: Basis, offsets: Array, sample: Sample) -> list[Problem]:
    return [_Logistic.of(basis(sample.x), sample, offsets)]


class _Trial(NamedTuple):
    basis: Basis
    problem: _Logistic
    choice: Choice
    gain: float
    polling: _Polling | None = None
    poll: Poll | None = None


@dataclass(frozen=True, eq=False)
class CategoricalSettings(Settings):
    units: Warp
    warp: Warp
    basis: Basis
    choice: Choice
    polling: _Polling | None
    pooling: Pooling | None


@dataclass(frozen=True, eq=False)
class _Tuner:
    """Tries inputs on warped rows, of which `sample` holds those to tune on."""

    rows: Rows
    sample: Sample
    design: Design
    offsets: Array
    rng: np.random.Generator

    @property
    def _common(self) -> Array:
        return np.argsort(-self.offsets, kind="stable")[: c.TUNING_LEVELS]

    def _trial(self, sample: Sample, scales: Array | None, unit: float = 1.0) -> _Trial:
        """Inputs beyond the design are a poll's, in this `unit`, and enter only linearly."""
        linear = np.full(sample.x.shape[1], c.POLL_WEIGHT * unit)
        linear[: self.design.width] = 1 / np.sqrt(max(self.design.parents, 1))
        padded = None if scales is None else np.pad(scales, (0, len(linear) - len(scales)))
        landmarks, folds = c.RESPONSE.landmarks(self.rows.count), Folds.of(sample)
        basis, values = build_basis(sample.x, sample.group, padded, linear, landmarks, self.rng)
        problem = _Logistic.of(values, sample, self.offsets)
        choice = frequencies = Choice.of_zero((values.shape[1], len(self.offsets)), problem, folds)
        if scales is not None:
            choice = follow_path(problem, folds, frequencies, c.LEVEL_PENALTIES)
        return _Trial(basis, problem, choice, choice.value - frequencies.value)

    def _polled(self, plain: _Trial, scales: Array) -> Iterator[_Trial]:
        """From the coarsest forest to the finest; none if a few trees promise little."""
        sample, common = self.sample, self._common
        logits = plain.problem.likelihood.features @ np.mean(plain.choice.coefficients, axis=0)
        fitted = special.softmax(logits + self.offsets, axis=1)[:, common]
        targets = Targets.of_levels(sample.y, common)
        if promise(sample, targets, targets.matrix - fitted, fitted, self.rng) > c.LEVEL_PROMISE:
            everyone = forest_rows(self.rows)
            finest = ForestSettings.finest(everyone, self.rng)
            for growth, forest in finest.prunings(everyone, Targets.of_levels(everyone.y, common)):
                polling, poll = _Polling(common, growth), Poll(forest, c.POLL_FLOOR)
                trial = self._trial(polling.beside(poll, sample), scales)
                yield trial._replace(polling=polling, poll=poll)

    def _boosted(self, scales: Array) -> _Trial:
        everyone, seed = forest_rows(self.rows), int(self.rng.integers(2**62))
        targets = Targets.of_levels(everyone.y, self._common)
        growth, forest = Boosting(c.BOOSTING_ROUNDS, seed).stopped(everyone, targets)
        polling, poll = _Polling(self._common, growth), Poll(forest, None)
        trial = self._trial(polling.beside(poll, self.sample), scales, c.BOOSTED_UNIT)
        return trial._replace(polling=polling, poll=poll)

    def best(self, forest: bool) -> _Trial:
        sample = self.sample
        if not (self.design.width and np.ptp(sample.y)):
            return self._trial(sample, None)
        marks = _indicators(sample, self._common)
        targets = (marks - marks.mean(axis=0)) / np.maximum(marks.std(axis=0), 0.1)
        scales = tune_shape(sample.having(sample.x), targets, self.design.parent)
        plain = self._trial(sample, scales)
        best, best_gain = plain, c.FOREST_PRICE
        for trial, grain in zip(
            self._polled(plain, scales) if forest else (), c.GRAINS, strict=False
        ):
            if (gain := grain.worth * (trial.gain - plain.gain)) > best_gain:
                best, best_gain = trial, gain
        if best_gain > c.BOOSTING_PROMISE:
            boosted = self._boosted(scales)
            best = boosted if boosted.gain > best.gain + c.FOREST_PRICE else best
        return best


@dataclass(frozen=True, eq=False)
class CategoricalEstimator:
    design: Design
    levels: int
    forest: bool

    def _log_frequencies(self, rows: Rows) -> Array:
        counts = rows.total(partial(_counts, self.levels))[0] + 0.5
        return np.asarray(np.log(counts / counts.sum()))

    def tune(self, rows: Rows, rng: np.random.Generator) -> CategoricalSettings:
        raw, offsets = rows.split()[0], self._log_frequencies(rows)
        units = standardiser(raw.x, self.design.indicator)
        warp = straighten_all(snap(units(raw.x)))
        warped = rows.map(partial(_warped, units, warp))
        tuner = _Tuner(warped, warped.split()[0], self.design, offsets, rng)
        basis, problem, choice, gain, polling, poll = tuner.best(self.forest)
        trees = "" if not poll else "boosted forest " if poll.floor is None else "forest "
        description = f"{trees}levels (likelihood, λ={choice.penalty:.2g})"
        description = "frequencies" if choice.method == "none" else description
        folds = Folds.of(tuner.sample)
        logits = problem.held_out_logits(choice, folds)
        if pooling := tune_pooling(warped, folds, self.design, offsets, logits, rng):
            gain += pooling.gain
            description = f"{pooling.share:.2f} layers + {description}"
        settings = CategoricalSettings(
            gain,
            description,
            basis.features.inverse_bandwidths[: self.design.width],
            *(units, warp, basis, choice, polling, pooling),
        )
        rows.memo[settings] = offsets, poll, [problem]
        return settings

    def fit(self, rows: Rows, settings: CategoricalSettings) -> Multinomial:
        offsets, poll, problems = rows.memo.get(settings) or (self._log_frequencies(rows), None, [])
        rows = warped = rows.map(partial(_warped, settings.units, settings.warp))
        if settings.polling:
            poll = poll or settings.polling.poll(rows)
            rows = rows.map(partial(settings.polling.beside, poll))
        (sample, rest), (features, transform) = rows.split(), settings.basis
        problems_on = partial(_problems, settings.basis, offsets)
        (found,) = finish(
            problems or problems_on(sample), [settings.choice], sample, rest, problems_on
        )
        logits = transform @ found
        logits[len(features.centres)] += offsets
        law = Multinomial(settings.warp.after(settings.units), features, logits, c.FARTHEST, poll)
        return settings.pooling.pooled(law, warped) if settings.pooling else law
