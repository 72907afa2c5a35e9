"""A series as a wide table of columns and their past, for the search and the tests of a graph."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import GraphError
from kcef_graph._common.parallel import single_threaded
from kcef_graph._data.dag import directed_graph, is_keyword, refuse_hidden_causes
from kcef_graph._data.files.graphs.edges import BIDIRECTED
from kcef_graph._data.lags import History, Lag
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Graph, Kinds
from kcef_graph._fit.intake import Intake
from kcef_graph._fit.rows import Rows
from kcef_graph._fit.units import effective
from kcef_graph._series import graphs
from kcef_graph._series.choosing import main_recipe, matrix_of, schema_of
from kcef_graph._series.fitting import sample_of, units_of
from kcef_graph._series.process import shown
from kcef_graph._series.recipe import Allowance
from kcef_graph._series.signals import Elapsed, reach_of
from kcef_graph._series.training import Ordered
from kcef_graph._structure.constraints import Constraints

Claim = tuple[Hashable, Hashable, tuple[Hashable, ...]]
"""A node, and another that it is independent of given some more."""

_AMPLE_GROUPS = 30
"""With fewer groups, blocks of time are the units of a test."""


def wide_intake(table: Ordered, names: tuple[Hashable, ...], rng: np.random.Generator) -> Intake:
    """Columns and features side by side, in the rows that lie far enough into their groups."""
    sheet = table.sheet
    depth = max(map(reach_of, names))
    rows = np.flatnonzero((sheet.present.position >= depth) & (table.weight > 0))
    units = units_of(sheet, len(sheet.starts) >= _AMPLE_GROUPS)
    marks = sample_of(sheet, table.weight, units, rng)[rows]
    values = matrix_of(names, sheet.recording(), rows)
    sample = replace(marks, values=values, weight=effective(marks.weight))
    schema = schema_of(names, sheet.schema)
    return Intake(schema, Rows.of(sample), Roles(groups="unit"), None, None, None)


def _chosen(table: Ordered, allowance: Allowance) -> tuple[Hashable, ...]:
    return single_threaded(main_recipe, table.survey, allowance).parents


def wide_search(
    table: Ordered, constraints: Constraints, rng: np.random.Generator
) -> tuple[Intake, Constraints]:
    """The search for edges within a row, where each column keeps what the past says of it."""
    names, changing = table.sheet.schema.names, table.changing
    past = {name: _chosen(table, Allowance(name, (), changing, changing)) for name in changing}
    wide = (*names, *dict.fromkeys(parent for own in past.values() for parent in own))
    required = {(wide.index(parent), wide.index(name)) for name in past for parent in past[name]}
    constants = set(map(names.index, table.constants))
    settled = constants | set(range(len(names), len(wide)))
    barred = {(j, k) for j in range(len(wide)) for k in settled if not {j, k} <= constants}
    constraints = Constraints(
        constraints.required | required,
        constraints.forbidden | (barred - constraints.required),
        constraints.max_parents + max(map(len, past.values()), default=0),
    )
    return wide_intake(table, wide, rng), constraints


def named_edges(table: Ordered, edges: Any) -> nx.DiGraph:
    """Required or forbidden edges, with their lags and histories as such."""
    names = table.sheet.schema.names
    graph = directed_graph(() if edges is None else edges, names)
    refuse_hidden_causes(graph)
    return graphs.with_past_named(graph, names, table.timeline.name)


def with_chosen_past(
    table: Ordered, within: nx.DiGraph, required: nx.DiGraph, forbidden: nx.DiGraph
) -> nx.DiGraph:
    """A graph of edges within a row, with the lags and histories that held-out rows ask for."""
    graph = nx.DiGraph(within)
    for name in table.changing:
        wanted = list(required.pred[name]) if name in required else []
        barred = list(forbidden.pred[name]) if name in forbidden else []
        unread = [parent.column for parent in barred if isinstance(parent, Lag | History)]
        offered = tuple(column for column in table.changing if column not in unread)
        named = [*within.pred[name], *(p for p in wanted if isinstance(p, Lag))]
        chosen = _chosen(table, Allowance(name, tuple(named), offered, offered))
        parents = [shown(p) for p in (*wanted, *chosen) if not isinstance(p, Elapsed)]
        graph.add_edges_from((p, name) for p in parents if p not in map(shown, barred))
    return graph


def _claims(table: Ordered, allowances: Sequence[Allowance]) -> Iterator[Claim]:
    """Given its parents, a column is independent of those before it, and of every lag.

    The lags go one step further back than any that the graph has.
    """
    lags = (p.steps for own in allowances for p in own.named if isinstance(p, Lag))
    steps = range(1, max(lags, default=0) + 2)
    past = [Lag(name, k) for name in table.changing for k in steps]
    for place, allowance in enumerate(allowances):
        if allowance.column in table.constants:
            continue
        given = tuple(dict.fromkeys([*allowance.named, *_chosen(table, allowance)]))
        earlier = [own.column for own in allowances[:place]]
        earlier += [name for name in table.constants if name not in earlier]
        unread = [lag for lag in past if lag.column not in allowance.histories]
        yield from ((allowance.column, n, given) for n in (*earlier, *unread) if n not in given)


def wide_claims(
    frame: pd.DataFrame,
    graph: Graph,
    time: Hashable,
    kinds: Kinds,
    roles: Roles,
    rng: np.random.Generator,
) -> tuple[Intake, list[Claim]]:
    """The independences that a graph over time implies, and the rows to test them on."""
    if is_keyword(graph):
        table = Ordered.of(frame, time, None, kinds, roles)
        allowances = graphs.keyword_allowances(graph, table.column_order, table.constants)
    else:
        given = directed_graph(graph, frame.columns)
        if given.graph.get(BIDIRECTED):
            raise GraphError(
                "With time=, a graph can have no hidden cause, which would tie every row to all "
                "before it. Drop the edges with <->."
            )
        named = graphs.with_past_named(given, frame.columns, time)
        table = Ordered.of(frame, time, list(graphs.row_graph(named)), kinds, roles)
        allowances = graphs.named_allowances(named, table.sheet.schema.names)
    claims = list(_claims(table, allowances))
    read = (name for node, other, parents in claims for name in (node, other, *parents))
    return wide_intake(table, tuple(dict.fromkeys([*table.sheet.schema.names, *read])), rng), claims
