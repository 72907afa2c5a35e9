"""The export, under whichever of ArviZ 0.23 and 1.x is installed."""

import arviz as az
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg

NAMES = ["chain", "mg/dL", ("a", 1), 7, "größe"]


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    columns = [*rng.normal(size=(3, 100)), rng.poisson(4, 100), rng.choice(["s", "l"], 100)]
    return kg.fit(dict(zip(NAMES, columns, strict=True)), "markov")


@pytest.fixture(scope="module")
def idata(model):
    return model.sample_chains(200, rng=0)


def test_every_column_is_a_variable(idata):
    variables = idata["posterior"].data_vars.values()
    assert [variable.attrs["column"] for variable in variables] == list(map(str, NAMES))
    assert {variable.shape for variable in variables} == {(4, 200)}


def test_the_usual_statistics_work(idata):
    assert len(az.summary(idata)) == len(NAMES)
    bfmi = az.bfmi(idata)
    assert np.min(np.asarray(bfmi if isinstance(bfmi, np.ndarray) else bfmi["energy"])) > 0.3


@pytest.mark.parametrize("plot", ["plot_trace", "plot_pair", "plot_energy"])
def test_the_usual_plots_draw(idata, plot):
    matplotlib.use("agg")
    plt.close("all")
    getattr(az, plot)(idata)
    assert any(axes.has_data() for axes in plt.gcf().axes)
    plt.close("all")


def test_the_verdict_survives_netcdf(idata, tmp_path):
    idata.to_netcdf(str(tmp_path / "draws.nc"))
    verdict = kg.diagnose(idata)
    pd.testing.assert_frame_equal(kg.diagnose(az.from_netcdf(str(tmp_path / "draws.nc"))), verdict)
    assert verdict.index.tolist() == NAMES
    assert verdict.ok.all()
    assert verdict.acceptance_rate[:4].between(0.7, 1).all()
    assert verdict.ess[:4].min() > 100


def test_other_data_is_refused():
    with pytest.raises(kg.DataError, match="sample_chains"):
        kg.diagnose(pd.DataFrame())


def test_diagnose_judges_a_selection_of_draws(known_law):
    idata = known_law("heavy").sample_chains(400, rng=0)
    whole = kg.diagnose(idata)
    for part in (idata.sel(draw=slice(250, None)), idata.sel(chain=[1]), idata.isel(chain=0)):
        verdict = kg.diagnose(part)
        assert verdict["ok"].all()
        assert verdict["r_hat"].equals(whole["r_hat"])
        assert not verdict["cdf_distance"].equals(whole["cdf_distance"])
    with pytest.raises(kg.DataError, match="no draws"):
        kg.diagnose(idata.sel(draw=slice(900, None)))
