"""How kernels reach memory. No index is checked.

A `Vector` is a run of numbers, and a `Room` a run of lanes. Both take an index, and `run + k` is
the same run from its item k.
"""

import operator
from typing import Annotated, Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import signature, templates
from numba.extending import intrinsic, lower_builtin, type_callable

from kcef_graph._core.lanes import DOUBLES, LANES, WIDTH, PlainType, fused, instruction, spread

Vector: TypeAlias = Annotated[Any, "vector"]
Room: TypeAlias = Annotated[Any, "room"]

VECTOR = PlainType("Vector", ir.DoubleType().as_pointer())
ROOM = PlainType("Room", DOUBLES.as_pointer())

_SHORT = ir.IntType(32)


@templates.infer_global(operator.getitem)
class _GetItem(templates.ConcreteTemplate):  # type: ignore[misc]
    cases = (signature(types.float64, VECTOR, types.int64), signature(LANES, ROOM, types.int64))


@templates.infer_global(operator.setitem)
class _SetItem(templates.ConcreteTemplate):  # type: ignore[misc]
    cases = (
        signature(types.none, VECTOR, types.int64, types.float64),
        signature(types.none, ROOM, types.int64, LANES),
    )


@type_callable(operator.add)
def _type_skip(_: Any) -> Any:
    return lambda a, b: signature(a, a, types.int64) if a in (VECTOR, ROOM) else None


@lower_builtin(operator.add, VECTOR, types.int64)
@lower_builtin(operator.add, ROOM, types.int64)
def _skipped(context: Any, builder: Any, call: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]], inbounds=True)


@lower_builtin(operator.getitem, PlainType, types.int64)
def _get_item(context: Any, builder: Any, call: Any, values: Any) -> Any:
    return builder.load(_skipped(context, builder, call, values), align=8)


@lower_builtin(operator.setitem, PlainType, types.int64, types.Any)
def _set_item(context: Any, builder: Any, call: Any, values: Any) -> Any:
    builder.store(values[2], _skipped(context, builder, call, values), align=8)
    return context.get_dummy_value()


@intrinsic
def as_vector(_: Any, source: Any) -> Any:
    """The memory of a contiguous array of floats, which must outlive the result."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return context.make_array(source)(context, builder, values[0]).data

    return VECTOR(source), generate


@intrinsic
def keep_alive(_: Any, array: Any) -> Any:
    """Numba frees an array after its last use, and a `Vector` of it does not count as one."""
    return types.none(array), lambda context, *_: context.get_dummy_value()


@instruction(VECTOR)
def numbers(builder: Any, room: Any) -> Any:
    """A room's numbers. Lane j of item k is at k · WIDTH + j."""
    return builder.bitcast(room, VECTOR.stored)


@instruction(ROOM)
def as_room(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ROOM.stored)


def _addresses(builder: Any, run: Any, places: Any) -> list[Any]:
    start = builder.bitcast(run, VECTOR.stored)
    indices = builder.fptosi(places, ir.VectorType(ir.IntType(64), WIDTH))
    return [builder.gep(start, [builder.extract_element(indices, _SHORT(k))]) for k in range(WIDTH)]


@instruction(LANES)
def gather(builder: Any, run: Any, places: Any) -> Any:
    """The numbers at these places of a vector, or of a room's `numbers`."""
    lanes = DOUBLES(None)
    for k, address in enumerate(_addresses(builder, run, places)):
        lanes = builder.insert_element(lanes, builder.load(address), _SHORT(k))
    return lanes


@instruction(LANES)
def scatter(builder: Any, run: Any, places: Any, lanes: Any) -> Any:
    """The inverse of `gather`."""
    for k, address in enumerate(_addresses(builder, run, places)):
        builder.store(builder.extract_element(lanes, _SHORT(k)), address)
    return lanes


@instruction(LANES)
def prefetch(builder: Any, run: Any, places: Any) -> Any:
    """Start to bring these places into the cache, for a later `gather`."""
    kind = ir.FunctionType(ir.VoidType(), [VECTOR.stored, _SHORT, _SHORT, _SHORT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for address in _addresses(builder, run, places):
        builder.call(function, [address, _SHORT(0), _SHORT(3), _SHORT(1)])
    return places


@instruction(types.int64)
def store_chosen(builder: Any, vector: Any, lanes: Any, mask: Any) -> Any:
    """Store the chosen lanes one after another, and return how many."""
    kind = ir.FunctionType(ir.VoidType(), [lanes.type, vector.type, mask.type])
    name = f"llvm.masked.compressstore.v{WIDTH}f64"
    builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [lanes, vector, mask])
    return builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(WIDTH))), ir.IntType(64))


@intrinsic
def strip_product(_: Any, inputs: Any, height: Any, strip: Any, product: Any) -> Any:
    """product[j] = Σ_k inputs[k] · strip[k · WIDTH + j], with all WIDTH sums in registers."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        inputs, height, strip, product = values
        sums = [cgutils.alloca_once_value(builder, DOUBLES(None)) for _ in range(WIDTH)]
        with cgutils.for_range(builder, height) as loop:
            lanes = builder.load(builder.gep(inputs, [loop.index]), align=8)
            row = builder.gep(strip, [builder.mul(loop.index, height.type(WIDTH))])
            for j, total in enumerate(sums):
                entry = spread(builder, builder.load(builder.gep(row, [_SHORT(j)])))
                builder.store(fused(builder, lanes, entry, builder.load(total)), total)
        for j, total in enumerate(sums):
            builder.store(builder.load(total), builder.gep(product, [_SHORT(j)]), align=8)
        return context.get_dummy_value()

    return types.none(ROOM, types.int64, VECTOR, ROOM), generate
