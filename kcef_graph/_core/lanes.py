"""Eight numbers that kernels treat as one, so that the processor works on eight rows side by side.

`Lanes` take arithmetic and comparisons, with each other and with plain numbers. A comparison gives
a `Mask`, which takes `&`, `|` and `~`. LLVM maps both to whatever vector registers there are.
"""

import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import signature, templates
from numba.extending import lower_builtin, models, register_model, type_callable

Lanes: TypeAlias = Annotated[Any, "lanes"]
Mask: TypeAlias = Annotated[Any, "mask"]

WIDTH = 8

DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
_WHOLES = ir.VectorType(ir.IntType(64), WIDTH)


class PlainType(types.Type):  # type: ignore[misc]
    """A type of Numba's that is one type of LLVM's."""

    def __init__(self, name: str, stored: Any) -> None:
        super().__init__(name)
        self.stored = stored


@register_model(PlainType)
class _PlainModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, own: PlainType) -> None:
        super().__init__(manager, own, own.stored)


LANES = PlainType("Lanes", DOUBLES)
MASK = PlainType("Mask", _BITS)


def spread(builder: Any, value: Any) -> Any:
    """The same value in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _generator(build: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        arguments = list(values)
        for k, kind in enumerate(call.args):
            if isinstance(kind, types.Number):
                arguments[k] = spread(
                    builder, context.cast(builder, values[k], kind, types.float64)
                )
            elif isinstance(kind, types.Boolean):
                arguments[k] = spread(builder, values[k])
        return build(builder, *arguments)

    return generate


def instruction(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function for kernels from one that emits LLVM. A plain argument fills all lanes."""

    def register(build: Callable[..., Any]) -> Callable[..., Any]:
        class _Typing(templates.AbstractTemplate):  # type: ignore[misc]
            key = build

            def generic(self, arguments: Any, keywords: Any) -> Any:
                return signature(result, *arguments)

        templates.infer_global(build, types.Function(_Typing))
        lower_builtin(build, types.VarArg(types.Any))(_generator(build))
        return build

    return register


def _define(operations: list[Any], own: Any, result: Any, build: Callable[..., Any]) -> None:
    """An operator on two values, of which at least one has the type `own`."""
    plain = types.Boolean if own == MASK else types.Number
    for operation in operations:
        type_callable(operation)(lambda _: lambda a, b: result if own in (a, b) else None)
        for kinds in ((own, own), (own, plain), (plain, own)):
            lower_builtin(operation, *kinds)(_generator(build))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


_define([operator.add, operator.iadd], LANES, LANES, _arithmetic("fadd"))
_define([operator.sub, operator.isub], LANES, LANES, _arithmetic("fsub"))
_define([operator.mul, operator.imul], LANES, LANES, _arithmetic("fmul"))
_define([operator.truediv, operator.itruediv], LANES, LANES, _arithmetic("fdiv"))
_define([operator.lt], LANES, MASK, _comparison("<"))
_define([operator.le], LANES, MASK, _comparison("<="))
_define([operator.gt], LANES, MASK, _comparison(">"))
_define([operator.ge], LANES, MASK, _comparison(">="))
_define([operator.eq], LANES, MASK, _comparison("=="))
_define([operator.and_, operator.iand], MASK, MASK, ir.IRBuilder.and_)
_define([operator.or_, operator.ior], MASK, MASK, ir.IRBuilder.or_)


def _call(name: str) -> Callable[..., Any]:
    def build(builder: Any, *lanes: Any) -> Any:
        kind = ir.FunctionType(DOUBLES, [DOUBLES] * len(lanes))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64")
        return builder.call(function, lanes)

    return build


def _define_unary(operation: Any, own: Any, build: Callable[..., Any]) -> None:
    type_callable(operation)(lambda _: lambda a: own if a == own else None)
    lower_builtin(operation, own)(_generator(build))


_define_unary(operator.neg, LANES, ir.IRBuilder.fneg)
_define_unary(abs, LANES, _call("fabs"))
_define_unary(operator.invert, MASK, ir.IRBuilder.not_)

fused = _call("fmuladd")
sqrt = instruction(LANES)(_call("sqrt"))
floor = instruction(LANES)(_call("floor"))
copysign = instruction(LANES)(_call("copysign"))


def _same(number: float) -> Any:
    return DOUBLES([number] * WIDTH)


@instruction(LANES)
def fill(builder: Any, lanes: Any) -> Any:
    return lanes


@instruction(LANES)
def positions(builder: Any) -> Any:
    """0, 1, 2 and so on."""
    return DOUBLES([float(k) for k in range(WIDTH)])


@instruction(LANES)
def where(builder: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(mask, then, otherwise)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


maximum = instruction(LANES)(_larger)
minimum = instruction(LANES)(_smaller)


@instruction(LANES)
def clip(builder: Any, lanes: Any, lower: Any, upper: Any) -> Any:
    """NaN becomes `lower`, so the result is safe as an index."""
    return _smaller(builder, _larger(builder, lanes, lower), upper)


@instruction(types.boolean)
def any_lane(builder: Any, mask: Any) -> Any:
    return builder.icmp_unsigned(
        "!=", builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0)
    )


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """By Estrin's scheme, whose steps need not wait for each other."""
    terms = list(map(_same, coefficients))
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [fused(builder, odd, x, even) for even, odd in pairs] + terms[len(terms) & ~1 :]
        x = builder.fmul(x, x)
    return terms[0]


_EXP_REACH = 700.0
_ROUNDER = 1.5 * 2.0**52
"""Adding this rounds to a whole number, which the last bits of the sum then hold."""


@instruction(LANES)
def exp(builder: Any, x: Any) -> Any:
    """e^x = 2^k e^r, with k the nearest whole number to x / log 2 and Taylor's series for e^r.

    Its relative error is about 1e-13. It is 0 below -700, and stops growing at 700.
    """
    x = _smaller(builder, _same(_EXP_REACH), x)
    rounder = _same(_ROUNDER + 1023)
    biased = fused(builder, x, _same(1 / math.log(2)), rounder)
    rest = fused(builder, builder.fsub(biased, rounder), _same(-math.log(2)), x)
    series = _polynomial(builder, rest, [1 / math.factorial(k) for k in range(12)])
    power = builder.shl(builder.bitcast(biased, _WHOLES), _WHOLES([52] * WIDTH))
    result = builder.fmul(series, builder.bitcast(power, DOUBLES))
    return builder.select(builder.fcmp_ordered("<", x, _same(-_EXP_REACH)), _same(0.0), result)


@instruction(LANES)
def log(builder: Any, x: Any) -> Any:
    """log x = k log 2 + 2 artanh((m - 1) / (m + 1)), where x = 2^k m and m is near 1.

    It is -inf below 1e-307, and x must be finite.
    """
    bits = builder.bitcast(x, _WHOLES)
    offset = builder.sub(bits, builder.bitcast(_same(math.sqrt(0.5)), _WHOLES))
    power = builder.ashr(offset, _WHOLES([52] * WIDTH))
    m = builder.bitcast(builder.sub(bits, builder.shl(power, _WHOLES([52] * WIDTH))), DOUBLES)
    ratio = builder.fdiv(builder.fsub(m, _same(1.0)), builder.fadd(m, _same(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / k for k in range(1, 20, 2)])
    k = builder.sitofp(builder.trunc(power, ir.VectorType(ir.IntType(32), WIDTH)), DOUBLES)
    result = fused(builder, k, _same(math.log(2)), builder.fmul(ratio, series))
    return builder.select(builder.fcmp_ordered(">", x, _same(1e-307)), result, _same(-math.inf))
