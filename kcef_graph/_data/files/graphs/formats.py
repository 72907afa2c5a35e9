"""Telling graph formats apart, and matching their nodes to columns."""

import re
from collections.abc import Collection, Hashable, Iterable
from xml.etree.ElementTree import ParseError

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files.graphs import arrows, dagitty, dot, edges, listed, tabular

_GML_GAP = r"(?:\s|#[^\n]*)*+"
# DOT's `graph [rankdir=LR]` has an equals sign where GML has a value.
_GML = re.compile(rf'(?m)(?:^|["\d] )[ \t]*graph{_GML_GAP}\[{_GML_GAP}\w++{_GML_GAP}[^=\]]')
_GML_COMMENT = re.compile(r'("[^"]*")|#[^\n]*')


def is_graph_text(text: str) -> bool:
    """Tell a graph that is written out from a keyword or a path."""
    signs = rf'\n|\{{.*\}}|^\s*[<\[].*[>\]"]\s*$|{arrows.ARROW}'
    return bool(re.search(signs, text) or _GML.search(text))


def parse_graph(text: str, names: Iterable[Hashable] = ()) -> nx.DiGraph:
    """Read any format. Text that spells one of the columns' `names` becomes that name.

    Raises:
        GraphError: The text is malformed or empty, or an edge leaves its direction open.
    """
    known = {str(name): name for name in names}
    try:
        graph = _parse(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")), known)
    except RecursionError:
        raise GraphError("The graph's brackets are nested too deeply. Flatten them.") from None
    if len(graph) == 0:
        raise GraphError("The graph is empty. Write one edge per line, as in a -> b.")
    for node, given in nx.get_node_attributes(graph, "columns").items():
        columns = map(str.strip, str(given).split(","))
        graph.nodes[node]["columns"] = [known.get(column, column) for column in columns]
    return edges.resolve(nx.relabel_nodes(graph, known))


def _parse(text: str, known: Collection[str]) -> nx.DiGraph:
    if re.match(r"\s*<(\?xml|graphml|!--)", text):
        return _with_labels(_by_networkx(text, "GraphML"), known)
    if dot.START.search(text):
        return _with_labels(dot.parse(text), known)
    if start := dagitty.START.search(text):
        return dagitty.parse(text[start.end() :])
    if _GML.search(text):
        return _with_labels(_by_networkx(text, "GML"), known, ids_are_arbitrary=True)
    if listed.TETRAD.search(text):
        return listed.parse_tetrad(text, known)
    for signature, parse in listed.FORMATS:
        if signature.search(text):
            return parse(text)
    if re.match(r'\s*(\[\s*)?(\{\s*"|\[\s*")', text):
        raise GraphError("The graph is JSON. Load it with json and pass its list of edges.")
    return arrows.parse(text, known) if arrows.has_arrows(text) else tabular.parse(text, known)


def _by_networkx(text: str, form: str) -> nx.DiGraph:
    try:
        if form == "GML":
            # A quotation mark in a comment would start a string for networkx.
            found = nx.parse_gml(_GML_COMMENT.sub(r"\1", text), label="id")
        else:
            found = nx.parse_graphml(text.lstrip())
    except (ParseError, nx.NetworkXError, LookupError, ValueError, TypeError) as error:
        raise GraphError(f"The {form} cannot be read ({error}). Export it again.") from error
    graph = nx.DiGraph(nx.relabel_nodes(found, str))
    if not found.is_directed():
        edges.mark_undirected(graph)
    return graph


def _with_labels(
    graph: nx.DiGraph, known: Collection[str], *, ids_are_arbitrary: bool = False
) -> nx.DiGraph:
    """Name the nodes by their labels, if those match more columns or the ids are only numbers."""
    labels = {n: str(a.get("name", a.get("label", n))) for n, a in graph.nodes(data=True)}
    numbered = ids_are_arbitrary or all(re.fullmatch(r"n?\d+", node) for node in graph)
    by_id = sum(node in known for node in graph)
    by_label = sum(label in known for label in labels.values())
    if by_label < by_id or (by_label == by_id and not numbered):
        return graph
    if len(set(labels.values())) < len(labels):
        raise GraphError("Two nodes have the same label. Give each its column's name.")
    return nx.relabel_nodes(graph, labels)
