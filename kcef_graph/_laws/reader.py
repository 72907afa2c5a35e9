"""An edge of the graph: how a child gets one parent's values, and hands their gradient back."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.names import listing
from kcef_graph._data.schema import UNSEEN, Column


def translated(codes: Array, source: Column, target: Column) -> Array:
    """The codes that `target` has for the same values, and NaN where it has none."""
    if source.shares_codes(target):
        return codes
    if source.clock and target.clock:
        return target.clock.encode(source.decode(codes), source.name)
    if source.clock or target.clock:
        raise DataError(
            f"Column {source.name!r} holds times for one node and not for another. "
            "Fit both to the same kind of column."
        )
    takes_numbers = target.is_spaced or not target.levels
    if source.levels and not source.is_spaced:
        table = np.array([*map(cells.number, source.levels)], dtype=float)
        table = target.codes_of(table) if takes_numbers else _label_codes(target, source.levels)
        return np.asarray(
            np.append(table, np.nan)[np.nan_to_num(codes, nan=UNSEEN).astype(np.intp)]
        )
    numbers = source.numbers(codes)
    return target.codes_of(numbers) if takes_numbers else _label_codes(target, numbers)


def _label_codes(column: Column, values: object) -> Array:
    codes = column.level_codes(
        pd.Series(values, dtype=object if isinstance(values, tuple) else None)
    )
    return np.where(codes == UNSEEN, np.nan, codes)


@dataclass(frozen=True, eq=False)
class Reader:
    """The model keeps the parent at `position` as `offered`, and `child` was made for `expected`.

    The two differ where a node comes from another model, or its parent has been replaced.
    """

    child: Hashable
    position: int
    offered: Column
    expected: Column

    @cached_property
    def is_plain(self) -> bool:
        return self.offered.shares_codes(self.expected)

    def read(self, codes: Array) -> Array:
        """The child's codes. A value that the model allows and the child never saw is refused."""
        if self.is_plain:
            return codes
        found = translated(codes, self.offered, self.expected)
        unknown = np.isnan(found) & ~np.isnan(codes)
        if (refused := unknown & ~self.offered.excludes(codes)).any():
            raise self._refusal(codes[refused][:1])
        return np.where(unknown, UNSEEN, found)

    def scatter(self, codes: Array, gradient: Array) -> Array:
        """The gradient in the model's codes, from that in the child's."""
        if self.is_plain:
            return gradient
        step = 1e-6 * (1 + np.abs(codes))
        ends = [translated(codes + side * step, self.offered, self.expected) for side in (-1, 1)]
        return np.asarray(gradient * np.nan_to_num((ends[1] - ends[0]) / (2 * step)))

    def require_levels(self) -> None:
        """Refuse now what `read` would refuse later."""
        self.read(np.arange(len(self.offered.levels), dtype=float))

    def in_model_codes(self, ranges: Array) -> Array:
        """The child's training range. It is NaN if the model's codes have no order."""
        if self.offered.levels and not (self.offered.is_spaced or self.is_plain):
            return np.full(2, np.nan)
        return np.sort(translated(ranges, self.expected, self.offered))

    def _refusal(self, codes: Array) -> DataError:
        offered, expected = self.offered, self.expected
        known = f"the levels {listing(expected.levels)}" if expected.levels else "numbers"
        remedy = "Make the two agree, or fit the node on rows that have it"
        if not offered.levels:
            remedy += f", or with columns={{{offered.name!r}: kg.Continuous()}}"
        return DataError(
            f"Node {self.child!r} was fitted with {known} for its parent {offered.name!r}, "
            f"which here can be {cells.plain(offered.decode(codes)[0])!r}. {remedy}."
        )
