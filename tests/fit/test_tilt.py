import numpy as np
import pytest
from scipy import stats

import kcef_graph as kg
from kcef_graph._fit.constants import RESIDUAL
from kcef_graph._fit.default.tilt import TiltProblem, TiltSettings
from kcef_graph._fit.likelihood import Choice, Likelihood
from kcef_graph._numerics.bases import NormalBase


def test_a_wild_score_matching_refit_gives_way_to_the_folds_fits():
    z = np.r_[np.random.default_rng(0).normal(size=200), 6.0]
    settings = TiltSettings.over(z, NormalBase(1.0), RESIDUAL, 48)
    ones, limits = np.ones(len(z)), np.array([[-np.inf], [np.inf]])
    problem = TiltProblem(settings, ones[:, None], z, limits, ones)
    rows, penalty, flat = np.arange(len(z)), 1e-5, np.zeros((1, settings.shapes.shape[1]))
    (refit,) = problem.match_score(rows, np.array([penalty]))
    (kept,) = problem.rematched(Choice("score", penalty, [flat], np.empty(0), 0.0)).coefficients
    base = stats.norm.logpdf(z).mean()
    assert problem.score(refit, rows).mean() < base - 1
    assert problem.score(kept, rows).mean() > base - 1e-4


def test_rows_with_one_law_have_the_gradient_of_their_pooled_row():
    rng = np.random.default_rng(0)
    observed, basis, offsets = (rng.normal(size=shape) for shape in [(50, 3), (9, 3), (1, 9)])
    rows = Likelihood(np.full((50, 1), 2.0), observed, basis, offsets, rng.uniform(0.1, 3, 50))
    at = rng.normal(size=(1, 3))
    assert len(rows.pooled().weight) == 1
    assert rows.pooled().gradient(at) == pytest.approx(rows.gradient(at), rel=1e-5)


@pytest.mark.parametrize("turns", [False, True])
def test_the_residuals_have_one_shape_unless_their_skew_turns(turns):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-2, 2, 2000), rng.gumbel(size=2000) - np.euler_gamma
    y = np.sin(4 * x) + 0.03 * noise * (np.sign(x) if turns else 1)
    node = kg.fit_conditional(x, y, estimator=kg.KCEF(warp=False, forest=False))
    lower, middle, upper = (node.given(np.array([-1.0, 1.0])).ppf(q) for q in (0.05, 0.5, 0.95))
    leans = (upper - middle) / (middle - lower)
    if turns:
        assert leans[0] < 1 / 1.2
        assert leans[1] > 1.2
    else:
        truth = np.diff(stats.gumbel_r.ppf([0.05, 0.5, 0.95]))
        assert leans[0] == pytest.approx(truth[1] / truth[0], rel=0.15)
        assert leans[0] == pytest.approx(leans[1], rel=0.01)
