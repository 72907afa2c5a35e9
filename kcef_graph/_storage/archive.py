"""The zip around a model: its members, version and checksums."""

import hashlib
import json
import os
import zipfile
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kcef_graph._common.errors import ModelFileError
from kcef_graph._common.version import __version__
from kcef_graph._data.files.atomic import atomic_path
from kcef_graph._data.files.source import naming
from kcef_graph._data.roles import Roles
from kcef_graph._laws.network import Network
from kcef_graph._series.process import Process
from kcef_graph._stating.forms import Form
from kcef_graph._storage import codec
from kcef_graph._storage.consistency import checked_model
from kcef_graph._storage.contents import Contents, SeriesContents
from kcef_graph._storage.functions import process_with_functions, with_functions, without_functions
from kcef_graph._storage.records import VERSION
from kcef_graph._storage.scalars import UnsupportedError

_FORMAT = "kcef-graph model"
_MANIFEST, _RECORDS, _ARRAYS = "manifest.json", "model.json", "arrays.bin"
_WHOLE = "file"
_MAX_BYTES = {_MANIFEST: 2**16, _RECORDS: 2**28, _ARRAYS: 2**32, _WHOLE: 2**32 + 2**29}
_FOREIGN = "This is not a kcef-graph model. Give a file that Model.save or `kcef-graph fit` wrote."


def save(model: Network | Process, roles: Roles, path: str | os.PathLike[str]) -> None:
    """Write atomically. The same model always gives the same bytes."""
    with naming(path, ModelFileError):
        encoded = _encode(model, roles)
        members = dict(zip((_RECORDS, _ARRAYS), encoded, strict=True))
        for name, content in members.items():
            _check_size(name, len(content))
    manifest = {
        "format": _FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "sha256": {name: _digest(content) for name, content in members.items()},
    }
    members = {_MANIFEST: json.dumps(manifest, indent=2).encode(), **members}
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, content in members.items():
            # A bare ZipInfo has a fixed date, where a name alone would get the present time.
            archive.writestr(zipfile.ZipInfo(name), content)


def load(
    path: str | os.PathLike[str], forms: Mapping[Hashable, Form]
) -> tuple[Network | Process, Roles]:
    model, roles = _read(path)
    with naming(path, ModelFileError):
        if isinstance(model, Process):
            return process_with_functions(model, forms), roles
        return with_functions(model, forms), roles


def _read(path: str | os.PathLike[str]) -> tuple[Network | Process, Roles]:
    """Check the sizes, the version, the checksums and the content, in that order."""
    with naming(path, ModelFileError), Path(path).expanduser().open("rb") as file:
        if file.read(2) != b"PK":
            raise ModelFileError(_FOREIGN)
        _check_size(_WHOLE, os.fstat(file.fileno()).st_size)
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_model(archive)
        except ModelFileError:
            raise
        except MemoryError:
            raise ModelFileError("There is not enough free memory to load the model.") from None
        except Exception as error:  # Arbitrary content can make any step fail in any way.
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise ModelFileError(
                f"The model is damaged or was altered ({cause}). Copy or save it again."
            ) from error


def _encode(model: Network | Process, roles: Roles) -> tuple[bytes, bytes]:
    root: Contents | SeriesContents
    if isinstance(model, Process):
        model = replace(model, stages=tuple(map(without_functions, model.stages)))
        network = model.network
        root = SeriesContents(model, roles)
    else:
        network = without_functions(model)
        root = Contents.of(network, roles)
    for index, _ in network.policies:
        raise ModelFileError(
            f"Node {network.nodes[index].name!r} is under an intervention that is a function, and "
            "a file holds no code. Save the original model, and intervene after loading it."
        )
    try:
        return codec.encode(root)
    except UnsupportedError as error:
        raise ModelFileError(
            f"The model cannot be saved, because {_holder(network)} holds {error}. Use the "
            "built-in kernels and bases, and text, numbers, dates or tuples as names; or pickle it."
        ) from None


def _holder(network: Network) -> str:
    for node in network.nodes:
        try:
            codec.encode(node)
        except UnsupportedError:
            return f"node {node.name!r}"
    return "it"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _check_size(name: str, size: int) -> None:
    if size > _MAX_BYTES[name]:
        raise ModelFileError(
            f"The model's {name} has {size:,} bytes, over the limit of {_MAX_BYTES[name]:,}. "
            "Fit fewer columns or a sparser graph."
        )


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Only uncompressed members are read, so none can be larger than the file."""
    member = archive.getinfo(name)
    _check_size(name, max(member.file_size, member.compress_size))
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} has been compressed")
    return archive.read(member)


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    present = _MANIFEST in archive.namelist()
    manifest = json.loads(_read_member(archive, _MANIFEST)) if present else None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise ModelFileError(_FOREIGN)
    version, release = manifest["version"], manifest.get("written_by")
    if type(version) is not int or version < 1:
        raise ValueError(f"{version!r} is not a format version")
    if version > VERSION:
        raise ModelFileError(
            f"The model has format version {version}, from kcef-graph {release!s:.40}, and this "
            f"release reads up to version {VERSION}. Upgrade kcef-graph."
        )
    return manifest


def _read_model(archive: zipfile.ZipFile) -> tuple[Network | Process, Roles]:
    manifest = _read_manifest(archive)
    members = {name: _read_member(archive, name) for name in (_RECORDS, _ARRAYS)}
    for name, content in members.items():
        if _digest(content) != manifest["sha256"][name]:
            raise ValueError(f"{name} does not match its checksum")
    objects = codec.decode(members[_RECORDS], members[_ARRAYS], manifest["version"])
    return checked_model(objects), objects[-1].roles or Roles()
