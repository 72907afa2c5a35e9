"""Guesses at blank cells, from other rows that seem to record the same unit.

A model that has learned such repeats has peaks at them, too narrow for a smooth proposal to meet.
Rows are linked by the weight of evidence in their equal cells (Fellegi and Sunter, 1969).
"""

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array

_BLOCK_ROWS = 1000
"""A row is compared only with those in its block, so that the work is linear."""
_AGREEMENT = 0.75
"""The chance that two records of one unit agree in a column."""


def _agreement_weights(column: Array) -> Array:
    """What a second row with the same value adds to the log-odds of a link; 0 if there is none."""
    _, labels, counts = np.unique(column, return_inverse=True, return_counts=True)
    weights = np.log(_AGREEMENT / (1 - _AGREEMENT) * len(column) / counts[labels])
    return np.where((counts[labels] > 1) & ~np.isnan(column), weights, 0.0).astype(np.float32)


def _block_guesses(known: Array) -> Array:
    guesses, is_seen = np.full(known.shape, np.nan), ~np.isnan(known)
    weights = np.column_stack([_agreement_weights(column) for column in known.T])
    least_odds, disagreement = np.log(len(known)), np.log(1 - _AGREEMENT, dtype=np.float32)
    best_odds = np.where(weights > 0, weights + disagreement, 0.0).sum(axis=1)
    rows = np.flatnonzero((best_odds > least_odds) & ~is_seen.all(axis=1))
    if not rows.size:
        return guesses
    odds = disagreement * (is_seen[rows].astype(np.float32) @ is_seen.T.astype(np.float32))
    for position in np.flatnonzero(weights[rows].any(axis=0)).tolist():
        is_equal = known[rows, position, None] == known[:, position]
        odds += is_equal * weights[rows, position, None]
    for position in np.flatnonzero(~is_seen[rows].all(axis=0)).tolist():
        is_blank = ~is_seen[rows, position]
        offers = np.where(is_seen[:, position], odds[is_blank], -np.inf)
        values = known[offers.argmax(axis=1), position]
        guesses[rows[is_blank], position] = np.where(
            offers.max(axis=1) > least_odds, values, np.nan
        )
    return guesses


def linked_values(known: Array) -> Array:
    """For each NaN cell, its value in the likeliest linked row that has one; NaN elsewhere."""
    return np.vstack([_block_guesses(known[block]) for block in blocks(len(known), _BLOCK_ROWS)])
