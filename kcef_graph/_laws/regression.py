"""The regression of a warped response on warped parents: a line plus a Gaussian-process mean."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.forest import Correction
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

    @cached_property
    def _levers(self) -> Array:
        return np.asarray(self.term.amplitude * self.weights[:, None] * self._kernel.levers)

    def pullback(self, x: Array, d_sum: Array, d_coverage: Array | None = None) -> Array:
        """The gradient in x of a function with these gradients in the sum and, in two columns, in
        the square of the highest kernel value and in the sum of all the squares."""
        bumps, points = self._kernel, self._points(x)
        moments = np.empty((len(x), bumps.levers.shape[1]))
        for block in bumps.blocks(len(x)):
            kernel, slopes = bumps.with_slopes(points[block])
            moments[block] = d_sum[block, None] * (slopes @ self._levers)
            if d_coverage is not None:
                slopes *= kernel
                nearest = kernel.argmax(axis=1)
                highest = slopes[np.arange(len(slopes)), nearest] * d_coverage[block, 0]
                moments[block] += 2 * highest[:, None] * bumps.levers[nearest]
                moments[block] += 2 * d_coverage[block, 1:] * (slopes @ bumps.levers)
        return np.asarray(bumps.pull(points, moments) @ self.term.metric.T)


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

    def pullback(self, x: Array, located: Array, d_located: Array) -> Array:
        """The gradient in x of a function whose gradient in `located = self(x)` is given."""
        d_location = d_located[:, 0]
        result: Array = d_location[:, None] * self.slope
        for part in self.sums[:-1]:
            result += part.pullback(x, d_location)
        for part in self.sums[-1:]:
            rates = np.exp(located[:, 1:] * (-2, -1)) * (-0.5 * part.term.amplitude, 1)
            result += part.pullback(x, d_location, d_located[:, 1:] * rates)
        return result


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
    correction: Correction | None = None

    @cached_property
    def warp_key(self) -> bytes:
        """Equal for regressions that give the same `warped`."""
        return np.hstack([*astuple(self.x_warp), *self.box, self.farthest]).tobytes()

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
        return Prediction(side_by_side(warped, located), located[:, 0], excess)

    def __call__(self, x: Array, groups: tuple[Array, Array] | None = None) -> Prediction:
        return self.predict(*self.warped(x), groups)

    def pullback(self, x: Array, prediction: Prediction, gradient: Prediction) -> Array:
        """The gradient in x of a function with this `gradient` in `prediction = self(x)`."""
        warped, located = prediction.inputs[:, :-3], prediction.inputs[:, -3:]
        d_located = gradient.inputs[:, -3:].copy()
        d_located[:, 0] += gradient.location
        if self.correction:
            d_located *= self.correction.blend.slope, 0.0, 0.0
        d_warped = gradient.inputs[:, :-3] + self.location.pullback(warped, located, d_located)
        if prediction.excess.any():
            outward = gradient.excess / np.maximum(prediction.excess, 1e-150)
            d_warped += outward[:, None] * self._beyond(warped)
        is_free = np.abs(warped) < self.farthest
        return np.asarray(d_warped * self.x_warp.with_slope(x)[1] * is_free)
