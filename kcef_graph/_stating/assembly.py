"""Joining stated and fitted nodes into a network."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace

import networkx as nx
import numpy as np

from kcef_graph._common.errors import DataError, ExtrapolationWarning, GraphError, warn
from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array
from kcef_graph._data.dag import Dag, require_acyclic
from kcef_graph._data.names import suggest
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.factor import Factor, outside
from kcef_graph._laws.inputs import exposed, observed_as
from kcef_graph._laws.network import Network
from kcef_graph._laws.reader import Reader
from kcef_graph._stating.calls import statement_of
from kcef_graph._stating.factors import draws_of, factor_for
from kcef_graph._stating.forms import Form, Placed, columns_of, parents_of

_TRIAL_ROWS, _TAIL = 4000, 0.0025
_MARGIN, _STRAY_SHARE = 0.1, 0.05

Names = tuple[Hashable, ...]

EMPTY = Network(Schema(()), Dag((), (), ()), (), np.empty((2, 0)))


def graph_of(shapes: Mapping[Hashable, tuple[Names, Names]]) -> nx.DiGraph:
    """The graph of nodes, from each one's own columns and the columns that it reads."""
    owners: dict[Hashable, Hashable] = {}
    for name, (columns, _) in shapes.items():
        for column in columns:
            if owners.setdefault(column, name) != name:
                raise GraphError(
                    f"Column {column!r} is in both node {owners[column]!r} and node {name!r}. "
                    "Keep one of them."
                )
    graph = nx.DiGraph()
    graph.add_nodes_from(shapes)
    for name, (_, parents) in shapes.items():
        for parent in parents:
            if parent not in owners:
                raise GraphError(
                    f"Node {name!r} has the parent {parent!r}, which the model lacks. Add it as "
                    f"a node, or correct the name. {suggest(parent, owners)}"
                )
            graph.add_edge(owners[parent], name)
    require_acyclic(graph)
    return graph


def _reached(graph: nx.DiGraph, starts: Iterable[Hashable]) -> set[Hashable]:
    return {name for layer in nx.bfs_layers(graph, list(starts)) for name in layer}


class _Assembly:
    """The columns so far, each with its range and, where a statement needs them, trial draws."""

    def __init__(self) -> None:
        self.columns: dict[Hashable, Column] = {}
        self.ranges: dict[Hashable, Array] = {}
        self._trial: dict[Hashable, Array] = {}

    def _draws(self, names: tuple[Hashable, ...]) -> Array:
        undrawn = np.full(_TRIAL_ROWS, np.nan)
        return np.array([self._trial.get(n, undrawn) for n in names]).reshape(-1, _TRIAL_ROWS).T

    def factor(self, name: Hashable, form: Form, held: Column | None) -> Factor:
        names = parents_of(form)
        parents = Schema(tuple(self.columns[parent] for parent in names))
        ranges = np.array([self.ranges[parent] for parent in names]).reshape(-1, 2).T
        return factor_for(name, form, parents, ranges, self._draws(names), held)

    def _readers(self, factor: Factor) -> list[Reader]:
        columns = enumerate(factor.predictors.columns)
        return [Reader(factor.name, k, self.columns[column.name], column) for k, column in columns]

    def _parents(self, factor: Factor) -> Array:
        """Trial draws of a node's parents, in its own codes."""
        codes = self._draws(factor.parents)
        for reader in self._readers(factor):
            reader.require_levels()
            codes[:, reader.position] = reader.read(codes[:, reader.position])
        return codes

    def check_reach(self, factor: Factor) -> None:
        """Say so now if the parents often take values that a fitted node has not seen."""
        shares = outside(factor.limits, self._parents(factor), _MARGIN).mean(axis=0)
        for column, (low, high), share in zip(
            factor.predictors.columns, factor.ranges.T, shares, strict=True
        ):
            same_table = np.array_equal(self.ranges[column.name], (low, high))
            if share > _STRAY_SHARE and not (
                (column.levels and not column.is_spaced) or same_table
            ):
                warn(
                    f"Node {factor.name!r} was trained on {column.name!r} from "
                    f"{column.show(low)} to {column.show(high)}, but here {share:.0%} of its "
                    "values lie well outside that. The model is extrapolating there.",
                    ExtrapolationWarning,
                )

    def draw(self, factor: Factor) -> Array:
        return draws_of(factor, self._parents(factor), np.random.default_rng(len(self.columns)))

    def add(self, factor: Factor, span: Array | None, values: Array | None) -> None:
        for k, column in enumerate(factor.response.columns):
            name = column.name
            self.columns[name] = column
            if values is not None:
                self._trial[name] = values[:, k]
            if span is not None:
                self.ranges[name] = span[:, k]
            elif column.levels:
                self.ranges[name] = np.array([0.0, len(column.levels) - 1])
            else:
                ends = [_TAIL, 1 - _TAIL]
                self.ranges[name] = np.quantile(self._trial[name], ends, method="nearest")


