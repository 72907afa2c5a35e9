"""Fitting the probabilities of a categorical response."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit import likelihood as path
from kcef_graph._fit.bandwidths import tune_shape
from kcef_graph._fit.features import build_design, landmark_count
from kcef_graph._fit.likelihood import Choice, Likelihood
from kcef_graph._fit.protocol import Fit, Folds, Task
from kcef_graph._fit.rows import Sums
from kcef_graph._fit.scaling import snap, standardiser, straighten_all
from kcef_graph._laws.multinomial import Multinomial

_PENALTIES = (30.0, 3.0, 0.5, 0.1, 0.02, 0.004, 0.0008)
_TUNING_LEVELS = 12


def _counts(levels: int, rows: Array) -> Sums:
    return (np.bincount(rows[:, -1].astype(np.intp), minlength=levels),)


def _problem(features: Array, codes: Array, offsets: Array) -> Likelihood:
    identity = np.eye(len(offsets))
    return Likelihood(features, identity[codes.astype(np.intp)], identity, offsets[None])


def _score(problem: Likelihood, weights: Array, rows: Array) -> Array:
    logs = special.log_softmax(problem.features[rows] @ weights + problem.offsets, axis=1)
    return np.asarray(np.vecdot(logs, problem.observed[rows]))


@dataclass(frozen=True, eq=False)
class _Gradient:
    law: Multinomial
    transform: Array
    offsets: Array
    weights: Array

    def __call__(self, rows: Array) -> Sums:
        features = self.law.features(self.law.x_warp(rows[:, :-1])) @ self.transform
        return _problem(features, rows[:, -1], self.offsets).gradient(self.weights), np.array(
            len(rows)
        )


def fit_levels(task: Task, levels: int, rng: np.random.Generator) -> Fit[Multinomial]:
    """Kernel logistic regression, shrunk toward the levels' overall frequencies."""
    rows, rest = task.split()
    counts = task.source.total(partial(_counts, levels))[0] + 0.5
    offsets, codes = np.log(counts / counts.sum()), rows[:, -1]
    units = standardiser(rows[:, :-1], task.indicator)
    warp = straighten_all(snap(units(rows[:, :-1])))
    inputs = np.clip(warp(snap(units(rows[:, :-1]))), -20, 20)
    varies = bool(len(task.groups)) and len(np.unique(codes)) > 1
    scales = None
    if varies:
        common = codes[:, None] == np.argsort(-counts, kind="stable")[:_TUNING_LEVELS]
        targets = (common - common.mean(axis=0)) / np.maximum(common.std(axis=0), 0.1)
        scales = tune_shape(inputs, targets, task.groups)
    weights = np.full(len(task.groups), 1 / np.sqrt(max(task.groups, default=0) + 1))
    design = build_design(inputs, scales, weights, landmark_count(task.source.count), rng)
    problem, folds = _problem(design.values, codes, offsets), Folds.of(len(rows))
    score, found = partial(_score, problem), np.zeros((design.values.shape[1], levels))
    law = Multinomial(warp.after(units), design.features, np.empty(0), c.FARTHEST)

    choice = frequencies = Choice.scored([found] * len(folds.parts), folds, score, "none", 0.0)
    if varies:
        choice = path.refine(problem, folds, score, frequencies, _PENALTIES)
    if choice is not frequencies and rest and rest.count > folds.size / 2:
        gradient, count = rest.total(_Gradient(law, design.transform, offsets, choice.weights[0]))
        found = path.absorb(problem, folds, score, choice, gradient, float(count))
    elif choice is not frequencies:
        found = path.finish(problem, choice)
    logits = design.transform @ found
    logits[len(design.features.centres)] += offsets
    settings = (
        "frequencies" if choice is frequencies else f"levels (likelihood, λ={choice.penalty:.2g})"
    )
    relevance = design.features.inverse_bandwidths
    return Fit(replace(law, logits=logits), choice.value - frequencies.value, settings, relevance)
