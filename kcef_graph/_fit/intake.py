"""From the user's table to a schema and training rows: the first half of every fit's preamble."""

from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, GraphError
from kcef_graph._common.types import Array
from kcef_graph._data.counts import refuse_frequencies
from kcef_graph._data.dag import graph_over, is_keyword
from kcef_graph._data.frames import as_frame
from kcef_graph._data.grouping import with_found_groups
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.kinds import Categorical
from kcef_graph._data.names import locate
from kcef_graph._data.observation import is_range
from kcef_graph._data.partitions import is_partitioned
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Graph, Kinds, Table
from kcef_graph._fit.copies import with_copies_together
from kcef_graph._fit.partitions import Partitioned
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.units import Units


@dataclass(frozen=True, eq=False)
class Intake:
    """A table's columns and rows, with their weights and folds.

    Attributes:
        roles: How the rows were collected, as a model remembers it.
        kinds: Those that the user declared, and that of the groups if they are a column.
        cluster: The position of the groups' column, if it is modelled. The model is then one of
            these very groups, so rows are held out singly, while errors still allow for groups.
        keys: Those of the rows in the table's order; None if it was too long to hold.
    """

    schema: Schema
    rows: Rows
    roles: Roles
    kinds: Kinds
    cluster: int | None
    keys: Array | None

    @classmethod
    def of(
        cls,
        data: Table,
        names: Sequence[Hashable] | None,
        kinds: Kinds,
        roles: Roles,
        rng: np.random.Generator,
    ) -> "Intake":
        """The named columns, or every usable one. `rng` must be unused, from `streams`."""
        table: Any = data if is_partitioned(data) else as_frame(data)
        columns = list(table.columns)
        roles = with_found_groups(roles, table, names, kinds)
        cluster = _groups_among(names or (), roles, columns)
        folding = roles
        if cluster is not None:
            folding = replace(roles, groups=False, na_values=_codes(roles, columns))
            kinds = _with_labels(kinds, cluster)
        salt = int(deepcopy(rng).integers(2**63))
        if is_partitioned(table):
            table = Partitioned.of(table, names, kinds, folding)
            folding = replace(folding, na_values=None)
        if isinstance(table, Partitioned):
            keys = None
            schema, rows = table.survey(names, kinds, salt, rng)
        else:
            schema, rows, keys = _read(table, names, kinds, folding, salt, rng)
        intake = cls(
            _with_codes(schema, _codes(roles, columns), columns),
            rows,
            roles.remembered(),
            kinds,
            None if cluster is None else schema.index(cluster),
            keys,
        )
        intake._check_groups()
        return intake

    def _check_groups(self) -> None:
        if not self.roles.has("groups"):
            return
        held = self.rows.held
        if self.cluster is not None and np.isnan(held.values[:, self.cluster]).any():
            raise DataError(
                f"The groups ({self.roles.groups!r}) may not be missing. Give such a row a label "
                "of its own, or drop it."
            )
        if self.units(held).size < 2:
            raise DataError(
                "All rows are in one group, so none can be held out. Give at least two groups, or "
                "none."
            )

    def stages(self) -> Array:
        """1 for a time with events or entries, 2 for a column that is blank without an event, as
        its cause is, 3 for a count with an exposure, and 0 for the others.

        Censoring and entry may depend only on a time's parents, and a count says little without
        its exposure. So where the user gives no graph, no edge leads to an earlier stage.
        """
        held, columns = self.rows.held, self.schema.columns
        stages = np.zeros(len(columns))
        for place, position in enumerate(self.schema.noted):
            observation = columns[position].observation
            if observation.exposure is not None:
                stages[position] = 3
            if held.notes is None or (observation.events is None and observation.entry is None):
                continue
            if (is_censored := is_range(held.notes[:, place])).any():
                stages[np.isnan(held.values[is_censored]).all(axis=0) & (stages == 0)] = 2
            stages[position] = 1
        return stages

    def places(self, sample: Sample) -> Array:
        """Where some of the rows stand among those of a table that is in memory."""
        assert self.keys is not None
        order = np.argsort(self.keys)
        return np.asarray(order[np.searchsorted(self.keys[order], sample.key)])

    def units(self, sample: Sample) -> Units:
        """The independent units behind some of the rows."""
        if self.cluster is not None:
            return Units.of(sample.weight, sample.values[:, self.cluster], sample.count)
        # Counts say that rows are independent, even if copies are held out together.
        is_independent = sample.count is not None and not self.roles.has("groups")
        return Units.of(sample.weight, None if is_independent else sample.group, sample.count)


