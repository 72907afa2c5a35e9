"""What a fit is given, and what it returns."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.rows import Source
from kcef_graph._laws.component import UNBOUNDED, Bounds

L_co = TypeVar("L_co", covariant=True)

_TUNING_ROWS = 10_000
_HELD_OUT_ROWS = 300


def tuning_rows(count: int) -> int:
    """How many rows to tune on: a number that grows slowly with the table."""
    return int(_TUNING_ROWS * min(max(count / _TUNING_ROWS, 1.0) ** 0.25, 4.0))


@dataclass(frozen=True, eq=False)
class Task:
    """One node's training problem.

    Attributes:
        source: Rows of the design matrix followed by the response.
        groups: The parent column behind each design column.
        indicator: Whether each design column marks a level.
    """

    source: Source
    groups: Array
    indicator: Array
    estimator: KCEF
    bounds: Bounds = UNBOUNDED

    def split(self) -> tuple[Array, Source | None]:
        """The rows to tune on, and the others."""
        return self.source.split(tuning_rows(self.source.count))

    def uses(self, part: str) -> bool:
        return part not in self.estimator._without


@dataclass(frozen=True, eq=False)
class Fit(Generic[L_co]):
    """A law, its held-out gain in nats per row over the simplest model, and what was chosen."""

    law: L_co
    gain: float
    settings: str
    relevance: Array
    """The inverse bandwidth of each design column."""


class Folds(NamedTuple):
    """Held-out fifths of rows in random order: as many as give enough rows to choose by."""

    size: int
    parts: list[Array]

    @classmethod
    def of(cls, size: int) -> "Folds":
        fifths = np.array_split(np.arange(size), 5)
        return cls(size, fifths[: -(-5 * _HELD_OUT_ROWS // size)])

    @property
    def held(self) -> Array:
        return np.concatenate(self.parts)

    def others(self, part: Array) -> Array:
        return np.delete(np.arange(self.size), part)
