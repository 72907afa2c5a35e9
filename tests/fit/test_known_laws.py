"""The default estimator and sampler on five laws whose densities are known."""

import warnings

import numpy as np
import pytest
from laws import LAWS
from mass import worst_mass_error
from scipy import stats

import kcef_graph as kg
from kcef_graph._model.node import factor_of

LARGEST_KL = {"fork": 0.025, "islands": 0.02, "heavy": 0.02, "needle": 0.055, "wave": 0.055}

pytestmark = pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")


@pytest.mark.parametrize("name", LAWS)
def test_the_fit_is_close_to_the_law(known_law, name):
    x, y, truth = LAWS[name](np.random.default_rng(1), 10_000)
    assert 0 < np.mean(truth - known_law(name)["y"].given(x).logpdf(y)) < LARGEST_KL[name]


@pytest.mark.parametrize("name", LAWS)
def test_densities_have_mass_one(known_law, name):
    parents = LAWS[name](np.random.default_rng(2), 4)[0]
    assert worst_mass_error(known_law(name)["y"], np.r_[parents, 30 * parents[:1]]) < 1e-4


@pytest.mark.parametrize("name", LAWS)
def test_hmc_draws_follow_the_nodes_own_cdf(known_law, name):
    law = known_law(name)["y"].given(LAWS[name](np.random.default_rng(3), 20_000)[0])
    assert stats.kstest(law.cdf(law.sample(rng=0)), "uniform").pvalue > 1e-3


def test_separated_modes_get_their_weights(known_law):
    x = np.array([-1.5, 0.0, 1.5])
    upper = known_law("islands")["y"].given(x).sf(0)
    assert upper == pytest.approx(1 / (1 + np.exp(0.5 - 1.2 * x)), abs=0.06)


def test_plain_hmc_on_separated_modes_is_flagged(known_law):
    model, plain = known_law("islands"), kg.HMC(jumps=False)
    with pytest.warns(kg.SamplingWarning, match="node 'y'"):
        verdict = kg.diagnose(model.sample_chains(500, sampler=plain, rng=0))
    assert not verdict.loc["y", "ok"]
    assert "cdf" in verdict.loc["y", "reason"]
    with pytest.warns(kg.SamplingWarning, match="node 'y'"):
        model.sample(2000, sampler=plain, rng=0)


def test_sound_runs_are_seldom_flagged(known_law):
    model = known_law("islands")
    with warnings.catch_warnings(action="ignore", category=kg.SamplingWarning):
        sound = [kg.diagnose(model.sample_chains(200, rng=seed)).ok.all() for seed in range(10)]
    assert all(sound)


def test_a_huge_step_is_flagged(known_law):
    with pytest.warns(kg.SamplingWarning, match="accepted"):
        known_law("fork").sample(500, sampler=kg.HMC(step_size=50.0), rng=0)


def test_irrelevant_parents_drop_out(known_law):
    widths = np.array(factor_of(known_law("needle")["y"]).report.bandwidths)
    assert 3 * widths[:2].max() < widths[2:].min()


def test_the_seed_hardly_moves_a_fit_whose_kernel_has_little_to_explain():
    """The weights of the islands are logistic in x, which the linear terms can follow."""
    rng = np.random.default_rng(2)
    (x, y, _), (new_x, new_y, truth) = (LAWS["islands"](rng, rows) for rows in (1500, 4000))
    for seed in (1, 4):
        assert (
            np.mean(truth - kg.fit_conditional(x, y, rng=seed).given(new_x).logpdf(new_y)) < 0.025
        )
