"""Sixteen numbers that kernels treat as one, so that the processor works on them side by side.

Lanes take `+`, `-`, `*` and `/`, with each other and with plain numbers. LLVM maps them to whatever
vector registers the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from kcef_graph._common.types import Array
from kcef_graph._core.compiler import kernel
from kcef_graph._core.structs import VECTOR, Vector

Lanes: TypeAlias = Any

WIDTH = 16

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_WHOLES = ir.VectorType(ir.IntType(64), WIDTH)
_POSITIONS = ir.VectorType(ir.IntType(32), WIDTH)


def padded_size(size: int) -> int:
    return -(-size // WIDTH) * WIDTH


def padded(array: Array, filler: float = 0.0) -> Array:
    """The array with its last axis filled up to whole lanes."""
    result = np.full((*array.shape[:-1], padded_size(array.shape[-1])), filler)
    result[..., : array.shape[-1]] = array
    return result


class LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = LanesType("Lanes")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, own: Any) -> None:
        super().__init__(manager, own, _DOUBLES)


def _as_lanes(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Each value as lanes; a plain number fills all of them."""
    result = []
    for kind, value in zip(kinds, values, strict=True):
        if kind != _LANES:
            number = context.cast(builder, value, kind, types.float64)
            first = builder.insert_element(_DOUBLES(None), number, ir.IntType(32)(0))
            value = builder.shuffle_vector(first, first, _POSITIONS(None))
        result.append(value)
    return result


def _define_operator(operations: tuple[Any, Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        operands = _as_lanes(context, builder, call.args, values)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    for operation in operations:
        type_callable(operation)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
        for kinds in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
            lower_builtin(operation, *kinds)(generate)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv, operator.itruediv), "fdiv")


def _generator(build: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return build(builder, *_as_lanes(context, builder, call.args, values))

    return generate


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _folded(builder: Any, lanes: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """One number, by combining halves in a fixed order."""
    size = WIDTH
    while size > 1:
        size //= 2
        half = ir.VectorType(ir.IntType(32), size)
        low = builder.shuffle_vector(lanes, lanes, half(list(range(size))))
        high = builder.shuffle_vector(lanes, lanes, half(list(range(size, 2 * size))))
        lanes = combine(low, high)
    return builder.extract_element(lanes, ir.IntType(32)(0))


@intrinsic
def fill(_: Any, number: Any) -> Any:
    return _LANES(number), _generator(lambda builder, lanes: lanes)


@intrinsic
def positions(_: Any) -> Any:
    """0, 1, 2 and so on."""
    return _LANES(), _generator(lambda builder: _DOUBLES([float(k) for k in range(WIDTH)]))


@intrinsic
def load(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(values[0], _DOUBLES.as_pointer()), align=8)

    return _LANES(VECTOR), generate


@intrinsic
def store(_: Any, vector: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        builder.store(values[1], builder.bitcast(values[0], _DOUBLES.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.none(VECTOR, _LANES), generate


@intrinsic
def gather(_: Any, vector: Any, places: Any) -> Any:
    """The vector's numbers at these places."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        indices, lanes = builder.fptosi(values[1], _POSITIONS), _DOUBLES(None)
        for lane in map(ir.IntType(32), range(WIDTH)):
            number = builder.load(builder.gep(values[0], [builder.extract_element(indices, lane)]))
            lanes = builder.insert_element(lanes, number, lane)
        return lanes

    return _LANES(VECTOR, _LANES), generate


@intrinsic
def store_chosen(_: Any, vector: Any, lanes: Any, marks: Any) -> Any:
    """Store the lanes whose marks are positive one after another, and return how many."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        is_chosen = builder.fcmp_ordered(">", values[2], _DOUBLES(None))
        arguments = values[1], values[0], is_chosen
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        name = f"llvm.masked.compressstore.v{WIDTH}f64"
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
        count = builder.ctpop(builder.bitcast(is_chosen, ir.IntType(WIDTH)))
        return builder.zext(count, ir.IntType(64))

    return types.int64(VECTOR, _LANES, _LANES), generate


@intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def build(builder: Any, *lanes: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *lanes[:2]), *lanes[2:])

    return _LANES(a, b, then, otherwise), _generator(build)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _LANES(a, b), _generator(_larger)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    return types.float64(_LANES), _generator(lambda b, lanes: _folded(b, lanes, b.fadd))


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        return _folded(builder, lanes, lambda a, b: _larger(builder, a, b))

    return types.float64(_LANES), _generator(build)


_EXP_DEGREE = 11
_EXP_REACH = 700.0


@intrinsic
def exp(_: Any, lanes: Any) -> Any:
    """e^x = 2^k e^r, with k the nearest whole number to x / log 2 and Taylor's series for e^r.

    Its relative error is about 1e-13. Beyond ±700, x counts as ±700.
    """

    def build(builder: Any, x: Any) -> Any:
        def same(number: float) -> Any:
            return _DOUBLES([number] * WIDTH)

        kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f64")
        x = _larger(builder, x, same(-_EXP_REACH))
        x = builder.select(builder.fcmp_ordered("<", x, same(_EXP_REACH)), x, same(_EXP_REACH))
        # Adding 1.5 · 2^52 rounds to a whole number, which the sum's last bits then hold.
        rounder = same(1.5 * 2.0**52 + 1023)
        biased = builder.call(fused, [x, same(1 / math.log(2)), rounder])
        rest = builder.call(fused, [builder.fsub(biased, rounder), same(-math.log(2)), x])
        series = same(1 / math.factorial(_EXP_DEGREE))
        for degree in reversed(range(_EXP_DEGREE)):
            series = builder.call(fused, [series, rest, same(1 / math.factorial(degree))])
        power = builder.shl(builder.bitcast(biased, _WHOLES), _WHOLES([52] * WIDTH))
        return builder.fmul(series, builder.bitcast(power, _DOUBLES))

    return _LANES(_LANES), _generator(build)


@kernel
def dot(a: Vector, b: Vector, size: int) -> float:
    """Both vectors must be padded to whole lanes, one of them with zeros."""
    sums = fill(0.0)
    for start in range(0, size, WIDTH):
        sums += load(a + start) * load(b + start)
    return float(total(sums))
