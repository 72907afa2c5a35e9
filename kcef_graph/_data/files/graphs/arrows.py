"""Graphs written as plain lines of arrows."""

import re
from collections.abc import Collection
from itertools import pairwise

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files.graphs.edges import join

_HEADED = "<-+>?|-+>|→|←|↔"
ARROW = rf"(?<=\s)(?:--+|[o<]-+[o>]|o--+|--+o)(?=\s)|{_HEADED}"
# A name and what follows it: an arrow, a semicolon, a comment or the end of the line.
_STEP = re.compile(rf'((?>"[^"]*"|.)*?)(?:({ARROW})|;|(?<!\S)#.*|$)')
_NEEDS_QUOTES = re.compile(r'(?!").*[,{}]')


def has_arrows(text: str) -> bool:
    """In an edge list, dashes between spaces may be part of a name."""
    return bool(re.search(_HEADED if re.search(r"[,\t]", text) else ARROW, text))


def parse(text: str, known: Collection[str]) -> nx.MultiDiGraph:
    """Read lines such as a -> b <- c."""
    graph = nx.MultiDiGraph()
    for number, line in enumerate(text.split("\n"), start=1):
        written = [(name.strip(), arrow) for name, arrow in _STEP.findall(line)]
        if any(_NEEDS_QUOTES.match(name) and name not in known for name, _ in written):
            raise GraphError(
                f"Line {number} is {line.strip()!r}. Put semicolons between edges, as in "
                "a -> c; b -> c, and double quotes around a name that holds a comma or a brace."
            )
        steps = [(name.strip('"'), arrow) for name, arrow in written]
        graph.add_nodes_from(name for name, _ in steps if name)
        for (left, arrow), (right, _) in pairwise(steps):
            if arrow and not (left and right):
                raise GraphError(f"Line {number} is {line.strip()!r}. Write edges as a -> b.")
            if arrow:
                join(graph, [left], arrow, [right])
    return graph
