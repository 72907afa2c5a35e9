"""The formats of Bayesian-network tools, which list the nodes and then what joins them."""

import re
from collections.abc import Collection

import networkx as nx

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files.graphs.edges import join

TETRAD = re.compile(r"(?ms)^[ \t]*Graph Nodes:(.*?)Graph Edges:")
_TETRAD_HEADING = re.compile(r"(?m)^[ \t]*[^\d\s].*:[ \t]*$|^[ \t]*Graph [\w ]+:")


def parse_tetrad(text: str, known: Collection[str]) -> nx.MultiDiGraph:
    """Read the list of nodes, and the edges up to the next heading."""
    _, nodes, rest = TETRAD.split(text, maxsplit=1)
    graph = nx.empty_graph(_tetrad_nodes(nodes.strip(), known), nx.MultiDiGraph)
    # Names may hold spaces, and remarks may follow an edge.
    name = "|".join(map(re.escape, sorted(graph, key=len, reverse=True)))
    edge = re.compile(rf"(?:\d+\.\s+)?\(?({name})\)?\s+([<o-]-[>o-])\s+\(?({name})\)?(?!\S)")
    lines = map(str.strip, _TETRAD_HEADING.split(rest)[0].split("\n"))
    for line in filter(None, lines):
        found = edge.match(line)
        if found is None:
            raise GraphError(f"{line!r} does not join two of the graph's nodes. Correct it.")
        left, arrow, right = found.groups()
        join(graph, [left], arrow, [right])
    return graph


def _tetrad_nodes(text: str, known: Collection[str]) -> list[str]:
    """Releases have put semicolons, commas or spaces between nodes, and latent ones in brackets."""
    if text in known:
        return [text]
    separator = next((mark for mark in ";," if mark in text), " ")
    names = (name.strip() for name in re.split(f"[{separator}\n]", text))
    return [name if name in known else re.sub(r"^\((.*)\)$", r"\1", name) for name in names if name]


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
    (re.compile(r'\A\s*(\[1\] )?"?(\[[^][\n"]+\]\s*)+"?\s*\Z'), _model_string),
    (re.compile(r"^\s*network\b[^{\n]*\s*\{", re.M), _bif),
)
"""Each format's signature and its reader."""
