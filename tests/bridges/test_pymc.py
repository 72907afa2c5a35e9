# ruff: noqa: E402
import pickle

import arviz as az
import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats

import kcef_graph as kg
from tests.bridges.support import QUICK, curved_table, mixed_table, require, slow

require("pymc")

import pymc as pm
import pytensor
import pytensor.tensor as pt

from kcef_graph.bridges.pymc import dist, node, prior

SERIAL = {"chains": 1, "cores": 1, "progressbar": False, "compute_convergence_checks": False}


@pytest.fixture(autouse=True)
def uncompiled():
    """Compiling to C or Numba would take far longer than these tests do."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def differences(function, point, step=1e-3):
    shifts = step * np.eye(len(point))
    return np.array([function(point + h) - function(point - h) for h in shifts]) / (2 * step)


def assert_density_and_gradient(model, mode=None):
    with pm.Model() as host:
        variables = prior(model)
    compiled = host.compile_fn([host.logp(), host.dlogp()], mode=mode)
    for point in curved_table(3).to_numpy():
        values = (point[0], point[1:]) if len(variables) == 2 else point
        logp, gradient = compiled(dict(zip(variables, values, strict=True)))

        def ours(point):
            return model.logpdf(dict(zip("xyz", point[:, None], strict=True)))[0]

        assert logp == pytest.approx(ours(point))
        np.testing.assert_allclose(gradient, differences(ours, point), rtol=1e-3, atol=1e-4)


def test_a_prior_has_the_joint_density_and_its_gradient(curved):
    assert_density_and_gradient(curved)


def test_a_vector_node_has_them_too(paired):
    assert_density_and_gradient(paired)


@slow
@pytest.mark.filterwarnings("error:Numba will use object mode", "error:Cannot cache")
def test_numba_gives_them_and_draws_without_a_warning(curved, paired):
    assert_density_and_gradient(curved, "NUMBA")
    draws = pm.draw(dist(curved["y"], [0.3], size=500), 4, random_seed=0, mode="NUMBA")
    assert stats.kstest(draws.ravel(), curved["y"].given(0.3).cdf).pvalue > 1e-4
    assert pm.draw(dist(paired["pair"], [0.3], size=5), mode="NUMBA").shape == (5, 2)


def test_a_learned_node_needs_no_python(curved):
    with pm.Model() as host:
        prior(curved)
    graph = list(pytensor.graph.ancestors([host.dlogp()]))
    names = {type(variable.owner.op).__name__ for variable in graph if variable.owner}
    assert "Native" in names
    assert "InPython" not in names


@pytest.mark.parametrize("name", ["share", "visits", "cost", "grade"])
def test_the_cdf_and_the_quantile_are_ours(mixed, name):
    parents = {"arm": "b", "dose": 1.0, "share": 0.4}
    variable, law = dist(mixed[name], parents), mixed[name].given(parents)
    q = np.array([0.01, 0.5, 0.9])
    values = law.ppf(q)
    held = pm.icdf(variable, q).eval()
    levels = np.array(["low", "mid", "high"])
    np.testing.assert_array_equal(levels[held.astype(int)] if name == "grade" else held, values)
    np.testing.assert_allclose(np.exp(pm.logcdf(variable, held).eval()), law.cdf(values))
    np.testing.assert_allclose(np.exp(pm.logccdf(variable, held).eval()), law.sf(values))


def assert_gradient(host, expected):
    """`expected` takes x, the host's only free variable."""
    logp, slope = host.compile_fn([host.logp(host.observed_RVs), host.dlogp()])({"x": 0.3})
    assert logp == pytest.approx(expected(0.3), abs=1e-6)
    assert slope[0] + 0.3 == pytest.approx((expected(0.301) - expected(0.299)) / 2e-3, rel=1e-3)


@pytest.mark.parametrize("upper", [1.0, 40.0])
def test_censored(curved, upper):
    def expected(x):
        law = curved["y"].given(x)
        return np.log(law.cdf(-0.5) * law.pdf(0.2) * law.sf(upper))[0]

    with pm.Model() as host:
        law = dist(curved["y"], [pm.Normal("x")])
        pm.Censored("y", law, -0.5, upper, observed=[-0.5, 0.2, upper])
    assert_gradient(host, expected)


