import networkx as nx
import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg
from kcef_graph._common.errors import GraphError
from kcef_graph._data.dag import directed_graph

NAMES = ["age", "mg/dL", 3, "lone"]
EDGES = {("age", "mg/dL"), ("age", 3), ("mg/dL", 3)}


def network(numbered=False):
    graph = nx.DiGraph(sorted(EDGES, key=str))
    graph.add_node("lone")
    return (
        nx.convert_node_labels_to_integers(graph, 10, label_attribute="label")
        if numbered
        else graph
    )


def graphml(numbered=False):
    return "\n".join(nx.generate_graphml(network(numbered)))


MATRIX = nx.to_pandas_adjacency(network(), dtype=int)
TETRAD = "Graph Nodes:\nage;mg/dL;3;lone\n\nGraph Edges:\n1. age --> mg/dL dd nl\n2. age --> 3\n"
NUMBERED = 'digraph { 0 [@=age]; 1 [@="mg/dL"]; 2 [@=3]; 4 [@=lone]; 0 -> {1 2}; 1 -> 2 }'
FORMATS = {
    "csv": "age,mg/dL\nage,3\nmg/dL,3\nlone\n",
    "header": "weight;Target;Source\n1;mg/dL;age\n1;3;age\n\n1; 3 ;mg/dL\n;;lone\n",
    "unnamed weights": "from,to\nage,mg/dL,1\nage,3,2\nmg/dL,3,1\nlone,,\n",
    "spaces": "age mg/dL\nage 3\nmg/dL 3\nlone",
    "row names": '"from" "to"\n"1" "age" "mg/dL"\n"2" "age" "3"\n"3" "mg/dL" "3"\n"4" "lone" ""',
    "attributes": "age mg/dL {}\nage 3 {'weight': 1, 'a': 2}\nmg/dL 3 {}\nlone",
    "matrix": MATRIX.to_csv(),
    "matrix without corner": MATRIX.astype(bool).to_csv(sep=" ", index_label=False),
    "matrix without row names": MATRIX.to_csv(index=False),
    "arrows": '# causes\nage -> "mg/dL" -> 3  # chain\n3 <- age; lone\n',
    "dot": 'digraph g { node [shape=box]; age -> {"mg/dL" 3}; subgraph s {"mg/dL":e -> 3; lone} }',
    "dot backwards": """digraph { age -> 3 [label="a -- b"]; edge [dir=back]; lone // c -- d
        {"mg/dL" -> age}; "mg/dL" -> 3 [dir=both, arrowtail=none] }""",
    "dot names": NUMBERED.replace("@", "name"),
    "dot labels": NUMBERED.replace("@", "label"),
    "graphml": graphml(),
    "graphml labels": graphml(numbered=True),
    "gml": "\n".join(nx.generate_gml(network())),
    "dagitty": 'dag { bb="0,0,1,1" lone [pos="0,-1",latent] age->{"mg/dL" 3} 3 <- "mg/dL" }',
    "tetrad": TETRAD + "3. mg/dL --> 3\n\nGraph Attributes:\nScore: 1.5\n",
    "model string": "[age][lone][mg/dL|age][3|age:mg/dL]",
    "printed model string": '[1] "[age][lone][mg/dL|age][3|age:mg/dL]"',
    "bif": """network n {}\nvariable lone { type discrete [2] {a, b}; }
        probability ( mg/dL | age ) { } probability ( "3" "age" "mg/dL" ) { }""",
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "g.txt").write_text(text, encoding="utf-8-sig")
        return directed_graph(tmp_path / "g.txt", NAMES)

    return read


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
def test_formats_as_files_and_as_text(read, text):
    for graph in (read(text), directed_graph(text, NAMES)):
        assert set(graph.edges) == EDGES
        assert set(graph) == set(NAMES)


@pytest.mark.parametrize(
    "frame",
    [MATRIX, -0.5 * MATRIX[::-1], MATRIX.reset_index(), nx.to_pandas_edgelist(network())],
)
def test_frames(frame):
    assert set(kg.read_graph(frame).edges) == EDGES


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (MATRIX.iloc[:2], "same names"),
        (MATRIX.replace(1, "x"), "'x' in row 'age'"),
        (MATRIX + MATRIX.T, "cycle: age -> "),
    ],
)
def test_bad_frames(frame, message):
    with pytest.raises(GraphError, match=message):
        kg.read_graph(frame)


@pytest.mark.parametrize(
    "text",
    [
        *(f"x -> age\nage {mark} lone" for mark in ("--", "o->", "o-o")),
        *(f"dag {{ x -> age {mark} lone }}" for mark in ("--", "@->")),
        *(f"{TETRAD}3. age {mark} lone" for mark in ("---", "o->")),
        *(
            f"digraph {{ 0 [label=age]; 1 [label=lone]; 0 -> 1 [{attributes}] }}"
            for attributes in ("dir=none", "arrowhead=none", "dir=both, arrowtail=odot")
        ),
        "graph { age -- lone }",
        "\n".join(nx.generate_gml(nx.Graph([("age", "lone")]))),
    ],
)
def test_an_edge_with_no_single_direction_is_named(text):
    with pytest.raises(GraphError, match=r"The edge age \S+ lone is undirected"):
        kg.read_graph(text)


