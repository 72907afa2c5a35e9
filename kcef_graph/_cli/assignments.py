"""Reading the NAME=VALUE of --column, --na, --do and --given."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from kcef_graph._cli.options import RowOptions
from kcef_graph._common.errors import DataError
from kcef_graph._data.cells import number, tidy
from kcef_graph._data.kinds import Categorical, Continuous, Declared, Integer, Time
from kcef_graph._data.names import suggest
from kcef_graph._data.ranges import Between, span_of
from kcef_graph._data.schema import Column
from kcef_graph._data.types import Companions
from kcef_graph._laws.inputs import input_names, with_inputs
from kcef_graph._model.model import Model, network_of, roles_of
from kcef_graph._model.node import factor_of
from kcef_graph._model.series import process_of

_Value = TypeVar("_Value")
_CHANGES = {"*": operator.mul, "+": operator.add, "-": operator.sub}
_KINDS: dict[str, tuple[Callable[..., Declared], tuple[str, ...]]] = {
    "categorical": (Categorical, ()),
    "integer": (Integer, ("lower", "upper")),
    "continuous": (Continuous, ("lower", "upper", "atom")),
    "time": (Time, ()),
}


def _matches(text: str, names: Sequence[Hashable]) -> list[Hashable]:
    """The names that text spells, best first. A Python literal tells 1 from '1'."""
    found = []
    faults = (ValueError, SyntaxError, TypeError, RecursionError)
    with suppress(*faults), warnings.catch_warnings(action="ignore"):
        found.append(names[names.index(ast.literal_eval(text.strip()))])
    found += [name for name in names if str(name) == text]
    return found + [name for name in names if tidy(str(name)) == tidy(text)]


def _named(text: str, names: Sequence[Hashable], context: str = "") -> Hashable:
    for name in _matches(text, names):
        return name
    raise DataError(f"{context}There is no column {text!r}. {suggest(text, names)}")


def column_name(option: str, text: str, names: Sequence[Hashable]) -> Hashable:
    """The name that text spells."""
    return _named(text, names, f"{option}: ")


def _split(
    text: str, names: Sequence[Hashable], changes: tuple[str, ...]
) -> tuple[Hashable, str, str]:
    """The name, any operator and the value. Names may hold "=", and the longest one wins."""
    cuts = [k for k, character in enumerate(text) if character == "="]
    for cut in reversed(cuts):
        left, value = text[:cut], text[cut + 1 :]
        for name in _matches(left, names):
            return name, "", value
        for name in _matches(left[:-1], names) if left.endswith(changes) else ():
            return name, left[-1], value
    left = text.partition("=")[0]
    if "<" in left or ">" in left:
        raise DataError("Write a range for --given as NAME=LOW..HIGH, and leave out an open end.")
    if not cuts:
        raise DataError("Write it as NAME=VALUE.")
    raise DataError(f"Nothing is named {left!r}. {suggest(left, names, 'names')}")


def _collect(
    option: str,
    texts: Iterable[str],
    names: Sequence[Hashable],
    read: Callable[[Hashable, str, str], _Value],
) -> dict[Hashable, _Value]:
    found: dict[Hashable, _Value] = {}
    for text in texts:
        try:
            name, change, value = _split(text, names, tuple(_CHANGES) if option == "--do" else ())
            if name in found:
                raise DataError(f"{name!r} is named twice. Keep one of them.")
            found[name] = read(name, change, value)
        except DataError as error:
            raise DataError(f"{option} {text}: {error}") from None
    return found


def _number(text: str) -> float:
    value = number(text)
    if value is None or not math.isfinite(value):
        raise DataError(f"{text!r} is not a finite number.")
    return value


def _kind(text: str) -> Declared:
    word, *settings = (part.strip().lower() for part in text.split(","))
    if word not in _KINDS:
        raise DataError(f"The type must be one of {', '.join(_KINDS)}.")
    build, keys = _KINDS[word]
    values: dict[str, list[float]] = {}
    for setting in settings:
        key, _, value = setting.partition("=")
        if key not in keys:
            allowed = ", ".join(f"{key}=X" for key in keys) or "nothing"
            raise DataError(f"After {word} may come {allowed}, but not {setting!r}.")
        values.setdefault(key, []).append(_number(value))
    atoms = {"atoms": values.pop("atom")} if "atom" in values else {}
    return build(**atoms, **{key: given[-1] for key, given in values.items()})


def kinds(texts: Iterable[str], names: Sequence[Hashable]) -> dict[Hashable, Declared]:
    """The `columns` of `kg.fit`."""
    return _collect("--column", texts, names, lambda name, change, value: _kind(value))


def label_names(texts: Iterable[str]) -> list[str]:
    """The names that --column declares categorical, before the table is there to check them."""
    pairs = (text.rpartition("=") for text in texts)
    return [tidy(name) for name, _, word in pairs if word.strip().lower() == "categorical"]


def _value(columns: Sequence[Column], text: str) -> object:
    if len(columns) == 1:
        return columns[0].parse(text)
    parts = text.split(",")
    if len(parts) != len(columns):
        listed = ",".join(str(column.name) for column in columns)
        raise DataError(f"Give {len(columns)} values with commas between them, for {listed}.")
    return [column.parse(part) for column, part in zip(columns, parts, strict=True)]


def _with_exposures(model: Model) -> Model:
    """So that they can be named like nodes."""
    if process_of(model) is not None:
        return model
    network = network_of(model)
    return Model(with_inputs(network, input_names(network, entries=False)), roles_of(model))


def interventions(texts: Iterable[str], model: Model) -> dict[Hashable, object]:
    """The `do` of `Model.sample`."""
    model = _with_exposures(model)

    def read(name: Hashable, change: str, text: str) -> object:
        columns = factor_of(model[name]).response.columns
        if not change:
            return _value(columns, text)
        if columns[0].levels and not columns[0].is_spaced:
            raise DataError(f"{name!r} is categorical. Set it to one of its levels.")
        if columns[0].clock:
            raise DataError(f"{name!r} holds times. Set it to one.")
        amount = _number(text)
        # A narrow integer type would wrap around.
        return lambda natural: _CHANGES[change](natural.astype(float), amount)

    return _collect("--do", texts, list(model), read)


def _range(column: Column, text: str) -> Between:
    ends = [end.strip() for end in text.split("..")]
    if len(ends) != 2 or not any(ends) or "..." in text:
        raise DataError("Write a range as LOW..HIGH, LOW.. or ..HIGH, and .5 as 0.5.")
    worded = column.clock or any(isinstance(level, str) for level in column.levels)
    read = column.parse if worded else _number
    return Between(*(read(end) if end else None for end in ends))


def evidence(texts: Iterable[str], model: Model) -> dict[Hashable, object]:
    """The `given` of `Model.sample`, for whole nodes or single columns of vector-valued ones."""
    model = _with_exposures(model)
    targets: dict[Hashable, Sequence[Column]]
    targets = {column.name: (column,) for column in network_of(model).schema.columns}
    targets |= {name: factor_of(model[name]).response.columns for name in model}

    def read(name: Hashable, change: str, text: str) -> object:
        first, *others = targets[name]
        if ".." in text and not others and text not in map(str, first.levels):
            return _range(first, text)
        if not (others or first.levels) and span_of(text) is not None:
            return text
        return _value(targets[name], text)

    return _collect("--given", texts, list(targets), read)


def _companions(option: str, texts: Iterable[str], names: Sequence[Hashable]) -> Companions:
    def read(name: Hashable, change: str, text: str) -> object:
        column, colon, codes = text.rpartition(":")
        if option == "--events" and colon and not _matches(text, names):
            return _named(column, names), codes.split(",")
        return _named(text, names)

    return _collect(option, texts, names, read) or None


def roles(said: RowOptions, names: Sequence[Hashable]) -> dict[str, Any]:
    """The arguments of `kg.fit` that say how rows were collected, and its `na_values`."""
    codes: dict[Hashable, list[str]] = {}
    for text in said["na"]:
        try:
            name, _, code = _split(text, names, ()) if "=" in text else (None, "", text)
        except DataError as error:
            raise DataError(f"--na {text}: {error}") from None
        for column in [name] if "=" in text else names:
            codes.setdefault(column, []).append(code)
    given = {"weights": said["weights"], "counts": said["counts"], "groups": said["groups"]}
    found: dict[str, Any] = {
        role: None if text is None else column_name(f"--{role}", text, names)
        for role, text in given.items()
    }
    for role, denied in (("counts", said["no_counts"]), ("groups", said["no_groups"])):
        if denied and found[role] is not None:
            raise DataError(f"--{role} and --no-{role} contradict each other. Keep one of them.")
        if denied:
            found[role] = False
    found["events"] = _companions("--events", said["events"], names)
    found["entry"] = _companions("--entry", said["entry"], names)
    found["exposure"] = _companions("--exposure", said["exposure"], names)
    return found | {"na_values": codes or None}
