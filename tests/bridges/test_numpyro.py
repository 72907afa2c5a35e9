# ruff: noqa: E402
import arviz as az
import numpy as np
import pytest
from scipy import stats

import kcef_graph as kg
from tests.bridges.support import curved_table, mixed_table, require

require("numpyro")

import jax
import jax.numpy as jnp
import numpyro
from numpyro import distributions, handlers, infer

from kcef_graph.bridges.numpyro import dist, prior

KEY = jax.random.key(0)


def posterior(model, draws=600, warmup=150):
    chain = infer.MCMC(infer.NUTS(model), num_warmup=warmup, num_samples=draws, progress_bar=False)
    chain.run(KEY)
    return {name: np.asarray(values, float) for name, values in chain.get_samples().items()}


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 4 * az.mcse(draws[None])


@pytest.mark.parametrize("name", ["dose", "share", "visits", "cost", "cured"])
def test_every_kind_of_node_has_our_law(mixed, name):
    rows = mixed_table()[:20]
    law, ours = dist(mixed[name], rows), mixed[name].given(rows)
    values, q = rows[name].to_numpy(float), np.linspace(0.02, 0.98, 20)
    np.testing.assert_allclose(law.log_prob(values), ours.logpdf(rows[name]), atol=1e-4)
    np.testing.assert_allclose(law.cdf(values), ours.cdf(rows[name]), atol=1e-5)
    np.testing.assert_allclose(law.icdf(q), ours.ppf(q).astype(float), atol=1e-4)
    draws = jax.jit(lambda key: law.sample(key, (300,)))(KEY)
    assert draws.shape == (300, *law.batch_shape)
    assert law.support(draws).all()
    assert draws.mean() == pytest.approx(np.mean(ours.mean()), abs=4 * float(draws.std()) / 17)


def test_jit_vmap_and_both_modes_of_gradient(curved):
    def log_prob(x, z):
        return dist(curved["z"], {"x": x, "y": 0.2}).log_prob(z)

    def ours(x, z):
        return curved["z"].given({"x": x, "y": 0.2}).logpdf(z)

    x, z = np.array([-1.0, 0.3, 1.0]), np.array([0.5, 0.0, 2.0])
    expected = [ours(x + 1e-4, z) - ours(x - 1e-4, z), ours(x, z + 1e-4) - ours(x, z - 1e-4)]
    for mode in (jax.grad, jax.jacfwd):
        found = jax.jit(jax.vmap(mode(log_prob, (0, 1))))(x, z)
        np.testing.assert_allclose(found, np.array(expected) / 2e-4, rtol=1e-3, atol=1e-4)


def test_a_distribution_is_a_pytree_and_can_be_expanded(curved):
    law = jax.vmap(lambda x: dist(curved["y"], [x]))(jnp.array([0.0, 1.0]))
    expected = curved["y"].given([0.0, 1.0]).logpdf(0.5)
    np.testing.assert_allclose(jax.vmap(lambda own: own.log_prob(0.5))(law), expected, atol=1e-5)
    draws = dist(curved["y"], [0.0]).expand((2000,)).sample(KEY)
    assert stats.kstest(np.asarray(draws, float), curved["y"].given(0.0).cdf).pvalue > 1e-4


def test_a_vector_node(paired):
    rows = curved_table(4)
    law = dist(paired["pair"], rows)
    expected = paired["pair"].given(rows).logpdf(rows)
    np.testing.assert_allclose(law.log_prob(rows[["y", "z"]].to_numpy()), expected, atol=1e-4)
    assert law.sample(KEY, (3,)).shape == (3, 4, 2)


def test_nuts_svi_and_predictive_on_a_plate(curved):
    seen = np.array([0.9, 0.2, 1.4, 0.6])

    def model(y=seen):
        x = numpyro.sample("x", distributions.Normal())
        with numpyro.plate("rows", 4):
            numpyro.sample("y", dist(curved["y"], [x]), obs=y)

    grid = np.linspace(-2.5, 2.5, 501)
    weights = stats.norm.pdf(grid) * curved["y"].given(grid).pdf(seen[:, None]).prod(axis=0)
    exact = np.average(grid, weights=weights)
    draws = posterior(model)
    assert_mean(draws["x"], exact)
    guide = infer.autoguide.AutoNormal(model)
    fit = infer.SVI(model, guide, numpyro.optim.Adam(0.02), infer.Trace_ELBO(8))
    found = fit.run(KEY, 300, progress_bar=False).params
    assert found["x_auto_loc"] == pytest.approx(exact, abs=0.15)
    predicted = infer.Predictive(model, draws)(KEY, None)["y"]
    assert predicted.shape == (600, 4)
    assert predicted.mean() == pytest.approx(curved["y"].given(draws["x"]).mean().mean(), abs=0.06)


def test_nuts_takes_a_prior_with_counts_and_atoms(mixed):
    model = kg.define(
        {name: mixed[name] for name in ("share", "visits", "cost", "cured")}
        | {"arm": mixed["arm"], "dose": mixed["dose"]}
    )
    model = model.intervene({"arm": "b", "dose": 2.5})
    draws = posterior(handlers.condition(lambda: prior(model), {"cured": 1}), 250, 60)
    ours = model.sample(20_000, given={"cured": True}, rng=0)
    assert_mean(draws["share"], ours["share"].mean())
    assert_mean(draws["visits"], ours["visits"].mean())
    assert_mean(1.0 * (draws["cost"] == 0), (ours["cost"] == 0).mean())


def test_a_label_with_children_can_be_enumerated(mixed):
    sites = handlers.trace(handlers.seed(prior, 0)).get_trace(mixed)
    law = sites["arm"]["fn"]
    assert np.exp(law.log_prob(law.enumerate_support())).sum() == pytest.approx(1)
    assert sites["dose"]["value"] in (1.0, 2.5)


def test_formulas_and_settings_are_deterministic():
    nodes = {"a": stats.norm(), "b": stats.norm(), "total": kg.Formula(lambda a, b: a + b)}
    model = kg.define(nodes).intervene({"b": 2.0})
    draws = infer.Predictive(lambda: prior(model), num_samples=5)(KEY)
    np.testing.assert_allclose(draws["total"], draws["a"] + 2, rtol=1e-6)


def test_bad_parents_are_named(curved, mixed):
    with pytest.raises(kg.DataError, match="'arm' takes the levels"):
        dist(mixed["share"], {"arm": "d", "dose": 1.0})
    with pytest.warns(kg.ExtrapolationWarning, match="'x'"):
        dist(curved["y"], jnp.array([50.0]))
    assert dist(mixed["share"], {"arm": jnp.array(3), "dose": 1.0}).log_prob(0.5) == -np.inf
