"""Whole paths, with and without interventions."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import kcef_graph as kg


def by_step(paths, column="y"):
    return paths[column].unstack().to_numpy(dtype=float)


def test_paths_follow_the_closed_form(stated):
    history = pd.DataFrame({"t": [6, 7], "y": [0.0, 3.0]})
    paths = stated.forecast(history, 5, 2000, rng=0)
    assert paths.index.names == ["draw", "t"]
    assert paths.index[:2].tolist() == [(0, 8), (0, 9)]
    y = np.column_stack([np.full(2000, 3.0), by_step(paths)])
    assert stats.kstest((y[:, 1:] - 0.8 * y[:, :-1]).ravel(), "norm").pvalue > 1e-4


def test_a_known_future_value_bears_on_the_steps_before_it(stated):
    history = pd.DataFrame({"t": [0], "y": [0.0]})
    y = by_step(stated.forecast(history, 2, 4000, given={"t": [2], "y": [2.0]}, rng=0))
    assert (y[:, 1] == 2).all()
    assert y[:, 0].mean() == pytest.approx(1.6 / 1.64, abs=0.08)
    y = by_step(stated.forecast(history, 2, 4000, do={"y": [None, 2.0]}, rng=0))
    assert (y[:, 1] == 2).all()
    assert y[:, 0].mean() == pytest.approx(0, abs=4 / np.sqrt(4000))


def test_a_gap_at_the_end_of_a_history_is_drawn(stated):
    history = pd.DataFrame({"t": [0, 1], "y": [3.0, np.nan]})
    y = stated.forecast(history, 1, 2000, rng=0)["y"]
    assert stats.kstest(y, stats.norm(0.64 * 3, np.sqrt(1.64)).cdf).pvalue > 1e-4


def test_long_paths_stay_sane(learned, autoregression):
    y = learned.forecast(autoregression, 300, 50, rng=0)["y"]
    assert y.std() == pytest.approx(1 / 0.6, rel=0.2)
    assert y.abs().max() < 15


@pytest.fixture(scope="module")
def sales():
    month = np.arange(168)
    noise = np.random.default_rng(0).normal(0, 0.02, len(month))
    y = 200 * np.exp(0.01 * month + 0.2 * (month % 12 == 11) + noise)
    return pd.DataFrame({"t": month, "y": y.round().astype(int)})


def test_a_trend_and_its_season_are_followed_out_of_the_training_range(sales):
    model = kg.fit(sales[:144], time="t")
    y = by_step(model.forecast(sales[:144], 24, 300, rng=0))
    np.testing.assert_allclose(np.median(y, axis=0), sales["y"][144:], rtol=0.08)
    assert model.logpdf(sales)[144:].mean() > stats.norm(0, 0.02 * 1000).logpdf(0) - 1.2


def test_paths_and_scores_read_the_past_alike(sales):
    """A gap in another column sends every row through the filter, one step at a time."""
    rows = sales.assign(other=np.random.default_rng(1).normal(size=len(sales)))
    model = kg.fit(rows, "y[past] -> y; other", time="t")
    at_once = model.logpdf(rows, by_node=True)["y"]
    stepwise = model.logpdf(rows.assign(other=np.nan), by_node=True)["y"]
    np.testing.assert_allclose(stepwise, at_once, atol=1e-4)


@pytest.mark.parametrize("kind", [kg.Continuous(lower=0), kg.Integer(lower=0)])
def test_a_named_lag_follows_a_trend_and_its_law_has_mass_one(kind):
    y = np.abs(np.random.default_rng(1).normal(2, 3, 200).cumsum().round())
    rows = pd.DataFrame({"t": range(200), "y": y})
    model = kg.fit(rows, "y[-1] -> y", time="t", columns={"y": kind})
    last = model.forecast(rows, 100, 200, rng=0)["y"].xs(299, level="t")
    assert last.median() == pytest.approx(y[-1] * 1.5, rel=0.1)
    law = model["y"].given({"y[-1]": [0]})
    if isinstance(kind, kg.Integer):
        grid = np.arange(400)
        masses = law.pdf(grid[:, None])[:, 0].cumsum()
    else:
        grid = np.linspace(0, 400, 40_001)
        masses = integrate.cumulative_trapezoid(law.pdf(grid[:, None])[:, 0], grid, initial=0)
    assert masses[-1] == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(law.cdf(grid[:, None])[:, 0], masses, atol=1e-3)
    draws = law.sample(4000, rng=0)[:, 0]
    assert draws.min() >= 0
    assert (draws <= 2).mean() == pytest.approx(law.cdf(2)[0], abs=4 * 0.5 / np.sqrt(4000))


def test_a_sustained_treatment_has_its_true_effect(panel, visits):
    truth = -(1 - 0.6**4) / 0.4

    def effect(model):
        means = [model.forecast(None, 5, 3000, do={"dose": d}, rng=0) for d in (1, 0)]
        return np.subtract(*(by_step(own, "pressure")[:, -1].mean() for own in means))

    replicates = [effect(model) for model in panel.bootstrap(visits, 6)]
    assert 0.01 < np.std(replicates) < 0.2
    assert effect(panel) == pytest.approx(truth, abs=0.25)


def test_a_policy_may_read_earlier_rows(panel, visits):
    policy = kg.Formula(lambda before: (before > 0) * 1, [kg.Lag("pressure", 2)])
    history = visits[visits["patient"].isin(["patient 0", "patient 1"])][:-1]
    paths = panel.forecast(history, 4, 50, do={"dose": policy}, rng=0)
    assert paths.index.names == ["patient", "draw", "week"]
    assert paths.loc["patient 1"].index[0] == (0, 5)
    dose, pressure = (paths[name].to_numpy().reshape(-1, 4) for name in ("dose", "pressure"))
    np.testing.assert_array_equal(dose[:, 2:], pressure[:, :2] > 0)
    assert (paths.loc["patient 0", "sex"] == history["sex"].iloc[0]).all()
    lowered = panel.forecast(history, 4, 50, do={"dose": lambda dose: 0 * dose}, rng=0)
    assert not lowered["dose"].any()


def test_workers_never_change_the_paths(panel, visits):
    one, two = (panel.forecast(visits, 2, 60, rng=0, n_jobs=jobs) for jobs in (1, 2))
    pd.testing.assert_frame_equal(one, two)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"do": {"dose": [0, 1]}}, "2 values of 'dose' for 3 steps"),
        ({"do": {"dose": 1}, "given": {"dose": 1}}, "both do= and given="),
        ({"given": {"week": [99], "dose": [1]}}, "runs from 6 to 8"),
        ({"given": {"sex": ["f", "m", "f"]}}, "No path has the given values of 'sex'"),
        ({"do": {"dosage": 1}}, "Did you mean 'dose'"),
    ],
)
def test_a_bad_question_is_named(panel, visits, options, message):
    with pytest.raises(ValueError, match=message):
        panel.forecast(visits[visits["patient"] == "patient 0"], 3, 10, **options)
