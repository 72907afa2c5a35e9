"""From a table to a graph."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np

from kcef_graph._common.parallel import progress_bar, single_threaded, streams
from kcef_graph._common.types import Seed
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.partitions import is_partitioned
from kcef_graph._data.reading import training_frame
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Codes, Companions, Graph, Kinds, PerRow, Table
from kcef_graph._fit.censoring.filling import with_ranges_drawn
from kcef_graph._fit.chained import chained_filling
from kcef_graph._fit.intake import Intake
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.units import effective
from kcef_graph._series.graphs import row_graph
from kcef_graph._series.training import Ordered
from kcef_graph._structure.climbing import Change, Climber, Parents
from kcef_graph._structure.constraints import Constraints, Edge, parse
from kcef_graph._structure.score import MOST_ROWS, Scores
from kcef_graph._structure.series import named_edges, wide_search, with_chosen_past
from kcef_graph._structure.variables import Variable, describe

_SPARE = 4
_GROUP_ROWS = 100
"""Holding out a group costs the cube of its size."""


def learn_graph(
    data: Table,
    *,
    required: Graph | None = (),
    forbidden: Graph | None = (),
    max_parents: int | None = None,
    columns: Kinds = None,
    weights: PerRow = None,
    counts: PerRow = None,
    groups: PerRow = None,
    time: Hashable = None,
    events: Companions = None,
    entry: Companions = None,
    exposure: Companions = None,
    na_values: Codes = None,
    encoding: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> nx.DiGraph:
    """Search for the DAG with the best held-out likelihood, on at most 2,000 rows a fit.

    Each node is scored by a quick nonlinear, heteroscedastic regression, and each edge must earn
    log(rows × columns) nats. A direction is evidence of cause only under strong assumptions, and
    arbitrary where both fit equally well, as for linear Gaussian or categorical pairs.

    Args:
        data: A table in any form that `kg.fit` takes. Cells may be missing.
        required: Edges that the graph must have: (parent, child) pairs, a DiGraph, or a path,
            text or frame as in `kg.read_graph`.
        forbidden: Edges that it must not have. Their reverses stay allowed.
        max_parents: The most parents that any node may have.
        columns: Column types by name, as in `kg.fit`.
        weights: Sampling weights, as in `kg.fit`.
        counts: How many independent rows each row stands for, as in `kg.fit`.
        groups: A column's name, or one label for each row. Rows of one group are held out together.
        time: As in `kg.fit`. The graph then has lags and histories too, which `max_parents` does
            not count. To forbid one of a column's is to forbid all.
        events: As in `kg.fit`. Unless required, such a time gets no children but its marks,
            which are blank without an event.
        entry: As in `kg.fit`.
        exposure: As in `kg.fit`. Unless required, such a count gets no children.
        na_values: Codes that mean missing, as in `kg.fit`.
        encoding: That of a text file, as in `kg.fit`.
        rng: A seed or a NumPy generator.
        n_jobs: How many processes score parent sets, as in joblib. It never changes the result.
        progress: Whether to show a counter; `None` shows one on a terminal or in a notebook.

    Returns:
        A new graph with one node per usable column, ready for `kg.fit`.

    Raises:
        DataError: The table, the weights or the groups cannot be used.
        GraphError: The constraints name an unknown column, or no DAG can meet them.

    >>> list(kg.learn_graph(table, forbidden=[("y", "x")]).edges)
    [('x', 'y')]
    """
    order, search = streams(rng, 2)
    roles = Roles(
        weights,
        counts,
        groups,
        encoding=encoding,
        na_values=na_values,
        events=events,
        entry=entry,
        exposure=exposure,
    )
    if time is not None:
        table = Ordered.of(training_frame(data, roles, columns), time, None, columns, roles)
        edges = named_edges(table, required), named_edges(table, forbidden)
        in_rows = [list(row_graph(own).edges) for own in edges]
        constraints = parse(table.sheet.schema.names, in_rows[0], in_rows[1], max_parents)
        within = learn_within_rows(table, search, n_jobs, progress, constraints)
        return with_chosen_past(table, within, *edges)
    frame = data if is_partitioned(data) else training_frame(data, roles, columns, whole=True)
    intake = Intake.of(frame, None, columns, roles, order)
    constraints = parse(intake.schema.names, required, forbidden, max_parents)
    return learn(intake, search, n_jobs, progress, constraints)


def learn(
    intake: Intake,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
    constraints: Constraints,
) -> nx.DiGraph:
    """The best DAG found over the intake's columns."""
    schema, sample = intake.schema, _chosen(intake.rows.held)
    if schema.noted:
        values = single_threaded(partial(with_ranges_drawn, comparable=True), schema, sample, rng)
        sample = sample.having(values)
        stages = intake.stages()
        backward = {(int(j), int(k)) for j, k in np.argwhere(stages[:, None] > stages)}
        forbidden = constraints.forbidden | (backward - constraints.required)
        constraints = replace(constraints, forbidden=forbidden)
    with progress_bar("Scoring parent sets", None, progress) as bar:
        found = single_threaded(_search, schema, sample, constraints, rng, n_jobs, bar)
    graph = nx.empty_graph(schema.names, nx.DiGraph)
    for child, parents in zip(schema.names, found, strict=True):
        graph.add_edges_from((schema.names[parent], child) for parent in sorted(parents))
    return graph


