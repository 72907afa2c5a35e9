"""Whatever shapes a proposal must leave the posterior as it is."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg
from kcef_graph._model.model import network_of
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.posterior import imputing, search
from kcef_graph._sampling.posterior.importance import Proposal
from kcef_graph._sampling.posterior.independence import by_jumps, ceiling
from kcef_graph._sampling.posterior.search import Posterior

GRID = np.linspace(-6, 6, 24_001)


def observed_through(mean, deviation):
    return kg.define({"x": stats.norm(), "y": kg.Law(lambda x: stats.norm(mean(x), deviation))})


def distance(draws, mean, deviation, y):
    """From the posterior of a standard normal x, given y."""
    density = stats.norm.pdf(GRID) * stats.norm.pdf(y, mean(GRID), deviation)
    cdf = np.cumsum(density) - density / 2
    return stats.kstest(np.ravel(draws), lambda x: np.interp(x, GRID, cdf / cdf[-1])).statistic


@pytest.mark.parametrize("shift", [0.0, 0.5])
def test_jumps_are_exact_even_with_a_shifted_proposal(shift):
    rng, network = np.random.default_rng(0), network_of(observed_through(np.tanh, 0.3))
    posterior = Posterior.of(Joint.of(network, Evidence.of(np.array([[np.nan, 0.6]]))), rng)
    (stratum,) = posterior.strata
    mixtures = replace(stratum.proposal.mixtures, means=stratum.proposal.mixtures.means + shift)
    stratum = stratum._replace(proposal=replace(stratum.proposal, mixtures=mixtures))
    blocks = by_jumps(replace(posterior, strata=(stratum,)), 1, 4, 10_000, rng)
    matrix, records = (np.hstack(part) for part in zip(*blocks, strict=True))
    x = matrix[:, :, 0]
    assert x.shape == (4, 10_000)
    assert distance(x, np.tanh, 0.3, 0.6) < 0.02
    moved = np.mean(x[:, 1:] != x[:, :-1])
    assert records["acceptance_rate"].mean() == pytest.approx(moved, abs=0.01)


@pytest.mark.parametrize("shared", [None, "x"])
def test_chains_that_share_a_blind_spot_agree_and_are_not_ok(shared, monkeypatch):
    model, fitted = observed_through(np.square, 0.03), Proposal.fitted
    ask = partial(model.sample_chains, 100, given={"y": 1.0}, shared=shared, rng=2)
    idata = ask()
    assert (idata["posterior"]["x"] < 0).mean() == pytest.approx(0.5, abs=0.15)
    assert kg.diagnose(idata)["ok"].all()

    def fitted_to_one_mode(self, found):
        priors = np.where(found.points[..., 0] > 0, found.priors, -np.inf)
        return fitted(self, replace(found, priors=priors))

    monkeypatch.setattr(Proposal, "fitted", fitted_to_one_mode)
    monkeypatch.setattr(search, "_PRIOR_SHARE", 1e-9)
    with pytest.warns(kg.SamplingWarning, match="misses about"):
        idata = ask()
    verdict = kg.diagnose(idata).loc["x"]
    assert (idata["posterior"]["x"] > 0).all()
    assert not verdict["ok"]
    assert "mix poorly" not in verdict["reason"]


def test_the_ceiling_leaves_the_excess_that_was_asked_for():
    # Uniform weights have a share (1 - c)² above c, and 1 - c/2 of them pass.
    logs = np.log(np.linspace(1e-9, 1, 10_000))
    log_ceiling, passing = ceiling(logs, np.ones(len(logs)), 0.04, 0.01)
    assert (np.exp(log_ceiling), passing) == pytest.approx((0.8, 0.6), abs=1e-3)
    assert ceiling(logs, np.ones(len(logs)), 0.04, 0.9)[1] == pytest.approx(0.9, abs=1e-3)


def spike(x):
    return 2.5 * np.exp(-(((x - 0.4) / 0.02) ** 2))


def near_copies(count, y):
    """Rows that are alike, but do not pool their particles."""
    return pd.DataFrame({"x": np.nan, "y": y + 1e-9 * np.arange(count)})


def test_copies_of_a_row_find_a_spike():
    copies = pd.DataFrame({"x": np.nan, "y": [2.5] * 1500})
    filled = observed_through(spike, 0.8).impute(copies, rng=0)
    assert distance(filled.x, spike, 0.8, 2.5) < 0.05


@pytest.mark.filterwarnings("error::kcef_graph.SamplingWarning")
def test_the_rows_of_a_small_table_find_a_spike():
    model = observed_through(spike, 0.8)
    filled = [model.impute(near_copies(64, 2.5), rng=seed).x for seed in range(16)]
    assert distance(filled, spike, 0.8, 2.5) < 0.05


@pytest.mark.parametrize("route", ["impute", "sample"])
def test_a_large_table_warns_of_the_spike_that_it_overlooks(route):
    model, rows = observed_through(spike, 0.8), near_copies(1000, 2.5)
    ask = {"impute": partial(model.impute, rows), "sample": partial(model.sample, 1, given=rows)}
    with pytest.warns(kg.SamplingWarning, match="may overlook"):
        filled = ask[route](rng=0)
    assert distance(filled.x, spike, 0.8, 2.5) > 0.1


@pytest.mark.filterwarnings("error::kcef_graph.SamplingWarning")
def test_more_effort_finds_the_spike_in_a_large_table():
    model, rows = observed_through(spike, 0.8), near_copies(1000, 2.5)
    assert distance(model.impute(rows, effort=16, rng=0).x, spike, 0.8, 2.5) < 0.05
    with pytest.raises(ValueError, match="effort"):
        model.impute(rows, effort=0)


def test_earlier_calls_change_neither_an_imputation_nor_its_warning():
    def outcome(model, value, seed):
        with warnings.catch_warnings(record=True, action="always") as caught:
            filled = model.impute(near_copies(1000, value), rng=seed)
        return filled.x.tolist(), [str(warning.message) for warning in caught]

    used, calls = observed_through(spike, 0.8), [(2.5, 0), (2.5, 1), (-2.0, 1), (2.5, 1)]
    outcomes = [outcome(used, *call) for call in calls]
    assert outcomes == [outcome(observed_through(spike, 0.8), *call) for call in calls]
    assert [len(messages) for _, messages in outcomes] == [1, 1, 0, 1]


@pytest.mark.filterwarnings("error::kcef_graph.SamplingWarning")
@pytest.mark.parametrize(("mean", "deviation"), [(np.tanh, 0.3), (np.square, 0.02)])
def test_a_large_table_without_spikes_is_right(mean, deviation):
    filled = observed_through(mean, deviation).impute(near_copies(3000, 0.6), rng=0)
    assert distance(filled.x, mean, deviation, 0.6) < 0.035


@pytest.mark.filterwarnings("error::kcef_graph.SamplingWarning")
def test_a_large_table_covers_a_thin_ridge(monkeypatch):
    monkeypatch.setattr(imputing, "_SHARED_PROBLEMS", 1)
    y = kg.Law(lambda x, z: stats.norm(x + z, 1e-3))
    model = kg.define({"x": stats.norm(), "z": stats.norm(), "y": y})
    filled = model.impute(near_copies(200, 1.0).assign(z=np.nan), rng=0)
    assert stats.kstest(filled.x, stats.norm(0.5, 0.5**0.5).cdf).pvalue > 0.01
    assert stats.kstest(filled.x + filled.z, stats.norm(1, 1e-3).cdf).pvalue > 0.01


@pytest.mark.filterwarnings("error::kcef_graph.SamplingWarning")
@pytest.mark.parametrize("is_spiked", [True, False])
def test_a_second_record_leads_to_a_spike_and_never_shifts_a_posterior(is_spiked):
    def mean(x):
        return 5 * np.exp(-(((x - 0.4) / 0.004) ** 2)) if is_spiked else np.tanh(x)

    reading = kg.Law(lambda x: stats.norm(mean(x), 0.8))
    model = kg.define({"a": stats.norm(), "b": stats.norm(), "x": stats.norm(), "y": reading})
    first = model.sample(1100, rng=0).assign(x=np.nan, y=near_copies(1100, 5.0).y)
    second = first.assign(x=0.4, y=np.nan)
    filled = model.impute(pd.concat([first, second]).sort_index(kind="stable"), rng=0)[::2]
    assert distance(filled.x, mean, 0.8, 5.0) < 0.07


def test_a_deep_chain_costs_each_node_a_fixed_number_of_calls():
    calls, depth = [], 60

    def step(before):
        calls.append(len(before))
        return stats.Normal(mu=0.95 * before, sigma=np.sqrt(1 - 0.95**2))

    nodes = {f"x{k + 1}": kg.Law(step, parents=[f"x{k}"]) for k in range(depth)}
    model = kg.define({"x0": stats.norm(), **nodes})
    table = pd.DataFrame(np.nan, range(600), model.columns)
    table[f"x{depth}"] = 0.5 + 1e-9 * table.index
    calls.clear()
    filled = model.impute(table, rng=0)
    for lag in (1, 10, depth):
        law = stats.norm(0.5 * 0.95**lag, np.sqrt(1 - 0.95 ** (2 * lag)))
        assert stats.kstest(filled[f"x{depth - lag}"], law.cdf).pvalue > 1e-4
    assert len(calls) < 70 * depth


def test_copies_of_a_row_get_independent_levels():
    model = kg.define({"x": stats.bernoulli(0.5), "y": kg.Law(lambda x: stats.norm(x, 1.0))})
    filled = model.impute(pd.DataFrame({"x": np.nan, "y": [0.5] * 6400}), rng=0)
    assert filled.x.to_numpy(float).reshape(-1, 32).sum(axis=1).var() == pytest.approx(8, rel=0.3)
