"""The functions of the parents that a tilt, a log-scale or a logit combines."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._numerics.kernels import MANY_ROWS, SINGLE_ERROR, Bumps, Kernel, lifted


@dataclass(frozen=True, eq=False)
class Features:
    """The kernel at each centre, then a constant, then the inputs, centred and cut at ±limit."""

    kernel: Kernel
    inverse_bandwidths: Array
    centres: Array
    shift: Array
    gain: Array
    limit: float

    @cached_property
    def _near(self) -> Bumps:
        return Bumps(self.kernel, self.centres)

    def __call__(self, inputs: Array) -> Array:
        near = self._near(lifted(inputs * self.inverse_bandwidths))
        return np.column_stack([near, self.linear(inputs)])

    def times(self, matrix: Array, inputs: Array, out: Array | None = None) -> Array:
        """`matrix @ self(inputs).T`, with no more than a block of the kernel at a time."""
        count, linear = len(self.centres), self.linear(inputs)
        product = np.empty((len(matrix), len(inputs))) if out is None else out
        if not count:
            return np.asarray(np.matmul(matrix, linear.T, out=product))
        is_large = len(inputs) >= MANY_ROWS
        safe_norm = self._near.safe_norm(matrix[:, :count], SINGLE_ERROR) if is_large else -np.inf
        for rows, points in self._near.pieces(lifted(inputs * self.inverse_bandwidths), safe_norm):
            values = np.empty((len(points), matrix.shape[1]), points.dtype, order="F")
            self._near(points, values[:, :count])
            values[:, count:] = linear[rows]
            product[:, rows] = matrix.astype(points.dtype, copy=False) @ values.T
        return product

    def pullback(self, matrix: Array, inputs: Array, d_product: Array) -> Array:
        """The gradient in the inputs of a function whose gradient in `times` is `d_product`."""
        count = len(self.centres)
        is_free = np.abs(self.linear(inputs)[:, 1:]) < self.limit
        result: Array = (matrix[:, count + 1 :].T @ d_product).T * (self.gain * is_free)
        if count:
            for rows, points in self._near.pieces(lifted(inputs * self.inverse_bandwidths)):
                pull = self._near.pullback(points, d_product[:, rows].T @ matrix[:, :count])
                result[rows] += pull * self.inverse_bandwidths
        return result

    def linear(self, inputs: Array) -> Array:
        result = np.empty((len(inputs), 1 + inputs.shape[1]), order="F")
        result[:, 0] = 1.0
        straight = np.subtract(inputs, self.shift, out=result[:, 1:])
        straight *= self.gain
        straight.clip(-self.limit, self.limit, out=straight)
        return result
