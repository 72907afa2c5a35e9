"""What a KCEF sees of its parents."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._laws.location import CACHE_ENTRIES, Location
from kcef_graph._numerics.kernels import Kernel, against, lifted, side_by_side
from kcef_graph._numerics.warps import Warp
from kcef_graph._parallel import blocks
from kcef_graph._types import Array

_FARTHEST = 1e12


class Context(NamedTuple):
    """Parent rows as seen through a view."""

    inputs: Array
    """The warped parents, then the three columns of the view's location."""
    location: Array
    excess: Array
    """The distance from the box that holds the training rows."""


@dataclass(frozen=True, eq=False)
class View:
    """Warps of the parents and the response, and the response's location after them."""

    x_warp: Warp
    y_warp: Warp
    box: Array
    location: Location

    @cached_property
    def framing(self) -> bytes:
        """Equal for views that give the same `frame`."""
        return np.hstack([*astuple(self.x_warp), *self.box]).tobytes()

    def frame(self, x: Array) -> tuple[Array, Array]:
        """The warped parents, and their distance from the box."""
        warped = np.clip(self.x_warp(np.asfortranarray(x)), -_FARTHEST, _FARTHEST)
        beyond = warped - np.clip(warped, *self.box)
        return warped, np.sqrt(np.einsum("ij,ij->i", beyond, beyond))

    def locate(self, warped: Array, excess: Array, own: Array | None = None) -> Context:
        located = self.location(warped, own)
        return Context(side_by_side(warped, located), located[:, 0], excess)

    def __call__(self, x: Array, own: Array | None = None) -> Context:
        return self.locate(*self.frame(x), own)


@dataclass(frozen=True, eq=False)
class Features:
    """The kernel at each centre, then a constant, then the inputs, standardised and clipped."""

    kernel: Kernel
    inverse_bandwidths: Array
    centres: Array
    shift: Array
    gain: Array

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
        straight.clip(-4.0, 4.0, out=straight)
        return result
