"""The evidence that a user gives, as ranges of codes."""

from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, cast

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous, Integer
from kcef_graph._data.names import listing, locate
from kcef_graph._data.observation import LOWER, UPPER, exact_codes, plain_notes
from kcef_graph._data.ranges import Between, span_of
from kcef_graph._data.schema import Column
from kcef_graph._laws.factor import warn_outside
from kcef_graph._laws.inputs import input_names, noted_ends
from kcef_graph._laws.network import Network
from kcef_graph._queries.interventions import Do, check_mapping, encode_setting, intervene
from kcef_graph._queries.tables import Cells
from kcef_graph._sampling.joint.evidence import Evidence

Given = Mapping[Any, object] | None


@dataclass(frozen=True)
class OneOf:
    """Evidence, or an event, that a node has any one of these values.

    Args:
        values: Levels or numbers. Values of a continuous column count by their densities.

    Raises:
        DataError: `values` is empty, or is not a collection.

    >>> sorted(set(model.sample(50, given={"x": kg.OneOf([-1, 1])}, rng=0)["x"]))
    [-1.0, 1.0]
    """

    values: Iterable[Hashable]

    def __post_init__(self) -> None:
        several = isinstance(self.values, Iterable) and not isinstance(self.values, str | bytes)
        if not (several and (values := tuple(self.values))):
            raise DataError(
                f"kg.OneOf needs a list of values, like ['a', 'b'], not {self.values!r}."
            )
        object.__setattr__(self, "values", values)


class Impossible(DataError):
    """A range that holds no value of its column: an error as evidence, and 0 as an event."""


def _impossible(column: Column, between: Between) -> DataError:
    return Impossible(
        f"The evidence {between} is impossible: {column.name!r} ({column.kind}) has no value there."
    )


def _levels_between(column: Column, between: Between) -> Array:
    """The codes of the levels in the range. Numbers go by their values, whatever their order."""
    if not any(isinstance(level, str) for level in column.levels):
        (low, high), values = _ends(column, between), np.array(column.levels, dtype=float)
    elif column.ordered:
        values = np.arange(len(column.levels))
        low, high = (
            last if end is None else column.encode(end, strict=True)[0]
            for end, last in ((between.lower, 0), (between.upper, values[-1]))
        )
    else:
        raise DataError(
            f"The levels of {column.name!r} have no order. Give one level, or a kg.OneOf."
        )
    codes = np.flatnonzero((values >= low) & (values <= high))
    if not codes.size:
        raise _impossible(column, between)
    return codes


def _ends(column: Column, between: Between) -> Array:
    if column.clock:
        ends = pd.Series([between.lower, between.upper], dtype=object)
        codes = column.clock.encode(ends, column.name)
        return np.where(np.isnan(codes), [-np.inf, np.inf], codes)
    try:
        lower = -np.inf if between.lower is None else float(cast(float, between.lower))
        upper = np.inf if between.upper is None else float(cast(float, between.upper))
    except (TypeError, ValueError):
        raise DataError(f"The range for {column.name!r} needs numbers, not {between}.") from None
    return column.snap(np.array([lower, upper]))


def _range(column: Column, between: Between) -> tuple[float, float]:
    kind, (lower, upper) = cast(Continuous | Integer, column.kind), _ends(column, between)
    if isinstance(kind, Integer):
        lower, upper = np.ceil(lower), np.floor(upper)
    below = kind.lower is not None and upper < kind.lower
    above = kind.upper is not None and lower > kind.upper
    if not lower <= upper or below or above or np.inf in (lower, -upper):
        raise _impossible(column, between)
    return lower, upper


def evidence_cells(network: Network, given: Mapping[Any, Any]) -> list[tuple[int, Any]]:
    """Column positions with their evidence. A vector-valued node may be named as a whole."""
    cells = []
    for name, value in given.items():
        if name in network.dag.nodes and not network.is_scalar(index := network.index(name)):
            codes = encode_setting(name, network.nodes[index].response, value)[0]
            cells += list(zip(network.own[index].tolist(), codes, strict=True))
        elif name in network.schema:
            cells.append((network.schema.index(name), value))
        else:
            cells.append((int(network.own[network.index(name)][0]), value))
    return cells


