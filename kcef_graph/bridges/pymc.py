"""Fitted nodes as PyMC distributions, and a fitted model as a prior."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.names import listing, locate
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.types import Table
from kcef_graph._laws.factor import Factor, warn_outside
from kcef_graph._model.model import Model, network_of
from kcef_graph._model.node import Node, factor_of
from kcef_graph._sampling.export import labels
from kcef_graph.bridges._hosts import encode_parent, importing

with importing("pymc"):
    import pymc as pm
    import pytensor.tensor as pt
    from pytensor.graph import Variable, ancestors

    from kcef_graph.bridges._observing import Computed, taking_labels
    from kcef_graph.bridges._pytensor import Callbacks, formula

__all__ = ["node", "prior"]

Parents: TypeAlias = Table | Variable | Sequence[object] | None

_STEEP = 1e4
"""Nats for each level away from an observed one; exp(-10,000) is 0 in double precision."""


def node(name: str, fitted_node: Node, parents: Parents = None, **kwargs: object) -> Variable:
    """Add a variable that follows a fitted node to the enclosing `pm.Model`, and return it.

    Its log-density is normalised and has gradients in the value and the parents. Integer and
    categorical nodes give discrete variables. As in `model.sample_chains`, a variable holds a
    number as it is and any other level as its position; plain data hold the levels themselves.
    If the levels are numbers other than 0, 1, ..., PyMC samples their position as `<name>_level`.
    A formula that is not observed is a `pm.Deterministic`.

    Args:
        name: The variable's name.
        fitted_node: A node, as from `model[name]` or `kg.fit_conditional`.
        parents: A variable, number or array for each parent, in a mapping, a frame or a frame's
            row, or in a list in the order of `fitted_node.parents`. They broadcast together.
        **kwargs: Passed to `pm.CustomDist`: `observed`, `shape`, `dims`, `initval` and so on.

    Raises:
        DataError: A parent is absent or invalid; the node has point masses and is not observed;
            or it is an observed continuous formula of free variables.

    >>> import pymc as pm
    >>> with pm.Model():
    ...     y = node("y", model["y"], {"x": pm.Normal("x")}, observed=[1.5, 2.5])
    >>> y.type.shape
    (2,)
    """
    if not isinstance(fitted_node, Node):
        raise TypeError(
            f"fitted_node must be a kg.Node, as from model[name], not a "
            f"{type(fitted_node).__name__}. For a whole model, use prior(model)."
        )
    return _variable(name, factor_of(fitted_node), parents, **kwargs)


def _variable(name: str, fitted: Factor, parents: Parents, **kwargs: Any) -> Variable:
    inputs = [_parent(fitted, k, v) for k, v in enumerate(_ordered(fitted, parents))]
    if kwargs.get("observed") is not None:
        kwargs["observed"] = _observed(fitted, kwargs["observed"])
        if fitted.law.formula and _is_random([inputs[k] for k in fitted.operands]):
            _require_mass(fitted)
    elif fitted.is_formula:
        return _formula(name, fitted, inputs, kwargs.get("shape"), kwargs.get("dims"))
    else:
        _require_movable(fitted)
    callbacks, column = Callbacks(fitted), fitted.column
    codes = pm.CustomDist(
        f"{name}_level" if _is_recoded(column) else name,
        *callbacks.parameters(inputs),
        logp=callbacks.logp,
        random=callbacks.random,
        support_point=callbacks.support_point,
        signature=callbacks.signature,
        **{"class_name": "KCEF", **_support(column), **kwargs},
    )
    if not _is_recoded(column):
        return taking_labels(column, codes) if column.levels else codes
    numbers = Computed(partial(_same_level, column))(_numbers(column, codes))
    return pm.Deterministic(name, numbers, dims=kwargs.get("dims"))


def _same_level(column: Column, value: Any, variable: Any) -> Any:
    """Holds `<name>_level` at an observed number. It is finite, so that a chain can get there."""
    wanted = _codes(column, value)
    gap = pt.abs(wanted - _codes(column, variable)).astype("float64")
    return pt.switch(wanted < 0, -np.inf, -_STEEP * gap)


def _formula(name: str, fitted: Factor, inputs: list[Any], shape: Any, dims: Any) -> Variable:
    column, rank = fitted.column, pt.full(() if shape is None else shape, 0.5, dtype="float64")
    if shape is None and dims is not None:
        lengths = pm.modelcontext(None).dim_lengths
        rank = pt.full([lengths[dim] for dim in np.atleast_1d(dims)], rank)
    if not fitted.law.formula:
        rank = pm.Uniform(f"{name}_rank", shape=pt.broadcast_arrays(rank, *inputs)[0].shape)
    value = formula(fitted, inputs, rank)
    value = value if isinstance(column.kind, Continuous) else value.astype("int64")
    value = _numbers(column, value) if _is_recoded(column) else value
    value = Computed(partial(_same_value, fitted))(value)
    if column.levels and not _is_recoded(column):
        value = taking_labels(column, value)
    return pm.Deterministic(name, value, dims=dims)


def _same_value(fitted: Factor, value: Any, variable: Any) -> Any:
    _require_mass(fitted)
    return pt.switch(pt.eq(value, variable), 0.0, -np.inf)


def _is_random(inputs: list[Any]) -> bool:
    variables = [value for value in inputs if isinstance(value, Variable)]
    model = pm.modelcontext(None)
    return not set(model.free_RVs).isdisjoint(ancestors(variables, model.observed_RVs))


def _require_mass(fitted: Factor) -> None:
    if isinstance(fitted.column.kind, Continuous):
        raise DataError(
            f"Node {fitted.name!r} is a formula, so observing it leaves a surface that PyMC's "
            "samplers cannot follow. Observe it with noise, use model.sample_chains(given=...), "
            "or declare the column as kg.Continuous() in fit."
        )


def prior(model: Model) -> dict[Hashable, Variable]:
    """Add one variable per node to the enclosing `pm.Model`, and return them by node name.

    Names that ArviZ does not accept are changed as `model.sample_chains` changes them. A node
    that an intervention has set is a constant, and a formula is a `pm.Deterministic`.

    Args:
        model: A fitted or stated model. Condition on its nodes with `pm.observe`.

    Raises:
        DataError: A node has point masses, or is under a bare function.

    >>> import pymc as pm
    >>> with pm.Model():
    ...     list(prior(model))
    ['x', 'y']
    """
    network = network_of(model)
    network.require_density("density")
    variables: dict[Hashable, Any] = {}
    columns: dict[Hashable, Any] = {}
    for label, fitted, own in zip(
        labels(network.dag.nodes), network.nodes, network.own, strict=True
    ):
        if np.isnan(network.fixed[own]).all():
            variable = _variable(label, fitted, columns)
        else:
            variable = pm.Deterministic(label, _setting(fitted.column, network.fixed[own]))
        variables[fitted.name] = variable
        for k, column in enumerate(fitted.columns):
            columns[column] = variable[k] if variable.ndim else variable
    return variables


def _is_recoded(column: Column) -> bool:
    """Whether the levels are numbers that differ from their positions."""
    numeric = all(isinstance(level, Real) for level in column.levels)
    return numeric and column.levels != tuple(range(len(column.levels)))


def _numbers(column: Column, positions: Any) -> Any:
    # A sampler may propose a position that does not exist, which the density then rejects.
    inside = pt.clip(positions, 0, len(column.levels) - 1)
    return pt.constant(np.array(column.levels) + 0)[inside]


def _codes(column: Column, variable: Any) -> Any:
    """A number that is not a level gets -1. PyMC observes only elementwise functions of data."""
    if not _is_recoded(column):
        return variable
    codes = pt.constant(-1, dtype="int64")
    for position, level in enumerate(column.levels):
        codes = pt.switch(pt.eq(variable, np.float64(level)), position, codes)
    return codes


def _setting(column: Column, codes: Array) -> Any:
    value = pt.constant(codes.squeeze().astype("int64" if column.levels else "float64"))
    return _numbers(column, value) if _is_recoded(column) else value


def _by_name(fitted: Factor, value: Any) -> Mapping[Any, Any] | None:
    """The columns of a mapping, a frame or one row of a frame. Anything else has no names."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, pd.Series) and value.name not in fitted.parents:
        is_row = not pd.api.types.is_integer_dtype(value.index) or len(fitted.parents) > 1
        return dict(value.items()) if is_row and locate(fitted.parents, value.index) else None
    return dict(as_frame(value).items()) if hasattr(type(value), "columns") else None


