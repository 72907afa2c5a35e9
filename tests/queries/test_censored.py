"""Queries on tables with ranges, entries and exposures. Stated nodes make the answers exact."""

import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import integrate, stats

import kcef_graph as kg

ROLES = {"events": {"time": "died"}, "entry": {"time": "entry"}, "exposure": {"claims": "years"}}


def time_law(x):
    return stats.weibull_min(1.5, scale=4 * np.exp(0.5 * x))


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    times, ends = time_law(x).rvs(random_state=rng), rng.exponential(9, 500).clip(max=6)
    years, lead = rng.uniform(0.5, 3, 500).round(1), rng.lognormal(x / 2).round(2)
    rows = pd.DataFrame(
        {
            "time": np.minimum(times, ends).round(3),
            "died": times < ends,
            "entry": rng.uniform(-2, 2, 500).clip(0).round(1),
            "claims": rng.poisson(years * np.exp(x / 2)),
            "years": years,
            "x": x,
            "lead": np.where(lead < 0.6, "<0.6", lead.astype(str)),
        }
    )
    return rows[rows["time"] > rows["entry"]].reset_index(drop=True)


@pytest.fixture(scope="module")
def fitted(table):
    return kg.fit(table, "x -> time; x -> claims; x -> lead", **ROLES)


@pytest.fixture(scope="module")
def stated(table):
    nodes = {"x": stats.norm(), "time": kg.Law(time_law)}
    return kg.fit(table, "x -> time", nodes=nodes, events=ROLES["events"], entry=ROLES["entry"])


def likelihood(x, row):
    law = time_law(x)
    return np.where(row["died"], law.pdf(row["time"]), law.sf(row["time"])) / law.sf(row["entry"])


def test_a_range_scores_its_mass_given_the_entry(stated, table):
    expected = np.log(likelihood(table["x"], table))
    np.testing.assert_allclose(stated.logpdf(table, by_node=True)["time"], expected, atol=1e-9)
    law = stated["time"].given(table)
    np.testing.assert_allclose(law.logpdf(table), expected, atol=1e-9)
    plain = stated.logpdf(table[["x", "time"]], by_node=True, events=False, entry=False)
    np.testing.assert_allclose(plain["time"], time_law(table["x"]).logpdf(table["time"]))


def test_a_gap_beside_a_range_is_integrated_out(stated, table):
    rows = table[table["entry"] > 1].groupby("died").head(2).assign(x=np.nan)
    grid = np.linspace(-4.5, 6, 2001)
    expected = [
        integrate.trapezoid(stats.norm.pdf(grid) * likelihood(grid, row), grid)
        for _, row in rows.iterrows()
    ]
    np.testing.assert_allclose(stated.logpdf(rows), np.log(expected), atol=0.02)


def test_imputed_times_follow_their_tail_and_become_events(stated, table):
    filled, censored = stated.impute(table, rng=0), ~table["died"]
    assert filled["died"].all()
    pd.testing.assert_frame_equal(filled[~censored], table[~censored])
    law = time_law(table["x"])
    ranks = (law.sf(filled["time"]) / law.sf(table["time"]))[censored]
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3


def test_a_check_allows_for_censoring_and_entry(stated, table):
    assert stated.check(table).loc["time", "pit_pvalue"] > 0.01
    assert stated.check(table, events=False).loc["time", "pit_pvalue"] < 1e-4


def test_models_are_compared_on_one_reading(stated, table):
    untold = kg.define({"x": stats.norm(), "time": kg.Law(time_law)})
    assert not kg.compare({"told": stated, "untold": untold}, table)["difference"].any()
    with pytest.raises(kg.DataError, match="'time' is only known to lie in a range"):
        kg.mmd(stated, table)


def test_a_long_survivor_is_unusual_and_an_early_dropout_is_not(stated):
    rows = {"x": 0.0, "time": [0.1, 12.0], "died": False, "entry": 0.0}
    tails = stated.explain(rows).xs("time", level="node")["tail_probability"]
    np.testing.assert_allclose(tails, [1, 2 * time_law(0).sf(12)])


@pytest.mark.parametrize("law", [stats.gamma(2.5, scale=2), stats.poisson(4)])
def test_hazards_and_restricted_means(law):
    ours, at = kg.define({"y": law})["y"].given(), np.array([1.0, 4, 9])
    if hasattr(law.dist, "pmf"):
        hazard = law.pmf(at) / law.sf(at - 1)
        areas = [law.sf(np.arange(t)).sum() for t in at]
    else:
        hazard = law.pdf(at) / law.sf(at)
        areas = [integrate.quad(law.sf, 0, t)[0] for t in at]
    np.testing.assert_allclose(ours.hazard(at[:, None])[:, 0], hazard)
    np.testing.assert_allclose(ours.restricted_mean(at[:, None])[:, 0], areas, rtol=1e-6)


def test_answers_beyond_the_follow_up_say_so(fitted, table):
    law = fitted["time"].given({"x": 1})
    with warnings.catch_warnings(action="error"):
        law.sf(6), law.restricted_mean(6), law.ppf(0.2), fitted.probability({"lead": "<0.6"})
    for answer in (
        law.mean,
        lambda: law.sf(7),
        lambda: law.ppf(0.9),
        lambda: fitted.sample(100, rng=0),
        lambda: fitted.expectation("time"),
        lambda: fitted.impute(table, rng=0),
        lambda: fitted.counterfactual(table, {"x": 1}, rng=0),
        lambda: fitted.probability({"time": kg.Between(7, None)}),
    ):
        with pytest.warns(kg.ExtrapolationWarning, match="Above 6 the training cells of 'time'"):
            answer()


