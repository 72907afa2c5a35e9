"""Effects against known truths, and adjustment sets against textbook graphs."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import kcef_graph as kg
from kcef_graph._cli import main
from kcef_graph._queries.effects.adjustment import adjustment_set

EDGES = [("x", "t"), ("x", "y"), ("t", "y")]


@pytest.fixture
def table():
    """The effect is 1 + x, so 1 on average and more among the treated. The raw gap is over 2."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    t = rng.binomial(1, special.expit(x))
    return pd.DataFrame({"x": x, "t": t, "y": x + t * (1 + x) + rng.normal(size=1000)})


def assert_covers(found, truth, most_error):
    assert found.error < most_error
    assert abs(found.value - truth) < 3 * found.error


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ("xt xy ty", "x"),
        ("xt xy tm my", "x"),  # a mediator
        ("ty tc yc", ""),  # a collider
        ("Ut Uc Vc Vy ty", ""),  # M-bias
        ("zt xt xy ty py", "xp"),  # an instrument, and a mere predictor
        ("Ut Ux xy ty", "x"),
    ],
)
def test_adjustment_sets(edges, expected):
    graph = nx.DiGraph(map(tuple, edges.split()))
    assert adjustment_set(graph, "t", "y", [n for n in graph if n.islower()]) == list(expected)


def test_confounding_is_removed(table):
    found = kg.effect(table, EDGES, "t", "y")
    assert_covers(found, 1, 0.12)
    assert (found.adjusted_for, found.individual.index.equals(table.index)) == (("x",), True)
    assert np.sqrt(np.mean((found.individual - 1 - table.x) ** 2)) < 0.3
    assert abs(kg.effect(table, EDGES, "t", "y", rng=1).value - found.value) < found.error / 4


def test_a_node_for_each_arm_sharpens_effects_per_row(monkeypatch):
    """The arms follow different parents."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 6)), columns=list("abcdef"))
    arms = np.exp(table["a"] / 2 + table["b"] / 2), table[list("cdef")].sum(axis=1)
    table["t"] = rng.integers(2, size=400)
    table["y"] = np.choose(table["t"], arms) + rng.normal(size=400)

    def error():
        found = kg.effect(table, [(name, "y") for name in "abcdeft"], "t", "y").individual
        return np.mean((found - arms[1] + arms[0]) ** 2)

    with_arms = error()
    monkeypatch.setattr("kcef_graph._queries.effects.comparing._SHARE_OF_ARMS", 0.0)
    assert with_arms < error()


def test_the_effect_on_the_treated_and_under_weights(table):
    assert_covers(
        kg.effect(table, EDGES, "t", "y", among="treated"), 1 + table.x[table.t == 1].mean(), 0.13
    )
    assert_covers(kg.effect(table, EDGES, "t", "y", weights=np.exp(0.5 * table.x)), 1.5, 0.15)


def test_an_effect_on_a_quantile(table):
    truth = 1 + stats.norm.ppf(0.8) * (5**0.5 - 2**0.5)
    assert_covers(kg.effect(table, EDGES, "t", "y", quantile=0.8), truth, 0.2)


def test_labels_as_treatment_and_outcome(table):
    arm = np.where(table.t == 0, "none", np.where(table.index % 2, "pill", "patch"))
    labelled = table.assign(t=arm, y=pd.cut(table.y, [-99, -1, 1, 99], labels=list("abc")))
    found = kg.effect(labelled, EDGES, "t", "y", values=("none", "pill"), level="c")
    assert_covers(found, 0.5 - stats.norm.sf(2**-0.5), 0.05)
    with pytest.raises(kg.DataError, match="values="):
        kg.effect(labelled, EDGES, "t", "y", level="c")


def test_a_level_of_an_outcome_that_is_coded_in_numbers(table):
    coded = table.assign(y=np.digitize(table.y, [-1, 1]))
    assert_covers(kg.effect(coded, EDGES, "t", "y", level=2), 0.5 - stats.norm.sf(2**-0.5), 0.05)


def test_groups_widen_the_interval():
    rng = np.random.default_rng(0)
    school = np.arange(600) // 15
    table = pd.DataFrame({"t": school % 2, "y": rng.normal(size=40)[school] + rng.normal(size=600)})
    expected = np.hypot(*table.groupby(school).mean().groupby("t").y.sem())
    found = kg.effect(table, [("t", "y")], "t", "y", groups=school)
    assert found.error == pytest.approx(expected, rel=0.15)


def test_a_confounder_with_gaps(table):
    gappy = table[:400].assign(x=table.x.mask((table.y > 1) & (table.index % 2 == 0)))
    found = kg.effect(gappy, EDGES, "t", "y")
    assert_covers(found, 1, 0.25)
    assert found.individual.notna().all()


def test_an_open_back_door_is_named(table):
    with pytest.raises(kg.GraphError, match="path t <- health -> y"):
        kg.effect(table, [*EDGES, ("health", "t"), ("health", "y")], "t", "y")


def test_poor_overlap_says_how_many_rows_and_where(table):
    with pytest.warns(kg.DataWarning, match=r"\d+ of 1,000 rows .* where 'x' is at least"):
        found = kg.effect(table.assign(t=table.t | (table.x > 0.5)), EDGES, "t", "y")
    assert 0.6 < found.overlap < 0.9


def test_a_dose_response_curve_and_its_plot(table):
    rng = np.random.default_rng(1)
    dose = 0.5 * table.x + rng.normal(size=1000)
    table = table.assign(t=dose, y=np.sin(2 * dose) + 2 * table.x + 0.5 * rng.normal(size=1000))
    curve = kg.dose_response(table, EDGES, "t", "y", [-1, -0.5, 0.5, 1])
    half = curve.upper - curve.value
    assert (half < 0.35).all()
    assert ((curve.value - np.sin(2 * curve.dose)).abs() < 1.5 * half).all()
    np.testing.assert_array_equal(kg.plots.dose_response(curve).lines[0].get_ydata(), curve.value)
    with pytest.raises(kg.DataError, match="dose_response"):
        kg.effect(table, EDGES, "t", "y")


def test_the_command_line_prints_the_same_effect(table, tmp_path, capsys):
    table[:300].to_parquet(path := tmp_path / "t.parquet")
    assert not main(["effect", str(path), "--graph", "full", "--treatment", "t", "--outcome", "y"])
    assert f"{kg.effect(table[:300], 'full', 't', 'y').value:.4g}" in capsys.readouterr().out


def test_a_keyword_graph_adjusts_for_a_declared_date():
    rng = np.random.default_rng(0)
    table = {"day": pd.date_range("2024", periods=60), "t": rng.integers(2, size=60)}
    table["y"] = rng.normal(size=60)
    assert kg.effect(table, "full", "t", "y", columns={"day": kg.Time()}).adjusted_for == ("day",)
