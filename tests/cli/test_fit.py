from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import kcef_graph as kg


def test_fit_saves_the_model_that_the_library_gives(run, data_file, cli_table):
    Path("graph.txt").write_text("dose -> mg/dL\n")
    result = run("fit", data_file, "--graph", "graph.txt", "--seed", 3, "-o", "m", "--progress")
    expected = kg.fit(cli_table, [("dose", "mg/dL")], rng=3)
    np.testing.assert_array_equal(kg.load("m").logpdf(cli_table), expected.logpdf(cli_table))
    assert [line.split()[0] for line in result.out.splitlines()] == ["node", "dose", "mg/dL"]
    assert "Fitting" in result.err
    assert result.status == 0


def test_types_can_be_set_and_columns_left_out(run, data_file):
    declared = ("--column", "dose=continuous,lower=-9,upper=9")
    ignored = ("--ignore", "mg/dL", "--ignore", "größe")
    assert run("fit", data_file, *declared, *ignored, "-o", "m").err == ""
    assert kg.load("m").summary()[["lower", "upper"]].to_dict("index") == {
        "dose": {"lower": -9, "upper": 9}
    }


def test_a_learned_graph_finds_the_dependence(run, data_file):
    assert run("fit", data_file, "--graph", "learn", "--ignore", "größe", "-o", "m").status == 0
    assert kg.load("m").graph.to_undirected().has_edge("dose", "mg/dL")


@pytest.mark.filterwarnings("default::kcef_graph.DataWarning")
def test_a_warning_is_one_line_in_the_shell_s_terms(run):
    table = pd.DataFrame({"when": pd.date_range("2020", periods=30), "a": list("xyz") * 10})
    table.to_csv("t.csv", index=False)
    result = run("fit", "t.csv", "-o", "m")
    assert result.status == 0
    [line] = result.err.splitlines()
    assert line.startswith("Warning: Left out of the model: 'when'")
    assert "--column" in line


@pytest.mark.parametrize(
    ("arguments", "message", "status"),
    [
        (["--graph", "ful"], "neither a file nor one of full", 1),
        (["--graph", "cycle.txt"], "cycle", 1),
        (["--column", "dos=integer"], "Did you mean 'dose'", 1),
        (["--column", "größe=continuous"], "pass --column NAME=categorical", 1),
        (["--ignore", "weight"], "no column 'weight'", 1),
        (["--jobs", "0"], "-1 for one per core", 2),
        (["--seed", "-1"], "--seed", 2),
        (["-o", "nowhere/m"], "'nowhere' does not exist", 2),
        (["-o", "."], "is a directory", 2),
        (["--graph", "cycle.txt", "-o", "cycle.txt"], "would replace the input", 2),
    ],
)
def test_mistakes_leave_no_model(run, data_file, arguments, message, status):
    Path("cycle.txt").write_text("dose -> mg/dL -> dose")
    run("fit", data_file, "-o", "m", *arguments).assert_error(message, status)
    assert [path.name for path in Path().iterdir()] == ["cycle.txt"]


@pytest.mark.parametrize("cell", ["about 3", "#DIV/0!", "inf"])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_bad_cell_is_cited_by_its_row_in_the_file(run, cli_table, cell, suffix):
    rows = [["Trial 2", None], [None, None], ["a", "b"], *cli_table.to_numpy()[:, :2].tolist()]
    rows[9][0] = cell
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("t.xlsx")
    pd.DataFrame(rows).to_csv("t.csv", header=False, index=False)
    run("fit", "t" + suffix, "-o", "m").assert_error("in row 10.")


def test_whole_numbers_with_a_point_give_the_same_densities(run):
    counts = pd.DataFrame({"n": np.random.default_rng(0).poisson(6, 40)})
    for dtype in ("int", "float"):
        counts.astype(dtype).to_csv("t.csv", index=False)
        assert run("fit", "t.csv", "-o", dtype).status == 0
    np.testing.assert_array_equal(kg.load("int").logpdf(counts), kg.load("float").logpdf(counts))


def test_an_absent_table_is_named(run):
    run("fit", "absent.csv", "-o", "m").assert_error("absent.csv: No such file")


def test_weights_groups_and_codes_reach_the_fit(run):
    rng = np.random.default_rng(0)
    x, unit = rng.normal(size=60).round(3), np.arange(60) // 3
    table = pd.DataFrame({"x": x, "y": (x + rng.normal(size=60)).round(3), "w": 1 + (x > 0)})
    table.loc[:2, "y"], table.loc[3, "x"], table["unit"] = [-999, 99, -999], -999, unit
    table.assign(note=1).to_csv("t.csv", index=False)
    flags = ["--weights", "w", "--groups", "unit", "--na", "-999", "--na", "y=99"]
    assert run("fit", "t.csv", *flags, "--ignore", "note", "--ignore", "w", "-o", "m").status == 0
    expected = kg.fit(table, weights="w", groups="unit", na_values={"x": -999, "y": [-999, 99]})
    assert kg.load("m").columns == ("x", "y")
    np.testing.assert_allclose(kg.load("m").logpdf(table), expected.logpdf(table))
    assert (
        "--groups: There is no column 'uni'" in run("fit", "t.csv", "--groups=uni", "-o", "m").err
    )
    assert "--na z=9: Nothing is named 'z'" in run("fit", "t.csv", "--na=z=9", "-o", "m").err


def test_an_effect_reads_codes_as_blanks(run, monkeypatch):
    def spy(table, *study, **options):
        tables.append(table)
        raise kg.DataError("Seen.")

    tables = []
    monkeypatch.setattr(kg, "effect", spy)
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"t": rng.integers(2, size=80), "y": rng.normal(size=80).round(3)})
    table.mask(table > 1.5, 999).to_csv("coded.csv", index=False)
    study = ["--graph", "full", "--treatment", "t", "--outcome", "y"]
    run("effect", "coded.csv", *study, "--na", "999").assert_error("Seen.")
    pd.testing.assert_frame_equal(tables[0].reset_index(drop=True), table.mask(table > 1.5))


def test_counts_stand_for_rows(run):
    Path("t.csv").write_text("dept,admit,n\nA,yes,900\nA,no,100\nB,yes,200\nB,no,800\n")
    assert run("fit", "t.csv", "--counts", "n", "-o", "m.kcef").status == 0
    chance = kg.load("m.kcef").probability({"admit": "yes"}, given={"dept": "B"})
    assert float(chance) == pytest.approx(0.2, abs=0.02)
