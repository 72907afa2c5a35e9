"""A Dask frame as training rows: a small sample in memory, and sums over partitions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.limits import MAX_LEVELS
from kcef_graph._data.names import locate
from kcef_graph._data.partitions import dask, joined, once
from kcef_graph._data.roles import NO_WEIGHT, Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._data.types import Kinds
from kcef_graph._fit import constants as c
from kcef_graph._fit.rows import Rows, Sample, Statistic, Sums, add, column_ranges

_SPARE = 1.5
"""The sample exceeds a node's tuning rows by this factor, for nodes with incomplete rows."""
_FAN_IN = 8


def _telling(column: pd.Series) -> Array:
    """Positions of the cells that settle a column's type, levels and range."""
    numeric = column.dtype.kind in "iuf"
    try:
        firsts = np.flatnonzero(~column.duplicated().to_numpy())
    except TypeError:  # cells that are lists
        firsts = np.arange(len(column))
    if not numeric or len(firsts) <= MAX_LEVELS:
        return firsts[: MAX_LEVELS + 2]
    values = column.to_numpy(dtype=float, na_value=np.nan)
    extremes = np.nanargmin(values), np.nanargmax(values), np.argmax(values > np.floor(values))
    return np.asarray(np.r_[firsts[: FEW_VALUES + 2], extremes])


def _kept(frame: pd.DataFrame, marks: Sample, share: float) -> tuple[pd.DataFrame, Sample]:
    """The sampled rows, and those that show what a sample could miss, with their marks."""
    kept = marks.group < share
    for _, column in frame.items():
        kept[_telling(column)] = True
    return frame[kept], marks[kept]


class _Keys(NamedTuple):
    """A partition's place in the stream of keys that the whole table would get in memory.

    So the fit does not depend on the partitions, and a lost one is recomputed exactly.
    """

    seed: Any
    offset: int

    def generator(self) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(self.seed).advance(self.offset))


class _Reader(NamedTuple):
    """Turns a partition into rows. `scale` makes the weights sum to their effective number."""

    roles: Roles
    salt: int
    scale: float = 1.0

    def marks(self, frame: pd.DataFrame, keys: _Keys) -> Sample:
        """The rows' weights, groups and keys, with no values yet."""
        key, group = keys.generator().random(len(frame)), self.roles.group(frame, self.salt)
        weight = self.scale * self.roles.weight(frame)
        values = np.empty((len(frame), 0))
        return Sample(values, weight, key if group is None else group, key, self.roles.count(frame))

    def survey(self, frame: pd.DataFrame, keys: _Keys, share: float) -> tuple[pd.DataFrame, Sample]:
        marks = self.marks(frame, keys)
        return _kept(frame[marks.weight > 0], marks[marks.weight > 0], share)

    def total(self, schema: Schema, statistic: Statistic, frame: pd.DataFrame, keys: _Keys) -> Sums:
        marks = self.marks(frame, keys)
        kept = slice(None) if marks.weight.all() else marks.weight > 0
        return statistic(marks[kept].reading(schema, frame[kept], strict=True))


@dataclass(frozen=True, eq=False)
class _Store:
    parts: list[tuple[Any, _Keys]]
    reader: _Reader
    schema: Schema
    rows: int
    observations: int
    ranges: Array

    def total(self, statistic: Statistic) -> Sums:
        delayed, task = dask().delayed, once(partial(self.reader.total, self.schema, statistic))
        sums = [task(*part) for part in self.parts]
        while len(sums) > 1:
            sums = [delayed(add)(sums[k : k + _FAN_IN]) for k in range(0, len(sums), _FAN_IN)]
        total: Sums = sums[0].compute()
        return total


class _Sizes(NamedTuple):
    """Of one partition, or with arrays, of each. `rows` are those of any weight."""

    length: Any
    rows: Any
    observations: Any
    weight: Any
    squared_weight: Any

    @classmethod
    def of(cls, roles: Roles, frame: pd.DataFrame) -> "_Sizes":
        weight = roles.weight(frame)
        count = roles.count(frame)
        rows = np.count_nonzero(weight)
        observations = rows if count is None else count[weight > 0].sum()
        return cls(len(frame), rows, observations, weight.sum(), weight @ weight)


def _sampled_share(rows: int) -> float:
    return _SPARE * max(c.TUNING_ROWS(rows), c.FOREST_ROWS) / max(rows, 1)


@dataclass(frozen=True, eq=False)
class Partitioned:
    """A Dask frame whose rows have been counted, and are too many to hold."""

    pieces: list[Any]
    sizes: _Sizes
    roles: Roles

    @classmethod
    def of(
        cls, table: Any, names: Sequence[Hashable] | None, declared: Kinds, roles: Roles
    ) -> "Partitioned | pd.DataFrame":
        """With its codes for missing blanked. A table that would all be sampled is collected."""
        if not roles.by_name:
            raise DataError(
                "With a Dask frame, weights=, counts= and groups= must be the names of its columns."
            )
        wanted = [*(names or ()), *(declared or ()), *roles.named(table.columns)]
        wanted += roles.observations(table.columns)
        if roles.na_values is not None:
            table = table.map_partitions(roles.blanked, meta=table._meta)
        positions = locate(wanted, as_frame(table._meta).columns)
        if names is not None and positions.keys() >= set(wanted):
            table = table[list(table.columns[sorted(set(positions.values()))])]
        pieces = table.to_delayed()
        measure = once(partial(_Sizes.of, roles))
        sizes = _Sizes(*np.transpose(dask().compute(*map(measure, pieces))))
        if sizes.length.any() and not sizes.rows.any():
            raise DataError(NO_WEIGHT)
        if _sampled_share(int(sizes.rows.sum())) >= 1:
            return joined(dask().compute(*pieces))
        return cls(pieces, sizes, roles)

    def survey(
        self, names: Sequence[Hashable] | None, declared: Kinds, salt: int, rng: np.random.Generator
    ) -> tuple[Schema, Rows]:
        """Infer the schema and take the tuning sample, in one pass. `rng` must be unused."""
        sizes = self.sizes
        rows = int(sizes.rows.sum())
        share = _sampled_share(rows)
        reader = _Reader(self.roles, salt, sizes.weight.sum() / sizes.squared_weight.sum())
        offsets = accumulate(map(int, sizes.length[:-1]), initial=0)
        keys = [_Keys(rng.bit_generator.seed_seq, offset) for offset in offsets]
        parts = list(zip(self.pieces, keys, strict=True))
        tasks = (dask().delayed(reader.survey)(*part, share) for part in parts)
        frames, marks = zip(*dask().compute(*tasks), strict=True)
        frame, marked = _kept(joined(frames), Sample.join(marks), share)
        schema = infer_schema(frame, names, declared, self.roles)
        surveyed = marked.reading(schema, frame)
        sample = surveyed[marked.group < share]
        if len(np.unique(sample.group)) < c.FOLDS:
            raise DataError(
                "The groups are too few to sample from. Use finer ones, or table.compute()."
            )
        ranges = column_ranges(schema, surveyed, list(range(len(schema.columns))))
        store = _Store(parts, reader, schema, rows, int(sizes.observations.sum()), ranges)
        return schema, Rows.of(sample, store)
