"""Pairs of columns of which one never exceeds the other, as a start never follows its end."""

from collections.abc import Hashable
from itertools import permutations
from numbers import Real
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Column, Schema
from kcef_graph._synthesis.rules import LEAST_BREACHES

_LEAST_ROWS = 10
_SCREEN_ROWS = 30


def _dimension(column: Column) -> Hashable:
    """Equal for columns that can be compared, and None for labels."""
    if clock := column.clock:
        return clock.form if clock.form in ("time", "duration") else bool(clock.zone)
    return "number" if all(isinstance(level, Real) for level in column.levels) else None


def _amounts(column: Column, codes: Array) -> Array:
    if column.clock:
        return column.clock.instants(codes)
    if column.levels:
        levels = np.array([*column.levels, np.nan], dtype=float)
        return np.asarray(levels[np.nan_to_num(codes, nan=-1).astype(np.intp)])
    return codes


class Ordering(NamedTuple):
    """Positions of two columns."""

    lesser: int
    greater: int
    strict: bool

    @property
    def columns(self) -> tuple[int, ...]:
        return self.lesser, self.greater

    def broken(self, schema: Schema, matrix: Array) -> Array:
        """False where either value is still unknown."""
        low, high = (_amounts(schema.columns[k], matrix[:, k]) for k in self.columns)
        return np.asarray(low >= high if self.strict else low > high)


def find_orderings(schema: Schema, matrix: Array, positions: list[int]) -> list[Ordering]:
    dimensions = {k: d for k in positions if (d := _dimension(schema.columns[k])) is not None}
    amounts, found = {k: _amounts(schema.columns[k], matrix[:, k]) for k in dimensions}, []
    for j, k in permutations(amounts, 2):
        low, high = amounts[j], amounts[k]
        if dimensions[j] != dimensions[k] or (low[:_SCREEN_ROWS] > high[:_SCREEN_ROWS]).any():
            continue
        known = ~np.isnan(low + high)
        low, high = low[known], high[known]
        if len(low) >= _LEAST_ROWS and (low <= high).all():
            strict = bool((low < high).all())
            breaches = np.sort(high).searchsorted(low, "right" if strict else "left").mean()
            if breaches >= LEAST_BREACHES:
                found.append(Ordering(j, k, strict))
    return found
