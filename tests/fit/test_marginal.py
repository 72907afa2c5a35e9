"""The blocks' marginal likelihood against SciPy's normal density and finite differences."""

import numpy as np
import pytest
from scipy import stats

from kcef_graph._fit import constants
from kcef_graph._fit.marginal import Blocks, Marginal, Parameters
from kcef_graph._fit.rows import Sample
from tests.fit.covariances import between

PARAMETERS = Parameters(
    (constants.SMOOTH_KERNEL, constants.LOCAL_KERNEL), np.array([0, 1, 1]), True
)
WEIGHT, GROUP = np.tile([0.5, 1.5], 30), np.arange(60) // 3
ROWS = np.arange(60).reshape(3, 20)


def covariances(vector, x):
    covariance = PARAMETERS.covariance(vector)
    whole = between(covariance, x, x) + np.diag(covariance.noise / WEIGHT)
    whole += covariance.shared * (GROUP[:, None] == GROUP)
    return [whole[np.ix_(rows, rows)] for rows in ROWS]


def reference(vector, x, y):
    pairs = zip(covariances(vector, x), y[ROWS], strict=True)
    total = sum(stats.multivariate_normal(cov=c).logpdf(block.T).sum() for c, block in pairs)
    return -total - 0.5 * y.size * np.log(2 * np.pi)


# The larger noise is worked in single precision, and the smaller in double.
@pytest.mark.parametrize(("log_noise", "tolerance"), [(-1.0, 1e-4), (-9.0, 1e-6)])
@pytest.mark.parametrize("shear", [0, 9])
def test_value_gradient_and_curvature(log_noise, tolerance, shear):
    rng = np.random.default_rng(0)
    x, y = rng.normal(1.0, size=(60, 3)), rng.normal(size=(60, 2))
    vector = np.r_[rng.normal(0, 0.3, 7), log_noise, -1.5, rng.normal(0, 0.2, shear)]
    marginal = Marginal(PARAMETERS, vector, Blocks.at(ROWS, Sample(x, WEIGHT, GROUP, GROUP), y))
    gradient, curvature = marginal.derivatives()
    assert marginal.value == pytest.approx(reference(vector, x, y), rel=tolerance)

    steps = 1e-5 * np.eye(len(vector))
    slopes = [(reference(vector + h, x, y) - reference(vector - h, x, y)) / 2e-5 for h in steps]
    assert np.abs(gradient - slopes).max() < tolerance * np.abs(slopes).max()

    precisions = np.linalg.inv(covariances(vector, x))
    changes = [np.subtract(covariances(vector + h, x), covariances(vector - h, x)) for h in steps]
    pushes = np.array(changes) / 2e-5 @ precisions @ y[ROWS]
    information = 0.5 * np.einsum("ibro,brs,jbso->ij", pushes, precisions, pushes)
    assert np.abs(curvature - information).max() < tolerance * np.abs(information).max()
