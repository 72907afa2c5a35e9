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
