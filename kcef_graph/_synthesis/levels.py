"""Drawing a block's labels in the table's own shares."""

import numpy as np

from kcef_graph._common.types import Array

_ROUNDS, _LARGEST_FACTOR = 20, 5.0
"""Raking may change a level's odds only so much, so that what is all but impossible stays so."""


def _systematic(chances: Array, rng: np.random.Generator) -> Array:
    """Madow's sampling, level by level: each row keeps its chances, and the counts hardly vary."""
    remaining = np.cumsum(chances[:, ::-1], axis=1)[:, ::-1]
    levels, waiting = np.zeros(len(chances), np.intp), np.arange(len(chances))
    for level in range(chances.shape[1] - 1):
        waiting = rng.permutation(waiting)
        own = chances[waiting, level] / np.maximum(remaining[waiting, level], 1e-300)
        waiting = waiting[np.diff(np.floor(np.cumsum(own) + rng.random()), prepend=0) == 0]
        levels[waiting] = level + 1
    return levels


def before_losses(shares: Array, levels: Array, is_kept: Array) -> Array:
    """The shares to draw, so that the rows that are kept have `shares`. `levels` are a trial's."""
    is_known = ~np.isnan(levels)
    codes = levels[is_known].astype(np.intp)
    drawn = np.bincount(codes, minlength=len(shares))
    kept = np.bincount(codes, is_kept[is_known], len(shares))
    raised = shares * np.minimum((drawn + 1) / (kept + 1), _LARGEST_FACTOR)
    return np.asarray(raised / raised.sum())


def raked_draws(probabilities: Array, shares: Array, rng: np.random.Generator) -> Array:
    """One level for each row, with each level's odds scaled until its mean chance is its share."""
    factors = np.ones(len(shares))
    for _ in range(_ROUNDS):
        means = factors * (probabilities.T @ (1 / (probabilities @ factors))) / len(probabilities)
        factors *= shares / np.maximum(means, 1e-300)
        factors = factors.clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)
    chances = probabilities * factors / (probabilities @ factors)[:, None]
    return _systematic(chances, rng)
