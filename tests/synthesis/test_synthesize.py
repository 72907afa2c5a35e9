"""Synthetic rows look as the source recorded its own."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kcef_graph as kg

ROWS = 500


@pytest.fixture(scope="module")
def source():
    rng = np.random.default_rng(0)
    age, wage = rng.integers(18, 80, ROWS), rng.lognormal(3, 0.5, ROWS)
    start = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(rng.integers(0, 2000, ROWS), "D")
    weight, height = rng.normal(75, 10, ROWS).round(1), rng.normal(1.7, 0.1, ROWS).round(2)
    return pd.DataFrame(
        {
            "code": [f"P{k:04}" for k in range(ROWS)],
            "patient_id": rng.permutation(ROWS) + 1000,
            "age": age.astype("int16"),
            "wage": np.where(rng.random(ROWS) < 0.5, wage.round(-1), wage.round(2)),
            "start": start,
            "end": start + pd.to_timedelta(rng.geometric(0.25, ROWS) - 1, "D"),
            "weight": weight,
            "height": height,
            "bmi": (weight / height**2).round(1),
            "score": np.where(rng.random(ROWS) < 0.7 * (age > 60), np.nan, rng.normal(size=ROWS)),
            "dose": (rng.gamma(9, size=ROWS) * 4).round().astype("float32") / 20,
            "ward": pd.Categorical(rng.choice(["b", "a"], ROWS), ["b", "a", "unused"]),
            "remark": [f"was seen by the doctor on visit {k}" for k in range(ROWS)],
            "nothing": np.nan,
        }
    )


@pytest.fixture(scope="module")
def rows(source):
    with pytest.warns(kg.DataWarning, match=r"Left out of the model: 'remark' \(free text\)\."):
        return kg.synthesize(source, 3000)


def test_columns_keep_their_order_and_dtypes(source, rows):
    assert len(rows) == 3000
    assert rows.dtypes.to_dict() == source.drop(columns="remark").dtypes.to_dict()
    assert list(rows) == [name for name in source if name != "remark"]
    assert rows["nothing"].isna().all()


def test_values_keep_their_range_rounding_and_heaps(source, rows):
    for name in ["age", "wage", "start", "end", "weight", "bmi", "score", "dose"]:
        assert rows[name].dropna().between(source[name].min(), source[name].max()).all()
    for name, decimals in {"wage": 2, "weight": 1, "height": 2}.items():
        assert rows[name].equals(rows[name].round(decimals))
    assert rows["dose"].equals((rows["dose"] * 20).round() / 20)
    heaped = [(table["wage"] % 10 == 0).mean() for table in (rows, source)]
    assert heaped[0] == pytest.approx(heaped[1], abs=0.03)


def test_a_value_of_one_row_is_not_copied(source, rows):
    assert rows["score"].dropna().isin(source["score"]).mean() < 0.02


def test_relations_and_orderings_hold(source, rows):
    assert (rows["bmi"] - rows["weight"] / rows["height"] ** 2).abs().max() <= 0.0501
    stays, real = ((table["end"] - table["start"]).dt.days for table in (rows, source))
    assert stays.min() == 0
    assert stays.mean() == pytest.approx(real.mean(), rel=0.1)
    assert (stays == 0).mean() == pytest.approx((real == 0).mean(), abs=0.04)
    assert stays.max() < real.max()
    assert not rows["end"].isin(source["end"].drop_duplicates(keep=False)).any()


def test_a_gap_between_dates_keeps_its_causes_and_placeholders():
    rng = np.random.default_rng(0)
    severe = rng.random(300) < 0.5
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 2000, 300), "D")
    end = start + pd.to_timedelta(rng.poisson(1 + 6 * severe), "D")
    table = pd.DataFrame({"severe": severe, "start": start.date, "end": end.strftime("%Y-%m-%d")})
    table.loc[:29, "end"] = "9999-12-31"
    rows = kg.synthesize(table, 2000)
    is_open = rows["end"] == "9999-12-31"
    assert is_open.mean() == pytest.approx(0.1, abs=0.04)
    rows = rows[~is_open]
    stays = (pd.to_datetime(rows["end"]) - pd.to_datetime(rows["start"])).dt.days
    assert stays.groupby(rows["severe"]).mean().tolist() == pytest.approx([1, 7], abs=0.7)


def test_labels_keep_their_shares(source, rows):
    assert (rows["ward"] == "a").mean() == pytest.approx((source["ward"] == "a").mean(), abs=0.005)


def test_blanks_depend_on_other_columns(rows):
    blank = rows["score"].isna()
    assert blank[rows["age"] > 66].mean() == pytest.approx(0.7, abs=0.12)
    assert blank[rows["age"] < 54].mean() < 0.04


def test_identifiers_are_fresh(source, rows):
    for name in ("code", "patient_id"):
        assert rows[name].is_unique
        assert not rows[name].isin(source[name]).any()
    assert rows["code"].str.fullmatch(r"P\d{4}").all()


@pytest.fixture(scope="module")
def small():
    rng = np.random.default_rng(1)
    x = rng.normal(size=200)
    return pd.DataFrame({"x": x.round(2), "y": (x + rng.normal(size=200)).round(1)})


def test_where_keeps_only_its_rows(small):
    rows = kg.synthesize(small, where=lambda t: (t["x"] > 1) & (t["y"] < t["x"]))
    assert len(rows) == 200
    assert ((rows["x"] > 1) & (rows["y"] < rows["x"])).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"where": lambda t: t["x"] > 99}, kg.DataError, "Only 0 of 10,.* met the condition"),
        ({"where": lambda t: t["x"]}, kg.DataError, "True or False"),
        ({"where": "x > 1"}, TypeError, "function of a frame"),
        ({"seed": 1}, TypeError, "'seed'"),
        ({"n": -1}, ValueError, "n must be"),
    ],
)
def test_bad_requests(small, options, error, message):
    with pytest.raises(error, match=message):
        kg.synthesize(small, **options)


def test_the_seed_alone_decides_the_rows(small):
    first = kg.synthesize(small, 12_000, rng=3)
    assert first.equals(kg.synthesize(small, 12_000, rng=3, n_jobs=2))
    assert not first.equals(kg.synthesize(small, 12_000, rng=4))
    assert kg.synthesize(small, 0).dtypes.equals(small.dtypes)


def test_weights_groups_and_codes(small):
    table = small.assign(w=np.where(small["x"] > 0, 3.0, 1.0), unit=np.arange(200) // 2)
    table.loc[::5, "y"] = -999
    rows = kg.synthesize(table, 2000, weights="w", groups="unit", na_values={"y": -999})
    assert list(rows) == ["x", "y", "unit"]
    share = np.average(small["x"] > 0, weights=table["w"])
    assert (rows["x"] > 0).mean() == pytest.approx(share, abs=0.02)
    assert rows["y"].isna().mean() == pytest.approx(0.2, abs=0.06)
    assert rows["y"].min() > -9


def test_a_stated_node_is_left_as_it_draws(small):
    rows = kg.synthesize(small, 500, [("x", "y")], nodes={"x": stats.norm(0, 0.3)})
    assert stats.kstest(rows["x"], stats.norm(0, 0.3).cdf).pvalue > 1e-4


def test_a_lookup_holds_when_its_key_comes_later():
    rng = np.random.default_rng(2)
    town = rng.integers(0, 20, 400)
    table = pd.DataFrame(
        {"tax": rng.integers(1, 7, 20)[town] * 1.5, "town": [f"t{k}" for k in town]}
    )
    assert len(kg.synthesize(table).merge(table.drop_duplicates())) == 400


def test_an_ordering_does_not_thin_the_rows_that_lack_one_of_its_cells():
    rng = np.random.default_rng(3)
    wait, life = rng.exponential([[30], [40]], (2, 600)).round(1)
    table = pd.DataFrame({"wait": np.where(wait < life, wait, np.nan), "life": life})
    rows = kg.synthesize(table, 3000)
    assert not (rows["wait"] > rows["life"]).any()
    assert rows["wait"].isna().mean() == pytest.approx(table["wait"].isna().mean(), abs=0.05)