def _observed_codes(network: Network, position: int, values: Any) -> Array:
    """A root may lie between its numeric levels, since its own probability plays no part in what
    follows from it."""
    column = network.schema.columns[position]
    if column.is_spaced and not network.nodes[network.owner[position]].parents:
        return column.encode_setting(values)
    return column.encode(values, strict=True)


def _listed(network: Network, position: int, choice: OneOf) -> Array:
    column = network.schema.columns[position]
    codes = np.unique(column.encode(pd.Series(list(choice.values), dtype=object), strict=True))
    if np.isnan(codes).any():
        raise DataError(f"The kg.OneOf for {column.name!r} holds a missing value. Remove it.")
    if len(codes) > 1 and not network.is_scalar(network.owner[position]):
        raise DataError(f"{column.name!r} is part of a vector, and takes a value or a kg.Between.")
    # Beside a value that has a probability, one that has only a density never occurs.
    return codes[massive] if (massive := network.has_mass(position, codes)).any() else codes


def allowed_codes(network: Network, position: int, value: Any) -> tuple[float, float, Array | None]:
    """The least and the greatest code that a piece of evidence allows, and any list of them."""
    column = network.schema.columns[position]
    if not (column.levels or isinstance(value, Between)) and span_of(value) is not None:
        lower, upper = column.notes(value, strict=True)[0, [LOWER, UPPER]].tolist()
        return *_range(replace(column, clock=None), Between(lower, upper)), None
    if isinstance(value, OneOf):
        codes = _listed(network, position, value)
    elif isinstance(value, Between) and isinstance(column.kind, Categorical):
        codes = _levels_between(column, value) + 0.0
    elif isinstance(value, Between):
        if network.owner[position] in dict(network.policies):  # which may cross the bounds
            column = replace(column, kind=Continuous())
        return *_range(column, value), None
    else:
        codes = np.empty(0) if isinstance(value, Set) else _observed_codes(network, position, value)
        if len(codes) != 1 or np.isnan(codes[0]):
            raise DataError(
                f"Give one value or a kg.Between for {column.name!r}, not {value!r}. "
                "A choice of values is a kg.OneOf, and several cases are a DataFrame."
            )
    return codes[0], codes[-1], codes if len(codes) > 1 else None


def _require_unacted(network: Network, position: int) -> None:
    if network.owner[position] in dict(network.policies):
        name = network.schema.names[position]
        raise DataError(f"{name!r} is both given and under an intervention. Drop one.")


def _require_formulas(network: Network, known: Array) -> None:
    """The engine never weighs a node that is given along with its parents."""
    for index, node in enumerate(network.nodes):
        cells = known[:, np.r_[network.own[index], network.inputs[index]]]
        given = node.law.formula and not np.isnan(cells).any()
        if given and network.node_logpdf(index, known)[0] == -np.inf:
            raise DataError(
                f"The evidence on {node.name!r} contradicts its formula at the given "
                f"{listing(node.parents)}. Correct or drop one of them."
            )


def parse_evidence(network: Network, given: Given) -> Evidence:
    """One row of evidence, with the values that interventions have set. Impossible ones raise."""
    if is_table(given):
        raise TypeError(
            "Only model.sample and model.marginal take a table as given, unless shared= names "
            "unknowns that its rows have in common. Here, given must map node names to values, as "
            "in {'x': 1.5}."
        )
    (lower, upper), among = np.outer([-np.inf, np.inf], np.ones(len(network.fixed))), {}
    for position, value in evidence_cells(network, check_mapping("given", given)):
        column, setting = network.schema.columns[position], network.fixed[position]
        _require_unacted(network, position)
        lower[position], upper[position], codes = allowed_codes(network, position, value)
        allowed = np.isnan(setting) or codes is None or setting in codes
        if not allowed or setting < lower[position] or setting > upper[position]:
            raise DataError(f"The evidence on {column.name!r} contradicts the value it is set to.")
        if codes is not None and np.isnan(setting):
            among[position] = codes
    nearest = np.clip(network.ranges.mean(axis=0), lower, upper)
    warn_outside(network.schema, network.limits, nearest[None], margin=0.0)
    is_set = ~np.isnan(network.fixed)
    lower[is_set] = upper[is_set] = network.fixed[is_set]
    evidence = Evidence(lower[None], upper[None], among)
    _require_formulas(network, evidence.known)
    return evidence