def test_truncated(curved):
    def expected(x):
        law = curved["y"].given(x)
        return np.log(law.pdf(0.2) / (law.cdf(1.0) - law.cdf(-0.5)))[0]

    with pm.Model() as host:
        pm.Truncated("y", dist(curved["y"], [pm.Normal("x")]), -0.5, 1.0, observed=0.2)
    assert_gradient(host, expected)
    draws = pm.draw(pm.Truncated.dist(dist(curved["y"], [0.0]), 5, 6, size=500), random_seed=0)
    lower, upper = (law := curved["y"].given(0.0)).cdf([5, 6])
    assert stats.kstest((law.cdf(draws) - lower) / (upper - lower), "uniform").pvalue > 1e-4


def test_a_mixture(curved):
    def expected(x):
        return np.log(0.7 * curved["y"].given(x).pdf(0.2) + 0.3 * stats.norm.pdf(0.2, 2))[0]

    with pm.Model() as host:
        parts = [dist(curved["y"], [pm.Normal("x")]), pm.Normal.dist(2)]
        pm.Mixture("y", [0.7, 0.3], parts, observed=[0.2])
    assert_gradient(host, expected)


def test_the_quantile_has_the_gradient_of_its_inverse(curved):
    x, q = pt.dscalar("x"), pt.dscalar("q")
    with pytest.warns(kg.ExtrapolationWarning, match="flat prior"), pm.Model():
        dist(curved["y"], [pm.Flat("x")])
    slopes = pt.grad(pm.icdf(dist(curved["y"], [x]), q), [x, q])
    expected = differences(
        lambda at: curved["y"].given(at[0]).ppf(at[1])[0], np.array([0.3, 0.8]), 1e-4
    )
    np.testing.assert_allclose(pytensor.function([x, q], slopes)(0.3, 0.8), expected, rtol=1e-3)


def test_a_chain_reaches_an_atom_as_often_as_it_should(mixed):
    with pm.Model():
        cost = node("cost", mixed["cost"], [0.6])
        pm.Normal("seen", cost, 1.0, observed=1.5)
        draws = pm.sample(500, tune=100, random_seed=0, **SERIAL).posterior["cost"].values
    prior_draws = mixed["cost"].given(0.6).ppf(np.linspace(0, 1, 4001)[1:-1])
    expected = np.average(prior_draws == 0, weights=stats.norm.pdf(prior_draws, 1.5))
    assert abs((draws == 0).mean() - expected) < 4 * az.mcse(1.0 * (draws == 0)) < expected


def test_a_prior_with_atoms_can_be_observed(mixed):
    row = mixed_table().iloc[[0]].assign(cost=0.0)
    with pm.Model() as host:
        prior(mixed)
    observed = pm.observe(host, row.iloc[0].drop("dose").to_dict())
    level = {"dose_level": int(row["dose"].iloc[0] > 1)}
    assert observed.compile_logp()(level) == pytest.approx(mixed.logpdf(row)[0])


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_new_data_predictions_and_loo(curved):
    rows = curved_table(30)
    with pm.Model():
        x = pm.Data("x", rows["x"].to_numpy() / 2)
        node("y", curved["y"], [x + pm.Normal("shift", 0, 0.1)], observed=rows["y"], shape=x.shape)
        idata = pm.sample(60, tune=40, random_seed=0, **SERIAL)
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.set_data({"x": [-1.0, 1.0]})
        new = pm.sample_posterior_predictive(
            idata, predictions=True, progressbar=False, random_seed=0
        )
    shift = float(idata.posterior["shift"][0, 0])
    expected = curved["y"].given(rows["x"] / 2 + shift).logpdf(rows["y"])
    np.testing.assert_allclose(idata.log_likelihood["y"][0, 0], expected)
    assert np.isfinite(az.loo(idata, pointwise=True).pareto_k).all()
    assert np.diff(new.predictions["y"].mean(["chain", "draw"])) > 1


@pytest.mark.filterwarnings("error::kcef_graph.ExtrapolationWarning")
def test_a_prior_that_leaves_the_trained_range_is_named_once(curved):
    lower, upper = curved["y"].ranges["x"]
    assert lower < curved_table()["x"].min() < lower + 0.2
    with pm.Model():
        node("inside", curved["y"], [pm.Uniform("x", lower, upper)], observed=0.0)
        with pytest.warns(kg.ExtrapolationWarning, match="'x' was trained on") as caught:
            node("outside", curved["y"], [pm.Normal("wide", 0, 10)], observed=0.0)
        pm.sample(5, tune=5, random_seed=0, **SERIAL)
    assert [w.category for w in caught].count(kg.ExtrapolationWarning) == 1


