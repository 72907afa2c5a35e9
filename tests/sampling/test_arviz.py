"""The export, under whichever of ArviZ 0.23 and 1.x is installed."""

import arviz as az
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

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


@pytest.fixture(scope="module")
def normal():
    return kg.define({"x": stats.norm(), "y": kg.Law(lambda x: stats.norm(x**3, 0.5))})


def bfmi(idata):
    found = az.bfmi(idata)
    return np.asarray(found if isinstance(found, np.ndarray) else found["energy"])


def test_every_column_is_a_variable(idata):
    variables = idata["posterior"].data_vars.values()
    assert [variable.attrs["column"] for variable in variables] == list(map(str, NAMES))
    assert {variable.shape for variable in variables} == {(4, 200)}


def test_the_usual_statistics_work(idata):
    assert len(az.summary(idata)) == len(NAMES)
    # Independent draws have a BFMI near 2 whatever went wrong, so only its reading is tested.
    energy = idata["sample_stats"]["energy"].values
    expected = (np.diff(energy) ** 2).mean(axis=1) / energy.var(axis=1)
    np.testing.assert_allclose(bfmi(idata), expected, rtol=0.01, equal_nan=False)


@pytest.mark.parametrize("plot", ["plot_trace", "plot_pair", "plot_rank", "plot_energy"])
def test_the_usual_plots_draw(idata, plot):
    assert_draws(plot, idata)


def assert_draws(plot, idata, **options):
    matplotlib.use("agg")
    plt.close("all")
    getattr(az, plot)(idata, **options)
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
    assert whole["r_hat"].notna().all()
    for part in (idata.sel(draw=slice(250, None)), idata.sel(chain=[1]), idata.isel(chain=0)):
        verdict = kg.diagnose(part)
        assert verdict["ok"].all()
        assert verdict["r_hat"].equals(whole["r_hat"])
        assert not verdict["cdf_distance"].equals(whole["cdf_distance"])
    with pytest.raises(kg.DataError, match="no draws"):
        kg.diagnose(idata.sel(draw=slice(900, None)))


@pytest.mark.parametrize("plot", ["plot_trace", "plot_rank", "plot_energy"])
def test_a_posterior_can_be_plotted(normal, plot):
    assert_draws(plot, normal.sample_chains(200, given={"y": 1.0}, rng=0))


def test_a_table_with_gaps_has_a_predictive_plot(model):
    table = model.sample(60, rng=0)
    table.iloc[:5, 0] = np.nan
    plot = "plot_ppc" if az.__version__.startswith("0.") else "plot_ppc_dist"
    assert_draws(plot, model.predictive(table, 20, rng=0))


def walkers(model, sampler, given):
    """One transition between draws, so that a record can be held against the moves made."""
    idata = model.sample_chains(60, chains=64, given=given, sampler=sampler, rng=0)
    moved = np.diff(idata["posterior"]["x"].values) != 0
    return idata["sample_stats"].isel(draw=slice(1, None)), moved


@pytest.mark.filterwarnings("ignore::kcef_graph.SamplingWarning")
class TestRecords:
    def test_each_posterior_draw_has_its_own(self, normal):
        records, moved = walkers(normal, kg.HMC(transitions=1), {"y": 1.0})
        rates = records["acceptance_rate"].values
        errors = records["energy_error"].values
        np.testing.assert_allclose(rates, np.exp(-np.maximum(errors, 0)))
        assert len(np.unique(errors)) > 0.8 * np.count_nonzero(errors) > 1000
        assert moved[rates == 1].all()
        assert not moved.all()
        assert rates.mean() == pytest.approx(moved.mean(), abs=0.03)

    def test_emcee_has_its_own_acceptance(self, normal):
        records, moved = walkers(normal, kg.Emcee(thin=1, warmup=20), {"y": 1.0})
        assert np.array_equal(records["acceptance_rate"], moved)
        assert 0.1 < moved.mean() < 0.7

    def test_paths_within_a_range_have_their_own_acceptance(self, normal):
        sampler = kg.HMC(steps=4, step_size=2.5, transitions=1, jumps=False)
        records, moved = walkers(normal, sampler, {"x": kg.Between(0, 0.1)})
        assert records["acceptance_rate"].values.mean() == pytest.approx(moved.mean(), abs=0.02)
        assert moved.mean() < 0.7

    @pytest.mark.parametrize("given", [None, {"y": 1.0}])
    @pytest.mark.parametrize("jumps", [False, True])
    def test_a_run_is_flagged_if_every_path_diverges(self, normal, given, jumps):
        sampler = kg.HMC(steps=4, step_size=1e3, jumps=jumps)
        with pytest.warns(kg.SamplingWarning, match="divergence"):
            idata = normal.sample_chains(100, given=given, sampler=sampler, rng=0)
        assert idata["sample_stats"]["diverging"].values.mean() > 0.99
        assert not kg.diagnose(idata).loc["x", "ok"]
