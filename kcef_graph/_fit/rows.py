"""Training rows, with their weights and groups, visited in blocks wherever they are kept."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.censored import finite_ends
from kcef_graph._data.observation import plain_notes
from kcef_graph._data.schema import Schema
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
        notes: For each of the schema's `noted` columns, or for a node's response, what
            `_data.observation` lists: the ends of the cell's range, its entry and its exposure.
    """

    values: Array
    weight: Array
    group: Array
    key: Array
    count: Array | None = None
    notes: Array | None = None

    @classmethod
    def of(cls, values: Array, rng: np.random.Generator) -> "Sample":
        """Independent rows of weight 1."""
        key = rng.random(len(values))
        return cls(values, np.ones(len(values)), key, key)

    @classmethod
    def join(cls, parts: Iterable["Sample"]) -> "Sample":
        fields = zip(*(part._arrays for part in parts), strict=True)
        joined: list[Any] = [None if own[0] is None else np.concatenate(own) for own in fields]
        return cls(*joined)

    def noting(self, notes: Array | None) -> "Sample":
        return replace(self, notes=notes)

    def reading(self, schema: Schema, frame: Any, *, strict: bool = False) -> "Sample":
        """These rows, with the cells of a frame."""
        values, notes = schema.read(frame, strict=strict)
        noted = [notes[k] if k in notes else plain_notes(values[:, k]) for k in schema.noted]
        return replace(self, values=values, notes=np.stack(noted, axis=1) if noted else None)

    @property
    def _arrays(self) -> tuple[Any, ...]:
        return self.values, self.weight, self.group, self.key, self.count, self.notes

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> "Sample":
        taken: list[Any] = [None if array is None else array[rows] for array in self._arrays]
        return Sample(*taken)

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


def column_ranges(schema: Schema, sample: Sample, columns: list[int]) -> Array:
    """Those of a column with ranges take in their ends."""
    values = sample.values[:, columns]
    ranges = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    for k, position in enumerate(columns):
        column = schema.columns[position]
        if sample.notes is not None and column.observation.has_ranges:
            ends = finite_ends(sample.notes[:, schema.noted.index(position)])
            ranges[:, k] = ends.min(), ends.max()
    return ranges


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

    def worked_out(self) -> "Rows":
        """The same rows with no memo. In memory their steps are taken now, once for all passes."""
        if self.store is not None:
            return replace(self, memo={})
        sample = Sample.join(_prepared(self.steps, self.held))
        return Rows(sample[np.argsort(sample.group, kind="stable")])

    def ranges(self, schema: Schema, columns: list[int]) -> Array:
        """The lowest and highest value in these columns of the table, before any step."""
        if self.store:
            return self.store.ranges[:, columns]
        return column_ranges(schema, self.held, columns)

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