def _observed_like(factor: Factor, before: Schema) -> Factor:
    """A node that takes another's place reads its events and entries where that one did."""
    column = factor.column
    if not before.noted or column.name not in before or column.observation.columns:
        return factor
    observation = column.observation.read_like(before[column.name].observation)
    return observed_as(factor, {column.name: observation})


def _assemble(base: Network, new: Mapping[Hashable, Form], held: Collection[Hashable]) -> Network:
    kept = {
        n.name: Placed(n, base.ranges[:, own]) for n, own in zip(base.nodes, base.own, strict=True)
    }
    forms: dict[Hashable, Form] = {**kept, **new}
    for name, form in forms.items():
        if isinstance(form, Placed):
            forms[name] = form._replace(factor=exposed(form.factor, forms))
    graph = graph_of({n: (columns_of(n, form), parents_of(form)) for n, form in forms.items()})
    changed, downstream = set(new), _reached(graph, new)
    for name, form in forms.items():
        # What a function gives depends on what it gets, so its column is inferred again.
        found = statement_of(form.factor) if isinstance(form, Placed) else None
        if found and name in downstream:
            forms[name] = found
            changed.add(name)
    tried = _reached(graph.reverse(), changed)
    policies = [(base.nodes[k].name, f) for k, f in base.policies if base.nodes[k].name not in new]
    held = {*held, *(name for name, _ in policies)}
    rank = {name: position for position, name in enumerate(forms)}
    order = list(nx.lexicographical_topological_sort(graph, key=rank.__getitem__))
    assembly, factors = _Assembly(), []
    for name in order:
        form = forms[name]
        like = base.schema[name] if name in held and name in base.schema else None
        factors.append(factor := _observed_like(assembly.factor(name, form, like), base.schema))
        if name in changed or not changed.isdisjoint(graph.pred[name]):
            assembly.check_reach(factor)
        values = assembly.draw(factor) if name in tried else None
        for owner, policy in policies:
            if owner == name and values is not None:
                values = policy(values)
        assembly.add(factor, form.span if isinstance(form, Placed) else None, values)
    listed = [column for name, form in forms.items() for column in columns_of(name, form)]
    names = [n for n in dict.fromkeys([*base.schema.names, *listed]) if n in assembly.columns]
    return Network(
        Schema(tuple(assembly.columns[name] for name in names)),
        Dag(
            tuple(order),
            tuple(tuple(graph.pred[name]) for name in order),
            tuple(factor.columns for factor in factors),
        ),
        tuple(factors),
        np.array([assembly.ranges[name] for name in names]).T,
        tuple((order.index(name), policy) for name, policy in policies),
    )


def assemble(
    base: Network, new: Mapping[Hashable, Form], held: Collection[Hashable] = ()
) -> Network:
    """`base` with nodes swapped or added. Stated nodes that are `held` keep their levels."""
    if not new and not base.nodes:
        raise DataError("A model needs at least one node.")
    return single_threaded(_assemble, base, new, held) if new else base


def in_column_order(network: Network, names: Iterable[Hashable]) -> Network:
    """The same network with these columns first."""
    known = network.schema.names
    order = [known.index(name) for name in dict.fromkeys([*names, *known]) if name in known]
    schema = Schema(tuple(network.schema.columns[k] for k in order))
    return replace(network, schema=schema, ranges=network.ranges[:, order])
