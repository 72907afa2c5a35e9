"""Adam in the eigenbasis of a matrix's gradients: SOAP, of Vyas et al. (arXiv 2409.11321).

On small layers it gets as far in 300 steps as plain Adam does in thousands.
"""

import numpy as np

from kcef_graph._common.types import Array

_MOMENTUM = 0.9
_SQUARE_MEMORY = 0.99
_BASIS_MEMORY = 0.97
_BASIS_STEPS = 40
"""The eigenbases are found again after so many steps, and more often at first."""
_EARLY_STEPS = (3, 8, 20)


class Soap:
    """The state of the ascent for one matrix."""

    def __init__(self, matrix: Array) -> None:
        self._steps = 0
        self._mean, self._squares = np.zeros_like(matrix), np.zeros_like(matrix)
        self._moments = [np.zeros((size, size), matrix.dtype) for size in matrix.shape]
        self._left, self._right = (np.eye(size, dtype=matrix.dtype) for size in matrix.shape)

    def _rotate(self) -> None:
        left, right = (np.linalg.eigh(moment)[1] for moment in self._moments)
        turns = left.T @ self._left, self._right.T @ right
        self._mean = turns[0] @ self._mean @ turns[1]
        self._squares = np.square(turns[0]) @ self._squares @ np.square(turns[1])
        self._left, self._right = left, right

    def step(self, gradient: Array, rate: float) -> Array:
        """The next move, whose entries in the eigenbasis are at most about `rate`."""
        self._steps += 1
        if self._steps % 2:
            for moment, side in zip(self._moments, (gradient, gradient.T), strict=True):
                moment *= _BASIS_MEMORY
                moment += side @ side.T
        if self._steps % _BASIS_STEPS == 1 or self._steps in _EARLY_STEPS:
            self._rotate()
        rotated = self._left.T @ gradient @ self._right
        self._mean *= _MOMENTUM
        self._mean += rotated
        self._squares *= _SQUARE_MEMORY
        self._squares += rotated * rotated
        bias = (1 - _SQUARE_MEMORY**self._steps) / (1 - _SQUARE_MEMORY)
        move = self._mean / (np.sqrt(self._squares) + 1e-7)
        move *= rate * (1 - _MOMENTUM) * bias**0.5
        return np.asarray(self._left @ move @ self._right.T)
