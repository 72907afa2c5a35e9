"""Penalised likelihood of an exponential family on a grid, by preconditioned L-BFGS."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kcef_graph._numerics.descent import descend
from kcef_graph._types import Array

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
