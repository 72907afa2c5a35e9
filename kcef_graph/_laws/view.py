"""What a KCEF sees of its parents."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._laws.location import CACHE_ENTRIES, Location
from kcef_graph._numerics.kernels import Kernel, against, lifted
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

    def __call__(self, x: Array, own: Array | None = None) -> Context:
        warped = np.clip(self.x_warp(x), -_FARTHEST, _FARTHEST)
        located = self.location(warped, own)
        beyond = warped - np.clip(warped, *self.box)
        excess = np.sqrt(np.vecdot(beyond, beyond))
        return Context(np.column_stack([warped, located]), located[:, 0], excess)


@dataclass(frozen=True, eq=False)
class Features:
    """The kernel at each centre, then a constant, then the inputs, standardised and clipped."""

    kernel: Kernel
    inverse_bandwidths: Array
    centres: Array
    shift: Array
    gain: Array

    @cached_property
    def _near(self) -> Callable[[Array], Array]:
        return against(self.kernel, self.centres)

    def __call__(self, inputs: Array) -> Array:
        near = self._near(lifted(inputs * self.inverse_bandwidths))
        return np.column_stack([near, self.linear(inputs)])

    def times(self, inputs: Array, matrix: Array) -> Array:
        """`self(inputs) @ matrix`, with no more than a block of the kernel at a time."""
        count = len(self.centres)
        product: Array = self.linear(inputs) @ matrix[count:]
        if count:
            points = lifted(inputs * self.inverse_bandwidths)
            for block in blocks(len(inputs), max(64, CACHE_ENTRIES // count)):
                product[block] += self._near(points[block]) @ matrix[:count]
        return product

    def linear(self, inputs: Array) -> Array:
        straight = np.clip((inputs - self.shift) * self.gain, -4.0, 4.0)
        return np.column_stack([np.ones(len(inputs)), straight])
