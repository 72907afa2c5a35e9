"""Ridge regression at many penalties, from one eigendecomposition."""

from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array


class RidgeFit(NamedTuple):
    """`residuals` are each row's error under a fit to the other rows."""

    intercept: float
    slope: Array
    residuals: Array
    leverage: Array


class Ridge:
    """Minimises Σ w (y - a - x·b)² + penalty |b|² for any y. Weights are scaled to mean 1."""

    def __init__(self, x: Array, penalties: Array, weights: Array | None = None) -> None:
        self._weights = np.ones(len(x)) if weights is None else weights / weights.mean()
        self._centre = self._weights @ x / len(x)
        centred = x - self._centre
        self._axes = np.linalg.eigh((centred.T * self._weights) @ centred)[1]
        self._basis = centred @ self._axes
        squares = self._weights[:, None] * self._basis**2
        # These sums are the eigenvalues, but rounding cannot make the small ones negative.
        self._shrinkage = 1 / (squares.sum(axis=0)[:, None] + penalties)
        leverage = squares @ self._shrinkage + self._weights[:, None] / len(x)
        self._leverage = np.minimum(leverage, 1 - 1e-9)

    def fit(self, y: Array) -> RidgeFit:
        """The fit at the penalty of least weighted leave-one-out error."""
        level = float(self._weights @ y) / len(y)
        paths = self._shrinkage * ((self._weights * (y - level)) @ self._basis)[:, None]
        residuals = ((y - level)[:, None] - self._basis @ paths) / (1 - self._leverage)
        best = np.argmin(self._weights @ residuals**2)
        slope = self._axes @ paths[:, best]
        intercept = level - float(self._centre @ slope)
        return RidgeFit(intercept, slope, residuals[:, best], self._leverage[:, best])
