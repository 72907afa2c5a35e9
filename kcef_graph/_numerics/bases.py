"""Base densities q0, which a KCEF tilts."""

import math
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from scipy import special

from kcef_graph._common.types import Array


@runtime_checkable
class BaseDensity(Protocol):
    """A smooth, positive density on the real line; a vector node takes one copy per column.

    Any object with these five elementwise methods is a base density.

    >>> isinstance(kg.StudentBase(), kg.BaseDensity)
    True
    >>> base = kg.NormalBase()
    >>> base.cdf(base.ppf(np.array([0.1, 0.5]))).round(6)
    array([0.1, 0.5])
    """

    def logpdf(self, z: Array) -> Array:
        """The log-density at each `z`."""
        ...

    def grad_logpdf(self, z: Array) -> Array:
        """The derivative of the log-density at each `z`."""
        ...

    def cdf(self, z: Array) -> Array:
        """The mass below each `z`."""
        ...

    def sf(self, z: Array) -> Array:
        """The mass above each `z`."""
        ...

    def ppf(self, q: Array) -> Array:
        """The inverse of `cdf`, at each probability `q`."""
        ...


@dataclass(frozen=True)
class NormalBase:
    """N(0, scale²). The paper's base has scale 2.

    Raises `ValueError` unless `scale` is positive.

    >>> kg.NormalBase(scale=1).ppf(np.array([0.975])).round(2)
    array([1.96])
    """

    scale: float = 2.0

    def __post_init__(self) -> None:
        if not 0 < self.scale < math.inf:
            raise ValueError(f"scale must be a positive number, not {self.scale!r}.")

    def logpdf(self, z: Array) -> Array:
        """The log-density at each `z`."""
        return -0.5 * (z / self.scale) ** 2 - math.log(self.scale * math.sqrt(2 * math.pi))

    def grad_logpdf(self, z: Array) -> Array:
        """The derivative of the log-density at each `z`."""
        return -z / self.scale**2

    def cdf(self, z: Array) -> Array:
        """The mass below each `z`."""
        return np.asarray(special.ndtr(z / self.scale))

    def sf(self, z: Array) -> Array:
        """The mass above each `z`."""
        return self.cdf(-z)

    def ppf(self, q: Array) -> Array:
        """The inverse of `cdf`, at each probability `q`."""
        return np.asarray(self.scale * special.ndtri(q))


@dataclass(frozen=True)
class StudentBase:
    """Student's t with `df` degrees of freedom; `df` exceeds 2, so that the variance exists.

    Raises `ValueError` for any other `df`.

    >>> kg.StudentBase(df=4).ppf(np.array([0.975])).round(2)
    array([2.78])
    """

    df: float = 4.0

    def __post_init__(self) -> None:
        if not 2 < self.df < math.inf:
            raise ValueError(f"df must be a number above 2, not {self.df!r}.")

    def logpdf(self, z: Array) -> Array:
        """The log-density at each `z`."""
        df = self.df
        peak = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - 0.5 * math.log(df * math.pi)
        return np.asarray(peak - (df + 1) / 2 * np.log1p(z * z / df))

    def grad_logpdf(self, z: Array) -> Array:
        """The derivative of the log-density at each `z`."""
        return np.asarray(-(self.df + 1) * z / (self.df + z * z))

    def cdf(self, z: Array) -> Array:
        """The mass below each `z`."""
        return np.asarray(special.stdtr(self.df, z))

    def sf(self, z: Array) -> Array:
        """The mass above each `z`."""
        return self.cdf(-z)

    def ppf(self, q: Array) -> Array:
        """The inverse of `cdf`, at each probability `q`."""
        # The incomplete beta function keeps full precision far in the tails, unlike stdtrit.
        share = special.betaincinv(self.df / 2, 0.5, 2 * np.minimum(q, 1 - q))
        with np.errstate(divide="ignore"):
            return np.asarray(np.sign(q - 0.5) * np.sqrt(self.df * (1 / share - 1)))
