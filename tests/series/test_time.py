"""The forms of time, and what a model with a time refuses."""

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg

ROWS = 40
NOISE = np.random.default_rng(0).normal(size=ROWS)


def dates(frequency, start="2021-01-01"):
    return pd.date_range(start, periods=ROWS + 2, freq=frequency)


@pytest.mark.parametrize(
    "times",
    [
        np.arange(ROWS + 2) * 5 + 1900,
        *map(dates, ["D", "W", "MS", "ME", "QE", "B", "h"]),
        dates("MS") + pd.Timedelta(days=14),
        dates("D", "2021-03-01").tz_localize("Europe/Paris"),
        dates("B").strftime("%d/%m/%Y"),
        dates("MS").to_period("M"),
    ],
)
def test_a_forecast_continues_the_calendar(times):
    rows = pd.DataFrame({"when": times[:ROWS], "y": NOISE}).drop([7, 20])
    model = kg.fit(rows, "y[-1] -> y", time="when")
    assert model.summary().loc["y", "rows"] == ROWS - 5
    assert list(model.forecast(rows, 2, 1).index.get_level_values("when")) == list(times[ROWS:])


def test_irregular_visits_have_the_time_since_the_last_as_a_parent():
    rng = np.random.default_rng(0)
    intervals = rng.choice([1, 2, 9, 10], 400)
    y = (rng.normal(size=400) * intervals).cumsum()
    rows = pd.DataFrame({"day": intervals.cumsum(), "y": y})
    model = kg.fit(rows, "y[-1] -> y", time="day")
    days = rows["day"].iloc[-1] + np.array([1, 11])
    paths = model.forecast(rows, 2, 2000, given={"day": days}, rng=0)["y"].unstack()
    assert list(paths.columns) == list(days)
    assert paths[days[0]].std() < 2
    assert 8 < (paths[days[1]] - paths[days[0]]).std() < 13


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        ([0, 1, 1, *range(3, ROWS)], {}, "repeats within a group, at 1 in row 2"),
        ([np.nan, *range(1, ROWS)], {}, "may not be missing"),
        ([*range(1, ROWS), 10**7], {}, "skips 9,999,961 steps"),
        (["early", "late"] * 20, {}, "takes numbers or dates"),
        (range(ROWS), {"groups": np.arange(ROWS) % 2}, "name of one column"),
        (range(ROWS), {"counts": np.ones(ROWS)}, "counts= does not go with time="),
        (range(ROWS), {"graph": "joint"}, "vector-valued"),
        (range(ROWS), {"graph": "y -> y[-1]"}, "can only be parents"),
        (range(ROWS), {"graph": "z[-1] -> y"}, "needs a column 'z'"),
        (range(ROWS), {"graph": "y[-50] -> y"}, "Only 0 rows"),
    ],
)
def test_a_bad_table_or_graph_is_named(times, options, message):
    with pytest.raises(ValueError, match=message):
        kg.fit(pd.DataFrame({"t": times, "y": NOISE}), time="t", **options)


def test_lags_are_never_ignored(panel, visits, graph):
    for call in (
        lambda: kg.fit(visits, graph),
        lambda: kg.check_graph(visits, graph),
        lambda: kg.effect(visits, graph, "dose", "pressure"),
    ):
        with pytest.raises(kg.GraphError, match="lies in earlier rows"):
            call()
    for call in (
        lambda: panel.sample(5),
        lambda: panel.sample_chains(5),
        lambda: panel.probability({"dose": 1}),
        lambda: panel.marginal("dose"),
        lambda: panel.intervene({"dose": 1}),
        lambda: panel.counterfactual(visits, {"dose": 1}),
        lambda: panel.predictive(visits),
    ):
        with pytest.raises(kg.DataError, match="would take its rows as independent"):
            call()


def test_a_column_may_be_named_like_a_lag():
    model = kg.fit({"y[-1]": NOISE, "y": NOISE[::-1]}, "y[-1] -> y")
    assert model["y"].parents == ("y[-1]",)
    with pytest.raises(kg.DataError, match="nothing to forecast"):
        model.forecast(None, 1)
