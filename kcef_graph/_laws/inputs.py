"""Entries and exposures: columns that a node reads where a table has them, and that have no law.

They are no nodes of a model. For one query on a table they become roots of its network, so that
every sampler takes them as it takes any parent.
"""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.dag import Dag
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.observation import ENTRY, EXPOSURE, LOWER, UPPER, Observation
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.entered import NO_ENTRY, Entered
from kcef_graph._laws.factor import Factor, Report
from kcef_graph._laws.network import Network
from kcef_graph._laws.point_mass import PointMassBatch
from kcef_graph._laws.protocol import ConditionalLaw

_NO_LIMITS = np.full((2, 1), np.nan)
"""No value of an input is an extrapolation."""


@dataclass(frozen=True)
class Given(ConditionalLaw):
    """The law of a column that is always observed: whatever value it has was certain."""

    def given(self, codes: Array) -> PointMassBatch:
        ones = np.ones((len(codes), 1))
        return PointMassBatch(ones, ones, np.inf * ones)


def input_column(node: Factor) -> Column | None:
    """The node's exposure or its entry, unless the node is set to a value."""
    observation = node.column.observation
    if node.law.setting is not None:
        return None
    if observation.exposure is not None:
        return Column(observation.exposure, Continuous(lower=0), "float64")
    return None if observation.entry is None else node.column.entry_column()


def observed_as(node: Factor, observations: Mapping[Hashable, Observation]) -> Factor:
    return replace(node, response=node.response.observed_as(observations))


def taking(node: Factor, column: Column) -> Factor:
    """The node with its `input_column` as one more parent."""
    observation = node.column.observation
    plain = replace(observation, entry=None, exposure=None)
    return replace(
        observed_as(node, {node.column.name: plain}),
        predictors=Schema((*node.predictors.columns, column)),
        ranges=np.hstack([node.ranges, _NO_LIMITS]),
        law=Entered(node) if observation.exposure is None else node.law,
    )


def exposed(node: Factor, names: Container[Hashable]) -> Factor:
    """The node with its exposure as a parent, if it has one and that is among the names."""
    column = input_column(node)
    if column is None or node.column.observation.exposure is None or column.name not in names:
        return node
    return taking(node, column)


def input_names(network: Network, *, entries: bool = True) -> list[Hashable]:
    nodes = (n for n in network.nodes if entries or n.column.observation.exposure is not None)
    return [column.name for column in map(input_column, nodes) if column is not None]


def with_inputs(network: Network, names: Container[Hashable]) -> Network:
    """With the inputs of these names as its first nodes, and as the last columns of its schema."""
    inputs: dict[Hashable, Column] = {}
    nodes, parents = list(network.nodes), list(network.dag.parents)
    for index, node in enumerate(network.nodes):
        if (column := input_column(node)) is not None and column.name in names:
            inputs.setdefault(column.name, column)
            nodes[index] = taking(node, column)
            parents[index] += (column.name,)
    if not inputs:
        return network
    report = Report(0, 0, np.nan, "given", ())
    roots = [
        Factor(name, Schema((column,)), Schema(()), np.empty((2, 0)), Given(), report, stated=True)
        for name, column in inputs.items()
    ]
    own = {column.name: column.observation for node in nodes for column in node.response.columns}
    dag = network.dag
    return Network(
        Schema((*network.schema.observed_as(own).columns, *inputs.values())),
        Dag((*inputs, *dag.nodes), (*[()] * len(roots), *parents), (*zip(inputs), *dag.columns)),
        (*roots, *nodes),
        np.hstack([network.ranges, np.outer([0.0, 1.0], np.ones(len(roots)))]),
        tuple((index + len(roots), policy) for index, policy in network.policies),
    )


def noted_ends(
    network: Network, matrix: Array, notes: Mapping[int, Array], *, entries: bool = True
) -> tuple[Network, Array, Array]:
    """The network with the inputs that the notes hold, and the two ends of each of its cells."""
    found = {}
    for position, own in notes.items():
        node = network.nodes[network.owner[position]]
        column = input_column(node)
        if column is not None and node.column.observation.exposure is not None:
            found[column.name] = own[:, EXPOSURE]
        elif column is not None and entries and (own[:, ENTRY] > -np.inf).any():
            found[column.name] = np.maximum(own[:, ENTRY], NO_ENTRY)
    wider = with_inputs(network, found)
    if found:
        inputs = [found[name] for name in wider.schema.names[matrix.shape[1] :]]
        matrix = np.column_stack([matrix, *inputs])
    is_blank = np.isnan(matrix)
    lower = np.where(is_blank, -np.inf, matrix)
    upper = np.where(is_blank, np.inf, matrix)
    for position, own in notes.items():
        rows = is_blank[:, position]
        lower[rows, position] = own[rows, LOWER]
        upper[rows, position] = own[rows, UPPER]
    return wider, lower, upper


def network_observed_as(network: Network, observations: Mapping[Hashable, Observation]) -> Network:
    """With these columns' events and entries read from where the observations say."""
    changed = {
        column.name: column.observation.read_like(observations[column.name])
        for column in network.schema.columns
        if column.name in observations
    }
    if all(network.schema[name].observation == own for name, own in changed.items()):
        return network
    nodes = tuple(observed_as(n, changed) if n.name in changed else n for n in network.nodes)
    return replace(network, schema=network.schema.observed_as(changed), nodes=nodes)
