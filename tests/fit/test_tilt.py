import numpy as np
from scipy import stats

from kcef_graph._fit.constants import RESIDUAL
from kcef_graph._fit.default.tilt import TiltProblem, TiltSettings
from kcef_graph._fit.likelihood import Choice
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
