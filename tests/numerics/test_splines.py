"""The compiled normaliser, against other integrators and closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, interpolate, stats

from kcef_graph._data.schema import Schema
from kcef_graph._laws.learned import shifted_base
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.bases import NormalBase, StudentBase
from kcef_graph._numerics.warps import Warp

AXIS = Axis(StudentBase(4), Warp.affine(), -3.0, 0.5, 12)
KNOTS = -3.0 + 0.5 * np.arange(-3, 16)


def log_normaliser(tilt, ends=(-np.inf, np.inf)):
    """From the density at a point whose height is known."""
    spline = interpolate.BSpline(KNOTS, AXIS.base_coefficients + np.pad(tilt, 3), 3)
    u = np.array([np.clip(0.35, *ends)])
    height = spline(u) if abs(u[0]) < 3 else AXIS.base_logpdf(u)
    found = height - AXIS.tilted_logpdf(tilt[None], u, np.array(ends, float)[:, None], 0.0)
    return found[0], spline


@pytest.mark.parametrize("roughness", [0.1, 3, 50, 300])
@pytest.mark.parametrize("ends", [(-np.inf, np.inf), (-1.1, 0.7), (0.3, 0.4), (-9, -0.2), (5, 6)])
def test_a_mass_matches_simpsons_rule(roughness, ends):
    found, spline = log_normaliser(roughness * np.random.default_rng(0).normal(size=9), ends)
    u = np.linspace(*np.clip(ends, -3, 3), 200_001)
    top = max(spline(u).max(), -300)
    tails = np.diff(stats.t(4).cdf([np.minimum(ends, -3), np.maximum(ends, 3)])).sum()
    mass = integrate.simpson(np.exp(spline(u) - top), dx=u[1] - u[0]) + tails * np.exp(-top)
    assert found == pytest.approx(top + np.log(mass), abs=1e-6)


@pytest.mark.parametrize("width", [1e-2, 1e-4])
def test_a_peak_between_the_nodes_is_found(width):
    parabola = 0.25 / 3 + 1 - (AXIS.peaks - 0.33) ** 2
    tilt = parabola / (2 * width**2) - AXIS.base_coefficients[3:-3]
    expected = 1 / (2 * width**2) + np.log(width * np.sqrt(2 * np.pi))
    assert log_normaliser(tilt)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("base", "law"), [(NormalBase(2.0), stats.norm(0, 2)), (StudentBase(2.5), stats.t(2.5))]
)
def test_no_tilt_gives_the_base(base, law):
    axis = Axis(base, Warp(0.0, 3.0, -1e30, 1e30), -1.5, 3 / 64, 64)
    batch = shifted_base(axis, np.zeros(0), 1.0).reading(Schema(()), 0.0).given(np.empty((1, 0)))
    y, rows = np.linspace(-24, 24, 161), np.zeros(161, dtype=int)
    assert batch.logpdf(y, rows) == pytest.approx(law.logpdf(y), abs=1e-5)
    assert batch.cdf(y, rows) == pytest.approx(law.cdf(y), rel=1e-5, abs=0)
    assert batch.sf(y, rows) == pytest.approx(law.sf(y), rel=1e-5, abs=0)
    assert np.ravel(batch.moments()) == pytest.approx(law.stats(), abs=1e-4)


@given(st.floats(-1e6, 1e6), st.floats(-3, 3), st.floats(0.01, 10))
def test_a_warp_inverts_and_knows_its_slope(y, centre, width):
    warp, step = Warp(centre, width, -5.0, 7.0, 0.3, 1.7), 1e-5 * max(abs(y), width)
    value, slope = warp.with_slope(np.array(y))
    assert warp.inverse(value) == pytest.approx(y, rel=1e-9, abs=1e-9)
    assert slope == pytest.approx((warp(y + step) - warp(y - step)) / (2 * step), rel=1e-3)
