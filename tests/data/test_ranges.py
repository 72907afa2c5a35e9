"""Which cells are ranges, and what events, entries and exposures say of a cell."""

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg
from kcef_graph._data.files.tables import read_table
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.roles import Roles

FRACTIONS = [f"{value:.2f}" for value in np.linspace(0.7, 9, 30)]
WHOLE = [str(value) for value in range(20, 50)]
INF = np.inf


def read(table, kinds=None, **roles):
    """The first column, and its notes."""
    frame = pd.DataFrame(table)
    schema = infer_schema(frame, None, kinds, Roles(**roles))
    return schema.columns[0], schema.read(frame)[1].get(0)


@pytest.mark.parametrize(
    ("others", "cell", "ends"),
    [
        (FRACTIONS, "<0.6", (-INF, 0.6)),
        (FRACTIONS, " ≥ 1e2", (100, INF)),
        (FRACTIONS, "(1.5, 3]", (1.5, 3)),
        (FRACTIONS, kg.Between(None, 2), (-INF, 2)),
        (WHOLE, "90+", (90, INF)),
        (WHOLE, ">90", (91, INF)),
        (WHOLE, "<18", (-INF, 17)),
        (WHOLE, "<=18", (-INF, 18)),
        (WHOLE, pd.Interval(3, 7), (4, 7)),
        (WHOLE, pd.Interval(3, 7, "left"), (3, 6)),
    ],
)
def test_the_ends_of_a_cell(others, cell, ends):
    column, notes = read({"y": [cell, *others, "NA"]})
    assert column.describe() == ("integer" if others is WHOLE else "continuous")
    np.testing.assert_allclose(notes[[0, -1], :2], [ends, (-INF, INF)], rtol=1e-15)


@pytest.mark.parametrize(
    "labels",
    [
        ["<20", "20-29", "30-39", "40+"],
        ["0", "1", "2", "3+"],
        ["<50", ">=50"],
        ["13+", "18+", "21+"],
        ["(0, 10]", "(10, 20]", "(20, 40]"],
        list(pd.interval_range(0, 20)),
        pd.cut(range(4), 3).tolist(),
    ],
)
def test_bands_stay_labels(labels):
    assert read({"y": labels * 10})[0].describe() == "categorical"


def test_a_declared_number_takes_bands_as_ranges():
    _, notes = read({"y": ["0", "1", "2", "3+"] * 10}, {"y": kg.Integer(lower=0)})
    assert notes[3, :2].tolist() == [3, INF]


def test_limits_in_a_file_are_written_as_its_numbers_are(tmp_path):
    cells = ["<0,6 mg"] * 9 + [cell.replace(".", ",") + " mg" for cell in FRACTIONS]
    (tmp_path / "a.csv").write_text("\n".join(["y;x", *(f"{cell};{cell[0]}" for cell in cells)]))
    with pytest.warns(kg.DataWarning, match="without their unit"):
        table = read_table(tmp_path / "a.csv")[["y"]]
    np.testing.assert_allclose(read(table)[1][[0, 9], 1], [0.6, 0.7])


def test_the_end_of_a_study_is_no_atom_and_no_bound():
    times = np.r_[np.linspace(0.1, 4.9, 40), [5.0] * 30]
    column, notes = read({"y": times, "died": times < 5}, events={"y": "died"})
    assert column.kind == kg.Continuous(lower=0)
    assert column.observation.seen_to == 5
    assert notes[-1, 0] > 5
    assert notes[-1, 1] == INF


def test_the_follow_up_of_one_row_is_rounded():
    times = np.r_[np.linspace(10, 900, 40), 1234.567]
    assert read({"y": times, "e": times < 800}, events={"y": "e"})[0].observation.seen_to == 1250


@pytest.mark.parametrize(
    ("codes", "events"),
    [
        ((0, 1), "e"),
        (("FALSE", "true"), "e"),
        ((1, 2), ("e", 2)),
        (("none", "b"), ("e", ["a", "b"])),
    ],
)
def test_codes_of_an_event(codes, events):
    _, notes = read({"y": np.arange(20) * 3, "e": codes * 10}, events={"y": events})
    assert notes[:2, :2].tolist() == [[1, INF], [3, 3]]


TIMES = np.arange(1, 21) * 1.5
ROW_3 = np.arange(20) == 3


@pytest.mark.parametrize(
    ("table", "roles", "message"),
    [
        ({"y": TIMES, "e": [1, 2] * 10}, {"events": {"y": "e"}}, r"2 in row 1.*'y': \('e', code\)"),
        ({"y": TIMES, "e": ["no", "yes"] * 10}, {"events": {"y": "e"}}, "neither true nor false"),
        ({"y": TIMES, "e": np.where(ROW_3, np.nan, 1)}, {"events": {"y": "e"}}, "'e' must.*row 3"),
        ({"y": TIMES, "e": 0}, {"events": {"y": "e"}}, "'y' has no exact value.*row 0.*'e'"),
        ({"y": TIMES}, {"events": {"y": "dead"}}, "names 'dead', which the table lacks"),
        ({"y": [kg.Between(0, t) for t in TIMES]}, {}, "'y' has no exact value.*row 0"),
        ({"y": ["1.5", "(5, 3]", *FRACTIONS]}, {}, r"'y' has the range '\(5, 3\]' in row 1"),
        ({"y": ["<LOD", *FRACTIONS]}, {}, "'<LOD' in row 0.*write the limit"),
        ({"y": TIMES, "in": 9 * ROW_3}, {"entry": {"y": "in"}}, "'in'.*after 'y'.*9 in row 3"),
        ({"y": 1 + ROW_3, "t": 1 - ROW_3}, {"exposure": {"y": "t"}}, "'t'.*0 only.*row 3"),
        ({"y": 1 + ROW_3, "t": 1 - 2 * ROW_3}, {"exposure": {"y": "t"}}, "negative.*row 3"),
        ({"y": 1 + ROW_3 / 2, "t": 1}, {"exposure": {"y": "t"}}, "counts.*1.5 in row 3"),
    ],
)
def test_faults_are_named(table, roles, message):
    with pytest.raises(kg.DataError, match=message):
        kg.fit(table, **roles)


def test_a_companion_is_no_node():
    with pytest.raises(kg.GraphError, match="'e' gives"):
        kg.fit({"y": TIMES, "e": [0, 1] * 10}, "e -> y", events={"y": "e"})
    with pytest.raises(TypeError, match="must map"):
        kg.fit({"y": TIMES, "e": [0, 1] * 10}, events="e")