def is_table(given: object) -> bool:
    """A mapping or a Series is one case, and a frame of any library holds one in each row."""
    return not isinstance(given, Mapping | pd.Series) and hasattr(given, "columns")


def _warn_of_near_names(absent: list[Hashable], unused: list[Hashable]) -> None:
    spelled = {str(name).casefold().strip(): name for name in unused}
    for name in absent:
        for text in get_close_matches(str(name).casefold().strip(), spelled, 1, 0.85):
            warn(
                f"The table has {spelled[text]!r} but not {name!r}, which counts as unobserved. "
                "Rename it if they are the same, or else drop it.",
                DataWarning,
            )


def _table_notes(column: Column, frame: pd.DataFrame, place: int | None) -> Array:
    """An entry or an exposure that the frame lacks is none, and a column that it lacks is blank."""
    observation = column.observation
    kept: dict[str, Any] = {"events": None} if place is None else {}
    for role in ("entry", "exposure"):
        if not locate([getattr(observation, role)], frame.columns):
            kept[role] = None
    blank = pd.Series(np.nan, frame.index)
    column = replace(column, observation=replace(observation, **kept))
    return column.read(blank if place is None else frame.iloc[:, place], frame, strict=True)


def table_evidence(network: Network, frame: pd.DataFrame) -> Cells:
    """One case for each row. A blank cell is unobserved, and so is a column that is not there."""
    schema = network.schema
    present = locate(schema.names, frame.columns)
    if not (present or locate(input_names(network), frame.columns)):
        raise DataError(f"The table has none of the model's columns: {listing(schema.names)}.")
    companions = [name for k in schema.noted for name in schema.columns[k].observation.columns]
    used = {*present.values(), *locate(companions, frame.columns).values()}
    unused = [name for k, name in enumerate(frame.columns) if k not in used]
    _warn_of_near_names([name for name in schema.names if name not in present], unused)
    matrix = np.tile(network.fixed, (len(frame), 1))
    notes = {}
    for position, column in enumerate(schema.columns):
        place = present.get(column.name)
        if place is None and not column.observation.columns:
            continue
        if column.levels and not column.observation.columns:
            own = plain_notes(_observed_codes(network, position, frame.iloc[:, place]))
        else:
            own = notes[position] = _table_notes(column, frame, place)
        if np.isfinite(own[:, [LOWER, UPPER]]).any():
            _require_unacted(network, position)
        setting = network.fixed[position]
        if ((own[:, LOWER] > setting) | (own[:, UPPER] < setting)).any():
            raise DataError(
                f"The table's {column.name!r} contradicts the value it is set to. Drop that column."
            )
        if np.isnan(setting):
            matrix[:, position] = exact_codes(own)
    warn_outside(schema, np.where(np.isnan(network.fixed), network.limits, np.nan), matrix)
    wider, lower, upper = noted_ends(network, matrix, notes)
    return Cells(wider, Evidence(lower, upper))


def case_evidence(network: Network, do: Do, given: Given) -> Cells:
    """One case, under an intervention. To give an exposure is to set it, since it has no law."""
    if not is_table(given):
        given = check_mapping("given", given)
        exposures = [name for name in input_names(network, entries=False) if name in given]
        do = {**{name: given[name] for name in exposures}, **check_mapping("do", do)}
    network = intervene(network, do)
    return Cells(network, parse_evidence(network, given))
