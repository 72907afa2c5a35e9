"""Penalised likelihood of an exponential family on a grid, and the choice of its penalty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.rows import Folds, Rows, Sample, Sums
from kcef_graph._numerics.descent import descend

_CURVATURE_ROWS = 256
_FAINT = 0.03
"""A direction stays at zero if the data's curvature in it is under this share of the penalty."""
_ENOUGH, _ENOUGH_A_ROW = 0.1, 2e-4
"""A search ends when its next step promises fewer nats than both of these."""


def _odds(logits: Array) -> tuple[Array, Array]:
    """exp(logits - top), in place, and top, for logits of shape (points, rows)."""
    top = logits.max(axis=0)
    logits -= top
    return np.exp(np.clip(logits, -40.0, 0.0, out=logits), out=logits), top


@dataclass(frozen=True, eq=False)
class Likelihood:
    """log p(y_i) = θ_i·observed_i - log Σ_g exp(θ_i·basis_g + offsets_ig), with θ = features @ W.

    `offsets` has one row per row of data, or one for all. The columns of `features` should be
    nearly orthogonal, which is what the preconditioner assumes.
    """

    features: Array
    observed: Array
    basis: Array
    offsets: Array
    weight: Array

    def take(self, rows: Array | slice) -> "Likelihood":
        offsets = self.offsets if len(self.offsets) == 1 else self.offsets[rows]
        features, observed = self.features[rows], self.observed[rows]
        return Likelihood(features, observed, self.basis, offsets, self.weight[rows])

    def pooled(self) -> "Likelihood":
        """The same function of W. Rows that all have one law act as a single heavy row."""
        if len(self.offsets) > 1 or (self.features != self.features[0]).any():
            return self
        total = self.weight.sum(keepdims=True)
        observed = self.weight @ self.observed / total
        return Likelihood(self.features[:1], observed[None], self.basis, self.offsets, total)

    @cached_property
    def _statistic(self) -> Array:
        return np.asarray(self.features.T @ (self.observed * self.weight[:, None]))

    @cached_property
    def _single(self) -> list[Array]:
        """Single precision halves the time, and its error is far below the sampling error."""
        return [np.ascontiguousarray(part.T, np.float32) for part in (self.features, self.offsets)]

    def _probabilities(self, coefficients: Array) -> Array:
        """Of shape (points, rows)."""
        logits = self.basis @ (self.features @ coefficients).T + self.offsets.T
        odds = _odds(logits.astype(np.float32))[0].astype(float)
        odds /= odds.sum(axis=0)
        return odds

    def gradient(self, coefficients: Array) -> Array:
        """The gradient of the log-likelihood, which is a sum over rows."""
        expected = (self._probabilities(coefficients) * self.weight).T @ self.basis
        return np.asarray(self._statistic - self.features.T @ expected)

    def _curvature(self, coefficients: Array) -> tuple[Array, Array]:
        """A rotation of the basis that leaves the Hessian diagonal, and that diagonal.

        The Hessian is taken to be (FᵀF) ⊗ mean Cov(basis).
        """
        probabilities = self.take(slice(_CURVATURE_ROWS))._probabilities(coefficients)
        means = probabilities.T @ self.basis
        second = (self.basis.T * probabilities.mean(axis=1)) @ self.basis
        values, rotation = np.linalg.eigh(second - means.T @ means / len(means))
        sizes = np.square(self._single[0]) @ self.weight
        return rotation, np.outer(sizes, np.maximum(values, 0.0))

    def maximise(self, start: Array, penalty: float, push: Array | None = None) -> Array:
        """Climb log-likelihood + push·W - penalty |W|² / 2 for a few steps."""
        rotation, curvature = self._curvature(start)
        large = penalty * np.square(start @ rotation) > 1
        free = (curvature > _FAINT * penalty) | large | (push is not None)
        used, rotation = free.any(axis=1), rotation[:, free.any(axis=0)]
        scales = (curvature[np.ix_(used, free.any(axis=0))] + penalty) ** -0.5
        statistic = (self._statistic if push is None else self._statistic + push)[used] @ rotation
        features, offsets = self._single[0][used], self._single[1]
        basis = (self.basis @ rotation).astype(np.float32)
        weight = self.weight.astype(np.float32)

        def loss(white: Array) -> tuple[float, Array]:
            coefficients = white * scales
            logits = basis @ (coefficients.T.astype(np.float32) @ features)
            logits += offsets
            odds, top = _odds(logits)
            totals = odds.sum(axis=0)
            expected = features @ ((basis.T @ odds) * (weight / totals)).T
            value = (top + np.log(totals)) @ self.weight
            value += np.vdot(0.5 * penalty * coefficients - statistic, coefficients)
            return float(value), (expected - statistic + penalty * coefficients) * scales

        found, result = start[used] @ rotation / scales, np.zeros_like(start)
        found = descend(loss, found, c.PATH_STEPS, min(_ENOUGH, _ENOUGH_A_ROW * self.weight.sum()))
        result[used] = found * scales @ rotation.T
        return result


