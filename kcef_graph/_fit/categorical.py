"""The estimator of a categorical response: kernel logistic regression, shrunk to frequencies."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.bandwidths import tune_shape
from kcef_graph._fit.features import Basis, build_basis
from kcef_graph._fit.likelihood import Choice, Likelihood, Problem, finish, follow_path
from kcef_graph._fit.protocol import Design, Settings
from kcef_graph._fit.rows import Folds, Rows, Sample, Sums
from kcef_graph._fit.scaling import snap, standardiser, straighten_all
from kcef_graph._laws.multinomial import Multinomial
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

    def score(self, coefficients: Array, rows: Array) -> Array:
        part = self.likelihood.take(rows)
        logs = special.log_softmax(part.features @ coefficients + part.offsets, axis=1)
        return np.asarray(np.vecdot(logs, part.observed))


@dataclass(frozen=True, eq=False)
class CategoricalSettings(Settings):
    units: Warp
    warp: Warp
    basis: Basis
    choice: Choice

    def problems(self, offsets: Array, sample: Sample) -> list[Problem]:
        features = self.basis(self.warp(snap(self.units(sample.x))))
        return [_Logistic.of(features, sample, offsets)]


@dataclass(frozen=True, eq=False)
class CategoricalEstimator:
    design: Design
    levels: int

    def _log_frequencies(self, rows: Rows) -> Array:
        counts = rows.total(partial(_counts, self.levels))[0] + 0.5
        return np.asarray(np.log(counts / counts.sum()))

    def tune(self, rows: Rows, rng: np.random.Generator) -> CategoricalSettings:
        sample, offsets = rows.split()[0], self._log_frequencies(rows)
        units = standardiser(sample.x, self.design.indicator)
        warp = straighten_all(snap(units(sample.x)))
        inputs, scales = warp(snap(units(sample.x))), None
        if self.design.width and np.ptp(sample.y):
            common = sample.y[:, None] == np.argsort(-offsets, kind="stable")[: c.TUNING_LEVELS]
            targets = (common - common.mean(axis=0)) / np.maximum(common.std(axis=0), 0.1)
            scales = tune_shape(sample.having(inputs), targets, self.design.parent)
        linear = np.full(self.design.width, 1 / np.sqrt(max(self.design.parents, 1)))
        basis, values = build_basis(inputs, scales, linear, c.RESPONSE.landmarks(rows.count), rng)
        problem, folds = _Logistic.of(values, sample, offsets), Folds.of(sample)
        choice = frequencies = Choice.of_zero((values.shape[1], self.levels), problem, folds)
        description = "frequencies"
        if scales is not None:
            choice = follow_path(problem, folds, frequencies, c.LEVEL_PENALTIES)
        if choice is not frequencies:
            description = f"levels (likelihood, λ={choice.penalty:.2g})"
        gain, relevance = choice.value - frequencies.value, basis.features.inverse_bandwidths
        settings = CategoricalSettings(gain, description, relevance, units, warp, basis, choice)
        rows.memo[settings] = offsets, [problem]
        return settings

    def fit(self, rows: Rows, settings: CategoricalSettings) -> Multinomial:
        (sample, rest), (features, transform) = rows.split(), settings.basis
        offsets, problems = rows.memo.get(settings) or (self._log_frequencies(rows), None)
        problems_on = partial(settings.problems, offsets)
        (found,) = finish(
            problems or problems_on(sample), [settings.choice], sample, rest, problems_on
        )
        logits = transform @ found
        logits[len(features.centres)] += offsets
        return Multinomial(settings.warp.after(settings.units), features, logits, c.FARTHEST)
