"""A model of a series: the network of one row given its past, and those of a group's first rows."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import ExtrapolationWarning, GraphError
from kcef_graph._common.types import Array
from kcef_graph._data.dag import Dag
from kcef_graph._data.kinds import Integer
from kcef_graph._data.lags import History, Lag, spelled_past
from kcef_graph._data.names import suggest
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.factor import Factor, Report
from kcef_graph._laws.functions import Bounded, Sum
from kcef_graph._laws.network import Network
from kcef_graph._laws.parametric import Family
from kcef_graph._laws.point_mass import Exact
from kcef_graph._laws.protocol import ConditionalLaw
from kcef_graph._laws.reader import translated
from kcef_graph._laws.stated import Shares
from kcef_graph._series.recipe import Allowance
from kcef_graph._series.sheet import Sheet, read_cells, sheet_of
from kcef_graph._series.signals import Feature, Moment, codes_of, column_for, is_feature, reach_of
from kcef_graph._series.tape import Tape
from kcef_graph._series.timeline import Timeline
from kcef_graph._stating.assembly import assemble
from kcef_graph._stating.forms import Form, Placed, parents_of, with_parents

COPY = Exact(Bounded(Sum((0,), np.ones(1), 0.0), 0.0, -np.inf, np.inf, np.nan), 0.0, 0.0, 0.0)
"""The law of a column that is constant within a group, given its last value."""
CONSTANT = "constant within a group"


def _root(column: Column, span: Array) -> Factor:
    """A feature as a node. Its law only serves to try stated nodes on plausible parents."""
    lower, upper = np.nan_to_num(span).tolist()
    law: ConditionalLaw = Family("uniform", (lower, max(upper - lower, 1e-9)), ())
    if column.levels:
        law = Shares(np.full(len(column.levels), 1 / len(column.levels)))
    elif isinstance(column.kind, Integer):
        law = Family("randint", (np.floor(lower), np.floor(upper) + 1), ())
    report = Report(0, 0, np.nan, "known beforehand", ())
    return Factor(
        column.name, Schema((column,)), Schema(()), np.empty((2, 0)), law, report, stated=True
    )


def network_of_row(
    schema: Schema, factors: Sequence[Factor], spans: Mapping[Hashable, Array]
) -> Network:
    """Factors in topological order, after a root for each feature that they read."""
    features = dict.fromkeys(p for factor in factors for p in factor.parents if is_feature(p))
    roots = [_root(column_for(name, schema), spans[name]) for name in features]
    nodes = (*roots, *factors)
    names = tuple(node.name for node in nodes)
    return Network(
        Schema(tuple(node.column for node in nodes)),
        Dag(names, tuple(node.parents for node in nodes), tuple(zip(names))),
        nodes,
        np.array([spans[name] for name in names]).reshape(-1, 2).T,
    )


def named_parent(name: Hashable, columns: Iterable[Hashable], time: Hashable) -> Hashable:
    """A column, a lag, a history or the time, however the user has spelled it."""
    columns = list(columns)
    if isinstance(name, Feature):
        return name
    if name not in columns and str(name) == str(time):
        return Moment(time)
    past = spelled_past(name, columns)
    if past is not None and past.column not in columns:
        raise GraphError(
            f"The parent {past} needs a column {past.column!r} that is a node of the model. "
            + suggest(past.column, columns)
        )
    return name if past is None else past


def with_named_parents(form: Form, columns: Iterable[Hashable], time: Hashable) -> Form:
    """A node whose parents in earlier rows are known by the names that the network has for them."""
    parents = tuple(named_parent(parent, columns, time) for parent in parents_of(form))
    for parent in (parent for parent in parents if isinstance(parent, History)):
        raise GraphError(
            f"A stated node cannot read {parent}, whose summaries a fit chooses. Use kg.Lag."
        )
    return with_parents(form, parents)


def with_stated(
    network: Network,
    schema: Schema,
    forms: Mapping[Hashable, Form],
    spans: Mapping[Hashable, Array],
    held: Iterable[Hashable] = (),
) -> Network:
    """With these nodes put in, and a root for each feature that only they read."""
    if not forms:
        return network
    read = dict.fromkeys(p for form in forms.values() for p in parents_of(form) if is_feature(p))
    roots: dict[Hashable, Form] = {
        name: Placed(_root(column_for(name, schema), spans[name]), spans[name][:, None])
        for name in read
        if name not in network.dag.nodes
    }
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
        return assemble(network, {**roots, **forms}, list(held))


def own_nodes(network: Network) -> list[int]:
    return [k for k, name in enumerate(network.dag.nodes) if not is_feature(name)]


def matrix_for(network: Network, tape: Tape, rows: Array | slice) -> Array:
    """Some rows of a tape, with their features, in the network's columns and codes."""
    matrix = np.empty((len(tape.present.tick[rows]), len(network.schema.columns)))
    for k, column in enumerate(network.schema.columns):
        matrix[:, k] = codes_of(column.name, tape)[rows]
        if not is_feature(column.name):
            matrix[:, k] = translated(matrix[:, k], tape.schema[column.name], column)
    return matrix


