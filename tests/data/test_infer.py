import numpy as np
import pandas as pd
import pytest

from kcef_graph._common.errors import DataError, DataWarning, GraphError
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.kinds import Categorical, Continuous, Integer

pytestmark = pytest.mark.filterwarnings("error::kcef_graph.DataWarning")

rng = np.random.default_rng(0)
NORMAL = rng.normal(size=1000)
TAIL = np.exp(NORMAL)
ZEROS = np.where(rng.random(1000) < 0.89, 0, TAIL)
UNTIDY = pd.DataFrame(
    {
        "x": NORMAL[:20],
        "n": np.arange(1, 21),
        "patient_id": rng.permutation(20) * 7,
        "code": [f"P{k}" for k in range(20)],
        "when": pd.date_range("2024-01-01", periods=20),
        "day": ["3 Jan 2024", "4 Jan 2024"] * 10,
        "remark": [f"the sample was taken {k} days late" for k in range(6)] + [None] * 14,
        "blank": np.nan,
        "lists": [[1]] * 20,
    }
)


def infer(values, kind=None):
    return infer_schema(pd.DataFrame({"x": values}), ["x"], kind and {"x": kind})["x"]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (NORMAL, Continuous()),
        (TAIL, Continuous(lower=0)),
        (NORMAL.round(1), Continuous()),
        (TAIL.round(1), Continuous(lower=0)),
        (rng.exponential(size=5000).round(1), Continuous(lower=0)),
        (ZEROS, Continuous(0, None, (0,))),
        (np.minimum(TAIL, 4.5), Continuous(0, 4.5, (4.5,))),
        (np.where(ZEROS > 0, 0.25, NORMAL), Continuous(atoms=(0.25,))),
        (np.r_[[0] * 50, [1] * 50, 1 + TAIL], Continuous(0, None, (0, 1))),
        (NORMAL * 1e20, Continuous()),
        (rng.poisson(2, 1000), Integer(lower=0)),
        (rng.integers(5, 10, 100), Integer(5, 9)),
        (np.rint(20 * NORMAL), Integer()),
        (np.arange(1950, 2000), Integer(lower=0)),
        ([0, 1] * 5, Categorical()),
        ([0.5, 1.0, 2.0] * 5, Categorical()),
        (["1", "2", "3+"] * 9, Categorical()),
        (["1.5", " 2", "NA", "4e1", "7"], Continuous(lower=0)),
    ],
)
def test_kinds(values, kind):
    assert infer(values).kind == kind


@pytest.mark.parametrize("scale", [1e-9, 0.37, 1e6])
def test_atoms_do_not_depend_on_units(scale):
    assert infer(np.minimum(ZEROS, 2.5) * scale).kind.atoms == (0, 2.5 * scale)


def test_rounding_ties_are_not_atoms():
    for seed in range(50):
        values = np.random.default_rng(seed).normal(size=150).round(1 + seed % 2)
        assert infer(values).kind.atoms == ()


def test_constant_and_levels():
    assert infer([2.5] * 5).describe() == "constant"
    assert infer(["b", "None", "a", "b", "a"]).levels == ("None", "a", "b")


def test_automatic_graph_leaves_out_columns_with_one_warning():
    with pytest.warns(DataWarning) as caught:
        assert infer_schema(UNTIDY, None, None).names == ("x",)
    (warning,) = caught
    assert all(repr(name) in str(warning.message) for name in UNTIDY.columns[1:])


@pytest.mark.parametrize("name", UNTIDY.columns[1:].drop(["when", "day"]))
def test_explicit_graph_refuses_them_by_name(name):
    with pytest.raises(DataError, match=f"'{name}' cannot be modelled"):
        infer_schema(UNTIDY, ["x", name], None)


def test_declared_kinds_override():
    declared = {"n": Continuous(), "code": Categorical(), "x": Continuous(-9, 9)}
    schema = infer_schema(UNTIDY, list(declared), declared)
    assert schema.names == ("x", "n", "code")
    assert {column.name: column.kind for column in schema.columns} == declared
    assert schema["n"].dtype == "float64"


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        (["1", "2", "oops", "2", "1"], None, "'oops' in row 2"),
        ([*map(str, TAIL[:20]), *["<LOD"] * 30], None, "'<LOD' in row 20"),
        ([1, 2, np.inf, 2, 1], None, "infinite value inf in row 2"),
        (NORMAL, Continuous(lower=0), "lower bound"),
        (TAIL, Integer(), "whole numbers"),
        (TAIL, Integer, "parentheses"),
        (np.arange(1001), Categorical(), "limit of 1,000"),
        ([1.0, 2.0], None, "at least 5"),
    ],
)
def test_bad_columns(values, kind, message):
    with pytest.raises(DataError, match=message):
        infer(values, kind)


def test_bad_names_and_sizes():
    with pytest.raises(GraphError, match="Did you mean 'code'"):
        infer_schema(UNTIDY, ["coda"], None)
    with pytest.raises(DataError, match="declares 'y'"):
        infer_schema(UNTIDY, ["x"], {"y": Integer()})
    with pytest.raises(DataError, match="limit of 2,000"):
        infer_schema(pd.DataFrame(np.zeros((5, 2001))), None, None)


@pytest.mark.parametrize(
    "values", [[0, 1, 1000] * 10, [4, 6, 8] * 10, [0.0] * 96 + [0.3, 1.1, 2.4, 7.5]]
)
def test_sparse_codes_and_nearly_bare_atoms_are_levels(values):
    assert infer_schema(pd.DataFrame({"y": values}))["y"].kind == Categorical()


def test_numbers_too_large_to_square_are_refused():
    with pytest.raises(DataError, match=r"'y' reaches 1e\+200"):
        infer_schema(pd.DataFrame({"y": [0.1, 0.2, 0.3, 0.4, 1e200]}))
