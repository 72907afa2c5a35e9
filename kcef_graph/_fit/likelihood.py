"""Penalised likelihood of an exponential family on a grid, by preconditioned L-BFGS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit.protocol import Folds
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

    def take(self, rows: Array | slice) -> "Likelihood":
        offsets = self.offsets if len(self.offsets) == 1 else self.offsets[rows]
        return replace(
            self, features=self.features[rows], observed=self.observed[rows], offsets=offsets
        )

    @cached_property
    def _statistic(self) -> Array:
        return np.asarray(self.features.T @ self.observed)

    @cached_property
    def _single(self) -> list[Array]:
        """Single precision halves the time, and its error is far below the sampling error."""
        return [np.ascontiguousarray(part.T, np.float32) for part in (self.features, self.offsets)]

    def _probabilities(self, weights: Array) -> Array:
        """Of shape (points, rows)."""
        logits = self.basis @ (self.features @ weights).T + self.offsets.T
        odds = _odds(logits.astype(np.float32))[0].astype(float)
        odds /= odds.sum(axis=0)
        return odds

    def gradient(self, weights: Array) -> Array:
        """The gradient of the log-likelihood, which is a sum over rows."""
        expected = self._probabilities(weights).T @ self.basis
        return np.asarray(self._statistic - self.features.T @ expected)

    def _curvature(self, weights: Array) -> tuple[Array, Array]:
        """A rotation of the basis that leaves the Hessian diagonal, and that diagonal.

        The Hessian is taken to be (FᵀF) ⊗ mean Cov(basis).
        """
        probabilities = self.take(slice(_CURVATURE_ROWS))._probabilities(weights)
        means = probabilities.T @ self.basis
        second = (self.basis.T * probabilities.mean(axis=1)) @ self.basis
        values, rotation = np.linalg.eigh(second - means.T @ means / len(means))
        sizes = np.vecdot(self._single[0], self._single[0])
        return rotation, np.outer(sizes, np.maximum(values, 0.0))

    def maximise(
        self, start: Array, penalty: float, steps: int, push: Array | None = None
    ) -> Array:
        """Climb log-likelihood + push·W - penalty |W|² / 2 for at most `steps` steps."""
        rotation, curvature = self._curvature(start)
        weighty = penalty * np.square(start @ rotation) > 1
        free = (curvature > _FAINT * penalty) | weighty | (push is not None)
        used, rotation = free.any(axis=1), rotation[:, free.any(axis=0)]
        scales = (curvature[np.ix_(used, free.any(axis=0))] + penalty) ** -0.5
        statistic = (self._statistic if push is None else self._statistic + push)[used] @ rotation
        features, offsets = self._single[0][used], self._single[1]
        basis = (self.basis @ rotation).astype(np.float32)

        def loss(white: Array) -> tuple[float, Array]:
            weights = white * scales
            logits = basis @ (weights.T.astype(np.float32) @ features)
            logits += offsets
            odds, top = _odds(logits)
            totals = odds.sum(axis=0)
            expected = features @ ((basis.T @ odds) / totals).T
            value = (top + np.log(totals)).sum(dtype=float)
            value += np.vdot(0.5 * penalty * weights - statistic, weights)
            return float(value), (expected - statistic + penalty * weights) * scales

        found, result = start[used] @ rotation / scales, np.zeros_like(start)
        found = descend(loss, found, steps, min(_ENOUGH, _ENOUGH_A_ROW * len(self.features)))
        result[used] = found * scales @ rotation.T
        return result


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
