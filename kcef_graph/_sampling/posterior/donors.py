"""Guesses at missing cells, from other rows that seem to record the same unit.

A model that has learnt such repeats has spikes at them, too narrow for a smooth proposal to find.
"""

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array

_NEIGHBOURS = 1500
"""A row is compared with the others in a block of this many, so that the work is linear."""
_AGREEMENT = 0.75
"""The chance that two records of one unit agree in a column."""


def _log_odds(matrix: Array) -> Array:
    """For each pair of rows, Fellegi and Sunter's weight of evidence that they are linked."""
    seen = ~np.isnan(matrix)
    odds = np.log(1 - _AGREEMENT, dtype=np.float32) * (seen @ seen.T.astype(np.float32))
    for column in matrix.T:
        _, labels, counts = np.unique(column, return_inverse=True, return_counts=True)
        surprise = np.log(_AGREEMENT / (1 - _AGREEMENT) * len(column) / counts[labels])
        np.add(
            odds, surprise[:, None].astype(np.float32), out=odds, where=column[:, None] == column
        )
    return np.asarray(odds)


def donated(matrix: Array) -> Array:
    """For each missing cell, its value in the likeliest linked row that has one; NaN elsewhere."""
    guesses = np.full(matrix.shape, np.nan)
    for block in blocks(len(matrix), _NEIGHBOURS):
        rows, missing = matrix[block], np.isnan(matrix[block])
        odds, bar = _log_odds(rows), np.log(max(len(rows), 1))
        for position in np.flatnonzero(missing.any(axis=0)):
            needy = np.flatnonzero(missing[:, position])
            own = np.where(missing[:, position], -np.inf, odds[needy])
            linked = own.max(axis=1) > bar
            guesses[block][needy[linked], position] = rows[own.argmax(axis=1)[linked], position]
    return guesses
