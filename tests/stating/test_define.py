import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg

pytestmark = pytest.mark.filterwarnings("error::kcef_graph.ExtrapolationWarning")


def test_the_density_is_the_product_of_the_statements(mixed, trial):
    rows = mixed.sample(200, rng=0)
    expected = {
        "age": stats.gamma(9, scale=5).logpdf(rows.age),
        "arm": np.log(np.where(rows.arm == "c", 0.2, 0.8)),
        "flag": stats.bernoulli(0.3).logpmf(rows.flag),
        "dose": stats.lognorm(0.2, scale=rows.age / 20).logpdf(rows.dose),
        "load": 0.0,
        "response": trial["response"].given(rows).logpdf(rows.response),
        "grade": 0.0,
    }
    pd.testing.assert_frame_equal(mixed.logpdf(rows, by_node=True), pd.DataFrame(expected))
    assert np.isneginf(mixed.logpdf(rows.assign(load=rows.load * 1.001))).all()


@pytest.mark.parametrize("sampler", [kg.HMC(), kg.HMC(jumps=False), kg.InverseCDF()])
def test_draws_follow_a_known_marginal(sampler):
    nodes = {"y": kg.Law(lambda rate: stats.expon(scale=1 / rate)), "rate": stats.gamma(3)}
    draws = kg.define(nodes).sample(5000, sampler=sampler, rng=0)
    assert list(draws) == ["y", "rate"]
    assert stats.kstest(draws.y, stats.lomax(3).cdf).pvalue > 1e-3


def test_the_leapfrog_really_runs():
    model = kg.define({"x": stats.beta(0.5, 0.5)})
    assert 0.6 < kg.diagnose(model.sample_chains(200, rng=0)).acceptance_rate["x"] < 1
    with pytest.warns(kg.SamplingWarning, match="accepted"):
        model.sample(200, sampler=kg.HMC(step_size=9.0), rng=0)


def test_kinds_bounds_and_dtypes():
    model = kg.define(
        {
            "one": 1.0,
            "site": "north",
            "kind": pd.Series({"common": 1 - 1e-9, "rare": 1e-9}),
            "p": stats.beta(2, 2),
            "n": stats.poisson(3),
            "k": kg.Law(lambda n, p: stats.binom(n + 1, p)),
            "up_to_one": kg.Law(lambda one: stats.uniform(0, one)),
            "rarely_wider": kg.Law(lambda kind: stats.uniform(0, 1 + (kind == "rare"))),
            "rest": kg.Formula(lambda n, k: n - k),
            "huge": kg.Formula(lambda n: n > 1000),
            "band": kg.Formula(lambda p: pd.cut(p, [0, 0.5, 1, 2], labels=["lo", "hi", "over"])),
        }
    )
    summary, draws = model.summary(), model.sample(3, rng=0)
    bounds = summary.loc["p":"rest", ["lower", "upper"]]
    np.testing.assert_array_equal(bounds, [[0, 1], *[[0, np.nan]] * 4, [np.nan, np.nan]])
    assert list(summary.type[["site", "p", "k"]]) == ["constant", "continuous", "integer"]
    assert list(summary.levels[["huge", "band"]]) == [(False, True), ("lo", "hi", "over")]
    assert list(map(str, draws.dtypes[["rest", "huge", "band"]])) == ["int64", "bool", "category"]


def test_a_rare_label_is_found_or_refused_but_never_lost():
    def model(cut, **options):
        band = kg.Formula(lambda x: np.where(x > cut, "rare", "usual"), **options)
        return kg.define({"x": stats.norm(), "band": band})

    assert model(6).summary().levels["band"] == ("rare", "usual")
    with pytest.raises(kg.DataError, match=r"'band' gives 'rare'.*levels="):
        model(99).sample(1, do={"x": 100})
    assert model(99, levels=["usual", "rare"]).sample(1, do={"x": 100}).band[0] == "rare"


def test_formulas_hold_in_a_float32_table():
    model = kg.define(
        {
            "a": stats.norm(300, 1),
            "b": stats.norm(300, 1),
            "gap": kg.Formula(lambda a, b: a - b),
            "ratio": kg.Formula(lambda a, b: a / b**3),
        }
    )
    rows = model.sample(5000, rng=0)
    assert np.isfinite(model.logpdf(rows.astype("float32"))).all()
    assert np.isneginf(model.logpdf(rows.assign(gap=rows.gap + 0.01))).all()


def test_parents_come_from_the_arguments_or_the_list():
    def line(slope, x, *, shift, scale=2):
        x *= scale  # writing to an argument must do no harm
        return slope * x + shift

    nodes = {"x": 2.0, "shift": 1, 7: kg.Formula(partial(line, 3))}
    nodes["the root"] = kg.Formula(np.sqrt, parents=[7])
    assert kg.define(nodes).sample(1).iloc[0].tolist() == [2, 1, 13, 13**0.5]


