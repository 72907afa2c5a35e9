"""Spreading tied responses, at which a held-out loss falls without limit as a fit sharpens."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._fit.rows import Sample
from kcef_graph._laws.component import UNBOUNDED, Bounds


def rounding_step(column: Array) -> float:
    """The median gap between distinct values where over a tenth of rows repeat one, else 0."""
    distinct = np.unique(column)
    tied = 1 < len(distinct) <= 0.9 * len(column)
    return float(np.median(np.diff(distinct))) if tied else 0.0


def heap_widths(column: Array) -> Array:
    """For each row, about the width that its value's share of a bell curve would fill."""
    _, value, counts = np.unique(column, return_inverse=True, return_counts=True)
    return np.asarray(2 * column.std() * np.minimum((counts[value] - 1) / len(column), 0.25))


def reflected(y: Array, bounds: Bounds) -> Array:
    lower, upper = bounds
    y = np.where(y < lower, 2 * lower - y, np.where(y > upper, 2 * upper - y, y))
    return np.asarray(y.clip(lower, upper))


def _uniforms(keys: Array, count: int, root: float) -> Array:
    factors = 2.0**20 * np.sqrt(root) * np.sqrt(np.arange(count) + np.pi)
    return np.asarray(np.clip(np.outer(keys, factors) % 1.0, 1e-9, 1 - 1e-9))


@dataclass(frozen=True, eq=False)
class Spread:
    """Uniform noise over a step, plus Gaussian noise, on each response column, within bounds.

    No step is wider than its value's distance from the bound that is `crowded`.
    """

    steps: Array
    deviations: Array
    bounds: Bounds = UNBOUNDED
    crowded: float | None = None

    def __call__(self, sample: Sample) -> Sample:
        d = len(self.steps)
        y, steps = sample.values[:, -d:], self.steps
        if self.crowded is not None:
            steps = np.minimum(steps, np.abs(y - self.crowded))
        y = y + steps * (_uniforms(sample.key, d, 2) - 0.5)
        y += self.deviations * special.ndtri(_uniforms(sample.key, d, 3))
        return sample.having(np.column_stack([sample.values[:, :-d], reflected(y, self.bounds)]))
