"""Taking the drift out of two series, so that a test of their independence holds its level.

Products of two series are uncorrelated over the rows if either series is. So both pass through the
filter that whitens one of them, as in Box and Jenkins's prewhitening. Rows in no order need none.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # loads its slow submodules only when they are used

from kcef_graph._common.types import Array

_MOST_LAGS = 26
_ROWS_A_LAG = 10
_ROWS_A_BLOCK = 4
_TREND_TERMS = 4
"""A filter leaves some of a steady trend, which a cubic then takes out."""


@dataclass(frozen=True, eq=False)
class Order:
    """Each row's place in the table, and its block if the table was sorted by some columns."""

    place: Array
    block: Array

    def __getitem__(self, rows: Array) -> "Order":
        return Order(self.place[rows], self.block[rows])

    def is_sorted_by(self, column: Array) -> bool:
        """Whether it never rises, or never falls, within the blocks."""
        rows = np.argsort(self.place, kind="stable")
        steps = np.diff(column[rows])[np.diff(self.block[rows]) == 0]
        return bool((steps >= 0).all() or (steps <= 0).all())

    @classmethod
    def of(cls, place: Array, values: Array) -> "Order":
        """A column is a key if each of its values fills one run within the blocks so far."""
        rows = np.argsort(place, kind="stable")
        columns = list(np.nan_to_num(values[rows], nan=np.inf).T)
        block = np.zeros(len(rows))
        while (found := _finer_blocks(block, columns)) is not None:
            block = found
        return cls(place, block[np.argsort(rows)].astype(np.intp))


def _finer_blocks(block: Array, columns: list[Array]) -> Array | None:
    for column in columns:
        starts = np.r_[True, (block[1:] != block[:-1]) | (column[1:] != column[:-1])]
        count = np.count_nonzero(starts)
        if not block[-1] + 1 < count <= len(block) / _ROWS_A_BLOCK:
            continue
        if np.unique([block[starts], column[starts]], axis=1).shape[1] == count:
            return np.asarray(starts.cumsum() - 1)
    return None


def _filter(series: Array) -> tuple[Array, float]:
    """That of an autoregression by Burg's method, and the share of the variance that it leaves.

    Schwarz's criterion says whether there is any. Akaike's, which is more generous, sets its order.
    """
    size = len(series)
    filters = [np.ones(1)]
    shares = [1.0]
    forward = backward = series
    for _ in range(min(_MOST_LAGS, size // _ROWS_A_LAG)):
        forward = forward[1:]
        backward = backward[:-1]
        reflection = -2 * (forward @ backward) / (forward @ forward + backward @ backward + 1e-9)
        forward, backward = forward + reflection * backward, backward + reflection * forward
        padded = np.append(filters[-1], 0.0)
        filters.append(padded + reflection * padded[::-1])
        shares.append(shares[-1] * max(1 - reflection**2, 1e-12))
    losses = size * np.log(shares)
    lags = np.arange(len(shares))
    best = np.argmin(losses + 2 * lags) if np.argmin(losses + np.log(size) * lags) else 0
    return filters[best], shares[best]


def _within(values: Array, block: Array) -> Array:
    sums = np.array([np.bincount(block, column) for column in values.T]).T
    return np.asarray(values - sums[block] / np.bincount(block)[block, None])


def _less_fit(values: Array, design: Array) -> Array:
    return np.asarray(values - design @ np.linalg.lstsq(design, values, rcond=1e-6)[0])


def whitened_products(own: Array, other: Array, order: Order, is_sorted: bool) -> Array:
    """Of each function of one column with each of the other's, of shape (rows, products).

    The first is that of the first two. The functions have a deviation of about 1. If the table
    `is_sorted` by one of the columns, whatever depends on it only seems to drift, so the filters
    come from what it leaves unexplained.
    """
    rows = np.argsort(order.place, kind="stable")
    sides = [own[rows], other[rows]]
    series = [_within(side, order.block[rows]) for side in sides]
    if is_sorted:
        series = [_less_fit(series[0], series[1]), _less_fit(series[1], series[0])]
    filters = [[_filter(one * (one.std() > 1e-6)) for one in side.T] for side in series]
    calmer = int(filters[1][0][1] > filters[0][0][1])
    trend = np.vander(np.linspace(-1, 1, len(rows)), 1 if is_sorted else _TREND_TERMS)
    parts = []
    for function, (taps, _) in zip(sides[calmer].T, filters[calmer], strict=True):
        both = np.column_stack([function, sides[1 - calmer]])
        if lags := len(taps) - 1:
            filtered = scipy.signal.lfilter(taps, 1.0, both, axis=0)
            both[:lags] = 0
            both[lags:] = _less_fit(filtered[lags:], trend[lags:])
        parts.append(both[:, :1] * both[:, 1:])
    return np.asarray(np.hstack(parts)[np.argsort(rows)])
