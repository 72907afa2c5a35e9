from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg


def test_a_panel_passes_through_every_command(run):
    rng = np.random.default_rng(0)
    months = pd.date_range("2020-01-01", periods=30, freq="MS").strftime("%Y-%m-%d")
    price = rng.normal(5, 1, (2, 30)).round(2)
    sales = (50 - 3 * np.roll(price, 1, axis=1) + rng.normal(size=(2, 30))).round(1)
    columns = {"month": [*months] * 2, "price": price.ravel(), "sales": sales.ravel()}
    table = pd.DataFrame({"shop": np.repeat(["a", "b"], 30), **columns})
    table.loc[7, "price"] = np.nan
    table.to_csv("in.csv", index=False)
    options = ["in.csv", "--graph", "price[-1] -> sales", "--time", "month", "--groups", "shop"]
    assert run("fit", *options, "-o", "m.kcef").status == 0

    paths = run("forecast", "m.kcef", "in.csv", "--steps", 2, "--do", "price=6", "--seed", 0).table
    assert list(paths) == ["shop", "draw", "month", "price", "sales"]
    assert paths["month"].unique().tolist() == ["2022-07-01", "2022-08-01"]
    assert paths["sales"][1::2].mean() == pytest.approx(32, abs=0.7)
    scores = run("score", "m.kcef", "in.csv").table["logpdf"]
    np.testing.assert_allclose(scores, kg.load("m.kcef").logpdf(table))
    filled = run("impute", "m.kcef", "in.csv", "--seed", 0).table
    assert filled.loc[7, "price"] == pytest.approx(price[0, 7], abs=1.2)
    assert run("synthesize", *options).table["month"].tolist() == columns["month"]
    assert run("report", "m.kcef", "in.csv", "-o", "r.html").status == 0
    assert "A forecast of sales" in Path("r.html").read_text(encoding="utf-8")
    run("sample", "m.kcef").assert_error("Draw whole paths with `forecast`")
