"""Drawing a block's labels in the table's own shares."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import choose

_ROUNDS, _LARGEST_FACTOR = 20, 5.0
"""Raking may change a level's odds only so much, so that what is all but impossible stays so."""


def raked_draws(probabilities: Array, shares: Array, rng: np.random.Generator) -> Array:
    """One level for each row, with each level's odds scaled until its mean chance is its share."""
    factors = np.ones(len(shares))
    for _ in range(_ROUNDS):
        means = factors * (probabilities.T @ (1 / (probabilities @ factors))) / len(probabilities)
        factors *= shares / np.maximum(means, 1e-300)
        factors = factors.clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)
    chances = probabilities * factors / (probabilities @ factors)[:, None]
    # Evenly spread uniform numbers, in random order, keep the counts near those shares.
    return choose(chances, (rng.permutation(len(chances)) + rng.random()) / len(chances))
