"""From a table to a network: fitting all nodes, those that are not stated, or some again."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, GraphError
from kcef_graph._common.parallel import parallel_map, single_threaded, streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.dag import Dag, as_graph, build_dag, explicit_graph, graph_columns, is_keyword
from kcef_graph._data.frames import as_frame, from_columns
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.kinds import Declared
from kcef_graph._data.lags import refuse_past
from kcef_graph._data.names import locate, one_or_many
from kcef_graph._data.observation import Observation
from kcef_graph._data.partitions import is_partitioned
from kcef_graph._data.reading import model_frame, training_frame
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Graph, Kinds, Table
from kcef_graph._fit.intake import Intake
from kcef_graph._fit.network import Training
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.plan import Estimators, FitPlan
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.inputs import network_observed_as
from kcef_graph._laws.network import Network
from kcef_graph._stating.assembly import EMPTY, assemble, graph_of, in_column_order
from kcef_graph._stating.calls import Call, statement_of
from kcef_graph._stating.forms import Form, Formula, Placed, columns_of, parents_of
from kcef_graph._structure.constraints import parse
from kcef_graph._structure.search import learn

Forms = Mapping[Hashable, Form]


def with_formulas(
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
        frame = with_formulas(frame, formula.parents, others, kinds, roles)
        declared = {k: kind for k, kind in (kinds or {}).items() if k in formula.parents}
        blanked = roles.within(frame.columns).blanked(frame)
        found = infer_schema(blanked, formula.parents, declared, roles.of_columns())
        parents = Schema(tuple(found[parent] for parent in formula.parents))
        codes = parents.read(blanked)[0]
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


def _placed(factors: Iterable[Factor], plan: FitPlan) -> dict[Hashable, Form]:
    return {
        factor.name: Placed(factor, plan.ranges[:, [*map(plan.schema.index, factor.columns)]])
        for factor in factors
    }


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
) -> tuple[Network, Roles]:
    order, search, stream = streams(rng, 3)
    implied = _stated_edges(stated)
    if not is_partitioned(data):
        data = training_frame(data, roles, columns, whole=is_keyword(graph))
    graph = as_graph(graph, getattr(data, "columns", ()))
    read = [*implied, *(() if isinstance(graph, str) else graph)]
    refuse_past(read, [*getattr(data, "columns", ()), *stated])
    if stated and not isinstance(graph, str):
        if not (graph := _to_fit(graph, stated, getattr(data, "columns", ()))):
            observations = roles.observations(getattr(data, "columns", ()))
            return _stated_observed(assemble(EMPTY, stated), observations), roles.remembered()
        if not is_partitioned(data):
            data = with_formulas(as_frame(data), graph, stated, columns, roles)
    intake = Intake.of(data, graph_columns(graph), columns, roles, order)
    names = intake.schema.names
    if isinstance(graph, str):
        names = tuple(names[k] for k in np.argsort(intake.stages(), kind="stable"))
        # A keyword must leave each stated node after the columns that it depends on.
        edges = [e for e in nx.transitive_closure_dag(implied).edges if set(e) <= set(names)]
        if graph == "learn":
            constraints = parse(intake.schema.names, edges, (), None)
            graph = learn(intake, search, n_jobs, progress, constraints)
        elif edges:
            (before := nx.DiGraph(edges)).add_nodes_from(names)
            names = tuple(nx.lexicographical_topological_sort(before, key=names.index))
    plan = FitPlan.over(intake, build_dag(graph, names), estimator, stated)
    if stated:
        _check_whole(plan.dag, stated)
    observations = roles.observations(getattr(data, "columns", ()))
    build = partial(_beside_stated, plan, stated, observations) if stated else plan.network
    return Training.run(plan, build, stream, n_jobs, progress).network, plan.roles


def _stated_observed(network: Network, observations: Mapping[Hashable, Observation]) -> Network:
    """Tables are then read alike for stated nodes and fitted ones."""
    for name, own in observations.items():
        if name in network.schema and network.schema[name].observation.exposure != own.exposure:
            raise GraphError(
                f"Node {name!r} is stated, so exposure= cannot shape it. Make {own.exposure!r} a "
                "parent of its law instead."
            )
    return network_observed_as(network, observations)


def _beside_stated(
    plan: FitPlan,
    stated: Forms,
    observations: Mapping[Hashable, Observation],
    factors: Sequence[Factor],
) -> Network:
    network = assemble(EMPTY, {**_placed(factors, plan), **stated})
    return in_column_order(_stated_observed(network, observations), plan.schema.names)


def fit_conditional(
    frame: pd.DataFrame,
    response: list[Hashable],
    columns: Kinds,
    estimator: KCEF | None,
    roles: Roles,
    rng: Seed,
) -> tuple[Factor, Array]:
    """The node of the `response` given the other columns, on complete rows, and its ranges."""
    order, stream = streams(rng, 2)
    reserved = roles.named(frame.columns)
    names = [name for name in frame.columns if name not in reserved]
    response = [name for name in response if name not in reserved]
    node = response[0] if len(response) == 1 else tuple(response)
    graph = nx.DiGraph([(name, node) for name in names if name not in response])
    graph.add_node(node, columns=response)
    intake = Intake.of(frame, names, columns, roles, order)
    dag = build_dag(graph, intake.schema.names)
    plan = FitPlan.over(intake, dag, estimator, kept=dag.nodes[:-1])
    (task,) = plan.tasks.values()
    tuned = single_threaded(task.tune_and_fit, plan.rows, None, stream)
    tuned.announce()
    return tuned.factor, plan.ranges[:, task.outputs]


def _fitted(network: Network, names: Iterable[Hashable] | None) -> list[Factor]:
    fitted = [f for f in network.nodes if not f.stated and f.law.setting is None]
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


def _kinds_as_fitted(chosen: list[Factor]) -> tuple[list[Hashable], dict[Hashable, Declared]]:
    """The columns of these nodes and their parents, and the kinds that a refit must keep."""
    parents = {c.name: c for factor in chosen for c in factor.predictors.columns}
    own = {c.name: c for factor in chosen for c in factor.response.columns}
    kinds = {
        name: column.declaration(False)
        for name, column in parents.items()
        if name not in own and not column.knots and column.observation.exposure is None
    }
    kinds |= {name: column.declaration(True) for name, column in own.items() if column.declared}
    return list(parents | own), kinds


def refit(
    network: Network,
    memory: Roles,
    data: Table,
    names: Iterable[Hashable] | None,
    roles: Roles,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
) -> Training:
    """`memory` is how the network's own rows were collected, and `roles` is what is said now."""
    chosen = _fitted(network, names)
    needed, kinds = _kinds_as_fitted(chosen)
    table: Any = data
    if not is_partitioned(data):
        table = model_frame(data, network.schema, memory, roles.encoding)
    codes = {c.name: c.missing for c in network.schema.columns if c.missing}
    roles = replace(roles.recalling(memory, table.columns), na_values=codes)
    said = roles
    roles = said.recalling_columns(network.schema, needed)
    roles.require_recalled(said, list(table.columns))
    if not is_partitioned(table):
        formulas = {factor.name: statement_of(factor) for factor in network.nodes}
        table = with_formulas(table, needed, formulas, kinds, roles)
    order, _, stream = streams(rng, 3)
    intake = Intake.of(table, needed, kinds, roles.within(needed), order)
    present = tuple(tuple(c for c in some if c in needed) for some in network.dag.columns)
    options = {f.name: f.estimator for f in chosen if isinstance(f.estimator, KCEF)}
    kept = set(network.dag.nodes) - {factor.name for factor in chosen}
    plan = FitPlan.over(intake, replace(network.dag, columns=present), options, kept)
    return Training.run(plan, partial(_replaced, network, plan), stream, n_jobs, progress)


def _replaced(network: Network, plan: FitPlan, factors: Sequence[Factor]) -> Network:
    if plan.schema == network.schema and len(factors) == len(network.nodes):
        return replace(network, schema=plan.schema, nodes=tuple(factors), ranges=plan.ranges)
    return assemble(network, _placed(factors, plan))


def bootstrap(
    network: Network,
    memory: Roles,
    data: Table,
    count: int,
    roles: Roles,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
) -> tuple[list[Network], Roles]:
    """A file holds no settings, so the nodes are tuned once more, for all replicates."""
    first, *own = streams(rng, count + 1)
    training = refit(network, memory, data, None, roles, first, n_jobs, progress)
    n_jobs = 1 if training.plan.rows.store else n_jobs
    tasks = [(stream,) for stream in own]
    replicates = parallel_map(
        training.replicate, tasks, n_jobs=n_jobs, label="Bootstrapping", progress=progress
    )
    return list(map(training.build, replicates)), training.plan.roles
