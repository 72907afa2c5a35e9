"""What a user says of how a table's rows were collected, and of its codes that mean missing."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.counts import in_pieces
from kcef_graph._data.frames import aligned, as_series
from kcef_graph._data.names import locate, suggest
from kcef_graph._data.observation import Observation
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Codes, Companions, PerRow

NO_WEIGHT = "Every weight is 0, so no row is left. Give some a weight and a count above zero."

_PER_ROW = ("weights", "counts", "groups")
"""The roles that are a column's name or one value for each row. `Roles` has a field for each."""
_PER_COLUMN = ("events", "entry", "exposure")
"""The roles that map columns to others. A model remembers them in each column's `Observation`."""
_EXAMPLES = {
    "events": {"time": "died"},
    "entry": {"age": "age_in"},
    "exposure": {"claims": "years"},
}


@dataclass(frozen=True)
class Unsaved:
    """In a model's memory, a role that was given as one value for each row."""


@dataclass(frozen=True, eq=False)
class Marks:
    """The rows of a frame that have any weight. A row with a count is cut into several pieces.

    Attributes:
        rows: The position in the frame of each row or piece.
        weight: Its sampling weight times its count.
        count: How many independent rows it stands for; None without counts.
        group: A uniform number that its group shares; None without groups.
    """

    rows: Array
    weight: Array
    count: Array | None
    group: Array | None


def _is_name(given: object) -> bool:
    return isinstance(given, tuple) or not pd.api.types.is_list_like(given)


def _listed(codes: Any) -> tuple[Hashable, ...]:
    return tuple(map(cells.plain, codes if pd.api.types.is_list_like(codes) else [codes]))


