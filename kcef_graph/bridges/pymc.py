"""Fitted nodes as PyMC distributions, and a fitted model as a prior."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from kcef_graph._common.errors import DataError, ExtrapolationWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing
from kcef_graph._data.types import Table
from kcef_graph._model.model import Model
from kcef_graph._model.node import Node
from kcef_graph.bridges._hosted import FORMULA, Hosted, by_column, checked_factor, nodes_of
from kcef_graph.bridges._hosts import importing

with importing("pymc"):
    import pymc as pm
    import pytensor.tensor as pt
    from pytensor.graph import Variable, ancestors
    from pytensor.graph.utils import MissingInputError

    from kcef_graph.bridges._observing import Computed, taking_labels
    from kcef_graph.bridges._pytensor import PyTensorNode
    from kcef_graph.bridges._variables import KCEF

__all__ = ["dist", "node", "prior"]

Parents: TypeAlias = Table | Variable | Sequence[object] | None

_SHAPING = ("shape", "size")
_NAMING = (*_SHAPING, "dims", "observed", "initval", "total_size", "transform", "default_transform")
_PRIOR_DRAWS = 200
_STEEP = 1e4
"""Nats for each level away from an observed one; exp(-10,000) is 0 in double precision."""


def _require_known(keywords: Mapping[str, object], known: tuple[str, ...]) -> None:
    if unknown := [keyword for keyword in keywords if keyword not in known]:
        raise TypeError(f"Unknown keyword {listing(unknown)}. This node takes {listing(known)}.")


def _checked(fitted_node: Node, parents: Parents) -> tuple[Hosted, list[Any]]:
    """Samplers lose our messages, so each parent's prior meets its trained range here."""
    hosted = PyTensorNode(checked_factor(fitted_node).interpolating)
    codes = hosted.parents(parents)
    for k, (column, parent) in enumerate(zip(hosted.factor.predictors.columns, codes, strict=True)):
        if column.levels or hosted.factor.stated or not isinstance(parent, Variable):
            continue
        try:
            draws = pm.draw(
                parent,
                max(_PRIOR_DRAWS // (1 + 3 * parent.ndim), 2),
                random_seed=0,
                mode="FAST_COMPILE",
            )
        except MissingInputError:  # a plain symbol has no prior
            continue
        except NotImplementedError:
            lower, upper = map(column.show, hosted.factor.limits[:, k])
            message = f"{column.name!r} was trained on {lower} to {upper}, but has a flat prior."
            warn(f"{message} Bound it, or the node may extrapolate.", ExtrapolationWarning)
        else:
            hosted.warn_if_extrapolating(k, draws)
    return hosted, codes


def dist(fitted_node: Node, parents: Parents = None, **kwargs: object) -> Variable:
    """An unnamed variable, for `pm.Censored`, `pm.Truncated`, `pm.Mixture`, `pm.logp` and so on.

    Args:
        fitted_node: A node, as from `model[name]` or `kg.fit_conditional`.
        parents: As for `node`.
        **kwargs: `shape` or `size`, as for any PyMC distribution.

    >>> import pymc as pm
    >>> with pm.Model():
    ...     y = pm.Censored("y", dist(model["y"], {"x": 0.0}), None, 1.0, observed=[0.2, 1.0])
    """
    _require_known(kwargs, _SHAPING)
    hosted, codes = _checked(fitted_node, parents)
    return KCEF.dist(hosted, codes, **kwargs)


def node(name: str, fitted_node: Node, parents: Parents = None, **kwargs: object) -> Variable:
    """Add a variable that follows a fitted node to the enclosing `pm.Model`, and return it.

    Its log-density is normalised and has gradients in the value and the parents. Integer and
    categorical nodes give discrete variables. As in `model.sample_chains`, a variable holds a
    number as it is and any other level as its position; plain data hold the levels themselves.
    If a free node's levels are numbers other than 0, 1, ..., PyMC samples `<name>_level`.
    A formula that is not observed is a `pm.Deterministic`. An `ExtrapolationWarning` says if a
    parent's prior leaves `fitted_node.ranges`.

    Args:
        name: The variable's name.
        fitted_node: A node, as from `model[name]` or `kg.fit_conditional`.
        parents: A variable, number or array for each parent, in a mapping, a frame or a frame's
            row, or in a list in the order of `fitted_node.parents`. They broadcast together.
        **kwargs: As for any PyMC distribution: `observed`, `shape`, `size`, `dims`, `initval`,
            `total_size`, `transform` and `default_transform`.

    Raises:
        DataError: A parent is absent or invalid, or the node is an observed continuous formula of
            free variables.
        TypeError: A keyword is unknown.

    >>> import pymc as pm
    >>> with pm.Model():
    ...     y = node("y", model["y"], {"x": pm.Normal("x")}, observed=[1.5, 2.5])
    >>> y.type.shape
    (2,)
    """
    _require_known(kwargs, _NAMING)
    hosted, codes = _checked(fitted_node, parents)
    return _variable(name, hosted, codes, **kwargs)


def _variable(name: str, hosted: Hosted, parents: list[Any], **kwargs: Any) -> Variable:
    factor, column, observed = hosted.factor, hosted.column, kwargs.get("observed")
    if observed is None and factor.is_formula:
        _require_known(kwargs, (*_SHAPING, "dims", "observed"))
        return _formula(
            name, hosted, parents, kwargs.get("shape", kwargs.get("size")), kwargs.get("dims")
        )
    if (
        observed is not None
        and factor.law.formula
        and _is_random([parents[k] for k in factor.operands])
    ):
        _require_mass(hosted)
    if observed is not None and not isinstance(observed, Variable):
        kwargs["observed"] = observed = _observed_codes(hosted, observed)
    is_free = observed is None or (not isinstance(observed, Variable) and np.isnan(observed).any())
    if is_free:
        _require_movable(hosted)
    if column.levels and np.isin(np.asarray(kwargs.get("initval"), object), column.levels).all():
        initval = np.asarray(kwargs["initval"], object)
        kwargs["initval"] = column.encode(initval.ravel()).reshape(initval.shape).astype(np.int64)
    if not hosted.is_recoded:
        variable = KCEF(name, hosted, parents, **kwargs)
        return taking_labels(column, variable) if column.levels else variable
    if not is_free:
        if not isinstance(observed, Variable):
            kwargs["observed"] = np.take(column.levels, np.asarray(observed, np.intp))
        return KCEF(name, hosted, parents, **kwargs)
    positions = KCEF(f"{name}_level", PyTensorNode(factor, holds_positions=True), parents, **kwargs)
    numbers = Computed(partial(_same_level, hosted))(hosted.values(positions))
    return pm.Deterministic(name, numbers, dims=kwargs.get("dims"))


def _same_level(hosted: Hosted, value: Any, variable: Any) -> Any:
    """Holds `<name>_level` at an observed number. It is finite, so that a chain can get there."""
    wanted, held = (hosted.positions(hosted.column, own) for own in (value, variable))
    return pt.switch(wanted < 0, -np.inf, -_STEEP * pt.abs(wanted - held).astype("float64"))


def _formula(name: str, hosted: Hosted, parents: list[Any], shape: Any, dims: Any) -> Variable:
    if shape is None:
        lengths = pm.modelcontext(None).dim_lengths
        shape = [1 if dim is None else lengths[dim] for dim in np.atleast_1d(dims if dims else [])]
    zeros = pt.zeros(shape)
    if hosted.factor.law.formula:
        codes = hosted.call(FORMULA, *(parent + zeros for parent in parents))
        value = hosted.values(pt.nan_to_num(codes, -1) if hosted.is_whole else codes)
    else:  # a lookup that lacks some keys
        rank = pm.Uniform(f"{name}_rank", shape=pt.broadcast_arrays(zeros, *parents)[0].shape)
        value = hosted.at_score(rank, *parents)
    value = Computed(partial(_same_value, hosted))(
        value.astype("int64") if hosted.is_whole else value
    )
    if hosted.column.levels and not hosted.is_recoded:
        value = taking_labels(hosted.column, value)
    return pm.Deterministic(name, value, dims=dims)


def _same_value(hosted: Hosted, value: Any, variable: Any) -> Any:
    _require_mass(hosted)
    return pt.switch(pt.eq(value, variable), 0.0, -np.inf)


def _is_random(inputs: list[Any]) -> bool:
    variables = [value for value in inputs if isinstance(value, Variable)]
    model = pm.modelcontext(None)
    return not set(model.free_RVs).isdisjoint(ancestors(variables, model.observed_RVs))


def _require_mass(hosted: Hosted) -> None:
    if not (hosted.is_whole or hosted.column.levels):
        raise DataError(
            f"Node {hosted.factor.name!r} is a formula, so observing it leaves a surface that "
            "PyMC's samplers cannot follow. Observe it with noise, use "
            "model.sample_chains(given=...), or declare the column as kg.Continuous() in fit."
        )


def _require_movable(hosted: Hosted) -> None:
    name = hosted.factor.name
    if hosted.factor.law.setting is not None:
        raise DataError(f"An intervention has set {name!r}. Use its value as a constant.")
    if hosted.factor.is_formula:
        raise DataError(f"Node {name!r} is a formula. Observe it in every row, or in none.")


def _observed_codes(hosted: Hosted, value: Any) -> Array:
    """A missing cell of a scalar node stays NaN, for PyMC to impute."""
    factor = hosted.factor
    if not hosted.event_shape:
        cells = np.ma.filled(np.asanyarray(value, dtype=object), np.nan)
        return factor.column.encode(cells.ravel(), strict=True).reshape(cells.shape)
    is_table = isinstance(value, Mapping) or hasattr(type(value), "columns")
    codes = factor.response.encode(value) if is_table else np.asarray(value, dtype=float)
    if codes.shape[-1:] != hosted.event_shape or np.isnan(codes).any():
        raise DataError(
            f"Node {factor.name!r} is observed as a whole. Give a table, or an array whose last "
            f"axis is {listing(factor.columns)}, without missing cells."
        )
    return codes


def prior(model: Model) -> dict[Hashable, Variable]:
    """Add one variable per node to the enclosing `pm.Model`, and return them by node name.

    Names that ArviZ does not accept are changed as `model.sample_chains` changes them. A node
    that an intervention has set is a constant, and a formula is a `pm.Deterministic`.

    Args:
        model: A fitted or stated model. Condition on its nodes with `pm.observe`.

    Raises:
        DataError: A node is under a bare function.

    >>> import pymc as pm
    >>> with pm.Model():
    ...     list(prior(model))
    ['x', 'y']
    """
    variables: dict[Hashable, Any] = {}
    columns: dict[Hashable, Any] = {}
    for name, factor, setting in nodes_of(model):
        if setting is None:
            hosted = PyTensorNode(factor.interpolating)
            variables[factor.name] = _variable(name, hosted, hosted.parents(columns))
        else:
            variables[factor.name] = pm.Deterministic(name, pt.constant(setting))
        columns |= by_column(factor, variables[factor.name])
    return variables
