"""Posteriors of stated models against closed forms, by every route to them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import kcef_graph as kg

pytestmark = pytest.mark.filterwarnings("error::kcef_graph.SamplingWarning")
DRAWS, NORMAL = 6000, stats.norm()
PAIR = {"a": NORMAL, "b": stats.norm(1, 2)}
FLOORED = stats.norm(0, 0.8**0.5)
COUNTS = {"a": stats.poisson(3), "b": stats.poisson(6)}


def table_of(chance):
    return {0: 1 - chance, 1: chance}


def on_points(points, weights):
    return lambda x: (np.asarray(points) <= x[:, None] + 1e-9) @ weights / np.sum(weights)


def on_grid(density, grid):
    total = integrate.cumulative_trapezoid(density(grid), grid, initial=0)
    return lambda x: np.interp(x, grid, total / total[-1])


# The nodes, the evidence, and the posterior cdf of "a".
CASES = {
    "normal-normal": (
        {"a": NORMAL, "y": kg.Law(lambda a: stats.norm(a, 0.5))},
        {"y": 2.0},
        stats.norm(1.6, 0.2**0.5).cdf,
    ),
    "gamma-Poisson": (
        {"a": stats.gamma(2), "y": kg.Law(lambda a: stats.poisson(3 * a))},
        {"y": 11},
        stats.gamma(13, scale=0.25).cdf,
    ),
    "discrete": (
        {
            "a": table_of(0.2),
            "b": kg.Law(lambda a: table_of(0.1 + 0.7 * a)),
            "y": kg.Law(lambda b: table_of(0.05 + 0.85 * b)),
        },
        {"y": 1},
        on_points([0, 1], [0.8 * 0.135, 0.2 * 0.73]),
    ),
    "sum": (
        PAIR | {"y": kg.Formula(lambda a, b: a + b)},
        {"y": 6.0},
        stats.norm(1, 0.8**0.5).cdf,
    ),
    "product": (
        {"a": stats.lognorm(1), "b": stats.lognorm(1), "y": kg.Formula(lambda a, b: a * b)},
        {"y": np.e**2},
        stats.lognorm(0.5**0.5, scale=np.e).cdf,
    ),
    "product of either sign": (
        PAIR | {"y": kg.Formula(lambda a, b: a * b)},
        {"y": 1.5},
        on_grid(
            lambda a: NORMAL.pdf(a) * PAIR["b"].pdf(1.5 / a) / np.abs(a), np.linspace(-8, 8, 8000)
        ),
    ),
    "square": (
        {"a": stats.norm(0.3), "y": kg.Formula(lambda a: a**2)},
        {"y": 4.0},
        on_points([-2, 2], NORMAL.pdf([-2.3, 1.7])),
    ),
    "formula of a formula": (
        PAIR | {"s": kg.Formula(lambda a, b: a + b), "y": kg.Formula(lambda s: np.exp(s / 2))},
        {"y": np.e**3},
        stats.norm(1, 0.8**0.5).cdf,
    ),
    "at a floor": (
        {"a": NORMAL, "y": kg.Formula(lambda a: np.maximum(a, 0))},
        {"y": 0.0},
        stats.truncnorm(-np.inf, 0).cdf,
    ),
    "at a rare floor": (
        {"a": stats.norm(3.3), "y": kg.Formula(lambda a: np.maximum(a, 0))},
        {"y": 0.0},
        stats.truncnorm(-np.inf, -3.3, loc=3.3).cdf,
    ),
    "above a floor": (
        PAIR | {"y": kg.Formula(lambda a, b: np.maximum(a + b, 0))},
        {"y": 1.0},
        stats.norm(0, 0.8**0.5).cdf,
    ),
    "sum of counts": (
        COUNTS | {"y": kg.Formula(lambda a, b: a + b)},
        {"y": 12},
        stats.binom(12, 1 / 3).cdf,
    ),
    "a floor in one term": (
        PAIR | {"y": kg.Formula(lambda a, b: a + np.maximum(b, 0))},
        {"y": 1.0},
        lambda x: (
            (
                FLOORED.cdf(np.minimum(x, 1)) * stats.norm(1, 5**0.5).pdf(1)
                + (x >= 1) * NORMAL.pdf(1) * NORMAL.cdf(-0.5)
            )
            / (FLOORED.cdf(1) * stats.norm(1, 5**0.5).pdf(1) + NORMAL.pdf(1) * NORMAL.cdf(-0.5))
        ),
    ),
    "rounded": (
        {"a": NORMAL, "y": kg.Formula(lambda a: np.round(a, 1))},
        {"y": 1.2},
        stats.truncnorm(1.15, 1.25).cdf,
    ),
    "parity": (
        {"a": stats.poisson(40), "y": kg.Formula(lambda a: a % 2)},
        {"y": 1},
        on_points(np.arange(1, 99, 2), stats.poisson(40).pmf(np.arange(1, 99, 2))),
    ),
    "far sum": (
        {"a": NORMAL, "y": kg.Formula(lambda a: a + 1)},
        {"y": 11.0},
        on_points([10], [1]),
    ),
}


@cache
def model_of(case):
    return kg.define(CASES[case][0])


def blanks(model, given, rows):
    return pd.DataFrame(dict.fromkeys(model.columns, np.nan) | given, index=range(rows))


def chains(model, given, sampler=None):
    idata = model.sample_chains(80, chains=100, given=given, sampler=sampler, rng=0)
    return idata["posterior"]["a"].values.ravel()


ROUTES = {
    "sample": lambda model, given: model.sample(DRAWS, given=given, rng=0)["a"],
    "chains": chains,
    "leapfrog": lambda model, given: chains(model, given, kg.HMC(steps=4)),
    "impute": lambda model, given: model.impute(blanks(model, given, DRAWS), rng=0)["a"],
}


def distance(draws, cdf):
    """Kolmogorov and Smirnov's, for any mixture of steps and slopes."""
    draws = np.sort(np.asarray(draws, dtype=float))
    points = np.r_[draws - 1e-6, draws + 1e-6]
    return np.abs(draws.searchsorted(points) / len(draws) - cdf(points)).max()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", CASES)
