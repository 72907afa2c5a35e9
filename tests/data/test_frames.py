import numpy as np
import pandas as pd
import polars as pl
import pytest

from kcef_graph._common.errors import DataError
from kcef_graph._data.frames import as_frame


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (pl.DataFrame({"a": [1, 2], "b": ["x", "y"]}), {"a": [1, 2], "b": ["x", "y"]}),
        (pl.LazyFrame({"a": [1, 2]}), {"a": [1, 2]}),
        (pl.Series("a", [1, 2]), {"a": [1, 2]}),
        (pd.Series([1, 2], name=("a", 1)), {("a", 1): [1, 2]}),
        ({"a": pl.Series([1, 2]), 3: "xy"}, {"a": [1, 2], 3: ["xy", "xy"]}),
        ({("a", 1): 1.5, ("a", 2): np.array(2)}, {("a", 1): [1.5], ("a", 2): [2]}),
        ({"a": pd.Series([1, 2], index=[7, 7]), "b": range(2)}, {"a": [1, 2], "b": [0, 1]}),
        (np.array([[1, 2], [3, 4]]), {0: [1, 3], 1: [2, 4]}),
        (np.array([1, 2]), {0: [1, 2]}),
        ([[1, "x"], [2, "y"]], {0: [1, 2], 1: ["x", "y"]}),
        ([{"a": 1}, {"a": 2}], {"a": [1, 2]}),
        (np.array([(1, "x")], dtype=[("a", "i4"), ("b", "U1")]), {"a": [1], "b": ["x"]}),
    ],
)
def test_forms(data, expected):
    frame = as_frame(data)
    assert frame.to_dict("list") == expected
    assert not isinstance(frame.columns, pd.MultiIndex)


def test_path(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    assert as_frame(tmp_path / "t.csv").to_dict("list") == {"a": [1], "b": [2]}


def test_arrays_are_not_copied():
    array = np.zeros((3, 2))
    assert np.shares_memory(as_frame(array).to_numpy(), array)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "duplicate column names: 'a'"),
        ({"a": [1, 2], "b": [1]}, "'a' has 2, 'b' has 1"),
        ({"a": np.zeros((2, 2))}, "flat sequence"),
        ({"a": pd.Series([1], index=[0]), "b": pd.Series([1], index=[1])}, "different indexes"),
        ([[1, 2], [3]], "row 1"),
        (np.zeros((2, 2, 2)), "shape"),
        (None, "not a table"),
    ],
)
def test_bad_tables(data, message):
    with pytest.raises(DataError, match=message):
        as_frame(data)