def observed_graph(
    frame: pd.DataFrame, graph: Graph, kinds: Kinds, roles: Roles
) -> tuple[nx.DiGraph, list[Hashable]]:
    """A causal graph with a node for each column, and those of its nodes that the table has."""
    reserved = roles.named(frame.columns) if is_keyword(graph) else []
    graph = graph_over(graph, frame.drop(columns=reserved), kinds)
    observed = list(locate(graph, frame.columns))
    _groups_among(observed, roles, list(frame.columns))
    return graph, observed


def _groups_among(
    names: Sequence[Hashable], roles: Roles, columns: list[Hashable]
) -> Hashable | None:
    """The name that is also that of the groups, if any. No other role may be a node."""
    for name in locate(names, replace(roles, groups=None).named(columns)):
        raise GraphError(
            f"Column {name!r} gives weights, counts, events, entries or exposures, and so is no "
            "node. Leave it out of the graph, or pass a copy of it."
        )
    return next(iter(locate(names, roles.named(columns))), None)


def _with_labels(kinds: Kinds, name: Hashable) -> Kinds:
    """Groups are labels, even where they are numbered."""
    if isinstance(kinds, Mapping | None):
        return {name: Categorical(), **(kinds or {})}
    return kinds


def _codes(roles: Roles, columns: list[Hashable]) -> dict[Hashable, tuple[Hashable, ...]]:
    reserved = roles.named(columns)
    return {name: codes for name, codes in roles.codes(columns).items() if name not in reserved}


def _with_codes(
    schema: Schema, codes: dict[Hashable, tuple[Hashable, ...]], columns: list[Hashable]
) -> Schema:
    found = locate(schema.names, columns)
    return Schema(
        tuple(replace(c, missing=codes.get(columns[found[c.name]], ())) for c in schema.columns)
    )


def _read(
    frame: pd.DataFrame,
    names: Sequence[Hashable] | None,
    kinds: Kinds,
    roles: Roles,
    salt: int,
    rng: np.random.Generator,
) -> tuple[Schema, Rows, Array]:
    """A table that is in memory."""
    marks = roles.marks(frame, salt)
    cells = roles.blanked(frame)
    if roles.has("weights") and roles.counts is None and marks.group is None:
        companions = [c for own in roles.observations(frame.columns).values() for c in own.columns]
        unsaid = [name for name in roles.named(frame.columns) if name not in companions]
        told = None if names is None else [*names, *companions]
        refuse_frequencies(cells.drop(columns=unsaid), told, roles.weight(frame))
    if marks.count is None:
        keys = rng.random(len(frame))[marks.rows]
    else:
        keys = rng.random(len(marks.rows))
    if marks.count is not None or len(marks.rows) < len(frame):
        cells = cells.iloc[marks.rows]
    schema = infer_schema(cells, names, kinds, roles)
    group = keys if marks.group is None else marks.group
    recorded = Sample(np.empty((len(keys), 0)), marks.weight, group, keys, marks.count)
    recorded = recorded.reading(schema, cells)
    together = with_copies_together(schema, recorded, roles, rng)
    changed = together.values is not recorded.values or together.group is not recorded.group
    rows = replace(Rows.of(together), recorded=Rows.of(recorded) if changed else None)
    return schema, rows, keys
