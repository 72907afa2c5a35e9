"""From the two arms' estimates to their difference, ratio or odds ratio, and its interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._queries.estimate import Estimate, critical_value, pooled_degrees

Scale = Literal["difference", "ratio", "odds"]

_ONE_ERROR = float(special.erf(0.5**0.5))
"""The level of an interval that reaches one standard error."""


def compared(control: Array, treated: Array, scale: Scale) -> Array:
    """A ratio over 0 is infinite, and 0 over 0 is NaN."""
    if scale == "difference":
        return np.asarray(treated - control)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(_multiplied(treated, scale) / _multiplied(control, scale))


def _multiplied(values: Array, scale: Scale) -> Array:
    """What the scale takes a ratio of."""
    with np.errstate(divide="ignore"):
        return values / (1 - values) if scale == "odds" else values


@dataclass(frozen=True, eq=False)
class Comparison:
    """The control's and the treated arm's estimates.

    Attributes:
        degrees: The degrees of freedom of their covariance.
        rows: Each arm's effective number of rows.
        event: If the outcome is 0 or else an event, the size of one. Near 0 an arm's variance then
            follows its mean, and its interval is Wilson's.
    """

    values: Array
    covariance: Array
    degrees: float
    rows: Array
    event: float | None

    @classmethod
    def pooled(cls, parts: Sequence["Comparison"], imputed: bool) -> "Comparison":
        """Over random splits of a table; by Rubin's rules if each has its own `imputed` cells."""
        values = np.array([part.values for part in parts])
        within = np.mean([part.covariance for part in parts], axis=0)
        between = np.cov(values.T) * (imputed + 1 / len(parts))
        degrees = float(np.mean([part.degrees for part in parts]))
        if imputed:
            contrast = np.array([-1.0, 1.0])
            own, added = (float(contrast @ matrix @ contrast) for matrix in (within, between))
            degrees = pooled_degrees(own, added, len(parts), degrees)
        rows = np.mean([part.rows for part in parts], axis=0)
        return cls(values.mean(axis=0), within + between, degrees, rows, parts[0].event)

    @property
    def _is_uniform(self) -> Array:
        """Whether each arm has no events, or nothing else. Its sample variance is then 0."""
        return np.isin(self.values, [0, self.event] if self.event else [])

    @property
    def errors(self) -> Array:
        errors = np.sqrt(self.covariance.diagonal())
        if not self._is_uniform.any():
            return errors
        return np.where(self._is_uniform, np.ptp(self.limits(_ONE_ERROR), axis=0), errors)

    @property
    def _correlation(self) -> float:
        product = np.sqrt(self.covariance.diagonal().prod())
        return float(self.covariance[0, 1] / product) if product > 0 else 0.0

    def limits(self, level: float) -> Array:
        """Each arm's lower limit, and then each one's upper."""
        critical = critical_value(level, self.degrees)
        variances = self.covariance.diagonal()
        if self.event is None:
            return np.asarray(self.values + np.outer([-critical, critical], np.sqrt(variances)))
        share = self.values / self.event
        # The size of a simple sample with this variance (Korn and Graubard 1998).
        size = share * (1 - share) * self.event**2 / np.maximum(variances, 1e-300)
        pull = critical**2 / np.where(self._is_uniform, self.rows, size)
        half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        ends = (share + pull / 2 + np.outer([-1, 1], half)) / (1 + pull)
        return np.asarray(self.event * ends.clip(0, 1))

    def _combined(self, control: float, treated: float) -> float:
        """The error of a difference, from those of its terms."""
        return float(
            np.sqrt(max(control**2 + treated**2 - 2 * self._correlation * control * treated, 0))
        )

    def estimate(self, scale: Scale) -> Estimate:
        value = float(compared(self.values[0], self.values[1], scale))
        if scale == "difference":
            return Estimate(value, self._combined(*self.errors), degrees=self.degrees)
        error = np.nan
        if 0 < value < np.inf:
            slopes = 1 / self.values if scale == "ratio" else 1 / (self.values * (1 - self.values))
            error = value * self._combined(*(slopes * self.errors))
        return Estimate(value, error, bounds=(0.0, np.inf), degrees=self.degrees, logarithmic=True)

    def interval(self, scale: Scale, level: float) -> tuple[float, float]:
        """A difference's is Newcombe's, from the arms' limits. A ratio's is on the log scale.

        For a ratio of events the inverse sinh does what Wilson's interval does for one share
        (Newcombe, The American Statistician 2001).
        """
        estimate = self.estimate(scale)
        if scale != "difference":
            if not 0 < estimate.value < np.inf:
                return self._unbounded(scale, level)
            if self.event is None:
                return estimate.interval(level)
            half = critical_value(level, self.degrees) * estimate.error / estimate.value
            factor = float(np.exp(2 * np.arcsinh(half / 2)))
            return estimate.value / factor, estimate.value * factor
        below, above = np.abs(self.limits(level) - self.values)
        return (
            estimate.value - self._combined(above[0], below[1]),
            estimate.value + self._combined(below[0], above[1]),
        )

    def _unbounded(self, scale: Scale, level: float) -> tuple[float, float]:
        """Of a ratio that is 0 or infinite, by Fieller's theorem on the arms' limits (Donner and
        Zou, Stat Methods Med Res 2012)."""
        values = _multiplied(self.values, scale)
        lower, upper = _multiplied(self.limits(level), scale)
        if values[0] == values[1]:
            return 0.0, np.inf
        small, large = np.argsort(values)
        # The larger arm's lower limit, or nearer to its value if that is finite.
        least = lower[large]
        if values[small] == 0 and np.isfinite(values[large]):
            least = np.sqrt(least * (2 * values[large] - least))
        ratio = float(upper[small] / least)
        return (0.0, ratio) if small == 1 else (1 / ratio, np.inf)
