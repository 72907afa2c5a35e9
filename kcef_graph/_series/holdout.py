"""Judging linear regressions on rows that they have not seen.

A long series is cut into blocks of time, and each block is predicted from the blocks before it
alone. Of a panel, whole groups are held out.
"""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._series.sheet import Sheet

PANEL_GROUPS = 8
"""From so many groups on, a table is a panel."""
_BLOCKS = 10
_UNSCORED_BLOCKS = 2
"""The first blocks of a series only train."""
_OLDEST_WEIGHT = 0.25
_LEFT_OUT = 1e12
"""The penalty on a regressor that a model lacks."""
_LEAST_SHARE_LEFT = 1e-10


def is_panel(sheet: Sheet) -> bool:
    return len(sheet.starts) >= PANEL_GROUPS


def recency(sheet: Sheet) -> Array:
    """A factor on each row's weight, since the way in which a series moves itself changes."""
    if is_panel(sheet):
        return np.ones(len(sheet))
    return np.asarray(_OLDEST_WEIGHT ** ((sheet.tick.max() - sheet.tick) / np.ptp(sheet.tick)))


@dataclass(frozen=True, eq=False)
class Holdout:
    """Some rows of a sheet, sorted by block.

    Attributes:
        weight: Of each of these rows, with a mean of 1.
        trains: Row b marks the blocks from which block b is predicted. It is empty if b is not.
    """

    rows: Array
    weight: Array
    edges: Array
    trains: Array

    @classmethod
    def of(cls, sheet: Sheet, weight: Array, is_usable: Array) -> "Holdout":
        rows = np.flatnonzero(is_usable & (weight > 0))
        if is_panel(sheet):
            block = np.unique(sheet.group[rows], return_inverse=True)[1] % _BLOCKS
            trains = 1 - np.eye(_BLOCKS)
        else:
            ticks = sheet.tick[rows]
            block = np.searchsorted(np.sort(ticks), ticks) * _BLOCKS // max(len(rows), 1)
            trains = np.tri(_BLOCKS, k=-1)
            trains[:_UNSCORED_BLOCKS] = 0.0
        order = np.argsort(block, kind="stable")
        edges = np.searchsorted(block[order], np.arange(_BLOCKS + 1))
        weight = weight[rows[order]]
        return cls(rows[order], weight / (weight.mean() if len(rows) else 1.0), edges, trains)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_scored(self) -> Array:
        return np.asarray(self.trains.any(axis=1).repeat(np.diff(self.edges)))

    def regressions(self, x: Array, y: Array, penalty: float) -> "Regressions":
        """x and y have a row for each of these rows. y has a column for each target."""
        centres = self.weight @ x / len(self)
        widths = np.sqrt(self.weight @ np.square(x - centres) / len(self))
        widths = np.where(widths > 1e-12 * np.abs(centres), widths, np.inf)
        values = np.column_stack([np.ones(len(x)), (x - centres) / widths, y])
        blocks = map(slice, self.edges[:-1], self.edges[1:])
        products = np.array([(values[b].T * self.weight[b]) @ values[b] for b in blocks])
        return Regressions(products, self.trains, centres, widths, penalty)


@dataclass(frozen=True, eq=False)
class Regressions:
    """Ridge regressions of some targets on a constant and any of some standardised regressors.

    A model is a mask over the regressors.

    Attributes:
        products: For each block, the sums of products of the constant, regressors and targets.
    """

    products: Array
    trains: Array
    centres: Array
    widths: Array
    penalty: float

    @property
    def scored_weight(self) -> float:
        return float(self.products[self.trains.any(axis=1), 0, 0].sum())

    def _solved(self, products: Array, models: Array) -> tuple[Array, Array]:
        """For each model: its columns, padded with others, and their coefficients in each fit."""
        size = int(models.sum(axis=1).max()) + 1
        masks = np.column_stack([np.ones(len(models), dtype=bool), models])
        columns = np.argsort(~masks, axis=1, kind="stable")[:, :size]
        penalties = np.where(np.take_along_axis(masks, columns, axis=1), self.penalty, _LEFT_OUT)
        penalties[:, 0] = 1e-9
        left = products[:, columns[:, :, None], columns[:, None, :]]
        right = products[:, columns, masks.shape[1] :]
        return columns, np.linalg.solve(left + penalties[:, :, None] * np.eye(size), right)

    def errors(self, models: Array) -> Array:
        """The held-out sums of squared errors, of shape (models, targets)."""
        is_scored = self.trains.any(axis=1)
        columns, fits = self._solved(np.tensordot(self.trains[is_scored], self.products, 1), models)
        held = self.products[is_scored]
        first = models.shape[1] + 1
        squares = held[:, columns[:, :, None], columns[:, None, :]]
        change = (fits * (squares @ fits - 2 * held[:, columns, first:])).sum(axis=(0, 2))
        total = np.diagonal(held.sum(axis=0))[first:]
        return np.asarray(np.maximum(total + change, _LEAST_SHARE_LEFT * total + 1e-300))

    def scores(self, models: Array) -> Array:
        """Each model's held-out Gaussian log-likelihood, but for a constant."""
        weight = self.scored_weight
        return np.asarray(-0.5 * weight * np.log(self.errors(models) / weight).sum(axis=1))

    def coefficients(self, models: Array) -> Array:
        """For the first target and all rows: each model's intercept, and then its slopes."""
        columns, fits = self._solved(self.products.sum(axis=0)[None], models)
        found = np.zeros((len(models), models.shape[1] + 1))
        np.put_along_axis(found, columns, fits[0, :, :, 0], axis=1)
        found[:, 1:] *= models / self.widths
        found[:, 0] -= found[:, 1:] @ self.centres
        return found
