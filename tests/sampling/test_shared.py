"""Unknowns that rows share, against closed forms and quadrature."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import kcef_graph as kg
from kcef_graph.bridges.emcee import log_prob_fn

Y = np.random.default_rng(0).normal(1.0, 1.0, 30)
TABLE = pd.DataFrame({"y": Y})
GRID = np.linspace(-6, 6, 2401)


@pytest.fixture(scope="module")
def normal():
    return kg.define({"mu": stats.norm(0, 2), "y": kg.Law(lambda mu: stats.norm(mu, 1))})


def on_grid(row_logs, prior=stats.norm(0, 2)):  # noqa: B008
    """The posterior's weights on GRID, from log-likelihoods of shape (grid, rows)."""
    return special.softmax(prior.logpdf(GRID) + row_logs.sum(axis=1))


def assert_follows(draws, weights, effective):
    """Kolmogorov's distance is under its 1e-4 point for so many independent draws."""
    cdf = np.cumsum(weights) - weights / 2
    distance = stats.kstest(np.ravel(draws), lambda x: np.interp(x, GRID, cdf)).statistic
    assert distance < 2.23 / np.sqrt(effective)


def assert_near(estimate, truth, most_error):
    assert estimate.error < most_error
    assert abs(estimate.value - truth) < 4 * estimate.error


NORMAL = on_grid(stats.norm.logpdf(Y, GRID[:, None]))


def test_chains_follow_the_conjugate_posterior(normal):
    idata = normal.sample_chains(500, given=TABLE, shared="mu", rng=0)
    mu = idata["posterior"]["mu"].values
    assert_follows(mu, NORMAL, 1500)
    assert list(idata["posterior"].data_vars) == ["mu"]
    np.testing.assert_array_equal(idata["observed_data"]["y"], Y)
    expected = stats.norm.logpdf(Y, mu[..., None])
    np.testing.assert_allclose(idata["log_likelihood"]["y"], expected)
    lp = expected.sum(axis=2) + stats.norm.logpdf(mu, 0, 2)
    np.testing.assert_allclose(idata["sample_stats"]["lp"], lp)
    assert (idata["sample_stats"]["n_steps"] > 0).all()
    assert kg.diagnose(idata)["method"].tolist() == ["chain", "given"]


def test_every_query_takes_shared(normal):
    variance = 1 / (len(Y) + 1 / 4)
    exact, asked = stats.norm(variance * Y.sum(), variance**0.5), {"given": TABLE, "shared": "mu"}
    assert_near(normal.expectation("mu", **asked), exact.mean(), 0.002)
    assert_near(normal.expectation(lambda d: d.mu**2, **asked), exact.moment(2), 0.004)
    assert_near(normal.probability({"mu": kg.Between(1, None)}, **asked), exact.sf(1), 0.005)
    rare = exact.sf(2)
    assert_near(normal.probability({"mu": kg.Between(2, None)}, **asked), rare, 0.05 * rare)
    law = normal.marginal("mu", **asked)
    np.testing.assert_allclose(np.ravel(law.interval(0.9)), exact.interval(0.9), atol=0.015)
    function = pickle.loads(pickle.dumps(log_prob_fn(normal, TABLE, shared=["mu"])))
    assert function.columns == ("mu",)
    assert function([0.3]) == pytest.approx(
        stats.norm.logpdf(Y, 0.3).sum() + stats.norm.logpdf(0.3, 0, 2)
    )
    assert function.value_and_gradient([0.3])[1] == pytest.approx((Y - 0.3).sum() - 0.3 / 4)


def test_a_draw_is_a_whole_table(normal):
    table = pd.DataFrame({"y": [*Y, np.nan]}, index=range(100, 131))
    draws = normal.sample(2000, given=table, shared="mu", rng=0, n_jobs=2)
    assert (draws.groupby("draw")["mu"].nunique() == 1).all()
    assert (draws.loc[100, "y"] == Y[0]).all()
    assert_follows(draws.loc[100, "mu"], NORMAL, 1000)
    assert stats.kstest(draws.loc[130, "y"] - draws.loc[130, "mu"], "norm").pvalue > 1e-4
    assert draws.equals(normal.sample(2000, given=table, shared="mu", rng=0, n_jobs=1))
    spreads = normal.marginal("y", given=table, shared="mu").std()
    assert spreads[0] == pytest.approx(0)
    assert spreads[-1] == pytest.approx(np.sqrt(1 + 1 / 30.25), abs=0.01)


def test_emcee_takes_shared(normal):
    sampler = kg.Emcee(warmup=20, thin=5)
    idata = normal.sample_chains(400, given=TABLE, shared="mu", sampler=sampler, rng=0)
    assert_follows(idata["posterior"]["mu"], NORMAL, 500)


