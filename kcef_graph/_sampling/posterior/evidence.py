"""What is known about each cell: a value, a range or nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._laws.network import Network

_MOST_WHOLE_NUMBERS = 64


@dataclass(frozen=True, eq=False)
class Evidence:
    """Closed ranges of codes, of shape (rows, columns). An observed cell has equal ends.

    `among` holds, by column, the only codes allowed where those are not one run.
    """

    lower: Array
    upper: Array
    among: Mapping[int, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, matrix: Array) -> "Evidence":
        """The evidence of rows in which NaN is unknown."""
        missing = np.isnan(matrix)
        return cls(np.where(missing, -np.inf, matrix), np.where(missing, np.inf, matrix))

    def __len__(self) -> int:
        return len(self.lower)

    @property
    def observed(self) -> Array:
        return np.asarray(self.lower == self.upper)

    @property
    def informative(self) -> Array:
        return np.asarray(np.isfinite(self.lower) | np.isfinite(self.upper))

    @property
    def known(self) -> Array:
        """The observed codes, and NaN elsewhere."""
        return np.where(self.observed, self.lower, np.nan)

    def take(self, rows: Array | slice) -> "Evidence":
        return Evidence(self.lower[rows], self.upper[rows], self.among)


def latent_cells(network: Network, evidence: Evidence, wanted: Array | bool = False) -> Array:
    """The unobserved cells that matter: ranges, `wanted` columns, and ancestors of any of those or
    of an observed cell."""
    relevant = evidence.informative | wanted
    for own, inputs in zip(network.own[::-1], network.inputs[::-1], strict=True):
        rows = np.flatnonzero(relevant[:, own].any(axis=1))
        relevant[np.ix_(rows, np.r_[own, inputs])] = True
    return np.asarray(relevant & ~evidence.observed)


def few_values(network: Network, evidence: Evidence, position: int) -> Array | None:
    """Every code that a column may take, if those are few."""
    column = network.schema.columns[position]
    if position in evidence.among:
        return evidence.among[position]
    if column.levels:
        return np.arange(len(column.levels), dtype=float)
    if not isinstance(kind := column.kind, Integer):
        return None
    lower = -np.inf if kind.lower is None else kind.lower
    upper = np.inf if kind.upper is None else kind.upper
    if len(evidence) == 1:
        lower, upper = (
            max(lower, evidence.lower[0, position]),
            min(upper, evidence.upper[0, position]),
        )
    return np.arange(lower, upper + 1.0) if upper - lower < _MOST_WHOLE_NUMBERS else None