def test_levels_come_back_as_they_went_in(mixed):
    with pm.Model() as host:
        node("seen", mixed["dose"], observed=[2.5, 1.0])
        node("dose", mixed["dose"], initval=2.5)
        node("arm", mixed["arm"], initval="b")
        idata = pm.sample_prior_predictive(20, random_seed=0)
    assert host.initial_point() == {"dose_level": 1, "arm": 1}
    assert idata["observed_data"]["seen"].values.tolist() == [2.5, 1.0]
    assert set(idata["prior_predictive"]["seen"].values.ravel()) == {1.0, 2.5}


def test_the_gradient_in_a_parent_includes_the_normaliser(curved):
    """Only a normalised density has a score in its parents whose mean is zero."""
    grid = np.sinh(np.linspace(-5, 5, 801))
    with pm.Model():
        x = pm.Data("x", np.full(len(grid), 0.7))
        logs = pm.logp(node("z", curved["z"], [x, 0.2]), grid)
    logs, scores = pytensor.function([], [logs, pt.grad(logs.sum(), x)])()
    assert integrate.simpson(np.exp(logs), x=grid) == pytest.approx(1, abs=1e-4)
    assert integrate.simpson(np.exp(logs) * scores, x=grid) == pytest.approx(0, abs=1e-4)
    assert integrate.simpson(np.exp(logs) * np.abs(scores), x=grid) > 0.1


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_gradient_in_a_skewed_parent_is_right_in_any_unit(unit):
    logs, noise = np.random.default_rng(0).normal(size=(2, 60))
    fitted = kg.fit_conditional({"x": unit * np.exp(3 * logs)}, logs + 0.3 * noise)
    points = unit * np.array([0.05, 0.5, 5.0])
    with pm.Model():
        x = pm.Data("x", points)
        slopes = pt.grad(pm.logp(node("y", fitted, x), 0.5).sum(), x).eval()
    up, down = (fitted.given(points * factor).logpdf(0.5) for factor in (1.002, 0.998))
    np.testing.assert_allclose(slopes * points, (up - down) / 0.004, rtol=1e-2, atol=1e-3)


@pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")
def test_our_sampler_emcee_and_nuts_agree_on_a_posterior():
    model, given = kg.fit(curved_table(), estimator=kg.KCEF.paper(2.0, 2.0, 1e-3)), {"z": 2.0}
    with pm.Model() as host:
        prior(model)
    with pm.observe(host, given):
        nuts = pm.sample(250, tune=75, random_seed=0, **SERIAL)
    assert not nuts.sample_stats["diverging"].any()
    assert "tree_depth" in nuts.sample_stats
    runs = [
        model.sample_chains(200, given=given, rng=0),
        model.sample_chains(256, given=given, sampler=kg.Emcee(walkers=128, warmup=10), rng=0),
        nuts,
    ]
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-6, 6, 61)] * 2))
    weights = np.exp(model.logpdf({"x": x, "y": y, "z": np.full(len(x), 2.0)}))
    for powers in [(1, 0), (0, 1), (2, 0), (0, 2), (1, 1)]:
        exact = np.average(x ** powers[0] * y ** powers[1], weights=weights)
        for run in runs:
            draws = run.posterior["x"].values ** powers[0] * run.posterior["y"].values ** powers[1]
            assert abs(draws.mean() - exact) < 4 * az.mcse(draws)
            # The error is small enough to tell the posterior's means from the prior's, near 0.
            assert sum(powers) == 2 or exact > 8 * az.mcse(draws)


def test_the_prior_predictive_has_every_kind_of_column(mixed):
    with pm.Model():
        prior(mixed)
        drawn = pm.sample_prior_predictive(60, random_seed=0).prior
    table = {name: drawn[name].values[0] for name in mixed}
    table["arm"] = np.array(["a", "b", "c"])[table["arm"]]
    table["grade"] = np.array(["low", "mid", "high"])[table["grade"]]
    assert set(table["dose"]) == {1.0, 2.5}
    assert 0 < (table["cost"] == 0).mean() < 1
    assert (mixed.check(table)["pit_pvalue"] > 1e-4).all()


