import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, interpolate, stats

from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.bases import NormalBase, StudentBase
from kcef_graph._numerics.quadrature import log_integrals, spline_integrals
from kcef_graph._numerics.spline_density import SplineDensity
from kcef_graph._numerics.warps import Warp

coefficient = st.floats(-200, 200)


@given(st.tuples(coefficient, coefficient, coefficient, coefficient))
def test_a_panel_matches_quadpack(cubic):
    polynomial = np.polynomial.Polynomial(cubic)
    top = polynomial(np.linspace(0, 1, 2001)).max()
    expected = integrate.quad(
        lambda t: np.exp(polynomial(t) - top), 0, 1, points=np.linspace(0, 1, 21), epsrel=1e-10
    )[0]
    assert log_integrals(np.array(cubic)[:, None])[0] == pytest.approx(
        top + np.log(expected), abs=1e-5
    )


@pytest.mark.parametrize("width", [1e-2, 1e-4])
def test_a_peak_between_the_nodes_is_found(width):
    centre = 0.33
    cubic = np.array([-(centre**2), 2 * centre, -1, 0]) / (2 * width**2)
    expected = np.log(width * np.sqrt(2 * np.pi))
    assert log_integrals(cubic[:, None])[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("roughness", [0.1, 3, 50, 3000])
def test_spline_cells_match_a_dense_rule(roughness):
    coefficients = roughness * np.random.default_rng(0).normal(size=(3, 15))
    masses, top = spline_integrals(coefficients.T.copy())
    grid = np.linspace(0, 12, 120_001)
    values = interpolate.BSpline(np.arange(-3, 16), coefficients.T, 3)(grid) - top
    assert masses.sum(axis=0) == pytest.approx(integrate.simpson(np.exp(values.T), x=grid), 1e-5)


@pytest.mark.parametrize("slope", [0.5, 8, 25, 80])
def test_a_steep_spline_matches_its_closed_form(slope):
    line = slope * np.arange(-13.0, 2)  # slope * (t - 12)
    masses, top = spline_integrals(line[:, None])
    assert masses.sum() * np.exp(top[0]) == pytest.approx(-np.expm1(-12 * slope) / slope, 1e-5)


@pytest.mark.parametrize(
    ("base", "law"), [(NormalBase(2.0), stats.norm(0, 2)), (StudentBase(2.5), stats.t(2.5))]
)
def test_no_tilt_gives_the_base(base, law):
    axis = Axis(base, Warp.affine(), -4.0, 0.125, 64)
    density = SplineDensity(axis, axis.coefficients(np.zeros((1, 61))))
    u = np.linspace(-9, 9, 41)
    rows = np.zeros(len(u), dtype=int)
    assert density.logpdf(u, rows) == pytest.approx(law.logpdf(u), abs=1e-5)
    assert density.tail(u, rows) == pytest.approx(law.cdf(u), rel=1e-5)
    assert density.tail(u, rows, upper=True) == pytest.approx(law.sf(u), rel=1e-5)


@given(st.floats(-1e6, 1e6), st.floats(-3, 3), st.floats(0.01, 10))
def test_a_warp_inverts_and_knows_its_slope(y, centre, width):
    warp, step = Warp(centre, width, -5.0, 7.0, 0.3, 1.7), 1e-5 * max(abs(y), width)
    value, slope = warp.with_slope(np.array(y))
    assert warp.inverse(value) == pytest.approx(y, rel=1e-9, abs=1e-9)
    assert slope == pytest.approx((warp(y + step) - warp(y - step)) / (2 * step), rel=1e-3)


@pytest.mark.parametrize("roughness", [0.3, 3, 30])
@pytest.mark.parametrize("ends", [(-np.inf, np.inf), (-1.1, 0.7), (0.3, 0.4), (-9, -0.2), (5, 6)])
def test_the_splines_expectations_match_simpsons_rule(roughness, ends):
    axis = Axis(StudentBase(4), Warp.affine(), -3.0, 0.5, 12)
    tilt = roughness * np.random.default_rng(0).normal(size=(1, 9))
    density, row = SplineDensity(axis, axis.coefficients(tilt)), np.zeros(1, int)
    u = np.linspace(*np.clip(ends, -3, 3), 40_001)
    weighted = axis.basis(u).T * np.exp(density.logpdf(u, row.repeat(len(u))))
    found = density.pullback_between(*np.array(ends, float)[:, None], row, np.ones(1))
    assert found[3:-3, 0] == pytest.approx(integrate.simpson(weighted, dx=u[1] - u[0]), abs=2e-5)


def test_the_samplers_force_is_the_slope_and_is_held_beyond_the_cells():
    axis, rng = Axis(StudentBase(4), Warp.affine(), -3.0, 0.5, 12), np.random.default_rng(0)
    density = SplineDensity(axis, axis.coefficients(rng.normal(size=(3, 9))))
    u, rows = np.linspace(-5, 5, 101), np.arange(101) % 3
    inner, step = u.clip(-3 + 2e-7, 3 - 2e-7), 1e-7
    rise = density.logpdf(inner + step, rows) - density.logpdf(inner - step, rows)
    assert density.force(u, rows) == pytest.approx(rise / (2 * step), abs=1e-5)
