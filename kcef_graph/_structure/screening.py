"""A quick guess at what each further parent would add to a fit, from the fit's residuals."""

from collections.abc import Sequence

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._structure.variables import Variable

_FEATURES, _INTERACTING = 8, 3
_LEAST_NOVELTY = 0.01


def _unit(rows: Array) -> Array:
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-12))


class Screen:
    """Score tests of every column at once. Gram matrices of their features are kept by column."""

    def __init__(self, variables: Sequence[Variable], weight: Array) -> None:
        self._root = np.sqrt(weight).astype(np.float32)
        features = np.zeros((len(variables), _FEATURES, len(weight)), np.float32)
        for block, variable in zip(features, variables, strict=True):
            block[: variable.features.shape[1]] = variable.features[:, :_FEATURES].T
        self._leading = features[:, :_INTERACTING].copy()
        self._features = _unit(features * self._root)
        self._flat = self._features.reshape(-1, len(weight))
        self._grams: dict[int, Array] = {}

    def _gram(self, column: int) -> Array:
        if column not in self._grams:
            self._grams[column] = self._features[column] @ self._flat.T
        return self._grams[column]

    def gains(self, residuals: Array, parents: Sequence[int]) -> Array:
        """In nats, for each column. `residuals` has one row for each kind, and 0 at a gap."""
        kinds, targets = len(residuals), residuals * self._root
        products = (targets[0] * self._leading[list(parents)]).reshape(-1, len(self._root))
        targets = np.concatenate([targets, products])
        targets = _unit(targets) * np.float32(np.count_nonzero(residuals[0]) ** 0.5)
        scores, novelty = targets @ self._flat.T, np.ones(len(self._flat))
        if parents:
            # Only the part of a column that the parents do not give can explain anything more.
            own = (np.array(parents)[:, None] * _FEATURES + np.arange(_FEATURES)).ravel()
            gram = np.concatenate([self._gram(parent) for parent in parents])
            slopes = np.linalg.inv(gram[:, own] + 1e-4 * np.eye(len(own))).astype(np.float32) @ gram
            scores -= scores[:, own] @ slopes
            novelty = np.maximum(1 - (slopes * gram).sum(axis=0), _LEAST_NOVELTY)
        excess = (scores**2 / novelty - 1).reshape(len(targets), -1, _FEATURES)
        alone = excess[:kinds].sum(axis=2).clip(0).sum(axis=0)
        return np.asarray(alone + excess[kinds:, :, :_INTERACTING].sum(axis=(0, 2)).clip(0)) / 2
