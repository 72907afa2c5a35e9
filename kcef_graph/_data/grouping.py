"""Taking an identifier that repeats for the groups of a table's rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from kcef_graph._common.errors import DataWarning, warn
from kcef_graph._data.identifiers import find_identifiers
from kcef_graph._data.names import locate
from kcef_graph._data.partitions import is_partitioned
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Kinds

_LEAST_GROUPS = 5
_AMPLE_GROUPS = 20
_LEAST_REPEATED_SHARE = 0.05


def with_found_groups(
    roles: Roles, table: Any, nodes: Sequence[Hashable] | None, kinds: Kinds
) -> Roles:
    """If nothing is said of groups, look among the columns that the user has not named.

    Of a Dask frame, only the first partition is searched.
    """
    if roles.groups is not None or roles.has("counts"):
        return roles
    declared = kinds if isinstance(kinds, Mapping) else ()
    chosen = locate([*(nodes or ()), *declared, *roles.named(table.columns)], table.columns)
    if len(set(chosen.values())) == len(table.columns):
        return roles
    frame = roles.blanked(table.partitions[0].compute() if is_partitioned(table) else table)
    position = _best(frame, find_identifiers(frame, set(chosen.values())))
    if position is None:
        return roles
    name = frame.columns[position]
    warn(
        f"Column {name!r} is an identifier that repeats. It is not modelled, and rows that share "
        "it are taken as one group. If the rows are independent, say groups=False. To model the "
        "column, declare its kind in columns=.",
        DataWarning,
    )
    return replace(roles, groups=name, groups_found=True)


def _best(frame: pd.DataFrame, positions: list[int]) -> int | None:
    """Of several, such as person and household, the coarsest that leaves ample groups."""
    groups = {}
    for position in positions:
        column = frame.iloc[:, position]
        count = column.nunique()
        if _LEAST_GROUPS <= count <= (1 - _LEAST_REPEATED_SHARE) * column.count():
            groups[position] = count + int(column.isna().sum())
    ample = [position for position, count in groups.items() if count >= _AMPLE_GROUPS]
    if ample:
        return min(ample, key=groups.__getitem__)
    return max(groups, key=groups.__getitem__, default=None)