def test_draws_broadcast_and_follow_each_rows_law(curved, paired):
    with pm.Model():
        z = node("z", curved["z"], {"y": [-1.0, 1.0], "x": 0.5}, shape=(500, 2))
        pair = node("pair", paired["pair"], {"x": [-1.0, 0.0, 1.0]}, shape=(40, 3, 2))
    ranks = curved["z"].given({"y": [-1.0, 1.0], "x": 0.5}).cdf(pm.draw(z, random_seed=0))
    assert (stats.kstest(ranks, "uniform").pvalue > 1e-4).all()
    means = pm.draw(pair, random_seed=0).mean(axis=0)
    assert (means[2] > means[0] + 0.3).all()


def test_observed_data_of_every_kind_have_our_likelihood(mixed):
    rows = mixed_table()[:8]
    with pm.Model() as host:
        for name in mixed:
            node(name, mixed[name], rows, observed=rows[name])
    np.testing.assert_allclose(sum(host.compile_logp(sum=False)({})), mixed.logpdf(rows))


def test_parents_may_come_in_any_form_of_table(curved):
    rows = curved_table(3)
    expected = curved["y"].given(rows).logpdf(0.5)
    forms = [rows, pl.from_pandas(rows), rows["x"], rows["x"].rename(None), [rows["x"].tolist()]]
    with pm.Model():
        for k, parents in enumerate(forms):
            logs = pm.logp(node(f"y{k}", curved["y"], parents), 0.5)
            np.testing.assert_allclose(logs.eval(), expected)
        logs = pm.logp(node("row", curved["y"], rows.iloc[1]), 0.5)
    assert logs.eval() == pytest.approx(expected[1])


def test_a_vector_node_is_observed_by_column_name(paired):
    rows = curved_table(4)
    with pm.Model() as host:
        node("pair", paired["pair"], rows, observed=rows[["z", "y"]])
    assert host.compile_logp()({}) == pytest.approx(paired["pair"].given(rows).logpdf(rows).sum())


def test_variables_hold_numeric_levels_as_they_are(mixed):
    doses = np.array([1.0, 2.5, 0.0])
    with pm.Model() as host:
        data = pm.Data("doses", doses)
        node("dose", mixed["dose"], observed=data)
        node("share", mixed["share"], {"arm": pm.Data("arm", 1), "dose": data}, observed=[0.5] * 3)
    of_dose, of_share = host.compile_logp(sum=False)({})
    np.testing.assert_allclose(of_dose, [*mixed["dose"].given().logpdf(doses[:2]), -np.inf])
    expected = mixed["share"].given({"arm": "b", "dose": doses[:2]}).logpdf(0.5)
    np.testing.assert_allclose(of_share, [*expected, -np.inf])


@pytest.mark.parametrize("arm", ["b", 1])
def test_pm_observe_takes_labels_and_numeric_levels(mixed, arm):
    model = mixed.intervene({"cost": 0.0})
    with pm.Model() as host:
        prior(model)
    row = {"arm": "b", "dose": 2.5, "share": 0.4, "visits": 2, "grade": "mid", "cured": True}
    logp = pm.observe(host, row | {"arm": arm}).compile_logp()
    assert logp({"dose_level": 1}) == pytest.approx(model.logpdf(row | {"cost": 0.0})[0])
    assert np.exp(logp({"dose_level": 0})) == 0
    assert pm.observe(host, row | {"dose": 2.0}).compile_logp()({"dose_level": 1}) == -np.inf
    with pytest.raises(kg.DataError, match="'arm' takes the levels"):
        pm.observe(host, {"arm": "d"})


def test_a_chain_reaches_an_observed_number_and_stays():
    with pm.Model() as host:
        prior(kg.define({"dose": {1.0: 0.9, 2.5: 0.09, 4.0: 0.01}}))
    with pm.observe(host, {"dose": 4.0}):
        idata = pm.sample(30, tune=100, random_seed=0, **SERIAL)
    assert (idata.posterior["dose_level"] == 2).all()


def test_a_set_level_reaches_its_children(mixed):
    model = mixed.intervene({"arm": "c", "dose": 2.5, "cost": 0.0})
    with pm.Model():
        variables = prior(model)
    assert (variables["arm"].eval(), variables["dose"].eval()) == (2, 2.5)
    expected = mixed["share"].given({"arm": "c", "dose": 2.5}).logpdf(0.4)[0]
    assert pm.logp(variables["share"], 0.4).eval() == pytest.approx(expected)


