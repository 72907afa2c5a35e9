"""How a column's numbers are written: their decimals, their step and their precision."""

from dataclasses import dataclass
from decimal import Decimal
from math import gcd

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Column

_SINGLE_ERROR = 2.0**-22
"""How far single precision, and a little arithmetic in it, can move a number."""
_PREFERENCE = 0.15
"""Precision varies within a column if this share of rows beyond chance end in a zero."""


def nearest(points: Array, values: Array) -> Array:
    """The index of the sorted point that is nearest to each value."""
    return np.asarray((points[1:] / 2 + points[:-1] / 2).searchsorted(values))


def _to_place(values: Array, place: Array | int, step: int = 1) -> Array:
    """Dividing by a power of ten gives 0.3, where multiplying by 0.1 would not."""
    up, down = step * 10.0 ** np.maximum(place, 0), 10.0 ** np.maximum(-place, 0)
    with np.errstate(over="ignore"):
        rounded = np.rint(values * down / up) * up / down + 0.0
    return np.where(np.abs(values) < 2.0**52 / down, rounded, values)


def _places(values: Array) -> Array:
    """The power of ten of each value's last digit."""
    places = np.array(
        [Decimal(text).normalize().as_tuple().exponent for text in values.astype(str)]
    )
    return np.asarray(np.where(values == 0, places.max(), places).clip(-300, 300))


@dataclass(frozen=True, eq=False)
class Digits:
    """Numbers that are multiples of `step` in the decimal `place`.

    Attributes:
        single: Whether they went through single precision, whatever their dtype is now.
        guides: If precision varies, the values seen once. A new one takes its neighbour's `places`.
    """

    seen: Array
    single: bool
    place: int
    step: int
    guides: Array
    places: Array

    @classmethod
    def of(cls, column: Column, cells: Array) -> "Digits":
        seen, counts = np.unique(cells, return_counts=True)
        if column.clock:
            return cls(seen, False, 0, 1, np.empty(0), np.empty(0))
        places, narrow = _places(seen), seen.clip(-1e38, 1e38).astype(np.float32)
        fits = np.allclose(narrow, seen, rtol=_SINGLE_ERROR / 100, atol=0)
        if single := bool(fits and _places(narrow).min() > places.min()):
            places = _places(narrow)
        place, step = int(places.min()), 1
        if np.abs(seen).max() < 2.0**52 * 10.0**place:
            written = narrow.astype(str).astype(float) if single else seen
            step = max(int(np.gcd.reduce(np.rint(written / 10.0**place).astype(np.int64))), 1)
        once = counts == 1
        ending_in_zero, by_chance = (places[once] > place).sum(), gcd(step, 10) / 10
        guides = once & (ending_in_zero > (by_chance + _PREFERENCE) * once.sum())
        return cls(seen, single, place, step, seen[guides], places[guides])

    @property
    def unit(self) -> float:
        return float(self.step * 10.0**self.place)

    def stored(self, values: Array) -> Array:
        """With the last digits that single precision would have left."""
        if not self.single:
            return values
        near = self.seen[nearest(self.seen, values)]
        same = np.abs(near - values) <= _SINGLE_ERROR * np.abs(near)
        return np.where(same, near, values.clip(-1e38, 1e38).astype(np.float32))

    def finest(self, values: Array) -> Array:
        """A seen value as it is, and any other on the column's finest grid."""
        rounded = self.stored(_to_place(values, self.place, self.step))
        return np.where(np.isin(values, self.seen), values, rounded)

    def __call__(self, values: Array) -> Array:
        """A seen value if one is within half a unit, and otherwise a new one."""
        near, new = self.seen[nearest(self.seen, values)], values
        if self.guides.size:
            new = _to_place(values, self.places[nearest(self.guides, values)])
        if self.step > 1 or not self.guides.size:
            new = _to_place(new, self.place, self.step)
        return np.where(np.abs(near - values) <= self.unit / 2, near, self.stored(new))
