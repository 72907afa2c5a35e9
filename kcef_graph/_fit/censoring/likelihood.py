"""The likelihood of a normal transformation model, given values, ranges and entries.

The model is P(Y ≤ y | x) = Φ(h(y) - xβ) (Hothorn, Möst and Bühlmann, Scand J Stat 2018). Its
parameters are the logs of h's slopes at some knots, and then β.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._numerics.transformation import height_basis, slope_basis

_FAR = 1e3
"""A normal score that stands for an open end."""
_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


def _log_density(z: Array) -> Array:
    return np.asarray(-0.5 * z * z - _LOG_ROOT_TWO_PI)


def _log_mass(lower: Array, upper: Array) -> Array:
    """Of a standard normal, from the nearer tail."""
    is_high = lower + upper > 0
    inner = special.log_ndtr(np.where(is_high, -lower, upper))
    outer = special.log_ndtr(np.where(is_high, -upper, lower))
    return np.asarray(inner + np.log(np.maximum(-np.expm1(outer - inner), 1e-300)))


class _Scores(NamedTuple):
    """z = h(u) - xβ at some points, as a linear function of the slopes and β."""

    matrix: Array
    offset: Array

    @classmethod
    def at(cls, knots: Array, u: Array, features: Array) -> "_Scores":
        is_finite = np.isfinite(u)
        matrix = np.hstack([height_basis(knots, np.where(is_finite, u, knots[0])), -features])
        return cls(matrix * is_finite[:, None], np.where(is_finite, 0.0, np.sign(u) * _FAR))

    def __call__(self, linear: Array) -> Array:
        return np.asarray(self.matrix @ linear + self.offset)


class _Masses(NamedTuple):
    """Ranges, with their weights. That of an entry is negative, since its mass divides."""

    lower: _Scores
    upper: _Scores
    weight: Array

    def value(self, linear: Array) -> float:
        return float(self.weight @ _log_mass(self.lower(linear), self.upper(linear)))

    def derivatives(self, linear: Array) -> tuple[Array, Array]:
        """The gradient, and minus the Hessian."""
        lower, upper = self.lower(linear), self.upper(linear)
        logs = _log_mass(lower, upper)
        d_lower = -np.exp(_log_density(lower) - logs)
        d_upper = np.exp(_log_density(upper) - logs)
        slopes = self.lower.matrix * d_lower[:, None] + self.upper.matrix * d_upper[:, None]
        curvature = (slopes.T * self.weight) @ slopes
        for end, bend in ((self.lower, lower * d_lower), (self.upper, upper * d_upper)):
            if bend.any():
                curvature += (end.matrix.T * (self.weight * bend)) @ end.matrix
        return self.weight @ slopes, curvature


@dataclass(frozen=True, eq=False)
class Likelihood:
    """`squares` and `slopes` belong to the exact values, which have the weights `weight`."""

    squares: Array
    slopes: Array
    weight: Array
    masses: _Masses

    @classmethod
    def of(cls, knots: Array, ends: Array, features: Array, weight: Array) -> "Likelihood":
        """`ends` has each row's lower end, upper end and entry, on the scale of the knots."""
        lower, upper, entry = ends.T
        is_exact = lower == upper
        is_late = entry > -np.inf
        exact = _Scores.at(knots, lower[is_exact], features[is_exact]).matrix
        rows = np.r_[np.flatnonzero(~is_exact), np.flatnonzero(is_late)]
        masses = _Masses(
            _Scores.at(knots, np.r_[lower[~is_exact], entry[is_late]], features[rows]),
            _Scores.at(knots, np.r_[upper[~is_exact], np.inf + entry[is_late]], features[rows]),
            np.r_[weight[~is_exact], -weight[is_late]],
        )
        squares = (exact.T * weight[is_exact]) @ exact
        return cls(squares, slope_basis(knots, lower[is_exact]), weight[is_exact], masses)

    def _linear(self, parameters: Array) -> Array:
        count = self.slopes.shape[1]
        return np.asarray(np.r_[np.exp(parameters[:count]), parameters[count:]])

    def value(self, parameters: Array) -> float:
        linear = self._linear(parameters)
        jacobian = self.weight @ np.log(self.slopes @ linear[: self.slopes.shape[1]])
        return float(jacobian - linear @ self.squares @ linear / 2 + self.masses.value(linear))

    def derivatives(self, parameters: Array) -> tuple[Array, Array]:
        """The gradient, and minus the Hessian but for a term that is 0 at the maximum."""
        linear, count = self._linear(parameters), self.slopes.shape[1]
        gradient, curvature = self.masses.derivatives(linear)
        gradient -= self.squares @ linear
        curvature += self.squares
        shares = self.slopes / (self.slopes @ linear[:count])[:, None]
        gradient[:count] += self.weight @ shares
        curvature[:count, :count] += (shares.T * self.weight) @ shares
        chain = np.r_[linear[:count], np.ones(len(linear) - count)]
        return gradient * chain, curvature * np.outer(chain, chain)