def test_bounds_become_a_transform_with_its_jacobian(mixed):
    parents = {"arm": "a", "dose": 1.0}
    with pm.Model() as host:
        share = node("share", mixed["share"], parents)
    law, point = mixed["share"].given(parents), host.initial_point()
    assert stats.logistic.cdf(point["share_interval__"]) == pytest.approx(law.median()[0])
    assert host.compile_logp()({"share_interval__": 0.0}) == pytest.approx(
        law.logpdf(0.5)[0] + np.log(0.25)
    )
    assert (pm.logp(share, np.array([-0.1, 1.1, np.nan])).eval() == -np.inf).all()


def test_sampling_with_bounds_levels_and_a_posterior_predictive(mixed):
    with pm.Model():
        dose = node("dose", mixed["dose"])
        share = node("share", mixed["share"], {"arm": "a", "dose": dose})
        node("visits", mixed["visits"], [share], observed=[7, 6, 8])
        idata = pm.sample(10, tune=10, random_seed=0, **SERIAL)
        predicted = pm.sample_posterior_predictive(idata, random_seed=0, progressbar=False)
    assert set(idata.posterior["dose"].values.ravel()) <= {1.0, 2.5}
    assert ((idata.posterior["share"] > 0) & (idata.posterior["share"] < 1)).all()
    assert idata.posterior["share"].mean() > 0.6
    visits = predicted.posterior_predictive["visits"]
    assert (visits.shape, visits.dtype.kind) == ((1, 10, 3), "i")
    assert visits.mean() > mixed_table()["visits"].mean()


@pytest.mark.filterwarnings("ignore:Data in .* contains missing values", "ignore:.*in cast")
@pytest.mark.parametrize("name", ["share", "visits", "grade", "cost"])
def test_pymc_imputes_missing_cells(mixed, name):
    rows = mixed_table()[:4]
    with pm.Model() as host:
        node(name, mixed[name], rows, observed=rows[name].where(rows.index != 1))
    start = host.initial_point()
    assert [value.shape for value in start.values()] == [(1,)]
    expected = mixed[name].given(rows).logpdf(rows[name])[[0, 2, 3]].sum()
    assert host.compile_logp(host.observed_RVs)(start) == pytest.approx(expected)


def test_the_compiled_density_can_go_to_another_process(curved):
    with pm.Model() as host:
        prior(curved)
    compiled, point = host.compile_dlogp(), host.initial_point()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(compiled))(point), compiled(point))


def test_names_are_those_of_our_chains():
    table = curved_table(20).set_axis([1, "a/b:", "chain"], axis=1)
    with pm.Model() as host:
        variables = prior(kg.fit(table, estimator=QUICK))
    assert list(variables) == [1, "a/b:", "chain"]
    assert list(host.named_vars) == ["1", "a_b_", "chain_"]


def test_what_pymc_cannot_take_is_refused(curved, mixed, paired):
    with pm.Model():
        with pytest.raises(TypeError, match="'obsrved'"):
            node("x", curved["x"], obsrved=1.0)
        with pytest.raises(TypeError, match="'observed'"):
            dist(curved["x"], observed=1.0)
        with pytest.raises(kg.DataError, match=r"'x'.*function"):
            prior(curved.intervene({"x": np.tanh}))
        with pytest.raises(kg.DataError, match="has set 'x'"):
            node("x", curved.intervene({"x": 0.0})["x"])
        with pytest.raises(kg.DataError, match="'pair' is observed as a whole"):
            node("pair", paired["pair"], [0.0], observed=[0.0, np.nan])
        with pytest.raises(TypeError, match=r"prior\(model\)"):
            node("x", curved)


def test_bad_parents_are_named(curved, mixed):
    with pm.Model():
        with pytest.raises(kg.DataError, match="'z' needs 'y'"):
            node("z", curved["z"], {"x": 0.0})
        with pytest.raises(kg.DataError, match="'z' has 2 parents"):
            node("z", curved["z"], [0.0])
        with pytest.raises(kg.DataError, match="'arm' takes the levels"):
            node("share", mixed["share"], {"arm": "d", "dose": 1.0})
        with pytest.warns(kg.ExtrapolationWarning, match="'x'"):
            node("y", curved["y"], 50.0)
        share = node("share", mixed["share"], {"arm": pm.Data("arm", 3), "dose": 1.0})
    with pytest.raises(kg.DataError, match="Parent 'arm' of 'share'"):
        pm.draw(share)
