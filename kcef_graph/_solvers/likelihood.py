"""Penalised likelihood of an exponential family on a grid, by preconditioned L-BFGS."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from kcef_graph._types import Array

_CURVATURE_ROWS = 256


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

    def _probabilities(self, weights: Array) -> Array:
        logits = self.features @ weights @ self.basis.T
        logits += self.offsets
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(logits.astype(np.float32).clip(-60.0, 0.0)).astype(float)
        odds /= odds.sum(axis=1, keepdims=True)
        return np.asarray(odds)

    def gradient(self, weights: Array) -> Array:
        """The gradient of the log-likelihood, which is a sum over rows."""
        expected = self._probabilities(weights) @ self.basis
        return np.asarray(self.features.T @ (self.observed - expected))

    def _preconditioner(self, weights: Array, penalty: float) -> tuple[Array, Array]:
        """A rotation and scales that whiten the Hessian, taken to be (FᵀF) ⊗ mean Cov(basis)."""
        probabilities = self.take(slice(_CURVATURE_ROWS))._probabilities(weights)
        means = probabilities @ self.basis
        second = (self.basis.T * probabilities.mean(axis=0)) @ self.basis
        values, rotation = np.linalg.eigh(second - means.T @ means / len(means))
        sizes = np.einsum("ij,ij->j", self.features, self.features)
        return rotation, (np.outer(sizes, np.maximum(values, 0.0)) + penalty) ** -0.5

    def maximise(
        self, start: Array, penalty: float, steps: int, push: Array | float = 0.0
    ) -> Array:
        """Climb log-likelihood + push·W - penalty |W|² / 2 for at most `steps` steps."""
        rotation, scales = self._preconditioner(start, penalty)
        statistic = (self.features.T @ self.observed + push) @ rotation
        # Single precision halves the time, and its error is far below the sampling error.
        features = np.ascontiguousarray(self.features.T, dtype=np.float32)
        basis = (self.basis @ rotation).astype(np.float32)
        offsets = np.ascontiguousarray(self.offsets.T, dtype=np.float32)

        def loss(flat: Array) -> tuple[float, Array]:
            weights = flat.reshape(scales.shape) * scales
            logits = basis @ (weights.T.astype(np.float32) @ features)
            logits += offsets
            top = logits.max(axis=0)
            logits -= top
            odds = np.exp(np.clip(logits, -40.0, 0.0, out=logits), out=logits)
            totals = odds.sum(axis=0)
            expected = features @ ((basis.T @ odds) / totals).T
            value = (top + np.log(totals)).sum(dtype=float) - baseline
            value += np.vdot(0.5 * penalty * weights - statistic, weights)
            return float(value), ((expected - statistic + penalty * weights) * scales).ravel()

        origin = (start @ rotation / scales).ravel()
        baseline = 0.0
        # Measured from its start, the loss ends the search when a step adds little to the gain.
        baseline = loss(origin)[0]
        options = {"maxiter": steps, "maxfun": 2 * steps, "maxcor": 6, "ftol": 5e-3}
        result = optimize.minimize(loss, origin, jac=True, method="L-BFGS-B", options=options)
        return np.asarray((result.x.reshape(scales.shape) * scales) @ rotation.T)
