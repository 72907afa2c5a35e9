"""What a user says of a table's rows: their weights, their groups, and codes that mean missing."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.frames import aligned, as_series
from kcef_graph._data.names import locate, suggest
from kcef_graph._data.types import Codes, PerRow

NO_WEIGHT = "Every weight is 0, so no row is left to fit. Give some a weight above zero."


def _is_name(given: object) -> bool:
    return given is not None and (isinstance(given, tuple) or not pd.api.types.is_list_like(given))


def _listed(codes: Any) -> tuple[Hashable, ...]:
    return tuple(map(cells.plain, codes if pd.api.types.is_list_like(codes) else [codes]))


class Roles(NamedTuple):
    """`weights` and `groups` are each a column's name, one value for each row, or None."""

    weights: PerRow = None
    groups: PerRow = None
    na_values: Codes = None

    def named(self, names: Iterable[Hashable]) -> list[Hashable]:
        """The table's columns that are weights or groups, and so no nodes."""
        names, found = list(names), []
        for role, given in (("weights", self.weights), ("groups", self.groups)):
            if _is_name(given):
                if not (position := locate([given], names)):  # type: ignore[list-item]
                    raise DataError(
                        f"{role}= names {given!r}, which the table lacks. {suggest(given, names)}"
                    )
                found += [names[k] for k in position.values()]
        return found

    def beside(self, index: pd.Index) -> "Roles":
        """With any Series put in the order of this index, for a table that is to be renumbered."""

        def ordered(values: Any, role: str) -> Any:
            values = aligned(values, index, role)
            return getattr(values, "array", values)

        weights, groups = ordered(self.weights, "weights"), ordered(self.groups, "groups")
        return self._replace(weights=weights, groups=groups)

    @property
    def by_name(self) -> bool:
        return all(given is None or _is_name(given) for given in (self.weights, self.groups))

    def _column(self, role: str, frame: pd.DataFrame) -> tuple[pd.Series, Hashable]:
        given = getattr(self, role)
        if _is_name(given):
            return frame.iloc[:, locate([given], frame.columns)[given]], given
        series = as_series(aligned(given, frame.index, role), role)
        if len(series) != len(frame):
            raise DataError(
                f"{role}= has {len(series):,} values for {len(frame):,} rows. Give one for each."
            )
        return series, role

    def weight(self, frame: pd.DataFrame) -> Array:
        if self.weights is None:
            return np.ones(len(frame))
        series, name = self._column("weights", frame)
        weight = cells.numbers(series, name)
        for rows, fault in ((np.isnan(weight), "missing"), (weight < 0, "negative")):
            if rows.any():
                raise DataError(
                    f"The weights ({name!r}) may not be {fault}, but have "
                    f"{cells.first(series, rows)}. Correct them, or set them to 0 to leave those "
                    "rows out."
                )
        return weight

    def group(self, frame: pd.DataFrame, salt: int) -> Array | None:
        """A uniform number for each row's group, which depends on its label and the salt alone."""
        if self.groups is None:
            return None
        series, name = self._column("groups", frame)
        rows, labels = cells.distinct(series, name)
        if (rows < 0).any():
            raise DataError(
                f"The groups ({name!r}) may not be missing, but have "
                f"{cells.first(series, rows < 0)}. Give such a row a label of its own, or drop it."
            )
        texts = [
            f"{salt} {int(x) if isinstance(x, float) and x.is_integer() else x}" for x in labels
        ]
        return np.asarray(pd.util.hash_array(np.array(texts, dtype=object))[rows] / 2.0**64)

    def codes(self, names: Iterable[Hashable]) -> dict[Hashable, tuple[Hashable, ...]]:
        """The codes that mean missing, for each column that has any."""
        names = list(names)
        if not isinstance(self.na_values, Mapping):
            return {} if self.na_values is None else dict.fromkeys(names, _listed(self.na_values))
        positions = locate(self.na_values, names)
        for name in self.na_values:
            if name not in positions:
                raise DataError(
                    f"na_values= names {name!r}, which the table lacks. {suggest(name, names)}"
                )
        return {names[k]: _listed(self.na_values[name]) for name, k in positions.items()}

    def within(self, names: Iterable[Hashable]) -> "Roles":
        """Without the codes of any column but these."""
        if not isinstance(self.na_values, Mapping):
            return self
        kept = {name: self.na_values[name] for name in locate(self.na_values, names)}
        return self._replace(na_values=kept or None)

    def blanked(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame with those codes blanked, but for its weights and groups."""
        result, codes = frame.copy(deep=False), self.codes(frame.columns)
        reserved = self.named(frame.columns)
        for position, name in enumerate(frame.columns):
            if name in codes and name not in reserved:
                result.isetitem(position, cells.blanked(frame.iloc[:, position], codes[name]))
        return result
