"""Setting nodes to values, to other nodes, or to functions of the values they would have had."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.frames import aligned
from kcef_graph._data.names import locate
from kcef_graph._data.schema import Schema
from kcef_graph._laws.factor import Report
from kcef_graph._laws.inputs import input_names, with_inputs
from kcef_graph._laws.network import Network
from kcef_graph._laws.point_mass import PointMass
from kcef_graph._stating.assembly import assemble
from kcef_graph._stating.forms import Form, columns_of, form_of, is_policy

Do = Mapping[Any, object] | None

_CALLS = 5000
"""A function that returns the same single value this many times is a constant."""


def encode_setting(name: Hashable, columns: Schema, value: Any) -> Array:
    """The (n, d) codes of what a node is set to. A number need not be one that it could take."""
    if len(columns.columns) > 1 and not isinstance(value, Mapping | pd.DataFrame):
        array = np.atleast_2d(np.asarray(value, dtype=object))
        if array.shape[1] != len(columns.columns):
            raise DataError(f"Node {name!r} needs one value for each of {list(columns.names)}.")
        value = dict(zip(columns.names, array.T, strict=True))
    if len(columns.columns) > 1:
        codes = columns.encode(value, strict=True)
    else:
        codes = columns.columns[0].encode_setting(value)[:, None]
    if np.isnan(codes).any():
        raise DataError(f"The intervention on {name!r} gives a missing value. Set a real one.")
    return codes


@dataclass(frozen=True, eq=False)
class Policy:
    """A user's elementwise function, as a map of codes."""

    name: Hashable
    columns: Schema
    function: Callable[[Any], Any]

    def __call__(self, natural: Array, index: pd.Index | None = None) -> Array:
        table = self.columns.decode(natural, index)
        try:
            result = self._apply(table if natural.shape[1] > 1 else table.iloc[:, 0])
        except Exception as error:
            raise DataError(
                f"The function for {self.name!r} raised {type(error).__name__}: {error}. It must "
                "take the node's values, as a column or one at a time, and return the new ones."
            ) from error
        result = aligned(result, table.index, f"the function's result for {self.name!r}")
        return per_row(self.name, encode_setting(self.name, self.columns, result), len(natural))

    def _apply(self, values: pd.Series | pd.DataFrame) -> Any:
        try:
            first = self.function(values.copy())
        except (TypeError, ValueError, AttributeError):  # as from max(x, 5), written for one value
            if values.ndim > 1:
                raise
            return [self.function(value) for value in values]
        if np.ndim(first) >= values.ndim or isinstance(first, Mapping):
            return first
        # One value may be a constant or a random draw, and only more calls can tell.
        results = [first, *(self.function(values) for _ in range(min(len(values), _CALLS) - 1))]
        if all(np.array_equal(result, first) for result in results):
            return first
        return results + [self.function(values) for _ in range(len(values) - len(results))]


def per_row(name: Hashable, codes: Array, rows: int) -> Array:
    if len(codes) not in (1, rows):
        raise DataError(f"The intervention on {name!r} gives {len(codes)} values for {rows} rows.")
    return np.broadcast_to(codes, (rows, codes.shape[1]))


def _fix(network: Network, index: int, codes: Array) -> Network:
    node = network.nodes[index]
    if len(codes) != 1:
        raise DataError(f"Set {node.name!r} to one value or a function, not {len(codes)} values.")
    report = Report(0, 0, np.nan, "set by intervention", ())
    fixed = replace(
        node, predictors=Schema(()), ranges=np.empty((2, 0)), law=PointMass(codes[0]), report=report
    )
    nodes, parents = list(network.nodes), list(network.dag.parents)
    nodes[index], parents[index] = fixed, ()
    policies = tuple(policy for policy in network.policies if policy[0] != index)
    dag = replace(network.dag, parents=tuple(parents))
    network = replace(network, dag=dag, nodes=tuple(nodes), policies=policies)
    network.warn_extrapolation([index], network.fixed[None])
    return network


def check_mapping(argument: str, value: object) -> Mapping[Any, Any]:
    if isinstance(value, pd.Series):
        return dict(value.items())
    if not isinstance(value, Mapping | None):
        raise TypeError(f"{argument} must map node names to values, as in {{'x': 1.5}}.")
    return value or {}


def sort_effects(network: Network, do: Do) -> tuple[dict[int, Any], dict[Hashable, Form]]:
    """The values and bare functions by their node's position, and the new nodes by name."""
    effects, forms = {}, {}
    for name, effect in check_mapping("do", do).items():
        node = network.nodes[index := network.index(name)]
        if not is_policy(effect, len(node.columns)):
            effects[index] = effect
            continue
        forms[node.name] = form = form_of(node.name, effect)
        if columns_of(node.name, form) != node.columns:
            raise DataError(
                f"The policy for {node.name!r} must give the columns {list(node.columns)}. "
                "Use a fitted node with these columns, or set them to values."
            )
    return effects, forms


def intervene(network: Network, do: Do) -> Network:
    """A value cuts the node from its parents, and a node brings parents of its own.

    A bare function keeps them and acts on the result. An exposure that is named becomes a node.
    """
    exposures = locate(input_names(network, entries=False), check_mapping("do", do))
    network = with_inputs(network, exposures)
    for name in exposures:
        network = _fix(network, network.index(name), np.ones((1, 1)))
    effects, forms = sort_effects(network, do)
    for index, effect in effects.items():
        node = network.nodes[index]
        if node.name in exposures and not callable(effect):
            node.column.encode(effect, strict=True)
        if not callable(effect):
            network = _fix(network, index, encode_setting(node.name, node.response, effect))
            continue
        policy = Policy(node.name, node.response, effect)
        value = network.fixed[network.own[index]]
        results = () if np.isnan(value).any() else policy(np.tile(value, (_CALLS, 1)))
        if len(distinct := np.unique(results, axis=0)) == 1:
            network = _fix(network, index, distinct)
        else:
            network = replace(network, policies=(*network.policies, (index, policy)))
    # Numeric levels hold a policy to nothing, since their children can interpolate.
    held = [f.name for f in network.nodes if not (f.name in forms and f.column.is_spaced)]
    return assemble(network, forms, held)
