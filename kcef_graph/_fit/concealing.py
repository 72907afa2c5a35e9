"""What a model keeps in place of single rows, so that none can be read from its file."""

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.rounding import rounded_outwards
from kcef_graph._data.schema import Schema
from kcef_graph._numerics.kernels import CACHE_ENTRIES, lifted, lifted_centres

_LEAST_MOVE = 0.1
_MOST_MOVE = 0.2
"""A centre lies a random share of the way to its row's neighbour, which no two centres share."""
_NEIGHBOURS = 4000
"""It is the nearest of so many rows."""
_SHARED_ROWS = 8
"""A value in so many rows is not one row's alone, even if that row was completed several times."""


def centres_near(
    x: Array, chosen: Array, groups: Array, metric: Array, rng: np.random.Generator
) -> Array:
    """For each chosen row, a point between it and the nearest row of another group, by `metric`."""
    points = x @ metric
    points -= np.median(points[:_NEIGHBOURS], axis=0)
    right = lifted_centres(points[:_NEIGHBOURS])
    is_grouped = len(np.unique(groups)) < len(groups)
    neighbours = np.empty(len(chosen), np.intp)
    for block in blocks(len(chosen), max(16, CACHE_ENTRIES // right.shape[1])):
        rows = chosen[block]
        squares = lifted(points[rows]) @ right
        if is_grouped:
            np.putmask(squares, groups[rows, None] == groups[:_NEIGHBOURS], np.inf)
        else:
            own = np.flatnonzero(rows < _NEIGHBOURS)
            squares[own, rows[own]] = np.inf
        neighbours[block] = squares.argmin(axis=1)
    shares = rng.uniform(_LEAST_MOVE, _MOST_MOVE, (len(chosen), 1))
    return np.asarray(x[chosen] + shares * (x[neighbours] - x[chosen]))


def _blurred_least(values: Array) -> float:
    least = values.min()
    others = values[values > least]
    is_shared = len(values) - len(others) >= _SHARED_ROWS or not (others.size and np.ptp(others))
    return float(least if is_shared else (least + others.min()) / 2)


def blurred_ends(values: Array, limits: Array) -> Array:
    """Each column's least and greatest value within its limits, averaged with the next one."""
    ends = np.empty((2, values.shape[1]))
    for k, column in enumerate(values.T):
        inside = column[(column >= limits[0, k]) & (column <= limits[1, k])]
        inside = inside if inside.size else column
        ends[:, k] = _blurred_least(inside), -_blurred_least(-inside)
    return ends


def rounded_ranges(columns: Schema, ranges: Array) -> Array:
    """The columns' least and greatest codes, rounded outward but not past their bounds."""
    rounded = ranges.copy()
    for k, (column, (least, greatest)) in enumerate(zip(columns.columns, ranges.T, strict=True)):
        if not column.levels:
            ends = rounded_outwards(least, greatest, float(column.describe() == "integer"))
            lower, upper = np.clip(ends, *column.bounds)
            rounded[:, k] = min(lower, least), max(upper, greatest)
    return rounded
