"""A column's linear forecast from its own past, and the size of that forecast's recent errors.

On the scale of a link, a filter forecasts the column's level or its change. It takes away the
running mean of the same season, and regresses the remainder on its own lags and running means.
This holds the seasonal ARIMA and exponential smoothing forecasts in common use, and is linear in
its coefficients.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.lags import History
from kcef_graph._series.signals import Feature, Number, running_mean, running_sums
from kcef_graph._series.tape import Signal, Tape, zero_if_unknown


@dataclass(frozen=True)
class Movement(Signal):
    """A number's change since the row before, or else its distance from a `centre`."""

    number: Number
    is_change: bool
    centre: float

    def base(self, tape: Tape) -> Array:
        """Unknown after a gap, since a forecast across one has another error."""
        previous = tape.earlier(self.number, 1)
        return previous if self.is_change else np.where(np.isnan(previous), np.nan, self.centre)

    def on(self, tape: Tape) -> Array:
        return tape.now(self.number) - (self.base(tape) if self.is_change else self.centre)


@dataclass(frozen=True)
class Season(Signal):
    """The running mean of a movement at the same point of earlier periods."""

    movement: Movement
    period: int
    half_life: float

    def on(self, tape: Tape) -> Array:
        return running_mean(tape, self.movement, self.half_life, self.period)


@dataclass(frozen=True)
class Remainder(Signal):
    """A movement less its season, if there is a `period`."""

    movement: Movement
    period: int
    half_life: float

    def season(self, tape: Tape) -> Array:
        if not self.period:
            return np.zeros(len(tape.present.tick))
        return tape.now(Season(self.movement, self.period, self.half_life))

    def offset(self, tape: Tape) -> Array:
        """The forecast of the number if the remainder were 0."""
        return np.asarray(self.movement.base(tape) + zero_if_unknown(self.season(tape)))

    def on(self, tape: Tape) -> Array:
        return np.asarray(tape.now(self.movement) - self.season(tape))

    def regressors(
        self, tape: Tape, lags: tuple[int, ...], half_lives: tuple[float, ...]
    ) -> list[Array]:
        """The season, the lags, and running means that start from one row of 0."""
        lagged = [zero_if_unknown(tape.earlier(self, steps)) for steps in lags]
        sums = (running_sums(tape, self, half_life) for half_life in half_lives)
        means = [total / (weight + 1) for total, weight in sums]
        return [zero_if_unknown(self.season(tape)), *lagged, *means]


@dataclass(frozen=True)
class Filter:
    remainder: Remainder
    lags: tuple[int, ...]
    half_lives: tuple[float, ...]
    intercept: float
    slopes: tuple[float, ...]

    def forecast(self, tape: Tape) -> Array:
        total = self.remainder.offset(tape) + self.intercept
        regressors = self.remainder.regressors(tape, self.lags, self.half_lives)
        for slope, values in zip(self.slopes, regressors, strict=True):
            total += slope * values
        return total


@dataclass(frozen=True, repr=False)
class Trend(Feature):
    """The average of some filters' forecasts, in the column's own units."""

    number: Number
    filters: tuple[Filter, ...]
    shares: tuple[float, ...]

    @cached_property
    def _hash(self) -> int:
        return hash(self.shares)

    def __hash__(self) -> int:
        return self._hash

    @property
    def column(self) -> Hashable:
        return self.number.column

    @property
    def period(self) -> int:
        return max(own.remainder.period for own in self.filters)

    @property
    def reach(self) -> int:
        return self.period + 1

    @property
    def shown(self) -> History:
        return History(self.column)

    def on(self, tape: Tape) -> Array:
        forecasts = [own.forecast(tape) for own in self.filters]
        return self.number.link.inverse(np.einsum("k,kn->n", self.shares, forecasts))

    def __repr__(self) -> str:
        season = f", season {self.period}" if self.period else ""
        return f"trend({self.column}{season})"


@dataclass(frozen=True)
class Error(Signal):
    """A trend's error on the scale of its link, or the size of that."""

    trend: Trend
    is_size: bool

    def on(self, tape: Tape) -> Array:
        number = self.trend.number
        error = tape.now(number) - number.link(tape.now(self.trend))
        error[tape.present.position < self.trend.reach] = np.nan
        return np.asarray(np.abs(error) if self.is_size else error)


@dataclass(frozen=True, repr=False)
class Surprise(Feature):
    """A trend's error in the row before, and 0 if that is unknown."""

    trend: Trend

    @property
    def shown(self) -> History:
        return self.trend.shown

    def on(self, tape: Tape) -> Array:
        return zero_if_unknown(tape.earlier(Error(self.trend, False), 1))

    def __repr__(self) -> str:
        return f"surprise({self.trend.column})"


@dataclass(frozen=True, repr=False)
class Spread(Feature):
    """The log of the running mean size of a trend's errors, in units of their `typical` size.

    The typical size always counts as so many `prior_rows`, which draws a path's spread back to it.
    """

    trend: Trend
    half_life: float
    typical: float
    prior_rows: float

    @property
    def shown(self) -> History:
        return self.trend.shown

    def on(self, tape: Tape) -> Array:
        total, weight = running_sums(tape, Error(self.trend, True), self.half_life)
        mean = (total / self.typical + self.prior_rows) / (weight + self.prior_rows)
        return np.asarray(np.log(mean))

    def __repr__(self) -> str:
        return f"spread({self.trend.column}, {self.half_life:g})"
