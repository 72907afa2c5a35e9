"""Every bridge takes a table in which `fit` finds exact relations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg
from kcef_graph.bridges.emcee import log_prob_fn
from tests.bridges.support import require

EDGES = [("a", "total"), ("b", "total"), ("other", "total"), ("total", "y")]


@pytest.fixture(scope="module")
def table():
    a, b, other, noise = np.random.default_rng(0).normal(size=(4, 80))
    return pd.DataFrame({"a": a, "b": b, "other": other, "total": a + b, "y": a + b + noise})


@pytest.fixture(scope="module")
def found(table):
    model = kg.fit(table, EDGES)
    assert model.summary().loc["total", "type"] == "formula"
    return model


@pytest.fixture(scope="module")
def stated():
    """Given y = 2, the total is normal with mean 4/3 and variance 2/3."""
    return kg.define(
        {
            "a": stats.norm(),
            "b": stats.norm(),
            "total": kg.Formula(lambda a, b: a + b),
            "side": kg.Formula(lambda a: np.where(a > 0, "right", "left")),
            "y": kg.Law(lambda total: stats.norm(total)),
        }
    )


@pytest.fixture(scope="module")
def lookup():
    """A price for each size but 7, and for none above 19."""
    rng = np.random.default_rng(0)
    size = rng.choice(np.delete(np.arange(20), 7), 300)
    rows = {"size": size, "price": (np.arange(20) + rng.normal(size=20))[size]}
    model = kg.fit(rows | {"y": rng.normal(size=300)}, [("size", "price"), ("price", "y")])
    assert model.summary().loc["price", "type"] == "formula"
    return model


@pytest.fixture
def pm():
    require("pymc")
    import pymc
    import pytensor

    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield pymc


def test_emcees_function_computes_a_formula(found, table):
    function = log_prob_fn(found)
    assert function.columns == ("a", "b", "other", "y")
    np.testing.assert_allclose(function(table[list(function.columns)]), found.logpdf(table))
    assert function([np.nan, 0, 0, 0]) == -np.inf


def test_a_given_formula_needs_only_the_parents_that_it_reads(found, table):
    row = table[:1]
    function = log_prob_fn(found, given=row.iloc[0][["a", "b", "total"]].to_dict())
    np.testing.assert_allclose(function(row[["other", "y"]]), found.logpdf(row))


def test_a_range_or_a_level_of_a_formula_cuts_the_density(stated):
    function = log_prob_fn(stated, given={"total": kg.Between(0, 1), "side": "right", "y": 0.0})
    logs = function([[0.2, 0.3], [0.2, 0.9], [-0.2, 0.7]])
    np.testing.assert_allclose(logs, [stats.norm.logpdf([0.2, 0.3, 0.5]).sum(), -np.inf, -np.inf])


def test_emcee_samples_a_posterior_through_a_formula(stated):
    settings = kg.Emcee(walkers=400, warmup=20, thin=5)
    draws = stated.sample(2000, given={"y": 2.0}, sampler=settings, rng=0)
    np.testing.assert_allclose(draws["total"], draws["a"] + draws["b"])
    assert ((draws["side"] == "right") == (draws["a"] > 0)).all()
    assert stats.kstest(draws["total"], stats.norm(4 / 3, np.sqrt(2 / 3)).cdf).statistic < 0.05


def test_emcees_chains_hold_a_found_formula(found):
    idata = found.sample_chains(64, sampler=kg.Emcee(walkers=256, warmup=2, thin=5), rng=0)
    draws = idata["posterior"]
    np.testing.assert_allclose(draws["total"], draws["a"] + draws["b"])


def test_a_lookup_is_free_only_at_a_key_that_it_lacks(lookup):
    assert log_prob_fn(lookup, given={"size": 3}).columns == ("y",)
    assert log_prob_fn(lookup, given={"size": 7}).columns == ("price", "y")


def test_pymc_differentiates_through_a_formula(pm, stated):
    from kcef_graph.bridges.pymc import prior

    with pm.Model() as host:
        prior(stated)
    assert [variable.name for variable in host.deterministics] == ["total", "side"]
    host, point = pm.observe(host, {"y": 2.0}), {"a": 0.3, "b": -1.0}
    assert host.compile_logp()(point) == pytest.approx(stats.norm.logpdf([0.3, -1, 2.7]).sum())
    assert host.compile_dlogp()(point) == pytest.approx([2.7 - 0.3, 2.7 + 1])
    for side, possible in [("right", True), ("left", False)]:
        assert np.isfinite(pm.observe(host, {"side": side}).compile_logp()(point)) == possible
    with pytest.raises(kg.DataError, match=r"'total' is a formula.*sample_chains"):
        pm.observe(host, {"total": 1.0}).logp()


def test_pymc_has_the_density_of_a_table_with_a_derived_column(pm, found, table):
    from kcef_graph.bridges.pymc import node, prior

    with pm.Model() as host:
        variables = prior(found)
        with pytest.raises(kg.DataError, match="'total' is a formula"):
            node("seen", found["total"], variables, observed=1.0)
    point = table.iloc[0].drop("total").to_dict()
    assert host.compile_logp()(point) == pytest.approx(found.logpdf(table[:1])[0])
    with pm.Model(coords={"copy": range(3)}) as host:
        node("seen", found["total"], table, observed=table["total"])
        copies = node("copies", found["total"], table.iloc[0], dims="copy")
        sized = node("sized", found["total"], table.iloc[0], size=(2, 3))
        both = node(
            "both", found["total"], dict.fromkeys(table, np.ones((2, 1))), dims=(None, "copy")
        )
    assert sized.eval().shape == both.eval().shape == (2, 3)
    assert host.compile_logp()({}) == 0
    np.testing.assert_allclose(copies.eval(), [table["total"][0]] * 3)


def test_pymc_draws_what_a_lookup_lacks(pm, lookup):
    from kcef_graph.bridges.pymc import node

    with pm.Model():
        price = node("price", lookup["price"], {"size": [3, 7]}, shape=(200, 2))
    known, new = pm.draw(price, random_seed=0).T
    assert set(known) == {lookup["price"].given({"size": 3}).median()[0]}
    assert stats.kstest(lookup["price"].given({"size": 7}).cdf(new), "uniform").pvalue > 1e-3


def test_scikit_learn_keeps_every_held_out_row_possible(table):
    require("sklearn")
    from kcef_graph.bridges.sklearn import KCEFDensity, KCEFRegressor

    X, total = table[["a", "b"]], table["total"]
    density = KCEFDensity(EDGES[:2]).fit(table)
    assert np.isfinite(density.score_samples(table.assign(total=total + 0.01))).all()
    a, b, drawn = density.sample(50, random_state=0).T
    assert np.median(np.abs(drawn - a - b)) < 0.01
    assert KCEFRegressor().fit(X, total).score(X, total) > 0.999
