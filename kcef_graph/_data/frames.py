"""Accepting every form of table as a pandas frame."""

import os
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._data.files.reading import Reading
from kcef_graph._data.names import listing

T = TypeVar("T")


def as_frame(data: Any, reading: Reading | None = None) -> pd.DataFrame:
    """View a frame, Series, mapping of columns, array or file as a pandas frame.

    The result may share memory with `data`, so callers must not write to it.
    """
    if isinstance(data, str | os.PathLike):
        from kcef_graph._data.files.tables import read_table

        data = read_table(data, reading)
    frame = _convert(data)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise DataError(
            f"The table has duplicate column names: {listing(repeated)}. Rename or drop the copies."
        )
    return frame


def as_series(values: Any, name: Hashable) -> pd.Series:
    """View a scalar or a one-dimensional sequence as a Series."""
    if isinstance(values, pd.Series):
        return values
    if hasattr(values, "to_pandas") and not _is_scalar(values):
        values = values.to_pandas()
    if _is_scalar(values):
        values = [values.item() if getattr(values, "ndim", None) == 0 else values]
    if getattr(values, "ndim", 1) != 1 or isinstance(values, Mapping | set | frozenset):
        found = getattr(values, "shape", f"a {type(values).__name__}")
        raise DataError(f"Column {name!r} must be a scalar or a flat sequence, not {found}.")
    return pd.Series(values, copy=False)


def aligned(values: T, index: pd.Index, what: str) -> T:
    """A Series or frame in the order of `index`, by its own labels. Other values pass unchanged.

    Labels that do not cover the index cannot pair the rows, so these go by position.
    """
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(index):
        return values
    if values.index.is_unique and (found := values.index.get_indexer(index)).min(initial=0) >= 0:
        return cast(T, values.take(found))
    numbered = any(labels.equals(pd.RangeIndex(len(labels))) for labels in (values.index, index))
    if len(values) == len(index) > 1 and not numbered:
        warn(
            f"The index of {what} does not match the table's, so rows are paired by position. "
            "Give it the table's index, or pass its .to_numpy() if that is what you mean.",
            DataWarning,
        )
    return cast(T, values)


def from_columns(columns: Mapping[Hashable, pd.Series], index: Any) -> pd.DataFrame:
    """Join columns that share `index`, without turning tuple names into a MultiIndex."""
    frame = pd.DataFrame(dict(enumerate(columns.values())), index=index, copy=False)
    mixed = len({type(name) for name in columns}) > 1
    frame.columns = pd.Index(list(columns), dtype=object if mixed else None, tupleize_cols=False)
    return frame


def _convert(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return from_columns({0 if data.name is None else data.name: data}, data.index)
    if isinstance(data, Mapping):
        return _from_mapping(data)
    # Polars and Arrow, lazy Polars, and Dask: found by method, so that none is imported.
    for method in ("to_pandas", "collect", "compute"):
        if hasattr(type(data), method):
            return _convert(getattr(data, method)())
    if isinstance(data, list | tuple | range):
        return _from_rows(list(data))
    if hasattr(data, "__array__"):
        return _from_array(np.asanyarray(data))
    raise DataError(
        f"A {type(data).__name__} is not a table. "
        "Pass a data frame, a mapping of columns, a 2-D array or a file path."
    )


def _is_scalar(value: Any) -> bool:
    return not pd.api.types.is_list_like(value)


def _from_mapping(data: Mapping[Hashable, Any]) -> pd.DataFrame:
    columns = {name: as_series(values, name) for name, values in data.items()}
    lengths = {name: len(columns[name]) for name in data if not _is_scalar(data[name])}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise DataError(f"The columns differ in length: {found}. Give each one value per row.")
    index = _shared_index(data, max(lengths.values(), default=1))
    for name, series in columns.items():
        if isinstance(data[name], pd.Series):
            series = aligned(series, index, f"column {name!r}")
        full = series if name in lengths else series.repeat(len(index))
        columns[name] = full.set_axis(index)
    return from_columns(columns, index)


def _shared_index(data: Mapping[Hashable, Any], rows: int) -> pd.Index:
    labelled = [(name, v.index) for name, v in data.items() if isinstance(v, pd.Series)]
    for name, index in labelled[1:]:
        permuted = index.is_unique and labelled[0][1].isin(index).all()
        if not (permuted or index.equals(labelled[0][1])):
            raise DataError(
                f"Columns {labelled[0][0]!r} and {name!r} have different indexes, so their rows "
                "cannot be paired. Align them, or pass their .to_numpy() values."
            )
    return labelled[0][1] if labelled else pd.RangeIndex(rows)


def _from_rows(rows: list[Any]) -> pd.DataFrame:
    if all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return _from_mapping({name: [row.get(name) for row in rows] for name in names})
    if all(map(_is_scalar, rows)):
        return _from_mapping({0: rows})
    for position, row in enumerate(rows):
        if _is_scalar(row) or len(row) != len(rows[0]):
            raise DataError(
                f"The rows differ in length, first at row {position}. "
                "Give each row one value per column."
            )
    return _from_mapping(dict(enumerate(map(list, zip(*rows, strict=True)))))


def _from_array(array: Any) -> pd.DataFrame:
    if array.dtype.names:
        return _from_mapping({name: array[name] for name in array.dtype.names})
    if array.ndim > 2:
        raise DataError(f"An array of shape {array.shape} is not a table. Make it (rows, columns).")
    return pd.DataFrame(array if array.ndim == 2 else array.reshape(-1, 1), copy=False)
