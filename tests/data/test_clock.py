"""Dates, times and durations as nodes."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from matplotlib.figure import Figure

import kcef_graph as kg
from kcef_graph import plots
from kcef_graph._data.infer import infer_schema

DAYS = pd.Series(pd.date_range("2024-03-10", periods=40))
QUARTERS = pd.Series(pd.date_range("2024-10-27", periods=40, freq="15min", tz="Europe/Paris"))
HOUR = dt.timedelta(hours=1)
FORMS = {
    "days": (DAYS, "1 day"),
    "seconds as the unit": (DAYS.astype("datetime64[s]"), "1 day"),
    "days across a change of clocks": (DAYS.dt.tz_localize("Europe/Paris"), "1 day"),
    "a repeated hour": (QUARTERS, "15 minutes"),
    "a fixed offset": (QUARTERS.dt.tz_convert(dt.timezone(dt.timedelta(hours=-3))), "15 minutes"),
    "dateutil's zone": (QUARTERS.dt.tz_convert("dateutil/Asia/Tokyo"), "15 minutes"),
    "a named offset": (QUARTERS.dt.tz_convert(dt.timezone(HOUR, "CET")), "15 minutes"),
    "dateutil's offset": (QUARTERS.dt.tz_convert(tz.tzoffset(None, HOUR)), "15 minutes"),
    "text with an offset": (QUARTERS.dt.tz_convert(dt.timezone(-HOUR)).astype(str), "15 minutes"),
    "text in UTC": (DAYS.dt.strftime("%Y-%m-%dT%H:%M:%SZ"), "1 day"),
    "old text": (pd.Series([f"{year:04}-03-02" for year in range(800, 1700, 30)]), "1 day"),
    "old days first": (pd.Series([f"{day}/03/1600" for day in range(10, 30)]), "1 day"),
    "no end yet": (pd.Series([*DAYS.astype(str), *["9999-12-31"] * 9]), "1 day"),
    "whole numbers": (DAYS.dt.strftime("%Y%m%d").astype(int), "1 day"),
    "no date": (pd.Series([*DAYS.dt.strftime("%Y%m%d").astype(int), 0, 0]), "1 day"),
    "digits": (DAYS.dt.strftime("%Y%m%d"), "1 day"),
    "numbers of minutes": (QUARTERS.dt.strftime("%Y%m%d%H%M").astype(int), "15 minutes"),
    "weeks": (pd.Series(pd.date_range("2024", periods=20, freq="W")), "7 days"),
    "months": (pd.Series(pd.date_range("2024", periods=20, freq="MS")), "1 month"),
    "periods": (pd.Series(pd.period_range("2024", periods=20, freq="Q")), "3 months"),
    "dates": (DAYS.dt.date, "1 day"),
    "old dates": (pd.Series([dt.date(1500, 1, k) for k in range(1, 20)]), "1 day"),
    "times of day": (pd.Series([dt.time(9, k) for k in range(0, 60, 5)]), "5 minutes"),
    "durations": (pd.Series(pd.to_timedelta(range(30), "h")), "1 hour"),
    "ISO text": (DAYS.astype(str), "1 day"),
    "day first": (DAYS.dt.strftime("%d/%m/%Y"), "1 day"),
    "month first": (DAYS.dt.strftime("%m/%d/%y"), "1 day"),
    "clock text": (QUARTERS.dt.strftime("%H:%M"), "15 minutes"),
    "Arrow": (DAYS.astype("timestamp[ms][pyarrow]"), "1 day"),
    "Arrow dates": (DAYS.dt.date.astype("date32[pyarrow]"), "1 day"),
}


def column_of(series):
    return infer_schema(pd.DataFrame({"t": series}), ["t"])["t"]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_comes_back_with_its_resolution(form):
    series, resolution = FORMS[form]
    series = series.mask(series.index == 3)
    column = column_of(series)
    back = column.decode(column.encode(series, strict=True))
    assert column.clock.resolution == resolution
    assert back.isna().tolist() == series.isna().tolist()
    # pandas 2 cannot print the zones of dateutil 4.
    shown = series.dt.tz_convert("Asia/Tokyo") if form == "dateutil's zone" else series
    assert back.dropna().astype(str).tolist() == shown.dropna().astype(str).tolist()
    assert back.dtype == series.dtype or "dateutil" in form
    assert column.decode([-1e30, 1e30]).notna().all()


def test_a_moment_has_one_code_in_any_zone_or_spelling():
    column = column_of(QUARTERS)
    for same in (QUARTERS.dt.tz_convert("Asia/Tokyo"), QUARTERS.astype(str)):
        assert (column.encode(same) - column.encode(QUARTERS[0])).tolist() == list(range(40))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"0{k}/02/2024" for k in range(1, 9)], "could be"),
        ([*DAYS.astype(str), "soon"], "'soon' in row 40"),
        (range(20), "should hold dates"),
    ],
)
def test_cells_that_are_no_clear_times_are_refused(cells, message):
    with pytest.raises(kg.DataError, match=message):
        kg.fit({"t": list(cells)}, columns={"t": kg.Time()})


@pytest.mark.filterwarnings("ignore:.*two-digit years")
@pytest.mark.parametrize(("first", "last"), [(-80, -30), (-95, -1), (-10, 25), (1, 5)])
def test_two_digit_years_get_their_century(first, last, tmp_path):
    years = dt.date.today().year + np.arange(first, last + 1)
    texts = [f"25/03/{year % 100:02}" for year in years]
    kg.fit({"t": texts * 2}, columns={"t": kg.Time()}).save(tmp_path / "m.kcef")
    law = kg.load(tmp_path / "m.kcef")["t"].given()
    in_full = np.array([f"{year}-03-25" for year in years])
    np.testing.assert_array_equal(law.cdf(np.array(texts)[:, None]), law.cdf(in_full[:, None]))


def test_dates_kept_as_numbers_are_drawn_as_dates():
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(np.arange(0, 1400, 7), "D")
    days += pd.to_timedelta(np.random.default_rng(0).integers(0, 7, 200), "D")
    model = kg.fit({"seen": days.strftime("%Y%m%d").astype(int)})
    drawn = model.sample(1000, rng=0)["seen"]
    assert drawn.dtype == np.int64
    assert pd.to_datetime(drawn.astype(str), format="%Y%m%d", errors="coerce").notna().all()
    year = model.probability({"seen": kg.Between(20200000, 20209999)})
    assert float(year) == pytest.approx(366 / 1400, abs=0.04)


def test_the_origin_is_not_the_earliest_row():
    early = pd.concat([DAYS, pd.Series([pd.Timestamp("1921-05-17")])])
    assert column_of(early).clock.origin == column_of(DAYS).clock.origin
    assert column_of(DAYS).decode(0)[0].to_julian_date() % 10 == 7.5  # as is that of 1970


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    days = rng.integers(0, 366, 200)
    day = pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"day": day.normalize(), "y": days / 100 + rng.normal(0, 0.2, 200)})


@pytest.fixture(scope="module")
def model(table):
    return kg.fit(table, [("day", "y")])


def test_a_keyword_graph_needs_the_declaration(table):
    with pytest.warns(kg.DataWarning, match=r"'day' \(dates or times\).*kg.Time"):
        assert kg.fit(table).columns == ("y",)
    assert kg.fit(table, columns={"day": kg.Time()}).summary().loc["day", "type"] == "time"


def test_questions_take_and_give_times(model, table):
    assert model.sample(5, rng=0)["day"].dtype == table["day"].dtype
    assert model.sample(300, do={"day": "2024-04-10"}, rng=0)["y"].mean() == pytest.approx(
        1, abs=0.1
    )
    early = {"day": kg.Between(None, "2024-04-01")}
    assert float(model.probability(early)) == pytest.approx(0.25, abs=0.07)
    law = model.marginal("day", given={"y": 2.0})
    for centre in (law.median()[0], law.mean()[0]):
        assert abs(centre.day_of_year - 200) < 12
    assert law.cdf(law.ppf(0.3)) == pytest.approx(0.3, abs=0.03)
    filled = model.impute(table.assign(day=table["day"].mask(table.index < 20)), rng=0)
    assert (filled["day"] - table["day"]).abs().max() < pd.Timedelta(days=90)


def test_files_and_refits_keep_the_dates(model, table, tmp_path):
    model.save(tmp_path / "m.kcef")
    assert (kg.load(tmp_path / "m.kcef").logpdf(table) == model.logpdf(table)).all()
    later = table[table["day"] > "2024-03-01"]
    for nodes in (["y"], ["day"]):
        law = model.refit(later, nodes)["y"].given({"day": ["2024-07-19"]})
        assert law.mean() == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("graph", [[("day", "y")], [("y", "day")]])
def test_plots_label_dates(table, graph):
    ax = Figure().subplots()
    plots.conditional(kg.fit(table, graph)[graph[0][1]], data=table, ax=ax)
    labels = ax.get_xticklabels() + ax.get_yticklabels()
    assert any(label.get_text().startswith("2024-") for label in labels)
