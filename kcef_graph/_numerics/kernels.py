"""Radial kernels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._numerics.differences import central_difference

CACHE_ENTRIES = 76_000
"""Kernel matrices are built in pieces of this size, which stay in the processor's cache."""


@runtime_checkable
class Kernel(Protocol):
    """A radial kernel k(a, b) = f(s), where s = |(a - b) / bandwidth|² and f(0) = 1.

    Any object with this method is a kernel. One for the parents needs only order 0; one for the
    response needs orders 0 to 4.

    >>> class Laplace:
    ...     def profile(self, s, order=0):
    ...         return np.exp(-np.sqrt(s))
    >>> kg.fit(table[:40], estimator=kg.KCEF(x_kernel=Laplace()))["y"]
    <Node y | x: continuous, 40 rows>
    """

    def profile(self, s: Array, order: int = 0) -> Array:
        """The derivative of f of this `order`, at each squared distance `s`."""
        ...


@dataclass(frozen=True)
class GaussianKernel:
    """f(s) = exp(-s / 2).

    >>> kg.GaussianKernel().profile(np.array([0.0, 2.0])).round(2)
    array([1.  , 0.37])
    """

    def profile(self, s: Array, order: int = 0) -> Array:
        """The derivative of f of this `order`, at each squared distance `s`."""
        value = -0.5 * s
        np.exp(value, out=value)
        return value * (-0.5) ** order if order else value


@dataclass(frozen=True)
class CauchyKernel:
    """f(s) = 1 / (1 + s): a mixture of Gaussian kernels of every bandwidth.

    >>> kg.CauchyKernel().profile(np.array([0.0, 1.0]))
    array([1. , 0.5])
    """

    def profile(self, s: Array, order: int = 0) -> Array:
        """The derivative of f of this `order`, at each squared distance `s`."""
        value = 1.0 + s
        np.divide(1.0, value, out=value)
        return value ** (order + 1) * ((-1) ** order * math.factorial(order)) if order else value


@dataclass(frozen=True)
class RationalKernel:
    """f(s) = (1 + s / width)^-power, for a power of 2^squarings.

    A large power is nearly Gaussian, and quicker to compute than an exponential.
    """

    width: float
    squarings: int

    def __post_init__(self) -> None:
        if not (self.width > 0 and self.squarings in range(9)):
            raise ValueError("A rational kernel has a positive width and at most 8 squarings.")

    @property
    def power(self) -> int:
        return 1 << self.squarings

    def profile(self, s: Array, order: int = 0) -> Array:
        if not order:
            return self.raised(self.width / (self.width + s))
        factor = math.prod(range(self.power, self.power + order)) / (-self.width) ** order
        return np.asarray(factor * (1 + s / self.width) ** -float(self.power + order))

    def raised(self, values: Array) -> Array:
        """The values to the kernel's power, in place."""
        for _ in range(self.squarings):
            values *= values
        return values


def side_by_side(*parts: Array) -> Array:
    """`np.column_stack`, stored by column: arithmetic along rows of a few numbers is slow."""
    rows = [part.T if part.ndim > 1 else part[None] for part in parts]
    return np.concatenate(rows, out=np.empty((sum(map(len, rows)), len(parts[0])))).T


def lifted(points: Array) -> Array:
    """Points in the form whose product with `lifted_centres` is the squared distance."""
    result = np.empty((points.shape[1] + 2, len(points)))
    result[:-2], result[-1] = points.T, 1.0
    np.einsum("ij,ij->j", result[:-2], result[:-2], out=result[-2])
    return result.T


def lifted_centres(centres: Array) -> Array:
    """The right-hand partner of `lifted`."""
    norms = np.einsum("ij,ij->i", centres, centres)
    result = np.empty((centres.shape[1] + 2, len(centres)))  # by row, which BLAS reads quicker
    result[:-2], result[-2], result[-1] = -2.0 * centres.T, 1.0, norms
    return result


@dataclass(frozen=True, eq=False)
class Bumps:
    """The kernel between `lifted` points and fixed centres.

    This is a hot loop of fitting, so a rational kernel's arithmetic is folded into
    the matrix product.
    """

    kernel: Kernel
    centres: Array

    @cached_property
    def _right(self) -> Array:
        right = lifted_centres(self.centres)
        if isinstance(self.kernel, RationalKernel):
            right /= self.kernel.width
            right[-1] += 1.0
        return right

    def blocks(self, rows: int) -> Iterator[slice]:
        """Runs of rows whose kernel stays in the processor's cache."""
        return blocks(rows, max(16, CACHE_ENTRIES // len(self.centres)))

    def in_blocks(self, points: Array) -> Iterator[tuple[slice, Array]]:
        """The kernel of each block, which overwrites that of the last."""
        runs = list(self.blocks(len(points)))
        room = np.empty((runs[0].stop, len(self.centres)))
        for block in runs:
            yield block, self(points[block], room[: block.stop - block.start])

    def __call__(self, points: Array, out: Array | None = None) -> Array:
        if isinstance(self.kernel, RationalKernel):
            divisors = np.matmul(points, self._right, out=out)
            return self.kernel.raised(np.divide(1.0, divisors, out=divisors))
        return np.asarray(np.positive(self.kernel.profile(np.abs(points @ self._right)), out=out))

    def pullback(self, points: Array, weights: Array) -> Array:
        """∇ Σ_j weights_ij kernel(point_i, centre_j) at each point."""
        squares = np.abs(points @ lifted_centres(self.centres))
        # A user's kernel for the parents need not know its derivatives.
        slopes = central_difference(self.kernel.profile, squares + 1e-12, 1e-5 * squares + 1e-12)
        pulls = 2 * weights * slopes
        return np.asarray(points[:, :-2] * pulls.sum(axis=1)[:, None] - pulls @ self.centres)


def squared_distances(a: Array, b: Array) -> Array:
    """|a_i - b_j|² by one matrix product; rounding can leave a zero slightly negative."""
    distances: Array = lifted(a) @ lifted_centres(b)
    return distances


def gram(kernel: Kernel, a: Array, b: Array) -> Array:
    """The kernel between rows that are already divided by their bandwidths."""
    return Bumps(kernel, b)(lifted(a))
