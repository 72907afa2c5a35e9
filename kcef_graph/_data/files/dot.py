"""Reading a graph in the DOT language."""

import io
import re
from contextlib import redirect_stdout
from itertools import product
from typing import Any

import networkx as nx

from kcef_graph._common.errors import GraphError

OPENING = re.compile(r'^\s*(strict\s+)?(di)?graph\b\s*("[^"]*"|\w+)?\s*\{', re.I | re.M)
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"', re.DOTALL)
_DEFAULTS = ("node", "edge", "graph")


def parse_dot(text: str) -> nx.DiGraph:
    """Read the nodes and edges of one digraph, including those in its subgraphs."""
    import pydot

    # pydot prints a syntax error instead of raising it.
    with redirect_stdout(io.StringIO()) as printed:
        found = pydot.graph_from_dot_data(text)
    if not found:
        cause = printed.getvalue().strip().rpartition("\n")[2]
        raise GraphError(f"The DOT syntax is wrong: {cause}. Quote names that hold symbols.")
    if len(found) > 1 or found[0].get_type() != "digraph":
        raise GraphError("The file must hold one directed graph, as in digraph { a -> b }.")
    graph = nx.DiGraph()
    _add(graph, found[0].obj_dict)
    return graph


def _add(graph: nx.DiGraph, part: Any) -> list[str]:
    """Add a graph's or subgraph's statements, and list the nodes that they mention."""
    mentioned = []
    for name, statements in part["nodes"].items():
        if name not in _DEFAULTS:
            mentioned += _ends(graph, name)
            for attributes in (statement["attributes"] for statement in statements):
                if "columns" in attributes:
                    graph.nodes[_name(name)]["columns"] = _name(attributes["columns"])
    for tail, head in part["edges"]:
        parents, children = _ends(graph, tail), _ends(graph, head)
        graph.add_edges_from(product(parents, children))
        mentioned += parents + children
    for subgraphs in part["subgraphs"].values():
        for subgraph in subgraphs:
            mentioned += _add(graph, subgraph)
    return mentioned


def _ends(graph: nx.DiGraph, end: Any) -> list[str]:
    if not isinstance(end, str):
        return _add(graph, end)
    graph.add_node(_name(end))
    return [_name(end)]


def _name(token: str) -> str:
    """Remove quotation marks, and the port that may follow a colon."""
    quoted = _QUOTED.match(token)
    return quoted[1].replace('\\"', '"') if quoted else token.partition(":")[0]
