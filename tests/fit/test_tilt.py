import numpy as np
from scipy import stats

from kcef_graph._fit.default.tilt import RESIDUAL, Tilt, build_axis
from kcef_graph._fit.likelihood import Choice
from kcef_graph._numerics.bases import NormalBase


def test_a_wild_score_matching_refit_gives_way_to_the_folds_fits():
    z = np.r_[np.random.default_rng(0).normal(size=200), 6.0]
    axis, shapes = build_axis(z, NormalBase(1.0), RESIDUAL, 48)
    problem = Tilt(axis, shapes, np.ones((len(z), 1)), z, np.array([[-np.inf], [np.inf]]), 1)
    rows, penalty, flat = np.arange(len(z)), 1e-5, np.zeros((1, shapes.shape[1]))
    choice = Choice([flat], np.empty(0), "score", penalty)
    (refit,) = problem.match_score(rows, (40, 24), np.array([penalty]))
    base = stats.norm.logpdf(z).mean()
    assert problem.score(refit, rows).mean() < base - 1
    assert problem.score(problem.finish(choice, refine=False), rows).mean() > base - 1e-4
