"""Training rows that are visited in blocks, wherever they are kept."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array

Sums = tuple[Array, ...]
Step = Callable[[Array], Array]
Statistic = Callable[[Array], Sums]

_BLOCK_ROWS = 2048


class Store(Protocol):
    """A table too large to hold, in partitions."""

    @property
    def rows(self) -> int: ...

    @property
    def ranges(self) -> Array:
        """The lowest and highest value of each column."""
        ...

    def total(self, statistic: Statistic) -> Sums:
        """The sum of `statistic` over the partitions, always in the same order."""
        ...


def add(parts: Iterable[Sums]) -> Sums:
    """The sum of tuples of arrays; an empty tuple is zero."""
    total: Sums = ()
    for part in parts:
        total = tuple(map(np.add, total, part)) if total and part else total or part
    return total


def with_keys(matrix: Array, rng: np.random.Generator) -> Array:
    """Append the uniform key that orders rows at random."""
    return np.column_stack([matrix, rng.random(len(matrix))])


def _prepared(steps: tuple[Step, ...], matrix: Array) -> Iterator[Array]:
    for block in blocks(len(matrix), _BLOCK_ROWS):
        rows = matrix[block]
        for step in steps:
            rows = step(rows)
        yield rows


def _sum_blocks(statistic: Statistic, steps: tuple[Step, ...], after: float, matrix: Array) -> Sums:
    parts = (rows[rows[:, -1] > after, :-1] for rows in _prepared(steps, matrix))
    return add(statistic(rows) for rows in parts if len(rows))


def _size(rows: Array) -> Sums:
    return (np.array(len(rows)),)


@dataclass(frozen=True, eq=False)
class Source:
    """Rows that end in a uniform key, so that those with the lowest keys are a random sample.

    Attributes:
        held: The rows in memory, sorted by key: all of them, or a sample of the `store`.
        steps: Maps applied to each block. They may drop rows, and keep the key last.
        after: Rows whose keys are at most this have been split off, and enter no count or total.
    """

    held: Array
    store: Store | None = None
    steps: tuple[Step, ...] = ()
    after: float = -1.0

    @classmethod
    def of(cls, keyed: Array, store: Store | None = None) -> "Source":
        return cls(keyed[np.argsort(keyed[:, -1])], store)

    def map(self, step: Step) -> "Source":
        return replace(self, steps=(*self.steps, step))

    def ranges(self, columns: list[int]) -> Array:
        """The lowest and highest value in these columns of the table, before any step."""
        rows = (self.store.ranges if self.store else self.held)[:, columns]
        return np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)])

    def keep(self, positions: Array) -> "Source":
        """The held rows at these positions, after the steps."""
        return Source(np.concatenate(list(_prepared(self.steps, self.held)))[positions])

    @cached_property
    def count(self) -> int:
        """The number of rows; for a store, as estimated from the rows held."""
        if self.store is None:
            return self.exact_count()
        share = replace(self, store=None, after=-1.0).count / len(self.held)
        return round(share * self.store.rows * min(1 - self.after, 1.0))

    def exact_count(self) -> int:
        return int(sum(self.total(_size)))

    def split(self, size: int) -> tuple[Array, "Source | None"]:
        """A random sample of at most `size` rows, without keys, and the other rows if any."""
        parts, found = [], 0
        for rows in _prepared(self.steps, self.held):
            parts.append(rows)
            found += len(rows)
            if found > size:
                break
        sample = np.concatenate(parts)[:size]
        more = len(sample) and (found > size or self.store is not None)
        return sample[:, :-1], replace(self, after=sample[-1, -1]) if more else None

    def total(self, statistic: Statistic) -> Sums:
        """The sum of `statistic` over blocks of all rows, which it gets without keys."""
        blockwise = partial(_sum_blocks, statistic, self.steps, self.after)
        return self.store.total(blockwise) if self.store else blockwise(self.held)
