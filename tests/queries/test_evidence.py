"""Posterior draws against brute-force quadrature of the model's own joint density."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg
from kcef_graph._laws.compiled import CompiledBatch
from kcef_graph._model.node import factor_of

from ..laws.reference import Reference

pytestmark = pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")

ROWS, DRAWS = 900, 6000


def generated(name):
    a, u, v = np.random.default_rng(0).normal(size=(3, ROWS))
    if name == "chain":
        b = np.tanh(a) + 0.5 * u
        return kg.fit({"a": a, "b": b, "c": b + 0.4 * np.exp(0.4 * b) * v}, "markov")
    if name == "collider":
        return kg.fit({"a": a, "b": u, "c": a + np.sin(u) + 0.3 * v}, [("a", "c"), ("b", "c")])
    table = pd.DataFrame({"a": a, "c": a**2 + 0.3 * v})
    if name == "plain":
        return kg.fit(table[:100], estimator=kg.KCEF.paper(1.0, 1.5, 3e-3))
    return kg.fit(table)


@pytest.fixture(scope="module")
def models():
    return {name: generated(name) for name in ("chain", "collider", "two modes", "plain")}


def marginals(model, c):
    """Each free column's grid and posterior cdf, given the value or the range of c."""
    free = [name for name in model.columns if name != "c"]
    axis = np.sinh(np.linspace(-3.2, 3.2, 2000 if len(free) == 1 else 160))
    grid = pd.DataFrame(
        dict(zip(free, map(np.ravel, np.meshgrid(*[axis] * len(free))), strict=True))
    )
    weights = np.hypot(1, grid).prod(axis=1) * np.exp(model.logpdf(grid.assign(c=np.nan)))
    child = model["c"].given(grid)
    weights *= child.sf(c.lower) if isinstance(c, kg.Between) else child.pdf(c)
    masses = {name: weights.groupby(grid[name]).sum() / weights.sum() for name in free}
    return {name: (axis, mass.cumsum() - mass / 2) for name, mass in masses.items()}


def distance(draws, expected):
    return max(
        stats.kstest(np.ravel(draws[name]), lambda y, cdf=cdf: np.interp(y, *cdf)).statistic
        for name, cdf in expected.items()
    )


@pytest.mark.parametrize("quantile", [0.6, 0.999])
@pytest.mark.parametrize("name", ["chain", "collider", "two modes"])
def test_posterior_draws_match_quadrature(models, name, quantile):
    model = models[name]
    c = model.sample(10_000, rng=0).c.quantile(quantile)
    draws = model.sample(DRAWS, given={"c": c}, rng=1)
    assert (draws.c == c).all()
    assert distance(draws, marginals(model, c)) < 0.03


def test_a_range_as_evidence(models):
    model, high = models["chain"], kg.Between(2.0, None)
    draws = model.sample(DRAWS, given={"c": high}, rng=0)
    assert draws.c.min() >= 2
    assert distance(draws, marginals(model, high)) < 0.03


def test_chains_cross_between_the_modes(models):
    model = models["two modes"]
    idata = model.sample_chains(1000, given={"c": 3.0}, rng=0)
    verdict = kg.diagnose(idata)
    assert verdict.ok.all()
    assert verdict.loc["a", "method"] == "chain"
    assert distance(idata["posterior"], marginals(model, 3.0)) < 0.03


def test_chains_that_stay_in_their_modes_are_flagged(models):
    with pytest.warns(kg.SamplingWarning, match="mix poorly"):
        models["two modes"].sample_chains(
            30, chains=8, given={"c": 3.0}, sampler=kg.HMC(jumps=False), rng=0
        )


def calibration_pvalue(model):
    """Simulation-based calibration: the true value's rank among posterior draws is uniform."""
    truth = model.sample(80, rng=0)
    draws = [model.sample(19, given={"c": c}, rng=k).a.abs() for k, c in enumerate(truth.c)]
    ranks = (np.array(draws) < truth.a.abs().to_numpy()[:, None]).sum(axis=1)
    return stats.chisquare(np.bincount(ranks // 4, minlength=5)).pvalue


def test_calibration_passes(models):
    assert calibration_pvalue(models["plain"]) > 1e-3


@pytest.mark.filterwarnings("ignore::kcef_graph.SamplingWarning")
def test_dropping_the_normaliser_fails_both_checks(models, monkeypatch):
    model, normalised = models["plain"], CompiledBatch.logpdf
    grid = np.linspace(-5, 5, 41)
    parts = [Reference(factor_of(model["c"]), np.array([a])).parts[0][1] for a in grid]
    log_normalisers = [part.top + np.log(part.normaliser) for part in parts]
    expected = marginals(model, 1.0)
    assert distance(model.sample(DRAWS, given={"c": 1.0}, rng=0), expected) < 0.03

    def unnormalised(self, y, rows):
        parents = self._codes[rows]
        dropped = np.interp(parents[:, 0], grid, log_normalisers) if parents.size else 0.0
        return normalised(self, y, rows) + dropped

    monkeypatch.setattr(CompiledBatch, "logpdf", unnormalised)
    assert distance(model.sample(DRAWS, given={"c": 1.0}, rng=0), expected) > 0.03
    assert calibration_pvalue(model) < 1e-3


@pytest.mark.parametrize(
    "given", [{"cost": 0.0}, {"visits": 7}, {"visits": kg.Between(0, 1), "group": "south"}]
)
def test_discrete_evidence_matches_rejection(mixed, given):
    forward = mixed.sample(30_000, rng=0)
    for name, value in given.items():
        ends = (value.lower, value.upper) if isinstance(value, kg.Between) else (value, value)
        forward = forward[forward[name].between(*ends)]
    draws = mixed.sample(2000, given=given, rng=1)
    assert stats.ks_2samp(draws.dose, forward.dose).pvalue > 1e-3
    assert draws.group.eq("south").mean() == pytest.approx(
        forward.group.eq("south").mean(), abs=0.05
    )


@pytest.mark.filterwarnings("ignore::kcef_graph.SamplingWarning")
@pytest.mark.parametrize(("name", "value"), [("dose", -1.0), ("visits", 2.5)])
def test_evidence_outside_an_inferred_kind_is_taken_with_a_warning(mixed, name, value):
    with pytest.warns(kg.DataWarning, match=name):
        draws = mixed.sample(10, given={name: value}, rng=0)
    assert (draws[name] == value).all()
    assert draws.notna().all(axis=None)


@pytest.mark.parametrize("given", [{"group": "east"}, {"visits": kg.Between(0.2, 0.8)}])
def test_impossible_evidence_is_refused_by_name(mixed, given):
    with pytest.raises(kg.DataError, match=next(iter(given))):
        mixed.sample(10, given=given)


def test_a_range_of_unsorted_levels_keeps_their_shares():
    values = np.tile([1, 2, 5, 5, 10], 80)
    model = kg.fit({"dose": pd.Categorical(values, categories=[10, 1, 5, 2])})
    shares = model.sample(4000, given={"dose": kg.Between(2, 10)}, rng=0).dose.value_counts() / 4000
    np.testing.assert_allclose(shares[[1, 2, 5, 10]], [0, 0.25, 0.5, 0.25], atol=0.03)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "category"])
def test_a_range_keeps_its_ends_in_single_precision(dtype):
    model = kg.fit(
        {"dose": pd.Series(np.tile([0.1, 0.3, 0.7], 100), dtype="float32").astype(dtype)}
    )
    for ends in ((0.1, 0.3), (0.3, 0.7)):
        assert model.sample(100, given={"dose": kg.Between(*ends)}, rng=0).dose.nunique() == 2
