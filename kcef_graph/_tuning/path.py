"""Choosing a penalty on held-out rows, and finishing the fit on every row."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kcef_graph._solvers.likelihood import Likelihood
from kcef_graph._tuning.task import Folds
from kcef_graph._types import Array

Scorer = Callable[[Array, Array], Array]
"""Takes weights and row indices, and gives each row's normalised log-likelihood."""

_STEPS = 10


class Choice(NamedTuple):
    """Weights fitted without each fold, and the log-likelihood of the rows held out."""

    weights: list[Array]
    held_out: Array
    method: str
    penalty: float

    @classmethod
    def scored(
        cls, weights: list[Array], folds: Folds, score: Scorer, method: str, penalty: float
    ) -> "Choice":
        scores = [score(w, part) for w, part in zip(weights, folds.parts, strict=True)]
        return cls(weights, np.concatenate(scores), method, penalty)

    @property
    def value(self) -> float:
        return float(np.nan_to_num(self.held_out.mean(), nan=-np.inf))


def refine(
    problem: Likelihood, folds: Folds, score: Scorer, start: Choice, penalties: Sequence[float]
) -> Choice:
    """Lower the penalty from warm starts while held-out rows gain; keep `start` if it is best."""
    training = [problem.take(folds.others(part)) for part in folds.parts]
    best, weights, last = start, start.weights, -np.inf
    for penalty in penalties:
        weights = [t.maximise(w, penalty, _STEPS) for t, w in zip(training, weights, strict=True)]
        choice = Choice.scored(weights, folds, score, "likelihood", penalty)
        if choice.value > best.value:
            best = choice
        if choice.value < last + 2e-4:
            break
        last = choice.value
    return best


def finish(problem: Likelihood, choice: Choice) -> Array:
    """The weights at the chosen penalty, from every row of the problem."""
    return problem.maximise(np.mean(choice.weights, axis=0), choice.penalty, _STEPS)


def absorb(
    problem: Likelihood,
    folds: Folds,
    score: Scorer,
    choice: Choice,
    gradient: Array,
    count: float,
) -> Array:
    """Take in `count` further rows, knowing only their gradient at `choice.weights[0]`.

    The rows at hand stand in for the others' curvature (Jordan, Lee and Yang, JASA 2019). That
    fails where they are sparse, so the step is damped as much as held-out rows ask.
    """
    start, held = choice.weights[0], folds.parts[0]
    training = problem.take(folds.others(held))
    ratio = 1 + count / len(training.features)
    push = (gradient - (ratio - 1) * training.gradient(start)) / ratio
    best, weights = (float(score(start, held).mean()), start), start
    for damping in choice.penalty * 0.2 ** np.arange(-1.0, 4):
        penalty = damping + choice.penalty / ratio
        weights = training.maximise(weights, penalty, _STEPS, push + damping * start)
        value = float(score(weights, held).mean())
        if value > best[0]:
            best = (value, weights)
        elif damping < choice.penalty:
            break
    return best[1]
