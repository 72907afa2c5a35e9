"""Training rows, with their weights and groups, visited in blocks wherever they are kept."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c

_BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in memory. A node's values are its design columns and then its response.

    Attributes:
        weight: How many observations each row counts as.
        group: A uniform number, shared by rows that must stay on one side of every split. The
            rows with the lowest are a random sample, and a run of them is a fold.
        key: A uniform number of the row's own, from which every pass draws the same noise.
        count: How many independent rows each stands for, if the user gave counts.
    """

    values: Array
    weight: Array
    group: Array
    key: Array
    count: Array | None = None

    @classmethod
    def of(cls, values: Array, rng: np.random.Generator) -> "Sample":
        """Independent rows of weight 1."""
        key = rng.random(len(values))
        return cls(values, np.ones(len(values)), key, key)

    @classmethod
    def join(cls, parts: Iterable["Sample"]) -> "Sample":
        return cls(*map(np.concatenate, zip(*(part._arrays for part in parts), strict=True)))

    @property
    def _arrays(self) -> tuple[Array, ...]:
        arrays = (self.values, self.weight, self.group, self.key)
        return arrays if self.count is None else (*arrays, self.count)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> "Sample":
        return Sample(*(array[rows] for array in self._arrays))

    def having(self, values: Array) -> "Sample":
        return replace(self, values=values)

    @property
    def x(self) -> Array:
        return self.values[:, :-1]

    @property
    def y(self) -> Array:
        return self.values[:, -1]

    @cached_property
    def starts(self) -> Array:
        """The first row of each group, where rows are sorted by group."""
        return np.flatnonzero(np.diff(self.group, prepend=-1.0))

    @property
    def grouped(self) -> bool:
        return len(self.starts) < len(self)

    def group_sums(self, values: Array) -> Array:
        """For each row, the sum of `values` over its group."""
        sizes = np.diff(self.starts, append=len(self))
        return np.repeat(np.add.reduceat(values, self.starts), sizes, axis=0)


class Folds(NamedTuple):
    """Held-out fifths of a sample's groups: as many as give enough rows to choose by."""

    parts: list[Array]
    weight: Array

    @classmethod
    def of(cls, sample: Sample) -> "Folds":
        fifths = np.array_split(sample.starts, min(c.FOLDS, len(sample.starts)))
        parts = np.split(np.arange(len(sample)), [fifth[0] for fifth in fifths[1:]])
        return cls(parts[: -(-c.FOLDS * c.HELD_OUT_ROWS // len(sample.starts))], sample.weight)

    @property
    def held(self) -> Array:
        return np.concatenate(self.parts)

    def others(self, part: Array) -> Array:
        return np.delete(np.arange(len(self.weight)), part)

    def mean(self, held_out: Array) -> float:
        """The weighted mean of one value for each held-out row."""
        return float(np.average(held_out, weights=self.weight[: len(held_out)]))


Sums = tuple[Array, ...]
Step = Callable[[Sample], Sample]
Statistic = Callable[[Sample], Sums]


class Store(Protocol):
    """A table too large to hold, in partitions."""

    @property
    def rows(self) -> int: ...

    @property
    def observations(self) -> int:
        """The sum of the rows' counts."""
        ...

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


def _prepared(steps: tuple[Step, ...], sample: Sample) -> Iterator[Sample]:
    for block in blocks(len(sample), _BLOCK_ROWS):
        rows = sample[block]
        for step in steps:
            rows = step(rows)
        yield rows


def _sum_blocks(statistic: Statistic, steps: tuple[Step, ...], after: float, rows: Sample) -> Sums:
    parts = (part[part.group > after] for part in _prepared(steps, rows))
    return add(statistic(part) for part in parts if len(part))


def _size(sample: Sample) -> Sums:
    return (np.array(len(sample)),)


def _observations(sample: Sample) -> Sums:
    return _size(sample) if sample.count is None else (np.array(sample.count.sum()),)


@dataclass(frozen=True, eq=False)
class Rows:
    """A table of any size. An estimator works on a sample of it, and sums over the rest.

    Attributes:
        held: The rows in memory, sorted by group: all of them, or a sample of the `store`.
        steps: Maps applied to each block. They may drop rows.
        after: Groups up to this have been split off, and enter no count or total.
        memo: What tuning has worked out from these rows, so that a fit to them need not again.
        recorded: The rows as they came, if copies have since been merged or grouped.
    """

    held: Sample
    store: Store | None = None
    steps: tuple[Step, ...] = ()
    after: float = -1.0
    memo: dict[object, Any] = field(default_factory=dict)
    recorded: "Rows | None" = None

    @classmethod
    def of(cls, sample: Sample, store: Store | None = None) -> "Rows":
        return cls(sample[np.lexsort((sample.key, sample.group))], store)

    def map(self, step: Step) -> "Rows":
        return replace(self, steps=(*self.steps, step))

    def ranges(self, columns: list[int]) -> Array:
        """The lowest and highest value in these columns of the table, before any step."""
        rows = (self.store.ranges if self.store else self.held.values)[:, columns]
        return np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)])

    @cached_property
    def count(self) -> int:
        """The number of rows; for a store, as estimated from the rows held."""
        if self.store is None:
            return self.exact_count()
        share = replace(self, store=None, after=-1.0).count / len(self.held)
        return round(share * self.store.rows * min(1 - self.after, 1.0))

    @property
    def size(self) -> int:
        """The number of `observations` before any step."""
        return self.store.observations if self.store else int(_observations(self.held)[0])

    def exact_count(self) -> int:
        return int(sum(self.total(_size)))

    def observations(self) -> int:
        """The exact number of rows, each taken as often as its count says."""
        return int(sum(self.total(_observations)))

    def split(self, size: int | None = None) -> tuple[Sample, "Rows | None"]:
        """Random groups with about `size` rows, by default those to tune on, and any others."""
        size, parts, found = size or c.TUNING_ROWS(self.count), [], 0
        for part in _prepared(self.steps, self.held):
            parts.append(part)
            found += len(part)
            if found > size and len(part) and self._enough(Sample.join(parts), size):
                break
        sample = Sample.join(parts)
        if later := self._enough(sample, size):
            sample = sample[:later]
        more = len(sample) and (later or self.store is not None)
        return sample, replace(self, after=sample.group[-1]) if more else None

    @staticmethod
    def _enough(sample: Sample, size: int) -> int:
        """Where the first group begins that neither the size nor the folds need; else 0."""
        starts = sample.starts[c.FOLDS :]
        return int(next(iter(starts[starts >= size]), 0))

    def total(self, statistic: Statistic) -> Sums:
        """The sum of `statistic` over blocks of all rows."""
        blockwise = partial(_sum_blocks, statistic, self.steps, self.after)
        return self.store.total(blockwise) if self.store else blockwise(self.held)