class Problem(Protocol):
    @property
    def likelihood(self) -> Likelihood: ...

    def score(self, coefficients: Array, rows: Array) -> Array:
        """The exactly normalised log-likelihood of each of these rows."""
        ...


class Choice(NamedTuple):
    """Coefficients fitted without each fold, and the log-likelihood of the rows held out."""

    method: str
    penalty: float
    coefficients: list[Array]
    held_out: Array
    value: float

    @classmethod
    def scored(
        cls, method: str, penalty: float, fits: list[Array], problem: Problem, folds: Folds
    ) -> "Choice":
        held_out = np.concatenate(list(map(problem.score, fits, folds.parts)))
        value = float(np.nan_to_num(folds.mean(held_out), nan=-np.inf))
        return cls(method, penalty, fits, held_out, value)

    @classmethod
    def of_zero(cls, shape: tuple[int, int], problem: Problem, folds: Folds) -> "Choice":
        return cls.scored("none", 0.0, [np.zeros(shape)] * len(folds.parts), problem, folds)


def follow_path(
    problem: Problem, folds: Folds, start: Choice, penalties: Sequence[float]
) -> Choice:
    """Lower the penalty from warm starts while held-out rows gain; keep `start` if it is best."""
    training = [problem.likelihood.take(folds.others(part)).pooled() for part in folds.parts]
    best, fits, last = start, start.coefficients, -np.inf
    for penalty in penalties:
        fits = [part.maximise(fit, penalty) for part, fit in zip(training, fits, strict=True)]
        choice = Choice.scored("likelihood", penalty, fits, problem, folds)
        if choice.value > best.value:
            best = choice
        if choice.value < last + c.PATH_GAIN:
            break
        last = choice.value
    return best


ProblemsOn = Callable[[Sample], list[Problem]]


def _gradients(problems_on: ProblemsOn, starts: dict[int, Array], sample: Sample) -> Sums:
    problems = problems_on(sample)
    gradients = (problems[k].likelihood.gradient(start) for k, start in starts.items())
    return sample.weight.sum(), *gradients


def finish(
    problems: Sequence[Problem],
    choices: Sequence[Choice],
    sample: Sample,
    rest: Rows | None,
    problems_on: ProblemsOn,
) -> list[Array]:
    """Each problem's coefficients at its chosen penalty, from the sample and the rest.

    One pass over the rest serves them all. Those not chosen by likelihood keep their folds' mean.
    """
    found = [np.mean(choice.coefficients, axis=0) for choice in choices]
    growing = [k for k, choice in enumerate(choices) if choice.method == "likelihood"]
    large = rest is not None and rest.count > len(sample) / 2
    for k in [k for k in growing if not large or choices[k].penalty > c.HUNGRY_PENALTY]:
        found[k] = problems[k].likelihood.maximise(found[k], choices[k].penalty)
        growing.remove(k)
    if not (growing and rest):
        return found
    folds, starts = Folds.of(sample), {k: choices[k].coefficients[0] for k in growing}
    weight, *gradients = rest.total(partial(_gradients, problems_on, starts))
    for k, gradient in zip(growing, gradients, strict=True):
        found[k] = _absorb(problems[k], folds, choices[k], gradient, float(weight))
    return found


def _absorb(
    problem: Problem, folds: Folds, choice: Choice, gradient: Array, weight: float
) -> Array:
    """Take in further rows, knowing only their weight and their gradient at the first fold's fit.

    The rows at hand stand in for the others' curvature (Jordan, Lee and Yang, JASA 2019). That
    fails where they are sparse, so the step is damped as much as held-out rows ask.
    """
    start, held = choice.coefficients[0], folds.parts[0]
    training = problem.likelihood.take(folds.others(held))
    ratio = 1 + weight / training.weight.sum()
    push = (gradient - (ratio - 1) * training.gradient(start)) / ratio
    best, trial = (folds.mean(problem.score(start, held)), start), start
    for damping in choice.penalty * 0.2 ** np.arange(-1.0, 4):
        trial = training.maximise(trial, damping + choice.penalty / ratio, push + damping * start)
        value = folds.mean(problem.score(trial, held))
        if value > best[0]:
            best = (value, trial)
        elif damping < choice.penalty:
            break
    return best[1]
