"""What every estimator offers: tune once, then fit as often as the rows or their weights change."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit.rows import Rows
from kcef_graph._laws.protocol import ConditionalLaw


class Design(NamedTuple):
    """For each column of a design matrix: which bandwidth it shares, whether it marks a level, and
    the table's column behind it."""

    parent: Array
    indicator: Array
    column: Array

    @classmethod
    def of(cls, column: Array, indicator: Array) -> "Design":
        """The number and the indicators of numeric levels count as two parents."""
        apart = (np.diff(column, prepend=-1) == 0) & indicator & ~np.roll(indicator, 1)
        return cls(column + np.cumsum(apart), indicator, column)

    @property
    def width(self) -> int:
        return len(self.parent)

    @property
    def parents(self) -> int:
        return int(max(self.parent, default=-1)) + 1


@dataclass(frozen=True, eq=False)
class Settings:
    """All that tuning chose. Each estimator adds its own fields.

    Attributes:
        gain: Held-out nats a row over the simplest model.
        relevance: The inverse bandwidth of each design column.
    """

    gain: float
    description: str
    relevance: Array

    def for_draft(self) -> "Settings":
        """Those of a cheaper fit, whose only use is to complete rows for the next."""
        return self


class Estimator(Protocol):
    """`Rows` carry their own weights and folds, since a Dask frame has them only by partition."""

    def tune(self, rows: Rows, rng: np.random.Generator) -> Settings:
        """Make every choice that needs held-out rows or a search."""
        ...

    def fit(self, rows: Rows, settings: Any) -> ConditionalLaw:
        """The law of any rows with the same columns, at settings from this estimator's `tune`."""
        ...
