"""Every public name is in the reference, has an example, and documents and types its arguments.

tests/test_docstrings.py runs the examples.
"""

import doctest
import importlib
import inspect
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Union, get_args, get_origin

import pytest

import kcef_graph as kg
from kcef_graph._compare.discrepancy import SimilarityResult
from kcef_graph._sampling.posterior.ensemble import LogProb
from tests.bridges.support import require

REFERENCE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
BRIDGES = sorted(path.stem for path in (Path(kg.__file__).parent / "bridges").glob("[a-z]*.py"))
MADE_BY_THE_PACKAGE = (kg.Model, kg.Node, kg.Distribution, LogProb)
EMPTY = inspect.Signature.empty
PROTOCOLS = (kg.Kernel, kg.BaseDensity)


def prose(thing):
    parts = doctest.DocTestParser().parse(inspect.cleandoc(thing.__doc__ or ""))
    return "".join(part for part in parts if isinstance(part, str))


def quoted(text):
    return set(re.findall(r"`(\w+)[`=]", text))


def has_example(thing):
    examples = doctest.DocTestParser().get_examples(thing.__doc__ or "")
    return any(not example.options.get(doctest.SKIP) for example in examples)


def is_untyped(annotation):
    """`Any` may be a mapping's key, which is invariant, or an array's dtype."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Union or isinstance(annotation, type(int | str)):
        return any(map(is_untyped, parts))
    return is_untyped(parts[1]) if origin is Mapping else annotation in (Any, "Any", EMPTY)


def signature_faults(function, text, shared=()):
    signature = inspect.signature(function)
    named = {*re.findall(r"^ +\**(\w+):", text, re.MULTILINE), *quoted(text), *shared}
    for name, parameter in signature.parameters.items():
        if name != "self" and not name.startswith("_") and name not in named:
            yield f"does not document {name}"
        if name != "self" and is_untyped(parameter.annotation):
            yield f"has no real type for {name}"
    if not inspect.isclass(function) and is_untyped(signature.return_annotation):
        yield "has no real type for its result"


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("kcef_graph")]
    found = {name: member for base in reversed(ours) for name, member in vars(base).items()}
    for name, member in found.items():
        if name.startswith("_"):
            continue
        if isinstance(member, property | cached_property):
            yield name, getattr(member, "fget", None) or member.func, True
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            shares = any(issubclass(cls, p) and name in vars(p) for p in PROTOCOLS)
            yield name, getattr(cls, name), shares


def faults(label, thing, shared=(), shares_example=False):
    found = [] if prose(thing).strip() else ["has no docstring"]
    if not (shares_example or has_example(thing)):
        found.append("has no example")
    if not inspect.isclass(thing):
        found += signature_faults(thing, prose(thing), shared)
    elif thing not in (*MADE_BY_THE_PACKAGE, *PROTOCOLS) and not issubclass(thing, Exception):
        found += signature_faults(thing, prose(thing))
    found = [f"{label} {fault}" for fault in found]
    if inspect.isclass(thing):
        common = quoted(re.split(r"^(?:Args|Attributes):", prose(thing), flags=re.MULTILINE)[0])
        for name, member, shares in members(thing):
            found += faults(f"{label}.{name}", member, common, shares)
    return found


@pytest.mark.parametrize("part", ["", ".plots", *(f".bridges.{host}" for host in BRIDGES)])
def test_every_public_name_is_documented(part):
    if part.startswith(".bridges"):
        require(part.rpartition(".")[2])
    module, found = importlib.import_module(f"kcef_graph{part}"), []
    listed = set(re.findall(r"^::: (\S+)", REFERENCE, re.MULTILINE))
    for name in module.__all__:
        path = f"{module.__name__}.{name}"
        found += faults(path, getattr(module, name))
        found += [f"{path} is not in docs/reference.md"] * listed.isdisjoint(
            {path, module.__name__}
        )
    assert not found, "\n".join(found)


def test_the_reference_gives_each_field_of_a_similarity_result():
    assert set(inspect.signature(SimilarityResult).parameters) <= quoted(
        prose(kg.relative_similarity)
    )
    assert not faults("SimilarityResult", SimilarityResult)


def test_the_check_finds_each_kind_of_fault():
    def sloppy(rows: int, seed: Any | None, rng: int):
        """Takes `rows`. The word seed is not enough.

        >>> sloppy(rows=1, seed=2, rng=3)  # doctest: +SKIP
        """

    assert faults("f", sloppy, shared={"rng"}) == [
        "f has no example",
        "f does not document seed",
        "f has no real type for seed",
        "f has no real type for its result",
    ]
