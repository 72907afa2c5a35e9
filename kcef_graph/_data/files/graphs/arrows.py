"""Graphs written with arrows: plain lines, and dagitty's syntax."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise, product

import networkx as nx

from kcef_graph._common.errors import GraphError

UNDIRECTED = "undirected"
"""The edge attribute that holds a mark such as <->, until the edge can be refused by name."""
DAGITTY = re.compile(r"^\s*(p?dag|[mp]ag)\s*\{", re.M)
_HEADED = "<-+>?|-+>|→|←|↔"
ARROW = rf"(?<=\s)(?:--+|[o<]-+[o>]|o--+|--+o)(?=\s)|{_HEADED}"
# A name and what follows it: an arrow, a semicolon, a comment or the end of the line.
_STEP = re.compile(rf'((?>"[^"]*"|.)*?)(?:({ARROW})|;|(?<!\S)#.*|$)')
_DAGITTY_ARROW = "[<@]-[>@]|[<@]-+|-+[>@]|--"
_DAGITTY_NAME = rf'"[^"]*"|(?:(?!{_DAGITTY_ARROW})[^\s;,={{}}\[\]])+'
# Settings and attributes match too, but outside the groups.
_DAGITTY_TOKEN = re.compile(
    rf'\w+\s*=\s*(?:{_DAGITTY_NAME})|\[(?:"[^"]*"|[^]"])*\]|({_DAGITTY_ARROW})|([{{}}]|{_DAGITTY_NAME})'
)


def join(graph: nx.DiGraph, left: str, arrow: str, right: str) -> None:
    """Add the edge that an arrow shows."""
    if re.fullmatch("-+>|→", arrow):
        graph.add_edge(left, right)
    elif re.fullmatch("<-+|←", arrow):
        graph.add_edge(right, left)
    else:
        graph.add_edge(left, right, **{UNDIRECTED: arrow})


def has_arrows(text: str) -> bool:
    """In an edge list, dashes between spaces may be part of a name."""
    return bool(re.search(_HEADED if re.search(r"[,\t]", text) else ARROW, text))


def parse(text: str, known: Collection[str]) -> nx.DiGraph:
    """Read lines such as a -> b <- c."""
    graph = nx.DiGraph()
    for number, line in enumerate(text.split("\n"), start=1):
        written = [(name.strip(), arrow) for name, arrow in _STEP.findall(line)]
        if any("," in name and name[0] != '"' and name not in known for name, _ in written):
            raise GraphError(
                f"Line {number} is {line.strip()!r}. Put semicolons between edges, as in "
                "a -> c; b -> c, and double quotes around a name that holds a comma."
            )
        steps = [(name.strip('"'), arrow) for name, arrow in written]
        graph.add_nodes_from(name for name, _ in steps if name)
        for (left, arrow), (right, _) in pairwise(steps):
            if arrow and not (left and right):
                raise GraphError(f"Line {number} is {line.strip()!r}. Write edges as a -> b.")
            if arrow:
                join(graph, left, arrow, right)
    return graph


def parse_dagitty(body: str) -> nx.DiGraph:
    """Read what follows `dag {`. It is not DOT, which has no <- or <->."""
    return _group(token for token in _DAGITTY_TOKEN.findall(body) if any(token))


def _group(tokens: Iterator[tuple[str, str]]) -> nx.DiGraph:
    """Read up to the closing brace. An arrow joins all nodes on one side to all on the other."""
    graph, left, arrow = nx.DiGraph(), nx.DiGraph(), ""
    for mark, name in tokens:
        if (mark and (arrow or not left)) or (name == "}" and arrow):
            break
        if name == "}":
            return graph
        if name:
            right = _group(tokens) if name == "{" else nx.empty_graph([name.strip('"')], nx.DiGraph)
            graph.update(right)
            for one, other in product(left, right) if arrow else ():
                join(graph, one, arrow, other)
            left = right
        arrow = mark
    raise GraphError("The dagitty code lacks a closing brace, or a name beside an arrow.")
