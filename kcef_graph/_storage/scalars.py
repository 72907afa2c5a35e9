"""Numbers, names and labels as strict JSON. What JSON lacks becomes {tag: content}."""

import datetime as dt
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd

_NUMPY_TYPE = re.compile(r"[<|][biuf][1248]|<[Mm]8\[\w+\]")


class UnsupportedError(TypeError):
    """A value has no saved form."""

    def __init__(self, value: object) -> None:
        super().__init__(f"{value!r}, of type {type(value).__name__}")


class _Form(NamedTuple):
    """A type, with the maps to and from the simpler values that stand for one of its own."""

    kind: type
    split: Callable[[Any], tuple[Any, ...]]
    build: Callable[..., Any]


def numpy_type(code: str) -> np.dtype[Any]:
    """Only fixed-size, little-endian numbers and times, so never Python objects."""
    if not _NUMPY_TYPE.fullmatch(code):
        raise UnsupportedError(code)
    return np.dtype(code)


def _split_numpy(value: np.generic) -> tuple[str, Any]:
    dtype = numpy_type(value.dtype.newbyteorder("<").str)
    return dtype.str, (value.astype(np.int64) if dtype.kind in "Mm" else value).item()


def _build_numpy(code: str, item: Any) -> Any:
    return np.array(item, dtype=numpy_type(code))[()]


def _text(value: object) -> tuple[str]:
    return (str(value),)


_FORMS = {
    "float": _Form(float, _text, float),
    "bytes": _Form(bytes, lambda v: (v.hex(),), bytes.fromhex),
    "frozenset": _Form(frozenset, lambda v: (tuple(sorted(v, key=repr)),), frozenset),
    "decimal": _Form(Decimal, _text, Decimal),
    "uuid": _Form(UUID, _text, UUID),
    "date": _Form(dt.date, _text, dt.date.fromisoformat),
    "time": _Form(dt.time, _text, dt.time.fromisoformat),
    "datetime": _Form(dt.datetime, _text, dt.datetime.fromisoformat),
    "timedelta": _Form(dt.timedelta, lambda v: (v.days, v.seconds, v.microseconds), dt.timedelta),
    "pandas_timestamp": _Form(pd.Timestamp, _text, pd.Timestamp),
    "pandas_timedelta": _Form(pd.Timedelta, _text, pd.Timedelta),
    "pandas_period": _Form(pd.Period, lambda v: (str(v.start_time), v.freqstr), pd.Period),
    "pandas_interval": _Form(pd.Interval, lambda v: (v.left, v.right, v.closed), pd.Interval),
    "numpy_text": _Form(np.str_, _text, lambda text: np.str_(str(text))),
    "numpy": _Form(np.generic, _split_numpy, _build_numpy),
}
_TAGS = {form.kind: tag for tag, form in _FORMS.items()}


def encode(value: Any) -> Any:
    """Subclasses are refused, since they would come back as something else."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if isinstance(value, tuple):
        return [encode(part) for part in value]
    tag = _TAGS.get(kind, "numpy" if isinstance(value, np.generic) else None)
    if tag is None:
        raise UnsupportedError(value)
    return {tag: encode(_FORMS[tag].split(value))}


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(decode, data))
    if isinstance(data, dict):
        [(tag, parts)] = data.items()
        return _FORMS[tag].build(*decode(parts))
    return data
