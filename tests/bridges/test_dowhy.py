# ruff: noqa: E402
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg
from tests.bridges.support import QUICK, curved_table, mixed_table, require

require("dowhy")

from dowhy import gcm

from kcef_graph.bridges.dowhy import KCEFLabelMechanism, KCEFMechanism, KCEFRootMechanism, to_scm

pytestmark = pytest.mark.usefixtures("global_seed")


@pytest.fixture(autouse=True)
def quiet_and_serial(monkeypatch):
    monkeypatch.setattr(gcm.config, "show_progress_bars", False)
    monkeypatch.setattr(gcm.config, "default_n_jobs", 1)


@pytest.fixture(scope="module")
def table():
    """DoWhy sorts x10 before x2, and the two have very different effects."""
    rng = np.random.default_rng(0)
    x2, x10, noise = rng.normal(size=(3, 100))
    y = 2 * x2 + 0.5 * x10 + 0.3 * noise
    return pd.DataFrame({"x2": x2, "x10": x10, "y": y, "z": y + rng.normal(size=100)})


@pytest.fixture(scope="module")
def model(table):
    return kg.fit(table, [("x2", "y"), ("x10", "y"), ("y", "z")])


@pytest.mark.parametrize("do", [{"x2": lambda x: 0.5}, {"x10": lambda x: 0.5 * x}])
def test_counterfactuals_equal_ours(model, table, do):
    assert model["y"].parents == ("x2", "x10")
    theirs = gcm.counterfactual_samples(to_scm(model), do, observed_data=table[:20])
    ours = model.counterfactual(table[:20], do)
    assert (ours["z"] != table["z"][:20]).all()
    np.testing.assert_allclose(theirs[ours.columns], ours, atol=1e-6)


def test_an_intervention_follows_the_conditional_law(model):
    do = {"x2": lambda x: 1.0, "x10": lambda x: -1.0}
    draws = gcm.interventional_samples(to_scm(model), do, num_samples_to_draw=1000)
    assert stats.kstest(draws["y"], model["y"].given({"x2": 1.0, "x10": -1.0}).cdf).pvalue > 1e-4
    assert draws["y"].mean() == pytest.approx(1.5, abs=0.2)


def test_an_anomaly_is_traced_to_its_node(model):
    row = pd.DataFrame({"x2": [0.0], "x10": [0.0], "y": [5.0], "z": [5.0]})
    shares = gcm.attribute_anomalies(to_scm(model), "z", row, num_distribution_samples=200)
    assert max(shares, key=lambda name: shares[name][0]) == "y"


def test_arrow_strength_is_the_variance_that_each_parent_adds(model, table):
    options = {"num_samples_conditional": 400, "max_num_runs": 20, "n_jobs": 1}
    strengths = gcm.arrow_strength(to_scm(model), "y", **options)
    assert strengths["x2", "y"] == pytest.approx(4 * table["x2"].var(), rel=0.3)
    assert strengths["x10", "y"] == pytest.approx(0.25 * table["x10"].var(), rel=0.3)


def test_every_kind_of_column_is_drawn_from_its_law(mixed):
    draws = gcm.draw_samples(to_scm(mixed), 1000)
    assert (mixed.check(draws)["pit_pvalue"] > 1e-4).all()
    assert np.isfinite(mixed.logpdf(draws)).all()
    assert draws["cured"].dtype == bool


def test_noise_gives_back_every_kind_of_value(mixed):
    rows = mixed_table()
    same = gcm.counterfactual_samples(to_scm(mixed), {}, observed_data=rows)
    for name in ("arm", "dose", "visits", "grade", "cured"):
        assert list(same[name]) == list(rows[name])
    np.testing.assert_allclose(same[["share", "cost"]], rows[["share", "cost"]], atol=1e-6)


def test_a_text_parent_has_our_counterfactual(mixed):
    rows = mixed_table()[:10]
    theirs = gcm.counterfactual_samples(to_scm(mixed), {"arm": lambda x: "c"}, observed_data=rows)
    ours = mixed.counterfactual(rows, {"arm": "c"}, rng=0)
    np.testing.assert_allclose(theirs["share"], ours["share"], atol=1e-6)


@pytest.mark.parametrize("levels", [("down", "up"), (False, True)])
def test_effects_and_influences_on_a_label(levels):
    x, noise = np.random.default_rng(0).normal(size=(2, 100))
    rows = pd.DataFrame({"x": x, "sign": np.array(levels)[(x + noise > 0).astype(int)]})
    scm = to_scm(kg.fit(rows))
    scm.set_causal_mechanism("sign", KCEFLabelMechanism())
    gcm.fit(scm, rows)
    scm = pickle.loads(pickle.dumps(scm))
    low, high = scm.causal_mechanism("sign").estimate_probabilities(np.array([-1.0, 1.0]))[:, 1]
    arms = {"x": lambda _: 1.0}, {"x": lambda _: -1.0}
    effect = gcm.average_causal_effect(scm, "sign", *arms, num_samples_to_draw=2000)
    assert effect == pytest.approx(high - low, abs=0.05)
    sizes = {"num_samples_randomization": 100, "num_samples_baseline": 100}
    shares = gcm.intrinsic_causal_influence(scm, "sign", "exact", num_training_samples=10, **sizes)
    # The two noises settle the label, so their shares add up to the entropy of a fair coin.
    assert sum(shares.values()) == pytest.approx(np.log(2), abs=0.05)
    assert min(shares.values()) > 0.2


