"""Edges as they are written, and the directed graph that they stand for."""

import re
from collections.abc import Hashable, Iterable
from itertools import product

import networkx as nx

from kcef_graph._common.errors import GraphError

BIDIRECTED = "bidirected"
"""The graph attribute that lists the pairs of nodes which share a hidden cause."""
_MARK = "written arrow"
"""The edge attribute that holds any mark but a plain arrow, such as <-> or o-o."""


def join(
    graph: nx.MultiDiGraph, lefts: Iterable[Hashable], arrow: str, rights: Iterable[Hashable]
) -> None:
    """Add the edge that an arrow shows, from each node on its left to each on its right."""
    for left, right in product(lefts, rights):
        if re.fullmatch("-+>|→", arrow):
            graph.add_edge(left, right)
        elif re.fullmatch("<-+|←", arrow):
            graph.add_edge(right, left)
        else:
            graph.add_edge(left, right, **{_MARK: arrow})


def mark_undirected(graph: nx.DiGraph) -> None:
    nx.set_edge_attributes(graph, "--", _MARK)


def resolve(written: nx.DiGraph) -> nx.DiGraph:
    """Keep the plain arrows as edges, and list the bidirected ones under `BIDIRECTED`.

    Raises:
        GraphError: An edge leaves its direction open.
    """
    graph = nx.DiGraph()
    graph.add_nodes_from(written.nodes(data=True))
    pairs: dict[frozenset[Hashable], tuple[Hashable, Hashable]] = {}
    for left, right, attributes in written.edges(data=True):
        mark = attributes.get(_MARK)
        if mark is None:
            graph.add_edges_from([(left, right, attributes)])
        elif not re.fullmatch("<-+>|↔", mark):
            raise GraphError(
                f"The edge {left} {mark} {right} is undirected. Write it as {left} -> {right} or "
                f"{right} -> {left}, or as {left} <-> {right} if the two share a hidden cause."
            )
        elif left != right:  # in a path diagram, a <-> a is only the node's own variance
            pairs.setdefault(frozenset((left, right)), (left, right))
    if pairs:
        graph.graph[BIDIRECTED] = list(pairs.values())
    return graph
