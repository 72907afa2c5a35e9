"""Gaps, slips and weights in a training table."""

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg


def test_rows_with_a_blank_parent_still_teach(autoregression):
    rng = np.random.default_rng(0)
    rows = autoregression[:500].assign(x=rng.normal(size=500))
    rows["y"] += rows["x"]
    # Complete rows alone would give too low a mean and too flat a slope.
    rows["x"] = rows["x"].mask((rows["y"] > 0) & (rng.random(500) < 0.8))
    model = kg.fit(rows, "x -> y", time="t")
    found = model.summary().loc["y"]
    assert found["completed_rows"] == rows["x"].isna().sum()
    assert model["y"].given({"x": [0.0]}).mean()[0] == pytest.approx(rows["y"].mean(), abs=0.25)


def test_a_mistyped_cell_does_not_widen_a_forecast():
    y = 1000 + np.random.default_rng(0).normal(size=200).cumsum()
    rows = pd.DataFrame({"t": range(200), "y": y * np.where(np.arange(200) == 90, 10, 1)})
    with pytest.warns(kg.DataWarning, match="row 90 .*far from the rows on both sides"):
        model = kg.fit(rows, "y[-1] -> y", time="t")
    drawn = model.forecast(rows, 1, rng=0)["y"]
    np.testing.assert_allclose(drawn.quantile([0.16, 0.84]), y[-1] + np.array([-1, 1]), atol=0.35)


def test_weights_choose_the_population(visits):
    weighted = visits.assign(weight=np.where(visits["sex"] == "m", 1.0, 1e-3))
    order = {"time": "week", "groups": "patient"}
    model = kg.fit(
        weighted, "dose[-1] -> pressure; pressure[-1] -> pressure", **order, weights="weight"
    )
    mean = model["pressure"].given({"dose[-1]": [0], "pressure[-1]": [0.0]}).mean()[0]
    assert mean == pytest.approx(0.5, abs=0.12)
