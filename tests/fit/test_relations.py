"""Exact relations are found where they hold, and nowhere else."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg
from kcef_graph._data.dag import build_dag
from kcef_graph._data.infer import infer_schema
from kcef_graph._fit import constants
from kcef_graph._fit.node import NodeTask
from kcef_graph._fit.relations.estimator import NoRelationError, RelationEstimator
from kcef_graph._fit.rows import Rows, Sample

QUICK = kg.KCEF(x_bandwidth=1.0, y_bandwidth=1.0, regularization=0.1, rank=8, solver="low_rank")


def parents(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "a": rng.normal(15, 8, rows),
            "b": rng.lognormal(1, 0.4, rows),
            "c": rng.uniform(20, 90, rows),
            "n": rng.poisson(3, rows),
            "age": rng.integers(0, 90, rows),
            "flag": rng.integers(0, 2, rows),
            "dose": rng.choice([0.5, 1, 2], rows),
            "code": rng.choice(list("pqrst"), rows),
        }
    )


def noise(table):
    return np.random.default_rng(9).normal(size=len(table))


def search(table, **fields):
    """The relation that gives the last column, or None."""
    rng, schema, last = np.random.default_rng(0), infer_schema(table), table.shape[1] - 1
    rows = Rows.of(replace(Sample.of(schema.encode(table), rng), **fields))
    try:
        return RelationEstimator(schema, list(range(last)), last).tune(rows, rng)
    except NoRelationError:
        return None


def node_of(table):
    return kg.fit_conditional(table.iloc[:, :-1], table.iloc[:, -1])


RELATIONS = [
    ("1.8 * a + 32", lambda t: 1.8 * t.a + 32),
    ("1.8 * a + 32", lambda t: (1.8 * t.a + 32).round(1)),
    ("5/9 * c - 160/9", lambda t: (t.c - 32) / 1.8),
    ("c / 2.54", lambda t: (t.c / 2.54).round(2)),
    ("100 - a - b", lambda t: 100 - t.a - t.b),
    ("a + b", lambda t: (t.a + t.b).astype("float32")),
    ("n + flag + 2 * dose", lambda t: t.n + t.flag + 2 * t.dose),
    ("floor(c)", lambda t: np.floor(t.c)),
    ("ceil(age / 3)", lambda t: np.ceil(t.age / 3)),
    ("3 * c", lambda t: (3 * t.c).round(-1).astype(int)),
    ("c / b**2", lambda t: t.c / t.b**2),
    ("b * c", lambda t: (t.b * t.c).map(lambda v: float(f"{v:.4g}"))),
    ("-2 * a * n", lambda t: -2 * t.a * t.n),
    ("a * b * flag", lambda t: t.a * t.b * t.flag),
    ("c / n", lambda t: (t.c / t.n).where(t.n > 0, 0)),
    ("0.2 * b**0.425 * c**0.725", lambda t: 0.2 * t.b**0.425 * t.c**0.725),
    ("lookup of code (5 values)", lambda t: t.code.map(dict(zip("pqrst", "xyzxw", strict=True)))),
    ("False if age < 50, else True", lambda t: t.age >= 50),
    ("0 if c < 40, 1 if c < 65, else 2", lambda t: np.digitize(t.c, [40, 65])),
    ("0 if a + c < 60, 1 if a + c < 80, else 2", lambda t: np.digitize(t.a + t.c, [60, 80])),
]


@pytest.mark.filterwarnings("ignore::kcef_graph.ExtrapolationWarning")
@pytest.mark.parametrize(("text", "formula"), RELATIONS, ids=[text for text, _ in RELATIONS])
def test_a_relation_is_found_and_holds_in_new_rows(text, formula):
    table, new = parents().assign(y=formula), parents(seed=1).assign(y=formula)
    assert search(table).description == text
    law = node_of(table).given(new)
    assert (law.logpdf(new.y) == 0).all()
    draws = pd.Series(law.sample(rng=0).ravel())
    pd.testing.assert_series_equal(draws, new.y, check_names=False, check_dtype=False, rtol=1e-3)


NOT_RELATIONS = {
    "tight regression": lambda t: t.a + t.b + 1e-4 * noise(t),
    "noise of one step": lambda t: (t.c + noise(t)).round(),
    "nearly constant": lambda t: np.where(np.arange(len(t)) < 5, 1 + np.arange(len(t)), 0),
    "rare label": lambda t: t.c > t.c.nlargest(5).min(),
    "noisy threshold": lambda t: np.digitize(t.c + 0.5 * noise(t), [40, 65]),
    "one mixed key": lambda t: t.code.mask((t.code == "p") & (noise(t) > 1.3), "q"),
    "a small unlisted part": lambda t: t.age + t.n + (noise(t) > 1.6),
    "another formula": lambda t: (t.b * (t.c + 1)).round(2),
}


@pytest.mark.parametrize("name", NOT_RELATIONS)
def test_a_close_dependence_is_no_relation(name):
    assert search(parents(1000).assign(y=NOT_RELATIONS[name])) is None


@pytest.mark.parametrize("whole", [False, True])
def test_separable_classes_are_not_bands(whole):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=5000)
    x = 20 * y + 2 * rng.normal(size=5000)
    assert search(pd.DataFrame({"x": x.round() if whole else x, "y": y})) is None


def test_small_coarse_tables_give_nothing():
    for seed in range(40):
        values = np.random.default_rng(seed).integers(0, 3, (24, 6))
        assert search(pd.DataFrame(values)) is None


def test_copies_and_groups_count_once():
    table = parents(400).assign(y=lambda t: t.code.str.upper())
    assert search(table) is not None
    assert search(pd.concat([table[:15]] * 30, ignore_index=True)) is None
    assert search(table, group=np.arange(400) % 21 / 21) is None
    assert search(table[["code", "y"]]) is not None


def test_shares_rounded_afterwards_accept_their_usual_error():
    shares = 100 * np.random.default_rng(0).dirichlet([4, 3, 2, 3], 5400)
    table = pd.DataFrame(shares.round(1), columns=list("abcd"))
    assert search(table[:400]).description == "100 - a - b - c"
    law = node_of(table[:400]).given(table)
    assert (law.logpdf(table.d) == 0).all()
    assert (law.logpdf(table.d + 0.4) < np.log(1e-6)).all()


def test_parents_rounded_far_more_coarsely_leave_a_density():
    assert search(parents().assign(y=lambda t: (t.a + t.c).round(2)).round({"a": 0})) is None


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_typing_errors_are_counted_in_a_warning(n_jobs):
    table = parents()[["a", "b"]].assign(y=lambda t: t.a + t.b)
    table.loc[:4, "y"] *= 10
    table.loc[5:9, "a"] *= 1000
    with pytest.warns(kg.DataWarning, match=r"'y' is the formula a \+ b, except in 10 of 600"):
        model = kg.fit(table, estimator={"a": QUICK, "b": QUICK}, n_jobs=n_jobs)
    assert model.summary().loc["y", ["type", "settings"]].tolist() == ["formula", "a + b"]


def test_slips_in_the_last_digit_are_not_taken_for_rounding():
    table = parents().assign(y=lambda t: t.age + t.n)
    table.loc[:5, "y"] += 1
    found = search(table)
    assert (found.description, found.broken) == ("n + age", 6)


def test_gaps_in_other_parents_cost_no_rows():
    table = parents().assign(y=lambda t: t.a - t.c)
    table.loc[3:, "b"], table.loc[:49, "a"] = np.nan, np.nan
    found = search(table)
    assert (found.description, found.rows) == ("a - c", 550)


@pytest.mark.parametrize("choice", [{"columns": {"y": kg.Continuous()}}, {"estimator": QUICK}])
def test_the_search_can_be_turned_off(choice):
    x = parents(60).a
    law = kg.fit_conditional(x, (2 * x).rename("y"), **choice).given([10.0])
    assert np.isfinite(law.logpdf(20.001))


def test_draws_keep_the_support_and_the_dtype():
    table = parents()[["age", "n"]].assign(y=lambda t: (100 - t.age - t.n).abs().astype("int16"))
    model = kg.fit(table, estimator={"age": QUICK, "n": QUICK})
    with pytest.warns(kg.ExtrapolationWarning):
        draws = model.sample(20, do={"age": 105}, rng=0)
    assert draws.y.dtype == "int16"
    assert (draws.y == 0).all()


@pytest.mark.parametrize("scale", [1, 0.37])
def test_a_key_never_seen_gets_a_distribution(scale):
    months = np.tile(np.delete(np.arange(1, 31), 14), 10)
    values = np.round(200 + 80 * np.sin(np.arange(31) / 5) + 3 * noise(range(31))) * scale
    law = node_of(pd.DataFrame({"month": months, "y": values[months]})).given([3, 15, 20])
    scores, draws = law.logpdf(values[[3, 15, 20]]), law.sample(200, rng=0)
    assert scores[0] == scores[2] == 0
    assert -6 < scores[1] < 0
    assert (draws[:, [0, 2]] == values[[3, 20]]).all()
    assert 0 < np.ptp(np.percentile(draws[:, 1], [25, 75])) < 10 * scale
    np.testing.assert_allclose(law.mean(), values[[3, 15, 20]], atol=10 * scale)


def test_the_chance_of_a_tabled_value_at_a_new_key_is_free_of_units():
    months = np.tile(np.arange(1, 31), 10)
    scores = []
    for unit in (1.0, 1e-3):
        table = pd.DataFrame({"month": months, "y": (months * 7 % 31 + 0.5) * unit})
        scores.append(node_of(table).given([31]).logpdf(table.y[1])[0])
    assert scores[0] == pytest.approx(scores[1], abs=0.01)
    assert -6 < scores[0] < -2


def test_intervals_say_which_band_holds_a_cut():
    law = node_of(parents().assign(y=lambda t: pd.cut(t.c, [0, 40, 65, 90]))[["c", "y"]])
    assert law.given([40.0]).sample(rng=0)[0] == pd.Interval(0, 40)


def test_a_refit_keeps_the_relation():
    table = parents().assign(y=lambda t: t.a * t.b)
    rng, schema = np.random.default_rng(0), infer_schema(table)
    rows = Rows.of(Sample.of(schema.encode(table), rng))
    node = NodeTask.of(schema, build_dag("full", schema.names), 8).tune_and_fit(rows, None, rng)
    assert node.again(Rows.of(rows.held[:10])).factor.law is node.factor.law


def test_a_dask_frame_is_confirmed_on_all_rows(monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr(constants, "TUNING_ROWS", lambda _: 200)
    table = parents(5000)[["a"]].assign(y=lambda t: 2 * t.a)
    table.loc[::500, "y"] += 1
    with pytest.warns(kg.DataWarning, match="except in 10 of 5,000 rows"):
        kg.fit(dd.from_pandas(table, npartitions=3), estimator={"a": QUICK})
