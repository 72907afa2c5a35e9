"""No training row, and no value that one row alone has, can be read from a model."""

from dataclasses import fields, is_dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import kcef_graph as kg
from kcef_graph._laws.regression import Regression
from kcef_graph._model.node import factor_of
from kcef_graph._numerics.warps import Warp

ROWS = 301


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, ROWS))
    income = np.exp(10 + np.sin(2 * a) + b / 2 + noise / 10)
    income[7] = 9876543.21
    label = rng.logistic(3 * a * b) > 0
    return pd.DataFrame({"a": a, "b": np.exp(b), "income": income, "label": label, "z": noise})


def parts(value):
    """Everything that a file would hold of a law."""
    yield value
    inner = [getattr(value, f.name) for f in fields(value)] if is_dataclass(value) else ()
    for own in value if isinstance(value, tuple) else inner:
        yield from parts(own)


def numbers(value):
    found = (np.ravel(own) for own in parts(value) if isinstance(own, float | np.ndarray))
    return np.concatenate(list(found)).astype(float)


def shown(values, kept):
    """Which of the values are among those kept, to six digits."""
    return np.isclose(np.ravel(values)[:, None], kept, rtol=1e-6, atol=0).any(axis=1)


@pytest.mark.parametrize("gaps", [False, True])
def test_no_value_is_kept_as_it_is_or_after_a_warp(table, gaps):
    model = kg.fit(table.mask(gaps & (np.random.default_rng(1).random(table.shape) < 0.1)))
    ends = table.drop(columns="label").quantile([0, 0.5, 1])
    for node in model:
        factor = factor_of(model[node])
        warps = [own for own in parts(factor.law) if isinstance(own, Warp)]
        assert not shown(ends, np.r_[numbers(tuple(warps)), factor.ranges.ravel()]).any()
    for regression in factor_of(model["income"]).law.regressions:
        assert not shown(
            regression.x_warp(ends[["a", "b"]].to_numpy()), regression.box.ravel()
        ).any()
        assert (
            not shown(regression.x_warp(table[["a", "b"]].to_numpy()), numbers(regression)).sum()
            > 3
        )


def test_the_file_lacks_the_one_extreme_income(table, tmp_path):
    kg.fit(table[["a", "income"]]).save(tmp_path / "m.kcef")
    assert np.float64(9876543.21).tobytes() not in (tmp_path / "m.kcef").read_bytes()
    assert b"9876543" not in (tmp_path / "m.kcef").read_bytes()


def test_centres_lie_between_rows(table):
    law = factor_of(kg.fit_conditional(table[["a", "b"]], table["income"])).law
    regressions = [own for own in parts(law) if isinstance(own, Regression) and own.location.sums]
    assert regressions
    for regression in regressions:
        rows = regression.x_warp(table[["a", "b"]].to_numpy())
        spacing = np.median(np.sort(cdist(rows, rows))[:, 1])
        for own in regression.location.sums[-2:]:
            assert cdist(own.centres, rows).min() > spacing / 500
            assert np.median(cdist(own.centres, rows).min(axis=1)) > spacing / 10


def test_a_vector_node_holds_no_row(table):
    law = factor_of(kg.fit_conditional(table[["a"]], table[["b", "z"]])).law
    rows = law.y_warp(table[["b", "z"]].to_numpy())
    for centres in (law.proposal.centres, law.expansion.shapes.centres):
        assert cdist(centres, rows).min() > 1e-4
    assert not shown(law.x_warp(table[["a"]].to_numpy()), law.expansion.centres.ravel()).any()


def test_a_lookup_lacks_the_price_that_one_row_paid():
    product = np.r_[np.arange(300) % 20, 20]
    prices = np.random.default_rng(0).uniform(1, 100, 21)
    model = kg.fit({"product": [f"p{k}" for k in product], "price": prices[product]})
    assert shown(prices, numbers(factor_of(model["price"]).law)).tolist() == [True] * 20 + [False]
    assert np.isfinite(model.logpdf({"product": "p20", "price": prices[20]})).all()
