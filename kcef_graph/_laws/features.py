"""The functions of the parents that a tilt, a log-scale or a logit combines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._numerics.kernels import CACHE_ENTRIES, Kernel, against, lifted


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
    def _near(self) -> Callable[..., Array]:
        return against(self.kernel, self.centres)

    def __call__(self, inputs: Array) -> Array:
        near = self._near(lifted(inputs * self.inverse_bandwidths))
        return np.column_stack([near, self.linear(inputs)])

    def times(self, matrix: Array, inputs: Array) -> Array:
        """`matrix @ self(inputs).T`, with no more than a block of the kernel at a time."""
        count, linear = len(self.centres), self.linear(inputs)
        if not count:
            return np.asarray(matrix @ linear.T)
        points = lifted(inputs * self.inverse_bandwidths)
        product = np.empty((len(matrix), len(inputs)))
        for block in blocks(len(inputs), max(64, CACHE_ENTRIES // count)):
            values = np.empty((block.stop - block.start, matrix.shape[1]), order="F")
            self._near(points[block], values[:, :count])
            values[:, count:] = linear[block]
            np.matmul(matrix, values.T, out=product[:, block])
        return product

    def linear(self, inputs: Array) -> Array:
        result = np.ones((len(inputs), 1 + inputs.shape[1]), order="F")
        straight = np.subtract(inputs, self.shift, out=result[:, 1:])
        straight *= self.gain
        straight.clip(-self.limit, self.limit, out=straight)
        return result
