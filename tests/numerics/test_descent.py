import numpy as np
import pytest
from scipy import optimize, special

from kcef_graph._numerics.descent import descend


def logistic_loss(curvature):
    rng = np.random.default_rng(0)
    design, labels = rng.normal(size=(200, 6)) * np.sqrt(curvature / 50), rng.random(200) < 0.5

    def loss(weights):
        logits = design @ weights
        value = np.logaddexp(0, logits).sum() - logits @ labels + 0.01 * weights @ weights
        return value, design.T @ (special.expit(logits) - labels) + 0.02 * weights

    return loss


@pytest.mark.parametrize("curvature", [0.01, 1, 1000])
def test_it_finds_what_scipy_finds(curvature):
    loss = logistic_loss(curvature)
    expected = optimize.minimize(loss, np.zeros(6), jac=True, tol=1e-9).x
    assert descend(loss, np.zeros(6), 100, 1e-14) == pytest.approx(expected, abs=1e-5)


def test_a_unit_hessian_takes_one_step():
    target, calls = np.arange(6.0).reshape(2, 3), []

    def loss(point):
        calls.append(point)
        return np.sum((point - target) ** 2) / 2, point - target

    assert descend(loss, np.zeros((2, 3)), 10, 1e-9) == pytest.approx(target)
    assert len(calls) == 2


def test_it_steps_back_from_where_the_loss_is_undefined():
    def loss(point):
        return (2 * (point[0] - 1) ** 2 if point[0] < 1.5 else np.nan), 4 * (point - 1)

    assert descend(loss, np.zeros(1), 20, 1e-12) == pytest.approx([1.0])
