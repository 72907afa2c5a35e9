"""Fits to ranges, late entries and exposures, against truths and the usual estimators."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import kcef_graph as kg
from kcef_graph._fit.censoring.likelihood import Likelihood
from kcef_graph._numerics.product_limit import product_limit

EVENTS = {"time": "died"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def bathtub(rng, size):
    """Early failures, a quiet stretch, and wear."""
    return np.minimum(40 * rng.weibull(0.5, size), 8 * rng.weibull(5, size))


def kaplan_meier(table, at):
    """With Greenwood's errors, row by row."""
    entry = table.get("entry", -1.0)
    times = np.unique(table["time"][table["died"]])
    risk = np.array([((table["time"] >= t) & (entry < t)).sum() for t in times])
    deaths = np.array([((table["time"] == t) & table["died"]).sum() for t in times])
    passed = times.searchsorted(at, "right") - 1
    curve = np.cumprod(1 - deaths / risk)[passed]
    return curve, curve * np.sqrt(np.cumsum(deaths / risk / (risk - deaths + 1e-9)))[passed]


@pytest.mark.parametrize("design", ["plain", "whole", "late"])
def test_a_lone_column_follows_kaplan_and_meier(design, rng):
    times, ends = bathtub(rng, 900), rng.uniform(2, 12, 900)
    if design == "whole":  # with times of 0, and many ties
        times, ends = np.floor(2 * times) / 2, np.floor(2 * ends) / 2
    scale = 2 if design == "whole" else 1
    table = pd.DataFrame({"time": scale * np.minimum(times, ends), "died": times <= ends})
    entry = None
    if design == "late":
        table["entry"] = rng.uniform(-2, 6, 900).clip(0)
        table, entry = table[table["time"] > table["entry"]], {"time": "entry"}
    at = scale * np.array([0.5, 1, 2, 4, 6, 7, 8])
    curve, errors = kaplan_meier(table, at)
    law = kg.fit(table, events=EVENTS, entry=entry)["time"].given()
    assert (np.abs(law.sf(at[:, None])[:, 0] - curve) < 1.96 * errors).all()

    lower = np.where(table["died"], table["time"], np.nextafter(table["time"], np.inf))
    upper = np.where(table["died"], table["time"], np.inf)
    entries = np.zeros(len(table)) + table.get("entry", -np.inf)
    steps = product_limit(lower, upper, np.asarray(entries), np.ones(len(table)))
    np.testing.assert_allclose(1 - steps.cdf(at), curve)


def test_a_current_status_follows_the_isotonic_estimate(rng):
    """Where each row is seen once, Turnbull's estimate is an isotonic regression."""
    visits = np.sort(rng.integers(1, 11, 2000)) + 0.0
    failed = bathtub(rng, 2000) <= visits
    at = np.arange(1.0, 11)
    exact = optimize.isotonic_regression(1.0 * failed[np.lexsort((~failed, visits))]).x
    exact = exact[visits.searchsorted(at)]
    lower, upper = np.where(failed, 0, visits), np.where(failed, visits, np.inf)
    law = kg.fit({"time": pd.arrays.IntervalArray.from_arrays(lower, upper)})["time"].given()
    errors = np.sqrt((exact * (1 - exact) + 0.01) / 200)
    assert (np.abs(law.cdf(at[:, None])[:, 0] - exact) < 1.96 * errors).all()
    steps = product_limit(np.nextafter(lower, 99), upper, np.full(2000, -np.inf), np.ones(2000))
    np.testing.assert_allclose(steps.cdf(at), exact, atol=2e-3)


