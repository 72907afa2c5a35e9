"""The numbers that a column of a synthetic table may show."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._synthesis.digits import Digits, nearest
from kcef_graph._synthesis.disclosure import Owners
from kcef_graph._synthesis.hours import Hours

_SEQUENCE_SHARE = 0.5
"""Values seen once that fill more of their grid are a sequence, such as one row a day. A random
sample's fill at most 1/e of it."""
_MOST_MOVES = 60
_MOVE_GROWTH = 1.2


@dataclass(frozen=True, eq=False)
class Showable:
    """Numbers with the column's `digits`, from `lower` to `upper`, that are not `hidden`."""

    digits: Digits
    lower: float
    upper: float
    hidden: Array
    hours: Hours | None

    @classmethod
    def of(cls, digits: Digits, owners: Owners, hours: Hours | None) -> "Showable":
        lower, upper = digits.finest(np.array(owners.limits())).tolist()
        hidden = owners.lone
        inside = np.count_nonzero((hidden >= lower) & (hidden <= upper))
        steps = (upper - lower) / digits.unit + 1
        if hours is not None:
            steps *= 1 - hours.is_closed(np.linspace(lower, upper, 10_007)).mean()
        if inside > _SEQUENCE_SHARE * steps:
            hidden = hidden[:0]
        return cls(digits, lower, upper, hidden, hours)

    def is_hidden(self, values: Array) -> Array:
        if not len(self.hidden):
            return np.zeros(len(values), dtype=bool)
        gaps = np.abs(self.hidden[nearest(self.hidden, values)] - values)
        return np.asarray(gaps <= self.digits.unit / 4)

    def refuses(self, values: Array) -> Array:
        refused = (values < self.lower) | (values > self.upper) | self.is_hidden(values)
        return np.asarray(refused | self.hours.is_closed(values) if self.hours else refused)

    def near(self, centres: Array, reach: Array, rng: np.random.Generator) -> Array:
        """A number that may be shown near each centre. The reach grows until there is one."""
        values = self.digits(centres).clip(self.lower, self.upper)
        reach = np.maximum(reach, self.digits.unit)
        waiting = np.arange(len(centres))
        for _ in range(_MOST_MOVES):
            tried = self.digits(centres[waiting] + reach * rng.uniform(-1, 1, len(waiting)))
            refused = self.refuses(tried)
            values[waiting[~refused]] = tried[~refused]
            waiting = waiting[refused]
            if not len(waiting):
                break
            reach = np.minimum(_MOVE_GROWTH * reach[refused], self.upper - self.lower)
        return values
