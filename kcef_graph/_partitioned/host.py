"""Recognising and importing Dask."""

import sys
from typing import Any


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
