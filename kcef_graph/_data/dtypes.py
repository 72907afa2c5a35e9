"""Recording a pandas dtype as text, and casting back to it without losing a value."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kcef_graph._common.types import Array
from kcef_graph._data.zones import zone_name


def dtype_name(dtype: Any) -> str:
    """Name a dtype so that pandas can build it again."""
    if isinstance(dtype, pd.SparseDtype):
        return str(dtype.subtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return f"datetime64[{dtype.unit}, {zone_name(dtype.tz)}]"
    # This dtype prints as "string[pyarrow]", which names another.
    if isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype == pa.string():
        return "utf8[pyarrow]"
    if isinstance(dtype, pd.StringDtype) and dtype.name == "string":
        return f"string[{dtype.storage}]"
    try:
        pd.api.types.pandas_dtype(str(dtype))
    except (TypeError, NotImplementedError):
        return "object"
    return str(dtype)


def is_numeric(dtype: str) -> bool:
    return bool(pd.api.types.pandas_dtype(dtype).kind in "iuf")


def storage(dtype: str) -> np.dtype[Any]:
    """Give the NumPy type in which a numeric dtype keeps its values."""
    built = pd.api.types.pandas_dtype(dtype)
    result: np.dtype[Any] = getattr(built, "numpy_dtype", built)
    return result


def cast_numbers(values: Array, dtype: str) -> pd.Series:
    """Cast to `dtype`, or to a wider one if that would wrap, truncate or overflow a value."""
    missing = np.isnan(values)
    if not _holds(storage(dtype), values[~missing]):
        whole = storage(dtype).kind != "f" and _holds(np.dtype(np.int64), values[~missing])
        dtype = ("Int64" if dtype[0].isupper() else "int64") if whole else "float64"
    return pd.Series(values, copy=True).astype(_nullable(dtype) if missing.any() else dtype)


def take_labels(labels: tuple[Any, ...], positions: Array, dtype: str) -> pd.Series:
    """Pick labels by position, where -1 is a missing cell."""
    if (positions < 0).any():
        dtype = _nullable(dtype)
    choices = pd.Series(list(labels), dtype=object).astype(dtype)
    taken = choices.array.take(positions, allow_fill=True)
    return pd.Series(taken, dtype=choices.dtype)


def _holds(dtype: np.dtype[Any], values: Array) -> bool:
    if values.size == 0:
        return True
    if dtype.kind == "f":
        return bool(np.abs(values).max() <= float(np.finfo(dtype).max))
    limits = np.iinfo(dtype)
    inside = limits.min <= float(values.min()) and float(values.max()) <= limits.max
    return inside and bool((values == np.rint(values)).all())


def _nullable(dtype: str) -> str:
    if dtype == "bool":
        return "boolean"
    if dtype.startswith(("int", "uint")) and "[" not in dtype:
        return dtype.replace("uint", "UInt").replace("int", "Int")
    return dtype
