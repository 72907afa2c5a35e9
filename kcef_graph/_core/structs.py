"""Trees of dataclasses laid out in one array, which kernels read by the same field names.

A field's annotation says how it is kept:

    float, int, bool    in the array
    Vector              in the array
    a Struct, a list    in the array; a part that two others share is kept once
    Room                in the workspace; Python gives only how many lanes it has
    Variable            one number in the workspace, which a kernel may assign

The array never changes, and each call has a workspace of its own, so threads can share a node.
It starts with anything in it.
Kernels check no index. Whoever builds a struct must see that its sizes agree.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias, dataclass_transform, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing import templates
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from kcef_graph._common.types import Array
from kcef_graph._core.lanes import LANES, MASK, WIDTH, Lanes, Mask
from kcef_graph._core.memory import ROOM, VECTOR, Room, Vector

Variable: TypeAlias = Annotated[float, "variable"]


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
class Struct:
    """A dataclass that `pack` can lay out."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False)


def _fields(struct: type) -> dict[str, Any]:
    return {name: own.type for name, own in struct.__dataclass_fields__.items()}  # type: ignore[attr-defined]


def padded_size(size: int) -> int:
    return -(-size // WIDTH) * WIDTH


def padded(array: Array, filler: float = 0.0) -> Array:
    """The array with its last axis filled up to a multiple of `WIDTH`."""
    result = np.full((*array.shape[:-1], padded_size(array.shape[-1])), filler)
    result[..., : array.shape[-1]] = array
    return result


class _Packer:
    """Places parts before their owner, which holds each one's distance from itself."""

    def __init__(self) -> None:
        self.chunks: list[tuple[int, Any]] = []
        self.size = 2  # the header
        self.workspace = 0
        self._placed: dict[int, int] = {}

    def _append(self, numbers: Any) -> int:
        start = self.size
        self.chunks.append((start, numbers))
        self.size += len(numbers)
        return start

    def _reserve(self, size: int) -> int:
        start = self.workspace
        self.workspace += size * WIDTH
        return start

    def _place_list(self, parts: list[Struct]) -> int:
        starts = [self.place(part) for part in parts]
        return self._append([len(parts), *(start - self.size for start in starts)])

    def place(self, struct: Struct) -> int:
        if id(struct) in self._placed:
            return self._placed[id(struct)]
        numbers, parts = [], {}
        for position, (name, kind) in enumerate(_fields(type(struct)).items()):
            value = getattr(struct, name)
            if kind == Room:
                value = self._reserve(value)
            elif kind == Variable:
                value = self._reserve(1)
            elif kind == Vector:
                parts[position] = self._append(np.ravel(value))
            elif isinstance(value, list):
                parts[position] = self._place_list(value)
            elif isinstance(value, Struct):
                parts[position] = self.place(value)
            numbers.append(value)
        for position, start in parts.items():
            numbers[position] = start - self.size
        self._placed[id(struct)] = self._append(numbers)
        return self._placed[id(struct)]


def pack(root: Struct) -> Array:
    """One read-only array. It opens with the size of its workspace and the place of its root."""
    packer = _Packer()
    start = packer.place(root)
    packed = np.zeros(packer.size)
    packed[:2] = packer.workspace + WIDTH, start
    for start, numbers in packer.chunks:
        packed[start : start + len(numbers)] = numbers
    packed.flags.writeable = False
    return packed


# What follows teaches Numba to read such an array.

_POINTER = types.CPointer(types.float64)
_WHOLE = ir.IntType(64)


class StructType(types.Type):  # type: ignore[misc]
    def __init__(self, struct: type) -> None:
        self.struct = struct
        super().__init__(f"Struct{struct.__name__}")


class ListType(types.SimpleIteratorType):  # type: ignore[misc]
    """A list is its own iterator, so each loop must ask its owner for it anew."""

    def __init__(self, struct: type) -> None:
        super().__init__(f"ListOf{struct.__name__}", StructType(struct))


@register_model(StructType)
class _StructModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, own: Any) -> None:
        super().__init__(manager, own, [("data", _POINTER), ("workspace", _POINTER)])


