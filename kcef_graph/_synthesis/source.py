"""Sorting a table's columns into those to model and those to make afresh."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data import screening
from kcef_graph._data.dtypes import cast_numbers, dtype_name
from kcef_graph._data.frames import from_columns
from kcef_graph._data.identifiers import find_identifiers
from kcef_graph._data.infer import unusable_reason
from kcef_graph._data.names import listing, locate
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Kinds
from kcef_graph._synthesis.identifiers import Identifiers

_KEY_ROWS = 5000
_ROWS_A_KEY = 3


@dataclass(frozen=True, eq=False)
class Source:
    """A table, and those of its columns that `kg.fit` would leave out but synthesis does not."""

    frame: pd.DataFrame
    times: list[Hashable]
    identifiers: dict[Hashable, Identifiers]
    empty: list[Hashable]

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        nodes: Sequence[Hashable],
        kinds: Kinds,
        roles: Roles,
        needed: Sequence[Hashable] = (),
    ) -> "Source":
        """`nodes` are the columns that a graph names. The `needed` are no identifiers."""
        names = list(frame.columns)
        blanked = roles.blanked(frame)
        settled = set(locate([*nodes, *(kinds or ()), *roles.named(names)], names).values())
        settled |= {
            k for k in locate(needed, names).values() if not screening.holds_times(frame.iloc[:, k])
        }
        reasons = {
            name: unusable_reason(name, cells)
            for position, (name, cells) in enumerate(blanked.items())
            if position not in settled
        }
        found = [names[position] for position in find_identifiers(blanked, settled)]
        if doubtful := [name for name in found if not reasons[name]]:
            warn(
                f"Taken for identifiers, and given fresh values: {listing(doubtful)}. To model "
                "such a column, declare its kind in columns=.",
                DataWarning,
            )
        grouping = Roles(groups=roles.groups).named(names)
        reasons |= dict.fromkeys([*found, *grouping], screening.IDENTIFIER)

        def having(*starts: str) -> list[Hashable]:
            return [name for name, reason in reasons.items() if reason.startswith(starts)]

        keys = having(screening.IDENTIFIER, screening.ROW_NUMBER)
        fresh = {name: Identifiers.like(name, blanked[name]) for name in keys}
        return cls(frame, having(screening.DATES), fresh, having(screening.EMPTY))

    def table(self, schema: Schema, codes: Array) -> pd.DataFrame:
        """Rows of codes with the source's columns and dtypes, and then any stated columns."""
        index, own = pd.RangeIndex(len(codes)), dict(self.frame.items())
        made = dict(schema.decode(codes).items())
        for name in schema.names:
            whole = name in own and own[name].dtype.kind in "iu"
            if whole and made[name].dtype.kind == "f":
                values = made[name].to_numpy(float, na_value=np.nan)
                made[name] = cast_numbers(values, dtype_name(own[name].dtype))
        for name in self.empty:
            made.setdefault(name, own[name].iloc[:0].reset_index(drop=True).reindex(index))
        made = {name: fresh(len(codes)) for name, fresh in self.identifiers.items()} | made
        return from_columns({name: made[name] for name in own | made if name in made}, index)


def keys_first(frame: pd.DataFrame) -> pd.DataFrame:
    """The columns in their order, but with each after any whose value determines it.

    A full graph can then find the lookup, which it cannot do backwards.
    """
    head = frame.iloc[:: len(frame) // _KEY_ROWS + 1]
    codes = [pd.factorize(cells.astype(str))[0] + 1 for _, cells in head.items()]
    counts = [len(np.unique(column)) for column in codes]
    keys = [k for k, count in enumerate(counts) if count * _ROWS_A_KEY <= len(head)]
    # A column's place is the position that it stands at or follows, and how far behind.
    places = [(k, 0) for k in range(len(codes))]
    for own in sorted(keys, key=lambda k: -counts[k]):
        for key in (k for k in keys if counts[k] > counts[own] > 1):
            pairs = pd.unique(codes[key] * (len(head) + 1) + codes[own])
            if len(pairs) == counts[key]:
                position, behind = places[key]
                places[own] = max(places[own], (position, behind + 1))
    return frame.iloc[:, sorted(range(len(codes)), key=places.__getitem__)]
