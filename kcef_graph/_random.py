"""Random streams that depend on the seed and the task, never on the worker."""

import numpy as np

from kcef_graph._types import Seed


def streams(rng: Seed, count: int) -> list[np.random.Generator]:
    """Independent generators. A generator passed in is advanced, as by any draw."""
    entropy = np.random.default_rng(rng).integers(2**63, size=2).tolist()
    return [np.random.default_rng(s) for s in np.random.SeedSequence(entropy).spawn(count)]
