"""Draws keep the table's spread, heaps, codes and crowds."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import kcef_graph as kg


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def shares(model, table, values):
    return model["y"].given(table).pdf(np.array(values)[:, None]).mean(axis=1)


def test_a_skewed_column_keeps_its_spread_and_a_tail(rng):
    laws = [(y, kg.fit({"y": y})["y"].given()) for y in rng.lognormal(0, 1.3, (6, 100))]
    assert np.mean([law.std()[0] / y.std() for y, law in laws]) == pytest.approx(1, abs=0.2)
    assert all(law.logpdf(100 * y.max())[0] > -60 for y, law in laws)


def test_heaps_get_their_share_and_keep_the_dependence(rng):
    x = rng.normal(size=1500)
    y = rng.poisson(np.exp(3 + x / 3))
    table = pd.DataFrame({"x": x, "y": np.where(rng.random(1500) < 0.6, y.round(-1), y)})
    model, values = kg.fit(table), [10, 19, 20, 21, 30]
    expected = [(table["y"] == value).mean() for value in values]
    assert shares(model, table, values) == pytest.approx(expected, abs=0.01)
    means = model["y"].given({"x": [-1, 1]}).mean()
    assert means == pytest.approx(np.exp([3 - 1 / 3, 3 + 1 / 3]), rel=0.06)
    assert (model.sample(5000, rng=0)["y"] == 20).mean() == pytest.approx(expected[2], abs=0.025)


def test_a_smooth_count_gets_no_heaps(rng):
    law = kg.fit({"y": rng.normal(200, 30, 1000).round()})["y"].given()
    assert np.abs(np.diff(law.logpdf(np.arange(150, 250)[:, None])[:, 0])).max() < 0.15


def test_values_repeated_within_a_group_are_no_heaps(rng):
    table = pd.DataFrame({"y": rng.normal(200, 30, 200).round().repeat(6)})
    law = kg.fit(table, groups=np.arange(1200) // 6)["y"].given()
    assert np.abs(np.diff(law.logpdf(np.arange(150, 250)[:, None])[:, 0])).max() < 0.3


@pytest.mark.parametrize("seed", [0, 3])
def test_few_values_get_their_weighted_frequencies(seed):
    rng = np.random.default_rng(seed)
    y, x = rng.choice(5, 3000, p=[0.6, 0.01, 0.3, 0.05, 0.04]), rng.normal(size=3000)
    table, weights = pd.DataFrame({"x": x, "y": y}), np.where(y == 3, 2.0, 1.0)
    found = shares(kg.fit(table, weights=weights), table, range(5))
    assert found == pytest.approx(np.bincount(y, weights) / weights.sum(), rel=0.06)


def test_a_top_code_is_a_bound_with_its_share(rng):
    y = rng.normal(60, 18, 1000).round().clip(max=80)
    law = kg.fit({"y": y})["y"].given()
    assert law.sf(80)[0] == 0
    assert law.pdf(80)[0] == pytest.approx((y == 80).mean(), abs=0.002)


@pytest.mark.parametrize("codes", [[-999], [-9, -8], [999], [-1, 9999]])
@pytest.mark.parametrize("decimals", [0, 3])
def test_codes_are_not_smeared(rng, codes, decimals):
    y = (rng.exponential(15, 600) + 12 * (-1 in codes)).round(decimals)
    y[:40] = np.resize(codes, 40)
    with pytest.warns(kg.DataWarning, match=f"na_values={{'y': \\[{codes[0]}"):
        law = kg.fit({"y": y})["y"].given()
    assert law.pdf(np.array(codes)[:, None]).sum() == pytest.approx(40 / 600, abs=0.005)
    assert (law.cdf(-0.01) + law.sf(500))[0] == pytest.approx(40 / 600, abs=0.006)
    with warnings.catch_warnings(action="error", category=kg.DataWarning):
        kg.fit({"y": y}, na_values=codes)


def test_ordinary_extremes_are_no_codes(rng):
    table = {"to_99": rng.integers(0, 100, 400), "from_minus_1": rng.integers(-1, 30, 400)}
    with warnings.catch_warnings(action="error", category=kg.DataWarning):
        assert kg.fit(table, "independent").summary()["atoms"].tolist() == [(), ()]


@pytest.mark.parametrize(("side", "decades"), [(1, 20), (1, 120), (-1, 20)])
def test_values_over_many_decades_keep_their_mass(rng, side, decades):
    x = rng.normal(size=1000)
    p = np.where(rng.normal(x) > 0.3, 10 ** -rng.uniform(3, decades, 1000), rng.random(1000))
    kinds = {"p": kg.Continuous(*sorted([0, side]))}
    model = kg.fit({"x": x, "p": side * p}, columns=kinds)
    draws = side * model.sample(4000, rng=0)["p"]
    for cut in (1e-15, 5e-8, 0.05, 0.5):
        assert (draws < cut).mean() == pytest.approx((p < cut).mean(), abs=0.04)
    law, logs = model["p"].given({"x": [1.0]}), np.linspace(-400, 0, 40_001)
    heights = np.exp(law.logpdf(side * np.exp(logs)[:, None])[:, 0] + logs)
    assert integrate.simpson(heights, x=logs) == pytest.approx(1, abs=2e-3)
    q = np.array([[0.1], [0.4], [0.9]])
    assert law.cdf(law.ppf(q)) == pytest.approx(q, abs=1e-6)
