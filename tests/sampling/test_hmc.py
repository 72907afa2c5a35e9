from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import kcef_graph as kg
from kcef_graph._numerics.hmc import transition as moves
from kcef_graph._numerics.hmc.integrator import leapfrog

ROWS = 20_000


@dataclass
class Logistic:
    """A target whose cdf is known, and on which leapfrog is not exact."""

    def value_and_force(self, position):
        return stats.logistic.logpdf(position).sum(axis=1), -np.tanh(position / 2)


TARGET = Logistic()


def path(position, momentum, step, steps):
    start = TARGET.value_and_force(position)[1]
    return leapfrog(TARGET.value_and_force, position, momentum, start, np.array(step), steps)[:2]


def energy(position, momentum):
    return 0.5 * (momentum**2).sum(axis=1) - TARGET.value_and_force(position)[0]


@pytest.fixture
def start():
    return np.random.default_rng(0).normal(size=(2, 200, 3))


def test_leapfrog_reverses(start):
    position, momentum = path(*start, 0.7, 25)
    position, momentum = path(position, -momentum, 0.7, 25)
    np.testing.assert_allclose([position, -momentum], start, atol=1e-9)


def test_leapfrog_keeps_volume():
    point, nudges = np.array([0.4, -1.1]), 1e-6 * np.r_[np.eye(2), -np.eye(2)]
    ends = np.hstack(path(*(point + nudges).T[:, :, None], 0.9, 10))
    assert np.linalg.det((ends[:2] - ends[2:]) / 2e-6) == pytest.approx(1, abs=1e-6)


def test_halving_the_step_quarters_the_energy_error(start):
    errors = [np.abs(energy(*path(*start, 2 / n, n)) - energy(*start)).mean() for n in (20, 40)]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.02)


def pvalue_after(position, step, transitions):
    rng, state = np.random.default_rng(1), moves.State.at(TARGET, position)
    for _ in range(transitions):
        state, _ = moves.transition(TARGET, state, rng.uniform(0.5, 1, (ROWS, 1)) * step, 3, rng)
    return stats.kstest(state.position[:, 0], "logistic").pvalue


def test_a_large_step_keeps_the_target_only_through_the_accept_step(monkeypatch):
    exact = np.random.default_rng(2).logistic(size=(ROWS, 1))
    assert pvalue_after(exact, 3.0, 10) > 1e-4
    monkeypatch.setattr(moves, "accept", lambda ratio, rng: np.ones(len(ratio), dtype=bool))
    assert pvalue_after(exact, 3.0, 10) < 1e-20


def test_the_target_is_reached_from_a_poor_start():
    far = np.full((ROWS, 1), 25.0)
    assert pvalue_after(far, 1.5, 2) < 1e-20
    assert pvalue_after(far, 1.5, 25) > 1e-4


def test_a_nan_energy_is_a_rejected_divergence(monkeypatch):
    state = moves.State.at(TARGET, np.zeros((5, 1)))
    monkeypatch.setattr(TARGET, "value_and_force", lambda x: (x[:, 0] * np.nan, x * np.nan))
    after, record = moves.transition(TARGET, state, np.ones((5, 1)), 3, np.random.default_rng(0))
    assert (after.position == 0).all()
    assert record["diverging"].all()


@pytest.fixture(scope="module")
def node():
    return kg.fit({"y": np.random.default_rng(0).logistic(size=400)})


def compiled_records(node, **settings):
    sampler = kg.HMC(transitions=1, **settings)
    idata = node.sample_chains(ROWS // 4, sampler=sampler, rng=0)
    return idata["posterior"]["y"].values.ravel(), idata["sample_stats"]


@pytest.mark.filterwarnings("ignore::kcef_graph.SamplingWarning")
def test_the_compiled_leapfrog_is_of_second_order(node):
    records = [compiled_records(node, steps=n, step_size=1 / n)[1] for n in (10, 20)]
    errors = [float(np.abs(own["energy_error"]).mean()) for own in records]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.1)


@pytest.mark.filterwarnings("ignore::kcef_graph.SamplingWarning")
def test_the_compiled_chain_keeps_its_law_at_a_step_that_is_often_rejected(node):
    draws, records = compiled_records(node, steps=3, step_size=2.0)
    assert 0.2 < float(records["acceptance_rate"].mean()) < 0.7
    assert stats.kstest(draws, node["y"].given().cdf).pvalue > 1e-4


@pytest.mark.parametrize("bad", [{"steps": 0}, {"step_size": -1}, {"transitions": 1.5}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        kg.HMC(**bad)
