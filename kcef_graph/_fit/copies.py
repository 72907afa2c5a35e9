"""Rows that repeat: each counts, but a copy must not pass for a prediction of its original."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing
from kcef_graph._data.schema import Schema
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.units import effective

_LEAST_RECORDS, _IDENTIFYING = 20, 0.95
"""Repeats are beyond chance if this share of records differ without some many-valued column."""
_REPEATING = 0.8
"""Near copies matter once there are no more records than this share of the rows."""
_MOST_CELLS, _KEY_COLUMNS = 20_000_000, 8


def _distinct(hashes: Array) -> int:
    return len(pd.unique(hashes))


def _identified(hashes: Array, many: Array) -> bool:
    whole = hashes.sum(axis=1)
    count, valued = _distinct(whole), (h for h in hashes.T[many] if _distinct(h) > FEW_VALUES)
    return count >= _LEAST_RECORDS and any(
        _distinct(whole - h) >= _IDENTIFYING * count for h in valued
    )


def _are_records(hashes: Array, many: Array, columns: Array) -> bool:
    """Whether rows that agree in these columns are one record, and not alike by chance.

    Where chance makes rows agree in all of them, it makes far more agree in all but one. The
    repeated rows must show that by themselves too, since they may all lie on a heap of zeros.
    """
    hashes, many = hashes[:, columns], many[columns]
    repeated = pd.Series(hashes.sum(axis=1)).duplicated(keep=False).to_numpy()
    return _identified(hashes, many) and (not repeated.any() or _identified(hashes[repeated], many))


def _repeating_columns(sample: Sample, hashes: Array, counts: Array) -> Array | None:
    """Most of the columns, in which records repeat while the others vary, as after a join."""
    size, many, whole = len(hashes), counts > FEW_VALUES, hashes.sum(axis=1)
    tied = np.flatnonzero(many & (counts <= _REPEATING * size))
    if len(tied) < 2:
        return None
    candidates = [np.arange(len(counts)) != k for k in np.flatnonzero(counts > 1)]
    for key in tied[np.argsort(-counts[tied])][:_KEY_COLUMNS]:
        candidates.append(
            np.array([_distinct(hashes[:, key] - 2 * h) for h in hashes.T]) <= 1.1 * counts[key]
        )
    for columns in candidates:
        if 2 * columns.sum() <= len(columns) or columns.all():
            continue
        records = whole - hashes[:, ~columns].sum(axis=1)
        if _distinct(records) <= _REPEATING * size and _are_records(hashes, many, columns):
            # Two units of one quantity repeat together too, but are in the same order.
            ranks = pd.DataFrame(sample.values[:2000, columns & many]).corr("spearman")
            if (ranks.abs() < 0.99).any(axis=None):
                return np.asarray(columns)
    return None


def _cell_hashes(values: Array) -> Array:
    factors = (
        2 * np.random.default_rng(0).integers(2**63, size=values.shape[1], dtype=np.uint64) + 1
    )
    cells = pd.util.hash_array(
        np.where(np.isnan(values), np.nan, values + 0.0).ravel(), categorize=False
    )
    return np.asarray(cells.reshape(values.shape) * factors)


def with_copies_together(schema: Schema, sample: Sample, grouped: bool) -> Sample:
    """Merge copies of a record into its weight and, unless the user has `grouped` the rows, group
    near copies. Rows that agree by chance, as labels do, stay independent."""
    if sample.values.size > _MOST_CELLS:
        return replace(sample, weight=effective(sample.weight))
    hashes = _cell_hashes(sample.values)
    counts = np.array([_distinct(column) for column in hashes.T])
    labelled = np.array([bool(column.levels) for column in schema.columns])
    many, whole = (counts > FEW_VALUES) & ~labelled, hashes.sum(axis=1)
    repeated = _distinct(whole) < len(whole)
    if repeated and not _are_records(hashes, many, np.ones(len(many), bool)):
        return replace(sample, weight=effective(sample.weight, sample.count))
    if repeated and not grouped:
        _, first, copy = np.unique(whole, return_index=True, return_inverse=True)
        count = None if sample.count is None else np.bincount(copy, sample.count)
        sample = replace(sample[first], weight=np.bincount(copy, sample.weight), count=count)
        hashes = hashes[first]
    columns = (
        None
        if grouped
        else _repeating_columns(sample, hashes, np.where(labelled, counts.clip(0, 2), counts))
    )
    if columns is not None and not many[~columns].any():
        _, first, record = np.unique(
            hashes[:, columns].sum(axis=1), return_index=True, return_inverse=True
        )
        sample = replace(sample, group=sample.group[first][record])
    elif columns is not None:
        names = listing(schema.names[k] for k in np.flatnonzero(columns))
        warn(
            f"Rows repeat in the columns {names}, as if one unit were recorded several times. The "
            "model will suit new rows of the same units, and be too sure of new units. For those, "
            "say which rows belong together with groups=.",
            DataWarning,
        )
    return replace(sample, weight=effective(sample.weight))
