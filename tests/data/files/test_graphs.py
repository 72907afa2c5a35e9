import networkx as nx
import pytest

from kcef_graph._common.errors import GraphError
from kcef_graph._data.files.graphs import read_graph

NAMES = ["age", "mg/dL", 3, "lone"]
EDGES = {("age", "mg/dL"), ("age", 3), ("mg/dL", 3)}


def graphml(numbered=False):
    graph = nx.DiGraph(sorted(EDGES, key=str))
    graph.add_node("lone")
    if numbered:
        graph = nx.convert_node_labels_to_integers(graph, 10, label_attribute="label")
    return "\n".join(nx.generate_graphml(graph))


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "g.txt").write_text(text, encoding="utf-8-sig")
        return read_graph(tmp_path / "g.txt", NAMES)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "age,mg/dL\nage,3\nmg/dL,3\nlone\n",
        "weight;Target;Source\n1;mg/dL;age\n1;3;age\n\n1; 3 ;mg/dL\n;;lone\n",
        "age mg/dL\nage 3\nmg/dL 3\nlone",
        '# causes\nage -> "mg/dL" -> 3  # chain\n3 <- age; lone\n',
        'digraph g { node [shape=box]; age -> {"mg/dL" 3}; subgraph s {"mg/dL":e -> 3; lone} }',
        graphml(),
        graphml(numbered=True),
    ],
    ids=["csv", "header", "spaces", "arrows", "dot", "graphml", "labels"],
)
def test_formats(read, text):
    graph = read(text)
    assert set(graph.edges) == EDGES
    assert set(graph) == set(NAMES)


def test_vector_node(read):
    assert read('digraph { v [columns="age, 3"]; v -> lone }').nodes["v"]["columns"] == ["age", 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a -> b\nb ->\n", "Line 2"),
        ("a <-> b\n", "Line 1"),
        ("a,b,c\n", "Line 1 has 3 cells"),
        ("graph { a -- b }", "directed"),
        ("digraph { a -> }", "syntax"),
        ("<graphml", "GraphML"),
        (graphml().replace('"directed"', '"undirected"'), "undirected"),
        ("\n", "empty"),
    ],
)
def test_bad_files(read, text, message, capsys):
    with pytest.raises(GraphError, match=f"g.txt: .*{message}"):
        read(text)
    assert capsys.readouterr().out == ""
