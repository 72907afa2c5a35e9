"""Fitting every node of a graph to a table."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kcef_graph._common.errors import DataError, GraphError, warn
from kcef_graph._common.parallel import parallel_map, streams
from kcef_graph._common.types import Array
from kcef_graph._data.dag import Dag
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.names import suggest
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit.columns import fit_law
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.protocol import Task
from kcef_graph._fit.rows import Source
from kcef_graph._laws.factor import Factor, Report, design_groups, design_matrix
from kcef_graph._laws.network import Network
from kcef_graph._numerics.flags import trusting_matmul

Estimators = KCEF | Mapping[Any, KCEF] | None


def _complete(columns: list[int], rows: Array) -> Array:
    """These columns and the key, in the rows that have them all."""
    chosen = rows[:, [*columns, -1]]
    return np.asarray(chosen[~np.isnan(chosen).any(axis=1)])


def _expand(parents: Schema, rows: Array) -> Array:
    count = len(parents.columns)
    return np.column_stack([design_matrix(parents, rows[:, :count]), rows[:, count:]])


def fit_node(
    schema: Schema,
    dag: Dag,
    index: int,
    table: Source,
    estimator: KCEF | None,
    rng: np.random.Generator,
) -> Factor:
    """Fit one node of the graph to the rows that are complete for it and its parents."""
    name, columns = dag.nodes[index], dict(zip(dag.nodes, dag.columns, strict=True))
    position = {column: k for k, column in enumerate(schema.names)}
    outputs = [position[column] for column in columns[name]]
    inputs = [position[column] for parent in dag.parents[index] for column in columns[parent]]
    own, parents = (Schema(tuple(schema.columns[k] for k in some)) for some in (outputs, inputs))
    if not isinstance(estimator, KCEF | None):
        raise TypeError(f"An estimator must be a kg.KCEF(...), not {estimator!r}.")
    source = table.map(partial(_complete, inputs + outputs))
    count, total = source.exact_count(), table.store.rows if table.store else len(table.held)
    if count < MIN_ROWS:
        raise DataError(
            f"Node {name!r} has only {count} rows that are complete for it and its parents, and "
            f"needs {MIN_ROWS}. Give it fewer parents, or fill the missing cells."
        )
    groups, indicator = design_groups(parents)
    task = Task(source.map(partial(_expand, parents)), groups, indicator, estimator or KCEF())
    try:
        with trusting_matmul():
            fitted = fit_law(task, own.columns, rng)
    except DataError as error:
        raise DataError(f"Node {name!r}: {error}") from None
    first = np.searchsorted(groups, np.arange(len(parents.columns)))
    bandwidths = tuple((1 / np.maximum(fitted.relevance[first], 1e-6)).tolist())
    report = Report(count, total - count, fitted.gain, fitted.settings, bandwidths)
    return Factor(name, own, parents, table.ranges(inputs), fitted.law, report)


def _vector_column(node: Hashable, column: Column, declared: Mapping[Any, Any]) -> Column:
    if (
        isinstance(column.kind, Categorical)
        or declared.get(column.name, Continuous()) != Continuous()
    ):
        raise DataError(
            f"Column {column.name!r} is {column.describe()} ({column.kind}), but the vector-valued "
            f"node {node!r} takes only unbounded continuous columns. Give it a node of its own."
        )
    return replace(column, kind=Continuous())


def with_vector_nodes(schema: Schema, dag: Dag, declared: Mapping[Any, Any] | None) -> Schema:
    """The schema in which the columns of vector-valued nodes are plain real numbers."""
    owners = {
        c: node for node, own in zip(dag.nodes, dag.columns, strict=True) if own[1:] for c in own
    }
    return Schema(
        tuple(
            _vector_column(owners[c.name], c, declared or {}) if c.name in owners else c
            for c in schema.columns
        )
    )


def fit_network(
    schema: Schema,
    dag: Dag,
    table: Source,
    estimator: Estimators,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> Network:
    """Fit the nodes independently, each from its own random stream."""
    chosen = estimator if isinstance(estimator, Mapping) else dict.fromkeys(dag.nodes, estimator)
    for name in chosen:
        if name not in dag.nodes:
            hint = suggest(name, dag.nodes, "nodes")
            raise GraphError(f"There is an estimator for {name!r}, which is not a node. {hint}")
        labelled = schema[dag.columns[dag.nodes.index(name)][0]].levels
        if labelled and chosen is estimator and chosen[name] not in (None, KCEF()):
            warn(f"Node {name!r} is categorical, so its estimator is ignored.", UserWarning)
    tasks = [
        (schema, dag, index, table, chosen.get(dag.nodes[index]), stream)
        for index, stream in enumerate(streams(rng, len(dag.nodes)))
    ]
    if table.store:
        n_jobs = 1  # the store's own workers take each pass
    # Later nodes tend to have more parents, and workers finish together if those start first.
    nodes = parallel_map(fit_node, tasks[::-1], n_jobs=n_jobs, label="Fitting", progress=progress)
    return Network(schema, dag, tuple(nodes)[::-1], table.ranges(list(range(len(schema.columns)))))
