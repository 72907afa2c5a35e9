"""What lets `pm.observe` take a label, or a variable that is computed from others."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numba
import numpy as np
from pymc.logprob.abstract import MeasurableOp, _logprob
from pymc.logprob.rewriting import measurable_ir_rewrites_db
from pymc.logprob.utils import get_related_valued_nodes
from pytensor.graph import Apply, Op, Variable, node_rewriter
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from kcef_graph._common.errors import DataError
from kcef_graph._data.schema import Column


class Computed(Op):  # type: ignore[misc]
    """Passes a variable on. If it is observed, `agreement(value, variable)` is its log-density."""

    __props__ = ("agreement",)

    def __init__(self, agreement: Callable[[Any, Any], Any]) -> None:
        self.agreement = agreement

    def __str__(self) -> str:
        return "KCEFComputed"

    def make_node(self, variable: Any) -> Any:
        return Apply(self, [variable], [variable.type()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = np.array(inputs[0])

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return list(cotangents)

    # The name before PyTensor 3.
    L_op = pullback


@register_funcify_and_cache_key(Computed)  # type: ignore[untyped-decorator]
def _for_numba(op: Computed, **_: Any) -> Any:
    return numba.njit(lambda variable: variable.copy()), "kcef_computed"


class _Observed(MeasurableOp, Computed):  # type: ignore[misc]
    pass


@node_rewriter([Computed])  # type: ignore[untyped-decorator]
def _find_observed(graph: Any, node: Any) -> list[Any] | None:
    if isinstance(node.op, _Observed) or not get_related_valued_nodes(graph, node):
        return None
    return [_Observed(node.op.agreement)(*node.inputs)]


@_logprob.register(_Observed)  # type: ignore[untyped-decorator]
def _agreement(op: _Observed, values: Any, variable: Any, **_: Any) -> Any:
    return op.agreement(values[0], variable)


measurable_ir_rewrites_db.register(
    "kcef_observed", _find_observed, "basic", overwrite_existing=True
)


def _positions(column: Column, plain: Any, value: Any, **options: Any) -> Any:
    if not isinstance(value, Variable) and np.asarray(value).dtype.kind not in "iuf":
        cells = np.asarray(value, dtype=object)
        codes = column.encode(cells.ravel(), strict=True).reshape(cells.shape)
        if np.isnan(codes).any():
            raise DataError(f"An observed {column.name!r} is missing. Use node(..., observed=).")
        value = codes.astype(np.int64)
    return plain.filter_variable(value, **options)


def taking_labels(column: Column, variable: Any) -> Any:
    """The variable, whose type now turns labels into positions: `pm.observe` asks nothing else."""
    plain, variable.type = variable.type, copy(variable.type)
    variable.type.filter_variable = partial(_positions, column, plain)
    return variable
