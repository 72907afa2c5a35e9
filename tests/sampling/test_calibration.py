"""Small runs of the simulation-based calibration in the benchmarks."""

import pytest
from calibration import MODELS, calibration, coverage
from scipy import stats

import kcef_graph as kg


@pytest.mark.parametrize(("route", "rows"), [("sample", 6), ("table", 120)])
@pytest.mark.parametrize("name", MODELS)
def test_hard_posteriors_are_right(name, route, rows):
    pvalue, warned = calibration(name, route, rows)
    assert pvalue > 1e-3
    assert not warned


@pytest.mark.parametrize("name", MODELS)
def test_hard_imputations_are_right(name):
    pvalue, warned = calibration(name, "impute", 4)
    assert pvalue > 1e-3
    assert not warned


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
