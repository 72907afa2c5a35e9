"""From a user's graph to what it allows each column of a series."""

from collections.abc import Hashable, Iterable, Sequence

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.dag import build_dag
from kcef_graph._data.lags import History, Lag
from kcef_graph._data.types import Graph
from kcef_graph._series.process import named_parent
from kcef_graph._series.recipe import Allowance
from kcef_graph._series.signals import is_feature

_VECTORS = (
    "A model with time= has one node for each column, and so no vector-valued one. Use the graph "
    "'full', or edges between columns."
)


def is_known_before(node: Hashable) -> bool:
    return is_feature(node) or isinstance(node, History)


def with_past_named(graph: nx.DiGraph, columns: Iterable[Hashable], time: Hashable) -> nx.DiGraph:
    """The graph with its lags, histories and time as such, and a node for each lagged column."""
    columns = [column for column in columns if str(column) != str(time)]
    if any("columns" in attributes for _, attributes in graph.nodes(data=True)):
        raise GraphError(_VECTORS)
    named = nx.relabel_nodes(graph, {node: named_parent(node, columns, time) for node in graph})
    for node in filter(is_known_before, list(named)):
        for parent in named.predecessors(node):
            raise GraphError(
                f"The edge {parent} -> {node} points to what is settled before its row is. Lags "
                "and the time can only be parents: write edges as in a[-1] -> b."
            )
        if isinstance(node, Lag | History):
            named.add_node(node.column)
    return named


def row_graph(graph: nx.DiGraph) -> nx.DiGraph:
    """The edges within a row."""
    return nx.DiGraph(graph.subgraph(node for node in graph if not is_known_before(node)))


def named_allowances(graph: nx.DiGraph, names: Sequence[Hashable]) -> list[Allowance]:
    """Those of a graph from `with_past_named`, parents first."""
    dag = build_dag(row_graph(graph), names)
    found = []
    for node, parents in zip(dag.nodes, dag.parents, strict=True):
        earlier = list(graph.predecessors(node))
        histories = tuple(own.column for own in earlier if isinstance(own, History))
        found.append(Allowance(node, (*parents, *filter(is_feature, earlier)), histories))
    return found


def keyword_allowances(
    graph: Graph, names: Sequence[Hashable], constants: Sequence[Hashable]
) -> list[Allowance]:
    """A column may read the past of all that change; or, under "markov" and "independent", its own
    and its parents'. A graph stands for what "learn" has found within a row."""
    if isinstance(graph, str) and graph == "joint":
        raise GraphError(_VECTORS)
    dag = build_dag(graph, names)
    is_sparse = isinstance(graph, str) and graph != "full"
    found = []
    for node, parents in zip(dag.nodes, dag.parents, strict=True):
        offered = (*parents, node) if is_sparse else names
        changing = tuple(name for name in offered if name not in constants)
        found.append(Allowance(node, parents, changing, changing))
    return found