def test_the_likelihood_has_its_derivatives(rng):
    lower = rng.normal(size=40)
    upper = lower + rng.choice([0, 0.7, np.inf], 40)
    ends = np.column_stack([lower, upper, lower - rng.choice([0.5, np.inf], 40)])
    likelihood = Likelihood.of(np.arange(-1.0, 2), ends, rng.normal(size=(40, 2)), rng.random(40))
    point, steps = rng.normal(0, 0.3, 5), 1e-6 * np.eye(5)
    gradient, curvature = likelihood.derivatives(point)
    slopes = [likelihood.value(point + h) - likelihood.value(point - h) for h in steps]
    np.testing.assert_allclose(gradient, np.array(slopes) / 2e-6, rtol=1e-5)
    bends = [
        likelihood.derivatives(point - h)[0] - likelihood.derivatives(point + h)[0] for h in steps
    ]
    dropped = np.diag(np.r_[gradient[:3], 0, 0])
    np.testing.assert_allclose(curvature - dropped, np.array(bends) / 2e-6, atol=1e-5)


def test_an_interaction_is_learnt_under_dependent_censoring_and_entry(rng):
    a, b = rng.normal(size=(2, 1500))
    times = np.exp(0.8 * a * b + 0.5 * rng.normal(size=1500))
    ends, entry = np.exp(rng.normal(0.5 + 0.4 * a)), rng.uniform(-0.5, 0.7, 1500).clip(0)
    table = pd.DataFrame({"a": a, "b": b, "died": times < ends, "entry": entry})
    table["time"] = np.minimum(times, ends)
    table = table[table["time"] > entry]
    roles = {"events": EVENTS, "entry": {"time": "entry"}}
    node = kg.fit_conditional(table[["a", "b"]], table[["time", "died", "entry"]], **roles)
    medians = node.given({"a": [1, 1, -1, -1], "b": [1, -1, 1, -1]}).median()
    np.testing.assert_allclose(np.log(medians), [0.8, -0.8, -0.8, 0.8], atol=0.2)


def test_a_parent_under_its_detection_limit_keeps_its_slope(rng):
    lead = rng.lognormal(-0.1, 1, 600)
    cells = np.where(lead < 0.6, "<0.6", lead.round(2).astype(str))
    table = pd.DataFrame({"lead": cells, "y": rng.normal(np.log(lead), 0.3)})
    table["y"] = table["y"].mask(rng.random(600) < 0.1)
    model = kg.fit(table)
    assert model["lead"].given().cdf(0.6) == pytest.approx(np.mean(lead < 0.6), abs=0.03)
    at = np.array([0.25, 0.5, 2])
    np.testing.assert_allclose(model["y"].given({"lead": at}).mean(), np.log(at), atol=0.2)
    filled = model.impute(table, rng=0)["lead"][lead < 0.6]
    assert filled.between(0, 0.6).all()
    assert stats.spearmanr(filled, lead[lead < 0.6])[0] > 0.4


def test_a_rare_top_code_keeps_the_heaps(rng):
    ages = rng.normal(60, 15, 800).round()
    ages = np.where(rng.random(800) < 0.4, (ages / 10).round() * 10, ages).astype(int)
    law = kg.fit({"age": np.where(ages >= 90, "90+", ages.astype(str))})["age"].given()
    assert law.pdf(60) == pytest.approx(np.mean(ages == 60), abs=0.02)
    assert law.sf(89) == pytest.approx(np.mean(ages >= 90), abs=0.015)


@pytest.mark.parametrize("whole", [False, True])
def test_a_zero_that_is_written_out_is_no_part_of_a_limit(whole, rng):
    values = (6 * rng.lognormal(size=500)).round(0 if whole else 2) * (rng.random(500) < 0.8)
    cells = np.where((values > 0) & (values < 5), "<5", values.astype(str))
    law = kg.fit({"y": cells})["y"].given()
    assert law.pdf(0) == pytest.approx(np.mean(values == 0), abs=0.025)
    assert law.pdf("<5") == pytest.approx(np.mean(cells == "<5"), abs=0.035)


def test_weights_and_counts_reach_a_censored_column(rng):
    times, ends = rng.exponential(size=(2, 600)).round(2)
    table = pd.DataFrame({"time": np.minimum(times, ends), "died": times <= ends})
    table["w"] = np.where(table["died"], 1, 3)
    expected = kaplan_meier(table.loc[table.index.repeat(table["w"])], [0.7])[0]
    for role in ("weights", "counts"):
        law = kg.fit(table, events=EVENTS, **{role: "w"})["time"].given()
        assert law.sf(0.7) == pytest.approx(expected, abs=0.02)


