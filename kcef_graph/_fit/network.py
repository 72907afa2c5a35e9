"""Fitting every node of a graph to a table."""

from collections.abc import Container, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kcef_graph._common.errors import DataError, DataWarning, GraphError, warn
from kcef_graph._common.parallel import parallel_map, streams
from kcef_graph._data.dag import Dag
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.names import locate, suggest
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.types import Kinds
from kcef_graph._fit.columns import estimator_for
from kcef_graph._fit.options import KCEF, has_fixed_base
from kcef_graph._fit.protocol import Design, Estimator, Settings
from kcef_graph._fit.relations.estimator import NoRelationError, RelationEstimator, RelationSettings
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.factor import Factor, Report, design_groups, design_matrix
from kcef_graph._laws.protocol import ConditionalLaw
from kcef_graph._numerics.flags import trusting_matmul

Estimators = KCEF | Mapping[Any, KCEF] | None


def _node_rows(columns: list[int], parents: Schema, sample: Sample) -> Sample:
    """The design and the response, in the rows that have all of these columns."""
    values, count = sample.values[:, columns], len(parents.columns)
    complete = ~np.isnan(values).any(axis=1)
    x, y = np.hsplit(values[complete], [count])
    return sample[complete].having(np.column_stack([design_matrix(parents, x), y]))


@contextmanager
def _naming(name: Hashable) -> Iterator[None]:
    try:
        with trusting_matmul():
            yield
    except DataError as error:
        raise DataError(f"Node {name!r}: {error}") from None


@dataclass(frozen=True, eq=False)
class NodeTask:
    """One node of a table's graph. `inputs` and `outputs` are positions of columns.

    Attributes:
        declared: Whether the user gave the column's kind, which rules out an exact relation.
    """

    name: Hashable
    schema: Schema
    inputs: list[int]
    outputs: list[int]
    declared: bool = False

    @classmethod
    def of(cls, schema: Schema, dag: Dag, index: int, kinds: Kinds = None) -> "NodeTask":
        columns = dict(zip(dag.nodes, dag.columns, strict=True))
        position = {column: k for k, column in enumerate(schema.names)}
        inputs = [position[column] for parent in dag.parents[index] for column in columns[parent]]
        outputs = [position[column] for column in dag.columns[index]]
        declared = outputs[0] in locate(kinds or {}, schema.names).values()
        return cls(dag.nodes[index], schema, inputs, outputs, declared)

    def _columns(self, positions: list[int]) -> Schema:
        return Schema(tuple(self.schema.columns[k] for k in positions))

    def _rows(self, table: Rows) -> Rows:
        step = partial(_node_rows, self.inputs + self.outputs, self._columns(self.inputs))
        return replace(table.map(step), memo={})

    def _relation(self, table: Rows, options: KCEF | None, rng: np.random.Generator) -> "TunedNode":
        estimator = RelationEstimator(self.schema, self.inputs, self.outputs[0])
        with _naming(self.name):
            found = estimator.tune(table, rng)
        missing = (table.store.rows if table.store else len(table.held)) - found.rows
        report = Report(found.rows, missing, found.gain, found.description, ())
        response, parents = map(self._columns, (self.outputs, self.inputs))
        ranges, chosen = table.ranges(self.inputs), None if response.columns[0].levels else options
        factor = Factor(self.name, response, parents, ranges, found.law, report, chosen)
        return TunedNode(factor, self, estimator, found)

    def tune_and_fit(
        self, table: Rows, options: KCEF | None, rng: np.random.Generator
    ) -> "TunedNode":
        """Find an exact relation, or fit the rows complete for the node and its parents."""
        if not isinstance(options, KCEF | None):
            raise TypeError(f"An estimator must be a kg.KCEF(...), not {options!r}.")
        free = not (self.declared or has_fixed_base(options or KCEF()))
        if free and self.inputs and len(self.outputs) == 1:
            with suppress(NoRelationError):
                return self._relation(table, options, rng)
        rows, response, parents = (
            self._rows(table),
            *map(self._columns, (self.outputs, self.inputs)),
        )
        count, total = rows.exact_count(), table.store.rows if table.store else len(table.held)
        if count < MIN_ROWS:
            raise DataError(
                f"Node {self.name!r} has only {count} rows that are complete for it and its "
                f"parents, and needs {MIN_ROWS}. Give it fewer parents, or fill the missing cells."
            )
        design = Design(*design_groups(parents))
        with _naming(self.name):
            estimator = estimator_for(response, design, options or KCEF(), rows)
            settings = estimator.tune(rows, rng)
            law = estimator.fit(rows, settings)
        first = np.searchsorted(design.parent, np.arange(design.parents))
        bandwidths = tuple((1 / np.maximum(settings.relevance[first], 1e-6)).tolist())
        report = Report(count, total - count, settings.gain, settings.description, bandwidths)
        chosen = None if response.columns[0].levels else options
        ranges = table.ranges(self.inputs)
        factor = Factor(self.name, response, parents, ranges, law, report, chosen)
        return TunedNode(factor, self, estimator, settings)

    def fit(self, table: Rows, estimator: Estimator, settings: Settings) -> ConditionalLaw:
        with _naming(self.name):
            return estimator.fit(self._rows(table), settings)


class TunedNode(NamedTuple):
    """A fitted node, with all that is needed to fit it again without tuning."""

    factor: Factor
    task: NodeTask
    estimator: Estimator
    settings: Settings

    def refit(self, table: Rows) -> Factor:
        return replace(self.factor, law=self.task.fit(table, self.estimator, self.settings))

    def announced(self) -> Factor:
        """The factor, after any warning about it. A worker's own warnings would be lost."""
        if isinstance(found := self.settings, RelationSettings) and found.broken:
            warn(
                f"Node {self.factor.name!r} is the formula {found.description}, except in "
                f"{found.broken:,} of {found.rows:,} rows, to which the model gives probability "
                "zero. Correct those rows, or declare the column's kind in columns= to learn a "
                "distribution instead.",
                DataWarning,
            )
        return self.factor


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


def fit_factors(
    schema: Schema,
    dag: Dag,
    table: Rows,
    estimator: Estimators,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
    kinds: Kinds = None,
    kept: Container[Hashable] = (),
) -> tuple[Factor, ...]:
    """Fit the nodes that are not `kept` independently, each from its own random stream."""
    chosen = estimator if isinstance(estimator, Mapping) else dict.fromkeys(dag.nodes, estimator)
    for name in chosen:
        if name not in dag.nodes:
            hint = suggest(name, dag.nodes, "nodes")
            raise GraphError(f"There is an estimator for {name!r}, which is not a node. {hint}")
        if name in kept:
            continue
        labelled = schema[dag.columns[dag.nodes.index(name)][0]].levels
        if labelled and chosen is estimator and chosen[name] not in (None, KCEF()):
            warn(f"Node {name!r} is categorical, so its estimator is ignored.", UserWarning)
    tasks = [
        (NodeTask.of(schema, dag, index, kinds), table, chosen.get(dag.nodes[index]), stream)
        for index, stream in enumerate(streams(rng, len(dag.nodes)))
        if dag.nodes[index] not in kept
    ]
    if table.store:
        n_jobs = 1  # the store's own workers take each pass
    # Later nodes tend to have more parents, and workers finish together if those start first.
    tuned = parallel_map(
        NodeTask.tune_and_fit, tasks[::-1], n_jobs=n_jobs, label="Fitting", progress=progress
    )
    return tuple(node.announced() for node in tuned)[::-1]