def test_a_stated_node_never_extrapolates(mixed):
    mixed["dose"].given({"age": 900}).mean()
    rows = kg.define({"age": stats.gamma(9), "dose": mixed["dose"]}).sample(5, do={"age": 900})
    far = mixed.sample(5, rng=0).assign(age=900)
    assert rows.dose.min() > 10
    assert not mixed.explain(far).extrapolating.any()
    assert np.isneginf(mixed.logpdf(far)).all()


def test_a_fitted_node_keeps_its_training_range(mixed):
    with pytest.warns(kg.ExtrapolationWarning, match=r"'dose' was trained on 0 to 6 "):
        mixed.sample(5, do={"dose": 9})
    with pytest.warns(kg.ExtrapolationWarning, match="Node 'response' was trained on 'dose'"):
        mixed.replace({"dose": stats.uniform(0, 20)})


def test_impossible_parents_have_no_density_and_no_draws(mixed):
    with pytest.warns(kg.DataWarning, match="lower bound"):
        scores = mixed.logpdf(mixed.sample(2, rng=0).assign(age=lambda t: t.age * [1, -1]))
    assert np.isfinite(scores).tolist() == [True, False]
    with pytest.raises(kg.DataError, match="'dose' is not defined"):
        mixed.sample(5, do={"age": -1})


@pytest.mark.parametrize(
    ("node", "error", "message"),
    [
        (kg.Formula(lambda xx: xx), kg.GraphError, "'y' has the parent 'xx'.*mean 'x'"),
        (kg.Formula(lambda y: y), kg.GraphError, "cycle: y -> y"),
        (kg.Formula(lambda x: math.exp(x)), kg.DataError, "'y' raised TypeError"),
        (kg.Formula(lambda x: x[:3]), kg.DataError, r"'y' gives values of shape \(3,\)"),
        (kg.Formula(lambda x: np.log(x)), kg.DataError, "'y' is missing or infinite where x = -"),
        (kg.Formula(lambda x: x - x.mean()), kg.DataError, "'y' gives different results"),
        (kg.Formula(lambda x: stats.norm(x)), kg.DataError, "'y' returned .* kg.Law"),
        (kg.Formula(lambda x: np.where(x > 0, "a", None)), kg.DataError, "'y' is missing"),
        (kg.Law(lambda x: x), kg.DataError, "'y' cannot be used.*kg.Formula"),
        (kg.Law(lambda x: stats.norm(x[:, None])), kg.DataError, "'y' gives parameters of shape"),
        (kg.Law(lambda x: stats.norm(0, x)), kg.DataError, "'y' has NaN or invalid.* x = -"),
        (kg.Law(lambda x: stats.Normal(mu=np.log(x), sigma=1)), kg.DataError, "'y' has NaN"),
        (kg.Law(lambda x: {"a": x, "b": 1 - x}), kg.DataError, "'y' has a negative"),
        ({"a": 0.5, "b": 0.6}, kg.DataError, "'y' has probabilities .* sum to 1.1"),
        ({"a": "half"}, kg.DataError, "'y' cannot be used"),
        ({}, kg.DataError, "'y' has no labels"),
        (stats.norm(np.nan), kg.DataError, "'y' has NaN"),
        (stats.norm([0, 1]), kg.DataError, "'y' gives parameters of shape"),
        (stats.poisson(2, loc=0.5), kg.DataError, "'y' is discrete, with values that are not"),
        (np.nan, kg.DataError, "'y' is the constant nan"),
        (stats.gamma, TypeError, "'y' cannot be .* Call the family"),
        (stats.multivariate_normal([0, 0]), TypeError, "'y' cannot be"),
        (lambda x: x, TypeError, "'y' cannot be a function. Wrap it"),
    ],
)
def test_a_bad_node_is_named(node, error, message):
    with pytest.raises(error, match=message):
        kg.define({"x": stats.norm(), "y": node})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"arm": {"a": 0.5, "d": 0.5}},
            "'response' was fitted with .* 'arm', which here can be 'd'",
        ),
        ({"flag": stats.poisson(1)}, r"'response' was fitted .* 'flag', which here can be \d"),
        ({"dose": "high", "load": 1}, "'response' was fitted with numbers .* 'high'"),
    ],
)
def test_a_value_that_a_fitted_node_never_saw_is_named(mixed, change, message):
    with pytest.raises(kg.DataError, match=message):
        mixed.replace(change)


def test_a_fitted_node_can_be_renamed_and_moved_again(mixed, trial):
    parents = {"dose": {4: 0.5, 1.5: 0.5}, "arm": "b", "flag": True}
    model = kg.define({**parents, "outcome": mixed["response"]})
    found = model["outcome"].given(parents | {"dose": [1.5, 4]}).mean()
    expected = trial["response"].given({"dose": [1.5, 4], "arm": "b", "flag": 1}).mean()
    np.testing.assert_allclose(found, expected)
    assert model.columns[-1] == "outcome"
