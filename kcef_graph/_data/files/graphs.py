"""Reading a graph from an edge list, arrow lines, DOT or GraphML."""

import os
import re
from collections.abc import Hashable, Iterable
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import ParseError

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files import delimited, dot, source

_Names = dict[str, Hashable]
_HEADERS = (
    ("source", "target"),
    ("from", "to"),
    ("parent", "child"),
    ("cause", "effect"),
    ("src", "dst"),
    ("tail", "head"),
)
_TOKEN = re.compile(r'"[^"]*"|<-+>|-+>|→|<-+|←|;|(?<!\S)#.*|.')
_ARROW = re.compile(r"-+>|→|<-+|←")


def read_graph(path: str | os.PathLike[str], names: Iterable[Hashable] | None = None) -> nx.DiGraph:
    """Read a graph file, telling the formats apart by content.

    With `names`, text that spells a column's name becomes that name, whatever its type.

    Raises:
        GraphError: The file is absent, malformed, undirected or empty.
    """
    known = {str(name): name for name in (() if names is None else names)}
    with source.naming(path, GraphError):
        text = source.decode(source.read_bytes(path))
        graph = _parse(text, Path(path).suffix.lower(), known)
        if len(graph) == 0:
            raise GraphError("The graph is empty. Write one edge per line, as in a -> b.")
    for _, attributes in graph.nodes(data=True):
        if "columns" in attributes:
            columns = [column.strip() for column in str(attributes["columns"]).split(",")]
            attributes["columns"] = [known.get(column, column) for column in columns]
    return nx.relabel_nodes(graph, known)


def _parse(text: str, suffix: str, known: _Names) -> nx.DiGraph:
    if suffix == ".graphml" or re.match(r"\s*<(\?xml|graphml|!--)", text):
        return _parse_graphml(text, known)
    if dot.OPENING.search(text):
        return dot.parse_dot(text)
    if _ARROW.search(text):
        return _parse_arrows(text)
    return _parse_edge_list(text, known)


def _parse_graphml(text: str, known: _Names) -> nx.DiGraph:
    try:
        graph = nx.parse_graphml(text.lstrip())
    except (ParseError, nx.NetworkXError, KeyError, ValueError) as error:
        raise GraphError(f"The GraphML cannot be read ({error}). Export it again.") from error
    if not graph.is_directed():
        raise GraphError('The graph is undirected. Export it with edgedefault="directed".')
    # Editors number the nodes and keep their names in an attribute.
    if all(re.fullmatch(r"n?\d+", node) and node not in known for node in graph):
        labels = {n: str(a.get("name", a.get("label", n))) for n, a in graph.nodes(data=True)}
        if len(set(labels.values())) < len(labels):
            raise GraphError("Two nodes have the same label. Give each its column's name.")
        graph = nx.relabel_nodes(graph, labels)
    return nx.DiGraph(graph)


def _parse_arrows(text: str) -> nx.DiGraph:
    graph = nx.DiGraph()
    for number, line in enumerate(text.split("\n"), start=1):
        for parts in _statements(line):
            nodes, arrows = [part.strip().strip('"') for part in parts[::2]], parts[1::2]
            if not all(nodes) or not all(map(_ARROW.fullmatch, arrows)):
                raise GraphError(f"Line {number} is {line.strip()!r}. Write edges as a -> b.")
            graph.add_nodes_from(nodes)
            for arrow, pair in zip(arrows, pairwise(nodes), strict=True):
                graph.add_edge(*(pair[::-1] if arrow[0] in "<←" else pair))
    return graph


def _statements(line: str) -> list[list[str]]:
    """Split a line at semicolons into lists in which names and arrows alternate."""
    statements = [[""]]
    for token in _TOKEN.findall(line):
        if token == ";":
            statements.append([""])
        elif _ARROW.match(token):
            statements[-1] += [token, ""]
        elif token == "#" or not token.startswith("#"):
            statements[-1][-1] += token
    return [parts for parts in statements if "".join(parts).strip() not in ("", "#")]


def _parse_edge_list(text: str, known: _Names) -> nx.DiGraph:
    uncommented = re.sub(r"(?m)^#( .*)?$", "", text)
    separator = next((mark for mark in "\t;,|" if mark in uncommented), " ")
    rows = [
        delimited.Row(line, [cell.strip() for cell in cells])
        for line, cells in delimited.rows(uncommented, separator)
        if "".join(cells).strip()
    ]
    header = _header(rows[0].cells, known) if rows else None
    graph = nx.DiGraph()
    for line, cells in rows[1:] if header else rows:
        if header is None and any(cells[2:]):
            raise GraphError(
                f"Line {line} has {len(cells)} cells. Write parent,child on each line, or add a "
                "header with the columns source and target."
            )
        ends = [cells[k] for k in header or (0, 1) if k < len(cells) and cells[k]]
        nx.add_path(graph, ends)
    return graph


def _header(cells: list[str], known: _Names) -> tuple[int, int] | None:
    """Give the positions of parent and child, if the cells are a header and not an edge."""
    words = [cell.casefold() for cell in cells]
    for parent, child in _HEADERS:
        if parent in words and child in words and not all(cell in known for cell in cells):
            return words.index(parent), words.index(child)
    return None
