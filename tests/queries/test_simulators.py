"""Checking a posterior of shared unknowns: ArviZ's workflow, and calibration by simulation."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg

IS_OLD = az.__version__.startswith("0.")
X = np.linspace(-1, 2, 24)
TABLE = pd.DataFrame({"x": X, "y": np.random.default_rng(0).normal(X)})


@pytest.fixture(scope="module")
def model():
    law = kg.Law(lambda slope, x: stats.norm(slope * x, 1))
    return kg.define({"slope": stats.norm(0, 2), "x": stats.norm(), "y": law})


@pytest.fixture(scope="module")
def idata(model):
    return model.sample_chains(250, given=TABLE, shared="slope", rng=0)


@pytest.fixture(scope="module")
def checks(model, idata):
    return model.predictive(TABLE, 250, posterior=idata, rng=0)


def test_loo_agrees_with_leaving_each_row_out(idata):
    y = TABLE["y"].to_numpy()
    precisions = 1 / 4 + X @ X - X**2
    means = (X @ y - X * y) / precisions
    exact = stats.norm.logpdf(y, means * X, np.sqrt(1 + X**2 / precisions)).sum()
    loo = az.loo(idata)
    assert (loo.elpd_loo if IS_OLD else loo.elpd) == pytest.approx(exact, abs=0.2)


def test_compare_prefers_the_true_model(model, idata):
    flat = model.replace({"y": kg.Law(lambda slope: stats.norm(slope, 1))})
    gapped = pd.concat([TABLE, pd.DataFrame({"x": [0.0]})])
    other = flat.sample_chains(250, given=gapped, shared="slope", rng=0)
    assert az.compare({"flat": other, "true": idata}).index.tolist() == ["true", "flat"]


def test_copies_follow_each_draw_of_the_prior_and_the_posterior(checks, idata):
    assert stats.kstest(checks["prior"]["slope"].values.ravel() / 2, "norm").pvalue > 1e-4
    for group in ("prior", "posterior"):
        residuals = checks[f"{group}_predictive"]["y"].values
        residuals = residuals - checks[group]["slope"].values[..., None] * X
        assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-4
    assert list(checks["observed_data"].data_vars) == ["y"]
    assert checks["log_likelihood"].equals(idata["log_likelihood"])
    assert not hasattr(idata, "prior")


def test_other_rows_get_copies_and_no_log_likelihood(model, idata, tmp_path):
    idata.to_netcdf(str(tmp_path / "draws.nc"))
    some = az.from_netcdf(str(tmp_path / "draws.nc")).sel(draw=slice(0, 99))
    assert kg.diagnose(some)["ok"].all()
    rows = pd.DataFrame({"x": [100.0, np.nan, 0.0], "y": [">95", 0.0, np.nan]})
    checks = model.predictive(rows, 10, posterior=some, rng=0)
    copies = checks["posterior_predictive"]["y"]
    assert copies.shape == (4, 100, 2)
    np.testing.assert_allclose(copies[..., 0] / 100, some["posterior"]["slope"], atol=0.05)
    assert checks["observed_data"]["y"][0] > 95
    assert not hasattr(checks, "log_likelihood")


@pytest.mark.parametrize(
    "plot",
    ["plot_ppc", "plot_dist_comparison"] if IS_OLD else ["plot_ppc_dist", "plot_prior_posterior"],
)
def test_the_predictive_and_prior_plots_draw(checks, plot):
    plt.close("all")
    getattr(az, plot)(checks.sel(draw=slice(0, 19)))
    assert any(axes.has_data() for axes in plt.gcf().axes)
    plt.close("all")


def test_evidence_on_one_case_is_observed_data(model):
    idata = model.sample_chains(100, given={"x": 1.0, "y": 2.0}, rng=0)
    assert list(idata["posterior"].data_vars) == ["slope"]
    assert idata["observed_data"]["y"].values.tolist() == [2.0]
    with pytest.raises(kg.DataError, match="shared="):
        model.predictive(TABLE, posterior=idata)


def test_a_posterior_of_something_else_is_refused(model, idata):
    with pytest.raises(kg.DataError, match=r"'slope'.*Drop that column"):
        model.predictive(TABLE.assign(slope=1.0), posterior=idata)
    with pytest.raises(kg.DataError, match="no 'slope'"):
        kg.define({"y": stats.norm()}).predictive(TABLE, posterior=idata)
    moved = model.sample_chains(100, given={"y": 1.0}, do={"x": 1.0}, shared="slope", rng=0)
    with pytest.raises(kg.DataError, match="intervene"):
        model.predictive(TABLE, posterior=moved)


@pytest.mark.parametrize(
    ("rows", "shift", "noise", "is_ok"),
    [(50, 0.0, 1.0, True), (1, 0.15, 1.0, True), (50, 0.15, 1.0, False), (10, 0.0, 2.5, False)],
)
def test_calibration_finds_a_bias_that_rows_magnify(model, rows, shift, noise, is_ok):
    def simulator(parameters, rng):
        return parameters.assign(x=1.0, y=rng.normal(parameters["slope"] + shift, noise))

    result = model.calibrate(simulator, "slope", rows=rows, runs=40, n_jobs=1)
    found, precision = result.loc["slope"], rows + 1 / 4
    assert found["ok"] == is_ok
    assert found["bias"] == pytest.approx(shift * rows / precision**0.5, abs=4 * noise / 40**0.5)
    assert 1 - found["contraction"] == pytest.approx(1 / 4 / precision, rel=0.6)
    assert (found["coverage_90"] > 0.78) == is_ok
    excess = kg.plots.calibration(result).lines[-1].get_ydata()
    assert np.abs(excess).max() == pytest.approx(found["rank_distance"], abs=0.01)
    plt.close("all")


def test_a_label_is_calibrated_by_random_ranks():
    law = kg.Law(lambda coin: stats.bernoulli(np.where(coin == "fair", 0.5, 0.8)))
    model = kg.define({"coin": {"fair": 0.7, "bent": 0.3}, "toss": law})

    def simulator(parameters, rng):
        return {"toss": rng.binomial(1, np.where(parameters["coin"] == "fair", 0.5, 0.8))}

    assert model.calibrate(simulator, "coin", rows=5, runs=60, n_jobs=1)["ok"].all()
    with pytest.raises(kg.DataError, match="3 rows for 200"):
        model.calibrate(lambda *_: {"toss": [0, 1, 1]}, "coin")
    with pytest.raises(kg.DataError, match=r"run 0.*none of the model's columns"):
        model.calibrate(lambda rows, _: {"other": np.ones(len(rows))}, "coin", n_jobs=1)
