"""A Dask frame as training rows: a small sample in memory, and sums over partitions."""

from collections.abc import Hashable, Mapping, Sequence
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
from kcef_graph._data.kinds import Declared
from kcef_graph._data.limits import MAX_LEVELS
from kcef_graph._data.names import locate
from kcef_graph._data.partitions import dask, joined, once
from kcef_graph._data.roles import NO_WEIGHT, Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._fit import constants as c
from kcef_graph._fit.rows import Rows, Sample, Statistic, Sums, add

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
        return Sample(np.empty((len(frame), 0)), weight, key if group is None else group, key)

    def survey(self, frame: pd.DataFrame, keys: _Keys, share: float) -> tuple[pd.DataFrame, Sample]:
        marks = self.marks(frame, keys)
        return _kept(frame[marks.weight > 0], marks[marks.weight > 0], share)

    def sizes(self, frame: pd.DataFrame) -> Array:
        weight = self.roles.weight(frame)
        return np.array([len(weight), np.count_nonzero(weight), weight.sum(), weight @ weight])

    def total(self, schema: Schema, statistic: Statistic, frame: pd.DataFrame, keys: _Keys) -> Sums:
        marks = self.marks(frame, keys)
        kept = slice(None) if marks.weight.all() else marks.weight > 0
        return statistic(marks[kept].having(schema.encode(frame[kept], strict=True)))


@dataclass(frozen=True, eq=False)
class _Partitions:
    parts: list[tuple[Any, _Keys]]
    reader: _Reader
    schema: Schema
    rows: int
    ranges: Array

    def total(self, statistic: Statistic) -> Sums:
        delayed, task = dask().delayed, once(partial(self.reader.total, self.schema, statistic))
        sums = [task(*part) for part in self.parts]
        while len(sums) > 1:
            sums = [delayed(add)(sums[k : k + _FAN_IN]) for k in range(0, len(sums), _FAN_IN)]
        total: Sums = sums[0].compute()
        return total


def survey(
    table: Any,
    names: Sequence[Hashable] | None,
    declared: Mapping[Any, Declared] | None,
    roles: Roles,
    salt: int,
    rng: np.random.Generator,
) -> tuple[Schema, Rows]:
    """Infer the schema and take the tuning sample, in one pass after counting the rows.

    `rng` must be an unused generator from `streams`.
    """
    if not roles.by_name:
        raise DataError("With a Dask frame, weights= and groups= must be the names of its columns.")
    reserved = roles.named(table.columns)
    if roles.na_values is not None:
        table = table.map_partitions(roles.blanked, meta=table._meta)
    wanted = [*(names or ()), *(declared or ()), *reserved]
    positions = locate(wanted, as_frame(table._meta).columns)
    if names is not None and positions.keys() >= set(wanted):
        table = table[list(table.columns[sorted(set(positions.values()))])]
    pieces, reader, delayed = table.to_delayed(), _Reader(roles, salt), dask().delayed
    sizes = np.array(dask().compute(*map(delayed(reader.sizes), pieces)))
    _, rows, total, squares = sizes.sum(axis=0)
    if sizes[:, 0].any() and not rows:
        raise DataError(NO_WEIGHT)
    reader, seed = (
        reader._replace(scale=total / squares if rows else 1.0),
        rng.bit_generator.seed_seq,
    )
    offsets = accumulate(map(int, sizes[:, 0]), initial=0)
    parts = [(piece, _Keys(seed, offset)) for piece, offset in zip(pieces, offsets, strict=False)]
    share = _SPARE * max(c.TUNING_ROWS(int(rows)), c.FOREST_ROWS) / max(rows, 1)
    frames, marks = zip(
        *dask().compute(*(delayed(reader.survey)(*part, share) for part in parts)), strict=True
    )
    frame, marked = _kept(joined(frames), Sample.join(marks), share)
    schema = infer_schema(frame.drop(columns=reserved), names, declared)
    matrix = schema.encode(frame)
    sample = marked.having(matrix)[marked.group < share]
    if share < 1 and len(np.unique(sample.group)) < c.FOLDS:
        raise DataError(
            "The groups are too few to sample from. Use finer ones, or table.compute()."
        )
    ranges = np.array([np.fmin.reduce(matrix), np.fmax.reduce(matrix)])
    return schema, Rows.of(
        sample, _Partitions(parts, reader, schema, int(rows), ranges) if share < 1 else None
    )
