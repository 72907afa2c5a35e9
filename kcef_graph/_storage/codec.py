"""A tree of dataclasses and arrays as a flat list of JSON records and one run of bytes.

A record refers to earlier ones by position, so there are no cycles, and the last is the root.
Equal records are written once.
"""

import hashlib
import json
import math
from dataclasses import fields
from typing import Any

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._storage import scalars, version_1, version_2
from kcef_graph._storage.records import RECORDS

_TAGS = {record.target: tag for tag, record in RECORDS.items()}
_READERS = (version_1.translate, version_2.translate)
"""For each earlier version, the function that turns its records into those of the next."""
_MAX_REACH = 50_000_000
_MAX_AXIS = 2**26


def encode(root: object) -> tuple[bytes, bytes]:
    """The records and the arrays' bytes.

    Raises:
        UnsupportedError: The tree holds a value that has no saved form.
    """
    writer = _Writer()
    writer.value(root)
    return ("[\n" + ",\n".join(writer.records) + "\n]\n").encode(), b"".join(writer.chunks)


def decode(records: bytes, arrays: bytes, version: int) -> list[Any]:
    """Every distinct object, with the root last."""
    reader = _Reader(arrays, version)
    for tag, content in json.loads(records):
        reader.add(tag, content)
    if reader.offset != len(arrays):
        raise ValueError("some bytes belong to no array")
    return reader.objects


class _Writer:
    def __init__(self) -> None:
        self.records: list[str] = []
        self.chunks: list[bytes] = []
        self._by_identity: dict[int, int] = {}
        self._by_content: dict[tuple[str, bytes], int] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return [self.value(part) for part in value]
        if type(value) not in _TAGS and not isinstance(value, np.ndarray):
            return scalars.encode(value)
        if id(value) not in self._by_identity:
            add = self._array if isinstance(value, np.ndarray) else self._instance
            self._by_identity[id(value)] = add(value)
        return {"ref": self._by_identity[id(value)]}

    def _instance(self, value: Any) -> int:
        tag = _TAGS[type(value)]
        pairs = zip(RECORDS[tag].fields, fields(value), strict=False)
        return self._add(tag, {name: self.value(getattr(value, f.name)) for name, f in pairs})

    def _array(self, array: Array) -> int:
        # Matrix products round differently in the two memory orders.
        order: Any = "F" if array.ndim > 1 and array.copy(order="K").flags.fnc else "C"
        dtype = scalars.numpy_type(array.dtype.newbyteorder("<").str)
        content = {"dtype": dtype.str, "shape": array.shape, "order": order}
        return self._add("array", content, array.astype(dtype, copy=False).tobytes(order))

    def _add(self, tag: str, content: dict[str, Any], chunk: bytes = b"") -> int:
        record = json.dumps([tag, content], separators=(",", ":"), allow_nan=False)
        key = (record, hashlib.sha256(chunk).digest())
        if key not in self._by_content:
            self._by_content[key] = len(self.records)
            self.records.append(record)
            self.chunks.append(chunk)
        return self._by_content[key]


class _Reader:
    def __init__(self, arrays: bytes, version: int) -> None:
        self.objects: list[Any] = []
        self.offset = 0
        self._arrays, self._version = arrays, version
        # How many objects each stands for. Nested sharing could make a small file an endless tree.
        self._reach: list[int] = []

    def add(self, tag: str, content: dict[str, Any]) -> None:
        self._reach.append(1)
        self.objects.append(
            self._array(**content) if tag == "array" else self._instance(tag, content)
        )

    def _value(self, data: Any) -> Any:
        if isinstance(data, list):
            return tuple(map(self._value, data))
        if not (isinstance(data, dict) and "ref" in data):
            return scalars.decode(data)
        if not 0 <= data["ref"] < len(self.objects):
            raise ValueError(f"record {len(self.objects)} refers to one that does not precede it")
        self._reach[-1] += self._reach[data["ref"]]
        if self._reach[-1] > _MAX_REACH:
            raise ValueError("its records unfold to more objects than any model has")
        return self.objects[data["ref"]]

    def _instance(self, tag: str, content: dict[str, Any]) -> Any:
        values = {name: self._value(data) for name, data in content.items()}
        for translate in _READERS[self._version - 1 :]:
            found, values = translate(tag, values)
            if found is None:
                return values
            tag = found
        if tag not in RECORDS:
            raise ValueError(f"the tag {tag!r} is unknown")
        record = RECORDS[tag]
        if set(values) != set(record.fields):
            raise ValueError(f"a {tag!r} record has the wrong fields")
        for name, kind in record.fields.items():
            if not isinstance(values[name], kind):
                raise ValueError(f"a {tag!r} record has no valid {name}")
        pairs = zip(record.fields, fields(record.target), strict=False)
        return record.target(**{field.name: values[name] for name, field in pairs})

    def _array(self, dtype: str, shape: list[int], order: Any) -> Array:
        if not all(type(side) is int and 0 <= side <= _MAX_AXIS for side in shape):
            raise ValueError("an array has an impossible shape")
        kind, count = scalars.numpy_type(dtype), math.prod(shape)
        if count * kind.itemsize > len(self._arrays) - self.offset:
            raise ValueError("an array is larger than the bytes that are left for it")
        flat = np.frombuffer(self._arrays, kind, count, self.offset)
        self.offset += flat.nbytes
        return flat.reshape(shape, order=order).astype(kind.newbyteorder("="), order=order)
