"""Hashes of numbers, which are the same in every process."""

import numpy as np

from kcef_graph._common.types import Array


def scrambled(words: Array) -> Array:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014), on unsigned 64-bit integers."""
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB
    return np.asarray(words ^ (words >> 31))


def row_hashes(matrix: Array) -> Array:
    """One for each row of floats."""
    salts = scrambled(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64))
    return scrambled(scrambled(matrix.view(np.uint64) ^ salts).sum(axis=1))
