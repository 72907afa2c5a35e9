"""Graphviz's DOT language, through pydot."""

import io
import re
from collections.abc import Mapping
from contextlib import redirect_stdout
from itertools import product
from typing import Any

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files.graphs.arrows import join

START = re.compile(r'^\s*(strict\s+)?(di)?graph\b\s*("[^"]*"|\w+)?\s*\{', re.I | re.M)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_ID = rf"{_QUOTED}|[\w.]+"
_SKIPPED = rf"/\*.*?\*/|(?://|#)[^\n]*|=\s*<[^\n]*>|{_QUOTED}"
_UNDIRECTED = re.compile(rf"({_ID})\s*--\s*({_ID})|{_SKIPPED}", re.S)
_CLASHING = re.compile(rf"\b(name|src|dst|obj_dict)(?=\s*=)|{_SKIPPED}", re.S)
_SHOWN_HEADS = {"forward": (0, 1), "back": (1, 0), "both": (1, 1)}

_Attributes = dict[str, str]


def parse(text: str) -> nx.DiGraph:
    """Read one graph, with each edge pointing the way that it is drawn."""
    import pydot

    # pydot takes an attribute such as igraph's `name` for one of its own arguments, unless quoted.
    safe = _CLASHING.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
    # It prints a syntax error instead of raising it.
    with redirect_stdout(io.StringIO()) as printed:
        found = pydot.graph_from_dot_data(safe)
    if not found:
        cause = printed.getvalue().strip().rpartition("\n")[2]
        raise GraphError(f"The DOT syntax is wrong: {cause}. Quote names that hold symbols.")
    graph = _part(found[0].obj_dict, {})
    # It also reads a -- b as a -> b.
    lines = [(_name(left), _name(right)) for left, right in _UNDIRECTED.findall(text) if left]
    for left, right in lines:
        join(graph, left, "--", right)
    if len(found) > 1 or (found[0].get_type() != "digraph" and not lines):
        raise GraphError("There must be one directed graph, as in digraph { a -> b }.")
    return graph


def _part(part: str | Mapping[str, Any], defaults: _Attributes) -> nx.DiGraph:
    """Convert a node or a subgraph. networkx's `from_pydot` would lose subgraphs and keep ports."""
    if isinstance(part, str):
        return nx.empty_graph([_name(part)], nx.DiGraph)
    graph = nx.DiGraph()
    statements = [
        s for kind in ("nodes", "edges", "subgraphs") for same in part[kind].values() for s in same
    ]
    for statement in sorted(statements, key=lambda s: s["sequence"]):
        own = {_name(k): _name(v) for k, v in statement["attributes"].items() if isinstance(v, str)}
        if "points" in statement:
            left, right = (_part(end, defaults) for end in statement["points"])
            graph.update(nx.compose(left, right))
            for one, other in product(left, right):
                join(graph, one, _arrow(defaults | own), other)
        elif "nodes" in statement:
            graph.update(_part(statement, defaults))
        elif statement["name"] == "edge":
            defaults = defaults | own
        elif statement["name"] not in ("node", "graph"):
            kept = {key: own[key] for key in ("columns", "name", "label") if own.get(key)}
            graph.add_node(_name(statement["name"]), **kept)
    return graph


def _arrow(attributes: _Attributes) -> str:
    """Spell an edge's two ends. Where both are drawn, a circle marks an end that is unknown."""
    direction = attributes.get("dir", "forward")
    marks = {"none": "-", "odot": "o"} if direction == "both" else {"none": "-"}
    tail, head = _SHOWN_HEADS.get(direction, (0, 0))
    left = marks.get(attributes.get("arrowtail", ""), "<") if tail else "-"
    right = marks.get(attributes.get("arrowhead", ""), ">") if head else "-"
    return f"{left}-{right}"


def _name(token: str) -> str:
    """Remove quotation marks, and the port that may follow a colon."""
    quoted = re.match(_QUOTED, token, re.S)
    return quoted[0][1:-1].replace('\\"', '"') if quoted else token.partition(":")[0]
