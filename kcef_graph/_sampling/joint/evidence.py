"""What is known about each cell: a value, a range or nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._laws.network import Network
from kcef_graph._sampling.joint.linkage import linked_values

_MOST_WHOLE_NUMBERS = 64


@dataclass(frozen=True, eq=False)
class Evidence:
    """Closed ranges of codes, of shape (rows, columns). An observed cell has equal ends.

    Attributes:
        among: By column, the only codes allowed where those are not one run.
        homes: For each cell, the flat position of the cell that it really is. That is its own,
            unless rows share it. None if every cell is its own.
        shared: Whether each column has one cell for all rows, which are otherwise independent.
    """

    lower: Array
    upper: Array
    among: Mapping[int, Array] = field(default_factory=dict)
    homes: Array | None = None
    shared: Array | None = None

    @classmethod
    def of(cls, matrix: Array) -> "Evidence":
        """The evidence of rows in which NaN is unknown."""
        missing = np.isnan(matrix)
        return cls(np.where(missing, -np.inf, matrix), np.where(missing, np.inf, matrix))

    def __len__(self) -> int:
        return len(self.lower)

    @cached_property
    def observed(self) -> Array:
        return np.asarray(self.lower == self.upper)

    @cached_property
    def informative(self) -> Array:
        return np.asarray(np.isfinite(self.lower) | np.isfinite(self.upper))

    @property
    def known(self) -> Array:
        """The observed codes, and NaN elsewhere."""
        return np.where(self.observed, self.lower, np.nan)

    @cached_property
    def guesses(self) -> Array:
        """For an unobserved cell, its value in another row that seems to record the same unit."""
        return linked_values(self.known)

    def cells(self, rows: Array, columns: Array) -> Array:
        """The flat positions of the homes of these cells, of shape (rows, columns)."""
        own = rows[:, None] * self.lower.shape[1] + columns
        return np.asarray(own if self.homes is None else self.homes.take(own))

    def at_home(self, position: int) -> Array:
        """Whether each row has its own cell of this column."""
        if self.homes is None:
            return np.ones(len(self), dtype=bool)
        return np.asarray(
            self.homes[:, position] == np.arange(position, self.homes.size, self.homes.shape[1])
        )

    def take(self, rows: Array | slice) -> "Evidence":
        """Some rows, which must share no cells."""
        return Evidence(self.lower[rows], self.upper[rows], self.among)

    def sharing(self, shared: Array) -> "Evidence":
        """The same evidence, in which the first row's cells in these columns are every row's."""
        homes = np.arange(self.lower.size).reshape(self.lower.shape)
        homes[:, shared] = homes[0, shared]
        return Evidence(self.lower, self.upper, self.among, homes, shared)


def _has_own_mass(network: Network, evidence: Evidence, index: int) -> bool:
    """Whether a range on this node can be weighed by its law, with no value drawn for it."""
    position = int(network.own[index][0])
    return network.is_scalar(index) and not (
        network.is_computed(position) or position in evidence.among
    )


def latent_cells(network: Network, evidence: Evidence, wanted: Array | bool = False) -> Array:
    """The unobserved cells that need a value: those `wanted`, and the ancestors of any that is
    wanted or known, even only by a range."""
    needed = np.zeros(evidence.lower.shape, dtype=bool) | wanted
    nodes = [(k, evidence.at_home(network.own[k][0])) for k in reversed(range(len(network.nodes)))]
    while True:
        count = needed.sum()
        for index, at_home in nodes:
            own = network.own[index]
            matters = (needed[:, own] | evidence.informative[:, own]).any(axis=1) & at_home
            rows = np.flatnonzero(matters)
            needed.put(evidence.cells(rows, network.inputs[index]), True)
            if not _has_own_mass(network, evidence, index):
                needed[np.ix_(rows, own)] = True
        if evidence.homes is None or needed.sum() == count:
            break
    for index, at_home in nodes:
        needed[np.ix_(~at_home, network.own[index])] = False
    return np.asarray(needed & ~evidence.observed)


def few_values(network: Network, evidence: Evidence, position: int) -> Array | None:
    """Every code that a column may take, if those are few."""
    column = network.schema.columns[position]
    if position in evidence.among:
        return evidence.among[position]
    if column.levels:
        is_moved = column.is_spaced and network.owner[position] in dict(network.policies)
        return None if is_moved else np.arange(len(column.levels), dtype=float)
    if not isinstance(column.kind, Integer):
        return None
    lower, upper = column.bounds
    if len(evidence) == 1 or (evidence.shared is not None and evidence.shared[position]):
        lower = max(lower, evidence.lower[0, position])
        upper = min(upper, evidence.upper[0, position])
    return np.arange(lower, upper + 1.0) if upper - lower < _MOST_WHOLE_NUMBERS else None