def _ordered(fitted: Factor, parents: Any) -> list[Any]:
    names = fitted.parents
    if (table := _by_name(fitted, parents)) is not None:
        keys = list(table)
        found = locate(names, keys)
        if absent := [name for name in names if name not in found]:
            raise DataError(f"Node {fitted.name!r} needs {listing(absent)}. Add it to parents.")
        return [table[keys[found[name]]] for name in names]
    given = [] if parents is None else parents if isinstance(parents, list | tuple) else [parents]
    if len(given) != len(names):
        raise DataError(
            f"Node {fitted.name!r} has {len(names)} parents ({listing(names)}), but got "
            f"{len(given)}. Pass a mapping from their names, or a list with one entry for each."
        )
    return list(given)


def _parent(fitted: Factor, position: int, value: Any) -> Any:
    column = fitted.predictors.columns[position]
    if isinstance(value, Variable):
        return _codes(column, value)
    cells = np.asarray(value, dtype=object)
    codes = encode_parent(column, cells.ravel())
    warn_outside(Schema((column,)), fitted.limits[:, [position]], codes[:, None])
    return codes.reshape(cells.shape)


def _observed(fitted: Factor, value: Any) -> Any:
    """Codes, in which a missing cell stays NaN for PyMC to impute."""
    if isinstance(value, Variable):
        return _codes(fitted.column, value)
    if len(fitted.columns) > 1:
        return _observed_vectors(fitted, value)
    cells = np.ma.filled(np.asanyarray(value, dtype=object), np.nan)
    codes = fitted.column.encode(cells.ravel(), strict=True).reshape(cells.shape)
    if np.isnan(codes).any():
        _require_movable(fitted)
    return codes


