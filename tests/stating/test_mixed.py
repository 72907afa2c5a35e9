"""Fitting around statements, and what a model with both kinds of node can do."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import kcef_graph as kg
from kcef_graph import plots
from kcef_graph._model.node import factor_of

QUICK = kg.KCEF.paper(1.0, 1.0, 0.1)


def test_fit_keeps_what_is_stated_and_computes_a_formula(table):
    nodes = {"square": kg.Formula(lambda dose: dose**2), "arm": {"b": 0.9, "a": 0.1}}
    holed = table.assign(dose=table.dose.mask(table.index < 10)).set_axis([7] * len(table))
    model = kg.fit(holed, [("square", "response"), ("arm", "response")], nodes=nodes)
    assert model.summary().rows.to_dict() == {"dose": 290, "square": 0, "arm": 0, "response": 290}
    assert model["arm"].given().pdf("b") == pytest.approx(0.9)
    assert model["response"].given({"square": 16, "arm": "b"}).mean() == pytest.approx(10.5, abs=1)
    rows = table[table.arm != "c"][:5]
    np.testing.assert_array_equal(
        model.logpdf(rows), model.logpdf(rows.assign(square=rows.dose**2))
    )
    assert model.refit(table[:100], "response").summary().rows["response"] == 100


@pytest.mark.parametrize("graph", ["full", "markov", "learn"])
def test_a_keyword_graph_yields_to_the_statements(table, graph):
    nodes = {"dose": kg.Law(lambda response: stats.uniform(0, 6))}
    model = kg.fit(table[["dose", "response"]][:60], graph, nodes=nodes, estimator=QUICK)
    assert list(model.graph.edges) == [("response", "dose")]
    assert model.columns == ("dose", "response")


def test_fit_names_a_bad_statement(table):
    with pytest.raises(kg.GraphError, match="'load' has the parent 'doze'"):
        kg.fit(table, [("dose", "response")], nodes={"load": kg.Formula(lambda doze: doze)})
    with pytest.raises(kg.GraphError, match="cycle"):
        kg.fit(table, [("dose", "response")], nodes={"dose": kg.Formula(lambda response: response)})


def test_refit_repeats_fit_with_the_remembered_options(table, tmp_path):
    fit = lambda rows: kg.fit(rows, [("dose", "response")], estimator={"response": QUICK})  # noqa: E731
    fit(table[:100]).save(tmp_path / "m")
    model = kg.load(tmp_path / "m")
    np.testing.assert_array_equal(model.refit(table).logpdf(table), fit(table).logpdf(table))
    assert model.refit(table, ["response"])["dose"] == model["dose"]


def test_refit_keeps_a_declared_kind(table):
    model = kg.fit(table[["dose"]], columns={"dose": kg.Continuous(-1, 7)}, estimator=QUICK)
    assert model.refit(table[:50]).refit(table[50:99]).summary().upper["dose"] == 7


def test_refit_leaves_statements_alone(mixed, table):
    model = mixed.refit(table.assign(response=table.response + 100))
    assert model.sample(300, rng=0).response.min() > 95
    assert model["age"] == mixed["age"]
    with pytest.raises(kg.GraphError, match="'age' is stated"):
        mixed.refit(table, ["age"])
    with pytest.raises(kg.DataError, match=r"'response' was fitted .* can be 'c'"):
        mixed.refit(table[table.arm != "c"])


def test_a_file_asks_for_its_functions(mixed, nodes, tmp_path):
    mixed.save(path := tmp_path / "m")
    functions = {name: nodes[name] for name in ("dose", "load", "grade")}
    with pytest.raises(kg.ModelFileError, match=r"dose \| age.*load \| dose, age.*grade"):
        kg.load(path)
    with pytest.raises(kg.ModelFileError, match="'load' was saved with the parents"):
        kg.load(path, nodes=functions | {"load": kg.Formula(lambda age: age)})
    with pytest.raises(kg.ModelFileError, match="no node 'doze'"):
        kg.load(path, nodes=functions | {"doze": 1})
    draws = mixed.sample(20, rng=0)
    copies = kg.load(path, nodes=functions), kg.load(path, nodes=nodes)
    for copy in (*copies, pickle.loads(pickle.dumps(mixed))):
        pd.testing.assert_frame_equal(copy.sample(20, rng=0), draws, check_exact=True)


def test_draws_pass_every_check(mixed):
    rows = mixed.sample(1000, rng=0)
    assert (mixed.check(rows).pit_pvalue > 1e-4).all()
    assert kg.diagnose(mixed.sample_chains(200, rng=0)).ok.all()
    figures = mixed.explain(rows.assign(load=-1.0)[:1]).loc[0]
    assert figures.surprise.idxmax() == "load"
    assert figures.notna().all(axis=None)


@pytest.mark.parametrize(("name", "parent"), [("response", "dose"), ("dose", "age")])
def test_gradients_match_differences(mixed, name, parent):
    rows, node = mixed.sample(20, rng=0), mixed[name]
    factor, y = factor_of(node), rows[name].to_numpy()
    slopes = factor.batch(factor.predictors.encode(rows)).value_and_gradient(y, np.arange(20)).d_x
    up, down = (node.given(rows.assign(**{parent: rows[parent] + h})) for h in (1e-2, -1e-2))
    expected = (up.logpdf(y) - down.logpdf(y)) / 2e-2
    assert slopes[:, node.parents.index(parent)] == pytest.approx(expected, abs=1e-2)


def test_a_found_relation_stays_exact_under_other_codes(table, tmp_path):
    priced = table.assign(fee=table.arm.map({"a": 2.5, "b": 7.25, "c": 1.0}))
    fee = kg.fit(priced, [("arm", "fee")])["fee"]
    kg.define({"arm": {"c": 0.5, "b": 0.5}, "fee": fee}).save(tmp_path / "m")
    model = kg.load(tmp_path / "m")
    assert set(model.sample(50, rng=0).itertuples(index=False)) == {("c", 1.0), ("b", 7.25)}
    assert model.summary().type["fee"] == "formula"


def test_a_formula_is_drawn_as_its_curve():
    model = kg.define({"x": stats.uniform(1, 2), "y": kg.Formula(lambda x: x**2)})
    x, y = plots.conditional(model["y"], ax=Figure().subplots()).lines[0].get_data()
    assert (x[0], x[-1]) == pytest.approx((1, 3), abs=0.02)
    np.testing.assert_allclose(y, x**2)


def test_pairs_leaves_out_stated_nodes_that_the_table_lacks(mixed, table):
    assert plots.pairs(mixed, table, axes=Figure().subplots(4, 4)).shape == (4, 4)


def test_a_dask_frame_is_fitted_around_statements_and_refitted(table):
    dd = pytest.importorskip("dask.dataframe")
    lazy, options = dd.from_pandas(table, npartitions=2), {"nodes": {"dose": stats.uniform(0, 6)}}
    model = kg.fit(lazy, [("dose", "response")], **options).refit(lazy)
    expected = kg.fit(table, [("dose", "response")], **options).logpdf(table)
    np.testing.assert_allclose(model.logpdf(table), expected)


def test_a_warning_points_at_the_callers_line(mixed):
    with pytest.warns(kg.ExtrapolationWarning) as caught:
        mixed.replace({"dose": stats.uniform(0, 20)})
    assert caught[0].filename == __file__


def test_workers_and_dask_give_the_same_numbers(mixed):
    dd = pytest.importorskip("dask.dataframe")
    rows = mixed.sample(2600, rng=0)
    pd.testing.assert_frame_equal(mixed.sample(2600, rng=0, n_jobs=2), rows)
    lazy = mixed.logpdf(dd.from_pandas(rows[:50], npartitions=2))
    np.testing.assert_allclose(lazy.compute(), mixed.logpdf(rows[:50]), atol=1e-5)


SQUARE = {"square": kg.Formula(lambda dose: dose**2)}


def test_weights_keep_their_rows_beside_a_computed_formula(table):
    shuffled = table.sample(frac=1, random_state=0)
    weights = (shuffled.dose > shuffled.dose.median()).astype(float)
    model = kg.fit(shuffled, [("square", "response")], nodes=SQUARE, weights=weights)
    expected = shuffled.dose[weights > 0].mean()
    assert model["dose"].given().mean() == pytest.approx(expected, abs=0.1)


@pytest.mark.filterwarnings("error::kcef_graph.DataWarning", "ignore:.*extrapolating")
@pytest.mark.parametrize("codes", [-999, {"dose": -999}])
def test_a_formula_is_not_computed_from_a_code_for_missing(table, codes):
    coded = table.assign(dose=table.dose.mask(table.index < 10, -999))
    model = kg.fit(coded, [("square", "response")], nodes=SQUARE, estimator=QUICK, na_values=codes)
    for fitted in (model, model.refit(coded, "response")):
        assert fitted.summary().rows["response"] == len(table) - 10
