"""Simulation-based calibration, on enough cases to catch a planted bug."""

import pytest
from calibration import MODELS, calibration, coverage
from scipy import stats

import kcef_graph as kg
from kcef_graph._sampling.posterior.mixtures import Mixtures

CASES = {"sample": 60, "table": 120, "impute": 60}


@pytest.mark.parametrize("route", CASES)
@pytest.mark.parametrize("name", MODELS)
def test_hard_posteriors_are_right(name, route):
    pvalue, warned = calibration(name, route, CASES[route])
    assert pvalue > 1e-3
    assert not warned


@pytest.mark.parametrize("route", CASES)
def test_weights_that_forget_the_proposal_are_caught(route, monkeypatch):
    monkeypatch.setattr(Mixtures, "logpdf", lambda self, points: -0.5 * (points**2).sum(axis=2))
    assert calibration("far evidence", route, CASES[route])[0] < 1e-3


@pytest.mark.parametrize(
    ("name", "wrong"),
    [("separated modes", stats.norm(-0.4)), ("rare level", {"no": 1 - 1e-7, "yes": 1e-7})],
)
def test_a_wrong_prior_is_caught(name, wrong):
    assert calibration(name, "table", 120, {"a": wrong})[0] < 1e-3


def test_intervals_cover_and_would_not_with_a_third_of_the_error(monkeypatch):
    assert coverage("mean", {"y": 3.0}, 30, 500) > 0.83
    interval = kg.Estimate.interval
    monkeypatch.setattr(kg.Estimate, "interval", lambda self: interval(self, 0.5))
    assert coverage("mean", {"y": 3.0}, 30, 500) < 0.83
