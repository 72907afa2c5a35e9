"""One column along one axis: its cells, its ticks and the positions of its values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from kcef_graph._common.drawing import label
from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame
from kcef_graph._data.kinds import Categorical, Integer
from kcef_graph._data.reading import refuse_companions
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.types import Table

_MOST_TICKS, _MOST_POINTS, _FEW_INTEGERS = 12, 2000, 5
_OUTER_SHARE, _FEW_ROWS = 0.02, 10


def codes(schema: Schema, table: Table) -> Array:
    """The table as numbers, with NaN for missing cells and for levels that the model lacks."""
    refuse_companions(schema, as_frame(table), "plots.survival or plots.calibration")
    matrix = schema.encode(table)
    labelled = np.array([isinstance(column.kind, Categorical) for column in schema.columns])
    return np.where(labelled & (matrix < 0), np.nan, matrix)


def thinned(rows: Array, rng: np.random.Generator, most: int = _MOST_POINTS) -> Array:
    """A random choice of the rows, if there are too many to draw."""
    return rows if len(rows) <= most else rows[rng.choice(len(rows), most, replace=False)]


def bulk(column: Column, values: Array, also: ArrayLike = ()) -> Array:
    """The values, and `also` others, without those that would squash the rest on an axis.

    Such a value lies beyond the central 96% by more than their whole range.
    """
    ordered, every = np.sort(values[np.isfinite(values)]), np.r_[values, also]
    if len(ordered) < _FEW_ROWS or Scale.of(column, every).coarse:
        return np.asarray(every)
    tail = int(np.ceil(_OUTER_SHARE * len(ordered)))
    low, high = ordered[tail], ordered[-1 - tail]
    near = (2 * low - high <= every) & (every <= 2 * high - low)
    return np.asarray(every[near] if low < high else every)


@dataclass(frozen=True)
class Scale:
    """The range of codes that an axis shows."""

    column: Column
    low: float
    high: float

    @classmethod
    def of(cls, column: Column, values: Array, margin: float = 0.0) -> "Scale":
        """The range of these values, widened by a share of itself as far as the bounds allow."""
        kind = column.kind
        if isinstance(kind, Categorical):
            return cls(column, 0, len(column.levels) - 1)
        least, most = float(np.nanmin(values)), float(np.nanmax(values))
        slack = margin * (most - least) if most > least else abs(most) / 2 or 1.0
        low = max(least - slack, -np.inf if kind.lower is None else min(kind.lower, least))
        high = min(most + slack, np.inf if kind.upper is None else max(kind.upper, most))
        if isinstance(kind, Integer):
            return cls(column, np.floor(low), np.ceil(high))
        return cls(column, low, high)

    @property
    def labelled(self) -> bool:
        return isinstance(self.column.kind, Categorical)

    @property
    def discrete(self) -> bool:
        return isinstance(self.column.kind, Categorical | Integer)

    @property
    def coarse(self) -> bool:
        """Whether the steps between values are wide enough to see."""
        return self.labelled or (self.discrete and self.high - self.low <= 25)

    @property
    def levels(self) -> tuple[Any, ...]:
        """The values of a column that is best shown value by value, and otherwise nothing."""
        if isinstance(self.column.kind, Integer) and self.high - self.low < _FEW_INTEGERS:
            return tuple(range(int(self.low), int(self.high) + 1))
        return self.column.levels

    @property
    def atoms(self) -> tuple[float, ...]:
        return getattr(self.column.kind, "atoms", ())

    def shows(self, values: Array) -> Array:
        return np.asarray((self.low <= values) & (values <= self.high))

    def edges(self, cells: int) -> Array:
        """The ends of at most this many equal cells, or of one cell per level."""
        if not self.discrete:
            return np.linspace(self.low, self.high, cells + 1)
        count = self.high - self.low + 1
        width = 1.0 if self.labelled else np.ceil(count / cells)
        return np.asarray(self.low - 0.5 + width * np.arange(np.ceil(count / width) + 1))

    def grid(self, size: int) -> Array:
        """Values that the column can take, from end to end."""
        if self.labelled:
            return np.arange(self.high + 1.0)
        grid = np.linspace(self.low, self.high, size)
        return np.unique(np.rint(grid)) if self.discrete else grid

    def jittered(self, values: Array, rng: np.random.Generator) -> Array:
        """Positions at which equal discrete values do not hide each other."""
        return values + rng.uniform(-0.28, 0.28, len(values)) if self.coarse else values

    def filled_in(self, values: Array, rng: np.random.Generator) -> Array:
        """Numeric levels spread up to halfway to their neighbours, so that a curve has no steps."""
        if self.labelled or not (knots := self.column.knots):
            return values
        places = np.arange(len(knots))
        moved = np.interp(values, knots, places) + rng.uniform(-0.5, 0.5, len(values))
        return np.asarray(np.interp(moved, places, knots))

    def frame(self, axis: Axis, margin: float = 0.02, room: int = 48) -> None:
        """Set the axis's limits, name and ticks. `room` is how many characters fit side by side."""
        across = axis is axis.axes.xaxis
        slack = 0.5 if self.coarse else margin * (self.high - self.low)
        axis.axes.set(**{"xlim" if across else "ylim": (self.low - slack, self.high + slack)})
        axis.set_label_text(label(self.column.name, max(room, 20)))
        if self.column.clock:
            axis.set_major_locator(MaxNLocator(max(room // 16, 1) if across else 4, integer=True))
            axis.set_major_formatter(lambda code, _: self.column.show(code))
            return
        if not self.labelled:
            ticks = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=self.discrete, min_n_ticks=2)
            axis.set_major_locator(ticks)
            return
        levels = self.column.levels
        shown = range(0, len(levels), -(-len(levels) // min(_MOST_TICKS, room // 3)))
        texts = [label(levels[k], 16) for k in shown]
        crowded = across and len(texts) * (max(map(len, texts)) + 1) > room
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        axis.set_ticks(list(shown), texts, **(slant if crowded else {}))
