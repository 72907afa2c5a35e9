"""What no row of a table does, and so no synthetic row may."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema

LEAST_BREACHES = 3
"""A rule counts if this many rows would break it were its columns shuffled."""


class Rule(Protocol):
    @property
    def columns(self) -> tuple[int, ...]:
        """The positions of the columns that it reads."""

    def broken(self, schema: Schema, matrix: Array) -> Array:
        """For each row of codes; False where one of those cells is still unknown."""


def any_broken(rules: Sequence[Rule], schema: Schema, matrix: Array) -> Array:
    found = np.zeros(len(matrix), dtype=bool)
    for rule in rules:
        found |= rule.broken(schema, matrix)
    return found
