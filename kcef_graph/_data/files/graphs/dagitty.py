"""dagitty's model syntax. It is not DOT: it has more arrows, and a comma ends a statement."""

import re
from collections.abc import Iterator

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files.graphs.dot import COMMENT, QUOTED, header, unquoted
from kcef_graph._data.files.graphs.edges import join

START = header("p?dag|[mp]ag")
_ARROW = "[<@]-[>@]|[<@]-+|-+[>@]|--"
_NAME = rf"{QUOTED}|(?:(?!{_ARROW})[^\s;,={{}}\[\]])+"
_SETTING = rf"\w+\s*=\s*(?:{_NAME})"
_ATTRIBUTES = rf'\[(?:{QUOTED}|[^]"])*\]'
# Only arrows, braces and names are in groups.
_TOKEN = re.compile(rf"{COMMENT}|{_SETTING}|{_ATTRIBUTES}|({_ARROW})|([{{}}]|{_NAME})")


def parse(body: str) -> nx.MultiDiGraph:
    """Read what follows `dag {`."""
    graph = nx.MultiDiGraph()
    tokens = (token for token in _TOKEN.findall(body) if any(token))
    _read_group(graph, tokens)
    if any(arrow for arrow, _ in tokens):
        raise GraphError("The dagitty code has an edge after its closing brace. Give one graph.")
    return graph


def _read_group(graph: nx.MultiDiGraph, tokens: Iterator[tuple[str, str]]) -> list[str]:
    """Add all that stands before the closing brace, and give its nodes."""
    members: list[str] = []
    lefts: list[str] = []
    pending = ""
    for arrow, name in tokens:
        if (arrow and (pending or not lefts)) or (name == "}" and pending):
            break
        if name == "}":
            return members
        if name:
            rights = _read_group(graph, tokens) if name == "{" else [unquoted(name)]
            graph.add_nodes_from(rights)
            members += rights
            if pending:
                join(graph, lefts, pending, rights)
            lefts = rights
        pending = arrow
    raise GraphError("The dagitty code lacks a closing brace, or a name beside an arrow.")