def test_labels_have_probabilities_and_arrow_strengths(mixed):
    scm, shares = to_scm(mixed), np.array([0.8, 0.2, 0.8])
    mechanism = scm.causal_mechanism("grade")
    levels = mechanism.get_class_names(np.arange(3))
    expected = mixed["grade"].given(shares).pdf(np.array(levels)[:, None]).T
    np.testing.assert_allclose(mechanism.estimate_probabilities(shares), expected)
    options = {"num_samples_conditional": 100, "max_num_runs": 20, "n_jobs": 1}
    strong, weak = (gcm.arrow_strength(scm, name, **options) for name in ("grade", "cured"))
    assert strong["share", "grade"] > weak["share", "cured"] > 0


def test_an_anomaly_is_traced_past_categorical_parents(mixed):
    row = mixed_table()[:1].assign(arm="a", dose=2.5, share=0.999)
    shares = gcm.attribute_anomalies(to_scm(mixed), "share", row, num_distribution_samples=200)
    assert max(shares, key=lambda name: shares[name][0]) == "share"


def test_dowhy_fits_mechanisms_that_are_assigned_by_hand():
    rows = mixed_table()
    scm = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("arm", "share"), ("share", "cured")]))
    scm.set_causal_mechanism("arm", KCEFRootMechanism())
    scm.set_causal_mechanism("share", KCEFMechanism(QUICK, kind=kg.Continuous(0, 1)))
    scm.set_causal_mechanism("cured", KCEFLabelMechanism())
    gcm.fit(scm, rows)
    draws = gcm.draw_samples(pickle.loads(pickle.dumps(scm)), 500)
    assert draws["share"].between(0, 1).all()
    assert draws.groupby("arm")["share"].mean().is_monotonic_increasing
    with pytest.raises(RuntimeError, match=r"gcm\.fit"):
        scm.causal_mechanism("arm").clone().draw_samples(1)


def test_a_new_fit_keeps_kinds_and_level_order_and_leaves_the_model_alone(mixed):
    rows, scm = mixed_table(), to_scm(mixed, estimator=QUICK)
    before = mixed.logpdf(rows)
    gcm.fit(scm, rows.assign(visits=rows["visits"] + 10))
    assert scm.causal_mechanism("visits").node.given(0.5).median() > 10
    assert scm.causal_mechanism("cost").node.given(0.5).cdf(0.0) > 0.2
    ends = scm.causal_mechanism("grade").evaluate(np.full(2, 0.5), np.array([0.0, 1.0]))
    assert list(ends.ravel()) == ["low", "high"]
    np.testing.assert_array_equal(mixed.logpdf(rows), before)


def test_a_new_fit_takes_intervals_as_levels():
    rows = curved_table(40).assign(band=lambda t: pd.cut(t["y"], [-9, -0.5, 0.5, 9]))
    scm = to_scm(kg.fit(rows, [("x", "band")], estimator=QUICK), estimator=QUICK)
    gcm.fit(scm, rows)
    names = scm.causal_mechanism("band").get_class_names(np.arange(3))
    assert list(map(str, names)) == list(map(str, rows["band"].cat.categories))


def test_draws_follow_the_global_seed(model, global_seed):
    first, second = (gcm.draw_samples(to_scm(model), 3) for _ in range(2))
    global_seed()
    pd.testing.assert_frame_equal(gcm.draw_samples(to_scm(model), 3), first)
    assert (first != second).all(axis=None)


def test_a_set_node_is_a_constant_and_a_far_one_warns(model):
    assert (gcm.draw_samples(to_scm(model.intervene({"y": 1.0})), 3)["y"] == 1.0).all()
    with pytest.warns(kg.ExtrapolationWarning, match="'y'"):
        gcm.interventional_samples(to_scm(model), {"y": lambda y: 50.0}, num_samples_to_draw=3)


def test_models_that_dowhy_cannot_hold_are_refused(model, paired):
    with pytest.raises(kg.GraphError, match=r"'pair'.*each column a node"):
        to_scm(paired)
    with pytest.raises(kg.DataError, match=r"'y'.*function"):
        to_scm(model.intervene({"y": np.tanh}))
    with pytest.raises(kg.GraphError, match=r"'z'.*Rename"):
        to_scm(kg.fit(curved_table(20).rename(columns={"x": 0}), estimator=QUICK))


def test_bad_arrays_name_the_node(model, mixed):
    mechanism = to_scm(model).causal_mechanism("y")
    with pytest.raises(kg.DataError, match="'y' takes 'x10', 'x2'"):
        mechanism.draw_samples(np.zeros((2, 3)))
    with pytest.raises(kg.DataError, match="'x2' is missing"):
        mechanism.draw_samples(np.array([[0.0, np.nan]]))
    with pytest.raises(kg.DataError, match="'y' is a rank"):
        mechanism.evaluate(np.zeros((1, 2)), np.array([-1.0]))
    with pytest.raises(kg.DataError, match="'y' needs a value"):
        mechanism.estimate_noise(np.array([np.nan]), np.zeros((1, 2)))
    with pytest.raises(kg.DataError, match="'arm' takes the levels"):
        gcm.interventional_samples(to_scm(mixed), {"arm": lambda x: "d"}, num_samples_to_draw=2)


def test_fitting_again_keeps_dates():
    trend = np.arange(60) + np.random.default_rng(0).normal(0, 3, 60)
    table = pd.DataFrame({"day": pd.date_range("2024", periods=60), "y": trend})
    scm = to_scm(kg.fit(table, "day -> y"))
    gcm.fit(scm, table)
    draws = gcm.draw_samples(scm, 200)
    days = (draws["day"] - table["day"][0]).dt.days
    assert np.median(np.abs(draws["y"] - days)) < 4
