"""Probabilities, means and marginals of stated models, against closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg

pytestmark = [
    pytest.mark.filterwarnings("error::kcef_graph.SamplingWarning"),
    pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning"),
]
HALF = 0.5**0.5
QUANTILES = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])[:, None]


@pytest.fixture(scope="module")
def normal():
    return kg.define({"x": stats.norm(), "y": kg.Law(lambda x: stats.norm(x))})


@pytest.fixture(scope="module")
def counts():
    return kg.define(
        {
            "rate": stats.gamma(3),
            "n": kg.Law(lambda rate: stats.poisson(rate)),
            "seen": kg.Law(lambda n: stats.binom(n, 0.5)),
        }
    )


@pytest.fixture(scope="module")
def screening():
    def test(state):
        chance = np.select([state == "ill", state == "carrier"], [0.9, 0.5], 0.1)
        return {True: chance, False: 1 - chance}

    return kg.define({"state": {"ill": 0.1, "carrier": 0.2, "well": 0.7}, "test": kg.Law(test)})


def assert_near(estimate, truth, share):
    assert abs(estimate.value - truth) < 4 * estimate.error < 4 * share * abs(truth)


def test_a_common_probability_has_a_binomial_error(normal):
    estimate = normal.probability({"y": kg.Between(1, None)})
    truth = stats.norm.sf(HALF)
    assert_near(estimate, truth, 0.02)
    assert estimate.error == pytest.approx((truth * (1 - truth) / 20_000) ** 0.5, rel=0.03)
    assert estimate == normal.probability({"y": kg.Between(1, None)})


@pytest.mark.parametrize("score", [4.265, 9])
@pytest.mark.parametrize("given", [None, {"y": 2}])
def test_a_rare_event_is_estimated(normal, score, given):
    edge = 1 + score * HALF if given else score
    for event in ({"x": kg.Between(edge, None)}, lambda rows: rows["x"] > edge):
        assert_near(normal.probability(event, given=given), stats.norm.sf(score), 0.03)


def test_a_rare_event_in_two_places_counts_both(normal):
    estimate = normal.probability(lambda rows: rows["y"].abs() * HALF > 4.5)
    assert_near(estimate, 2 * stats.norm.sf(4.5), 0.03)


def test_a_nearly_certain_event_keeps_its_error(normal):
    estimate = normal.probability({"x": kg.Between(None, 4.5)})
    assert_near(kg.Estimate(1 - estimate.value, estimate.error), stats.norm.sf(4.5), 0.03)
    certain = normal.probability(lambda rows: rows["x"] ** 2 >= 0)
    assert certain.interval()[0] < certain.value == certain.interval()[1] == 1


def test_an_event_that_is_never_met_gets_a_bound_and_a_warning(normal):
    with pytest.warns(kg.SamplingWarning, match="impossible or very narrow"):
        estimate = normal.probability(lambda rows: rows["x"] ** 2 < 0)
    assert estimate.interval() == pytest.approx((0, 3 / 20_000), rel=0.03)


def test_events_that_the_evidence_settles_are_exact(counts):
    def answer(event, **query):
        estimate = counts.probability(event, **query)
        return estimate.value, estimate.error

    assert answer({"rate": kg.Between(None, -1)}) == (0, 0)
    assert answer({"n": 2}, given={"n": kg.Between(3, None)}) == (0, 0)
    assert answer({"n": kg.OneOf([2, 3])}, do={"n": 3}) == (1, 0)
    assert answer({"rate": kg.Between(1, 5)}, given={"rate": kg.Between(2, 3)}) == (1, 0)


def test_few_discrete_unknowns_are_summed(screening):
    for event in ({"state": kg.OneOf(["ill", "carrier"])}, lambda rows: rows["state"] != "well"):
        estimate = screening.probability(event, given={"test": True})
        assert (estimate.value, estimate.error) == (pytest.approx(0.19 / 0.26), 0)
    mean = screening.expectation("test", given={"state": kg.OneOf(["ill", "well"])})
    assert (mean.value, mean.error) == (pytest.approx(0.16 / 0.8), 0)
    law = screening.marginal("state", given=pd.DataFrame({"test": [True, None]}))
    assert law.pdf("ill") == pytest.approx([0.09 / 0.26, 0.1])


def test_counts_as_events_and_as_evidence(counts):
    law = stats.nbinom(3, 0.5)
    assert_near(counts.probability({"n": kg.OneOf([0, 4])}), law.pmf([0, 4]).sum(), 0.02)
    assert_near(counts.probability({"n": 30}), law.pmf(30), 0.02)
    shares = law.pmf([0, 4]) / law.pmf([0, 4]).sum()
    assert_near(
        counts.expectation("rate", given={"n": kg.OneOf([4, 0])}), shares @ [1.5, 3.5], 0.01
    )


def test_events_on_formulas_and_under_policies(normal):
    model = normal.replace({"gain": kg.Formula(lambda x: np.maximum(x - 1, 0))})
    assert_near(model.probability({"gain": 0}), stats.norm.cdf(1), 0.01)
    assert_near(model.probability({"gain": kg.Between(3, None)}), stats.norm.sf(4), 0.03)
    shifted = normal.probability({"x": kg.Between(5, None)}, do={"x": lambda x: x + 1})
    assert_near(shifted, stats.norm.sf(4), 0.03)


def test_means(normal):
    assert_near(normal.expectation("x", given={"y": 2}), 1, 0.01)
    assert_near(normal.expectation(lambda rows: rows["y"] ** 2, do={"x": 2}), 5, 0.01)
    assert normal.expectation("x", given={"x": 2}) == kg.Estimate(2, 0)


def test_a_mean_that_cannot_be_supported_warns(normal):
    with pytest.warns(kg.SamplingWarning, match="too heavy"):
        normal.expectation(lambda rows: rows["y"] / rows["x"])
    with pytest.warns(kg.SamplingWarning, match="same value"):
        normal.expectation(lambda rows: (rows["x"] - 6).clip(lower=0))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: m.probability({"x": 1.0}), "'x' is continuous"),
        (lambda m: m.probability(lambda rows: rows["x"]), "true or false"),
        (lambda m: m.probability(lambda rows: rows["x"] > rows["x"].mean()), "each row by itself"),
        (lambda m: m.expectation(lambda rows: rows["x"].mean()), "one value for each"),
        (lambda m: m.expectation(lambda rows: np.log(rows["x"])), "finite numbers"),
        (lambda m: m.expectation("X"), "Did you mean 'x'"),
        (lambda m: m.marginal("x", given={"y": [1, 2]}), "kg.OneOf"),
        (lambda m: m.marginal("x", given=pd.DataFrame({"z": [1]})), "none of the model's"),
        (lambda m: m.sample(1, do={"x": 0}, given=pd.DataFrame({"x": [1]})), "contradicts"),
        (lambda m: kg.OneOf("ab"), "list of values"),
    ],
)
def test_bad_questions_are_named(normal, ask, message):
    with pytest.raises(kg.DataError, match=message):
        ask(normal)


def assert_follows(law, truth, distance):
    points = truth.ppf(QUANTILES)
    assert np.abs(law.cdf(points) - truth.cdf(points)).max() < distance
    assert np.all(np.abs(law.mean() - truth.mean()) < 3 * distance * truth.std())
    assert law.std() == pytest.approx(truth.std(), rel=3 * distance)
    density = truth.pdf if hasattr(truth.dist, "pdf") else truth.pmf
    assert law.pdf(points[1:-1]) == pytest.approx(density(points[1:-1]), rel=10 * distance)
    assert law.sf(points) == pytest.approx(1 - law.cdf(points))
    quantiles = law.ppf(QUANTILES)
    assert (law.cdf(quantiles) > QUANTILES - 1e-6).all()
    assert (law.cdf(quantiles - 1e-3) < QUANTILES).all()


def test_continuous_marginals(normal, counts):
    assert_follows(normal.marginal("y"), stats.norm(0, 2**0.5), 0.01)
    assert_follows(normal.marginal("x", given={"y": 2}), stats.norm(1, HALF), 0.01)
    assert_follows(normal.marginal("y", given={"x": 2}), stats.norm(2), 1e-9)
    assert_follows(counts.marginal("rate", given={"n": 0}), stats.gamma(3, scale=0.5), 0.01)
    cut = normal.marginal("x", given={"x": kg.Between(0, 1)})
    assert_follows(cut, stats.truncnorm(0, 1), 0.012)
    assert cut.pdf([[-0.001], [1.001]]).max() == 0
    sharp = normal.replace({"y": kg.Law(lambda x: stats.norm(x, 1e-4))})
    assert_follows(sharp.marginal("y"), stats.norm(), 0.01)


def test_marginals_of_counts(counts):
    assert_follows(counts.marginal("n"), stats.nbinom(3, 0.5), 0.01)
    assert_follows(counts.marginal("n", given={"seen": 2}), stats.nbinom(5, 0.75, loc=2), 0.01)
    many = counts.marginal("n", do={"rate": 1e5}, given={"seen": 50_000})
    assert_follows(many, stats.poisson(5e4, loc=50_000), 0.01)
    assert many.pdf(100_000.5) == 0


def test_a_marginal_keeps_modes_apart_and_finds_atoms(normal):
    model = normal.replace(
        {
            "x": stats.norm(0.2),
            "y": kg.Law(lambda x: stats.norm(x**2, 0.02)),
            "gain": kg.Formula(lambda x: np.maximum(x, 0)),
        }
    )
    modes = model.marginal("x", given={"y": 4})
    assert modes.cdf([[-1.9], [1.9]]) == pytest.approx(1 / (1 + np.exp(0.8)), abs=0.012)
    assert modes.pdf([[-1.8], [0], [1.8]]).max() < 1e-6
    gain = model.marginal("gain")
    assert gain.pdf([[0], [1]]).ravel() == pytest.approx([0.4207, stats.norm.pdf(0.8)], rel=0.06)
    assert gain.ppf(0.4) == 0
    assert np.mean(gain.sample(4000, rng=0) == 0) == pytest.approx(0.4207, abs=0.03)


def test_a_table_gives_one_distribution_for_each_row(normal):
    table = pd.DataFrame({"y": [2, np.nan, -6], "note": list("abc")})
    law, truth = normal.marginal("x", given=table), stats.norm([1, 0, -3], [HALF, 1, HALF])
    assert_follows(pickle.loads(pickle.dumps(law)), truth, 0.025)
    assert stats.kstest(law.cdf(law.sample(2000, rng=0)).ravel(), "uniform").pvalue > 1e-3
    slope = (law.logpdf(0.3 + 1e-6) - law.logpdf(0.3 - 1e-6)) / 2e-6
    assert law.grad_logpdf(0.3) == pytest.approx(slope, rel=1e-4)
    known = normal.marginal("x", given=table.assign(x=[5, np.nan, np.nan]))
    assert (known.median()[0], known.std()[0]) == (5, 0)
    assert normal.marginal("x", given=table[:0]).mean().shape == (0,)
    with pytest.warns(kg.DataWarning, match="drop it from the table"):
        normal.marginal("y", given=table.dropna())
    with pytest.warns(kg.DataWarning, match="has 'X' but not 'x'"):
        normal.marginal("x", given=table.assign(X=1))


@pytest.mark.parametrize("n", [400, 600])
def test_a_table_gives_draws_for_each_row(normal, n):
    table = pd.DataFrame({"y": [2, np.nan, -4]}, index=["a", "b", "c"])
    draws = normal.sample(n, given=table, rng=0)
    assert draws.index.names == ["row", "draw"]
    assert (draws.loc["c", "y"] == -4).all()
    for row, law in (("a", (1, HALF)), ("b", (0, 1)), ("c", (-2, HALF))):
        assert stats.kstest(draws.loc[row, "x"], stats.norm(*law).cdf).pvalue > 1e-3


@pytest.fixture(scope="module")
def draws(mixed):
    return mixed.sample(10_000, sampler=kg.InverseCDF(), rng=0)


@pytest.mark.parametrize("column", ["group", "dose", "visits", "cost"])
def test_fitted_marginals_agree_with_draws(mixed, draws, column):
    for given, rows in (({}, draws), ({"visits": kg.Between(3, None)}, draws[draws.visits > 2])):
        law = mixed.marginal(column, given=given, draws=4000)
        points = law.ppf(QUANTILES)
        shares = (rows[column].to_numpy() <= points).mean(axis=1)
        assert law.cdf(points).ravel() == pytest.approx(shares, abs=0.025)


def test_predictive_redraws_each_node_at_its_observed_parents(normal):
    table = pd.DataFrame({"x": [-5, 5, np.nan, 0], "y": [0, 1, 2, np.nan]})
    idata = normal.predictive(table, 250, rng=0)
    drawn = idata["posterior_predictive"]
    assert drawn["y"].shape == (4, 250, 2)
    assert drawn["y"].mean(["chain", "draw"]).values == pytest.approx([-5, 5], abs=0.15)
    assert drawn["x_row"].values.tolist() == [0, 1, 3]
    assert idata["observed_data"]["y"].values.tolist() == [0, 1]
    with pytest.raises(kg.DataError, match="fewer draws"):
        normal.predictive(table, 10**8)
