"""What the location learns beyond its two kernels: own effects, far rows and the choice of warp."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import kcef_graph as kg
from kcef_graph._fit import constants
from kcef_graph._fit.default.additive import own_effects
from kcef_graph._fit.default.process import gaussian_process
from kcef_graph._fit.marginal import Covariance
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.regression import Term
from tests.fit.covariances import between

SMOOTH = Covariance(
    tuple(Term(k, np.eye(4) / 3, 0.5) for k in (constants.SMOOTH_KERNEL, constants.LOCAL_KERNEL)),
    linear=0.1,
    noise=0.04,
)


def rippled(rows, ripple=0.3):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (rows, 4))
    y = np.sin(x[:, 0] + x[:, 1] / 2) + ripple * np.sin(9 * x[:, 2]) + rng.normal(0, 0.2, rows)
    return Rows.of(Sample.of(np.column_stack([x, y]), rng)).held


def test_only_a_parent_with_detail_gets_a_large_effect_of_its_own():
    sample = rippled(400)
    variances = np.zeros(4)
    # A process without the ripple takes it for noise.
    for effect in own_effects(replace(SMOOTH, noise=0.04 + 0.3**2 / 2), sample):
        variances[effect.term.metric.argmax()] = np.square(effect(sample.x)).sum(axis=1).mean()
    assert variances[2] == pytest.approx(0.3**2 / 2, rel=0.7)
    assert np.delete(variances, 2).max() < 0.005


def test_a_process_with_own_effects_is_the_closed_form(monkeypatch):
    monkeypatch.setattr(constants, "CENTRE_GAIN", 1e-6)
    monkeypatch.setattr(constants, "TREND_ERROR", 1e-9)
    sample, new = rippled(400), rippled(450)[:50].x.clip(-1.5, 1.5)
    covariance = Covariance(SMOOTH.terms, 0.1, 0.04, own=own_effects(SMOOTH, sample))
    fit = gaussian_process(covariance, sample, None, np.random.default_rng(0))
    matrix = between(covariance, sample.x, sample.x)
    expected = between(covariance, new, sample.x) @ np.linalg.solve(
        matrix + 0.04 * np.eye(400), sample.y
    )
    assert fit.location(new)[:, 0] == pytest.approx(expected, abs=0.01)


@pytest.mark.filterwarnings("ignore::kcef_graph.DataWarning")
def test_a_far_row_counts_if_the_trend_leads_to_it_and_not_if_it_is_a_slip():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 2, 600), 3.5, 1.0]
    y = x**4 + rng.normal(0, 0.3, 602)
    y[-1] = 150.0
    law = kg.fit_conditional(x, y, estimator=kg.KCEF(warp=False)).given(np.array([3.5, 1.0]))
    assert law.median() == pytest.approx([3.5**4, 1.0], rel=0.1)


def test_even_noise_around_a_skewed_trend_is_found():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 2000, 2))
    y, new_y = (np.exp(v[:, 0]) * (1 + np.sin(3 * v[:, 1]) / 2) for v in (x, new))
    noise = rng.normal(0, 0.2, (2, 2000))
    found = kg.fit_conditional(x, y + noise[0]).given(new[:1000]).logpdf((new_y + noise[1])[:1000])
    assert np.median(stats.norm(0, 0.2).logpdf(noise[1, :1000]) - found) < 0.05
