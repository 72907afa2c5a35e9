"""Reading a graph from an edge list, arrow lines, DOT or GraphML."""

import io
import os
import re
from collections.abc import Hashable, Iterable, Mapping
from contextlib import redirect_stdout
from itertools import pairwise, product
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files import delimited, source

_HEADERS = {"source": "target", "from": "to", "parent": "child", "cause": "effect"}
_HEADERS |= {"src": "dst", "tail": "head"}
_DOT = re.compile(r'^\s*(strict\s+)?(di)?graph\b\s*("[^"]*"|\w+)?\s*\{', re.I | re.M)
_ARROW = "<-+>?|-+>|→|←"
# A name and what follows it: an arrow, a semicolon, a comment or the end of the line.
_STEP = re.compile(rf'((?>"[^"]*"|.)*?)(?:({_ARROW})|;|(?<!\S)#.*|$)')


def read_graph(path: str | os.PathLike[str], names: Iterable[Hashable] = ()) -> nx.DiGraph:
    """Read a graph file, telling the formats apart by content.

    Text that spells one of the columns' `names` becomes that name, whatever its type.

    Raises:
        GraphError: The file is absent, malformed, undirected or empty.
    """
    known = {str(name): name for name in names}
    with source.naming(path, GraphError):
        text = re.sub(r"\r\n?", "\n", source.decode(source.read_bytes(path)))
        if Path(path).suffix.lower() == ".graphml" or re.match(r"\s*<(\?xml|graphml|!--)", text):
            graph = _parse_graphml(text, known)
        elif _DOT.search(text):
            graph = _parse_dot(text)
        else:
            graph = _parse_arrows(text) if re.search(_ARROW, text) else _parse_pairs(text, known)
        if len(graph) == 0:
            raise GraphError("The graph is empty. Write one edge per line, as in a -> b.")
    for node, listed in nx.get_node_attributes(graph, "columns").items():
        columns = map(str.strip, str(listed).split(","))
        graph.nodes[node]["columns"] = [known.get(column, column) for column in columns]
    return nx.relabel_nodes(graph, known)


def _parse_graphml(text: str, known: Mapping[str, Hashable]) -> nx.DiGraph:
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


def _parse_dot(text: str) -> nx.DiGraph:
    import pydot

    # pydot prints a syntax error instead of raising it.
    with redirect_stdout(io.StringIO()) as printed:
        found = pydot.graph_from_dot_data(text)
    if not found:
        cause = printed.getvalue().strip().rpartition("\n")[2]
        raise GraphError(f"The DOT syntax is wrong: {cause}. Quote names that hold symbols.")
    if len(found) > 1 or found[0].get_type() != "digraph":
        raise GraphError("The file must hold one directed graph, as in digraph { a -> b }.")
    return _dot_part(found[0].obj_dict)


def _dot_part(part: str | Mapping[str, Any]) -> nx.DiGraph:
    """Convert a node or a subgraph. networkx's `from_pydot` would lose subgraphs and keep ports."""
    if isinstance(part, str):
        return nx.empty_graph([_dot_name(part)], nx.DiGraph)
    graph = nx.DiGraph()
    for name, statements in part["nodes"].items():
        for statement in statements if name not in ("node", "edge", "graph") else ():
            graph.add_node(_dot_name(name))
            if columns := statement["attributes"].get("columns"):
                graph.add_node(_dot_name(name), columns=_dot_name(columns))
    for ends in part["edges"]:
        parents, children = map(_dot_part, ends)
        graph.update(nx.compose(parents, children))
        graph.add_edges_from(product(parents, children))
    for subgraphs in part["subgraphs"].values():
        graph.update(nx.compose_all(map(_dot_part, subgraphs)))
    return graph


def _dot_name(token: str) -> str:
    """Remove quotation marks, and the port that may follow a colon."""
    quoted = re.match(r'"((?:[^"\\]|\\.)*)"', token, re.DOTALL)
    return quoted[1].replace('\\"', '"') if quoted else token.partition(":")[0]


def _parse_arrows(text: str) -> nx.DiGraph:
    graph = nx.DiGraph()
    for number, line in enumerate(text.split("\n"), start=1):
        steps = [(name.strip().strip('"'), arrow) for name, arrow in _STEP.findall(line)]
        graph.add_nodes_from(name for name, _ in steps if name)
        for (left, arrow), (right, _) in pairwise(steps):
            if arrow and (not left or not right or re.fullmatch("<-+>", arrow)):
                raise GraphError(f"Line {number} is {line.strip()!r}. Write edges as a -> b.")
            if arrow:
                graph.add_edge(*((right, left) if arrow[0] in "<←" else (left, right)))
    return graph


def _parse_pairs(text: str, known: Mapping[str, Hashable]) -> nx.DiGraph:
    text = re.sub(r"(?m)^#( .*)?$", "", text)
    separator = next((mark for mark in "\t;,|" if mark in text), " ")
    rows = {line: [c.strip() for c in cells] for line, cells in delimited.split(text, separator)}
    header = _header(next(iter(rows.values()), []), known)
    graph = nx.DiGraph()
    for line, cells in list(rows.items())[1 if header else 0 :]:
        if header is None and any(cells[2:]):
            raise GraphError(
                f"Line {line} has {len(cells)} cells. Write parent,child on each line, or add a "
                "header with the columns source and target."
            )
        nx.add_path(graph, [cells[k] for k in header or (0, 1) if k < len(cells) and cells[k]])
    return graph


def _header(cells: list[str], known: Mapping[str, Hashable]) -> tuple[int, int] | None:
    """Give the positions of parent and child, if the cells are a header and not an edge."""
    words = [cell.casefold() for cell in cells]
    for parent, child in _HEADERS.items():
        if parent in words and child in words and not all(cell in known for cell in cells):
            return words.index(parent), words.index(child)
    return None
