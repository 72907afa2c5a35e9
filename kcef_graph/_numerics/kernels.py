"""Radial kernels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np

from kcef_graph._common.types import Array

CACHE_ENTRIES = 48_000
"""Kernel matrices are built in pieces of this size, which stay in the processor's cache."""


@runtime_checkable
class Kernel(Protocol):
    """A radial kernel k(a, b) = f(s), where s = |(a - b) / bandwidth|² and f(0) = 1.

    Any object with this method is a kernel. One for the parents needs only order 0; one for the
    response needs orders 0 to 4.
    """

    def profile(self, s: Array, order: int = 0) -> Array:
        """The derivative of f of the given order, at each s."""
        ...


@dataclass(frozen=True)
class GaussianKernel:
    """f(s) = exp(-s / 2).

    >>> kg.GaussianKernel().profile(np.array([0.0, 2.0])).round(2)
    array([1.  , 0.37])
    """

    def profile(self, s: Array, order: int = 0) -> Array:
        """The derivative of f of the given order, at each s."""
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
        """The derivative of f of the given order, at each s."""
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
        factor = math.prod(range(self.power, self.power + order)) / (-self.width) ** order
        return np.asarray(factor * (1 + s / self.width) ** -float(self.power + order))

    def raised(self, values: Array) -> Array:
        """The values to the kernel's power, in place."""
        for _ in range(self.squarings):
            np.square(values, out=values)
        return values


def side_by_side(*parts: Array) -> Array:
    """`np.column_stack`, stored by column: arithmetic along rows of a few numbers is slow."""
    size = len(parts[0])
    result = np.empty((sum(part.shape[1] if part.ndim > 1 else 1 for part in parts), size))
    return np.concatenate([np.atleast_2d(part.T) for part in parts], out=result).T


def lifted(points: Array) -> Array:
    """Points in the form whose product with `lifted_centres` is the squared distance."""
    return side_by_side(points, np.einsum("ij,ij->i", points, points), np.ones(len(points)))


def lifted_centres(centres: Array) -> Array:
    """The right-hand partner of `lifted`."""
    norms = np.einsum("ij,ij->i", centres, centres)
    return np.vstack([-2.0 * centres.T, np.ones(len(centres)), norms])


def against(kernel: Kernel, centres: Array) -> Callable[..., Array]:
    """The kernel between `lifted` points and these centres, as a function of the points and,
    optionally, of an array to hold it.

    This is the hot loop of scoring and sampling, so a rational kernel's arithmetic is folded into
    the matrix product.
    """
    right = lifted_centres(centres)
    if isinstance(kernel, RationalKernel):
        right /= kernel.width
        right[-1] += 1.0
        return partial(_rational, kernel, right)
    return partial(_by_profile, kernel, right)


def _rational(
    kernel: RationalKernel, right: Array, points: Array, out: Array | None = None
) -> Array:
    divisors = np.matmul(points, right, out=out)
    return kernel.raised(np.divide(1.0, divisors, out=divisors))


def _by_profile(kernel: Kernel, right: Array, points: Array, out: Array | None = None) -> Array:
    return np.asarray(np.positive(kernel.profile(np.abs(points @ right)), out=out))


def squared_distances(a: Array, b: Array) -> Array:
    """|a_i - b_j|² by one matrix product; rounding can leave a zero slightly negative."""
    distances: Array = lifted(a) @ lifted_centres(b)
    return distances


def gram(kernel: Kernel, a: Array, b: Array) -> Array:
    """The kernel between rows that are already divided by their bandwidths."""
    return against(kernel, b)(lifted(a))