def test_a_range_counts_by_its_mass(normal):
    table = pd.DataFrame({"y": [">1" if y > 1 else y for y in Y]})

    def logs(mu):
        return np.where(Y > 1, stats.norm.logsf(1, mu), stats.norm.logpdf(Y, mu))

    idata = normal.sample_chains(250, given=table, shared="mu", rng=0)
    mu, y = idata["posterior"]["mu"].values[..., None], idata["posterior"]["y"]
    assert_follows(mu, on_grid(logs(GRID[:, None])), 700)
    np.testing.assert_allclose(idata["log_likelihood"]["y"], logs(mu))
    np.testing.assert_array_equal(y["y_unknown"], np.flatnonzero(Y > 1))
    ranks = stats.norm.sf(y.values, mu) / stats.norm.sf(1, mu)
    assert stats.kstest(ranks.ravel(), "uniform").pvalue > 1e-4


def test_a_row_may_have_a_blank_parent():
    model = kg.define(
        {
            "slope": stats.norm(0, 2),
            "x": stats.norm(),
            "w": kg.Law(lambda x: stats.norm(x, 1)),
            "mean": kg.Formula(lambda slope, x: slope * x),
            "y": kg.Law(lambda mean: stats.norm(mean, 1)),
        }
    )
    table = model.sample(20, do={"slope": 1.0}, rng=1)[["x", "w", "y"]]
    table.loc[:7, "x"] = np.nan
    x, w, y = table.to_numpy().T

    def logs(slope):
        blank = stats.norm.logpdf(y, slope * w / 2, np.sqrt(1 + slope**2 / 2))
        return np.where(np.isnan(x), blank, stats.norm.logpdf(y, slope * np.nan_to_num(x)))

    idata = model.sample_chains(200, given=table, shared="slope", rng=0)
    slope = idata["posterior"]["slope"].values[..., None]
    assert_follows(slope, on_grid(logs(GRID[:, None])), 500)
    precision = 2 + slope**2
    scores = (
        idata["posterior"]["x"].values - (w + slope * y)[..., :8] / precision
    ) * precision**0.5
    assert stats.kstest(scores[:, ::4].ravel(), "norm").pvalue > 1e-4
    errors = idata["log_likelihood"]["y"].values - logs(slope)
    assert np.abs(errors[..., 8:]).max() < 1e-9
    assert np.sqrt(np.mean(errors[..., :8] ** 2)) < 0.03


@pytest.mark.parametrize("hidden", ["label", "number"])
def test_modes_get_their_weights_when_every_row_has_an_unknown(hidden):
    """The sign of `a` is all but unknown, and the prior favours one side."""
    prior = stats.norm(0.3, 1)
    if hidden == "label":
        own, y = stats.bernoulli(0.5), kg.Law(lambda a, z: stats.norm(a**2 * z, 0.7))
    else:
        own, y = stats.norm(), kg.Law(lambda a, z: stats.norm(a**2 + z / 2, 0.7))
    model = kg.define({"a": prior, "z": own, "y": y})
    table = model.sample(20, do={"a": 1.4}, rng=0)[["y"]]

    def logs(a):
        if hidden == "number":
            return stats.norm.logpdf(table.y, a**2, np.hypot(0.5, 0.7))
        return np.log((stats.norm.pdf(table.y, a**2, 0.7) + stats.norm.pdf(table.y, 0, 0.7)) / 2)

    weights = on_grid(logs(GRID[:, None]), prior)
    idata = model.sample_chains(250, given=table, shared="a", rng=0)
    a = idata["posterior"]["a"].values
    assert_follows(a, weights, 400)
    assert idata["posterior"]["z"].dims == ("chain", "draw", "row")
    errors = idata["log_likelihood"]["y"].values - logs(a[..., None])
    assert np.sqrt(np.mean(errors**2)) < (1e-9 if hidden == "label" else 0.03)
    chance = model.probability({"a": kg.Between(0, None)}, given=table, shared="a", draws=4000)
    assert_near(chance, weights[GRID > 0].sum(), 0.04)


@pytest.mark.parametrize("noise", [0.0, 0.6])
def test_a_shared_switch_is_weighed(noise):
    nodes = {"on": stats.bernoulli(0.3), "size": stats.norm(0, 2)}
    if noise:
        nodes["z"] = stats.norm(0, noise)
        nodes["y"] = kg.Law(lambda on, size, z: stats.norm(on * size + z, np.sqrt(1 - noise**2)))
    else:
        nodes["y"] = kg.Law(lambda on, size: stats.norm(on * size, 1))
    y = Y[:15] - Y[:15].mean() + 0.6
    slab = 0.3 * stats.norm.pdf(0.6, 0, np.sqrt(4 + 1 / 15))
    exact = slab / (slab + 0.7 * stats.norm.pdf(0.6, 0, np.sqrt(1 / 15)))
    table = pd.DataFrame({"y": y})
    idata = kg.define(nodes).sample_chains(250, given=table, shared=["on", "size"], rng=0)
    assert float(idata["posterior"]["on"].mean()) == pytest.approx(exact, abs=4 * 0.5 / 400**0.5)


