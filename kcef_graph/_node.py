"""A fitted node: its columns, its parents and its law."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._distribution import Distribution
from kcef_graph._errors import DataError, ExtrapolationWarning, warn
from kcef_graph._laws.protocol import Batch, Law
from kcef_graph._table.frames import as_frame
from kcef_graph._table.kinds import Categorical
from kcef_graph._table.names import listing, locate
from kcef_graph._table.schema import Column, Schema
from kcef_graph._types import Array

_RANGE_MARGIN = 0.25
_NAMED = 5


def design_groups(parents: Schema) -> tuple[Array, Array]:
    """The parent behind each design column, and whether that column marks a level."""
    marks = np.array([isinstance(column.kind, Categorical) for column in parents.columns], bool)
    widths = [len(column.levels) or 1 for column in parents.columns]
    groups = np.repeat(np.arange(len(widths)), widths)
    return groups, marks[groups]


def design_matrix(parents: Schema, codes: Array) -> Array:
    """Numeric parents as they are, and one indicator for each level of the others."""
    groups, marks = design_groups(parents)
    if not marks.any():
        return codes
    level = np.arange(len(groups)) - np.searchsorted(groups, groups)
    return np.where(marks, codes[:, groups] == level, codes[:, groups])


def outside(ranges: Array, codes: Array, margin: float = _RANGE_MARGIN) -> Array:
    """Whether each cell lies beyond its column's training range by `margin` times that range."""
    slack = margin * (ranges[1] - ranges[0])
    return np.asarray((codes < ranges[0] - slack) | (codes > ranges[1] + slack))


def warn_outside(
    columns: Schema, ranges: Array, codes: Array, margin: float = _RANGE_MARGIN
) -> None:
    """Warn once, naming each numeric column that has values outside its training range."""
    far = outside(ranges, codes, margin)
    found = [
        f"{column.name!r} was trained on {low:.4g} to {high:.4g} but reaches "
        f"{codes[rows, k][np.argmax(np.abs(codes[rows, k] - low))]:.4g} "
        f"({rows.sum():,} of {len(rows):,} rows)"
        for k, (column, low, high, rows) in enumerate(
            zip(columns.columns, *ranges, far.T, strict=True)
        )
        if rows.any() and not isinstance(column.kind, Categorical)
    ]
    if found:
        found[_NAMED:] = [f"and so do {len(found) - _NAMED} more"] * (len(found) > _NAMED)
        warn(f"{'; '.join(found)}. The model is extrapolating there.", ExtrapolationWarning)


@dataclass(frozen=True)
class Report:
    """What a node's fit used and chose."""

    rows: int
    missing: int
    gain: float
    settings: str
    bandwidths: tuple[float, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One fitted conditional distribution, as from `model[name]` or `kg.fit_conditional`."""

    name: Hashable
    _columns: Schema
    _parents: Schema
    _ranges: Array
    _law: Law
    _report: Report

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The columns that the node models: one, unless it is vector-valued."""
        return self._columns.names

    @property
    def parents(self) -> tuple[Hashable, ...]:
        """The parent columns, in the order in which `given` reads an array."""
        return self._parents.names

    def given(self, parents: Any = None) -> Distribution:
        """The node's distribution at each row of `parents`.

        Args:
            parents: A table with the parent columns, in which scalars broadcast, or an array of
                them in the order of `self.parents`. A root needs nothing.
        """
        codes = self._encode_parents(parents)
        for column, values in zip(self._parents.columns, codes.T, strict=True):
            if np.isnan(values).any():
                raise DataError(
                    f"Parent {column.name!r} is missing in row {np.argmax(np.isnan(values))}. "
                    "Fill it, for example with model.impute, or drop the row."
                )
        warn_outside(self._parents, self._ranges, codes)
        parts = parents.values() if isinstance(parents, Mapping) else [parents]
        indexes = (p.index for p in parts if isinstance(p, pd.Series | pd.DataFrame))
        return Distribution(self.name, self._columns, self._batch, codes, next(indexes, None))

    def _encode_parents(self, parents: Any) -> Array:
        count = len(self.parents)
        if parents is None or (isinstance(parents, Mapping) and not parents):
            if count:
                raise DataError(f"Node {self.name!r} needs its parents: {listing(self.parents)}.")
            return np.empty((1, 0))
        if isinstance(parents, pd.Series) and len(locate(self.parents, parents.index)) == count:
            parents = parents.to_dict() if parents.name not in self.parents else parents
        if not (np.isscalar(parents) or isinstance(parents, np.ndarray | list | tuple)):
            return self._parents.encode(parents)
        if getattr(getattr(parents, "dtype", None), "names", None):
            return self._parents.encode(parents)
        array = np.asarray(parents, dtype=None if isinstance(parents, np.ndarray) else object)
        array = array.reshape(-1, 1) if array.ndim < 2 and count == 1 else np.atleast_2d(array)
        if array.ndim == 2 and array.shape[1] == count:
            codes = [c.encode(v) for c, v in zip(self._parents.columns, array.T, strict=True)]
            return np.array(codes).reshape(count, len(array)).T
        if array.ndim == 2 and all(isinstance(name, int) for name in self.parents):
            return self._parents.encode(as_frame(array))
        raise DataError(
            f"Node {self.name!r} has {count} parents ({listing(self.parents)}), but the array has "
            f"shape {array.shape}. Pass one column per parent, or a table with their names."
        )

    def _batch(self, codes: Array) -> Batch:
        return self._law.given(design_matrix(self._parents, codes))

    @property
    def _column(self) -> Column:
        return self._columns.columns[0]

    def __repr__(self) -> str:
        kind = self._column.describe() if len(self.columns) == 1 else f"{len(self.columns)} columns"
        given = f" | {', '.join(map(str, self.parents))}" if self.parents else ""
        return f"<Node {self.name}{given}: {kind}, {self._report.rows:,} rows>"
