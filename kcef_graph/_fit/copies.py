"""Rows that repeat: each counts, but a copy must not pass for a prediction of its original."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataWarning, warn
from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Schema
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._fit.near_copies import LEAST_RECORDS, near_copies
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.units import effective

_IDENTIFYING = 0.95
"""Repeats are beyond chance if this share of records differ without some many-valued column."""
_REPEATING = 0.8
"""Repeats in some columns matter once there are no more records than this share of the rows."""
_CHANCE_TWINS = 0.05
"""Numbers are fine if chance gives a twin to under this share of the distinct rows."""
_MOST_CELLS = 20_000_000
_KEY_COLUMNS = 8
_FILLED_DESIGN = 0.5
"""Labels form a design if this share of their combinations occurs."""
_WITHIN_CELLS = 0.05
"""Labels account for the clusters if they leave under this share of the numbers' variance."""


def _distinct(hashes: Array) -> int:
    return len(pd.unique(hashes))


def _cell_hashes(values: Array) -> Array:
    """A number for each cell. Their sum over any columns identifies a row's values there."""
    factors = np.random.default_rng(0).integers(2**63, size=values.shape[1], dtype=np.uint64)
    canonical = np.where(np.isnan(values), np.nan, values + 0.0)
    cells = pd.util.hash_array(canonical.ravel(), categorize=False)
    return np.asarray(cells.reshape(values.shape) * (2 * factors + 1))


def _identified(hashes: Array, many: Array) -> bool:
    whole = hashes.sum(axis=1)
    count = _distinct(whole)
    valued = (column for column in hashes.T[many] if _distinct(column) > FEW_VALUES)
    return count >= LEAST_RECORDS and any(
        _distinct(whole - column) >= _IDENTIFYING * count for column in valued
    )


def _are_records(hashes: Array, many: Array) -> bool:
    """Whether rows that agree in these columns are one record, and not alike by chance.

    Where chance makes rows agree in all of them, it makes far more agree in all but one. The
    repeated rows must show that by themselves too, since they may all lie on a heap of zeros.
    """
    repeated = pd.Series(hashes.sum(axis=1)).duplicated(keep=False).to_numpy()
    return _identified(hashes, many) and (not repeated.any() or _identified(hashes[repeated], many))


def _are_counted_records(hashes: Array, many: Array) -> bool:
    """Whether many rows have a count, though their numbers are too fine to agree by chance."""
    _, first, sizes = np.unique(hashes.sum(axis=1), return_index=True, return_counts=True)
    if many.sum() < 2 or np.count_nonzero(sizes > 1) < LEAST_RECORDS:
        return False
    pairs = math.comb(len(first), 2)
    ties = (np.unique(column, return_counts=True)[1] for column in hashes[first].T)
    twins = pairs * math.prod(float(own @ (own - 1)) / (2 * pairs) for own in ties)
    return twins < _CHANCE_TWINS * len(first)


def _repeating_columns(sample: Sample, hashes: Array, counts: Array) -> Array | None:
    """Most of the columns, in which records repeat while the others vary, as after a join."""
    most_records = _REPEATING * len(hashes)
    many = counts > FEW_VALUES
    tied = np.flatnonzero(many & (counts <= most_records))
    if len(tied) < 2:
        return None
    candidates = [np.arange(len(counts)) != k for k in np.flatnonzero(counts > 1)]
    for key in tied[np.argsort(-counts[tied])][:_KEY_COLUMNS]:
        pairs = np.array([_distinct(hashes[:, key] - 2 * column) for column in hashes.T])
        candidates.append(pairs <= 1.1 * counts[key])
    whole = hashes.sum(axis=1)
    for columns in candidates:
        if 2 * columns.sum() <= len(columns) or columns.all():
            continue
        records = whole - hashes[:, ~columns].sum(axis=1)
        if _distinct(records) <= most_records and _are_records(hashes[:, columns], many[columns]):
            # Two units of one quantity repeat together too, but are in the same order.
            ranks = pd.DataFrame(sample.values[:2000, columns & many]).corr("spearman")
            if (ranks.abs() < 0.99).any(axis=None):
                return np.asarray(columns)
    return None


