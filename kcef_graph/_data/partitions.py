"""Recognising Dask frames, joining their partitions, and making new ones."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from functools import partial, reduce
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import blocks, streams

_TRIAL_ROWS = 100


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


def _all_categories(name: Hashable, dtypes: Sequence[pd.CategoricalDtype]) -> pd.CategoricalDtype:
    lists = [dtype.categories for dtype in dtypes if len(dtype.categories)]
    if all(lists[0].equals(other) for other in lists[1:]):
        return pd.CategoricalDtype(lists[0], dtypes[0].ordered) if lists else dtypes[0]
    union = reduce(pd.Index.union, lists)
    if not dtypes[0].ordered:
        return pd.CategoricalDtype(union)
    below = nx.DiGraph()
    for categories in lists:
        nx.add_path(below, union.get_indexer(categories))
    order = nx.dag_longest_path(below) if nx.is_directed_acyclic_graph(below) else []
    if len(order) == len(union):
        return pd.CategoricalDtype(union[order], ordered=True)
    raise DataError(
        f"The partitions do not settle the order of the categories of {name!r}. State it, as in "
        f"table[{name!r}] = table[{name!r}].cat.set_categories([...], ordered=True)."
    )


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Partitions as one frame. `pd.concat` alone drops categories that differ between them."""
    common = {}
    for name in frames[0].columns:
        dtypes = [frame[name].dtype for frame in frames]
        if all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
            common[name] = _all_categories(name, dtypes)
    whole = pd.concat([frame.astype(common) for frame in frames])
    for position, (_, column) in enumerate(whole.items()):
        # Dask turns every column of objects into text, and booleans with gaps are objects.
        is_text = isinstance(column.dtype, pd.StringDtype)
        if is_text and column.dropna().isin(["True", "False"]).all():
            truth = (column == "True").astype("boolean").mask(column.isna())
            whole.isetitem(position, truth)
    return whole


def _plain_dtype(objects: pd.Series) -> Any:
    is_text = pd.api.types.infer_dtype(objects) == "string"
    return "string[pyarrow]" if is_text else objects.infer_objects().dtype


def _draw(
    function: Callable[..., pd.DataFrame],
    dtypes: Mapping[Hashable, Any],
    rows: slice,
    rng: np.random.Generator,
) -> pd.DataFrame:
    # A task may run twice, as after a worker is lost, and must then start from the same state.
    frame = function(rows.stop - rows.start, rng=deepcopy(rng))
    for name, dtype in dtypes.items():
        if len(frame) and _plain_dtype(frame[name]) != dtype:
            raise DataError(
                f"The levels of {name!r} are of several types, which Dask cannot hold in one "
                "column. Convert them to one type and fit again, or use model.sample."
            )
    return frame.astype(dtypes).set_axis(range(rows.start, rows.stop))


def generate(
    function: Callable[..., pd.DataFrame], size: int, partition_rows: int, rng: np.random.Generator
) -> Any:
    """A lazy Dask frame of `size` rows, from calls to `function(rows, rng=)`.

    Dask takes every column of objects for text, so each gets the dtype that trial rows show.
    """
    parts = list(blocks(size, partition_rows))
    tasks, meta = list(zip(parts, streams(rng, len(parts)), strict=True)), function(0, rng=rng)
    objects = [name for name, column in meta.items() if column.dtype == object]
    trial = function(_TRIAL_ROWS, rng=rng) if objects else meta
    found = {name: _plain_dtype(trial[name]) for name in objects}
    dtypes = {name: dtype for name, dtype in found.items() if dtype != np.dtype(object)}
    draw = once(partial(_draw, function, dtypes))
    divisions = [*(part.start for part in parts), max(size - 1, 0)]
    with dask().config.set({"dataframe.convert-string": False}):
        return dask().dataframe.from_delayed(
            [draw(*task) for task in tasks], meta.astype(dtypes), divisions, verify_meta=False
        )