def test_draws_follow_the_posterior(case, route):
    _, given, cdf = CASES[case]
    assert distance(ROUTES[route](model_of(case), given), cdf) < 0.03


def test_the_distance_sees_a_missing_jacobian():
    """Solving a * b = y for b without its 1 / a would shift log a by its variance."""
    wrong = stats.lognorm(0.5**0.5, scale=np.e**1.5).rvs(DRAWS, random_state=0)
    assert distance(wrong, CASES["product"][2]) > 0.1


@pytest.mark.parametrize(
    ("case", "truth"),
    [
        ("sum", stats.norm(1, 5**0.5).logpdf(6)),
        ("product", stats.lognorm(2**0.5).logpdf(np.e**2)),
        ("square", stats.ncx2(1, 0.09).logpdf(4)),
        ("formula of a formula", stats.lognorm(5**0.5 / 2, scale=np.e**0.5).logpdf(np.e**3)),
        ("at a floor", np.log(0.5)),
        ("at a rare floor", special.log_ndtr(-3.3)),
        ("above a floor", stats.norm(1, 5**0.5).logpdf(1)),
        ("sum of counts", stats.poisson(9).logpmf(12)),
        ("far sum", NORMAL.logpdf(10)),
    ],
)
def test_the_density_of_a_formula_has_its_jacobian(case, truth):
    model = model_of(case)
    assert model.logpdf(blanks(model, CASES[case][1], 1)) == pytest.approx([truth], abs=0.04)


def test_a_rounded_formula_has_a_probability():
    """It is a share of at least 64 effective rows, so its log has an error of up to 1/8."""
    truth = np.log(NORMAL.cdf(1.25) - NORMAL.cdf(1.15))
    assert model_of("rounded").logpdf({"a": np.nan, "y": 1.2}) == pytest.approx([truth], abs=1 / 8)


def test_a_root_near_a_bound_is_found():
    model = kg.define({"a": stats.lognorm(1), "y": kg.Formula(lambda a: np.log(a))})
    scores = np.array([-10, -6, 10])
    assert model.logpdf({"a": np.nan, "y": scores}) == pytest.approx(
        NORMAL.logpdf(scores), abs=0.01
    )


def test_a_formula_need_not_hold_far_beyond_its_parents():
    model = kg.define({"a": stats.norm(10), "y": kg.Formula(lambda a: np.sqrt(a))})
    assert model.sample(1, given={"y": 3.0}, rng=0)["a"][0] == pytest.approx(9)


def test_one_unknown_factor_has_an_exact_density():
    row = {"a": [4.0], "b": [np.nan], "y": [2.0]}
    truth = stats.lognorm(1).logpdf([4, 0.5]).sum() - np.log(4)
    assert model_of("product").logpdf(row) == pytest.approx([truth], abs=0.01)


UNSOLVABLE = {
    "no root": ({"y": kg.Formula(lambda a: a**2)}, {"y": -1.0}),
    "a maximum": ({"y": kg.Formula(lambda a, b: np.maximum(a, b))}, {"y": 1.0}),
    "a rare maximum": ({"y": kg.Formula(lambda a, b: np.maximum(a, b + 8))}, {"y": 1.0}),
    "shared unknowns": (
        {"s": kg.Formula(lambda a, b: a + b), "y": kg.Formula(lambda a, b: a - b)},
        {"s": 1.0, "y": 0.5},
    ),
    "many roots": ({"y": kg.Formula(lambda b: np.sin(40 * b))}, {"y": 0.5}),
}


@pytest.mark.parametrize("case", UNSOLVABLE)
def test_an_unsolvable_formula_is_named(case):
    nodes, given = UNSOLVABLE[case]
    model = kg.define(PAIR | nodes)
    with pytest.raises(kg.DataError, match="'y'"):
        model.sample(100, given=given, rng=0)
    with pytest.raises(kg.DataError, match="'y'"):
        model.impute(blanks(model, given, 2), rng=0)


def test_an_unsolvable_formula_is_not_scored_as_impossible():
    nodes, given = UNSOLVABLE["shared unknowns"]
    model = kg.define(PAIR | nodes)
    with pytest.raises(kg.DataError, match="'y'"):
        model.logpdf(blanks(model, given, 1))


def test_evidence_that_contradicts_a_formula_is_named():
    with pytest.raises(kg.DataError, match="'y' contradicts its formula"):
        model_of("sum").sample(1, given={"a": 1, "b": 1, "y": 3})
