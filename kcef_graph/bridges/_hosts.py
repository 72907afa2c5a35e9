"""What bridges share: finding the host, and reading its values of a node's parents."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._data.schema import Column
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.protocol import EDGE
from kcef_graph._model.node import require_present


def encode_parent(column: Column, values: Any) -> Array:
    """Codes for one parent. As in an intervention, a number need not be one that it could take."""
    free = column if isinstance(column.kind, Categorical) else replace(column, kind=Continuous())
    codes = free.encode(values, strict=True)
    require_present(column, codes)
    return codes


def at_rows(
    factor: Factor, parents: Array, values: Array, method: Callable[[Any, Array, Array], Array]
) -> Array:
    """`method(batch, values, rows)`, with a row of parents for each value."""
    return method(factor.batch(parents), values, np.arange(len(values)))


def quantiles(factor: Factor, parents: Array, q: Array) -> Array:
    """A scalar node's codes at these ranks."""
    inner = np.clip(q, EDGE, 1 - EDGE)
    return at_rows(factor, parents, inner, lambda batch, some, rows: batch.quantile(some, rows))


@contextmanager
def importing(host: str) -> Iterator[None]:
    """Name the extra, which is called as the host is, when the host itself is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != host:
            raise
        raise ModuleNotFoundError(
            f"kcef_graph.bridges.{host} needs {host}. Install the extra kcef-graph[{host}]: "
            f'in a clone of the project, run pip install ".[{host}]"',
            name=host,
        ) from error
