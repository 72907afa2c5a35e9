"""The formats of Bayesian-network tools, which list the nodes and then what joins them."""

import re

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files.graphs.arrows import join

_TETRAD = re.compile(r"^Graph Nodes:\s*(.*)\s*Graph Edges:", re.M)


def _tetrad(text: str) -> nx.DiGraph:
    _, line, edges = _TETRAD.split(text, maxsplit=1)
    names = [name.strip() for name in line.split(";" if ";" in line else ",")]
    graph = nx.empty_graph(filter(None, names), nx.DiGraph)
    # Names may hold spaces, and remarks may follow an edge.
    node = "|".join(map(re.escape, sorted(graph, key=len, reverse=True)))
    edge = re.compile(rf"({node}) ([<o-]-[>o-]) ({node})(?!\S)")
    for written in re.findall(r"(?m)^\s*\d+\. +(.*)", edges):
        if not (found := edge.match(written)):
            raise GraphError(f"{written!r} does not join two of the graph's nodes. Correct it.")
        join(graph, *found.groups())
    return graph


def _model_string(text: str) -> nx.DiGraph:
    # R prints a string after [1].
    graph, text = nx.DiGraph(), text.strip().removeprefix("[1] ")
    for child, parents in re.findall(r"\[([^]|]+)\|?([^]]*)\]", text):
        graph.add_node(child.strip())
        graph.add_edges_from((p.strip(), child.strip()) for p in parents.split(":") if p.strip())
    return graph


def _bif(text: str) -> nx.DiGraph:
    text = re.sub(r"(?s)/\*.*?\*/|(?<!\S)//[^\n]*", "", text)
    declared = re.findall(r'\bvariable\s+"?([^{"\n]+?)"?\s*\{', text)
    graph = nx.empty_graph(declared, nx.DiGraph)
    for family in re.findall(r"\bprobability\s*\(\s*([^{\s][^{]*)\)\s*\{", text):
        # The older syntax has spaces in place of the bar and the commas.
        separated = re.search("[|,]", family) or family.strip() in graph
        names = re.split("[|,]", family) if separated else re.findall(r'"[^"]*"|\S+', family)
        child, *parents = (name.strip().strip('"') for name in names)
        graph.add_edges_from((parent, child) for parent in parents)
    return graph


FORMATS = (
    (_TETRAD, _tetrad),
    (re.compile(r'\A\s*(\[1\] )?"?(\[[^][\n"]+\]\s*)+"?\s*\Z'), _model_string),
    (re.compile(r"^\s*network\b[^{\n]*\s*\{", re.M), _bif),
)
"""Each format's signature and its reader."""
