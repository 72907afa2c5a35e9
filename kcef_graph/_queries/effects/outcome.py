"""The number that an outcome's column stands for, as observed and as its node predicts it."""

from collections.abc import Hashable
from typing import NamedTuple, cast

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.names import listing
from kcef_graph._data.schema import Column
from kcef_graph._laws.protocol import Batch

_MOSTLY_ZERO = 0.8


class Outcome(NamedTuple):
    """The column itself, or `numbers` for each of its levels.

    Attributes:
        span: The least and the greatest number observed.
        horizon: If the number is whether the column passed a value, the code of that.
        per: The name of the exposure, if the number is a rate.
    """

    column: Column
    numbers: Array | None
    span: Array
    horizon: float | None = None
    per: Hashable = None

    @classmethod
    def passing(cls, column: Column, horizon: Hashable) -> "Outcome":
        if column.levels:
            raise DataError(
                f"The outcome {column.name!r} has the levels {listing(column.levels)}, and so no "
                "horizon. Choose one with level=, or declare the column kg.Integer()."
            )
        if isinstance(horizon, str) and not column.clock and cells.number(horizon) is None:
            raise DataError(f"horizon= must be a number, in the units of {column.name!r}.")
        codes = column.encode_setting(horizon)
        if len(codes) != 1 or np.isnan(codes[0]):
            raise DataError(f"horizon= must be one value of {column.name!r}, not {horizon!r}.")
        return cls(column, None, np.array([0.0, 1.0]), float(codes[0]))

    @classmethod
    def of(cls, column: Column, codes: Array, level: Hashable | None) -> "Outcome":
        count = len(column.levels)
        numbers = np.arange(count, dtype=float)
        if level is not None:
            numbers = 1.0 * (numbers == column.encode(level, strict=True))
        elif all(isinstance(value, int | float) for value in column.levels):
            numbers = np.array(column.levels, dtype=float)
        elif count > 2:
            raise DataError(
                f"The outcome {column.name!r} has the levels {listing(column.levels)}, and no "
                "mean. Choose one with level=, for the effect on its probability."
            )
        observed = numbers if count else codes
        span = np.array([np.nanmin(observed), np.nanmax(observed)])
        if span[0] == span[1]:
            raise DataError(
                f"The outcome {column.name!r} has one value only, so no effect can be seen. Gather "
                "rows in which it differs."
            )
        return cls(column, numbers if count else None, span)

    @property
    def is_binary(self) -> bool:
        is_flag = self.numbers is not None and set(self.numbers) == {0, 1}
        return self.horizon is not None or (is_flag and self.per is None)

    def describe(self, q: float | None) -> str:
        name = self.column.name
        if q is not None:
            return f"the {q:g} quantile of {name}"
        if self.horizon is not None:
            return f"the probability that {name} exceeds {self.column.show(self.horizon)}"
        if self.per is not None:
            return f"the rate of {name} per unit of {self.per}"
        if not self.is_binary:
            return f"the mean of {name}"
        label = self.column.levels[np.argmax(cast(Array, self.numbers))]
        return f"the probability that {name} is {label!r}"

    def event(self, codes: Array) -> float | None:
        """If the outcome is 0 or else an event, the size of one: the ratio of its two moments."""
        if self.is_binary:
            return 1.0
        y = self.observed(codes[~np.isnan(codes)])
        is_rare = self.span[0] == 0 and np.mean(y == 0) >= _MOSTLY_ZERO
        return float(y @ y / y.sum()) if is_rare else None

    def observed(self, codes: Array) -> Array:
        if self.horizon is not None:
            return 1.0 * (codes > self.horizon)
        return codes if self.numbers is None else self.numbers[codes.astype(np.intp)]

    def _chances(self, batch: Batch) -> Array:
        rows = np.arange(batch.size)
        levels = np.arange(len(cast(Array, self.numbers)), dtype=float)
        return np.exp([batch.logpdf(np.full(batch.size, code), rows) for code in levels])

    def mean(self, batch: Batch) -> Array:
        if self.horizon is not None:
            return 1 - self.cdf(batch, self.horizon)
        if self.numbers is not None:
            return np.asarray(self.numbers @ self._chances(batch))
        return np.asarray(np.clip(batch.moments()[0], *self.span))

    def cdf(self, batch: Batch, value: float) -> Array:
        if self.numbers is not None:
            return np.asarray((self.numbers <= value) @ self._chances(batch))
        return batch.cdf(np.full(batch.size, value), np.arange(batch.size))

    def quantile(self, batch: Batch, q: float) -> Array:
        return self.observed(batch.quantile(np.full(batch.size, q), np.arange(batch.size)))
