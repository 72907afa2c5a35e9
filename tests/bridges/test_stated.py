import numpy as np
import pytest
from scipy import stats

import kcef_graph as kg
from kcef_graph.bridges.emcee import log_prob_fn


@pytest.fixture(scope="module")
def laws():
    return kg.define(
        {"rate": stats.gamma(3), "wait": kg.Law(lambda rate: stats.expon(0, 1 / rate))}
    )


@pytest.fixture(scope="module")
def with_formula(laws):
    return laws.replace({"work": kg.Formula(lambda rate, wait: rate * wait)})


def test_emcee_gets_the_stated_posterior(laws, with_formula):
    rates = np.array([0.5, 1.0, 4.0])
    logs = log_prob_fn(laws, given={"wait": 2.0})(np.r_[rates, -1.0][:, None])
    assert np.ptp(logs[:3] - stats.gamma(4, scale=1 / 3).logpdf(rates)) < 1e-9
    assert logs[3] == -np.inf
    with pytest.raises(kg.DataError, match="'work' is a formula"):
        log_prob_fn(with_formula, given={"work": 1.0})


def test_pymc_gets_the_stated_density_and_gradient(laws, with_formula):
    pm = pytest.importorskip("pymc")
    from kcef_graph.bridges.pymc import node, prior

    with pm.Model() as host:
        node("wait", laws["wait"], [pm.Flat("rate")], observed=2.0)
    point = {"rate": 1.5}
    assert host.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(np.log(1.5) - 3)
    assert host.compile_dlogp(mode="FAST_COMPILE")(point) == pytest.approx([1 / 1.5 - 2])
    with pm.Model():
        rate, wait, work = prior(with_formula).values()
    values = pm.draw([rate, wait, work], 5, random_seed=0, mode="FAST_COMPILE")
    np.testing.assert_allclose(values[2], values[0] * values[1])


def test_dowhy_gives_the_same_counterfactuals(with_formula):
    gcm = pytest.importorskip("dowhy.gcm")
    from kcef_graph.bridges.dowhy import to_scm

    rows = with_formula.sample(5, rng=0)
    found = gcm.counterfactual_samples(to_scm(with_formula), {"rate": lambda r: 2 * r}, rows)
    np.testing.assert_allclose(found[list(rows)], rows * [2, 0.5, 1])
