"""The functions of the parents that a tilt, a log-scale or a logit combines."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._numerics.kernels import Bumps, GaussianKernel, Kernel, lifted


@dataclass(frozen=True, eq=False)
class Features:
    """The kernel at each centre, then a constant, then the inputs, centred and cut at ±limit."""

    kernel: Kernel
    inverse_bandwidths: Array
    centres: Array
    shift: Array
    gain: Array
    limit: float

    @classmethod
    def constant(cls, inputs: int) -> "Features":
        """Features of so many inputs, of which only the constant is not 0."""
        zeros = np.zeros(inputs)
        return cls(GaussianKernel(), zeros, np.zeros((0, inputs)), zeros, zeros, 1.0)

    def without_centres(self) -> "Features":
        return replace(self, centres=self.centres[:0])

    def extended(self, inputs: int, gain: float) -> "Features":
        """With so many more inputs, which enter only linearly."""
        return replace(
            self,
            inverse_bandwidths=np.pad(self.inverse_bandwidths, (0, inputs)),
            centres=np.pad(self.centres, ((0, 0), (0, inputs))),
            shift=np.pad(self.shift, (0, inputs)),
            gain=np.pad(self.gain, (0, inputs), constant_values=gain),
        )

    @cached_property
    def _near(self) -> Bumps:
        return Bumps(self.kernel, self.centres)

    def __call__(self, inputs: Array) -> Array:
        """The matrix that an estimator regresses on."""
        near = self._near(lifted(inputs * self.inverse_bandwidths))
        return np.column_stack([near, self.linear(inputs)])

    def linear(self, inputs: Array) -> Array:
        result = np.empty((len(inputs), 1 + inputs.shape[1]), order="F")
        result[:, 0] = 1.0
        straight = np.subtract(inputs, self.shift, out=result[:, 1:])
        straight *= self.gain
        straight.clip(-self.limit, self.limit, out=straight)
        return result