GML = 'node [ id 0 label "a" ] node [ id 1 label "b" ] edge [ source 0 target 1 ]'


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("/* a study */ DiGraph /* of one */ <g> { a -> b };", "ab"),
        ("# 1 dot\nstrict digraph\n{ a -> {b, c}; {b c} -> d }", "ab ac bd cd"),
        ("digraph { a, b -> c:port:n -> d [color=red; weight=2][bold] }", "ac bc cd"),
        ("digraph { b -> a [color=red; dir=back]; rankdir=LR; a -> c [style=invis] }", "ab"),
        ('digraph { <a> -> "" + "b"; a [label=<\n<b>x -- y</b>\n>] }', "ab"),
        ('digraph { 1 [label=<<i>a</i>>]; 2 [label="b"]; 1 -> 2 [label="\\" -> \\\\"] }', "ab"),
        ("digraph { subgraph s { b }; a -> subgraph s { c -> d } }", "ab ac ad cd"),
        ("digraph { { edge [dir=back] b -> a } b -> c; é->c }", "ab bc éc"),
        ("graph { a -- b [dir=forward] }", "ab"),
        ('strict dag "a study" {\n// c -> a\na -> b [beta=-.3], c <- b # d\n}', "ab bc"),
        ("dag G { a -> { b -> c } }", "ab ac bc"),
        (f'Creator "x" graph [ directed 1 {GML} ]', "ab"),
        (f'graph\n# a 5" disk\n[\n# more\ndirected 1\n{GML}\n]', "ab"),
        ('graph[directed 1 node[id "p" label "é"] node[id "b"] edge[source "p" target "b"]]', "éb"),
        ("Graph Nodes:\n(a);b;c\n\nGraph Edges:\n1. a --> b\n2.  c <-- (a)\n", "ab ac"),
        ("Graph Nodes:\na b c\nGraph Edges:\na --> b\n\nAmbiguous triples:\n1. <a, b, c>", "ab"),
    ],
)
def test_each_language_is_read_by_its_own_grammar(text, edges):
    graph = kg.read_graph(text)
    assert set(graph.edges) == set(map(tuple, edges.split()))
    assert set(graph) <= set("abcdé")


def test_labels_win_over_ids_that_are_also_column_names():
    text = "\n".join(nx.generate_gml(nx.DiGraph([(1, 0)])))
    assert list(directed_graph(text, [0, 1]).edges) == [(1, 0)]


@pytest.mark.parametrize(
    "text",
    [
        "age -> 3; age <-> 3; 3 ↔ age; 3 <-> 3",
        "dag { { age <-> 3 } age -> 3 }",
        "digraph { a [label=age]; a -> 3 [dir=both]; a -> 3 }",
        "digraph { age <-> 3; age -> 3 }",
        "Graph Nodes:\nage;3\n\nGraph Edges:\n1. age <-> 3\n2. age --> 3",
    ],
)
def test_a_bidirected_edge_is_listed_beside_the_directed_ones(text):
    graph = kg.read_graph(directed_graph(text, NAMES))
    assert list(graph.edges) == [("age", 3)]
    assert graph.graph["bidirected"] == [("age", 3)]


def test_a_hidden_cause_is_honoured_or_refused():
    hidden, a, b, c = np.random.default_rng(0).normal(size=(4, 200))
    table = {"a": a + hidden, "b": b + hidden, "c": c}
    graph = kg.read_graph("a <-> b; c")
    tested = kg.check_graph(table, graph)[["node", "other"]].to_numpy()
    assert set(map(frozenset, tested)) == {frozenset("ac"), frozenset("bc")}
    assert len(kg.plots.graph(graph).texts) == 4
    with pytest.raises(GraphError, match="a <-> b says that the two share a hidden cause"):
        kg.fit(table, graph)
    with pytest.raises(GraphError, match="hidden cause"):
        kg.learn_graph(table, required=graph)
    graph.graph["bidirected"].append(("a", "z"))
    with pytest.raises(GraphError, match="pairs of the graph's nodes"):
        kg.check_graph(table, graph)
    assert "bidirected" not in kg.read_graph("a -> b").graph


def test_graph_arguments_take_text_paths_and_frames(tmp_path):
    table = np.random.default_rng(0).integers(0, 2, (40, 2))
    (path := tmp_path / "g.txt").write_text("1 -> 0")
    for graph in ("1 -> 0", path, str(path), pd.DataFrame([[0, 0], [1, 0]])):
        assert list(kg.fit(table, graph).graph.edges) == [(1, 0)]
    assert list(kg.learn_graph(table, required=path, forbidden="0 -> 1").edges) == [(1, 0)]
    assert not kg.learn_graph(table[:, [0, 0]], forbidden="0 -> 1 -> 0").edges


def test_vector_node(read):
    assert read('digraph { v [columns="age, 3"]; v -> lone }').nodes["v"]["columns"] == ["age", 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a -> b\nb ->\n", "Line 2"),
        ("a -> b, a -> c", "semicolons"),
        ("dag { a -> }", "beside an arrow"),
        ("dag { a -> b", "closing brace"),
        (TETRAD + "3. age --> x", "does not join"),
        ('{"nodes": []}', "JSON"),
        ("graph [ node [ id 0 ]", "GML"),
        ("a,b,c\n", "Line 1 has 3 cells"),
        ("graph { a -- b }", "directed"),
        ("digraph { a -> }", "syntax"),
        ("<graphml", "GraphML"),
        (graphml().replace('"directed"', '"undirected"'), "undirected"),
        ("\n", "empty"),
        ("a -> {b c}", "brace"),
        ("digraph { a -> b }\ndigraph { b -> c }", "one directed graph"),
        ("digraph {\na -> <b\n}", "line 2"),
        ("dag { a } b -> c", "after its closing brace"),
        pytest.param("digraph " + "{" * 5000, "nested", id="deep"),
    ],
)
def test_bad_files(read, text, message, capsys):
    with pytest.raises(GraphError, match=f"g.txt: .*{message}"):
        read(text)
    assert capsys.readouterr().out == ""
