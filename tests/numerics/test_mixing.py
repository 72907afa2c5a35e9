import arviz as az
import numpy as np
import pytest
from scipy import signal

from kcef_graph._numerics.mixing import mixing


@pytest.mark.parametrize("draws", [21, 400])
@pytest.mark.parametrize("memory", [-0.5, 0.0, 0.7, 0.995])
@pytest.mark.parametrize("digits", [0, 9])
def test_the_figures_are_arviz_s(draws, memory, digits):
    noise = np.random.default_rng(0).normal(size=(4, draws)) * [[1], [1], [1], [1.5]]
    chains = signal.lfilter([1], [1, -memory], noise).round(digits)
    assert mixing([chains]) == pytest.approx(
        (float(az.rhat(chains)), float(az.ess(chains))), rel=1e-3
    )


def test_a_constant_has_none():
    assert np.isnan(mixing([np.ones((4, 100))])).all()
