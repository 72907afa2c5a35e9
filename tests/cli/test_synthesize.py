import numpy as np
import pandas as pd

from kcef_graph._cli import main


def test_a_file_gives_a_file_like_it(tmp_path):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, 100), "D")
    score = np.where(rng.random(100) < 0.2, -99, rng.integers(0, 50, 100))
    table = pd.DataFrame({"id": range(1, 101), "day": days.strftime("%d/%m/%Y"), "score": score})
    table.to_csv(tmp_path / "in.csv", index=False)
    arguments = [str(tmp_path / "in.csv"), "-n", "300", "--na", "-99"]
    assert not main(["synthesize", *arguments, "-o", str(tmp_path / "out.csv")])
    rows = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert rows["id"].tolist() == [str(k) for k in range(1, 301)]
    assert pd.to_datetime(rows["day"], format="%d/%m/%Y").between(days.min(), days.max()).all()
    assert rows["score"].dropna().str.fullmatch(r"\d+").all()
    assert 0.1 < rows["score"].isna().mean() < 0.35


def test_dates_pass_through_fit_sample_and_report(run):
    rng = np.random.default_rng(0)
    days = rng.integers(0, 300, 60)
    table = pd.DataFrame({"day": np.datetime64("2024-01-01") + days.astype("m8[D]")})
    table.assign(y=rng.normal(days, 30)).to_csv("in.csv", index=False)
    assert "--column NAME=time" in run("fit", "in.csv", "-o", "m.kcef").err
    assert run("fit", "in.csv", "--column", "day=time", "-o", "m.kcef").status == 0
    rows = run("sample", "m.kcef", "-n", 20, "--given", "day=2024-03-01..2024-03-31").table
    assert rows["day"].str.startswith("2024-03").all()
    assert run("report", "m.kcef", "in.csv", "-o", "report.html").status == 0
