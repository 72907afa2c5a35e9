import pickle

import networkx as nx
import pytest

from kcef_graph._common.errors import GraphError
from kcef_graph._data.dag import Dag, build_dag, graph_columns

NAMES = ["c", 1, ("a", 2)]


def with_columns(**nodes):
    graph = nx.DiGraph()
    graph.add_nodes_from((node, {"columns": columns}) for node, columns in nodes.items())
    return graph


@pytest.mark.parametrize(
    ("keyword", "parents"),
    [
        ("full", ((), ("c",), ("c", 1))),
        ("markov", ((), ("c",), (1,))),
        ("independent", ((), (), ())),
    ],
)
def test_keywords(keyword, parents):
    assert build_dag(keyword, NAMES) == Dag(tuple(NAMES), parents, tuple((n,) for n in NAMES))
    assert graph_columns(keyword) is None


def test_joint_is_one_vector_node():
    assert build_dag("joint", NAMES) == Dag(("joint",), ((),), (tuple(NAMES),))


def test_order_follows_the_table_and_not_the_edges():
    edges = [("d", "a"), ("c", "a"), ("b", "a")]
    dag = build_dag(edges, list("abcde"))
    assert dag.nodes == ("b", "c", "d", "a")
    assert dag.parents[-1] == ("b", "c", "d")
    assert dag == build_dag(nx.DiGraph(edges[::-1]).edges, list("abcde"))


def test_vector_nodes_survive_networkx_and_pickle():
    graph = with_columns(place=["y", "x"])
    graph.add_edge("place", "z")
    dag = build_dag(graph, ["x", "y", "z"])
    assert graph_columns(graph) == ["y", "x", "z"]
    assert dag.columns == (("y", "x"), ("z",))
    assert nx.is_frozen(dag.to_networkx())
    assert not nx.is_frozen(graph)
    assert build_dag(dag.to_networkx(), ["x", "y", "z"]) == pickle.loads(pickle.dumps(dag))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([("age", "dose"), ("dose", "age")], "age -> dose -> age"),
        ([("age", "age")], "age -> age"),
        ([("age", "Doze")], "Did you mean 'dose'"),
        (with_columns(a=["age"], b=["age", "dose"]), "both node 'a' and node 'b'"),
        (with_columns(a="age"), "list of column names"),
        (nx.Graph([("age", "dose")]), "undirected"),
        ([], "empty"),
        (["ab"], "not a .parent, child. pair"),
        ([("age", "dose", 1)], "not a .parent, child. pair"),
        ({"age": ["dose"]}, "dict is not a graph"),
        ("ful", "Unknown graph 'ful'.*learn. Did you mean 'full'"),
    ],
)
def test_bad_graphs(graph, message):
    with pytest.raises(GraphError, match=message):
        build_dag(graph, ["age", "dose"])
