"""Laws that only learned features can follow, against their exact densities."""

import numpy as np
import pytest
from scipy import special, stats

import kcef_graph as kg
from kcef_graph._fit.default.layered import Layered
from kcef_graph._fit.layers.search import log_likelihoods
from kcef_graph._fit.layers.training import Recipe, _gradients
from kcef_graph._fit.rows import Sample
from kcef_graph._model.node import factor_of
from kcef_graph._numerics.warps import Warp

from ..laws.reference import Reference

ROWS = 5000


def moving_edge(rng):
    x = rng.uniform([0.5, 0.1], [2, 1], (ROWS, 2))
    return x, stats.invgauss(1 / x[:, 0], x[:, 1], x[:, 0] ** 2 / 2)


def sibling_spread(rng):
    centre = rng.uniform(-10, 10, ROWS)
    sibling = rng.normal(centre, 0.3)
    return np.c_[centre, sibling], stats.norm(0, 0.05 + abs(sibling - centre))


def pinched(rng):
    x = rng.uniform(-2, 2, (ROWS, 4))
    return x, stats.norm(x[:, 0], 0.003 + x[:, 1] ** 2)


@pytest.mark.parametrize(
    ("law", "loss"), [(moving_edge, 0.03), (sibling_spread, 0.03), (pinched, 0.06)]
)
def test_the_default_comes_near_the_exact_density(law, loss):
    rng = np.random.default_rng(0)
    (x, truth), (new_x, new_truth) = law(rng), law(rng)
    node = kg.fit_conditional(x, truth.rvs(random_state=rng))
    new_y = new_truth.rvs(random_state=rng)
    assert np.mean(new_truth.logpdf(new_y) - node.given(new_x).logpdf(new_y)) < loss
    regression = factor_of(node).law.regressions[-1]
    if law is moving_edge:
        assert not any(matrix[2].any() for matrix in regression.layers.hidden)
        assert regression.location.slope[1]
    if law is pinched:
        assert not regression.layers.output[3:5].any()
        assert not regression.location.slope[2:].any()


def test_a_label_follows_a_product_of_parents_without_shrinking():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (8000, 3))
    logits = 3 * x.prod(axis=1)
    node = kg.fit_conditional(x, rng.random(len(x)) < special.expit(logits))
    found, middle = special.logit(node.given(x).pdf(True)), abs(logits) < 3
    assert np.polyfit(logits[middle], found[middle], 1)[0] == pytest.approx(1, abs=0.1)
    factor = factor_of(node)
    expected = [Reference(factor, row).logpdf(np.ones(1))[0] for row in x[:5]]
    np.testing.assert_allclose(node.given(x[:5]).logpdf(True), expected, atol=2e-6)


def test_layers_heed_weights():
    rng = np.random.default_rng(0)
    x, is_high = rng.normal(size=3000), rng.random(3000) < 0.5
    sample = Sample.of(np.c_[x, x + 3 * is_high + rng.normal(size=3000)], rng)
    sample.weight[:] = np.where(is_high, 9, 1)
    plain = Warp.stack([Warp.affine()] * 2)
    law = Layered(plain, (-np.inf, np.inf), False).fit(sample, Recipe(np.arange(1), 150, 0))
    y = np.linspace(-9, 12, 500)
    density = np.exp(log_likelihoods(law, np.zeros((500, 1)), y))
    assert np.trapezoid(y * density, y) == pytest.approx(2.7, abs=0.15)


class Squares:
    outputs, common = 2, 0

    def gradient(self, outputs, y):
        return y - outputs


def test_back_propagation_matches_differences():
    rng = np.random.default_rng(0)
    x, y = np.r_[np.ones((1, 9)), rng.normal(size=(2, 9))], rng.normal(size=9)
    weights = [rng.normal(0, 0.3, shape) for shape in [(16, 3), (16, 11), (2, 19)]]
    moves = [rng.normal(size=own.shape) for own in weights]

    def value(step):
        *hidden, output = (own + step * move for own, move in zip(weights, moves, strict=True))
        values = x
        for matrix in hidden:
            a, b = np.split(matrix @ values, 2)
            values = np.r_[values, a * b / np.hypot(1, b)]
        return -0.5 * np.square(y - output @ values).sum()

    gradients = _gradients(weights, Squares(), x, y, np.ones(9))
    slope = sum(map(np.vdot, gradients, moves))
    assert slope == pytest.approx((value(1e-6) - value(-1e-6)) / 2e-6, rel=1e-4)