def test_durations_may_be_censored(rng):
    days, ends = rng.geometric(0.02, (2, 300))
    table = {"time": pd.to_timedelta(np.minimum(days, ends), "D"), "died": days <= ends}
    law = kg.fit(table, events=EVENTS)["time"].given()
    assert law.sf(pd.Timedelta(days=30)) == pytest.approx(0.98**30, abs=0.08)


def test_a_bootstrap_has_greenwoods_spread(rng):
    times, ends = rng.exponential(size=(2, 200))
    table = pd.DataFrame({"time": np.minimum(times, ends), "died": times <= ends})
    models = kg.fit(table, events=EVENTS).bootstrap(table, 20)
    spread = np.std([model["time"].given().sf(0.8) for model in models], ddof=1)
    assert 0.55 < spread / kaplan_meier(table, [0.8])[1][0] < 1.5


def test_rates_agree_with_a_poisson_regression(rng):
    x, years = rng.normal(size=1500), rng.uniform(0, 30, 1500).round()
    claims = rng.poisson(0.09 * years * np.exp(0.5 * x))
    design = np.column_stack([np.ones(1500), x])
    exact = optimize.root(lambda b: (claims - years * np.exp(design @ b)) @ design, [-2, 0]).x
    node = kg.fit_conditional({"x": x, "years": years}, claims, exposure={"y": "years"})
    at = np.array([-1.0, 0, 1])
    np.testing.assert_allclose(node.given(at).mean(), np.exp(exact[0] + exact[1] * at), rtol=0.03)
    law = node.given({"x": at, "years": 40})
    np.testing.assert_allclose(law.mean(), 40 * node.given(at).mean())
    np.testing.assert_allclose(law.var(), law.mean(), rtol=0.15)


def test_a_rate_may_bend_and_vary_between_rows(rng):
    x, years = rng.uniform(-2, 2, 1500), rng.uniform(1, 9, 1500)
    claims = rng.poisson(years * np.exp(np.cos(2 * x)) * rng.gamma(4, 1 / 4, 1500))
    table = {"claims": np.where(claims > 24, "25+", claims.astype(str)), "x": x, "years": years}
    law = kg.fit(table, exposure={"claims": "years"})["claims"].given({"x": [-1.5, 0], "years": 3})
    mean, variance = law.mean(), law.var()
    np.testing.assert_allclose(mean, 3 * np.exp(np.cos([3, 0])), rtol=0.15)
    np.testing.assert_allclose(mean**2 / (variance - mean), 4, rtol=0.25)
    peer, counts = (
        stats.nbinom(mean**2 / (variance - mean), mean / variance),
        np.arange(24)[:, None],
    )
    np.testing.assert_allclose(law.pdf(counts), peer.pmf(counts), rtol=1e-9)
    np.testing.assert_allclose(law.sf(counts), peer.sf(counts), rtol=1e-9)
    ranks = np.array([[0.01], [0.4], [0.95]])
    np.testing.assert_array_equal(law.ppf(ranks), peer.ppf(ranks))


def test_a_graph_is_not_misled_by_what_drives_censoring_or_exposure(rng):
    x, other = rng.normal(size=(2, 800))
    times, ends = rng.weibull(1.5, 800) * np.exp(0.6 * x), rng.exponential(np.exp(other))
    years = np.exp(other + 1)
    table = {"time": np.minimum(times, ends), "died": times < ends, "x": x, "other": other}
    table |= {"claims": rng.poisson(years * np.exp(0.4 * x)), "years": years}
    roles = {"events": EVENTS, "exposure": {"claims": "years"}}
    graph = kg.learn_graph(table, **roles)
    assert set(graph.edges) == {("x", "time"), ("x", "claims")}
    assert kg.check_graph(table, graph, **roles)["ok"].all()
    graph.remove_edge("x", "time")
    assert not kg.check_graph(table, graph, **roles)["ok"].all()
