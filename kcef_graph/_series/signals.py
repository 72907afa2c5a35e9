"""What a node may read of earlier rows and of the calendar.

A feature is the name of a parent and its own recipe, so a saved network says how to compute it.
"""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.lags import History, Lag
from kcef_graph._data.observation import Observation
from kcef_graph._data.schema import Column, Schema
from kcef_graph._numerics.links import Link
from kcef_graph._series.tape import Signal, Tape, Total, zero_if_unknown


@dataclass(frozen=True)
class Code(Signal):
    column: Hashable

    def on(self, tape: Tape) -> Array:
        return tape.codes(self.column)


@dataclass(frozen=True)
class Number(Signal):
    """A column's number after a link; or, for a `level`, whether the column has it."""

    column: Hashable
    link: Link = field(default_factory=Link)
    level: Hashable = None

    def on(self, tape: Tape) -> Array:
        codes = tape.codes(self.column)
        column = tape.schema[self.column]
        if self.level is None:
            return self.link(column.numbers(codes))
        code = column.levels.index(self.level) if self.level in column.levels else np.nan
        return np.where(np.isnan(codes), np.nan, codes == code)


@dataclass(frozen=True)
class IsKnown(Signal):
    signal: Signal

    def on(self, tape: Tape) -> Array:
        return 1.0 - np.isnan(tape.now(self.signal))


def running_sums(tape: Tape, signal: Signal, half_life: float, period: int = 1) -> list[Array]:
    """The weighted sum of a signal's known values at earlier periods, and that of the weights.

    A weight halves in `half_life` periods, or never if that is 0.
    """
    decay = 0.5 ** (1 / half_life) if half_life else 1.0
    totals = (Total(term, decay, period) for term in (signal, IsKnown(signal)))
    return [zero_if_unknown(tape.earlier(total, period)) for total in totals]


def running_mean(tape: Tape, signal: Signal, half_life: float, period: int = 1) -> Array:
    total, weight = running_sums(tape, signal, half_life, period)
    return np.asarray(total / np.where(weight > 0, weight, np.nan))


class Feature(Signal):
    """A parent that is known before its row is."""

    @property
    def reach(self) -> int:
        """How many earlier rows it needs."""
        return 1

    @property
    @abstractmethod
    def shown(self) -> Hashable:
        """What stands for it in the model's graph."""


@dataclass(frozen=True, repr=False)
class Mean(Feature):
    """A column's running mean, or the running share of a `level`."""

    column: Hashable
    half_life: float
    level: Hashable = None

    @property
    def shown(self) -> History:
        return History(self.column)

    def on(self, tape: Tape) -> Array:
        return running_mean(tape, Number(self.column, level=self.level), self.half_life)

    def __repr__(self) -> str:
        what = self.column if self.level is None else f"{self.column}={self.level}"
        return f"mean({what}, {self.half_life:g})" if self.half_life else f"mean({what})"


@dataclass(frozen=True, repr=False)
class Moment(Feature):
    """The row's time."""

    time: Hashable

    @property
    def reach(self) -> int:
        return 0

    @property
    def shown(self) -> Hashable:
        return self.time

    def on(self, tape: Tape) -> Array:
        return tape.present.tick

    def __repr__(self) -> str:
        return str(self.time)


@dataclass(frozen=True, repr=False)
class Wave(Moment):
    """A sine or a cosine of the time, which repeats after `period` steps of `step` ticks."""

    step: float
    period: float
    is_sine: bool

    def on(self, tape: Tape) -> Array:
        angle = 2 * np.pi * (tape.present.tick / (self.step * self.period) % 1)
        return np.asarray(np.sin(angle) if self.is_sine else np.cos(angle))

    def __repr__(self) -> str:
        return f"{'sin' if self.is_sine else 'cos'}({self.time}, {self.period:.4g})"


@dataclass(frozen=True, repr=False)
class Elapsed(Moment):
    """The time since the visit before."""

    @property
    def reach(self) -> int:
        return 1

    def on(self, tape: Tape) -> Array:
        return tape.present.elapsed

    def __repr__(self) -> str:
        return f"elapsed({self.time})"


@dataclass(frozen=True, repr=False)
class Position(Moment):
    """How many rows of the group come before."""

    def on(self, tape: Tape) -> Array:
        return tape.present.position + 0.0

    def __repr__(self) -> str:
        return f"position({self.time})"


def is_feature(parent: Hashable) -> bool:
    return isinstance(parent, Lag | Feature)


def reach_of(parent: Hashable) -> int:
    if isinstance(parent, Lag):
        return parent.steps
    return parent.reach if isinstance(parent, Feature) else 0


def codes_of(parent: Hashable, tape: Tape) -> Array:
    """Of a lag, another feature, or a column of the row itself."""
    if isinstance(parent, Lag):
        return tape.earlier(Code(parent.column), parent.steps)
    return tape.now(parent) if isinstance(parent, Feature) else tape.codes(parent)


def column_for(parent: Hashable, schema: Schema) -> Column:
    """The kind of those codes."""
    if isinstance(parent, Feature):
        return Column(parent, Continuous(), "float64")
    own = schema[parent.column if isinstance(parent, Lag) else parent]
    return replace(own, name=parent, observation=Observation())


def numbers_of(parent: Hashable, tape: Tape) -> Array:
    return column_for(parent, tape.schema).numbers(codes_of(parent, tape))
