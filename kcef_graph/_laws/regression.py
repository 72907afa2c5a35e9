"""The regression of a warped response on warped parents: a line plus a Gaussian-process mean."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._numerics.kernels import CACHE_ENTRIES, Kernel, against, lifted, side_by_side
from kcef_graph._numerics.warps import Warp


@dataclass(frozen=True, eq=False)
class Term:
    """amplitude · kernel(a @ metric, b @ metric)."""

    kernel: Kernel
    metric: Array
    amplitude: float


@dataclass(frozen=True, eq=False)
class KernelSum:
    """Σ_j weights_j term(x, centres_j)."""

    term: Term
    centres: Array
    weights: Array

    @cached_property
    def _kernel(self) -> Callable[[Array], Array]:
        return against(self.term.kernel, self.centres @ self.term.metric)

    def add_to(self, total: Array, x: Array) -> Iterator[tuple[slice, Array]]:
        """Add the sum to `total` a block of rows at a time, and yield each block's kernel."""
        points, weights = lifted(x @ self.term.metric), self.term.amplitude * self.weights
        for block in blocks(len(x), max(1, CACHE_ENTRIES // len(weights))):
            kernel = self._kernel(points[block])
            total[block] += kernel @ weights
            yield block, kernel


@dataclass(frozen=True, eq=False)
class Location:
    """intercept + x·slope + the sums, of which the last is the most local."""

    intercept: float
    slope: Array
    sums: tuple[KernelSum, ...]
    noise: float
    least_count: float

    def __call__(self, x: Array, groups: tuple[Array, Array] | None = None) -> Array:
        """Columns: the location, and two measures of how well the centres cover each row.

        The measures stand in for the process's variance, which would cost centres² per row: the
        log deviation given the nearest centre alone, and the log count of near centres, both by
        the last sum. `groups` of the rows and of the centres keep a row's own out of those.
        """
        location, (nearest, near) = self.intercept + x @ self.slope, np.zeros((2, len(x)))
        for part in self.sums:
            for block, kernel in part.add_to(location, x):
                if part is self.sums[-1]:
                    if groups is not None:
                        np.putmask(kernel, groups[0][block, None] == groups[1], 0.0)
                    nearest[block], near[block] = kernel.max(axis=1), np.vecdot(kernel, kernel)
        if self.sums:
            unexplained = self.sums[-1].term.amplitude * np.maximum(1 - nearest**2, 0.0)
            nearest, near = 0.5 * np.log(self.noise + unexplained), np.log(near + self.least_count)
        return side_by_side(location, nearest, near)


class Prediction(NamedTuple):
    """What a regression says of parent rows."""

    inputs: Array
    """The warped parents, then the three columns of the location."""
    location: Array
    excess: Array
    """The distance from the box that holds the training rows."""


@dataclass(frozen=True, eq=False)
class Regression:
    """Warps of the parents and the response, and the response's location after them."""

    x_warp: Warp
    y_warp: Warp
    box: Array
    location: Location
    farthest: float

    @cached_property
    def warp_key(self) -> bytes:
        """Equal for regressions that give the same `warped`."""
        return np.hstack([*astuple(self.x_warp), *self.box, self.farthest]).tobytes()

    def warped(self, x: Array) -> tuple[Array, Array]:
        """The warped parents, and their distance from the box."""
        warped = np.clip(self.x_warp(np.asfortranarray(x)), -self.farthest, self.farthest)
        beyond = warped - np.clip(warped, *self.box)
        return warped, np.sqrt(np.einsum("ij,ij->i", beyond, beyond))

    def predict(
        self, warped: Array, excess: Array, groups: tuple[Array, Array] | None = None
    ) -> Prediction:
        located = self.location(warped, groups)
        return Prediction(side_by_side(warped, located), located[:, 0], excess)

    def __call__(self, x: Array, groups: tuple[Array, Array] | None = None) -> Prediction:
        return self.predict(*self.warped(x), groups)
