"""What is known about each cell: a value, a range or nothing."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array


class Evidence(NamedTuple):
    """Closed ranges of codes, of shape (rows, columns). An observed cell has equal ends.

    `among` holds, by column, the only codes allowed where those are not one run.
    """

    lower: Array
    upper: Array
    among: Mapping[int, Array] = MappingProxyType({})

    @classmethod
    def of(cls, matrix: Array) -> "Evidence":
        """The evidence of rows in which NaN is unknown."""
        missing = np.isnan(matrix)
        return cls(np.where(missing, -np.inf, matrix), np.where(missing, np.inf, matrix))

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
