"""All that is settled before any node is fitted. Every fit starts from one `FitPlan`."""

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from kcef_graph._common.errors import DataError, GraphError, warn
from kcef_graph._common.types import Array
from kcef_graph._data.dag import Dag
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._data.names import suggest
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.types import Kinds
from kcef_graph._fit.concealing import rounded_ranges
from kcef_graph._fit.intake import Intake
from kcef_graph._fit.node import NodeTask
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.rows import Step
from kcef_graph._fit.units import reweighted
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import Network

Estimators = KCEF | Mapping[Any, KCEF] | None

_FOR_LEVELS = (None, KCEF(), KCEF(forest=False))


@dataclass(frozen=True, eq=False)
class FitPlan(Intake):
    """An intake with its graph.

    Attributes:
        tasks: The nodes to fit, each with its options, by their places in the graph.
    """

    dag: Dag
    tasks: Mapping[int, NodeTask]

    @classmethod
    def over(
        cls, intake: Intake, dag: Dag, estimators: Estimators = None, kept: Container[Hashable] = ()
    ) -> "FitPlan":
        """The plan to fit all nodes but those that are `kept` as they are."""
        schema = _with_vector_nodes(intake.schema, dag, intake.kinds)
        options = node_options(schema, dag, estimators, kept)
        tasks = {
            index: NodeTask.of(schema, dag, index, options.get(name))
            for index, name in enumerate(dag.nodes)
            if name not in kept
        }
        return cls(**{**vars(intake), "schema": schema}, dag=dag, tasks=tasks)

    @cached_property
    def ranges(self) -> Array:
        columns = list(range(len(self.schema.columns)))
        return rounded_ranges(self.schema, self.rows.ranges(self.schema, columns))

    def network(self, factors: Sequence[Factor]) -> Network:
        """Of a factor for every node."""
        return Network(self.schema, self.dag, tuple(factors), self.ranges)

    def resampling(self, task: NodeTask, salt: int) -> Step:
        """One replicate's random weights for a node. Given its group, a row is its own unit."""
        if self.cluster in task.inputs:
            return partial(reweighted, salt, None, True)
        return partial(reweighted, salt, self.cluster, not self.roles.has("groups"))


def _vector_column(node: Hashable, column: Column, declared: Mapping[Any, Any]) -> Column:
    if not column.observation.is_plain:
        raise DataError(
            f"Column {column.name!r} has ranges, events, entries or an exposure, which the "
            f"vector-valued node {node!r} cannot take. Give it a node of its own."
        )
    if (
        isinstance(column.kind, Categorical)
        or column.clock
        or declared.get(column.name, Continuous()) != Continuous()
    ):
        raise DataError(
            f"Column {column.name!r} is {column.describe()} ({column.kind}), but the vector-valued "
            f"node {node!r} takes only unbounded continuous columns. Give it a node of its own."
        )
    return replace(column, kind=Continuous())


def _with_vector_nodes(schema: Schema, dag: Dag, declared: Kinds) -> Schema:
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


def node_options(
    schema: Schema, dag: Dag, estimators: Estimators, kept: Container[Hashable]
) -> Mapping[Hashable, KCEF | None]:
    chosen = estimators if isinstance(estimators, Mapping) else dict.fromkeys(dag.nodes, estimators)
    for name, options in chosen.items():
        if name not in dag.nodes:
            hint = suggest(name, dag.nodes, "nodes")
            raise GraphError(f"There is an estimator for {name!r}, which is not a node. {hint}")
        if not isinstance(options, KCEF | None):
            raise TypeError(f"An estimator must be a kg.KCEF(...), not {options!r}.")
        named = chosen is estimators and name not in kept and options not in _FOR_LEVELS
        if named and schema[dag.columns[dag.nodes.index(name)][0]].levels:
            warn(f"Node {name!r} is categorical, so its estimator is ignored.", UserWarning)
    return chosen
