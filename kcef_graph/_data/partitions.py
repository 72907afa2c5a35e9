"""Recognising and importing Dask."""

import sys
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.parallel import blocks, streams


def is_partitioned(data: object) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(data, frames.DataFrame)


def dask() -> Any:
    try:
        import dask.dataframe
    except ImportError as error:
        raise ImportError(
            'This needs Dask. Install the extra: pip install ".[dask]" in the kcef-graph checkout.'
        ) from error
    return dask


def once(value: object) -> Any:
    """A value that is sent to each worker once, and in which Dask looks for no tasks."""
    return dask().delayed(value, traverse=False)


def map_rows(function: Callable[[pd.DataFrame], Any], table: Any) -> Any:
    """A lazy Dask frame or series of `function`, which keeps each partition's index."""
    return table.map_partitions(partial(function), meta=function(table._meta))


def _draw(function: Callable[..., pd.DataFrame], rows: slice, rng: np.random.Generator) -> Any:
    # A task may run twice, as after a worker is lost, and must then start from the same state.
    fresh = deepcopy(rng)
    return function(rows.stop - rows.start, rng=fresh).set_axis(range(rows.start, rows.stop))


def generate(
    function: Callable[..., pd.DataFrame], size: int, partition_rows: int, rng: np.random.Generator
) -> Any:
    """A lazy Dask frame of `size` rows, from calls to `function(rows, rng=)`."""
    parts, task = list(blocks(size, partition_rows)), once(partial(_draw, function))
    delayed = [task(part, own) for part, own in zip(parts, streams(rng, len(parts)), strict=True)]
    divisions = [*(part.start for part in parts), max(size - 1, 0)]
    meta = function(0, rng=rng)
    return dask().dataframe.from_delayed(delayed, meta, divisions, verify_meta=False)
