"""One-hot sets hold in draws, without making any row impossible."""

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg


def coded(labels, **options):
    return pd.get_dummies(pd.Series(labels), dtype=int, **options)


def draws(model):
    return model.sample(4000, sampler=kg.InverseCDF(), rng=0)


def test_one_flag_of_each_set_is_on_in_its_share_of_the_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    # Some labels have one or two rows, and the first follows x.
    labels = np.where(x > 1, 0, np.r_[7, 8, 8, 9, rng.integers(1, 7, 296)])
    first = coded(labels, prefix="a")
    second = coded(rng.choice(list("pqrs"), 300), drop_first=True).astype(bool)
    table = pd.concat([pd.Series(x, name="x"), first, second], axis=1)
    model = kg.fit(table)
    rows = draws(model)
    assert (rows[first.columns].sum(axis=1) == 1).all()
    assert (rows[second.columns].sum(axis=1) <= 1).all()
    np.testing.assert_allclose(rows.mean()[1:], table.mean()[1:], atol=0.04)
    assert rows.loc[rows["x"] > 1.3, "a_0"].mean() > 0.9
    assert np.isfinite(model.logpdf(table.assign(q=True, r=True))).all()
    made = kg.synthesize(first, 2000)
    assert (made.sum(axis=1) == 1).all()


def test_draws_break_a_set_as_often_as_the_table():
    table = coded(np.random.default_rng(0).choice(list("abcde"), 1000))
    table.loc[table.index[table["a"] == 1][:8], "c"] = 1
    assert (draws(kg.fit(table)).sum(axis=1) != 1).mean() == pytest.approx(0.008, abs=0.006)


def test_rare_flags_that_miss_each_other_by_chance_are_no_set():
    table = pd.DataFrame(np.random.default_rng(0).random((150, 15)) < 0.03)
    settings = kg.fit(table, estimator=kg.KCEF(forest=False)).summary()["settings"]
    assert not settings.str.contains("flags").any()
