"""A schema, a DAG and fitted nodes, with the joint density over matrices of codes."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kcef_graph._common.errors import DataError, GraphError
from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.dag import Dag
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.names import locate, suggest
from kcef_graph._data.schema import Schema
from kcef_graph._laws.factor import Factor, warn_outside
from kcef_graph._laws.protocol import Batch
from kcef_graph._laws.reader import Reader

BLOCK_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes are in topological order, and matrices have the schema's columns.

    Attributes:
        ranges: The lowest and highest training value of each column, or typical ones if stated.
        policies: Interventions that are functions: a node, and the map from its natural codes
            to those that its children see.
    """

    schema: Schema
    dag: Dag
    nodes: tuple[Factor, ...]
    ranges: Array
    policies: tuple[tuple[int, Callable[[Array], Array]], ...] = ()

    @cached_property
    def memo(self) -> dict[object, Any]:
        """What queries have worked out from the network alone."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {k: value for k, value in vars(self).items() if k != "memo"}

    def _positions(self, groups: Iterable[tuple[Hashable, ...]]) -> list[Array]:
        position = {name: index for index, name in enumerate(self.schema.names)}
        return [np.array([position[name] for name in names], dtype=np.intp) for names in groups]

    @cached_property
    def own(self) -> list[Array]:
        """The matrix columns of each node."""
        return self._positions(node.columns for node in self.nodes)

    @cached_property
    def inputs(self) -> list[Array]:
        """The matrix columns of each node's parents."""
        return self._positions(node.parents for node in self.nodes)

    @cached_property
    def readers(self) -> list[list[Reader]]:
        """For each node, one for each of its parents."""
        return [
            [
                Reader(node.name, position, self.schema.columns[position], column)
                for position, column in zip(inputs.tolist(), node.predictors.columns, strict=True)
            ]
            for node, inputs in zip(self.nodes, self.inputs, strict=True)
        ]

    @cached_property
    def owner(self) -> Array:
        """The node of each matrix column."""
        owner = np.empty(len(self.schema.columns), dtype=np.intp)
        for index, columns in enumerate(self.own):
            owner[columns] = index
        return owner

    @cached_property
    def limits(self) -> Array:
        """Each column's range beyond which some fitted node extrapolates, or NaN if none does."""
        read = np.full(self.ranges.shape, np.nan)
        for node, readers in zip(self.nodes, self.readers, strict=True):
            for reader, limits in zip(readers, node.limits.T, strict=True):
                lower, upper = reader.in_model_codes(limits)
                read[0, reader.position] = np.fmax(read[0, reader.position], lower)
                read[1, reader.position] = np.fmin(read[1, reader.position], upper)
        stated = np.array([node.stated for node in self.nodes])[self.owner]
        return np.where(np.isnan(read) & ~stated, self.ranges, read)

    def index(self, name: Hashable) -> int:
        found = locate([name], self.dag.nodes).get(name)
        if found is None:
            hint = suggest(name, self.dag.nodes, "nodes")
            raise GraphError(f"The model has no node {name!r}. {hint}")
        return found

    def read(self, index: int, parents: Array) -> Array:
        """The model's codes for a node's parents, turned in place into the node's own."""
        for k, reader in enumerate(self.readers[index]):
            if not reader.is_plain:
                parents[:, k] = reader.read(parents[:, k])
        return parents

    def parents(self, index: int, matrix: Array) -> Array:
        """A node's parents in each row, in its own codes."""
        return self.read(index, matrix.take(self.inputs[index], axis=1))

    def batch(self, index: int, matrix: Array) -> Batch:
        return self.nodes[index].batch(self.parents(index, matrix))

    def is_scalar(self, index: int) -> bool:
        return len(self.own[index]) == 1

    def is_computed(self, position: int) -> bool:
        """Whether a function gives a column's values, so that its kind may not list every atom."""
        index = int(self.owner[position])
        return self.nodes[index].is_formula or index in dict(self.policies)

    def has_mass(self, position: int, codes: Array) -> Array:
        """Whether each code of a column may have a probability of its own."""
        kind = self.schema.columns[position].kind
        if isinstance(kind, Continuous) and not self.is_computed(position):
            return np.isin(codes, kind.atoms)
        return np.ones(len(codes), dtype=bool)

    @cached_property
    def fixed(self) -> Array:
        """The code of each column that an intervention has set, and NaN for the others."""
        fixed = np.full(len(self.schema.columns), np.nan)
        for index, (node, columns) in enumerate(zip(self.nodes, self.own, strict=True)):
            if node.law.setting is not None and index not in dict(self.policies):
                fixed[columns] = node.law.setting
        return fixed

    def act(self, index: int, natural: Array) -> Array:
        """A node's (n, d) codes after its policies."""
        for node, policy in self.policies:
            natural = policy(natural) if node == index else natural
        return natural

    def values(self, index: int, matrix: Array) -> Array:
        """A node's values as its batch takes them: (n,), or (n, d) for a vector node."""
        own = self.own[index]
        return matrix[:, own[0] if len(own) == 1 else own]

    def node_logpdf(self, index: int, matrix: Array) -> Array:
        """One node's factor at rows that are complete for it and its parents."""
        result = np.empty(len(matrix))
        for block in blocks(len(matrix), BLOCK_ROWS):
            rows = matrix[block]
            batch = self.batch(index, rows)
            result[block] = batch.logpdf(self.values(index, rows), np.arange(len(rows)))
        return result

    def warn_extrapolation(self, nodes: list[int], matrix: Array) -> None:
        """Warn if these nodes' values lie outside the training range."""
        columns = [k for index in nodes for k in self.own[index]]
        schema = Schema(tuple(self.schema.columns[k] for k in columns))
        warn_outside(schema, self.limits[:, columns], matrix[:, columns], margin=0.0)

    def require_density(self, what: str) -> None:
        """Refuse what needs each node's density, which an arbitrary function does not leave."""
        for index, _ in self.policies:
            raise DataError(
                f"Node {self.nodes[index].name!r} is under an intervention that is a function, so "
                f"the model can be sampled but has no {what}. Set the node to a value, or "
                "to a kg.Law or kg.Formula, instead."
            )