def learn_within_rows(
    table: Ordered,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
    constraints: Constraints,
) -> nx.DiGraph:
    """The edges between the columns of one row of a series, given what the past says of each."""
    intake, constraints = wide_search(table, constraints, rng)
    graph = learn(intake, rng, n_jobs, progress, constraints)
    return nx.DiGraph(graph.subgraph(table.sheet.schema.names))


def _chosen(sample: Sample) -> Sample:
    """Random rows from as many groups as can be, and more of them where cells are missing."""
    seen = ~np.isnan(sample.values[: _SPARE * MOST_ROWS])
    size = int(MOST_ROWS / max(seen.mean() ** 3, 1 / _SPARE))
    sizes = np.diff(sample.starts, append=len(sample))
    place = np.arange(len(sample)) - sample.starts.repeat(sizes)
    first = np.argsort(place, kind="stable")[:size]
    rows = sample[np.sort(first[place[first] < _GROUP_ROWS])]
    return replace(rows, weight=effective(rows.weight))


def _search(
    schema: Schema,
    sample: Sample,
    constraints: Constraints,
    rng: np.random.Generator,
    n_jobs: int | None,
    bar: Any,
) -> Parents:
    scores = Scores(_variables(schema, sample), sample, n_jobs, bar)
    graph = Climber(scores, len(schema.columns), constraints).best()
    seen = ~np.isnan(sample.values)
    if seen.all() or seen.sum(axis=0).min() < MIN_ROWS:
        return graph
    parents = dict(enumerate(map(sorted, graph)))
    filled = sample.having(chained_filling(schema, sample, parents, rng))
    false = _selected(graph, scores, Scores(_variables(schema, filled), filled, n_jobs, bar))
    constraints = replace(constraints, forbidden=constraints.forbidden | false)
    return Climber(scores, len(schema.columns), constraints).best() if false else graph


def _variables(schema: Schema, sample: Sample) -> list[Variable]:
    return [
        describe(column, sample.having(codes[:, None]))
        for column, codes in zip(schema.columns, sample.values.T, strict=True)
    ]


def _selected(graph: Parents, observed: Scores, filled: Scores) -> set[Edge]:
    """The pairs that are related in the rows that have them, and all but unrelated once filled.

    That happens where a blank depends on their common child. Filling undoes it, but would invent
    edges of its own if it guided the search.
    """
    # Each edge is judged beside its child's other parents, and alone.
    trials = [
        (parent, child, others)
        for child, parents in enumerate(graph)
        for parent in parents
        for others in (parents - {parent}, frozenset[int]())
    ]
    moves = [(Change(child, others, others | {parent}),) for parent, child, others in trials]
    found: set[Edge] = set()
    for (parent, child, _), as_observed, as_filled in zip(
        trials, observed.gains(moves), filled.gains(moves), strict=True
    ):
        if as_observed > 0 and as_filled < -filled.costs[parent, child] / 2:
            found |= {(parent, child), (child, parent)}
    return found
