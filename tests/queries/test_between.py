"""Values between the levels of a numeric column."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg
from kcef_graph._model.node import factor_of

EDGES = [("dose", "y"), ("x", "y"), ("dose", "load"), ("x", "load"), ("dose", "high")]


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    dose, x = rng.choice([0, 10, 25, 50, 75, 100], 500), rng.normal(size=500)
    y = dose / 10 + x + 0.3 * rng.normal(size=500)
    high = rng.random(500) < 0.1 + 0.008 * dose
    return pd.DataFrame({"dose": dose, "x": x, "y": y, "load": 2 * dose + x, "high": high})


@pytest.fixture(scope="module")
def model(trial):
    return kg.fit(trial, EDGES, nodes={"half": kg.Formula(lambda dose: dose / 2)})


def test_a_node_interpolates_by_distance(model):
    doses = np.array([0, 5, 10, 17.5, 40, 85, 100])
    np.testing.assert_allclose(
        model["y"].given({"dose": doses, "x": 0}).mean(), doses / 10, atol=0.2
    )
    assert model["load"].given({"dose": 40, "x": 1}).mean() == pytest.approx(81)
    assert model["half"].given({"dose": 41}).mean() == pytest.approx(20.5)
    low, middle, high = model["high"].given({"dose": [25, 60, 100]}).pdf(True)
    assert low + 0.1 < middle < high - 0.1
    assert model.summary().loc["dose", "type"] == "categorical"
    with pytest.warns(kg.ExtrapolationWarning, match="'dose' was trained on 0 to 100"):
        model["y"].given({"dose": 300, "x": 0})


def test_a_node_and_its_model_agree_at_the_levels(model, trial):
    for rows in (trial[:5], trial):
        own = model["y"].given(rows).logpdf(rows["y"])
        np.testing.assert_allclose(own, model.logpdf(rows, by_node=True)["y"], atol=1e-5)


@pytest.mark.parametrize("dose", [25, 60, 33.3])
@pytest.mark.parametrize("way", ["do", "given"])
def test_draws_hold_the_number_given(model, dose, way):
    rows = model.sample(1000, **{way: {"dose": dose}}, rng=0)
    assert rows["dose"].tolist() == [dose] * 1000
    assert rows["dose"].dtype == type(dose)
    assert (rows["y"] - rows["x"]).mean() == pytest.approx(dose / 10, abs=0.2)
    np.testing.assert_allclose(rows["load"], 2 * dose + rows["x"], atol=1e-9)
    np.testing.assert_allclose(rows["half"], dose / 2)


@pytest.mark.parametrize("policy", [lambda dose: dose / 2 + 20, stats.uniform(20, 60)])
def test_a_policy_may_leave_the_levels(model, policy):
    rows = model.sample(1000, do={"dose": policy}, rng=0)
    assert rows["dose"].between(20, 80).all()
    assert rows["dose"].nunique() >= 4
    assert (rows["y"] - rows["x"] - rows["dose"] / 10).abs().mean() < 0.35


def test_evidence_below_a_value_between_levels(model):
    for query in (
        {"do": {"dose": 60}, "given": {"y": 7.0}},
        {"given": {"dose": 60, "y": 7.0}},
    ):
        assert model.sample(500, **query, rng=0)["x"].mean() == pytest.approx(0.92, abs=0.2)


def test_counterfactuals_move_between_levels(model, trial):
    rows = model.counterfactual(trial[:50], {"dose": 62.5}, rng=0)
    assert (rows["dose"] == 62.5).all()
    shifts = rows["y"] - trial["y"][:50]
    assert (shifts - (62.5 - trial["dose"][:50]) / 10).abs().median() < 0.2
    pd.testing.assert_frame_equal(model.counterfactual(trial, {"dose": lambda d: d}), trial)


def test_an_intervened_model_is_saved_and_refitted(trial, tmp_path):
    model = kg.fit(trial[["dose", "y"]]).intervene({"dose": 60})
    model.save(tmp_path / "m.kcef")
    loaded = kg.load(tmp_path / "m.kcef")
    pd.testing.assert_frame_equal(loaded.sample(20, rng=0), model.sample(20, rng=0))
    assert loaded.refit(trial).sample(500, rng=0)["y"].mean() == pytest.approx(6, abs=0.4)


def test_the_gradient_follows_the_indicators(model):
    factor, y = factor_of(model["y"]), np.array([0.2, 2.0, 6.5, 10.0])
    parents = np.column_stack([[0.3, 1.6, 3.8, 5.2], [0.1, -0.2, 0.3, 0.0]])
    assert factor.parents == ("dose", "x")
    ahead, behind = (
        factor.batch(parents + np.array([step, 0])).logpdf(y, np.arange(4))
        for step in (1e-5, -1e-5)
    )
    slopes = factor.batch(parents).value_and_gradient(y, np.arange(4)).d_x[:, 0]
    np.testing.assert_allclose(slopes, (ahead - behind) / 2e-5, rtol=1e-3, atol=1e-5)


def test_arbitrary_codes_lose_nothing():
    rng = np.random.default_rng(1)
    level, x = rng.choice(6, 1500, p=[0.2, 0.2, 0.2, 0.2, 0.16, 0.04]), rng.normal(size=1500)
    y = rng.normal(size=6)[level] + np.sin(2 * x) + 0.3 * rng.normal(size=1500)
    table = pd.DataFrame({"code": np.array([1, 2, 3, 4, 5, 999_999])[level], "x": x})
    spaced, labelled = (
        kg.fit_conditional(table[:700], y[:700], columns=kinds).given(table[700:]).logpdf(y[700:])
        for kinds in ({}, {"code": kg.Categorical()})
    )
    assert spaced.mean() > labelled.mean() - 0.02


@pytest.mark.parametrize("form", ["declared", "category", "two values"])
def test_labels_stay_labels(trial, form):
    dose = {"category": trial["dose"].astype("category"), "two values": (trial["dose"] > 20) * 100}
    kinds = {"dose": kg.Categorical()} if form == "declared" else None
    table = trial[["dose", "y"]].assign(dose=dose.get(form, trial["dose"]))[:100]
    with pytest.raises(kg.DataError, match="takes the levels"):
        kg.fit(table, columns=kinds).sample(1, do={"dose": 60})


def test_what_has_no_meaning_between_levels_is_refused(trial):
    table = trial.assign(arm=trial["dose"].map({0: "a", 10: "b", 25: "a", 100: "c"}).fillna("b"))
    model = kg.fit(table, [("x", "dose"), ("dose", "arm")])
    with pytest.raises(kg.DataError, match=r"no law for other numbers. Set the value with do="):
        model.sample(1, given={"dose": 60})
    with pytest.raises(kg.DataError, match=r"'arm' is a lookup .* no value between"):
        model.sample(1, do={"dose": 60})


@pytest.mark.filterwarnings("ignore::kcef_graph.DataWarning")
def test_format_1_refuses_a_value_between_levels():
    model = kg.load(Path(__file__).parent / "between-levels-version-1.kcef")
    np.testing.assert_allclose(
        model["y"].given({"dose": [0, 25, 100]}).mean(), [0, 2.5, 10], atol=0.3
    )
    with pytest.raises(kg.DataError, match=r"'dose' is none of .* release 0.1.0"):
        model["y"].given({"dose": 60})
    with pytest.raises(kg.DataError, match="takes the levels"):
        model.sample(1, do={"dose": 60})


def test_a_node_of_format_1_keeps_its_design_in_a_new_model():
    old = kg.load(Path(__file__).parent / "between-levels-version-1.kcef")
    table = {"dose": [0, 25, 100] * 20}
    rows = kg.fit(table).replace({"y": old["y"]}).sample(300, rng=0)
    assert (rows["y"] - rows["dose"] / 10).abs().mean() < 0.4


def test_questions_take_a_root_between_its_levels(model):
    cases = pd.DataFrame({"dose": [60, 25, 90], "x": [0, 0, np.nan]})
    np.testing.assert_allclose(
        model.marginal("y", given=cases, rng=0).mean(), [6, 2.5, 9], atol=0.3
    )
    for way in ("do", "given"):
        found = model.expectation("y", **{way: {"dose": 60}}, rng=0)
        assert float(found) == pytest.approx(6, abs=0.3)