def test_discrete_unknowns_alone_are_summed():
    model = kg.define(
        {
            "coin": {"fair": 0.5, "bent": 0.5},
            "toss": kg.Law(lambda coin: stats.bernoulli(np.where(coin == "fair", 0.5, 0.8))),
            "seen": kg.Law(lambda toss: stats.bernoulli(0.1 + 0.8 * toss)),
        }
    )
    table = pd.DataFrame({"seen": [1] * 7 + [0] * 3})
    exact = 1 / (1 + 0.5**10 / (0.74**7 * 0.26**3))
    found = model.probability({"coin": "bent"}, given=table, shared="coin")
    assert (found.value, found.error) == (pytest.approx(exact), 0)
    idata = model.sample_chains(500, given=table, shared="coin", rng=0)
    heads = exact * 0.72 / 0.74 + (1 - exact) * 0.9
    assert float(idata["posterior"]["toss"][..., :7].mean()) == pytest.approx(heads, abs=0.01)


def test_ancestors_are_shared_and_a_constant_column_is_known():
    model = kg.define(
        {
            "top": stats.norm(0, 3**0.5),
            "mu": kg.Law(lambda top: stats.norm(top, 1)),
            "sd": stats.expon(),
            "y": kg.Law(lambda mu, sd: stats.norm(mu, sd)),
        }
    )
    mean = NORMAL @ GRID
    given = model.expectation("top", given=TABLE.assign(sd=1.0), shared=["mu", "sd"])
    assert_near(given, 0.75 * mean, 0.01)
    assert_near(model.expectation("mu", given=TABLE, do={"sd": 1.0}, shared="mu"), mean, 0.002)


def test_a_learned_likelihood_with_an_exposure(tmp_path):
    rng = np.random.default_rng(0)
    rate, years = rng.uniform(1, 3, 400), rng.uniform(0.5, 2, 400)
    rows = pd.DataFrame({"rate": rate, "years": years, "claims": rng.poisson(rate * years)})
    priors = {"rate": stats.uniform(1, 2)}
    kg.fit(rows, [("rate", "claims")], nodes=priors, exposure={"claims": "years"}).save(
        tmp_path / "model.kcef"
    )
    model, table = kg.load(tmp_path / "model.kcef"), rows[["years", "claims"]][:25]
    inside = GRID[(GRID > 1) & (GRID < 3)]
    cases = table.loc[np.tile(table.index, len(inside))].assign(rate=inside.repeat(25))
    logs = np.full((len(GRID), 1), -np.inf)
    logs[np.isin(GRID, inside), 0] = model.logpdf(cases).reshape(-1, 25).sum(axis=1)
    idata = model.sample_chains(250, given=table, shared="rate", rng=0)
    assert_follows(idata["posterior"]["rate"], on_grid(logs, priors["rate"]), 700)
    np.testing.assert_array_equal(idata["constant_data"]["years"], table["years"])


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"given": pd.DataFrame({"other": Y})}, "none of the model's columns"),
        ({"given": pd.DataFrame({"y": [np.nan]})}, "No row observes .* 'y'"),
        ({"given": None}, "No row observes"),
        ({"given": TABLE.assign(mu=Y)}, "varies 'mu'"),
        ({"shared": "y"}, "varies 'y'"),
        ({"shared": []}, "names no node"),
        ({"given": TABLE.assign(mu=1.0)}, "none is left to infer"),
        ({"do": {"mu": np.abs}}, "'mu' is under an intervention that is a function"),
    ],
)
def test_a_question_that_has_no_answer_is_refused(normal, asked, message):
    with pytest.raises(kg.DataError, match=message):
        normal.sample(10, **{"given": TABLE, "shared": "mu"} | asked)


def test_other_refusals_name_the_remedy(normal):
    with pytest.raises(kg.GraphError, match="Did you mean 'mu'"):
        normal.sample(10, given=TABLE, shared="muu")
    with pytest.raises(TypeError, match="shared="):
        normal.sample_chains(given=TABLE)
    for query in ("y", lambda rows: rows["y"]):
        with pytest.raises(kg.DataError, match="marginal"):
            normal.expectation(query, given=TABLE, shared="mu", draws=500)
    doubled = normal.replace({"twice": kg.Formula(lambda y: 2 * y)})
    with pytest.raises(kg.DataError, match=r"'twice' is observed.*kg\.Law"):
        doubled.sample(10, given=pd.DataFrame({"twice": Y}), shared="mu")


def test_counts_are_refused_and_not_ignored():
    rows = pd.DataFrame({"mu": Y, "y": Y + Y[::-1], "n": 2})
    model = kg.fit(rows, [("mu", "y")], counts="n")
    with pytest.raises(kg.DataError, match=r"'n'.*Repeat each row"):
        model.sample(10, given=rows[["y", "n"]], shared="mu")
