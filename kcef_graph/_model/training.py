"""From a table to a network: fitting all nodes, those that are not stated, or some again."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, GraphError
from kcef_graph._common.parallel import parallel_map, streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.dag import Dag, as_graph, build_dag, explicit_graph, graph_columns, is_keyword
from kcef_graph._data.frames import as_frame, from_columns
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.names import locate, one_or_many
from kcef_graph._data.partitions import is_partitioned
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Graph, Kinds, Table
from kcef_graph._fit.intake import training_rows
from kcef_graph._fit.network import Estimators, Training, node_tasks, with_vector_nodes
from kcef_graph._fit.options import KCEF
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import Network
from kcef_graph._laws.point_mass import PointMass
from kcef_graph._laws.recoded import recoding_of
from kcef_graph._stating.assembly import EMPTY, assemble, graph_of, in_column_order
from kcef_graph._stating.calls import Call, statement_of
from kcef_graph._stating.forms import Form, Formula, Placed, columns_of, parents_of
from kcef_graph._structure.constraints import parse
from kcef_graph._structure.search import learn

Forms = Mapping[Hashable, Form]


def _with_formulas(
    frame: pd.DataFrame,
    needed: Iterable[Hashable],
    stated: Mapping[Hashable, object],
    kinds: Kinds,
    roles: Roles,
) -> pd.DataFrame:
    """The table with the needed columns that it lacks and a formula gives, under its own index."""
    for name in needed:
        formula = stated.get(name)
        if not isinstance(formula, Formula) or not formula.parents or locate([name], frame.columns):
            continue
        others = {other: form for other, form in stated.items() if other != name}
        frame = _with_formulas(frame, formula.parents, others, kinds, roles)
        declared = {k: kind for k, kind in (kinds or {}).items() if k in formula.parents}
        blanked = roles.within(frame.columns).blanked(frame)
        found = infer_schema(blanked, formula.parents, declared)
        parents = Schema(tuple(found[parent] for parent in formula.parents))
        codes = parents.encode(blanked)
        rows = np.flatnonzero(~np.isnan(codes).any(axis=1))
        values = Call(name, formula, parents, codes[0]).values(codes[rows]).set_axis(rows)
        column = values.reindex(range(len(frame))).set_axis(frame.index)
        frame = from_columns({**dict(frame.items()), name: column}, frame.index)
    return frame


def _stated_edges(stated: Forms) -> nx.DiGraph:
    """The graph over columns that the statements imply."""
    shapes = {c: ((c,), parents_of(f)) for name, f in stated.items() for c in columns_of(name, f)}
    roots = {p: ((p,), ()) for form in stated.values() for p in parents_of(form)}
    return graph_of({**roots, **shapes})


def _to_fit(graph: Graph, stated: Forms, available: Iterable[Hashable]) -> nx.DiGraph:
    """The nodes to fit, their parents, and as roots the other columns that statements read."""
    result = nx.DiGraph(explicit_graph(graph))
    result.remove_edges_from(list(result.in_edges([name for name in stated if name in result])))
    known = {*(graph_columns(result) or ())}
    known |= {column for name, form in stated.items() for column in columns_of(name, form)}
    read = [parent for form in stated.values() for parent in parents_of(form)]
    result.add_nodes_from(name for name in locate(read, available) if name not in known)
    result.remove_nodes_from([n for n in stated if n in result and not result.out_degree(n)])
    return result


def _placed(factors: Iterable[Factor], schema: Schema, ranges: Array) -> dict[Hashable, Form]:
    return {f.name: Placed(f, ranges[:, [*map(schema.index, f.columns)]]) for f in factors}


def _check_whole(dag: Dag, stated: Forms) -> None:
    """Refuse a cycle or an unknown parent before any time goes into fitting."""
    columns = dict(zip(dag.nodes, dag.columns, strict=True))
    shapes = {
        name: (columns[name], tuple(c for parent in parents for c in columns[parent]))
        for name, parents in zip(dag.nodes, dag.parents, strict=True)
    }
    graph_of(shapes | {n: (columns_of(n, f), parents_of(f)) for n, f in stated.items()})


def fit(
    data: Table,
    graph: Graph,
    stated: Forms,
    columns: Kinds,
    estimator: Estimators,
    roles: Roles,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
) -> Network:
    order, search, stream = streams(rng, 3)
    implied = _stated_edges(stated)
    if not is_partitioned(data):
        # Two columns may give weights and groups.
        data = as_frame(data, spare=2 if is_keyword(graph) else None)
    graph = as_graph(graph, getattr(data, "columns", ()))
    if stated and not isinstance(graph, str):
        if not (graph := _to_fit(graph, stated, getattr(data, "columns", ()))):
            return assemble(EMPTY, stated)
        if not is_partitioned(data):
            data = _with_formulas(as_frame(data), graph, stated, columns, roles)
    schema, table = training_rows(data, graph_columns(graph), columns, roles, order)
    names = schema.names
    if isinstance(graph, str):
        # A keyword must leave each stated node after the columns that it depends on.
        edges = [e for e in nx.transitive_closure_dag(implied).edges if set(e) <= set(names)]
        if graph == "learn":
            constraints = parse(names, edges, (), None)
            graph = learn(schema, table.held, search, n_jobs, progress, constraints)
        elif edges:
            (before := nx.DiGraph(edges)).add_nodes_from(names)
            names = tuple(nx.lexicographical_topological_sort(before, key=names.index))
    dag = build_dag(graph, names)
    schema = with_vector_nodes(schema, dag, columns)
    if stated:
        _check_whole(dag, stated)
    ranges = table.ranges(list(range(len(names))))

    def build(factors: Sequence[Factor]) -> Network:
        if not stated:
            return Network(schema, dag, tuple(factors), ranges)
        network = assemble(EMPTY, {**_placed(factors, schema, ranges), **stated})
        return in_column_order(network, schema.names)

    tasks = node_tasks(schema, dag, estimator, stated)
    return Training.run(tasks, table, build, stream, n_jobs, progress).network


def _fitted(network: Network, names: Iterable[Hashable] | None) -> list[Factor]:
    fitted = [f for f in network.nodes if not f.stated and not isinstance(f.law, PointMass)]
    if names is not None:
        named = [network.nodes[network.index(name)] for name in one_or_many(names)]
        if others := [factor for factor in named if factor not in fitted]:
            raise GraphError(
                f"Node {others[0].name!r} is stated or set, and was not fitted. To learn it, pass "
                "the result of kg.fit_conditional to model.replace."
            )
        fitted = [factor for factor in fitted if factor in named]
    if not fitted:
        raise DataError("There is no fitted node to refit. Name one, or use kg.fit.")
    return fitted


def refit(
    network: Network,
    data: Table,
    names: Iterable[Hashable] | None,
    roles: Roles,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
) -> Training:
    chosen = _fitted(network, names)
    as_fitted = [recoding.factor if (recoding := recoding_of(f)) else f for f in chosen]
    kinds = {
        c.name: c.declaration(False) for factor in as_fitted for c in factor.predictors.columns
    }
    own = {c.name: c for factor in chosen for c in factor.response.columns}
    needed = list(kinds | own)
    spaced = {c.name for factor in as_fitted for c in factor.predictors.columns if c.knots}
    kinds = {name: kind for name, kind in kinds.items() if name not in {*own, *spaced}}
    kinds |= {name: column.declaration(True) for name, column in own.items() if column.declared}
    codes = {c.name: c.missing for c in network.schema.columns if c.missing}
    roles = roles._replace(na_values=codes)
    if not is_partitioned(data):
        formulas = {factor.name: statement_of(factor) for factor in network.nodes}
        data = _with_formulas(as_frame(data), needed, formulas, kinds, roles)
    order, _, stream = streams(rng, 3)
    roles = roles.within(needed)
    schema, table = training_rows(data, needed, kinds, roles, order)
    present = tuple(tuple(c for c in some if c in needed) for some in network.dag.columns)
    options = {f.name: f.estimator for f in chosen if isinstance(f.estimator, KCEF)}
    kept = set(network.dag.nodes) - {factor.name for factor in chosen}
    dag = replace(network.dag, columns=present)
    schema = with_vector_nodes(schema, dag, kinds)
    tasks = node_tasks(schema, dag, options, kept)
    build = partial(_replaced, network, schema, table.ranges(list(range(len(needed)))))
    return Training.run(tasks, table, build, stream, n_jobs, progress)


def _replaced(
    network: Network, schema: Schema, ranges: Array, factors: Sequence[Factor]
) -> Network:
    if schema == network.schema and len(factors) == len(network.nodes):
        return replace(network, schema=schema, nodes=tuple(factors), ranges=ranges)
    return assemble(network, _placed(factors, schema, ranges))


def bootstrap(
    network: Network,
    data: Table,
    count: int,
    roles: Roles,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
) -> list[Network]:
    """A file holds no settings, so the nodes are tuned once more, for all replicates."""
    first, *own = streams(rng, count + 1)
    training = refit(network, data, None, roles, first, n_jobs, progress)
    n_jobs, tasks = 1 if training.table.store else n_jobs, [(stream,) for stream in own]
    replicates = parallel_map(
        training.replicate, tasks, n_jobs=n_jobs, label="Bootstrapping", progress=progress
    )
    return list(map(training.build, replicates))
