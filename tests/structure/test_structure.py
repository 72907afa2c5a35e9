"""Learning a graph."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import kcef_graph as kg
from kcef_graph._fit.rows import Sample
from kcef_graph._structure.climbing import Climber
from kcef_graph._structure.constraints import Constraints
from kcef_graph._structure.regressions import held_out_labels, held_out_numeric

DIAMOND = {("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")}


def diamond(n=400):
    a, *noise = np.random.default_rng(0).normal(size=(5, n))
    b, c = np.sin(2 * a) + 0.4 * noise[0], np.abs(a) + 0.4 * noise[1]
    d = b**2 + np.tanh(2 * c - 2) + 0.3 * noise[2]
    return pd.DataFrame({"d": d, "c": c, "alone": noise[3], "b": b, "a": a})


def skeleton(edges):
    return set(map(frozenset, edges))


def test_a_nonlinear_graph_is_recovered_in_any_units():
    table = diamond() * [1e-6, 1, 1, -1e6, 1] + [0, 1e4, 0, 0, 0]
    before = table.copy()
    graph = kg.learn_graph(table)
    assert set(graph.edges) == DIAMOND
    assert list(graph) == list(table)
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize("order", [["x", "y"], ["y", "x"]])
@pytest.mark.parametrize("cue", ["spread", "curve", "noise shape"])
def test_each_cue_gives_the_direction(order, cue):
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(2, 1000))
    y = {
        "spread": noise * (0.1 + special.expit(3 * x)),
        "curve": x**2 + 0.5 * noise,
        "noise shape": x + rng.exponential(size=1000),
    }[cue]
    assert list(kg.learn_graph(pd.DataFrame({"x": x, "y": y})[order]).edges) == [("x", "y")]


def test_unrelated_columns_get_no_edges():
    rng = np.random.default_rng(2)
    table = {
        "heavy": rng.standard_cauchy(300),
        "skewed": rng.lognormal(0, 2, 300),
        "count": rng.poisson(1, 300),
        "level": rng.choice(list("abcde"), 300),
        "rain": rng.normal(size=300).clip(0),
        "constant": np.ones(300),
    }
    assert not kg.learn_graph(table).edges


def test_every_column_type_takes_part():
    rng = np.random.default_rng(3)
    level = rng.integers(3, size=500)
    size = np.array([0, 2, 1])[level] + 0.5 * rng.normal(size=500)
    count = rng.poisson(np.exp(size))
    table = {
        "level": np.array(["p", "q", "r"])[level],
        "size": size,
        "count": count,
        "flag": rng.random(500) < np.array([0.9, 0.5, 0.1])[level],
        "rain": (rng.random(500) < special.expit(count - 3)) * rng.gamma(2, size=500),
    }
    expected = [("level", "size"), ("size", "count"), ("level", "flag"), ("count", "rain")]
    assert skeleton(kg.learn_graph(table).edges) == skeleton(expected)


def test_missing_cells_do_not_add_an_edge_around_the_gap():
    rng = np.random.default_rng(4)
    x = rng.normal(size=700)
    y = x + np.sin(2 * x) + 0.5 * rng.normal(size=700)
    z = np.abs(y) + 0.3 * rng.normal(size=700)
    y[rng.random(700) < 0.3] = np.nan
    graph = kg.learn_graph({"x": x, "y": y, "z": z})
    assert skeleton(graph.edges) == skeleton([("x", "y"), ("y", "z")])


def test_columns_never_seen_together_are_not_joined():
    x, first = np.random.default_rng(0).normal(size=100), np.arange(100) < 50
    assert not kg.learn_graph(
        {"a": np.where(first, x, np.nan), "b": np.where(first, np.nan, x)}
    ).edges


@pytest.mark.parametrize("rows", [5, 100])
def test_copies_outliers_and_tiny_tables_give_a_dag(rows):
    x = np.random.default_rng(0).normal(size=rows)
    graph = kg.learn_graph({"x": x, "copy": x, "wild": np.r_[1e12, x[1:] ** 2]})
    assert nx.is_directed_acyclic_graph(graph)
    assert rows == 5 or nx.is_weakly_connected(graph)


def test_a_large_sorted_table_is_subsampled_at_random():
    x, noise = np.random.default_rng(5).normal(size=(2, 100_000))
    table = pd.DataFrame({"x": x, "y": x.clip(0) ** 2 + 0.3 * noise}).sort_values("x")
    assert list(kg.learn_graph(table).edges) == [("x", "y")]


def test_screening_finds_curves_spreads_and_interactions_in_a_wide_table():
    table = pd.DataFrame(np.random.default_rng(6).normal(size=(500, 60)))
    table[11] += 2 * table[3] ** 2
    table[20] *= np.exp(table[50])
    table[40] = 0.5 * table[40] + table[7] ** 2 + table[7] * table[30]
    assert set(kg.learn_graph(table).edges) == {(3, 11), (50, 20), (7, 40), (30, 40)}


def test_a_table_with_no_complete_row_gives_its_graph():
    table = diamond(1000)
    blank = np.arange(5) == np.random.default_rng(0).integers(5, size=(1000, 1))
    assert set(kg.learn_graph(table.mask(blank)).edges) == DIAMOND


def test_blanks_that_depend_on_a_common_child_add_no_edge():
    a, b, noise, luck = np.random.default_rng(9).normal(size=(4, 2000))
    c = a + b + 0.5 * noise
    table = pd.DataFrame({"a": np.where(c + 0.3 * luck > 0, np.nan, a), "b": b, "c": c})
    assert table["a"].corr(table["b"]) < -0.3
    assert skeleton(kg.learn_graph(table).edges) == skeleton([("a", "c"), ("b", "c")])


@pytest.mark.parametrize("form", ["copies", "weights", "groups"])
def test_repeated_units_add_no_edges(form):
    rng = np.random.default_rng(10)
    units = pd.DataFrame(rng.normal(size=(200, 5)))
    units[1] = np.abs(units[0]) + 0.2 * units[1]
    counts = rng.integers(2, 10, 200)
    rows = units.loc[units.index.repeat(counts)]
    table, options = {
        "copies": (rows, {}),
        "weights": (units, {"weights": counts}),
        "groups": (rows + 0.05 * rng.normal(size=rows.shape), {"groups": rows.index}),
    }[form]
    assert skeleton(kg.learn_graph(table, **options).edges) == skeleton([(0, 1)])


def test_weights_undo_a_selection():
    rng = np.random.default_rng(11)
    table = pd.DataFrame({"x": rng.normal(size=3000), "y": rng.normal(size=3000)})
    table["w"] = np.where(table["x"] * table["y"] > 0, 1.0, 3.0)
    table = table[rng.random(3000) < 1 / table["w"]]
    assert kg.learn_graph(table[["x", "y"]]).edges
    assert nx.to_dict_of_lists(kg.learn_graph(table, weights="w")) == {"x": [], "y": []}
    assert not kg.fit(table, "learn", weights="w").graph.edges


def test_constraints_are_honoured():
    required, forbidden = [("alone", "a"), ("d", "b")], nx.DiGraph([("a", "c")])
    graph = kg.learn_graph(diamond(200), required=required, forbidden=forbidden, max_parents=1)
    assert set(required) < set(graph.edges)
    assert not graph.has_edge("a", "c")
    assert max(degree for _, degree in graph.in_degree) == 1
    assert nx.is_directed_acyclic_graph(graph)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": [("a", "b")], "forbidden": [("a", "b")]}, "'a' -> 'b' is both required"),
        ({"required": [("a", "b"), ("b", "a")]}, "cycle: (a -> b -> a|b -> a -> b)"),
        ({"required": [("a", "a")]}, "cycle: a -> a"),
        ({"required": [("a", "d"), ("b", "d")], "max_parents": 1}, "'d' has 2 required parents"),
        ({"forbidden": [("a", "alon")]}, "names 'alon'.*Did you mean 'alone'"),
        ({"required": ("a", "b")}, "required=.*edge 'a' is not a .parent, child. pair"),
        ({"required": nx.Graph([("a", "b")])}, "not a list of directed edges"),
        ({"max_parents": -1}, "max_parents must be"),
    ],
)
def test_impossible_constraints_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        kg.learn_graph(diamond(20), **options)


def test_workers_and_progress_do_not_change_the_result(capsys):
    # Linear Gaussian directions hang on tiny differences, so they would show any change.
    table = np.random.default_rng(7).normal(size=(150, 4)).cumsum(axis=1)
    quiet = kg.learn_graph(table)
    assert not capsys.readouterr().err
    assert list(kg.learn_graph(table, n_jobs=2, progress=True).edges) == list(quiet.edges)
    assert "Scoring parent sets" in capsys.readouterr().err


def test_the_search_escapes_an_early_edge_in_the_wrong_direction():
    # 1 -> 0 is the best first edge, and no single move leads from it to the collider 0 -> 1 <- 2.
    known = {(0, frozenset({1})): 10, (1, frozenset({0})): 9, (1, frozenset({0, 2})): 20}

    class Judge:
        def gains(self, moves):
            def score(child, parents):
                return known.get((child, parents), -len(parents))

            return [sum(score(k, new) - score(k, old) for k, old, new in move) for move in moves]

        def promising(self, child, parents):
            return sorted({0, 1, 2} - {child, *parents})

    climber = Climber(Judge(), 3, Constraints(frozenset(), frozenset(), 3))
    assert climber.best() == (set(), {0, 2}, set())


def test_local_scores_are_close_below_the_true_likelihood():
    rng = np.random.default_rng(8)
    x = rng.uniform(-2, 2, (2000, 1))
    law = stats.gumbel_r(x[:, 0], np.exp(0.5 * x[:, 0]))
    y, rows = law.rvs(random_state=rng), Sample(x, np.ones(2000), *[np.arange(2000) / 2000] * 2)
    assert -0.04 < (held_out_numeric(x, [y], rows)[0].total - law.logpdf(y).sum()) / 2000 < 0.005
    chances = special.softmax(x * [-1.5, 0, 1.5], axis=1)
    labels = (chances.cumsum(axis=1) < rng.random((2000, 1))).sum(axis=1)
    truth = np.log(chances[np.arange(2000), labels]).sum()
    assert -0.01 < (held_out_labels(x, labels, rows).total - truth) / 2000 < 0.005
