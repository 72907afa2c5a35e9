import hashlib
import json
import pickle
import zipfile

import numpy as np
import pytest

import kcef_graph as kg
from kcef_graph._storage import archive
from kcef_graph._storage.records import VERSION

from .write_fixture import FOLDER, FUNCTIONS

FIXTURE = FOLDER / f"version-{VERSION}.kcef"


def members(path):
    with zipfile.ZipFile(path) as file:
        return file.read("model.json"), file.read("arrays.bin")


@pytest.fixture
def parts():
    with zipfile.ZipFile(FIXTURE) as file:
        manifest, records, arrays = map(file.read, ("manifest.json", "model.json", "arrays.bin"))
    return {"manifest": json.loads(manifest), "records": json.loads(records), "arrays": arrays}


def write(folder, manifest, records, arrays, sign=True, compression=zipfile.ZIP_STORED):
    contents = {"model.json": json.dumps(records).encode(), "arrays.bin": arrays}
    if sign:
        manifest["sha256"] = {name: hashlib.sha256(m).hexdigest() for name, m in contents.items()}
    with zipfile.ZipFile(folder / "bad.kcef", "w") as file:
        file.writestr("manifest.json", json.dumps(manifest))
        for name, content in contents.items():
            file.writestr(name, content, compression)
    return folder / "bad.kcef"


def assert_refused(path, message):
    with pytest.raises(kg.ModelFileError, match=f"{path.name}: .*{message}"):
        kg.load(path)


def test_a_faithful_copy_loads(tmp_path, parts):
    assert "wave" in kg.load(write(tmp_path, **parts), nodes=FUNCTIONS).columns


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: b"", "not a kcef-graph model"),
        (lambda content: pickle.dumps({}), "not a kcef-graph model"),
        (lambda content: content[:-30], "damaged"),
        (lambda content: content[500:], "not a kcef-graph model"),
        (lambda content: content.replace(b'"wave"', b'"Wave"'), "damaged"),
    ],
)
def test_damaged_bytes(tmp_path, change, message):
    (tmp_path / "m").write_bytes(change(FIXTURE.read_bytes()))
    assert_refused(tmp_path / "m", message)


def test_absent_and_foreign_files(tmp_path):
    np.savez(tmp_path / "other.npz", np.zeros(3))
    assert_refused(tmp_path / "other.npz", "not a kcef-graph model")
    assert_refused(tmp_path / "absent", "Check the path")


def test_a_newer_file_asks_for_an_upgrade(tmp_path, parts):
    parts["manifest"] |= {"version": VERSION + 1, "written_by": "9.9"}
    assert_refused(write(tmp_path, **parts), "from kcef-graph 9.9.* Upgrade")


def test_an_edit_fails_the_checksum(tmp_path, parts):
    assert_refused(write(tmp_path, **parts, sign=False), "checksum")


def test_compressed_and_oversized_members_are_not_read(tmp_path, parts, monkeypatch):
    assert_refused(write(tmp_path, **parts, compression=zipfile.ZIP_DEFLATED), "compressed")
    monkeypatch.setitem(archive._MAX_BYTES, "arrays.bin", 1000)
    assert_refused(FIXTURE, "arrays.bin has .* over the limit of 1,000")
    monkeypatch.setitem(archive._MAX_BYTES, "file", 2000)
    assert_refused(FIXTURE, "file has .* over the limit of 2,000")


def test_one_changed_byte_never_gives_another_model(tmp_path):
    original, path = FIXTURE.read_bytes(), tmp_path / "m"
    size, refused = len(original), 0
    for position in [
        *range(0, 400, 23),
        *range(400, size, size // 20),
        *range(size - 190, size, 19),
    ]:
        content = bytearray(original)
        content[position] ^= 0x11
        path.write_bytes(content)
        try:
            kg.load(path).save(path)
        except kg.ModelFileError:
            refused += 1
        else:
            assert members(path) == members(FIXTURE)
    assert refused > 30


@pytest.mark.parametrize(
    ("tag", "change", "message"),
    [
        ("array", {"shape": [10**6, 10**6]}, "larger than the bytes"),
        ("array", {"shape": [-1]}, "impossible shape"),
        ("array", {"dtype": "|O"}, "damaged"),
        ("axis", {"cells": 10**12}, "does not fit its axis"),
        ("column", {"dtype": "no such type"}, "damaged"),
        ("column", {"kind": None}, "no valid kind"),
        ("component", {"regression": 99}, "damaged"),
        ("component", {"widening": {"float": ["nan"]}}, "damaged"),
        ("graph", {"parents": [["wave"]] * 7}, "precedes one of its parents"),
        ("model", {"nodes": []}, "do not cover"),
        ("model", {"graph": {"ref": 10**6}}, "does not precede"),
        ("node", {"name": "other"}, "does not match the graph"),
        ("node", {"extra": 1}, "wrong fields"),
        ("rational_kernel", {"squarings": 10**12}, "at most 8 squarings"),
    ],
)
def test_inconsistent_content_with_good_checksums(tmp_path, parts, tag, change, message):
    next(content for found, content in parts["records"] if found == tag).update(change)
    assert_refused(write(tmp_path, **parts), message)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([["collections.Counter", {}]], "tag 'collections.Counter' is unknown"),
        ([["gaussian_kernel", {}]], "holds no model"),
        (
            [["columns", {"columns": [{"ref": k - 1}] * 9 if k else []}] for k in range(20)],
            "unfold",
        ),
    ],
)
def test_records_that_are_no_model(tmp_path, parts, records, message):
    assert_refused(write(tmp_path, parts["manifest"], records, b""), message)
