"""A node at parent rows that a host supplies, which are often many and repeated."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._data.schema import Column
from kcef_graph._laws.network import BLOCK_ROWS
from kcef_graph._model.node import Node, factor_of
from kcef_graph._sampling.samplers import EDGE


def encode_parent(column: Column, values: Any) -> Array:
    """Codes for one parent. As in an intervention, a number need not be one that it could take."""
    free = column if isinstance(column.kind, Categorical) else replace(column, kind=Continuous())
    codes = free.encode(values, strict=True)
    if np.isnan(codes).any():
        raise DataError(
            f"Parent {column.name!r} is missing in row {np.argmax(np.isnan(codes))}. "
            "Fill it, for example with model.impute, or drop the row."
        )
    return codes


def at_rows(
    node: Node, parents: Array, values: Array, method: Callable[[Any, Array, Array], Array]
) -> Array:
    """`method(batch, values, rows)` for each row, normalising each distinct parent row once."""
    order = np.lexsort(parents.T) if parents.shape[1] else np.arange(len(parents))
    parts = []
    for block in blocks(len(order), BLOCK_ROWS):
        chosen = order[block]
        rows = parents[chosen]
        first = np.ones(len(rows), dtype=bool)
        first[1:] = (rows[1:] != rows[:-1]).any(axis=1)
        parts.append(
            method(factor_of(node).batch(rows[first]), values[chosen], np.cumsum(first) - 1)
        )
    return np.concatenate(parts)[np.argsort(order)]


def quantiles(node: Node, parents: Array, q: Array) -> Array:
    """A scalar node's codes at these ranks."""
    inner = np.clip(q, EDGE, 1 - EDGE)
    return at_rows(node, parents, inner, lambda batch, some, rows: batch.ppf(some, rows))
