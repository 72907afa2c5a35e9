"""Highest-density regions of an ordered scalar law."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Batch

_SLICES = 2000


def highest_density_region(batch: Batch, row: int, level: float, whole: bool) -> Array:
    """The intervals, of shape (k, 2), that join the densest equal-probability slices of a row.

    A point mass among continuous values counts as infinitely dense. `whole` is for integers.
    """
    rows = np.full(2 * _SLICES + 1, row)
    quantiles = batch.quantile(np.linspace(0, 1, len(rows)).clip(1e-9, 1 - 1e-9), rows)
    edges, centres = quantiles[::2], quantiles[1::2]

    def height(y: Array) -> Array:
        return np.where(
            batch.support.has_mass(y) & (not whole), np.inf, batch.logpdf(y, rows[: len(y)])
        )

    heights = height(centres)
    threshold = np.sort(heights)[-int(np.ceil(level * _SLICES))]
    kept = heights >= threshold
    # A valley with next to no mass lies between two slices, and shows only at their midpoint.
    middles = (centres[:-1] + centres[1:]) / 2
    bridged = (np.diff(centres) <= whole) | (
        height(middles.round() if whole else middles) >= threshold
    )
    joined = kept[:-1] & kept[1:] & bridged
    first, last = kept & ~np.r_[False, joined], kept & ~np.r_[joined, False]
    exact = batch.support.has_mass(centres)
    lower = np.where(exact | ~np.r_[True, bridged | ~kept[:-1]], centres, edges[:-1])
    upper = np.where(exact | ~np.r_[bridged | ~kept[1:], True], centres, edges[1:])
    return np.column_stack([lower[first], upper[last]])
