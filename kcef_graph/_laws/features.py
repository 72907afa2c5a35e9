"""The functions of the parents that a tilt, a log-scale or a logit combines."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._numerics.kernels import Bumps, Kernel, lifted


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
        points = lifted(inputs * self.inverse_bandwidths)
        for block in self._near.blocks(len(points)):
            values = np.empty((block.stop - block.start, matrix.shape[1]), order="F")
            self._near(points[block], values[:, :count])
            values[:, count:] = linear[block]
            np.matmul(matrix, values.T, out=product[:, block])
        return product

    def pullback(self, matrix: Array, inputs: Array, d_product: Array) -> Array:
        """The gradient in the inputs of a function whose gradient in `times` is `d_product`."""
        count = len(self.centres)
        is_free = np.abs(self.linear(inputs)[:, 1:]) < self.limit
        result: Array = (matrix[:, count + 1 :].T @ d_product).T * (self.gain * is_free)
        if count:
            points = lifted(inputs * self.inverse_bandwidths)
            for block in self._near.blocks(len(inputs)):
                weights = d_product[:, block].T @ matrix[:, :count]
                pull = self._near.pullback(points[block], weights)
                result[block] += pull * self.inverse_bandwidths
        return result

    def linear(self, inputs: Array) -> Array:
        result = np.empty((len(inputs), 1 + inputs.shape[1]), order="F")
        result[:, 0] = 1.0
        straight = np.subtract(inputs, self.shift, out=result[:, 1:])
        straight *= self.gain
        straight.clip(-self.limit, self.limit, out=straight)
        return result
