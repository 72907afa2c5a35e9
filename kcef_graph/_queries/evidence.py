"""The evidence that a user gives, as ranges of codes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous, Integer
from kcef_graph._data.schema import Column
from kcef_graph._laws.factor import warn_outside
from kcef_graph._laws.network import Network
from kcef_graph._queries.interventions import check_mapping, encode_setting
from kcef_graph._sampling.posterior.evidence import Evidence

Given = Mapping[Any, Any] | None


@dataclass(frozen=True)
class Between:
    """Evidence that a value lies in a closed range. `None` leaves that end open.

    The ends may be levels of an ordered categorical column.

    >>> bool(model.sample(5, given={"x": kg.Between(0, 1)}, rng=0)["x"].between(0, 1).all())
    True
    """

    lower: Any = None
    upper: Any = None


def _impossible(column: Column, between: Between) -> DataError:
    return DataError(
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
        raise DataError(f"The levels of {column.name!r} have no order. Give one level as evidence.")
    codes = np.flatnonzero((values >= low) & (values <= high))
    if not codes.size:
        raise _impossible(column, between)
    return codes


def _ends(column: Column, between: Between) -> Array:
    try:
        lower = -np.inf if between.lower is None else float(between.lower)
        upper = np.inf if between.upper is None else float(between.upper)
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


def _cells(network: Network, given: Mapping[Any, Any]) -> list[tuple[int, Any]]:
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


def parse_evidence(network: Network, given: Given) -> Evidence:
    """One row of evidence, with the values that interventions have set. Impossible ones raise."""
    (lower, upper), among = np.outer([-np.inf, np.inf], np.ones(len(network.fixed))), {}
    for position, value in _cells(network, check_mapping("given", given)):
        column, setting = network.schema.columns[position], network.fixed[position]
        if any(index == network.owner[position] for index, _ in network.policies):
            raise DataError(f"{column.name!r} is both given and under an intervention. Drop one.")
        if isinstance(value, Between) and isinstance(column.kind, Categorical):
            among[position] = codes = _levels_between(column, value) + 0.0
            lower[position], upper[position] = codes[0], codes[-1]
        elif isinstance(value, Between):
            lower[position], upper[position] = _range(column, value)
        else:
            codes = column.encode(value, strict=True)
            if len(codes) != 1 or np.isnan(codes[0]):
                raise DataError(
                    f"Give one value or a kg.Between for {column.name!r}, not {value!r}."
                )
            lower[position] = upper[position] = codes[0]
        allowed = np.isnan(setting) or setting in among.get(position, [setting])
        if not allowed or setting < lower[position] or setting > upper[position]:
            raise DataError(f"The evidence on {column.name!r} contradicts the value it is set to.")
    nearest = np.clip(network.ranges.mean(axis=0), lower, upper)
    warn_outside(network.schema, network.limits, nearest[None], margin=0.0)
    is_set = ~np.isnan(network.fixed)
    lower[is_set] = upper[is_set] = network.fixed[is_set]
    return Evidence(lower[None], upper[None], among)
