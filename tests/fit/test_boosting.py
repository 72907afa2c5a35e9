"""Labels that follow narrow bands of several parents."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import kcef_graph as kg
from kcef_graph._core import histograms
from kcef_graph._model.node import factor_of

from ..laws.reference import Reference

LEVELS = np.array(["high", "low", "none"])
EFFECTS = np.random.default_rng(1).normal(0, 2, (3, 40, 3))


def banded(rows, seed):
    """Each of three parents has 40 bands, and each band adds its own logits."""
    rng = np.random.default_rng(seed)
    bands = rng.integers(40, size=(rows, 3))
    chances = special.softmax(EFFECTS[np.arange(3), bands].sum(axis=1), axis=1)
    codes = (rng.random((rows, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    return pd.DataFrame(bands + 0.5, columns=list("abc")).assign(y=LEVELS[codes])


@pytest.fixture(scope="module")
def model():
    columns = dict.fromkeys("abc", kg.Continuous())
    return kg.fit(banded(2500, 0), [(name, "y") for name in "abc"], columns=columns)


def scored(model, table):
    return model.logpdf(table, by_node=True)["y"]


def test_the_default_comes_near_lightgbm(model):
    """The peer of examples/benchmarks/labels.py scores -0.555 here, and bagged trees -0.68."""
    assert "boosted" in model.summary().loc["y", "settings"]
    assert scored(model, banded(3000, 1)).mean() > -0.555 - 0.04


def test_the_core_agrees_with_the_reference_and_with_differences(model):
    factor, step = factor_of(model["y"]), 1e-7
    parents, rows = np.random.default_rng(0).uniform(0, 40, (6, 3)), np.arange(6)
    codes = rows % 3 + 0.0
    logs, _, slopes = factor.batch(parents).value_and_gradient(codes, rows)
    expected = [Reference(factor, parents[k]).logpdf(codes[[k]])[0] for k in rows]
    np.testing.assert_allclose(logs, expected, atol=2e-6)
    up, down = (
        factor.batch(parents + np.array([h, 0, 0])).logpdf(codes, rows) for h in (step, -step)
    )
    np.testing.assert_allclose(slopes[:, 0], (up - down) / (2 * step), rtol=1e-3, atol=1e-4)


def test_a_saved_model_is_the_same(model, tmp_path):
    table = banded(50, 2)
    model.save(tmp_path / "model.kcef")
    assert scored(kg.load(tmp_path / "model.kcef"), table).equals(scored(model, table))


def test_a_refit_heeds_weights_and_may_lack_a_level(model):
    table, new = banded(1500, 3).query("y != 'none'"), banded(500, 4)
    plain = model.refit(table)
    weighted = model.refit(table.assign(w=np.where(table["y"] == "high", 9, 1)), weights="w")
    chances = [own["y"].given(new).pdf("high").mean() for own in (plain, weighted)]
    assert chances[1] > chances[0] + 0.04
    assert plain["y"].given(new).pdf("none").mean() < 0.02


def test_a_tree_takes_the_best_of_all_cuts():
    rng = np.random.default_rng(0)
    bins, columns = rng.integers(9, size=(200, 2)) + np.array([0.0, 9]), np.repeat([0.0, 1.0], 9)
    facts = np.c_[rng.normal(size=200), rng.random(200), np.ones(200)]

    def gain(cut):
        is_above = bins[:, int(columns[cut])] > cut
        sums = [facts[side].sum(axis=0) for side in (is_above, ~is_above)]
        return sum(gradient**2 / (curvature + 1) for gradient, curvature, _ in sums)

    cuts, places = histograms.GROW.compiled(bins, columns, facts, 1, 1.0, 1.0)
    best = max(range(18), key=gain)
    assert cuts[0] == best
    np.testing.assert_array_equal(places, 1 + (bins[:, int(columns[best])] > best))
