"""`kg.fit` and the model, as a user meets them."""

from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import kcef_graph as kg


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    age = rng.integers(20, 80, 150).astype("int32")
    arm = pd.Categorical(rng.choice(["high", "low"], 150), ["low", "high"], ordered=True)
    level = rng.gamma(3, age / 30).astype("float32")
    return pd.DataFrame(
        {"age": age, "arm": arm, "level": level, "sick": level > rng.normal(5, 2, 150)}
    )


@pytest.fixture(scope="module")
def model(table):
    return kg.fit(table, "markov")


def test_draws_keep_dtypes_and_bounds(model, table):
    draws = model.sample(2000, rng=0)
    assert draws.dtypes.equals(table.dtypes)
    assert draws.level.min() >= 0
    assert draws.sick.mean() == pytest.approx(table.sick.mean(), abs=0.07)
    assert model.sample(0).dtypes.equals(table.dtypes)


@pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")
def test_workers_change_no_result(model, table):
    other = kg.fit(table, "markov", n_jobs=2)
    draws = model.sample(3000, rng=1)
    pd.testing.assert_frame_equal(other.sample(3000, rng=1, n_jobs=2), draws, check_exact=True)
    rows = pd.concat([draws, draws])
    np.testing.assert_array_equal(other.logpdf(rows, n_jobs=2), model.logpdf(rows))


def test_every_form_of_table_scores_alike(model, table):
    expected = model.logpdf(table)
    for form in (table.iloc[:, ::-1].assign(extra=1), table.to_dict("list"), pl.from_pandas(table)):
        np.testing.assert_allclose(model.logpdf(form), expected)
    np.testing.assert_allclose(model.logpdf(table, by_node=True).sum(axis=1), expected)


def test_inputs_are_left_alone_and_the_graph_is_frozen(table):
    graph, before = nx.DiGraph([("arm", "sick")]), table.copy()
    model = kg.fit(table, graph)
    graph.add_edge("sick", "age")
    assert list(model.graph.edges) == [("arm", "sick")]
    assert nx.is_frozen(model.graph)
    pd.testing.assert_frame_equal(table, before)


def test_the_summary_counts_each_nodes_complete_rows(table):
    holed = table.assign(level=table.level.mask(table.index < 30))
    summary = kg.fit(holed, [("arm", "level"), ("arm", "sick")]).summary()
    assert summary["rows"].to_dict() == {"arm": 150, "level": 120, "sick": 150}
    assert summary.loc["level", ["type", "lower", "parents"]].tolist() == [
        "continuous",
        0,
        ("arm",),
    ]


def test_a_learned_graph_finds_the_dependence(table):
    edges = kg.fit(table[["arm", "level", "sick"]], "learn").graph.edges
    assert [set(edge) for edge in edges] == [{"level", "sick"}]


def test_arguments_broadcast_against_the_rows(model):
    law = model["level"].given({"arm": ["low", "high", "low"]})
    assert law.pdf(np.linspace(1, 5, 7)[:, None]).shape == (7, 3)
    assert law.sample((2, 4), rng=0).shape == (2, 4, 3)
    with pytest.raises(kg.DataError, match="broadcast"):
        law.pdf([1.0, 2.0])


@pytest.mark.parametrize(
    ("change", "graph", "error", "message"),
    [
        (lambda t: t, [("age", "arm"), ("arm", "age")], kg.GraphError, "age -> arm -> age"),
        (lambda t: t, [("age", "levle")], kg.GraphError, "Did you mean 'level'"),
        (lambda t: t.set_axis(list("abab"), axis=1), "full", kg.DataError, "duplicate"),
        (lambda t: t.assign(level=np.r_[np.inf, t.level[1:]]), "full", kg.DataError, "'level'"),
        (lambda t: t[:3], "full", kg.DataError, "Too few rows"),
    ],
)
def test_bad_input_is_named(table, change, graph, error, message):
    with pytest.raises(error, match=message):
        kg.fit(change(table), graph)


def test_the_notebook_view_keeps_text_as_text():
    table = {"<b>x</b>": ["<i>", "$a$"] * 10, "y": [0, 1, 1, 1] * 5}
    model = kg.fit(table, "markov")
    for html in (model._repr_html_(), model["y"]._repr_html_()):
        texts = [
            text for element in ElementTree.fromstring(html).iter() for text in element.itertext()
        ]
        assert {"<b>x</b>", "categorical", "20"} <= set(texts)
        assert "$a$, <i>" in "".join(texts)
        assert "$a$" not in html
