"""A Dask frame as training rows: a small sample in memory, and sums over partitions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.kinds import Kind
from kcef_graph._data.limits import MAX_LEVELS
from kcef_graph._data.names import locate
from kcef_graph._data.partitions import dask, once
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


def _kept(frame: pd.DataFrame, keys: Array, share: float) -> tuple[pd.DataFrame, Array]:
    """The sampled rows, and those that show what a sample could miss, with their keys."""
    kept = keys < share
    for _, column in frame.items():
        kept[_telling(column)] = True
    return frame[kept], keys[kept]


class _Keys(NamedTuple):
    """A partition's place in the stream of keys that the whole table would get in memory.

    So the fit does not depend on the partitions, and a lost one is recomputed exactly.
    """

    seed: Any
    offset: int

    def generator(self) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(self.seed).advance(self.offset))


def _survey(frame: pd.DataFrame, keys: _Keys, share: float) -> tuple[pd.DataFrame, Array]:
    return _kept(frame, keys.generator().random(len(frame)), share)


def _on_partition(schema: Schema, statistic: Statistic, frame: pd.DataFrame, keys: _Keys) -> Sums:
    return statistic(Sample.of(schema.encode(frame, strict=True), keys.generator()))


@dataclass(frozen=True, eq=False)
class _Partitions:
    parts: list[tuple[Any, _Keys]]
    schema: Schema
    rows: int
    ranges: Array

    def total(self, statistic: Statistic) -> Sums:
        delayed, task = dask().delayed, once(partial(_on_partition, self.schema, statistic))
        sums = [task(*part) for part in self.parts]
        while len(sums) > 1:
            sums = [delayed(add)(sums[k : k + _FAN_IN]) for k in range(0, len(sums), _FAN_IN)]
        total: Sums = sums[0].compute()
        return total


def survey(
    table: Any,
    names: Sequence[Hashable] | None,
    declared: Mapping[Any, Kind] | None,
    rng: np.random.Generator,
) -> tuple[Schema, Rows]:
    """Infer the schema and take the tuning sample, in one pass after counting the rows.

    `rng` must be an unused generator from `streams`.
    """
    wanted = [*(names or ()), *(declared or ())]
    positions = locate(wanted, as_frame(table._meta).columns)
    if names is not None and positions.keys() >= set(wanted):
        table = table[list(table.columns[sorted(set(positions.values()))])]
    pieces = table.to_delayed()
    *offsets, rows = accumulate(dask().compute(*map(dask().delayed(len), pieces)), initial=0)
    seed = rng.bit_generator.seed_seq
    parts = [(piece, _Keys(seed, offset)) for piece, offset in zip(pieces, offsets, strict=True)]
    share = _SPARE * c.TUNING_ROWS(rows) / max(rows, 1)
    surveys = [dask().delayed(_survey)(*part, share) for part in parts]
    frames, keys = zip(*dask().compute(*surveys), strict=True)
    frame, key = _kept(pd.concat(frames), np.concatenate(keys), share)
    schema = infer_schema(frame, names, declared)
    matrix = schema.encode(frame)
    ranges = np.array([np.fmin.reduce(matrix), np.fmax.reduce(matrix)])
    store = _Partitions(parts, schema, rows, ranges) if share < 1 else None
    return schema, Rows.of(Sample(matrix, np.ones(len(key)), key, key)[key < share], store)
