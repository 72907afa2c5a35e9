from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import kcef_graph as kg
from kcef_graph._data.files.tables import read_table
from kcef_graph._sampling.export import arviz

EXACT = ("--sampler", "inverse-cdf", "--seed", 1)


@pytest.mark.parametrize("name", ["draws.csv", "draws.tsv", "draws.parquet"])
def test_files_hold_the_library_s_draws(run, model_file, name):
    assert run("sample", model_file, "-n", 20, "--seed", 1, "-o", name) == (0, "", "")
    expected = kg.load(model_file).sample(20, rng=1)
    pd.testing.assert_frame_equal(read_table(name), expected, check_exact=True, check_dtype=False)


def test_a_label_is_not_written_as_a_formula(run, model_file):
    draws = run("sample", model_file, "-n", 50, "-o", "-", *EXACT).table
    assert set(draws["größe"]) == {"'=1+1", "klein", "大"}


def test_interventions(run, model_file):
    def draws(*options):
        return run("sample", model_file, "-n", 200, *EXACT, *options).table

    fixed = draws("--do", "dose=1", "--do", "größe==1+1")
    assert (set(fixed["dose"]), set(fixed["größe"])) == ({1}, {"'=1+1"})
    assert fixed["mg/dL"].median() == pytest.approx(2, abs=0.3)
    np.testing.assert_allclose(draws("--do", "dose*=0.5")["dose"], draws()["dose"] / 2)


def test_evidence_on_a_child_moves_its_parent(run, model_file):
    draws = run("sample", model_file, "-n", 100, *EXACT, "--given", "mg/dL=1.5..2.5").table
    assert draws["mg/dL"].between(1.5, 2.5).all()
    assert draws["dose"].mean() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("arguments", "message", "status"),
    [
        (["--given", "dose=2..1"], "impossible", 1),
        (["--do", "größe=riesig"], "takes the levels", 1),
        (["-o", "draws.txt"], ".csv, .tsv, .parquet, .nc", 2),
        (["-n", "0", "-o", "draws.nc"], "positive -n", 2),
        (["-n", "-1"], "--rows", 2),
    ],
)
def test_sampling_mistakes(run, model_file, arguments, message, status):
    run("sample", model_file, *arguments).assert_error(message, status)


def test_a_table_is_not_a_model(run, model_file, data_file):
    run("score", data_file, model_file).assert_error("data.csv: This is not a kcef-graph model")


def test_netcdf_shares_the_rows_among_chains(run, model_file):
    assert run("sample", model_file, "-n", 59, "--chains", 3, *EXACT, "-o", "d.nc").status == 0
    with xr.open_dataset("d.nc", group="posterior", engine="h5netcdf") as posterior:
        assert dict(posterior.sizes) == {"chain": 3, "draw": 20}


def test_scores_are_the_library_s(run, model_file, data_file, cli_table):
    expected = kg.load(model_file).logpdf(cli_table, by_node=True)
    result = run("score", model_file, data_file)
    np.testing.assert_allclose(result.table["logpdf"], expected.sum(axis=1))
    assert result.err == f"Mean log-density of 60 rows: {expected.sum(axis=1).mean():.4f}\n"
    assert run("score", model_file, data_file, "--by-node", "-o", "terms.csv").out == ""
    by_node = read_table("terms.csv")
    pd.testing.assert_frame_equal(by_node, expected, check_exact=True, check_column_type=False)


@pytest.mark.filterwarnings("default::kcef_graph.DataWarning")
def test_an_unseen_level_is_very_unlikely_and_is_named(run, model_file, cli_table):
    cli_table.head(2).assign(größe=["klein", "riesig"]).to_csv("new.csv", index=False)
    result = run("score", model_file, "new.csv")
    assert -np.inf < result.table["logpdf"][1] < result.table["logpdf"][0] - 10
    assert "Warning: Column 'größe'" in result.err


def test_report_writes_a_page(run, cli_table, data_file):
    kg.fit(cli_table[["größe"]]).save("m.kcef")
    assert run("report", "m.kcef", data_file, "-o", "r.html") == (0, "", "Wrote r.html.\n")
    assert "60 rows of data.csv" in Path("r.html").read_text(encoding="utf-8")


def test_demo(run):
    result = run("demo", "--out", "new/folder")
    assert result.status == 0
    assert "Warning" not in result.err
    assert [line.split()[1] for line in result.out.strip().splitlines()[-3:]] == ["yes"] * 3
    folder = Path("new/folder")
    assert (folder / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert kg.diagnose(arviz().from_netcdf(folder / "demo.nc"))["ok"].all()
    model = kg.load(folder / "demo.kcef")
    assert model.columns == tuple(read_table(folder / "demo.csv"))
    assert [len(region) for region in model["state"].given([-1.5, 2.5]).hdr(0.8)] == [1, 2]
    narrow, wide = model["signal"].given([-1.5, 1.5]).std()
    assert wide > 2.5 * narrow


def test_impute_fills_gaps_and_keeps_the_rest(run, cli_table, model_file):
    gappy = cli_table.assign(note=None)
    gappy.loc[:19, "dose"] = None
    gappy.to_csv("gaps.csv", index=False)
    result = run("impute", model_file, "gaps.csv", "--seed", 1)
    assert result.err == "Filled 20 cells in 60 rows.\nThe model lacks 'note', whose gaps remain.\n"
    assert result.table["dose"][20:].tolist() == pytest.approx(cli_table["dose"][20:].tolist())
    assert (result.table["dose"] - cli_table["dose"])[:20].abs().mean(skipna=False) < 0.3
    assert run("impute", model_file, "gaps.csv", "--seed", 1) == result
    assert run("impute", model_file, "gaps.csv", "--seed", 1, "--effort", 64).out != result.out
    assert run("impute", model_file, "gaps.csv", "-o", "gaps.csv").status == 2


def test_impute_copies_every_cell_that_it_does_not_fill(run, model_file):
    header = "account,phone,version,country,zip,share,dose,mg/dL,größe\n"
    whole = "1234567890123456789,+442079460001,1.10,NA,02134,n/a,0.50,1.0,klein\n"
    gappy = ",+442079460002,1.1,ZA,10001,1e-3,1,{},klein\n"
    Path("in.csv").write_text(header + whole + gappy.format(""), encoding="cp1252")
    result = run("impute", model_file, "in.csv", "--encoding", "cp1252", "--seed", 0)
    drawn = result.out.split(",")[-2]
    assert result.out == header + whole + gappy.format(drawn)
    assert float(drawn) == pytest.approx(2, abs=1.5)


def test_impute_writes_no_column_that_would_be_misread(run, model_file):
    text = "n;dose;mg/dL;größe\n1.200;0,5;1,5;klein\n7;1;;klein\n"
    Path("in.csv").write_text(text, encoding="utf-8")
    assert run("impute", model_file, "in.csv", "-o", "out.csv").status == 0
    assert read_table("out.csv").iloc[0].tolist() == [1200, 0.5, 1.5, "klein"]