def _observed_vectors(fitted: Factor, value: Any) -> Array:
    is_table = isinstance(value, Mapping) or hasattr(type(value), "columns")
    codes = fitted.response.encode(value) if is_table else np.asarray(value, dtype=float)
    if codes.shape[-1:] != (len(fitted.columns),) or np.isnan(codes).any():
        raise DataError(
            f"Node {fitted.name!r} is observed as a whole. Give a table, or an array whose last "
            f"axis is {listing(fitted.columns)}, without missing cells."
        )
    return codes


def _require_movable(fitted: Factor) -> None:
    kind = fitted.column.kind
    if fitted.law.setting is not None:
        raise DataError(f"An intervention has set {fitted.name!r}. Use its value as a constant.")
    if fitted.is_formula:
        raise DataError(f"Node {fitted.name!r} is a formula. Observe it in every row, or in none.")
    if isinstance(kind, Continuous) and kind.atoms:
        raise DataError(
            f"Node {fitted.name!r} has point masses at {listing(kind.atoms)}, which PyMC's "
            "samplers cannot reach. Observe it in full with node(..., observed=), set it with "
            "model.intervene, or refit it as kg.Continuous() without atoms."
        )


def _support(column: Column) -> dict[str, Any]:
    """The dtype and the transform."""
    kind = column.kind
    if not isinstance(kind, Continuous):
        return {"dtype": "int64"}
    if kind.lower is None and kind.upper is None:
        return {}
    return {"default_transform": pm.distributions.transforms.Interval(kind.lower, kind.upper)}
