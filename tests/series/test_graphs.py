"""Learning, checking and drawing a graph over time."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import kcef_graph as kg

ORDER = {"time": "week", "groups": "patient"}


def test_the_search_finds_the_lags_and_keeps_to_its_constraints(visits):
    graph = kg.learn_graph(visits, required="pressure -> dose", **ORDER)
    assert {kg.Lag("dose"), kg.Lag("pressure"), "sex"} <= set(graph.pred["pressure"])
    assert not graph.pred["sex"]
    barred = kg.learn_graph(visits, forbidden="dose[-1] -> pressure", **ORDER)
    assert "dose" not in {getattr(parent, "column", None) for parent in barred.pred["pressure"]}


def test_a_check_names_the_lag_that_is_left_out(visits, graph):
    assert kg.check_graph(visits, graph, **ORDER)["ok"].all()
    found = kg.check_graph(visits, graph.removeprefix("dose[-1] -> pressure;"), **ORDER).iloc[0]
    assert (found["node"], found["other"], found["ok"]) == ("pressure", kg.Lag("dose"), False)


def test_the_plots_show_lags_and_the_quantiles_of_paths(panel, visits):
    assert "dose[-1]" in [text.get_text() for text in kg.plots.graph(panel).texts]
    at = {"dose[-1]": 1, "sex": "f"}
    assert (
        kg.plots.conditional(panel["pressure"], "pressure[-1]", at=at).get_xlabel()
        == "pressure[-1]"
    )
    paths = panel.forecast(visits[visits["week"] < 3], 3, 20, rng=0)
    axes = kg.plots.forecast(paths, visits, column="pressure", group="patient 7")
    median, seen = axes.lines
    drawn = paths.loc["patient 7", "pressure"].unstack()
    np.testing.assert_allclose(median.get_xydata(), np.c_[[3, 4, 5], drawn.median()])
    np.testing.assert_allclose(seen.get_ydata(), visits["pressure"][7::300])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == drawn.quantile(0.95).max()
    with pytest.raises(kg.DataError, match="A fan chart needs numbers"):
        kg.plots.forecast(paths, column="sex")
    plt.close("all")
