"""The default on awkward tables: finite, and never much worse than a linear Gaussian model."""

import numpy as np
import pytest
from scipy import stats

import kcef_graph as kg


def linear(rng, n, parents=3):
    x = rng.normal(size=(n, parents))
    return x, x[:, 0] - 0.5 * x[:, 1] + 0.5 * rng.normal(size=n)


def collinear(rng, n):
    x, y = linear(rng, n)
    return np.column_stack([x, x[:, 0], 2 * x[:, 1] - x[:, 0], np.ones(n)]), y


def linear_gaussian(x, y, new_x, new_y):
    design, new_design = (np.column_stack([np.ones(len(a)), a]) for a in (x, new_x))
    slope, _, rank, _ = np.linalg.lstsq(design, y)
    deviation = np.sqrt(np.sum((y - design @ slope) ** 2) / (len(y) - rank))
    return stats.norm.logpdf(new_y, new_design @ slope, deviation).mean()


@pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")
@pytest.mark.parametrize(
    ("law", "rows"),
    [(linear, 20), (linear, 400), (lambda rng, n: linear(rng, n, 50), 150), (collinear, 150)],
    ids=["20 rows", "linear", "50 parents", "collinear"],
)
def test_it_is_never_much_worse_than_linear_gaussian(law, rows):
    rng = np.random.default_rng(0)
    train, (x, y) = law(rng, rows), law(rng, 2000)
    ours = kg.fit_conditional(*train).given(x).logpdf(y).mean()
    assert ours > linear_gaussian(*train, x, y) - (0.3 if rows == 20 else 0.05)


@pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")
def test_more_parents_than_rows_falls_back_on_the_margin():
    rng = np.random.default_rng(0)
    (x, y), (new_x, new_y) = linear(rng, 20, 50), linear(rng, 1000, 50)
    margin = stats.norm.logpdf(new_y, y.mean(), y.std()).mean()
    assert kg.fit_conditional(x, y).given(new_x).logpdf(new_y).mean() > margin - 0.3


@pytest.mark.parametrize("function", [lambda x: x @ [2, -1], lambda x: np.sin(2 * x).sum(axis=1)])
def test_an_exact_function_gets_a_narrow_finite_density(function):
    x, new = np.random.default_rng(0).uniform(-1, 1, (2, 200, 2))
    law = kg.fit_conditional(x, function(x), columns={"y": kg.Continuous()}).given(new)
    assert np.isfinite(law.logpdf(function(new))).all()
    assert law.logpdf(function(new)).mean() > 3
    assert np.median(np.abs(law.sample(rng=0) - function(new))) < 0.01


@pytest.mark.parametrize("spoilt", ["response", "parent"])
def test_a_gross_outlier_costs_little(spoilt):
    rng = np.random.default_rng(0)
    (x, y), (new_x, new_y) = linear(rng, 200), linear(rng, 2000)
    clean = linear_gaussian(x, y, new_x, new_y)
    (y if spoilt == "response" else x[:, 0])[7] = 1e6
    assert kg.fit_conditional(x, y).given(new_x).logpdf(new_y).mean() > clean - 0.1


def test_far_parents_warn_and_widen_the_density(known_law):
    node = known_law("heavy")["y"]
    with pytest.warns(kg.ExtrapolationWarning, match="0 was trained on"):
        law = node.given([0.0, 30.0, -1e9])
    assert np.isfinite([law.logpdf(0.0), law.mean(), law.std(), law.sample(rng=0)]).all()
    assert (np.diff(np.subtract(*law.interval(0.5)[::-1])) > 0).all()


def test_units_change_only_the_jacobian():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(250, 2))
    y = np.sinh(x[:, 0] * x[:, 1] / 2 + 0.3 * rng.normal(size=250))
    plain = kg.fit_conditional(x, y).given(x).logpdf(y)
    x, y = x * [1e-9, 1e7] + [0, -3e6], 1e5 * y - 40
    rescaled = kg.fit_conditional(x, y).given(x).logpdf(y)
    np.testing.assert_allclose(rescaled + np.log(1e5), plain, atol=1e-6)