@dataclass(frozen=True, eq=False)
class Roles:
    """`weights`, `counts` and `groups` are each a column's name, or one value for each row.

    None leaves a role unsaid, so that a model's memory may fill it. False says that there is none.

    Attributes:
        encoding: That of the table's file, if the user names it.
        groups_found: Whether the groups are an identifier that the user never named. It may then
            have gaps, and be absent from later tables.
    """

    weights: PerRow = None
    counts: PerRow = None
    groups: PerRow = None
    encoding: str | None = field(default=None, kw_only=True)
    groups_found: bool = field(default=False, kw_only=True)
    na_values: Codes = field(default=None, kw_only=True)
    events: Companions = field(default=None, kw_only=True)
    entry: Companions = field(default=None, kw_only=True)
    exposure: Companions = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for role in _PER_COLUMN:
            if self.has(role) and not isinstance(getattr(self, role), Mapping):
                raise TypeError(
                    f"{role}= must map a column to the one that goes with it, as in "
                    f"{role}={_EXAMPLES[role]}."
                )

    def has(self, role: str) -> bool:
        return getattr(self, role) is not None and getattr(self, role) is not False

    def given(self) -> Iterator[tuple[str, Any]]:
        return ((role, getattr(self, role)) for role in _PER_ROW if self.has(role))

    @property
    def by_name(self) -> bool:
        return all(_is_name(given) for _, given in self.given())

    @property
    def columns(self) -> int:
        """The most columns that have a role."""
        return len(list(self.given())) + sum(len(getattr(self, r) or ()) for r in _PER_COLUMN)

    def _per_row(self, names: list[Hashable]) -> list[Hashable]:
        return [_found(role, given, names) for role, given in self.given() if _is_name(given)]

    def named(self, names: Iterable[Hashable]) -> list[Hashable]:
        """The table's columns that have a role, and so are no nodes of a keyword graph."""
        names = list(names)
        companions = [name for own in self.observations(names).values() for name in own.columns]
        return list(dict.fromkeys([*self._per_row(names), *companions]))

    def observations(self, names: Iterable[Hashable]) -> dict[Hashable, Observation]:
        """For each of a table's columns that has any, the others that go with it."""
        names = list(names)
        found: dict[Hashable, dict[str, Any]] = {}
        for role in _PER_COLUMN:
            for owner, given in (getattr(self, role) or {}).items():
                own = found.setdefault(_found(role, owner, names), {})
                is_pair = isinstance(given, tuple | list) and len(given) == 2
                if role == "events" and is_pair and not locate([tuple(map(str, given))], names):
                    given, own["event_codes"] = given[0], _listed(given[1])
                if not _is_name(given):
                    raise TypeError(f"{role}= takes names of columns, as in {_EXAMPLES[role]}.")
                own[role] = _found(role, given, names)
        observations = {owner: Observation(**own) for owner, own in found.items()}
        for owner, observation in observations.items():
            _check_companions(owner, observation, observations)
        return observations

    def of_rows(self) -> "Roles":
        """Without `events`, `entry` and `exposure`."""
        return replace(self, events=None, entry=None, exposure=None)

    def of_columns(self) -> "Roles":
        """Only `events`, `entry` and `exposure`."""
        return Roles(events=self.events, entry=self.entry, exposure=self.exposure)

    def require_recalled(self, said: "Roles", names: Iterable[Hashable]) -> None:
        """Name any column that these roles have from a model's memory, and that a table lacks."""
        for role in (role for role in _PER_COLUMN if getattr(said, role) is None):
            for given in (getattr(self, role) or {}).values():
                options = [given, given[0]] if isinstance(given, tuple) else [given]
                if not locate(options, names):
                    raise DataError(_forgotten(role, options[-1]))

    def recalling_columns(self, schema: Schema, names: Iterable[Hashable]) -> "Roles":
        """With any unsaid `events`, `entry` and `exposure` as a model's named columns had them."""
        present = locate(schema.names, names)
        recalled: dict[str, dict[Hashable, object]] = {role: {} for role in _PER_COLUMN}
        for column in (column for column in schema.columns if column.name in present):
            own = column.observation
            for role in (role for role in _PER_COLUMN if getattr(own, role) is not None):
                is_coded = role == "events" and own.event_codes
                name = getattr(own, role)
                recalled[role][column.name] = (name, own.event_codes) if is_coded else name
        unsaid: dict[str, Any] = {
            role: own or None for role, own in recalled.items() if getattr(self, role) is None
        }
        return replace(self, **unsaid)

    def remembered(self) -> "Roles":
        """What a model keeps: the names of columns, and never a value of a row."""
        arrays: dict[str, Any] = {
            role: Unsaved() for role, given in self.given() if not _is_name(given)
        }
        return replace(self.of_rows(), na_values=None, **arrays)

    def recalling(
        self, memory: "Roles", names: Iterable[Hashable], optional: Iterable[str] = ()
    ) -> "Roles":
        """With what is unsaid taken from a model's `memory`, for a table with these columns.

        A role that is `optional` stays unsaid if the table does not have it.
        """
        names = list(names)
        recalled: dict[str, Any] = {"encoding": self.encoding or memory.encoding}
        if self.groups is None and memory.groups_found:
            optional = [*optional, "groups"]
            recalled["groups_found"] = True
        for role in (role for role in _PER_ROW if getattr(self, role) is None):
            known = getattr(memory, role)
            if not memory.has(role) or locate([known], names):
                recalled[role] = known
            elif role not in optional:
                raise DataError(_forgotten(role, known))
        return replace(self, **recalled)

    def beside(self, index: pd.Index) -> "Roles":
        """With any Series put in the order of this index, for a table that is to be renumbered."""
        ordered = {role: aligned(given, index, role) for role, given in self.given()}
        plain = {role: getattr(given, "array", given) for role, given in ordered.items()}
        return replace(self, **plain)

    def _column(self, role: str, frame: pd.DataFrame) -> tuple[pd.Series, Hashable]:
        given = getattr(self, role)
        if _is_name(given):
            _found(role, given, list(frame.columns))
            return frame.iloc[:, locate([given], frame.columns)[given]], given
        series = as_series(aligned(given, frame.index, role), role)
        if len(series) != len(frame):
            raise DataError(
                f"{role}= has {len(series):,} values for {len(frame):,} rows. Give one for each."
            )
        return series, role

    def _amounts(self, role: str, frame: pd.DataFrame) -> Array:
        if not self.has(role):
            return np.ones(len(frame))
        series, name = self._column(role, frame)
        amounts = cells.numbers(series, name)
        for rows, fault in ((np.isnan(amounts), "missing"), (amounts < 0, "negative")):
            if rows.any():
                raise DataError(
                    f"The {role} ({name!r}) may not be {fault}, but have "
                    f"{cells.first(series, rows)}. Correct them, or set them to 0 to leave those "
                    "rows out."
                )
        if role == "counts" and (broken := ~np.isclose(amounts, amounts.round(), 1e-12)).any():
            raise DataError(
                f"The counts ({name!r}) must be whole, but have {cells.first(series, broken)}. "
                "Give numbers of rows with counts=, and sampling weights with weights=."
            )
        return amounts

    def count(self, frame: pd.DataFrame) -> Array | None:
        return self._amounts("counts", frame).round() if self.has("counts") else None

    def weight(self, frame: pd.DataFrame) -> Array:
        """Each row's sampling weight times its count."""
        weight = self._amounts("weights", frame)
        count = self.count(frame)
        return weight if count is None else weight * count

    def group(self, frame: pd.DataFrame, salt: int) -> Array | None:
        """A uniform number for each row's group, which depends on its label and the salt alone."""
        if not self.has("groups"):
            return None
        series, name = self._column("groups", frame)
        rows, labels = cells.distinct(series, name)
        if (rows < 0).any() and not self.groups_found:
            raise DataError(
                f"The groups ({name!r}) may not be missing, but have "
                f"{cells.first(series, rows < 0)}. Give such a row a label of its own, or drop it."
            )
        # A row that lacks its identifier is a group of its own.
        unnamed = np.flatnonzero(rows < 0)
        rows[unnamed] = len(labels) + np.arange(len(unnamed))
        labels += [("row", label) for label in frame.index[unnamed]]
        texts = [
            f"{salt} {int(x) if isinstance(x, float) and x.is_integer() else x}" for x in labels
        ]
        return np.asarray(pd.util.hash_array(np.array(texts, dtype=object))[rows] / 2.0**64)

    def marks(self, frame: pd.DataFrame, salt: int = 0) -> Marks:
        weight = self.weight(frame)
        if len(frame) and not weight.any():
            raise DataError(NO_WEIGHT)
        rows = np.flatnonzero(weight)
        weight = weight[rows]
        count = self.count(frame)
        if count is not None:
            origin, share = in_pieces(count[rows])
            weight = (weight / count[rows])[origin] * share
            rows = rows[origin]
            count = share
        group = self.group(frame, salt)
        return Marks(rows, weight, count, None if group is None else group[rows])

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
        return replace(self, na_values=kept or None)

    def blanked(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame with those codes blanked, but for its weights, counts and groups."""
        result = frame.copy(deep=False)
        codes = self.codes(frame.columns)
        reserved = self._per_row(list(frame.columns))
        for position, name in enumerate(frame.columns):
            if name in codes and name not in reserved:
                result.isetitem(position, cells.blanked(frame.iloc[:, position], codes[name]))
        return result


def _found(role: str, name: Hashable, names: list[Hashable]) -> Hashable:
    """The name as the table spells it."""
    if not (position := locate([name], names)):
        raise DataError(f"{role}= names {name!r}, which the table lacks. {suggest(name, names)}")
    return names[position[name]]


def _check_companions(
    owner: Hashable, own: Observation, observations: Mapping[Hashable, Observation]
) -> None:
    for name in (name for name in own.columns if name in observations):
        raise DataError(
            f"Column {name!r} goes with {owner!r}, and so is no node. Pass a copy of it for that."
        )
    if own.entry is not None and own.exposure is not None:
        raise DataError(f"Column {owner!r} has an entry and an exposure. Keep one of them.")


def _forgotten(role: str, known: object) -> str:
    if isinstance(known, Unsaved):
        fault = f"{role}= as one value for each row, which a model does not keep. Pass"
    else:
        fault = f"{role}={known!r}, and the table lacks that column. Add it, pass"
    return f"The model was fitted with {fault} {role}=, or say {role}=False if there are none."
