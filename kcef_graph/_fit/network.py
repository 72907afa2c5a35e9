"""Fitting every node of a graph to a table, by Monte Carlo EM where it has gaps."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, GraphError, warn
from kcef_graph._common.parallel import parallel_map, progress_bar, single_threaded, streams
from kcef_graph._data.dag import Dag
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._data.names import suggest
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit.gaps import Gaps
from kcef_graph._fit.node import NodeTask, TunedNode
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import Network

Estimators = KCEF | Mapping[Any, KCEF] | None

_FOR_LEVELS = (None, KCEF(), KCEF(forest=False))
_ROUNDS = (1, 3)
"""The completions of a row in each round of EM. The nodes keep the settings of their first fit."""
_REPLICATE_ROUNDS = (2, 2, 3)
"""Each round carries a replicate's weights further into the completions."""


def _vector_column(node: Hashable, column: Column, declared: Mapping[Any, Any]) -> Column:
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


def node_tasks(
    schema: Schema, dag: Dag, estimator: Estimators, kept: Container[Hashable] = ()
) -> dict[int, NodeTask]:
    """The nodes that are not `kept` as they are, by their places in the graph."""
    chosen = estimator if isinstance(estimator, Mapping) else dict.fromkeys(dag.nodes, estimator)
    for name, options in chosen.items():
        if name not in dag.nodes:
            hint = suggest(name, dag.nodes, "nodes")
            raise GraphError(f"There is an estimator for {name!r}, which is not a node. {hint}")
        if not isinstance(options, KCEF | None):
            raise TypeError(f"An estimator must be a kg.KCEF(...), not {options!r}.")
        named = chosen is estimator and name not in kept and options not in _FOR_LEVELS
        if named and schema[dag.columns[dag.nodes.index(name)][0]].levels:
            warn(f"Node {name!r} is categorical, so its estimator is ignored.", UserWarning)
    return {
        index: NodeTask.of(schema, dag, index, chosen.get(name))
        for index, name in enumerate(dag.nodes)
        if name not in kept
    }


def _reweighted(salt: int, sample: Sample) -> Sample:
    """Rubin's Bayesian bootstrap: a group's weights are multiplied by one exponential number."""
    bits = pd.util.hash_array(sample.group.view(np.uint64) ^ np.uint64(salt), categorize=False)
    return replace(sample, weight=sample.weight * -np.log((bits + 1.0) / (2.0**64 + 2.0**12)))


@dataclass(frozen=True, eq=False)
class Training:
    """Fitted nodes, with all that is needed to fit them again. `build` makes them a network."""

    nodes: list[TunedNode]
    table: Rows
    gaps: Gaps | None
    build: Callable[[Sequence[Factor]], Network]

    @classmethod
    def run(
        cls,
        tasks: Mapping[int, NodeTask],
        table: Rows,
        build: Callable[[Sequence[Factor]], Network],
        rng: np.random.Generator,
        n_jobs: int | None,
        progress: bool | None,
    ) -> "Training":
        """Each node has a random stream of its own, so the workers never change a result."""
        *own, shared = streams(rng, max(tasks, default=0) + 2)
        listed, n_jobs = list(tasks.values()), 1 if table.store else n_jobs  # a store has its own
        gaps = single_threaded(Gaps.of, listed, table, shared) if listed else None
        # Later nodes tend to have more parents, and workers finish together if those start first.
        work = [(task, table, _completed(gaps, task), own[k]) for k, task in tasks.items()][::-1]
        nodes = parallel_map(
            NodeTask.tune_and_fit, work, n_jobs=n_jobs, label="Fitting", progress=progress
        )
        training = cls(list(nodes)[::-1], table, gaps, build)
        if gaps and training._affected:
            training = single_threaded(training._restarted, shared, n_jobs)
            with progress_bar("Learning from incomplete rows", len(_ROUNDS), progress) as bar:
                for draws in _ROUNDS:
                    training = single_threaded(training._round, draws, shared, n_jobs)
                    bar.update()
            gaps.warn_if_undetermined([training.nodes[k].task for k in training._affected])
        for node in training.nodes:
            node.announce()
        return training

    @property
    def network(self) -> Network:
        return self.build([node.factor for node in self.nodes])

    @property
    def _affected(self) -> list[int]:
        return [k for k, node in enumerate(self.nodes) if node.factor.report.completed]

    def _restarted(self, rng: np.random.Generator, n_jobs: int | None) -> "Training":
        """With each node that the first filling misleads tuned again, on its complete rows."""
        assert self.gaps
        misled = [k for k in self._affected[::-1] if self.gaps.misleads(self.nodes[k])]
        rows, own = Rows(self.gaps.sample), streams(rng, len(misled))
        work = {k: (rows, stream) for k, stream in zip(misled, own, strict=True)}
        return self._again(work, n_jobs)

    def _again(self, work: Mapping[int, tuple[Any, ...]], n_jobs: int | None) -> "Training":
        """`work` holds the arguments of `TunedNode.again`, for the nodes that change."""
        tasks = [(self.nodes[k], *arguments) for k, arguments in work.items()]
        new = dict(zip(work, parallel_map(TunedNode.again, tasks, n_jobs=n_jobs), strict=True))
        return replace(self, nodes=[new.get(k, node) for k, node in enumerate(self.nodes)])

    def _round(self, draws: int, rng: np.random.Generator, n_jobs: int | None = None) -> "Training":
        assert self.gaps
        gaps = self.gaps.redrawn(self.network, draws, rng)
        work = {k: (gaps.rows_for(self.nodes[k].task),) for k in self._affected[::-1]}
        return replace(self._again(work, n_jobs), gaps=gaps)

    def replicate(self, rng: np.random.Generator) -> list[Factor]:
        """The nodes as fitted under random weights, at the same settings."""
        step, affected = partial(_reweighted, int(rng.integers(2**63))), self._affected
        table = self.table.map(step)
        nodes = [node if k in affected else node.again(table) for k, node in enumerate(self.nodes)]
        training = replace(self, nodes=nodes)
        if self.gaps and affected:
            training = replace(training, gaps=replace(self.gaps, sample=step(self.gaps.sample)))
            for draws in _REPLICATE_ROUNDS:
                training = training._round(draws, rng)
        return [node.factor for node in training.nodes]


def _completed(gaps: Gaps | None, task: NodeTask) -> Rows | None:
    return gaps.rows_for(task) if gaps and gaps.completed(task).any() else None
