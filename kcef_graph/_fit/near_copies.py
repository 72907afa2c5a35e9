"""Finding the rows that are one record with a little noise, at a cost linear in the rows.

Among independent rows in d dimensions, the distance to a row's (k + 1)th neighbour exceeds ρ times
that to its kth with probability ρ^(-k d), whatever their density (Facco, d'Errico, Rodriguez and
Laio, Scientific Reports 2017). A row that has copies shows a far wider gap after the last of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array

LEAST_RECORDS = 20
"""Fewer tight clusters are the modes of a density, and not records."""

_CELL_ROWS = 1024
"""Neighbours are sought within cells of a random projection tree, of at most this many rows."""
_TREES = 4
_PROBED_CELLS = 4
_PROBED_ROWS = 600
_NEIGHBOURS = 128
"""A record may have half as many copies. The other half shows the dimension around it."""
_NEAREST_FOR_DIMENSION = 8
_WIDE_CHANCE = 0.02
_WIDE_RATIO = 1.7
"""A row's own gap is wide if it is this unlikely, and at least this ratio of distances."""
_WIDE_SHARE = 0.4
"""A table has near copies if this share of its rows has a wide gap. Fewer barely narrow a fit."""
_USUAL_EXCESS = 1.35
_USUAL_ERRORS = 4.0
_USUAL_RATIO = 1.15
"""It also has them if the median gap after some kth neighbour is so many times that of chance,
and so many standard errors more, and at least this ratio. That finds noisier copies."""
_LATTICE_STEPS = 3.0
"""Within so many steps of a row, rounding alone makes narrow gaps."""
_OWN_COLUMN_RATIO = 5.0
"""A column is each copy's own if neighbours differ this many times more in it than in any other."""


