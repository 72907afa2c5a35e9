import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import kcef_graph as kg

FORK = [("z", "a"), ("z", "b")]
CHILDREN = {
    "mean": lambda z, a, e: np.sin(2 * z) + 0.3 * a + e,
    "spread": lambda z, a, e: np.sin(2 * z) + np.exp(0.3 * a) * e,
    "shape": lambda z, a, e: z + np.where(a > 0, np.sign(e) + 0.3 * e, 1.25 * e),
    "label": lambda z, a, e: np.where(z + e > 1, "p", np.where(a * e > 0.3, "q", "r")),
    "count": lambda z, a, e: stats.poisson.ppf(stats.norm.cdf(e), np.exp(0.5 * z + 0.2 * a * a)),
}


def fork(kind, seed, linked):
    z, a, other, noise = np.random.default_rng(seed).normal(size=(4, 600))
    return pd.DataFrame(
        {"z": z, "a": z**2 + a, "b": CHILDREN[kind](z, a if linked else other, noise)}
    )


@pytest.mark.parametrize("kind", CHILDREN)
def test_a_missing_edge_is_named(kind):
    first = kg.check_graph(fork(kind, 0, True), FORK).iloc[0]
    assert (first.node, first.other, first.given, first.ok) == ("b", "a", ("z",), False)


def test_true_graphs_give_uniform_or_larger_pvalues():
    tables = [fork(kind, seed, False) for kind in CHILDREN for seed in range(12)]
    pvalues = [kg.check_graph(table, FORK).pvalue[0] for table in tables]
    assert stats.kstest(pvalues, "uniform", alternative="greater").pvalue > 0.01


def test_groups_are_not_mistaken_for_dependence():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(40, 6)).repeat(20, axis=0) + rng.normal(size=(800, 6)))
    group = np.arange(800) // 20
    order = rng.permutation(800)
    table = table.iloc[order]
    assert not kg.check_graph(table, "independent").ok.all()
    assert kg.check_graph(table, "independent", groups=group[order]).ok.all()


def test_an_unobserved_node_leaves_nothing_to_test():
    assert kg.check_graph(fork("mean", 0, False).drop(columns="z"), FORK).empty


@pytest.mark.filterwarnings("error::kcef_graph.DataWarning")
def test_a_keyword_graph_covers_a_column_that_is_declared():
    trend = np.arange(100) + np.random.default_rng(0).normal(0, 10, 100)
    table = {"day": pd.date_range("2024", periods=100), "y": trend}
    assert kg.check_graph(table, "independent", columns={"day": kg.Time()}).ok.tolist() == [False]


def drifting(persistence, seed):
    shocks = np.random.default_rng(seed).normal(size=(400, 2))
    return signal.lfilter([1], [1, -persistence], shocks, axis=0)


@pytest.mark.parametrize("persistence", [0.9, 1.0])
def test_series_that_only_drift_are_independent(persistence):
    tables = [drifting(persistence, seed) for seed in range(40)]
    assert sum(not kg.check_graph(table, "independent").ok[0] for table in tables) <= 6
    assert not kg.check_graph(tables[0] @ [[1, 0.4], [0, 1]], "independent").ok[0]


@pytest.mark.parametrize("digits", [0, 6])
def test_sorting_hides_no_dependence(digits):
    table = pd.DataFrame(drifting(0, 0) @ [[1, 0.3], [0, 1]]).round(digits)
    shuffled, ordered = (
        kg.check_graph(t, "independent") for t in (table, table.sort_values([0, 1]))
    )
    assert np.log(ordered.pvalue[0]) == pytest.approx(np.log(shuffled.pvalue[0]), rel=0.2)
    assert not ordered.ok[0]


def test_a_bidirected_edge_is_a_hidden_cause():
    u, v, *noise = np.random.default_rng(0).normal(size=(5, 600))
    table = {"a": u + noise[0], "z": u + v + noise[1], "b": v + noise[2]}
    (test,) = kg.check_graph(table, "a <-> z; z <-> b").itertuples()
    assert ({test.node, test.other}, test.given, test.ok) == ({"a", "b"}, (), True)
    assert not kg.check_graph(table, "a -> z -> b").ok[0]


def test_groups_that_are_a_node_separate_their_children():
    rng = np.random.default_rng(0)
    site = rng.integers(10, size=500)
    a, b = rng.normal(site, size=(2, 500))
    table = {"site": site, "a": a, "b": b}
    assert kg.check_graph(table, "site -> a; site -> b", groups="site").ok.tolist() == [True]
    assert not kg.check_graph(table, "site -> a -> b", groups="site").ok[0]
