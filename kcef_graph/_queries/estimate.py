"""A number with its Monte Carlo error."""

from dataclasses import dataclass, field

from scipy import special


@dataclass(frozen=True, repr=False)
class Estimate:
    """A number and its standard error, as from `Model.probability`. `float()` gives the value.

    Attributes:
        value: The estimate.
        error: Its standard error, which is 0 for an exact sum. From a model's query it is the
            error of simulation alone, and leaves out that of the fit.
        bounds: The least and the greatest value that the quantity can have.

    >>> kg.Estimate(0.31416, 0.0021)
    <Estimate 0.3142 ± 0.0021>
    >>> float(kg.Estimate(0.25, 0.01))
    0.25
    """

    value: float
    error: float
    bounds: tuple[float, float] = field(default=(-float("inf"), float("inf")), kw_only=True)

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def __repr__(self) -> str:
        """The value is shown as far as the error's second digit."""
        digits = 6
        if 0 < self.error < float("inf") and abs(self.value) < float("inf"):
            size, error = (int(f"{x:e}".partition("e")[2]) for x in (self.value, self.error))
            digits = min(max(size - error + 2, 2, size + 1), 12)
        return f"<{type(self).__name__} {self.value:.{digits}g} ± {float(f'{self.error:.2g}'):g}>"

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The ends of a normal confidence interval, kept within `bounds`.

        Args:
            level: The share of such intervals that hold the true value.

        Raises:
            ValueError: `level` is not strictly between 0 and 1.

        >>> np.round(kg.Estimate(10, 1).interval(), 2).tolist()
        [8.04, 11.96]
        """
        if not 0 < level < 1:
            raise ValueError(f"level must lie strictly between 0 and 1, not {level!r}.")
        half, (lower, upper) = float(special.ndtri(0.5 + level / 2)) * self.error, self.bounds
        return max(self.value - half, lower), min(self.value + half, upper)
