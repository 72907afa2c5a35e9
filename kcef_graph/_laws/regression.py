"""The regression of a warped response on warped parents: a line plus a Gaussian-process mean.

Queries read it in the compiled core. Its methods serve the fit, which must leave rows out.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.forest import Correction
from kcef_graph._laws.layers import Layers
from kcef_graph._numerics.kernels import Bumps, Kernel, lifted, side_by_side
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
    def _kernel(self) -> Bumps:
        return Bumps(self.term.kernel, self.centres @ self.term.metric)

    def _points(self, x: Array) -> Array:
        return lifted((self.term.metric.T @ x.T).T)

    def __call__(self, x: Array) -> Array:
        sums = [kernel @ self.weights for _, kernel in self._kernel.in_blocks(self._points(x))]
        return np.asarray(self.term.amplitude * np.concatenate(sums))

    def with_coverage(
        self, x: Array, groups: tuple[Array, Array] | None
    ) -> tuple[Array, Array, Array]:
        """The sum; and, without the centres of a row's own group, the highest kernel value and
        the sum of all their squares."""
        total, highest, near = np.empty((3, len(x)))
        for block, kernel in self._kernel.in_blocks(self._points(x)):
            np.matmul(kernel, self.weights, out=total[block])
            if groups is not None:
                np.putmask(kernel, groups[0][block, None] == groups[1], 0.0)
            # Positive numbers have the order of their bits, which are quicker to compare.
            highest[block] = kernel.view(np.int64).max(axis=1).view(float)
            np.vecdot(kernel, kernel, out=near[block])
        return self.term.amplitude * total, highest, near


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
        if self.sums:
            local, nearest, near = self.sums[-1].with_coverage(x, groups)
            location += sum((part(x) for part in self.sums[:-1]), local)
            unexplained = self.sums[-1].term.amplitude * np.maximum(1 - nearest**2, 0.0)
            nearest, near = 0.5 * np.log(self.noise + unexplained), np.log(near + self.least_count)
        return side_by_side(location, nearest, near)


class Prediction(NamedTuple):
    """What a regression says of parent rows."""

    inputs: Array
    """The warped parents, the three columns of the location, and the outputs of any layers."""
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
    correction: Correction | None = None
    layers: Layers | None = None

    def warped(self, x: Array) -> tuple[Array, Array]:
        """The warped parents, and their distance from the box."""
        warped = self.x_warp(np.asfortranarray(x)).clip(-self.farthest, self.farthest)
        return warped, np.sqrt(np.add.reduce(np.square(self._beyond(warped)), axis=1))

    def _beyond(self, warped: Array) -> Array:
        return np.asarray(warped - warped.clip(self.box[0], self.box[1]))

    def predict(
        self,
        warped: Array,
        excess: Array,
        groups: tuple[Array, Array] | None = None,
        voters: Array | None = None,
    ) -> Prediction:
        """`groups` and `voters` leave a training row out of its own prediction."""
        located = self.location(warped, groups)
        if self.correction:
            located = self.correction(warped, located[:, 0], voters)
        if self.layers:
            located = self.layers.beside(located, warped)
        return Prediction(side_by_side(warped, located), located[:, 0], excess)

    def __call__(self, x: Array, groups: tuple[Array, Array] | None = None) -> Prediction:
        return self.predict(*self.warped(x), groups)