def test_tied_values_get_no_spikes():
    rng = np.random.default_rng(0)
    y = (rng.normal(size=600) * 2).round() / 2 + 0.1
    law = kg.fit_conditional(None, y, columns={"y": kg.Continuous()}).given()
    assert law.pdf(0.1) == pytest.approx(law.pdf(0.35), rel=0.2)


@pytest.mark.parametrize("whole", [False, True], ids=["continuous", "integer"])
def test_mostly_zeros_beside_a_long_tail(whole):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(5000) < 0.89, 0, rng.lognormal(5, 1.2, 5000))
    y = np.ceil(y).astype(int) if whole else y
    draws = kg.fit({"x": rng.normal(size=5000), "y": y}).sample(100_000, rng=0).y
    assert (draws == 0).mean() == pytest.approx(0.89, abs=0.02)
    expected = np.quantile(y[y > 0], [0.5, 0.9])
    assert draws[draws > 0].quantile([0.5, 0.9]).tolist() == pytest.approx(expected, rel=0.15)


def test_a_parent_with_hundreds_of_levels():
    rng = np.random.default_rng(0)
    effects, (seen, new) = rng.normal(size=200), rng.integers(200, size=(2, 2000))
    y, new_y = (effects[group] + 0.5 * rng.normal(size=2000) for group in (seen, new))
    node = kg.fit_conditional(seen, y, columns={0: kg.Categorical()})
    assert node.given(new).logpdf(new_y).mean() > -0.85  # the truth has -0.73, the margin -1.53


def test_needle_sharp_modes_are_still_sampled_soundly():
    y = np.random.default_rng(0).choice([0, 1, 1000], 200)
    law = kg.fit_conditional(None, y + 0.0, columns={"y": kg.Continuous()}).given()
    assert stats.kstest(law.cdf(law.sample(5000, rng=0))[:, 0], "uniform").pvalue > 1e-3


def test_a_pile_against_a_bound_is_normalised_and_sampled_soundly():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(1500) < 0.4, 1e-4, 1.0) * rng.uniform(0, 1, 1500)
    node = kg.fit_conditional(None, y, columns={"y": kg.Continuous(lower=0)})
    law, grid = node.given(), np.r_[0, np.geomspace(1e-9, 1e3, 100_000)]
    assert np.trapezoid(law.pdf(grid[:, None])[:, 0], grid) == pytest.approx(1, abs=1e-5)
    assert stats.kstest(law.cdf(law.sample(20_000, rng=0))[:, 0], "uniform").pvalue > 1e-3


def test_the_step_shrinks_for_steep_edges():
    rng = np.random.default_rng(5)
    model = kg.fit({"y": 5 + rng.random(1000) + 0.02 * rng.normal(size=1000)})
    assert model.sample_chains(1000, rng=0).sample_stats["diverging"].mean() < 0.03


@pytest.mark.parametrize(("cells", "size"), [(1, 1e9), (1, -1e100), (6, 1e9)])
def test_extreme_cells_in_a_parent_leave_the_rest_alone(cells, size):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    table = {"x": np.r_[size * (1 + np.arange(cells)), x[cells:]], "y": 2 * x + 0.3 * noise}
    model = kg.fit({**table, "sign": table["y"] > 0}, [("x", "y"), ("x", "sign")])
    np.testing.assert_allclose(model["y"].given({"x": [-1, 1]}).median(), [-2, 2], atol=0.15)
    assert model["sign"].given({"x": 1}).pdf(True) > 0.9


@pytest.mark.parametrize("unit", [1e-100, 1e100, 1e149])
def test_moments_follow_the_units(unit):
    x = np.random.default_rng(0).normal(size=200)
    plain, scaled = (kg.fit({"x": values})["x"].given() for values in (x, unit * x))
    np.testing.assert_allclose(scaled.std() / unit, plain.std(), rtol=1e-4)


def test_settings_that_are_ignored_are_named():
    with pytest.warns(UserWarning, match="rank"):
        kg.KCEF(solver="exact", rank=10)
    with pytest.warns(UserWarning, match="'side' is categorical"):
        kg.fit({"side": ["a", "b"] * 10}, estimator={"side": kg.KCEF.paper()})
