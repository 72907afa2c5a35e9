"""The graph of a model: read from any form, checked against the table, and put in order."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import combinations, pairwise, product
from typing import Any

import networkx as nx
import pandas as pd

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files import source as files
from kcef_graph._data.files.graphs.edges import BIDIRECTED
from kcef_graph._data.files.graphs.formats import is_graph_text, parse_graph
from kcef_graph._data.files.graphs.tabular import from_frame
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.lags import refuse_past
from kcef_graph._data.names import suggest
from kcef_graph._data.types import Graph, Kinds

KEYWORDS = ("full", "markov", "independent", "joint", "learn")


@dataclass(frozen=True)
class Dag:
    """Nodes in topological order, with each one's parent nodes and its own columns."""

    nodes: tuple[Hashable, ...]
    parents: tuple[tuple[Hashable, ...], ...]
    columns: tuple[tuple[Hashable, ...], ...]

    def to_networkx(self) -> nx.DiGraph:
        """Give a frozen graph, in which vector nodes have the attribute `columns`."""
        graph = nx.DiGraph()
        for node, parents, columns in zip(self.nodes, self.parents, self.columns, strict=True):
            graph.add_node(node, **({} if columns == (node,) else {"columns": list(columns)}))
            graph.add_edges_from((parent, node) for parent in parents)
        return nx.freeze(graph)


@dataclass(frozen=True, repr=False)
class HiddenCause:
    """The unobserved parent that `left <-> right` stands for. It can be no column's name."""

    left: Hashable
    right: Hashable

    def __repr__(self) -> str:
        return f"(hidden cause of {self.left} and {self.right})"


def read_graph(source: Graph) -> nx.DiGraph:
    """Read a directed acyclic graph. Every `graph` argument takes the same forms.

    The format is recognised by content: arrows, an edge list, an adjacency matrix, DOT, GraphML,
    GML, BIF, dagitty, Tetrad, or a model string of bnlearn.

    Args:
        source: A path, the text itself, or a frame. A frame is a labelled adjacency matrix, in
            which a row is a parent, or has the columns `source` and `target`.

    Returns:
        A new `networkx.DiGraph`. Names that are read from text are strings. Edges such as
        `a <-> b`, for a hidden common cause, are listed as pairs in its `graph["bidirected"]`.

    Raises:
        GraphError: The source is absent, malformed or empty, or has a cycle or an undirected edge.

    >>> list(kg.read_graph("age -> dose -> response").edges)
    [('age', 'dose'), ('dose', 'response')]
    >>> kg.read_graph("dose -> response; dose <-> response").graph["bidirected"]
    [('dose', 'response')]
    """
    graph = nx.DiGraph(_acyclic(source))
    if BIDIRECTED in graph.graph:
        graph.graph[BIDIRECTED] = _bidirected(graph)
    return graph


def is_keyword(graph: object) -> bool:
    return isinstance(graph, str) and graph in KEYWORDS


def as_graph(graph: Any, names: Iterable[Hashable] = ()) -> nx.DiGraph | str:
    """A keyword as it is, and any other form of graph as a DAG with no hidden cause."""
    if is_keyword(graph):
        return graph
    _refuse_unknown_word(graph)
    return explicit_graph(graph, names)


def _refuse_unknown_word(graph: Any) -> None:
    if isinstance(graph, str) and not (_is_file(graph) or is_graph_text(graph)):
        hint = "".join(
            f" Did you mean {word!r}?" for word in get_close_matches(graph.lower(), KEYWORDS, 1)
        )
        raise GraphError(
            f"Unknown graph {graph!r}: it is neither a file nor one of {', '.join(KEYWORDS)}."
            f"{hint} Edges are written as 'a -> b'."
        )


def explicit_graph(graph: Any, names: Iterable[Hashable] = ()) -> nx.DiGraph:
    """Any form of graph but a keyword, as a DAG with no hidden cause."""
    graph = _acyclic(graph, names)
    refuse_hidden_causes(graph)
    return graph


def refuse_hidden_causes(graph: nx.DiGraph) -> None:
    for left, right in _bidirected(graph):
        raise GraphError(
            f"The edge {left} <-> {right} says that the two share a hidden cause. A model gives "
            "each node a law given its parents' columns, and so cannot hold one. kg.effect, "
            "kg.dose_response and kg.check_graph take this graph as it is."
        )


def with_hidden_causes(graph: Any, names: Iterable[Hashable] = ()) -> nx.DiGraph:
    """A new DAG, in which each bidirected edge has become a `HiddenCause` of its two nodes."""
    result = nx.DiGraph(_acyclic(graph, names))
    for pair in _bidirected(result):
        result.add_edges_from((HiddenCause(*pair), node) for node in pair)
    result.graph.pop(BIDIRECTED, None)
    return result


def _bidirected(graph: nx.DiGraph) -> list[tuple[Hashable, Hashable]]:
    given = graph.graph.get(BIDIRECTED, [])
    pairs = []
    for pair in given if isinstance(given, Iterable) else [given]:
        if not (
            isinstance(pair, tuple | list) and len(pair) == 2 and all(n in graph for n in pair)
        ):
            raise GraphError(
                f"The graph's attribute {BIDIRECTED!r} holds {pair!r}. Make it a list of pairs "
                "of the graph's nodes."
            )
        pairs.append((pair[0], pair[1]))
    return pairs


def _acyclic(graph: Any, names: Iterable[Hashable] = ()) -> nx.DiGraph:
    graph = directed_graph(graph, names)
    if len(graph) == 0:
        raise GraphError("The graph is empty. Add nodes, or pass 'independent' for no edges.")
    require_acyclic(graph)
    return graph


