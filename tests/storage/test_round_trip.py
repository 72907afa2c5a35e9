import datetime as dt
import enum
import json
import pkgutil
import zipfile
from dataclasses import fields, is_dataclass, replace
from decimal import Decimal
from importlib import import_module
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import kcef_graph as kg
from kcef_graph import _laws
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit import constants
from kcef_graph._numerics.warps import Warp
from kcef_graph._storage import codec
from kcef_graph._storage.records import RECORDS, VERSION

from .write_fixture import FOLDER, FUNCTIONS, field_names, make_model, make_table

QUICK = kg.KCEF.paper(1.0, 1.0, 0.1)


def reread(value):
    return codec.decode(*codec.encode(value), VERSION)[-1]


def expectations(version):
    return json.loads((FOLDER / f"version-{version}.json").read_text())


def test_a_loaded_model_gives_the_same_bits(tmp_path):
    table = make_table()
    model, rows = make_model(table), table.head(30).assign(set=0.5)
    model.save(tmp_path / "a")
    loaded = kg.load(tmp_path / "a", nodes=FUNCTIONS)
    for query in (
        lambda m: m.logpdf(rows, by_node=True),
        lambda m: m.sample(20, rng=1),
        lambda m: m.summary(),
    ):
        pd.testing.assert_frame_equal(query(loaded), query(model), check_exact=True)
    loaded.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_files_of_every_version_keep_their_densities(version):
    expected = expectations(version)
    model = kg.load(FOLDER / f"version-{version}.kcef", nodes=FUNCTIONS if version > 1 else None)
    found = model.logpdf(expected["rows"], by_node=True)
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected["logpdf"]), rtol=0, atol=1e-5)


@pytest.mark.parametrize("version", range(3, VERSION + 1))
def test_series_of_every_version_keep_their_densities(version):
    expected = json.loads((FOLDER / f"series-{version}.json").read_text())
    found = kg.load(FOLDER / f"series-{version}.kcef").logpdf(expected["rows"])
    np.testing.assert_allclose(found, expected["logpdf"], rtol=0, atol=1e-5)


def test_fields_change_only_with_the_format_version():
    remedy = "Raise VERSION, freeze a reader and run tests/storage/write_fixture.py."
    assert field_names() == expectations(VERSION)["fields"], remedy


def test_the_fixture_holds_every_class():
    tags = set()
    for name in ("version", "series"):
        with zipfile.ZipFile(FOLDER / f"{name}-{VERSION}.kcef") as archive:
            tags |= {tag for tag, _ in json.loads(archive.read("model.json"))}
    assert tags == {"array", *RECORDS}


def test_every_law_can_be_saved():
    names = [module.name for module in pkgutil.iter_modules(_laws.__path__, "kcef_graph._laws.")]
    found = [value for name in names for value in vars(import_module(name)).values()]
    laws = {value for value in found if is_dataclass(value) and hasattr(value, "given")}
    assert len(laws) >= 6
    unsaved = {law.__name__ for law in laws - {record.target for record in RECORDS.values()}}
    within_a_query = {"Averaged", "Compiled", "Entered", "Given", "LevelTable", "_Offered"}
    assert unsaved == within_a_query | {"_Ready"}


def test_a_record_covers_every_field_of_its_class():
    unsaved = [f.name for r in RECORDS.values() for f in fields(r.target)[len(r.fields) :]]
    kept_by_columns = {"na_values", "events", "entry", "exposure"}
    supplied_by_a_factor = {"parents", "leak"}
    assert set(unsaved) == kept_by_columns | supplied_by_a_factor | {"policies"}


def test_a_retuned_constant_leaves_saved_models_alone(tmp_path, monkeypatch):
    table, far = make_table()[["x", "wave", "group"]], {"x": 1e3, "wave": 0.0, "group": "größer"}
    model = kg.fit(table)
    model.save(tmp_path / "m")
    monkeypatch.setattr(constants, "LINEAR_LIMIT", 1.0)
    with pytest.warns(kg.ExtrapolationWarning):
        before, loaded, refitted = (
            m.logpdf(far) for m in (model, kg.load(tmp_path / "m"), kg.fit(table))
        )
    assert before == loaded != refitted


@pytest.mark.parametrize(
    "name",
    [
        *(0, 2**70, -0.0, 1.0, float("inf"), True, None, "", "größe/kg", "\ud800", b"\xff"),
        *(("a", (1, None)), frozenset({1, (2, "b")}), Decimal("1.10"), UUID(int=5)),
        *(np.int8(3), np.uint64(2**63), np.float32(0.1), np.float64("-inf"), np.True_),
        *(np.str_("a"), np.datetime64("2020-01-02"), np.timedelta64(5, "ns")),
        *(dt.date(2020, 1, 2), dt.time(3, 4), dt.datetime(2020, 1, 2, 3), dt.timedelta(-1, 5)),
        *(pd.Timestamp("2020-01-02 03:04:05.000000006", tz="Asia/Tokyo"), pd.Timedelta(-7)),
        *(pd.Period("2020Q3"), pd.Period("2020-03-04", "W"), pd.Interval(0.5, 2.0, "left")),
    ],
)
def test_names_keep_their_value_and_type(name):
    found = reread(Column(name, kg.Continuous(), "float64")).name
    assert (found, type(found), hash(found)) == (name, type(name), hash(name))


def test_odd_names_and_category_dtypes_survive_in_a_model(tmp_path):
    x = np.random.default_rng(0).normal(size=40)
    table = pd.DataFrame({pd.Timestamp("2020-01-01"): x, ("a", 1): pd.cut(x, 2), 7: x > 0})
    model = kg.fit(table, "independent", estimator=QUICK)
    model.save(tmp_path / "m")
    pd.testing.assert_frame_equal(kg.load(tmp_path / "m").sample(5, rng=0), model.sample(5, rng=0))


def test_arrays_keep_their_memory_order():
    matrix = np.arange(6.0).reshape(2, 3)
    found = reread(Warp(matrix, np.asfortranarray(matrix), np.array(np.nan), np.empty((0, 2))))
    np.testing.assert_array_equal(found.width, matrix)
    assert (found.centre.strides, found.width.strides) == ((24, 8), (8, 16))
    assert (found.lower.shape, found.upper.shape) == ((), (0, 2))


def test_equal_objects_are_written_once():
    column = Column("c", kg.Categorical(), "object", tuple(map(str, range(500))))
    records, _ = codec.encode(Schema(tuple(replace(column) for _ in range(50))))
    assert records.count(b'"499"') == 1


class OwnBase(kg.NormalBase):
    pass


@pytest.mark.parametrize(
    ("name", "estimator", "do", "message"),
    [
        ("y", replace(QUICK, base=OwnBase()), None, "node 'y' holds .* type OwnBase"),
        (enum.Enum("Colour", "RED").RED, QUICK, None, "type Colour"),
        ("y", QUICK, {"y": abs}, "Node 'y' is under an intervention that is a function"),
    ],
)
def test_code_is_refused_and_the_old_file_kept(tmp_path, name, estimator, do, message):
    model = kg.fit({name: np.random.default_rng(0).normal(size=30)}, estimator=estimator)
    (tmp_path / "m").write_text("old")
    with pytest.raises(kg.ModelFileError, match=message):
        model.intervene(do).save(tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