@register_model(ListType)
class _ListModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, own: Any) -> None:
        members = [
            ("data", _POINTER),
            ("workspace", _POINTER),
            ("done", types.CPointer(types.int64)),
        ]
        super().__init__(manager, own, members)


def numba_type(kind: Any) -> Any:
    """The type that an annotation stands for."""
    if get_origin(kind) is tuple:
        return types.Tuple(list(map(numba_type, get_args(kind))))
    plain = {
        None: types.none,
        float: types.float64,
        int: types.int64,
        bool: types.boolean,
        Variable: types.float64,
        Vector: VECTOR,
        Room: ROOM,
        Lanes: LANES,
        Mask: MASK,
    }
    if kind in plain:
        return plain[kind]
    return ListType(get_args(kind)[0]) if get_origin(kind) is list else StructType(kind)


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> Any:
        return numba_type(_fields(owner.struct)[name])


def _stored(builder: Any, struct: Any, owner: StructType, name: str) -> Any:
    position = list(_fields(owner.struct)).index(name)
    stored = builder.load(builder.gep(struct.data, [_WHOLE(position)]))
    stored.set_metadata("invariant.load", builder.module.add_metadata([]))  # so it may leave a loop
    return stored


def _skip(builder: Any, pointer: Any, distance: Any) -> Any:
    return builder.gep(pointer, [builder.fptosi(distance, _WHOLE)])


def _part(context: Any, builder: Any, kind: Any, data: Any, workspace: Any) -> Any:
    part = context.make_helper(builder, kind)
    part.data = data
    part.workspace = workspace
    if isinstance(kind, ListType):
        part.done = cgutils.alloca_once_value(builder, _WHOLE(0))
    return part._getvalue()


@lower_getattr_generic(StructType)
def _get(context: Any, builder: Any, owner: StructType, value: Any, name: str) -> Any:
    struct = context.make_helper(builder, owner, value)
    stored = _stored(builder, struct, owner, name)
    kind = _fields(owner.struct)[name]
    if kind in (float, int, bool):
        return context.cast(builder, stored, types.float64, numba_type(kind))
    if kind in (Room, Variable):
        place = _skip(builder, struct.workspace, stored)
        return builder.bitcast(place, ROOM.stored) if kind == Room else builder.load(place)
    place = _skip(builder, struct.data, stored)
    if kind == Vector:
        return place
    return _part(context, builder, numba_type(kind), place, struct.workspace)


@lower_setattr_generic(StructType)
def _set(context: Any, builder: Any, call: Any, values: Any, name: str) -> None:
    owner, given = call.args
    if _fields(owner.struct)[name] != Variable:
        raise TypeError(f"{name} is no Variable")
    struct = context.make_helper(builder, owner, values[0])
    place = _skip(builder, struct.workspace, _stored(builder, struct, owner, name))
    builder.store(context.cast(builder, values[1], given, types.float64), place)


@lower_builtin("iternext", ListType)
@iternext_impl(RefType.UNTRACKED)
def _next(context: Any, builder: Any, call: Any, values: Any, result: Any) -> None:
    parts = context.make_helper(builder, call.args[0], values[0])
    position = builder.add(builder.load(parts.done), _WHOLE(1))
    is_left = builder.icmp_signed("<=", position, builder.fptosi(builder.load(parts.data), _WHOLE))
    result.set_valid(is_left)
    with builder.if_then(is_left):
        builder.store(position, parts.done)
        place = _skip(builder, parts.data, builder.load(builder.gep(parts.data, [position])))
        result.yield_(_part(context, builder, call.args[0].yield_type, place, parts.workspace))


def opener(struct: type) -> Any:
    """The kernel that takes a packed `struct` and a workspace, and gives the struct."""

    @intrinsic
    def opened(_: Any, packed: Any, workspace: Any) -> Any:
        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            root = _skip(builder, values[0], builder.load(builder.gep(values[0], [_WHOLE(1)])))
            line = 8 * WIDTH  # a room starts on a line of the processor's cache
            address = builder.add(builder.ptrtoint(values[1], _WHOLE), _WHOLE(line - 1))
            start = builder.inttoptr(builder.and_(address, _WHOLE(-line)), values[1].type)
            return _part(context, builder, call.return_type, root, start)

        return StructType(struct)(VECTOR, VECTOR), generate

    return opened
