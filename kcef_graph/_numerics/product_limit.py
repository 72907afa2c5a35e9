"""The nonparametric estimate of a distribution from values, ranges and entries."""

from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array

_MOST_ITERATIONS = 2000
_TOLERANCE = 1e-6


class Steps(NamedTuple):
    """A cdf that has reached `below` at each of the rising `points`. It may stop short of 1."""

    points: Array
    below: Array

    def cdf(self, values: Array) -> Array:
        return np.asarray(np.r_[0.0, self.below][self.points.searchsorted(values, "right")])

    def quantile(self, q: Array) -> Array:
        """Infinite where the cdf never gets that far."""
        return np.asarray(np.r_[self.points, np.inf][self.below.searchsorted(q - 1e-12)])


def _weight_up_to(keys: Array, weight: Array, points: Array) -> Array:
    """That of the keys that are less than each point."""
    order = np.argsort(keys)
    return np.asarray(np.r_[0.0, weight[order].cumsum()][keys[order].searchsorted(points)])


def _kaplan_meier(lower: Array, upper: Array, entry: Array, weight: Array) -> Steps:
    is_event = lower == upper
    points, index = np.unique(lower[is_event], return_inverse=True)
    deaths = np.bincount(index, weight[is_event], len(points))
    # A range that starts at a point was censored just before it.
    left = np.where(is_event, lower, np.nextafter(lower, -np.inf))
    at_risk = _weight_up_to(entry, weight, points) - _weight_up_to(left, weight, points)
    return Steps(points, 1 - np.cumprod(1 - deaths / np.maximum(at_risk, deaths)))


def _turnbull(lower: Array, upper: Array, entry: Array, weight: Array) -> Steps:
    """The mass of each innermost interval is put at its upper end."""
    points = np.unique(upper)
    starts = np.unique(np.r_[points.searchsorted(lower), points.searchsorted(entry, "right")])
    points = points[starts[starts < len(points)]]
    first, stop = points.searchsorted(lower), points.searchsorted(upper, "right")
    passed = points.searchsorted(entry, "right")
    size = len(points) + 1
    masses = np.full(len(points), 1 / len(points))
    for _ in range(_MOST_ITERATIONS):
        below = np.r_[0.0, masses.cumsum()]
        seen = weight / np.maximum(below[stop] - below[first], 1e-300)
        unseen = weight / np.maximum(1 - below[passed], 1e-12)
        shares = np.bincount(first, seen, size) - np.bincount(stop, seen, size)
        shares = shares.cumsum() + unseen.sum() - np.bincount(passed, unseen, size).cumsum()
        before, masses = masses, masses * np.maximum(shares[:-1], 0.0)
        masses /= masses.sum()
        if np.abs((masses - before).cumsum()).max() < _TOLERANCE:
            break
    return Steps(points[points < np.inf], masses.cumsum()[points < np.inf])


def product_limit(lower: Array, upper: Array, entry: Array, weight: Array) -> Steps:
    """Kaplan and Meier's if all ranges are open above, and otherwise Turnbull's.

    The ranges are closed. Each row is known to be greater than its entry, which may be -inf.
    """
    kept = (upper > entry) & (weight > 0) & (np.isfinite(lower) | np.isfinite(upper))
    lower, upper, entry, weight = (own[kept] for own in (lower, upper, entry, weight))
    if ((lower == upper) | np.isinf(upper)).all():
        return _kaplan_meier(lower, upper, entry, weight)
    return _turnbull(np.maximum(lower, np.nextafter(entry, np.inf)), upper, entry, weight)