def directed_graph(graph: Any, names: Iterable[Hashable] = ()) -> nx.DiGraph:
    """A graph, edges, a frame, a path or a text, in which a column's name may be spelled out.

    Any bidirected edges are the pairs in the result's `graph["bidirected"]`.
    """
    if isinstance(graph, str) and is_graph_text(graph) and not _is_file(graph):
        return parse_graph(graph, names)
    if isinstance(graph, str | os.PathLike):
        with files.naming(graph, GraphError):
            return parse_graph(files.decode(files.read_bytes(graph)), names)
    if isinstance(graph, pd.DataFrame):
        return from_frame(graph)
    if not isinstance(graph, nx.Graph):
        return _from_edges(graph)
    if not graph.is_directed():
        edge = "".join(f", as in {left} -- {right}" for left, right in list(graph.edges())[:1])
        raise GraphError(
            f"The graph is undirected{edge}. Pass a networkx.DiGraph of parent -> child."
        )
    return graph


def _is_file(text: str) -> bool:
    # Unlike pathlib, os.path raises no error for a text that is too long to be a path.
    return os.path.exists(os.path.expanduser(text))


def graph_columns(graph: Any) -> list[Hashable] | None:
    """List the columns that an explicit graph needs, or give None for a keyword."""
    graph = as_graph(graph)
    return None if isinstance(graph, str) else list(_owners(graph))


def build_dag(graph: Any, names: Sequence[Hashable]) -> Dag:
    """Check any form of graph against the table's column names, and order it."""
    graph = as_graph(graph, names)
    graph = _from_keyword(graph, names) if isinstance(graph, str) else graph
    position = {name: index for index, name in enumerate(names)}
    for column, node in _owners(graph).items():
        if column not in position:
            raise GraphError(
                f"Node {node!r} needs a column {column!r}, which the table lacks. "
                + suggest(column, names)
            )
    # Going through the table's names turns a label such as numpy's int64(1) into a plain one.
    columns = {node: tuple(names[position[c]] for c in _columns(graph, node)) for node in graph}
    label = {node: own[0] if own == (node,) else node for node, own in columns.items()}
    rank = {node: min(position[column] for column in own) for node, own in columns.items()}
    nodes = list(nx.lexicographical_topological_sort(graph, key=rank.__getitem__))
    parents = [sorted(graph.predecessors(node), key=rank.__getitem__) for node in nodes]
    return Dag(
        nodes=tuple(label[node] for node in nodes),
        parents=tuple(tuple(label[parent] for parent in group) for group in parents),
        columns=tuple(columns[node] for node in nodes),
    )


def graph_over(graph: Any, frame: pd.DataFrame, kinds: Kinds) -> nx.DiGraph:
    """A graph with one node for each column, which may name nodes that the table lacks.

    Among those is a `HiddenCause` for each bidirected edge.
    """
    if not is_keyword(graph):
        _refuse_unknown_word(graph)
        graph = with_hidden_causes(graph, frame.columns)
        refuse_past(graph, frame.columns)
    if (names := graph_columns(graph)) is None:
        names = list(infer_schema(frame, None, kinds).names)
    dag, result = build_dag(graph, names), nx.DiGraph()
    result.add_nodes_from(names)
    columns = dict(zip(dag.nodes, dag.columns, strict=True))
    for own, parents in zip(dag.columns, dag.parents, strict=True):
        inputs = [column for parent in parents for column in columns[parent]]
        result.add_edges_from([*product(inputs, own), *combinations(own, 2)])
    return result


def _from_keyword(keyword: str, names: Sequence[Hashable]) -> nx.DiGraph:
    if keyword == "learn":
        raise GraphError("The graph 'learn' needs data. Call learn_graph and pass its result.")
    graph = nx.DiGraph()
    if keyword == "joint":
        graph.add_node("joint", columns=names)
        return graph
    graph.add_nodes_from(names)
    if keyword != "independent":
        graph.add_edges_from(combinations(names, 2) if keyword == "full" else pairwise(names))
    return graph


def require_acyclic(graph: nx.DiGraph) -> None:
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [edge[0] for edge in nx.find_cycle(graph)]
        path = " -> ".join(map(str, [*cycle, cycle[0]]))
        raise GraphError(f"The graph has a cycle: {path}. Remove or reverse one of these edges.")


def _from_edges(edges: Any) -> nx.DiGraph:
    # An edge view is a Mapping too, but a dict could hold either parents or children.
    if not isinstance(edges, Iterable) or isinstance(edges, dict):
        raise GraphError(
            f"A {type(edges).__name__} is not a graph. "
            "Pass a networkx.DiGraph, a list of (parent, child) edges, a path or 'a -> b'."
        )
    graph = nx.DiGraph()
    for edge in edges:
        try:
            parent, child = [] if isinstance(edge, str | Mapping | set | frozenset) else list(edge)
            graph.add_edge(parent, child)
        except (TypeError, ValueError):
            raise GraphError(f"The edge {edge!r} is not a (parent, child) pair of names.") from None
    return graph


def _columns(graph: nx.DiGraph, node: Hashable) -> tuple[Hashable, ...]:
    given = graph.nodes[node].get("columns", (node,))
    ordered = isinstance(given, Iterable) and not isinstance(given, str | set | frozenset)
    columns = tuple(given) if ordered else ()
    if not columns or not all(isinstance(column, Hashable) for column in columns):
        raise GraphError(f"Node {node!r} has columns={given!r}. Give a list of column names.")
    return columns


def _owners(graph: nx.DiGraph) -> dict[Hashable, Hashable]:
    owners: dict[Hashable, Hashable] = {}
    for node in graph:
        for column in _columns(graph, node):
            if column in owners:
                raise GraphError(
                    f"Column {column!r} is in both node {owners[column]!r} and node {node!r}. "
                    "List each column once."
                )
            owners[column] = node
    return owners
