"""The forms in which a user can give a node."""

import inspect
import pickle
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, GraphError
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing, one_or_many
from kcef_graph._data.schema import Schema
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.parametric import Parametric

Nodes: TypeAlias = Mapping[Any, object]


class Statement:
    """A user's function, and the names of the columns that it takes."""

    def __init__(
        self, function: Callable[..., object], parents: Iterable[Hashable] | None = None
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"kg.{type(self).__name__} takes a function of the parents, not {function!r}. "
                "Give a node without parents as it is."
            )
        self.function = function
        self._by_name: tuple[str, ...] = ()
        if parents is None:
            needed = _arguments(function)
            parents = [p.name for p in needed]
            self._by_name = tuple(p.name for p in needed if p.kind is p.KEYWORD_ONLY)
        self.parents = tuple(one_or_many(parents))
        if len(set(self.parents)) < len(self.parents):
            raise GraphError(f"The parents {listing(self.parents)} repeat. List each once.")

    def __call__(self, *values: Array) -> object:
        """The function's result for one array per parent."""
        count = len(values) - len(self._by_name)
        keywords = dict(zip(self._by_name, values[count:], strict=True))
        return self.function(*values[:count], **keywords)

    def _reading(self, parents: tuple[Hashable, ...]) -> "Statement":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), parents=parents)
        return twin

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {listing(self.parents) or 'nothing'}>"

    def __getstate__(self) -> dict[str, Any]:
        # Plain pickle refuses lambdas, and many of scipy's newer distributions.
        return vars(self) | {"function": cloudpickle.dumps(self.function)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, function=pickle.loads(state["function"]))


def _arguments(function: Callable[..., object]) -> list[inspect.Parameter]:
    unnamed = GraphError(
        f"The arguments of {function!r} do not name its parents. List them with parents=[...]."
    )
    try:
        needed = [
            p for p in inspect.signature(function).parameters.values() if p.default is p.empty
        ]
    except ValueError:
        raise unnamed from None
    if any(p.kind is p.VAR_POSITIONAL for p in needed):
        raise unnamed
    return [p for p in needed if p.kind is not p.VAR_KEYWORD]


class Law(Statement):
    """A node's distribution, as a function of its parents.

    Args:
        function: Takes one NumPy array per parent, with labels as labels, and treats each row by
            itself. It returns a scipy.stats distribution (frozen or of the newer kind, continuous
            or discrete), or a mapping from labels to probabilities. Each parameter or probability
            is one number, or an array with one for each row.
        parents: The parents, in the order of the function's arguments. By default they are the
            names of the arguments that have no default value.

    Raises:
        TypeError: `function` is not callable.
        GraphError: The parents repeat, or the arguments do not name them.

    >>> from scipy import stats
    >>> Law(lambda age: stats.lognorm(0.3, scale=age / 20))
    <Law of 'age'>
    >>> Law(lambda t: {"yes": t / 100, "no": 1 - t / 100}, parents=["air temperature"])
    <Law of 'air temperature'>
    """


class Formula(Statement):
    """A node that is an exact function of its parents.

    Its `logpdf` is 0 where a row satisfies it, to single precision, and -inf elsewhere.

    Args:
        function: Takes the parents as in `kg.Law`, and returns a number or a label for each row.
        parents: As in `kg.Law`.
        levels: Every label that the function can give. By default these are the categories of a
            `pandas.Categorical` result, or else the labels that trial rows show; any other is an
            error when it turns up.

    Raises:
        TypeError: `function` is not callable.
        GraphError: The parents repeat, or the arguments do not name them.

    >>> Formula(lambda weight, height: weight / height**2)
    <Formula of 'weight', 'height'>
    """

    def __init__(
        self,
        function: Callable[..., object],
        parents: Iterable[Hashable] | None = None,
        *,
        levels: Iterable[Hashable] | None = None,
    ) -> None:
        super().__init__(function, parents)
        self.levels = None if levels is None else tuple(levels)


class Constant(NamedTuple):
    value: object


class Placed(NamedTuple):
    """A factor from some model, with the range of its own columns there, if that is known."""

    factor: Factor
    span: Array | None


class FactorHolder:
    """What `kg.Node` is to the layers below it."""

    __slots__ = ("_factor", "_span")

    def __init__(self, factor: Factor, span: Array | None = None) -> None:
        self._factor, self._span = factor, span


def held_by(holder: FactorHolder) -> Placed:
    return Placed(holder._factor, holder._span)


Form: TypeAlias = Statement | Constant | Placed


def _itself(value: object) -> object:
    return value


def is_policy(value: object, columns: int) -> bool:
    """Whether an intervention is a node, and not a value or a bare function."""
    if isinstance(value, Mapping):
        return columns == 1  # for a vector-valued node it sets each column
    return isinstance(value, Statement | FactorHolder) or Parametric.of(value) is not None


def form_of(name: Hashable, value: object) -> Form:
    if isinstance(value, Statement):
        return value
    if isinstance(value, FactorHolder):
        return held_by(value)
    if isinstance(value, Mapping | pd.Series):
        return Law(partial(_itself, dict(value.items())), ())
    if Parametric.of(value):
        return Law(partial(_itself, value), ())
    if isinstance(value, str | Real | np.bool_):
        if isinstance(value, Real) and not np.isfinite(float(value)):
            raise DataError(f"Node {name!r} is the constant {value}. Give a finite number.")
        return Constant(value)
    if hasattr(value, "numargs"):
        remedy = "Call the family with its parameters, as in stats.gamma(2)"
    elif inspect.isroutine(value) or isinstance(value, partial):
        remedy = "Wrap it in kg.Law if it returns a distribution, or kg.Formula if values"
    else:
        remedy = (
            "Give a scipy.stats distribution of one number, a mapping from labels to "
            "probabilities, a constant, a kg.Law, a kg.Formula or a fitted node"
        )
    raise TypeError(f"Node {name!r} cannot be a {type(value).__name__}. {remedy}.")


def forms_of(nodes: Nodes) -> dict[Hashable, Form]:
    if not isinstance(nodes, Mapping):
        raise TypeError("nodes must map names to nodes, as in {'x': stats.norm()}.")
    return {name: form_of(name, value) for name, value in nodes.items()}


def parents_of(form: Form) -> tuple[Hashable, ...]:
    if isinstance(form, Constant):
        return ()
    return form.factor.parents if isinstance(form, Placed) else form.parents


def with_parents(form: Form, parents: tuple[Hashable, ...]) -> Form:
    """The same node, with other names for its parents."""
    if isinstance(form, Statement):
        return form._reading(parents)
    if isinstance(form, Constant):
        return form
    pairs = zip(form.factor.predictors.columns, parents, strict=True)
    predictors = Schema(tuple(replace(column, name=name) for column, name in pairs))
    return form._replace(factor=replace(form.factor, predictors=predictors))


def columns_of(name: Hashable, form: Form) -> tuple[Hashable, ...]:
    """A node with one column gives that column its name, unless it always had another."""
    if isinstance(form, Placed) and (form.factor.columns[1:] or form.factor.name == name):
        return form.factor.columns
    return (name,)
