import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kcef_graph._laws.features import Features
from kcef_graph._numerics.kernels import CauchyKernel, GaussianKernel, RationalKernel, gram

FORMULAS = {
    GaussianKernel(): lambda s: np.exp(-s / 2),
    CauchyKernel(): lambda s: 1 / (1 + s),
    RationalKernel(3.0, 2): lambda s: (1 + s / 3) ** -4,
}


@pytest.mark.parametrize("kernel", FORMULAS, ids=repr)
def test_a_gram_matrix_and_the_profile_follow_the_formula(kernel):
    a, b = np.random.default_rng(0).normal(size=(2, 6, 3))
    squares = cdist(a, b, "sqeuclidean")
    assert gram(kernel, a, b) == pytest.approx(FORMULAS[kernel](squares), rel=1e-12)
    assert kernel.profile(squares) == pytest.approx(FORMULAS[kernel](squares), rel=1e-12)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("kernel", FORMULAS, ids=repr)
def test_derivatives_match_finite_differences(kernel, order):
    s, step = np.array([0.1, 1.0, 7.0]), 1e-5
    rise = kernel.profile(s + step, order - 1) - kernel.profile(s - step, order - 1)
    assert kernel.profile(s, order) == pytest.approx(rise / (2 * step), rel=1e-6)


@pytest.mark.parametrize("centres", [0, 400])
@pytest.mark.parametrize("kernel", FORMULAS, ids=repr)
def test_the_blocked_product_is_the_whole_one(kernel, centres):
    rng = np.random.default_rng(0)
    features = Features(
        kernel, np.ones(2), rng.normal(size=(centres, 2)), np.zeros(2), np.ones(2), 4.0
    )
    inputs, matrix = rng.normal(size=(300, 2)), rng.normal(size=(5, centres + 3))
    assert features.times(matrix, inputs) == pytest.approx(matrix @ features(inputs).T, abs=1e-10)
