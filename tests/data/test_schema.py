import dataclasses
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from kcef_graph._common.errors import DataError, DataWarning
from kcef_graph._data.frames import as_frame
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.kinds import Categorical, Continuous, Integer
from kcef_graph._data.schema import Column, Schema

pytestmark = pytest.mark.filterwarnings("error::kcef_graph.DataWarning")

COUNT = Column("n", Integer(0, 9), "int8")
SITE = Column("site", Categorical(), "object", ("a", "b"))
FLOATS = [0.1, 2.5, -3.25, 7.0, 1.5, 9.75]
WHOLE = [3, 1, 4, 1, 5, 9]


@pytest.mark.parametrize(
    "series",
    [
        *(pd.Series(FLOATS, dtype=d) for d in ("float64", "float32", "Float64", "double[pyarrow]")),
        *(pd.Series(WHOLE, dtype=d) for d in ("int64", "uint8", "float64", "int32[pyarrow]")),
        *(pd.Series([*"abab", None, "a"], dtype=d) for d in (object, "string", None)),
        pd.Series([*WHOLE, None], dtype="Int64"),
        pd.Series([True, False] * 3),
        pd.Series([True, False, None] * 2, dtype="boolean"),
        pd.Series([0, 1] * 3),
        pd.Series([0.1, 0.7] * 3, dtype="float32"),
        pd.Series([("a", 1), ("b", 2)] * 3),
        pd.Series(["a", 1, "b"] * 2),
        pd.Series(pd.Categorical(["hi", "lo", None] * 2, ["lo", "mid", "hi"], ordered=True)),
        pd.Series(pd.Categorical(WHOLE)),
        pd.Series(pd.cut(FLOATS, [-5, 0, 5, 10, 20])),
        pd.Series(pd.to_datetime(["2024-01-01", "2024-02-01"] * 3)).astype("category"),
    ],
    ids=lambda series: str(series.dtype),
)
def test_values_and_dtype_come_back(series):
    frame = series.to_frame("x")
    schema = pickle.loads(pickle.dumps(infer_schema(frame)))
    pd.testing.assert_frame_equal(schema.decode(schema.encode(frame)), frame, check_exact=True)
    json.dumps(dataclasses.asdict(schema))


def test_decoding_widens_instead_of_changing_a_value():
    assert COUNT.decode([300.0]).tolist() == [300]
    assert COUNT.decode([2.5]).tolist() == [2.5]
    assert COUNT.decode([1e30]).tolist() == [1e30]
    assert COUNT.decode([1.0, np.nan]).dtype == "Int8"
    assert Column("b", Categorical(), "bool", (False, True)).decode([1, np.nan]).dtype == "boolean"


@pytest.mark.parametrize(
    ("column", "values", "codes", "message"),
    [
        (SITE, ["b", "z", None], [1, -1, np.nan], "'site'.*'z' in row 1"),
        (COUNT, [1, -2], [1, -2], "'n' has the lower bound 0.*-2 in row 1"),
        (COUNT, pd.Series([1, 12], index=["p", "q"]), [1, 12], "upper bound 9.*row 'q'"),
        (COUNT, 2.5, [2.5], "whole numbers.*2.5"),
    ],
)
def test_impossible_values_warn_or_raise(column, values, codes, message):
    with pytest.warns(DataWarning, match=message):
        np.testing.assert_array_equal(column.encode(values), codes)
    with pytest.raises(DataError, match=message):
        column.encode(values, strict=True)


@pytest.mark.parametrize("bad", [np.inf, "many", "1_0"])
def test_words_and_infinities_always_raise(bad):
    with pytest.raises(DataError, match=r"'n'.*row 1"):
        COUNT.encode([1, bad])


def test_encoding_never_aliases_the_input():
    values = np.array([1.0, 2.0])
    assert not np.shares_memory(COUNT.encode(values), values)


def test_float32_atoms_and_bounds_survive_rounding():
    column = Column("x", Continuous(0.1, 0.3, (0.1,)), "float32")
    assert column.encode(column.decode([0.1, 0.3])).tolist() == [0.1, 0.3]


def test_levels_match_their_text():
    assert Column("z", Categorical(), "object", ("01", "02")).encode([2, 1]).tolist() == [1, 0]
    assert Column("b", Categorical(), "bool", (False, True)).parse("TRUE") is True
    assert Column("f", Categorical(), "int64", (0, 1)).parse("1.0") == 1
    assert COUNT.parse("3") == 3
    with pytest.raises(DataError, match="'a', 'b'"):
        SITE.parse("c")
    with pytest.raises(DataError, match="finite number"):
        COUNT.parse("nan")


def test_any_name_works_and_matches_its_text():
    frame = as_frame({("a", 1): FLOATS, ("a", 2): WHOLE})
    schema = infer_schema(frame)
    matrix = schema.encode(frame.set_axis(["('a', 1)", "('a', 2)"], axis=1).iloc[:, ::-1])
    pd.testing.assert_frame_equal(schema.decode(matrix), frame)
    assert schema[("a", 2)].describe() == "integer"


def test_absent_columns():
    schema = Schema((COUNT, SITE))
    with pytest.raises(DataError, match=r"lacks 'site'.*'Site'"):
        schema.encode({"n": [1], "Site": ["a"]})
    with pytest.raises(DataError, match="Did you mean 'site'"):
        schema.index("sites")


@pytest.mark.parametrize("dtype", [pd.ArrowDtype(pa.string()), "string[pyarrow]", "string[python]"])
def test_each_dtype_of_text_comes_back(dtype):
    table = pd.DataFrame({"g": pd.Series(list("abc") * 4, dtype=dtype)})
    assert infer_schema(table)["g"].decode([0, 2]).dtype == table["g"].dtype
