"""A node as the PyTensor operations and callbacks that `pm.CustomDist` takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch import numba_funcify

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing
from kcef_graph._laws.factor import Factor
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.samplers import draw
from kcef_graph.bridges._hosts import quantiles
from kcef_graph.bridges._slopes import formula_and_slopes, logpdf_and_slopes, valid_parents


class WithSlopes(Op):  # type: ignore[misc]
    """From an (n, k) matrix of points to a function's n values and its slopes, by NumPy."""

    __props__ = ("function", "fitted")

    def __init__(
        self, function: Callable[[Factor, Array], tuple[Array, Array]], fitted: Factor
    ) -> None:
        self.function, self.fitted = function, fitted

    def __str__(self) -> str:
        return f"KCEF{{{self.function.__name__}, {self.fitted.name}}}"

    def make_node(self, points: Any) -> Any:
        return Apply(self, [points], [pt.dvector(), pt.dmatrix()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = self.function(self.fitted, inputs[0])

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            return [grad_not_implemented(self, 0, inputs[0], "It has first derivatives only.")]
        return [cotangents[0][:, None] * outputs[1]]

    # The name before PyTensor 3.
    L_op = pullback

    def elementwise(self, inputs: list[Any]) -> Any:
        """The values at inputs that broadcast together, one for each coordinate of a point."""
        like = pt.broadcast_arrays(*inputs)[0]
        values = self(_matrix(inputs, like.shape))[0]
        return pt.specify_shape(values.reshape(like.shape, ndim=like.ndim), like.type.shape)


@numba_funcify.register(WithSlopes)  # type: ignore[untyped-decorator]
def _for_numba(op: WithSlopes, **_: Any) -> Any:
    """PyTensor's own fallback does the same, but warns for each node at every compilation."""

    def evaluate(points: Array) -> tuple[Array, Array]:
        return op.function(op.fitted, points)

    def compiled(points: Array) -> tuple[Array, Array]:
        with numba.objmode(values="float64[:]", slopes="float64[:, :]"):
            values, slopes = evaluate(points)
        return values, slopes

    return numba.njit(compiled)


def formula(factor: Factor, parents: list[Any], rank: Any) -> Any:
    """A formula's codes. `rank` picks the value where a lookup lacks its key."""
    inputs = list(map(pt.as_tensor_variable, [rank, *parents]))
    return WithSlopes(formula_and_slopes, factor).elementwise(inputs)


class Start(Op):  # type: ignore[misc]
    """From an (n, p) matrix of parents to (n, d) typical values, where a chain can begin."""

    __props__ = ("fitted",)

    def __init__(self, fitted: Factor) -> None:
        self.fitted = fitted

    def __str__(self) -> str:
        return f"KCEFStart{{{self.fitted.name}}}"

    def make_node(self, parents: Any) -> Any:
        return Apply(self, [parents], [pt.dmatrix()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        ranks = np.full(len(inputs[0]), 0.5)
        outputs[0][0] = _draw(self.fitted, inputs[0], ranks, np.random.default_rng(0))


def _draw(factor: Factor, parents: Array, ranks: Array, rng: np.random.Generator) -> Array:
    """(n, d) codes: a scalar node's quantiles at `ranks`, or a vector node's draws by HMC."""
    validity = valid_parents(factor, parents).T
    for column, valid in zip(factor.predictors.columns, validity, strict=True):
        if not valid.all():
            levels = f"one of {listing(column.levels)} (for text, its position from 0)"
            raise DataError(
                f"Parent {column.name!r} of {factor.name!r} took a value that is not "
                f"{levels if column.levels else 'finite'}. Change the variable that you gave it."
            )
    if len(factor.columns) == 1:
        return quantiles(factor, parents, ranks)[:, None]
    return draw(factor.batch(parents), HMC(), rng).values


def _matrix(columns: list[Any], shape: Any) -> Any:
    if not columns:
        return pt.zeros((pt.prod(shape).astype("int64"), 0), dtype="float64")
    flat = [pt.broadcast_to(column.astype("float64"), shape).ravel() for column in columns]
    return pt.stack(flat, axis=1)


@dataclass(frozen=True)
class Callbacks:
    """Parameters are the parents. A vector node has one more, whose length tells PyMC its own."""

    factor: Factor

    @property
    def _event(self) -> tuple[int, ...]:
        return (len(self.factor.columns),) if len(self.factor.columns) > 1 else ()

    def parameters(self, parents: list[Any]) -> list[Any]:
        return [*parents, *map(np.zeros, self._event)]

    @property
    def signature(self) -> str:
        own = "(d)" if self._event else "()"
        return f"{','.join(['()'] * len(self.factor.parents) + [own] * len(self._event))}->{own}"

    def logp(self, value: Any, *parameters: Any) -> Any:
        own = [value[..., k] for k in range(*self._event)] if self._event else [value]
        inputs = [*own, *parameters[: len(self.factor.parents)]]
        return WithSlopes(logpdf_and_slopes, self.factor).elementwise(inputs)

    def support_point(self, rv: Any, size: Any, *parameters: Any) -> Any:
        shape = tuple(rv.shape)[: rv.ndim - len(self._event)]
        parents = _matrix(list(parameters[: len(self.factor.parents)]), shape)
        return Start(self.factor)(parents).reshape(rv.shape, ndim=rv.ndim).astype(rv.dtype)

    def random(self, *parameters: Any, rng: np.random.Generator, size: Any) -> Array:
        given = parameters[: len(self.factor.parents)]
        shape = np.broadcast_shapes(*map(np.shape, given)) if size is None else tuple(size)
        parents = np.empty((int(np.prod(shape)), len(given)))
        for k, parent in enumerate(given):
            parents[:, k] = np.broadcast_to(parent, shape).ravel()
        codes = _draw(self.factor, parents, rng.random(len(parents)), rng)
        return codes.reshape(shape + self._event)
