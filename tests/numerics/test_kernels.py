import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kcef_graph._laws.regression import KernelSum, Location, Term
from kcef_graph._numerics.kernels import (
    CauchyKernel,
    GaussianKernel,
    RationalKernel,
    gram,
)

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


@pytest.mark.parametrize("weight", [1, 30, 1e5])
@pytest.mark.parametrize("sharpness", [0.3, 3, 300])
def test_a_location_of_many_rows_is_right_whatever_cancels(weight, sharpness):
    rng, noise = np.random.default_rng(0), 0.01
    x = np.vstack([rng.standard_t(3, (2000, 3)), np.full(3, 1e12)])
    term = Term(RationalKernel(1.0, 0), sharpness * np.eye(3), 1.0)
    part = KernelSum(term, x[:300], weight * rng.normal(size=300))
    location, nearest, near = Location(0.0, np.zeros(3), (part,), noise, 0.01)(x).T
    kernel = 1 / (1 + sharpness**2 * cdist(x, part.centres, "sqeuclidean"))
    assert location == pytest.approx(kernel @ part.weights, abs=1e-7 * weight)
    assert nearest == pytest.approx(0.5 * np.log(noise + 1 - kernel.max(axis=1) ** 2), abs=1e-6)
    assert near == pytest.approx(np.log(np.square(kernel).sum(axis=1) + 0.01), abs=1e-6)