def shown(parent: Hashable) -> Hashable:
    return parent.shown if isinstance(parent, Feature) else parent


@dataclass(frozen=True, eq=False)
class Process:
    """A row that follows at least `depths[k]` others of its group has the network `stages[k]`.

    Attributes:
        schema: The modelled columns, as a table has them.
        ranges: The lowest and highest training value of each.
        groups: The name of the groups' column, or None.
        allowances: What the graph allowed each fitted column, so that a refit can choose again.
    """

    schema: Schema
    ranges: Array
    timeline: Timeline
    groups: Hashable
    depths: tuple[int, ...]
    stages: tuple[Network, ...]
    allowances: tuple[Allowance, ...]

    @property
    def network(self) -> Network:
        """That of all rows but a group's first few."""
        return self.stages[-1]

    @cached_property
    def nodes(self) -> tuple[Hashable, ...]:
        return tuple(name for name in self.network.dag.nodes if not is_feature(name))

    @cached_property
    def features(self) -> tuple[Hashable, ...]:
        names = (name for stage in self.stages for name in stage.dag.nodes)
        return tuple(dict.fromkeys(filter(is_feature, names)))

    @property
    def constants(self) -> list[Hashable]:
        return [node.name for node in self.network.nodes if node.report.settings == CONSTANT]

    def stage_of(self, position: Array) -> Array:
        return np.asarray(np.searchsorted(self.depths, position, side="right") - 1)

    def sheet(self, frame: pd.DataFrame) -> Sheet:
        cells = read_cells(self.schema, frame)
        sheet = sheet_of(frame, self.schema, cells, self.timeline, self.groups)
        return sheet.with_constants(self.constants)

    def graph(self) -> nx.DiGraph:
        graph = nx.DiGraph()
        graph.add_nodes_from(self.nodes)
        for node in self.network.nodes:
            graph.add_edges_from((shown(parent), node.name) for parent in node.parents)
        return nx.freeze(graph)

    def _span(self, feature: Hashable) -> Array:
        if isinstance(feature, Lag):
            return self.ranges[:, self.schema.index(feature.column)]
        return np.array([self.timeline.start, self.timeline.start + self.timeline.step])

    def replaced(self, forms: Mapping[Hashable, Form], held: Iterable[Hashable] = ()) -> "Process":
        """With other nodes for some columns. A row that lacks a node's lags keeps its old law."""
        names, time = self.schema.names, self.timeline.name
        for name in (name for name in forms if name not in names):
            raise GraphError(
                f"The model has no column {name!r}, and one with time= can gain none. "
                + suggest(name, names)
            )
        forms = {name: with_named_parents(form, names, time) for name, form in forms.items()}
        reaches = {n: max(map(reach_of, parents_of(f)), default=0) for n, f in forms.items()}
        read = [p for form in forms.values() for p in parents_of(form) if is_feature(p)]
        spans = {feature: self._span(feature) for feature in read}
        depths = tuple(sorted({*self.depths, *reaches.values()}))
        stages = []
        for depth, stage in zip(depths, self.stage_of(np.array(depths)), strict=True):
            ready = {name: form for name, form in forms.items() if reaches[name] <= depth}
            stages.append(with_stated(self.stages[stage], self.schema, ready, spans, held))
        return replace(self, depths=depths, stages=tuple(stages))
