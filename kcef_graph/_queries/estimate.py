"""A number with its standard error, and the pooling of several."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy import special


@dataclass(frozen=True, repr=False)
class Estimate:
    """A number and its standard error, as from `Model.probability`. `float()` gives the value.

    Attributes:
        value: The estimate.
        error: Its standard error, which is 0 for an exact sum. From a model's query it is the
            error of simulation alone, and leaves out that of the fit.
        bounds: The least and the greatest value that the quantity can have.
        degrees: The degrees of freedom of the error, for Student's interval.
        logarithmic: Whether the value is a ratio, whose interval is formed on the log scale.

    >>> kg.Estimate(0.31416, 0.0021)
    <Estimate 0.3142 ± 0.0021>
    >>> float(kg.Estimate(0.25, 0.01))
    0.25
    """

    value: float
    error: float
    bounds: tuple[float, float] = field(default=(-float("inf"), float("inf")), kw_only=True)
    degrees: float = field(default=float("inf"), kw_only=True)
    logarithmic: bool = field(default=False, kw_only=True)

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._figures()}>"

    def _figures(self) -> str:
        """The value is shown as far as the error's second digit."""
        digits = 6
        if 0 < self.error < float("inf") and abs(self.value) < float("inf"):
            size, error = (int(f"{x:e}".partition("e")[2]) for x in (self.value, self.error))
            digits = min(max(size - error + 2, 2, size + 1), 12)
        return f"{self.value:.{digits}g} ± {float(f'{self.error:.2g}'):g}"

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The ends of a confidence interval, kept within `bounds`.

        Args:
            level: The share of such intervals that hold the true value.

        Raises:
            ValueError: `level` is not strictly between 0 and 1.

        >>> np.round(kg.Estimate(10, 1).interval(), 2).tolist()
        [8.04, 11.96]
        """
        half = critical_value(level, self.degrees) * self.error
        ends = self.value + np.array([-half, half])
        if self.logarithmic:
            ends = self.value * np.exp(np.clip([-half / self.value, half / self.value], -700, 700))
        return max(float(ends[0]), self.bounds[0]), min(float(ends[1]), self.bounds[1])


def critical_value(level: float, degrees: float) -> float:
    """How many standard errors a two-sided interval reaches."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, not {level!r}.")
    upper = 0.5 + level / 2
    return float(special.stdtrit(degrees, upper) if degrees < math.inf else special.ndtri(upper))


def pooled_degrees(within: float, between: float, count: int, complete: float) -> float:
    """Barnard and Rubin's (Biometrika 1999), where `between` includes the factor 1 + 1 / count."""
    missing = between / (within + between) if between > 0 else 0.0
    inverse = missing**2 / (count - 1)
    if complete < math.inf:
        observed = (complete + 1) / (complete + 3) * complete * (1 - missing)
        inverse += 1 / max(observed, 1.0)
    return 1 / inverse if inverse > 0 else math.inf


def _as_estimate(given: object) -> Estimate:
    if not isinstance(given, Estimate):
        try:
            value, error = given  # type: ignore[misc]
            given = Estimate(float(value), float(error))  # type: ignore[has-type]
        except (TypeError, ValueError):
            raise TypeError(
                f"Each estimate must be a kg.Estimate or a (value, error) pair, not {given!r}."
            ) from None
    if not (math.isfinite(given.value) and 0 <= given.error < math.inf):
        raise ValueError(
            f"{given!r} cannot be pooled. Each needs a finite value and an error of 0 or more."
        )
    return given


def pool(
    estimates: Iterable[Estimate | tuple[float, float]], *, degrees: float | None = None
) -> Estimate:
    """Combine the answers from multiply imputed tables, by Rubin's rules.

    Ratios from `kg.effect` are pooled on the log scale.

    Args:
        estimates: One `kg.Estimate`, or one value with its standard error, for each table.
        degrees: The degrees of freedom that a complete table would have, such as its rows less
            the parameters. By default they are the estimates' own, and infinite for pairs.

    Returns:
        The pooled estimate. Its interval has Barnard and Rubin's degrees of freedom.

    Raises:
        TypeError: An estimate has neither form.
        ValueError: There are under two, one is not finite, or only some are ratios.

    >>> pooled = kg.pool([(1.0, 0.3), (1.4, 0.3), (1.2, 0.3)])
    >>> pooled, round(pooled.degrees, 1)
    (<Estimate 1.2 ± 0.38>, 14.4)
    """
    parts = [_as_estimate(given) for given in estimates]
    if len(parts) < 2:
        raise ValueError(
            f"Pooling needs at least 2 estimates, not {len(parts)}. Impute more often."
        )
    if len({part.logarithmic for part in parts}) > 1:
        raise ValueError("Only some of the estimates are ratios. Give all on one scale.")
    if degrees is None:
        degrees = float(np.mean([part.degrees for part in parts]))
    if not degrees > 0:
        raise ValueError(f"degrees must be positive, not {degrees!r}.")
    logarithmic = parts[0].logarithmic
    values = np.array([part.value for part in parts])
    errors = np.array([part.error for part in parts])
    if logarithmic:
        errors = errors / values
        values = np.log(values)
    within = float(np.mean(errors**2))
    between = float(values.var(ddof=1)) * (1 + 1 / len(parts))
    value = float(values.mean())
    error = math.sqrt(within + between)
    if logarithmic:
        value = math.exp(value)
        error *= value
    return Estimate(
        value,
        error,
        bounds=(min(p.bounds[0] for p in parts), max(p.bounds[1] for p in parts)),
        degrees=pooled_degrees(within, between, len(parts), degrees),
        logarithmic=logarithmic,
    )
