"""From a table with a time to a `Process`: fitting all nodes, or some again."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import cast

import networkx as nx
import pandas as pd

from kcef_graph._common.errors import DataError, GraphError
from kcef_graph._common.parallel import parallel_map, streams
from kcef_graph._common.types import Seed
from kcef_graph._data.dag import as_graph, build_dag, is_keyword
from kcef_graph._data.names import locate, one_or_many
from kcef_graph._data.reading import model_frame, training_frame
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Graph, Kinds, PerRow, Table
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.plan import Estimators, node_options
from kcef_graph._model.training import Forms, with_formulas
from kcef_graph._queries.series.future import column_named
from kcef_graph._series import graphs
from kcef_graph._series.process import Process, with_named_parents
from kcef_graph._series.signals import is_feature
from kcef_graph._series.training import Ordered, Training, in_order
from kcef_graph._stating.calls import statement_of
from kcef_graph._stating.forms import Form, Placed, parents_of
from kcef_graph._structure.constraints import parse
from kcef_graph._structure.search import learn_within_rows


def fit(
    data: Table,
    graph: Graph,
    time: Hashable,
    stated: Forms,
    columns: Kinds,
    estimator: Estimators,
    roles: Roles,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
) -> tuple[Process, Roles]:
    search, stream = streams(rng, 2)
    frame = training_frame(data, roles, columns)
    known = [*(name for name in frame.columns if str(name) != str(time)), *stated]
    stated = {name: with_named_parents(form, known, time) for name, form in stated.items()}
    edges = nx.DiGraph([(p, name) for name, form in stated.items() for p in parents_of(form)])
    edges.add_nodes_from(stated)
    frame = with_formulas(frame, stated, _without_lags(stated), columns, roles)
    if is_keyword(graph):
        table = Ordered.of(frame, time, None, columns, roles)
        names = table.column_order
        edges = graphs.row_graph(edges)
        if graph == "learn":
            constraints = parse(table.sheet.schema.names, list(edges.edges), (), None)
            graph = learn_within_rows(table, search, n_jobs, progress, constraints)
        edges.add_nodes_from(names)
        if lacking := [name for name in edges if name not in names]:
            raise GraphError(f"With time=, the stated node {lacking[0]!r} needs a column. Add it.")
        names = list(nx.lexicographical_topological_sort(edges, key=names.index))
        allowances = graphs.keyword_allowances(graph, names, table.constants)
    else:
        named = nx.DiGraph(as_graph(graph, frame.columns))
        named.remove_edges_from(list(named.in_edges([name for name in stated if name in named])))
        named = graphs.with_past_named(nx.compose(named, edges), known, time)
        table = Ordered.of(frame, time, list(graphs.row_graph(named)), columns, roles)
        names = list(table.sheet.schema.names)
        allowances = graphs.named_allowances(named, names)
    allowances = in_order(allowances, stated)
    options = node_options(table.sheet.schema, build_dag("independent", names), estimator, stated)
    training = Training.run(table, allowances, stated, options, stream, n_jobs, progress)
    return training.process, table.roles


def regrouped(process: Process, groups: PerRow) -> Process:
    """For a table whose groups have another name, or that has none."""
    if groups is None:
        return process
    return replace(process, groups=None if groups is False else cast(Hashable, groups))


def _kept(process: Process, names: Iterable[Hashable] | None) -> dict[Hashable, Form]:
    """The nodes that a refit leaves as they are, in the rows that have their parents."""
    network = process.network
    factors = {name: network.nodes[network.index(name)] for name in process.nodes}
    allowed = [own.column for own in process.allowances]
    chosen = fitted = [name for name in allowed if not factors[name].stated]
    if names is not None:
        chosen = [process.schema.names[column_named(process, name)] for name in one_or_many(names)]
    for name in (name for name in chosen if name not in fitted):
        raise GraphError(f"Node {name!r} is stated, and was not fitted. Leave it out of nodes=.")
    if not chosen:
        raise DataError("There is no fitted node to refit. Name one, or use kg.fit.")
    return {
        name: statement_of(own) or Placed(own, process.ranges[:, [process.schema.index(name)]])
        for name, own in factors.items()
        if name not in chosen
    }


def with_stated_formulas(process: Process, frame: pd.DataFrame) -> pd.DataFrame:
    """With any column that it lacks, and that a formula gives from the same row."""
    found = ((node.name, statement_of(node)) for node in process.network.nodes)
    stated = _without_lags({name: own for name, own in found if own is not None})
    return with_formulas(frame, stated, stated, None, Roles())


def refit(
    process: Process,
    memory: Roles,
    data: Table,
    names: Iterable[Hashable] | None,
    roles: Roles,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
) -> Training:
    """`memory` is how the process's own rows were collected, and `roles` is what is said now."""
    schema, kept = process.schema, _kept(process, names)
    frame = with_stated_formulas(process, model_frame(data, schema, memory, roles.encoding))
    codes = {c.name: c.missing for c in schema.columns if c.missing}
    said = replace(roles.recalling(memory, frame.columns), na_values=codes)
    roles = said.recalling_columns(schema, frame.columns)
    roles.require_recalled(said, list(frame.columns))
    present = locate(schema.names, frame.columns)
    kinds = {
        c.name: c.declaration(True) for c in schema.columns if c.declared and c.name in present
    }
    table = Ordered.of(frame, process.timeline.name, schema.names, kinds, roles)
    options = {f.name: f.estimator for f in process.network.nodes if isinstance(f.estimator, KCEF)}
    allowances = in_order(process.allowances, kept)
    training = Training.run(table, allowances, kept, options, streams(rng, 2)[1], n_jobs, progress)
    return replace(training, remembered=process.allowances)


def _without_lags(forms: Forms) -> Mapping[Hashable, Form]:
    return {name: own for name, own in forms.items() if not any(map(is_feature, parents_of(own)))}


def bootstrap(
    process: Process,
    memory: Roles,
    data: Table,
    count: int,
    roles: Roles,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
) -> tuple[list[Process], Roles]:
    """Parents and settings are chosen once more, for all replicates."""
    first, *own = streams(rng, count + 1)
    training = refit(process, memory, data, None, roles, first, n_jobs, progress)
    tasks = [(stream,) for stream in own]
    replicates = parallel_map(
        training.replicate, tasks, n_jobs=n_jobs, label="Bootstrapping", progress=progress
    )
    return list(replicates), training.table.roles