def test_an_exposure_is_taken_like_a_parent_and_is_no_node(fitted, table):
    assert fitted.columns == ("time", "claims", "x", "lead")
    rate = fitted["claims"].given({"x": 0}).mean()[0]
    for said in ({"do": {"x": 0, "years": 3}}, {"given": {"x": 0, "years": 3}}):
        assert fitted.marginal("claims", **said).mean() == pytest.approx(3 * rate)
    cases = pd.DataFrame({"x": 0, "years": [0.5, 2]})
    np.testing.assert_allclose(fitted.marginal("claims", given=cases).mean(), [rate / 2, 2 * rate])
    wired = kg.define({"x": 0, "years": 7, "claims": fitted["claims"]})
    assert wired.marginal("claims").mean() == pytest.approx(7 * rate)
    doubled = fitted.counterfactual(table, {"years": lambda years: 2 * years}, rng=0)
    assert doubled["claims"].sum() == pytest.approx(2 * table["claims"].sum(), rel=0.08)


def test_a_saved_model_remembers(fitted, table, tmp_path):
    fitted.save(tmp_path / "model.kcef")
    loaded = kg.load(tmp_path / "model.kcef")
    np.testing.assert_array_equal(loaded.logpdf(table), fitted.logpdf(table))
    for name in ("died", "entry", "years"):
        for call in (loaded.logpdf, loaded.refit):
            with pytest.raises(kg.DataError, match=f"'{name}'.*the table lacks"):
                call(table.drop(columns=name))
    again = loaded.refit(table, ["time"])["time"].given({"x": 0})
    assert again.sf(4) == pytest.approx(time_law(0).sf(4), abs=0.07)


def test_what_needs_a_value_refuses_a_range(fitted, table):
    with pytest.raises(kg.DataError, match=r"'lead' is only known.*model\.impute"):
        kg.plots.marginal(fitted, "lead", table, ax=Figure().subplots())
    with pytest.raises(kg.DataError, match="depends on 'years'"):
        kg.plots.marginal(fitted, "claims", table, ax=Figure().subplots())
    with pytest.raises(kg.DataError, match="vector-valued"):
        kg.fit(table[["x", "lead"]], "joint")


def test_a_survival_plot_lies_on_its_steps(fitted, table):
    ax = kg.plots.survival(
        fitted, "time", table.assign(up=table["x"] > 0), by="up", ax=Figure().subplots()
    )
    ends = []
    for curve, steps in zip(ax.lines[:2], ax.lines[2:], strict=True):
        x, y = steps.get_data()
        assert np.abs(np.interp(x, *curve.get_data()) - y).max() < 0.09
        ends.append(y[-1])
    assert ends[1] > ends[0] + 0.2


def test_a_synthetic_table_is_as_recorded(table):
    lower = np.floor(table["x"] * 10) / 10
    table = table.assign(x=pd.arrays.IntervalArray.from_arrays(lower, (lower + 0.5).round(1)))
    made = kg.synthesize(table, 1500, "x -> time; x -> claims; x -> lead", **ROLES)
    assert made.dtypes.equals(table.dtypes)
    assert made["died"].mean() == pytest.approx(table["died"].mean(), abs=0.03)
    assert (made["lead"] == "<0.6").mean() == pytest.approx(
        (table["lead"] == "<0.6").mean(), abs=0.03
    )
    assert pd.to_numeric(made["lead"], errors="coerce").min() >= 0.6
    assert (made["entry"] < made["time"]).all()
    assert made.loc[made["time"] == 6, "died"].tolist()[:99] == [False] * 99
    np.testing.assert_allclose(made["x"].array.length, 0.5)
    assert made["claims"].corr(made["years"]) > 0.25
    lone = table["time"][~table["time"].duplicated(keep=False)]
    assert not made["time"].isin(lone).any()


def test_two_times_that_end_together_do_so_in_a_synthetic_table():
    rng = np.random.default_rng(0)
    relapse, end = rng.exponential(900, 400).round(), rng.integers(200, 2000, 400)
    death = relapse + rng.exponential(400, 400).round()
    table = pd.DataFrame({"relapse": relapse.clip(max=end), "death": death.clip(max=end)})
    table = table.assign(relapsed=relapse < end, died=death < end)
    made = kg.synthesize(table, 1500, events={"relapse": "relapsed", "death": "died"})
    is_tied = made["relapse"] == made["death"]
    assert is_tied.mean() == pytest.approx((relapse >= end).mean(), abs=0.05)
    assert is_tied[made["relapsed"]].mean() < 0.15


@pytest.mark.parametrize("column", ["label", "number"])
def test_what_stands_for_an_undetected_value_is_no_exact_relation(table, column):
    lead = pd.to_numeric(table["lead"], errors="coerce")
    label = np.select([lead < 2, lead >= 2], ["low", "high"], "none")
    rows = table[["lead"]].assign(child=label if column == "label" else lead.fillna(0))
    undetected = rows["child"][lead.isna()].iloc[0]
    found = kg.fit(rows).probability({"child": undetected})
    assert found.value == pytest.approx(lead.isna().mean(), abs=0.04)


def test_bands_that_hold_each_range_whole_are_an_exact_relation():
    age = np.arange(400) % 60 + 40
    cells = np.where(age < 90, age.astype(str), "90+")
    model = kg.fit({"age": cells, "band": np.where(age < 65, "working", "retired")})
    assert model.summary().loc["band", "type"] == "formula"


def test_a_range_cannot_be_set(fitted):
    for cell in ("<0.6", kg.Between(1, 2)):
        with pytest.raises(kg.DataError, match=r"'lead' cannot be set to the range.*given="):
            fitted.sample(1, do={"lead": cell})
