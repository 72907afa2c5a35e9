"""A node's operations in PyTensor. Those of a learned node run natively, on its fitted array."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_grad, grad_not_implemented
from pytensor.graph import Apply, Constant, Op, Variable, graph_inputs, node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.rewriting.basic import register_specialize

from kcef_graph._common.types import Array
from kcef_graph._core import entry
from kcef_graph._core.compiler import source_digest
from kcef_graph.bridges._hosted import DENSITY, MASS, QUANTILE, Hosted

_CORE_TASKS = {DENSITY: entry.DENSITY, MASS: entry.MASS, QUANTILE: entry.QUANTILE}
_KERNEL_VERSION = 1
"""Raise it when `Native.kernel` changes, since PyTensor keeps the old code between processes."""


class _WithSlopes(Op):  # type: ignore[misc]
    """From a matrix of points, the last input, to each row's result and its slopes."""

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [pt.dvector(), pt.dmatrix()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = self.kernel(*inputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        others = [DisconnectedType()() for _ in inputs[:-1]]
        if not isinstance(cotangents[1].type, DisconnectedType):
            return [
                *others,
                grad_not_implemented(self, 0, inputs[-1], "It has no second derivatives."),
            ]
        return [*others, cotangents[0][:, None] * outputs[1]]

    L_op = pullback  # its name before PyTensor 3

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[own is node.inputs[-1]] * 2 for own in node.inputs]


class Native(_WithSlopes):
    """A task of the core on a fitted array, with slopes in the parents at `directions`."""

    __props__ = ("task", "directions")

    def __init__(self, task: str, directions: tuple[int, ...]) -> None:
        self.task, self.directions = task, directions

    @property
    def kernel(self) -> Callable[[Array, Array], tuple[Array, Array]]:
        core, task, directions = (
            entry.EVALUATE.compiled,
            _CORE_TASKS[self.task],
            np.array(self.directions, float),
        )
        width, impossible = 1 + (self.task != DENSITY), np.nan if self.task == QUANTILE else -np.inf

        def evaluate(packed: Array, points: Array) -> tuple[Array, Array]:
            own, parents, rows = (
                points[:, :width].copy(),
                points[:, width:].copy(),
                np.arange(0.0, len(points)),
            )
            results = core(
                np.ascontiguousarray(packed),
                task,
                directions,
                parents,
                rows,
                own,
                1 + points.shape[1],
            )
            values, slopes = results[:, 0], results[:, 1:]
            return np.where(np.isnan(values), impossible, values), np.where(
                np.isnan(slopes), 0.0, slopes
            )

        return evaluate


@register_funcify_and_cache_key(Native)  # type: ignore[untyped-decorator]
def _compile_native(op: Native, **_: Any) -> tuple[Any, str]:
    key = "_".join(map(str, ["kcef", op.task, *op.directions, source_digest(), _KERNEL_VERSION]))
    return numba.njit(op.kernel), key


@register_specialize  # type: ignore[untyped-decorator]
@node_rewriter([Native])  # type: ignore[untyped-decorator]
def _without_unused_slopes(graph: Any, node: Any) -> Any:
    if node.op.directions and not graph.clients[node.outputs[1]]:
        return Native(node.op.task, ())(*node.inputs)
    return None


class InPython(_WithSlopes):
    """`function(*arguments, points)`, which gives each row's result and then its slopes."""

    __props__ = ("function", "arguments")

    def __init__(self, function: Callable[..., Array], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __str__(self) -> str:
        return f"KCEF{{{self.function.__name__}}}"

    def kernel(self, points: Array) -> tuple[Array, Array]:
        results = self.function(*self.arguments, points)
        return results[:, 0].astype(float), results[:, 1:].astype(float)


@register_funcify_and_cache_key(InPython)  # type: ignore[untyped-decorator]
def _compile_call(op: InPython, **_: Any) -> tuple[Any, None]:
    """PyTensor's own fallback does the same, but warns at every compilation."""

    def call(points: Array) -> tuple[Array, Array]:
        return op.kernel(points)

    def compiled(points: Array) -> tuple[Array, Array]:
        with numba.objmode(values="float64[:]", slopes="float64[:, :]"):
            values, slopes = call(points)
        return values, slopes

    return numba.njit(compiled), None


def as_points(columns: list[Any]) -> tuple[Any, Any]:
    """A matrix with a column for each of some tensors that broadcast together, and one of those."""
    tensors = pt.broadcast_arrays(
        *(pt.as_tensor_variable(own).astype("float64") for own in columns)
    )
    if not tensors[0].ndim:
        return pt.stack(tensors)[None], tensors[0]
    return pt.concatenate([own.ravel()[:, None] for own in tensors], axis=1), tensors[0]


def _can_vary(value: Any) -> bool:
    return isinstance(value, Variable) and not all(
        isinstance(own, Constant) for own in graph_inputs([value])
    )


class PyTensorNode(Hosted):
    tensors = pt
    symbol_type = Variable

    @cached_property
    def _fitted(self) -> Any:
        """It is an input of the operation, so that one compiled kernel serves every fit."""
        return pt.constant(self.factor.reading.packed)

    @staticmethod
    def constant(value: Any) -> Any:
        return disconnected_grad(pt.as_tensor_variable(value))

    def call(self, task: str, *inputs: Any) -> Any:
        points, like = as_points(list(inputs))
        if self.factor.reading.packed is None or task not in _CORE_TASKS:
            values = InPython(self.evaluate, task)(points)[0]
        else:
            columns = self.factor.predictors.columns
            pairs = enumerate(zip(columns, inputs[len(inputs) - len(columns) :], strict=True))
            directions = tuple(
                k for k, (column, value) in pairs if not column.levels and _can_vary(value)
            )
            values = Native(task, directions)(self._fitted, points)[0]
        if not like.ndim:
            return values[0]
        return pt.specify_shape(values.reshape(like.shape, ndim=like.ndim), like.type.shape)
