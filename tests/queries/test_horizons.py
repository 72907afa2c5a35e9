"""Effects on censored outcomes and on rates."""

import numpy as np
import pytest
from effect_designs import CONFOUNDED, EVERYONE, censored_trial, survival_chance

import kcef_graph as kg
from kcef_graph._queries.effects import passing

EVENTS = {"y": "event"}


def chances(at):
    return [survival_chance(EVERYONE[:100_000], t, at).mean() for t in (0, 1)]


@pytest.mark.parametrize("whole", [False, True])
def test_a_horizon_survives_a_wrong_outcome_node(whole, monkeypatch):
    """The model of censoring alone must then remove the bias."""
    table = censored_trial(np.random.default_rng(0), whole, 1200)
    at = passing._at

    def distorted(batch, values):
        is_outcome = batch.size < len(table)
        return at(batch, values) ** (3 if is_outcome else 1)

    monkeypatch.setattr(passing, "_at", distorted)
    found = kg.effect(table, CONFOUNDED, "t", "y", events=EVENTS, horizon=4 if whole else 1)
    assert found.arms["error"].max() < 0.04
    assert (np.abs(found.arms["value"] - chances(1)) < 2.5 * found.arms["error"]).all()


def test_a_censored_median():
    table = censored_trial(np.random.default_rng(0), size=500)
    arms = kg.effect(table, CONFOUNDED, "t", "y", events=EVENTS, quantile=0.5).arms
    for t in (0, 1):
        assert chances(arms["upper"][t])[t] < 0.5 < chances(arms["lower"][t])[t]
    assert arms["error"].max() < 0.15


def test_a_rate_ratio():
    rng = np.random.default_rng(0)
    t, years = np.arange(300) % 2, rng.uniform(0, 3, 300).round(1)
    table = {"t": t, "y": rng.poisson(years * (1 + t) * (1 + years)), "years": years}
    found = kg.effect(table, "t -> y", "t", "y", exposure={"y": "years"}, scale="ratio")
    rates = np.bincount(t, table["y"]) / np.bincount(t, years)
    np.testing.assert_allclose(found.arms["value"], rates, rtol=0.01)
    assert "rate of y per unit of years" in found.description


def test_a_rate_has_no_negative_limit():
    rng = np.random.default_rng(0)
    years = np.r_[3000, 3000, np.full(38, 50)]
    table = {"t": np.arange(40) % 2, "y": np.r_[3, 9, rng.poisson(4, 38)], "years": years}
    arms = kg.effect(table, "t -> y", "t", "y", exposure={"y": "years"}).arms
    assert (arms["value"] < 2 * arms["error"]).all()
    assert (arms["lower"] == 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "does not settle its mean"),
        ({"horizon": 4}, "beyond the follow-up"),
        ({"quantile": 0.9}, "only ranges"),
    ],
)
def test_what_the_follow_up_cannot_show_is_refused(options, message):
    rng = np.random.default_rng(0)
    y = rng.exponential(3, 100)
    table = {"t": np.arange(100) % 2, "y": y.clip(max=3), "event": y < 3}
    with pytest.raises(kg.DataError, match=message):
        kg.effect(table, "t -> y", "t", "y", events=EVENTS, **options)
