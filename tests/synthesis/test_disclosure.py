"""A synthetic table shows nothing that one subject alone has, and no row that breaks a rule."""

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg

pytestmark = pytest.mark.filterwarnings("ignore::kcef_graph.DataWarning")


def lone(column):
    return column[~column.duplicated(keep=False)]


@pytest.mark.parametrize("extremes", [[9876543.21], [-4e6, 2e6, 2.1e6, 9e6]])
def test_no_value_of_one_row_is_shown_and_no_extreme_one_is_approached(extremes):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "income": np.r_[extremes, rng.lognormal(10.5, 0.4, 200 - len(extremes)).round(2)],
            "pressure": rng.normal(120, 10, 200).round(1),
            "age": np.r_[rng.integers(18, 70, 199), 104],
        }
    )
    rows = kg.synthesize(table, 5000, "independent")
    for name in table:
        assert not rows[name].isin(lone(table[name])).any()
        assert rows[name].median() == pytest.approx(table[name].median(), rel=0.03)
    assert rows["income"].between(0, 200_000).all()
    assert rows["age"].max() < 70


def test_a_patient_s_visits_count_as_one_subject():
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(60), 3)
    table = pd.DataFrame(
        {
            "contact": [f"user{k}@clinic.example" for k in who],
            "ssn": rng.integers(10**8, 10**9, 60)[who],
            "illness": np.r_[["kuru"], rng.choice(["flu", "cold"], 59)][who],
            "savings": rng.lognormal(9, 0.5, 60).round(2)[who],
            "bill": rng.lognormal(5, 0.3, 180).round(2) * np.where(who == 7, 1000, 1),
        }
    )
    rows = kg.synthesize(table, 2000, "independent")
    assert list(rows) == list(table)
    for name in ("contact", "ssn", "savings"):
        assert not rows[name].isin(table[name]).any()
    assert rows["ssn"].min() == 10**9
    assert set(rows["illness"]) == {"flu", "cold"}
    assert rows["bill"].max() < 1000


def test_a_label_of_one_row_is_shown_only_if_declared():
    table = {"job": ["clerk"] * 30 + ["nurse"] * 2 + ["mayor"], "dose": [0.5, 1, 2, 1] * 8 + [37.5]}
    rows = kg.synthesize(table, 1000, "independent")
    assert set(rows["job"]) == {"clerk", "nurse"}
    assert set(rows["dose"]) == {0.5, 1, 2}
    declared = kg.synthesize(table, 1000, "independent", columns={"job": kg.Categorical()})
    assert "mayor" in set(declared["job"])


def test_no_row_of_labels_is_copied_unless_several_have_it():
    table = pd.DataFrame(np.random.default_rng(0).choice(list("abcd"), (300, 5)))
    rows = kg.synthesize(table, 3000, "independent")
    assert rows.merge(table[~table.duplicated(keep=False)]).empty
    assert not rows.merge(table[table.duplicated()]).empty


def test_a_designed_experiment_and_a_daily_series_are_not_emptied():
    design = pd.MultiIndex.from_product([list("abc")] * 3).to_frame(index=False)
    assert len(kg.synthesize(design, 500, "independent").drop_duplicates()) == 27
    days = pd.DataFrame({"day": pd.bdate_range("2024-01-01", periods=100)})
    made = kg.synthesize(days, 2000)["day"]
    assert made.isin(days["day"]).all()
    assert made.nunique() > 90


def test_pairs_of_labels_that_never_occur_are_never_drawn():
    rng = np.random.default_rng(0)
    sex = rng.choice(["f", "m"], 400)
    shelf = rng.integers(0, 30, 400)
    table = pd.DataFrame(
        {
            "sex": sex,
            "ward": np.where((sex == "f") & (rng.random(400) < 0.1), "births", "general"),
            "shelf": shelf.astype(str) + np.full(400, "x"),
            "bin": ((shelf + rng.integers(0, 2, 400)) % 30).astype(str) + np.full(400, "y"),
        }
    )
    rows = kg.synthesize(table, 3000, "sex -> ward; shelf -> bin")
    for pair in (["sex", "ward"], ["shelf", "bin"]):
        assert len(rows.merge(table[pair].drop_duplicates())) == 3000
    assert (rows["ward"] == "births").mean() == pytest.approx(
        (table["ward"] == "births").mean(), abs=0.005
    )


def test_nothing_is_drawn_between_the_dates_and_a_placeholder():
    days = pd.date_range("2015", "2022").strftime("%Y-%m-%d")
    ends = [*np.random.default_rng(0).choice(days, 200), *["9999-12-31"] * 100]
    made = kg.synthesize({"end": ends}, 2000)["end"]
    assert made.isin([*days, "9999-12-31"]).all()
    assert (made == "9999-12-31").mean() == pytest.approx(1 / 3, abs=0.05)


def test_times_stay_in_office_hours():
    rng = np.random.default_rng(0)
    days = pd.bdate_range("2024-01-01", periods=250)[rng.integers(0, 250, 400)]
    times = days + pd.to_timedelta(rng.integers(9 * 60, 17 * 60, 400), "min")
    made = kg.synthesize({"seen": times.tz_localize("Europe/Paris")}, 3000)["seen"].dt
    assert made.day_of_week.max() == 4
    shares = made.hour.value_counts(normalize=True).sort_index()
    assert list(shares.index) == list(range(9, 17))
    assert shares.between(0.08, 0.17).all()


def test_a_short_table_keeps_the_share_of_its_outer_values():
    shares = []
    for seed in range(6):
        y = np.sort(np.random.default_rng(seed).normal(size=20))
        made = kg.synthesize({"y": y}, 500)["y"]
        shares.append(1 - made.between(y[4:6].mean(), y[-6:-4].mean()).mean())
    assert np.mean(shares) == pytest.approx(0.5, abs=0.04)
