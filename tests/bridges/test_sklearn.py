# ruff: noqa: E402
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import kcef_graph as kg
from tests.bridges.support import QUICK, curved_table, mixed_table, require, slow

require("sklearn")

from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from kcef_graph.bridges.sklearn import KCEFDensity, KCEFRegressor

TABLE = curved_table()
X, Y = TABLE[["x", "y"]], TABLE["z"]


@pytest.fixture(scope="module")
def regressor():
    return KCEFRegressor().fit(X, Y)


@pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        pytest.param(KCEFRegressor(QUICK), id="regressor"),
        pytest.param(KCEFDensity(estimator=QUICK), id="density"),
        pytest.param(KCEFRegressor(), id="tuned regressor", marks=slow),
        pytest.param(KCEFDensity(), id="tuned density", marks=slow),
    ],
)
def test_every_estimator_check_passes(estimator, monkeypatch):
    # Without this, scikit-learn skips its array API check.
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    results = check_estimator(estimator)
    assert len(results) > 35
    assert {result["status"] for result in results} == {"passed"}


def test_predictions_agree_with_the_integrated_density(regressor):
    rows, grid = X[:3], np.sinh(np.linspace(-6, 6, 4001))
    density = regressor.predict_distribution(rows).pdf(grid[:, None]).T
    mean, std = regressor.predict(rows, return_std=True)
    np.testing.assert_allclose(mean, integrate.simpson(grid * density, x=grid), atol=1e-3)
    variance = integrate.simpson((grid - mean[:, None]) ** 2 * density, x=grid)
    np.testing.assert_allclose(std**2, variance, rtol=1e-2)
    cdfs = integrate.cumulative_simpson(density, x=grid, initial=0)
    expected = np.array([np.interp([0.1, 0.9], cdf, grid) for cdf in cdfs])
    np.testing.assert_allclose(regressor.predict_quantiles(rows, [0.1, 0.9]), expected, atol=1e-3)
    np.testing.assert_allclose(regressor.predict_quantiles(rows, 0.1), expected[:, 0], atol=1e-3)
    np.testing.assert_allclose(regressor.predict_interval(rows, 0.8), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")
def test_the_log_density_is_near_the_true_one(regressor):
    fresh = curved_table(500)
    truth = stats.norm.logpdf(fresh["z"], 0.5 * fresh["x"] + fresh["y"], 0.8).mean()
    assert regressor.logpdf(fresh[["x", "y"]], fresh["z"]).mean() == pytest.approx(truth, abs=0.15)


def test_a_pipeline_cross_validates_on_mixed_features():
    table = mixed_table()
    encode = make_column_transformer((OneHotEncoder(), ["arm"]), (StandardScaler(), ["dose"]))
    pipeline = make_pipeline(encode, KCEFRegressor(target=kg.Continuous(0, 1)))
    assert cross_val_score(pipeline, table, table["share"], cv=2).mean() > 0.2


def test_a_count_target_has_probabilities():
    table = mixed_table()
    fitted = KCEFRegressor(QUICK, target=kg.Integer(lower=0)).fit(table[["share"]], table["visits"])
    masses = fitted.predict_distribution(table[["share"]][:2]).pdf(np.arange(100)[:, None])
    np.testing.assert_allclose(masses.sum(axis=0), 1, atol=1e-6)


def test_a_grid_search_prefers_the_true_graph():
    search = GridSearchCV(KCEFDensity(estimator=QUICK), {"graph": ["independent", "full"]}, cv=2)
    assert search.fit(TABLE).best_params_ == {"graph": "full"}


def test_the_density_is_the_models_and_samples_in_feature_order():
    table, edges = TABLE + np.array([0, 100, 200]), [("z", "y"), ("y", "x")]
    density = KCEFDensity(edges, estimator=QUICK).fit(table)
    expected = kg.fit(table, edges, estimator=QUICK, columns=dict.fromkeys("xyz", kg.Continuous()))
    np.testing.assert_allclose(density.score_samples(table), expected.logpdf(table))
    assert density.score(table) == pytest.approx(expected.logpdf(table).mean())
    draws = density.sample(20, random_state=0)
    np.testing.assert_allclose(draws.mean(axis=0), [0, 100, 200], atol=3)
    np.testing.assert_array_equal(draws, density.sample(20, random_state=0))


def test_no_random_state_follows_the_global_seed(global_seed):
    density = KCEFDensity(estimator=QUICK).fit(TABLE[["x"]])
    first, second = density.sample(3), density.sample(3)
    global_seed()
    np.testing.assert_array_equal(density.sample(3), first)
    assert (first != second).all()


def test_bad_input_names_the_column_or_argument(regressor):
    with pytest.raises(kg.DataError, match=r"'arm'.*Encode"):
        KCEFRegressor().fit(mixed_table()[["dose", "arm"]], mixed_table()["share"])
    with pytest.raises(kg.DataError, match=r"'y'.*impute"):
        regressor.predict(pd.DataFrame({"x": [0.0], "y": [np.nan]}))
    with pytest.raises(kg.DataError, match="'arm' has text"):
        KCEFRegressor().fit(mixed_table()[["dose"]], mixed_table()["arm"])
    with pytest.raises(kg.DataError, match="target must be"):
        KCEFRegressor(target=kg.Categorical()).fit(X, Y)
    with pytest.raises(kg.DataError, match="columns must map"):
        KCEFDensity(columns=["x"]).fit(X)
    with pytest.raises(ValueError, match="between 0 and 1"):
        regressor.predict_quantiles(X, [5, 95])
    with pytest.raises(NotFittedError):
        KCEFDensity().sample()


@pytest.mark.parametrize("unit", [1, 0.3])
def test_weights_move_the_fit(unit):
    y = np.random.default_rng(0).normal(size=400)
    weight, flat = unit * np.where(y > 0, 4, 1), np.zeros((400, 1))
    expected = np.average(y, weights=weight)
    found = KCEFRegressor().fit(flat, y, sample_weight=weight).predict(flat[:1])
    assert found == pytest.approx(expected, abs=0.05)
    density = KCEFDensity().fit(y[:, None], sample_weight=weight)
    assert density.sample(5000, random_state=0).mean() == pytest.approx(expected, abs=0.07)
    assert density.score(y[:, None], sample_weight=weight) > density.score(y[:, None])