@dataclass(frozen=True, eq=False)
class _Points:
    """Rows as the ranks of their cells, from -1/2 to 1/2, and 0 where not `seen`.

    Attributes:
        steps: The usual step of each column's ranks. Rounding hides any distance under it.
    """

    ranks: Array
    seen: Array
    steps: Array

    @classmethod
    def of(cls, values: Array) -> "_Points":
        seen = ~np.isnan(values)
        ranks = np.zeros(values.shape, np.float32)
        steps = np.empty(values.shape[1])
        for k, column in enumerate(values.T):
            _, index, ties = np.unique(column[seen[:, k]], return_inverse=True, return_counts=True)
            shares = ties / ties.sum()
            ranks[seen[:, k], k] = (shares.cumsum() - shares / 2 - 0.5)[index]
            beside_the_heap = index[index != ties.argmax()]
            steps[k] = np.median(shares[beside_the_heap]) if len(ties) > 1 else 0.0
        return cls(ranks, seen, steps)

    def without(self, column: int) -> "_Points":
        kept = np.arange(len(self.steps)) != column
        return _Points(self.ranks[:, kept], self.seen[:, kept], self.steps[kept])

    def cells(self, rows: Array, rng: np.random.Generator) -> Iterator[Array]:
        pending = [rows]
        while pending:
            rows = pending.pop()
            if len(rows) <= _CELL_ROWS:
                yield rng.permutation(rows)
                continue
            places = self.ranks[rows] @ rng.standard_normal(len(self.steps), np.float32)
            pending += np.array_split(rows[np.argpartition(places, len(rows) // 2)], 2)

    def _mean_squares(self, rows: Array, cell: Array) -> Array:
        """Over the columns that both rows have; infinite if they share under half of them."""
        left = self.ranks[rows].astype(float)
        right = self.ranks[cell].astype(float)
        left_seen = self.seen[rows].astype(float)
        right_seen = self.seen[cell].astype(float)
        sums = (
            np.hstack([left**2, left_seen, left]) @ np.hstack([right_seen, right**2, -2 * right]).T
        )
        shared = left_seen @ right_seen.T
        enough = shared >= max(2, (len(self.steps) + 1) // 2)
        return np.where(enough, sums / np.maximum(shared, 1), np.inf)

    def neighbours(self, cell: Array, count: int) -> "_Neighbours":
        """Those of the cell's first `count` rows."""
        rows = cell[:count]
        squares = self._mean_squares(rows, cell)
        np.fill_diagonal(squares, np.inf)
        wanted = min(_NEIGHBOURS, len(cell) // 2)
        nearest = np.argpartition(squares, wanted)[:, :wanted]
        squares = np.take_along_axis(squares, nearest, axis=1)
        order = np.argsort(squares, axis=1, kind="stable")
        squares = np.take_along_axis(squares, order, axis=1)
        others = cell[np.take_along_axis(nearest, order, axis=1)]
        return _Neighbours.of(rows, others, squares, float(np.mean(self.steps**2)))


@dataclass(frozen=True, eq=False)
class _Neighbours:
    """For each of some `rows`, the `others` from the nearest on.

    Attributes:
        gaps: In column k - 1, the log-ratio of the distances to neighbours k + 1 and k. It is 0
            after an exact copy, and where it may be a step of rounding.
        surprise: Minus the log of each gap's chance.
    """

    rows: Array
    others: Array
    gaps: Array
    surprise: Array

    @classmethod
    def of(cls, rows: Array, others: Array, squares: Array, floor: float) -> "_Neighbours":
        logs = np.log(squares + floor) / 2
        total = logs.shape[1]
        k = np.arange(1, total // 2 + 1)
        inner = np.maximum(k + 1, _NEAREST_FOR_DIMENSION)
        with np.errstate(invalid="ignore", divide="ignore"):  # few rows may share a row's columns
            dimension = np.log(total / inner) / (logs[:, -1:] - logs[:, inner - 1])
            gaps = logs[:, k] - logs[:, k - 1]
            least = np.where(gaps > np.log(_WIDE_RATIO), 1e-12, _LATTICE_STEPS**2 * floor)
            gaps = np.where(squares[:, k - 1] > least, gaps, 0.0)
            surprise = k * dimension * gaps
        known = np.isfinite(surprise)
        return cls(rows, others, np.where(known, gaps, 0.0), np.where(known, surprise, 0.0))

    @classmethod
    def probe(cls, points: _Points, rows: Array, rng: np.random.Generator) -> "_Neighbours":
        """Those of a few hundred of these rows."""
        cells = list(points.cells(rows, rng))
        chosen = rng.permutation(len(cells))[:_PROBED_CELLS]
        parts = [points.neighbours(cells[k], _PROBED_ROWS // len(chosen)) for k in chosen]
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def own_copies(self) -> Array:
        """How many neighbours of each row precede its most surprising wide gap; 0 without one."""
        is_wide = (self.gaps > np.log(_WIDE_RATIO)) & (self.surprise > -np.log(_WIDE_CHANCE))
        return np.where(is_wide.any(axis=1), (self.surprise * is_wide).argmax(axis=1) + 1, 0)

    def usual_copies(self) -> int:
        """How many neighbours precede a gap that most rows show; 0 without one."""
        excess = np.median(self.surprise, axis=0) / np.log(2)
        error = 1 / (np.log(2) * np.sqrt(len(self.rows)))
        is_clear = excess > _USUAL_EXCESS + _USUAL_ERRORS * error
        is_clear &= np.median(self.gaps, axis=0) > np.log(_USUAL_RATIO)
        return int((excess * is_clear).argmax()) + 1 if is_clear.any() else 0

    def own_column(self, points: _Points) -> int | None:
        """One of at least four in which nearest rows differ freely, as a reading's time does."""
        differences = np.abs(points.ranks[self.rows] - points.ranks[self.others[:, 0]])
        usual = np.quantile(differences, 0.3, axis=0)
        *others, largest = np.sort(usual)
        is_own = len(others) >= 3 and others[0] > 0 and largest > _OWN_COLUMN_RATIO * others[-1]
        return int(usual.argmax()) if is_own else None


def _first_copies(points: _Points, rows: Array, rng: np.random.Generator) -> Array:
    """For each row of the table, the first of itself and its near copies among `rows`."""
    first = np.arange(len(points.ranks))
    probe = _Neighbours.probe(points, rows, rng)
    if (own := probe.own_column(points)) is not None:
        points = points.without(own)
        probe = _Neighbours.probe(points, rows, rng)
    usual = probe.usual_copies()
    if not usual and np.mean(probe.own_copies() > 0) < _WIDE_SHARE:
        return first
    for _ in range(_TREES if len(rows) > _CELL_ROWS else 1):
        for cell in points.cells(rows, rng):
            found = points.neighbours(cell, len(cell))
            copies = np.maximum(found.own_copies(), usual)
            is_copy = np.arange(found.others.shape[1]) < copies[:, None]
            earliest = found.others.min(axis=1, where=is_copy, initial=len(first))
            first[cell] = np.minimum(first[cell], earliest)
    return first


def near_copies(values: Array, rng: np.random.Generator) -> Array | None:
    """A number for each row's record, or None if the rows are no closer than chance puts them.

    `values` holds the columns with many values.
    """
    if values.shape[1] < 2 or len(values) < 2 * LEAST_RECORDS:
        return None
    order = rng.permutation(len(values))
    points = _Points.of(values[order])
    first = _first_copies(points, np.arange(len(values)), rng)
    # Rows with blanks come close by chance in the few columns that they share, which hides a gap.
    complete = np.flatnonzero(points.seen.all(axis=1))
    if 2 * LEAST_RECORDS <= len(complete) < len(values):
        first = np.minimum(first, _first_copies(points, complete, rng))
    # A second step joins the parts of a record. Further ones would chain records together.
    first = first[first]
    sizes = np.bincount(first)
    if np.count_nonzero(sizes) < LEAST_RECORDS or np.count_nonzero(sizes > 1) < LEAST_RECORDS / 2:
        return None
    return np.asarray(first[np.argsort(order)])
