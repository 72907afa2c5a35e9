"""The compiled normaliser, against other integrators and closed forms."""

from dataclasses import replace
from itertools import product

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
    """The log of the unnormalised mass, from the density at a point whose height is known."""
    spline = interpolate.BSpline(KNOTS, AXIS.base_coefficients + np.pad(tilt, 3), 3)
    law = shifted_base(AXIS, np.zeros(0), 1.0)
    part = replace(law.components[0], tilt=np.outer([1, 0, 0, 0], tilt))
    batch, row = replace(law, components=(part,)).given(np.empty((1, 0))), np.zeros(1, int)
    whole = spline(0.35) - batch.logpdf(np.array([0.35]), row)[0]
    return whole + batch.log_mass(*np.array(ends, float)[:, None], row)[0], spline


OPEN = [(-np.inf, np.inf), (-np.inf, -0.2), (0.3, np.inf), (5, 6)]
CLOSED = [(-1.1, 0.7), (0.3, 0.4), (-9, -0.2), (0.3, 0.3 + 1e-12)]


@pytest.mark.parametrize(
    ("roughness", "ends"), [*product([0.1, 3, 50, 300], OPEN), *product([0.1, 3], CLOSED)]
)
def test_a_mass_matches_simpsons_rule(roughness, ends):
    found, spline = log_normaliser(roughness * np.random.default_rng(0).normal(size=9), ends)
    u, step = np.linspace(*np.clip(ends, -3, 3), 200_001, retstep=True)
    top = spline(u).max()
    tails = np.diff(stats.t(4).cdf([np.minimum(ends, -3), np.maximum(ends, 3)])).sum()
    mass = integrate.simpson(np.exp(spline(u) - top), dx=step) + tails * np.exp(-top)
    assert found == pytest.approx(top + np.log(mass), abs=1e-6)


def test_a_range_deep_between_two_modes_keeps_some_mass():
    tilt = np.array([0, 60, 0, -60, -60, -60, 0, 60, 0.0])
    found, spline = log_normaliser(tilt, (-0.1, 0.1))
    assert found == pytest.approx(spline(0.0) + np.log(0.2), abs=0.1)


def test_a_fit_scores_a_tilt_as_its_law_does():
    tilt, u = 3 * np.random.default_rng(0).normal(size=9), np.array([0.35])
    inside, spline = log_normaliser(tilt, (-1.1, 0.7))
    counted = np.logaddexp(np.log(0.99) + inside, np.log(0.01) + log_normaliser(tilt)[0])
    found = AXIS.tilted_logpdf(tilt[None], u, np.array([[-1.1], [0.7]]), 0.01)
    assert found == pytest.approx(spline(u) - counted, abs=1e-6)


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
