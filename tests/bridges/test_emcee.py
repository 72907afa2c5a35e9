import pickle

import arviz as az
import emcee
import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import kcef_graph as kg
from kcef_graph.bridges.emcee import log_prob_fn
from tests.bridges.support import QUICK, curved_table, mixed_table

SHORT = kg.Emcee(walkers=16, warmup=10, thin=2)
WIDE = kg.Emcee(walkers=128, warmup=10)


def assert_mean(draws, expected):
    """`draws` has the shape (chains, draws)."""
    draws = np.asarray(draws, dtype=float)
    assert az.ess(draws) > 150
    assert abs(draws.mean() - expected) < 4 * az.mcse(draws)


@pytest.fixture(scope="module")
def forked():
    """A root with two distant modes of unequal mass, and a child that barely tells them apart."""
    rng = np.random.default_rng(0)
    x = np.where(rng.random(200) < 0.3, -4.0, 4.0) + 0.5 * rng.normal(size=200)
    return kg.fit({"x": x, "y": 0.1 * x + rng.normal(size=200)})


def test_the_function_is_the_joint_density(curved):
    function, table = log_prob_fn(curved), curved_table(5)
    assert (function.columns, function.ndim) == (("x", "y", "z"), 3)
    np.testing.assert_allclose(function(table), curved.logpdf(table))
    assert function(table.to_numpy()[0]) == pytest.approx(curved.logpdf(table)[0])
    assert isinstance(function([0, 0, 0]), float)


def test_given_columns_are_fixed_and_may_be_discrete(mixed):
    row = mixed_table().iloc[[0]]
    function = log_prob_fn(mixed, row.drop(columns="share").iloc[0])
    assert function.columns == ("share",)
    assert function([0.3]) == pytest.approx(mixed.logpdf(row.assign(share=0.3))[0])
    assert function([-0.1]) == function([1.1]) == -np.inf


def test_it_is_never_nan(curved):
    function = log_prob_fn(curved, {"z": kg.Between(0, 1)})
    assert (function([[0, 0, 1.5], [np.nan, 0, 0.5], [0, np.inf, 0.5]]) == -np.inf).all()
    assert (function([[1e308, -1e308, 0.5], [1e200, 0, 0.5], [0, 1e30, 0.5]]) < -50).all()
    assert function(np.empty((0, 3))).shape == (0,)


def test_it_survives_pickling(curved):
    function, points = log_prob_fn(curved, {"z": 1.0}), np.eye(2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(function))(points), function(points))


def test_emcee_takes_it_vectorised_or_not(curved):
    function, paths = log_prob_fn(curved, {"z": 1.0}), []
    for vectorize in (True, False):
        start = np.random.default_rng(0).normal(size=(6, 2))
        state = emcee.State(start, random_state=np.random.RandomState(0).get_state())
        sampler = emcee.EnsembleSampler(6, function.ndim, function, vectorize=vectorize)
        sampler.run_mcmc(state, 5)
        paths.append(sampler.get_chain())
    assert (paths[0][-1] != start).any()
    np.testing.assert_allclose(*paths)


def test_what_emcee_cannot_take_is_refused(curved, mixed):
    with pytest.raises(kg.DataError, match=r"'arm' is Categorical.*evidence"):
        log_prob_fn(mixed)
    with pytest.raises(kg.DataError, match=r"'cost' is Continuous.*atoms"):
        log_prob_fn(mixed, mixed_table().drop(columns="cost").iloc[0])
    with pytest.raises(kg.DataError, match=r"'x'.*function"):
        log_prob_fn(curved.intervene({"x": np.tanh}))
    with pytest.raises(kg.DataError, match=r"'x', 'y', 'z'.*\(2,\)"):
        log_prob_fn(curved)([0.0, 1.0])
    with pytest.raises(kg.DataError, match="Every column"):
        log_prob_fn(curved, {"x": 0, "y": 0, "z": 0})
    with pytest.raises(TypeError, match=r"kg\.Model"):
        log_prob_fn(curved["x"])
    with pytest.raises(ValueError, match="at least 6"):
        curved.sample(10, sampler=kg.Emcee(walkers=4))


def test_the_joint_crosses_between_modes_and_exports_to_arviz(forked):
    idata = forked.sample_chains(256, sampler=WIDE, rng=0)
    assert idata.posterior["x"].shape == (4, 256)
    assert list(az.summary(idata).index) == ["x", "y"]
    verdict = kg.diagnose(idata)
    assert verdict["ok"].all()
    assert (verdict["method"] == "chain").all()
    left = idata.posterior["x"].values < 0
    assert_mean(left, forked["x"].given().cdf(0.0)[0])
    assert np.diff(left.reshape(WIDE.walkers, -1), axis=1).any(axis=1).mean() > 0.5


@pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")
def test_a_posterior_with_two_modes_matches_quadrature(forked):
    grid = np.linspace(-9, 9, 901)
    density = np.exp(forked.logpdf({"x": grid, "y": np.full(len(grid), -1.5)}))
    left = integrate.simpson(density[:451]) / integrate.simpson(density)
    idata = forked.sample_chains(256, given={"y": -1.5}, sampler=WIDE, rng=0)
    assert idata.observed_data["y"].values.tolist() == [-1.5]
    assert left - forked["x"].given().cdf(0.0)[0] > 0.15
    assert_mean(idata.posterior["x"] < 0, left)


@pytest.mark.filterwarnings("ignore::kcef_graph.SamplingWarning")
def test_draws_follow_the_seed_the_range_and_the_intervention(curved):
    query = {"do": {"x": 0.5}, "given": {"z": kg.Between(1, 2)}, "sampler": SHORT}
    draws = curved.sample(50, **query, rng=1)
    assert len(draws) == 50
    assert (draws["x"] == 0.5).all()
    assert draws["z"].between(1, 2).all()
    pd.testing.assert_frame_equal(draws, curved.sample(50, **query, rng=1))


@pytest.mark.filterwarnings("ignore::kcef_graph.SamplingWarning")
def test_a_vector_node_may_be_partly_given(paired):
    draws = paired.sample(40, given={"z": 1.0}, sampler=SHORT, rng=0)
    assert (draws["z"] == 1.0).all()
    assert draws["y"].nunique() > 20


def test_nothing_is_left_to_move(curved):
    given = {"x": 0.0, "y": 1.0, "z": 2.0}
    assert curved.sample(3, given=given, sampler=SHORT).to_dict("records") == [given] * 3


def test_short_chains_are_reported():
    model = kg.fit(np.random.default_rng(0).normal(size=(20, 10)), "independent", estimator=QUICK)
    with pytest.warns(kg.SamplingWarning, match="mixed slowly"):
        model.sample(512, sampler=kg.Emcee(warmup=0, thin=1), rng=0)


def test_evidence_may_lie_between_the_levels_of_a_root():
    rng = np.random.default_rng(0)
    dose = rng.choice([0, 25, 100], 90)
    model = kg.fit({"dose": dose, "y": dose / 20 + rng.normal(size=90)})
    y = np.array([1.0, 2.5, 3.0])
    logs = log_prob_fn(model, given={"dose": 50})(y[:, None])
    expected = model["y"].given({"dose": 50}).logpdf(y)
    np.testing.assert_allclose(np.diff(logs), np.diff(expected), atol=1e-6)
    settings = kg.Emcee(walkers=32, warmup=10, thin=2)
    run = model.sample_chains(64, given={"dose": 50}, sampler=settings, rng=0)
    assert run["sample_stats"]["acceptance_rate"].mean() > 0.2