def _follow_labels(records: Array, labels: Array, numbers: Array) -> bool:
    """Whether the rows cluster by the levels of a column, or by the cells of a design.

    New rows then fall into the same clusters, which are for the model to learn.
    """
    hashes = _cell_hashes(records[:, None] + 0.5)[:, 0]
    shared = [h for h in labels.T if _distinct(hashes + h) * _REPEATING <= _distinct(hashes)]
    if not shared:
        return False
    ranks = pd.DataFrame(numbers).rank()
    for columns in [*([column] for column in shared), shared]:
        cells = np.sum(columns, axis=0)
        possible = math.prod(map(_distinct, columns))
        within = (ranks - ranks.groupby(cells).transform("mean")).var() / ranks.var()
        if possible <= _distinct(cells) / _FILLED_DESIGN and within.mean() < _WITHIN_CELLS:
            return True
    return False


def _merged(sample: Sample, rows: Array) -> tuple[Sample, Array]:
    """One row for each of the hashes `rows`, with the weight of all; and where each came from."""
    _, first, copy = np.unique(rows, return_index=True, return_inverse=True)
    count = None if sample.count is None else np.bincount(copy, sample.count)
    return replace(sample[first], weight=np.bincount(copy, sample.weight), count=count), first


def _grouped(sample: Sample, records: Array) -> Sample:
    _, first, record = np.unique(records, return_index=True, return_inverse=True)
    return replace(sample, group=sample.group[first][record], weight=effective(sample.weight))


def with_copies_together(
    schema: Schema, sample: Sample, roles: Roles, rng: np.random.Generator
) -> Sample:
    """Unless there are groups, merge copies of a record into its weight; and unless the user says
    that there are none, group near copies. Rows that agree by chance stay independent."""
    if sample.values.size > _MOST_CELLS:
        return replace(sample, weight=effective(sample.weight))
    if roles.has("groups"):
        return replace(sample, weight=effective(sample.weight, sample.count))
    hashes = _cell_hashes(sample.values)
    if sample.notes is not None:
        noted = _cell_hashes(sample.notes.reshape(len(sample), -1)).reshape(sample.notes.shape)
        hashes[:, schema.noted] = noted.sum(axis=2)
    counts = np.array([_distinct(column) for column in hashes.T])
    labelled = np.array([bool(column.levels) for column in schema.columns])
    counts = np.where(labelled, counts.clip(0, 2), counts)
    many = counts > FEW_VALUES
    repeated = _distinct(hashes.sum(axis=1)) < len(hashes)
    by_chance = repeated and not _are_records(hashes, many)
    if by_chance and sample.count is not None:
        by_chance = not _are_counted_records(hashes, many)
    if repeated and not by_chance:
        sample, first = _merged(sample, hashes.sum(axis=1))
        hashes = hashes[first]
    columns = None if by_chance else _repeating_columns(sample, hashes, counts)
    if columns is not None and not many[~columns].any():
        return _grouped(sample, hashes[:, columns].sum(axis=1))
    numbers = sample.values[:, many]
    records = None if roles.groups is False else single_threaded(near_copies, numbers, rng)
    if records is not None and not _follow_labels(records, hashes[:, ~many], numbers):
        return _grouped(sample, records)
    if columns is not None:
        names = listing(schema.names[k] for k in np.flatnonzero(columns))
        warn(
            f"Rows repeat in the columns {names}, as if one unit were recorded several times. The "
            "model will suit new rows of the same units, and be too sure of new units. For those, "
            "say which rows belong together with groups=.",
            DataWarning,
        )
    return replace(sample, weight=effective(sample.weight, sample.count if by_chance else None))
