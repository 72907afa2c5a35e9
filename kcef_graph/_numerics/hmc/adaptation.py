"""Step-size adaptation by dual averaging (Hoffman and Gelman, JMLR 2014, section 3.2)."""

import math
from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core.leapfrog import LEAST_JITTER, MOST_JITTER

TARGET_ACCEPTANCE = 0.85

# Acceptance is a mean over many rows and so has little noise: the iterates need less damping,
# and fewer of them, than in the single chain for which the published constants were chosen.
_SHRINKAGE, _DELAY, _FORGETTING = 0.25, 3.0, 0.6


@dataclass(frozen=True)
class DualAveraging:
    """The search for the multiplier of every row's step that meets the target acceptance."""

    anchor: float
    current: float
    averaged: float
    shortfall: float = 0.0
    count: int = 0

    @classmethod
    def start(cls, multiplier: float) -> "DualAveraging":
        return cls(multiplier, multiplier, multiplier)

    def update(self, acceptance: float) -> "DualAveraging":
        count = self.count + 1
        miss = TARGET_ACCEPTANCE - acceptance
        shortfall = self.shortfall + (miss - self.shortfall) / (count + _DELAY)
        current = self.anchor * math.exp(-math.sqrt(count) / _SHRINKAGE * shortfall)
        weight = count**-_FORGETTING
        averaged = current**weight * self.averaged ** (1 - weight)
        return DualAveraging(self.anchor, current, averaged, shortfall, count)


def jittered(step: Array, rng: np.random.Generator) -> Array:
    """Each row's step times a random factor, so that no path length is periodic."""
    return step * rng.uniform(LEAST_JITTER, MOST_JITTER, (len(step), 1))
