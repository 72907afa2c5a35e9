"""The location of the base density: a linear function plus a Gaussian-process mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcef_graph._numerics.kernels import Kernel, lifted, lifted_centres
from kcef_graph._parallel import blocks
from kcef_graph._types import Array

CACHE_ENTRIES = 32_000
"""Kernel matrices are built in pieces of this size, which stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Term:
    """amplitude · kernel(a @ metric, b @ metric)."""

    kernel: Kernel
    metric: Array
    amplitude: float


@dataclass(frozen=True, eq=False)
class Covariance:
    """A sum of terms, plus `linear · (1 + a·b / columns)`, observed with variance `noise`."""

    terms: tuple[Term, ...]
    linear: float
    noise: float

    def __call__(self, a: Array, b: Array) -> Array:
        matrix: Array = (a * (self.linear / a.shape[1])) @ b.T
        matrix += self.linear
        for term in self.terms:
            left, right = lifted(a @ term.metric), lifted_centres(b @ term.metric)
            for block in blocks(len(a), max(1, CACHE_ENTRIES // len(b))):
                matrix[block] += term.amplitude * term.kernel.profile(left[block] @ right)
        return matrix

    def diagonal(self, a: Array) -> Array:
        stationary = sum(term.amplitude for term in self.terms)
        return np.asarray(stationary + self.linear * (1 + (a * a).mean(axis=1)))


@dataclass(frozen=True, eq=False)
class Location:
    """intercept + x·slope + Σ_j weights_j Σ_terms term(x, centres_j)."""

    intercept: float
    slope: Array
    terms: tuple[Term, ...]
    centres: Array
    weights: Array
    noise: float

    @classmethod
    def linear(cls, intercept: float, slope: Array) -> "Location":
        return cls(intercept, slope, (), np.empty((0, len(slope))), np.empty(0), 1.0)

    @cached_property
    def _lifted(self) -> list[Array]:
        return [lifted_centres(self.centres @ term.metric) for term in self.terms]

    def __call__(self, x: Array, own: Array | None = None) -> Array:
        """Columns: the location, and two measures of how well the centres cover each row.

        The measures stand in for the process's variance, which would cost centres² per row: the
        log deviation given the nearest centre alone, and the log count of near centres, both by
        the last term. `own` holds each row's index among the centres, or -1, to leave it out.
        """
        result = np.zeros((len(x), 3))
        result[:, 0] = self.intercept + x @ self.slope
        for term, centres in zip(self.terms, self._lifted, strict=True):
            points = lifted(x @ term.metric)
            for block in blocks(len(x), max(1, CACHE_ENTRIES // len(self.weights))):
                kernel = term.kernel.profile(points[block] @ centres)
                result[block, 0] += term.amplitude * (kernel @ self.weights)
                if term is self.terms[-1]:
                    if own is not None:
                        members = np.flatnonzero(own[block] >= 0)
                        kernel[members, own[block][members]] = 0.0
                    result[block, 1] = kernel.max(axis=1)
                    result[block, 2] = np.vecdot(kernel, kernel)
        if self.terms:
            unexplained = self.terms[-1].amplitude * np.maximum(1 - result[:, 1] ** 2, 0.0)
            result[:, 1] = 0.5 * np.log(self.noise + unexplained)
            result[:, 2] = np.log(result[:, 2] + 0.01)
        return result
