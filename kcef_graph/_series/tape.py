"""Where a signal reads a row and the rows before it.

A signal is defined once. `Recording` evaluates it at every row of a table, and `Playback` at one
row of many paths, step by step. Neither offers a later row, so no signal can read the future.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema

_NEGLIGIBLE = 1e-17


class Signal(ABC):
    """A number for each row, which is NaN where it is unknown."""

    @abstractmethod
    def on(self, tape: "Tape") -> Array: ...


@dataclass(frozen=True)
class Total(Signal):
    """T(t) = term(t) + decay · T(t - period), to which an unknown term adds nothing."""

    term: Signal
    decay: float
    period: int

    def on(self, tape: "Tape") -> Array:
        return tape.accumulated(self)


class Present(NamedTuple):
    """Rows by themselves.

    Attributes:
        position: How many steps or visits of its group come before each.
        tick: Its time.
        elapsed: The ticks since the row before.
    """

    codes: Array
    position: Array
    tick: Array
    elapsed: Array

    def take(self, rows: Array | slice) -> "Present":
        return Present(*(own[rows] for own in self))


def zero_if_unknown(values: Array) -> Array:
    return np.where(np.isnan(values), 0.0, values)


class Tape(ABC):
    def __init__(self, schema: Schema, present: Present) -> None:
        self.schema = schema
        self.present = present
        self._values: dict[Signal, Array] = {}

    def codes(self, name: Hashable) -> Array:
        return self.present.codes[:, self.schema.names.index(name)]

    def now(self, signal: Signal) -> Array:
        values = self._values.get(signal)
        if values is None:
            values = self._values[signal] = signal.on(self)
        return values

    @abstractmethod
    def earlier(self, signal: Signal, steps: int) -> Array:
        """NaN where that lies before the group's first row."""

    @abstractmethod
    def accumulated(self, total: Total) -> Array: ...


class Recording(Tape):
    """Whole groups, one after another, each in the order of time.

    Attributes:
        reaches: How far back each signal has been read.
    """

    def __init__(self, schema: Schema, present: Present) -> None:
        super().__init__(schema, present)
        self.reaches: dict[Signal, int] = {}

    def _shifted(self, values: Array, steps: int, before: float) -> Array:
        shifted = np.full(len(values), before)
        shifted[steps:] = values[: max(len(values) - steps, 0)]
        shifted[self.present.position < steps] = before
        return shifted

    def earlier(self, signal: Signal, steps: int) -> Array:
        self.reaches[signal] = max(steps, self.reaches.get(signal, 0))
        return self._shifted(self.now(signal), steps, np.nan)

    def accumulated(self, total: Total) -> Array:
        """Each pass doubles the number of terms in every row's sum (Hillis and Steele, 1986)."""
        self.reaches[total] = max(total.period, self.reaches.get(total, 0))
        sums = zero_if_unknown(self.now(total.term))
        steps = total.period
        decay = total.decay
        longest = self.present.position.max(initial=0)
        while steps <= longest and decay > _NEGLIGIBLE:
            sums += decay * self._shifted(sums, steps, 0.0)
            steps *= 2
            decay *= decay
        return sums


class Playback(Tape):
    """Paths that set out from some rows of a recording, which has already read their signals."""

    def __init__(self, recording: Recording, rows: Array) -> None:
        super().__init__(recording.schema, recording.present.take(rows))
        position = self.present.position
        self._past: dict[Signal, deque[Array]] = {}
        for signal, reach in recording.reaches.items():
            values = recording.now(signal)
            past = (
                np.where(position < steps, np.nan, values[np.maximum(rows - steps, 0)])
                for steps in range(1, reach + 1)
            )
            self._past[signal] = deque(past, maxlen=reach)

    def earlier(self, signal: Signal, steps: int) -> Array:
        return self._past[signal][steps - 1]

    def accumulated(self, total: Total) -> Array:
        before = zero_if_unknown(self.earlier(total, total.period))
        return np.asarray(zero_if_unknown(self.now(total.term)) + total.decay * before)

    def advance(self) -> None:
        """Make the present row, whose codes are now complete, the one before."""
        latest = [self.now(signal) for signal in self._past]
        for past, values in zip(self._past.values(), latest, strict=True):
            past.appendleft(values)
        self._values = {}

    def keep(self, paths: Array | slice) -> None:
        """Go on with these paths only, which may repeat."""
        for signal, past in self._past.items():
            self._past[signal] = deque((values[paths] for values in past), maxlen=past.maxlen)
