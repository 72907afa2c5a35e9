"""Effects' intervals against textbook ones: few clusters, rare events, ratios and subgroups."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import kcef_graph as kg


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def trial(control, treated, size, **options):
    """So many deaths in each arm of this size."""
    cells = {
        "arm": ["placebo", "placebo", "drug", "drug"],
        "fate": ["died", "survived"] * 2,
        "n": [control, size - control, treated, size - treated],
    }
    question = {"values": ("placebo", "drug"), "level": "died", "counts": "n"}
    return kg.effect(cells, "arm -> fate", "arm", "fate", **question, **options)


def wilson(events, size):
    return np.array(stats.binomtest(events, size).proportion_ci(method="wilson"))


def test_an_arm_without_events_gets_newcombes_interval():
    found = trial(3, 0, 150)
    control, treated = wilson(3, 150), wilson(0, 150)
    assert found.value == pytest.approx(-0.02)
    np.testing.assert_allclose(found.arms[["lower", "upper"]], [control, treated], atol=1e-3)
    expected = -control[1], -0.02 + np.hypot(0.02 - control[0], treated[1])
    assert found.interval() == pytest.approx(expected, abs=1e-3)
    ratio = trial(3, 0, 150, scale="ratio")
    assert (ratio.value, ratio.interval()[0]) == (0, 0)
    assert 1 < ratio.interval()[1] < 3  # Fisher's p is 0.25
    assert trial(0, 3, 150, scale="ratio").interval() == pytest.approx(
        (1 / ratio.interval()[1], np.inf)
    )


def test_ratios_have_katzs_and_woolfs_intervals():
    risk = stats.contingency.relative_risk(30, 200, 60, 200)
    ratio = trial(60, 30, 200, scale="ratio")
    assert ratio.value == pytest.approx(risk.relative_risk)
    assert ratio.interval(0.9) == pytest.approx(risk.confidence_interval(0.9), rel=0.01)
    odds = trial(60, 30, 200, scale="odds")
    half = 1.96 * np.sqrt(1 / 30 + 1 / 170 + 1 / 60 + 1 / 140)
    assert odds.interval() == pytest.approx(30 / 170 * 140 / 60 * np.exp([-half, half]), rel=0.01)
    assert "odds ratio for the probability that fate is 'died'" in str(odds)
    assert "arm = 'drug' against arm = 'placebo'" in str(odds)
    assert odds.arms.value.to_dict() == pytest.approx({"placebo": 0.3, "drug": 0.15})


@pytest.mark.parametrize("graph", ["t -> y", "t -> y; school -> y"])
def test_ten_clusters_get_about_students_interval(rng, graph):
    school = np.arange(300) // 30
    table = pd.DataFrame({"school": school, "t": school % 2})
    table["y"] = rng.normal(rng.normal(size=10)[school])
    found = kg.effect(table, graph, "t", "y", groups="school")
    means = table.groupby("school").y.mean()
    exact = stats.ttest_ind(means[1::2], means[::2]).confidence_interval()
    assert (found.value, found.degrees) == pytest.approx((np.mean(exact), 8))
    assert 1 <= np.ptp(found.interval()) / np.ptp(exact) < 1.1
    with pytest.raises(kg.DataError, match="drop the edge school -> t"):
        kg.effect(table, "school -> t -> y; school -> y", "t", "y", groups="school")


@pytest.mark.filterwarnings("ignore:Overlap")
def test_a_cluster_that_confounds_is_adjusted_for(rng):
    site = np.arange(400) // 20
    quality = rng.normal(size=20)[site]
    table = pd.DataFrame({"site": site, "dose": rng.normal(quality)})
    table = table.assign(t=table.dose > 0, y=rng.normal(3 * quality))
    found = kg.effect(table, "site -> t -> y; site -> y", "t", "y", groups="site")
    assert found.adjusted_for == ("site",)
    assert abs(found.value) < 2.5 * found.error < 0.6
    graph = "site -> dose -> y; site -> y"
    curve = kg.dose_response(table, graph, "dose", "y", [-1, 1], groups="site")
    assert abs(np.diff(curve.value)[0]) < 0.5


def test_a_mediator_helps_to_fill_the_outcome(rng):
    t = rng.integers(2, size=600)
    m = rng.normal(t)
    y = rng.normal(1.5 * m, 0.5)
    table = pd.DataFrame(
        {"t": t, "m": m, "y": np.where(rng.logistic(size=600) < 3 * m - 3, np.nan, y)}
    )
    found = kg.effect(table, "t -> m -> y", "t", "y")
    complete = y[t == 1].mean() - y[t == 0].mean()
    assert table.groupby("t").y.mean().diff()[1] < complete - 0.4
    assert found.value == pytest.approx(complete, abs=0.1)
    assert found.adjusted_for == ()


def test_a_bidirected_edge_is_a_hidden_cause(rng):
    u, v = 2 * rng.normal(size=(2, 400))
    t = rng.logistic(size=400) < u
    table = pd.DataFrame({"z": u + v > 0, "t": t, "y": rng.normal(t + v)})
    graph = "t <-> z; z <-> y; t -> y"
    found = kg.effect(table, graph, "t", "y")
    assert found.value == pytest.approx(table.groupby("t").y.mean().diff()[True])
    with pytest.raises(kg.GraphError, match="within the levels of 'z'"):
        kg.effect(table, graph, "t", "y", by="z")
    with pytest.raises(kg.GraphError, match="hidden cause of t and y"):
        kg.dose_response(table.assign(t=u), "t <-> y; t -> y", "t", "y")


@pytest.fixture
def strata(rng):
    x = rng.normal(size=700)
    sex = rng.choice(["f", "m"], 700)
    t = rng.binomial(1, special.expit(x))
    y = rng.gamma(20, np.exp(0.4 * x + np.log(2) * t * (sex == "m")) / 20)
    return pd.DataFrame({"x": x, "sex": np.where(np.arange(700) < 4, "other", sex), "t": t, "y": y})


def test_ratios_in_subgroups(strata):
    with pytest.warns(kg.DataWarning, match="no estimate where 'sex' is 'other'"):
        found = kg.effect(strata, "full", "t", "y", scale="ratio", by="sex")
    assert list(found.by.columns) == ["value", "error", "lower", "upper"]
    assert found.by.loc["other"].isna().all()
    known = found.by.loc[["f", "m"]]
    assert (abs(known.value - [1, 2]) < 3 * known.error).all()
    assert (known.error < 0.05 * known.value).all()
    np.testing.assert_allclose(known.lower * known.upper, known.value**2)
    assert found.individual[strata.sex == "m"].median() == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "log"}, "scale must be one of"),
        ({"scale": "odds"}, "Odds need a probability"),
        ({"by": "y"}, "decides or changes"),
        ({"by": "x"}, "pandas.cut"),
        ({"by": "sexx"}, "Did you mean 'sex'"),
        ({"by": "sex", "groups": "sex"}, "gives the weights, counts, groups or events"),
    ],
)
def test_questions_that_make_no_sense_are_refused(strata, options, message):
    with pytest.raises(ValueError, match=message):
        kg.effect(strata[:60], "t -> y", "t", "y", **options)


def test_a_ratio_of_negative_means_is_refused(strata):
    with pytest.raises(kg.DataError, match="two positive values"):
        kg.effect(strata[:60].eval("y = -y"), "t -> y", "t", "y", scale="ratio")


def test_pooling_follows_rubins_rules():
    """Worked by hand: W = 4, B = 2.5 and T = 7, so 3/7 of the information is missing."""
    pairs = [(value, 2.0) for value in (1, 2, 3, 4, 5)]
    pooled = kg.pool(pairs)
    assert (pooled.value, pooled.error**2, pooled.degrees) == pytest.approx((3, 7, 196 / 9))
    small = kg.pool(kg.Estimate(*pair, degrees=10) for pair in pairs)
    assert small.degrees == pytest.approx(1 / (9 / 196 + 91 / 440))
    assert small.interval() == pytest.approx(stats.t.interval(0.95, small.degrees, 3, 7**0.5))
    ratios = kg.pool(kg.Estimate(value, 0.1 * value, logarithmic=True) for value in (1, 4))
    assert (ratios.value, np.prod(ratios.interval())) == pytest.approx((2, 4))
    for bad in (pairs[:1], [(1, -1), (1, 1)], [(np.nan, 1), (1, 1)], [pooled, ratios]):
        with pytest.raises(ValueError, match=r"at least 2|finite|one scale"):
            kg.pool(bad)
