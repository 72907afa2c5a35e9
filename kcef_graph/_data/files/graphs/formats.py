"""Telling graph formats apart, and matching their nodes to columns."""

import re
from collections.abc import Collection, Hashable, Iterable
from xml.etree.ElementTree import ParseError

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files.graphs import arrows, dot, listed, tabular

_GML = re.compile(r"^\s*graph\s*\[\s*\w+\s+[^\s=]", re.M)


def is_graph_text(text: str) -> bool:
    """Tell a graph that is written out from a keyword or a path."""
    return bool(re.search(rf'\n|\{{.*\}}|^\s*[<\[].*[>\]"]\s*$|{arrows.ARROW}', text))


def parse_graph(text: str, names: Iterable[Hashable] = ()) -> nx.DiGraph:
    """Read any format. Text that spells one of the columns' `names` becomes that name.

    Raises:
        GraphError: The text is malformed or empty, or an edge has no single direction.
    """
    known = {str(name): name for name in names}
    graph = _with_labels(_parse(re.sub(r"\r\n?", "\n", text), known), known)
    if len(graph) == 0:
        raise GraphError("The graph is empty. Write one edge per line, as in a -> b.")
    for left, right, mark in graph.edges(data=arrows.UNDIRECTED):
        if mark:
            raise GraphError(
                f"The edge {left} {mark} {right} is undirected or bidirected. Write it as "
                f"{left} -> {right} or {right} -> {left}, or remove it."
            )
    for node, given in nx.get_node_attributes(graph, "columns").items():
        columns = map(str.strip, str(given).split(","))
        graph.nodes[node]["columns"] = [known.get(column, column) for column in columns]
    return nx.relabel_nodes(graph, known)


def _parse(text: str, known: Collection[str]) -> nx.DiGraph:
    if re.match(r"\s*<(\?xml|graphml|!--)", text):
        return _by_networkx(text, "GraphML")
    if dot.START.search(text):
        return dot.parse(text)
    if start := arrows.DAGITTY.search(text):
        return arrows.parse_dagitty(text[start.end() :])
    if _GML.search(text):
        return _by_networkx(text, "GML")
    for signature, parse in listed.FORMATS:
        if signature.search(text):
            return parse(text)
    if re.match(r'\s*(\[\s*)?(\{\s*"|\[\s*")', text):
        raise GraphError("The graph is JSON. Load it with json and pass its list of edges.")
    return arrows.parse(text, known) if arrows.has_arrows(text) else tabular.parse(text, known)


def _by_networkx(text: str, form: str) -> nx.DiGraph:
    try:
        found = nx.parse_gml(text, label="id") if form == "GML" else nx.parse_graphml(text.lstrip())
    except (ParseError, nx.NetworkXError, LookupError, ValueError, TypeError) as error:
        raise GraphError(f"The {form} cannot be read ({error}). Export it again.") from error
    graph = nx.DiGraph(nx.relabel_nodes(found, str))
    if not found.is_directed():
        nx.set_edge_attributes(graph, "--", arrows.UNDIRECTED)
    return graph


def _with_labels(graph: nx.DiGraph, known: Collection[str]) -> nx.DiGraph:
    """Tools number the nodes, and keep their names in an attribute."""
    labels = {n: str(a.get("name", a.get("label", n))) for n, a in graph.nodes(data=True)}
    numbered = all(re.fullmatch(r"n?\d+", node) for node in graph)
    named = all(label in known for label in labels.values())
    if not (named or numbered) or all(node in known for node in graph):
        return graph
    if len(set(labels.values())) < len(labels):
        raise GraphError("Two nodes have the same label. Give each its column's name.")
    return nx.relabel_nodes(graph, labels)
