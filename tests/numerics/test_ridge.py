import numpy as np
import pytest

from kcef_graph._numerics.ridge import Ridge


def solved(x, y, weights, penalty):
    design = np.column_stack([np.ones(len(x)), x])
    matrix = (design.T * weights) @ design + penalty * np.diag([0.0] + [1.0] * x.shape[1])
    return np.linalg.solve(matrix, design.T @ (weights * y))


@pytest.mark.parametrize("width", [0, 3, 30])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_fit_matches_refitting_without_each_row(width, weighted):
    rng = np.random.default_rng(0)
    x, given = rng.normal(2, 1, (20, width)), rng.uniform(1, 9, 20) if weighted else None
    y = x[:, :2].sum(axis=1) + rng.normal(size=20)
    weights, penalties = given / given.mean() if weighted else np.ones(20), np.logspace(-2, 3, 6)
    errors = np.array(
        [
            [y[k] - np.r_[1, x[k]] @ solved(x, y, w, p) for k, w in enumerate(others)]
            for others in [weights * (1 - np.eye(20))]
            for p in penalties
        ]
    )
    best, fit = np.argmin(errors**2 @ weights), Ridge(x, penalties, given).fit(y)
    np.testing.assert_allclose(fit.residuals, errors[best], atol=1e-7)
    expected = solved(x, y, weights, penalties[best])
    np.testing.assert_allclose(np.r_[fit.intercept, fit.slope], expected, atol=1e-7)
