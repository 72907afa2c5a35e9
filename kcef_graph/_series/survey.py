"""What a table says of its columns before any node is fitted, and the parents on offer."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.lags import Lag
from kcef_graph._series.gaps import has_plain_gaps
from kcef_graph._series.holdout import is_panel
from kcef_graph._series.sheet import Sheet
from kcef_graph._series.signals import (
    Mean,
    Moment,
    Position,
    Wave,
    codes_of,
    column_for,
    numbers_of,
)
from kcef_graph._series.tape import Recording
from kcef_graph._series.timeline import Timeline
from kcef_graph._series.trend import Error, Spread, Surprise, Trend
from kcef_graph._series.trending import beats_the_mean, fit_trend

_MOST_ROWS = 20_000
"""Parents are chosen on so many rows."""
_LEAST_STRETCH = 500
_ERAS = 5
_ERA_ROWS = 8
_WANDERING_SHARE = 0.2
"""A column wanders if the means of five eras explain this share of its variance."""
_WANDERING_CORRELATION = 0.9
"""It does too if it correlates so much with its value in the row before."""
_SPARSE_SHARE = 0.25
_FEW_GAPS_SHARE = 0.05
_OWN_LAGS = 4
_OTHER_LAGS = 2
_MEAN_HALF_LIVES = (3.0, 12.0, 0.0)
_SPREAD_HALF_LIVES = (4.0, 16.0)
_SPREAD_PRIOR_ROWS = 4.0
_MOST_LEVELS = 3
_HARMONICS = (1, 2)


def _explained_share(values: Array, eras: Array) -> float:
    """Of values that are centred already."""
    sums, counts = np.bincount(eras, values), np.bincount(eras)
    return float(np.sum(np.square(sums) / np.maximum(counts, 1)) / (values @ values or 1.0))


def wanders(sheet: Sheet, values: Array) -> bool:
    """Whether a level moves so slowly that later rows may well leave its range."""
    rows = np.flatnonzero(~np.isnan(values))
    if len(rows) < _ERAS * 2:
        return False
    centred = values - values[rows].mean()
    known = centred[rows]
    eras = np.searchsorted(np.sort(sheet.tick[rows]), sheet.tick[rows]) * _ERAS // len(rows)
    if _explained_share(known, eras) > _WANDERING_SHARE:
        return True
    group, position = sheet.group[rows], sheet.present.position
    lengths = sheet.lengths.repeat(sheet.lengths)[rows]
    within = known - (np.bincount(group, known) / np.maximum(np.bincount(group), 1))[group]
    own_eras = group * _ERAS + position[rows] * _ERAS // lengths
    is_long = lengths >= _ERAS * _ERA_ROWS
    if _explained_share(within * is_long, own_eras) > _WANDERING_SHARE:
        return True
    changes = np.diff(centred)[position[1:] > 0]
    changes = changes[~np.isnan(changes)]
    return bool(changes.size and changes.var() < 2 * (1 - _WANDERING_CORRELATION) * known.var())


def _sampled_rows(sheet: Sheet) -> Array:
    """The latest stretch of each of some evenly spaced groups."""
    stretch = max(_MOST_ROWS // len(sheet.starts), _LEAST_STRETCH)
    rows_left = sheet.lengths.repeat(sheet.lengths) - sheet.present.position
    spacing = max(1, round(np.minimum(sheet.lengths, stretch).sum() / _MOST_ROWS))
    return np.flatnonzero((rows_left <= stretch) & (sheet.group % spacing == 0))


@dataclass(frozen=True, eq=False)
class Survey:
    """`sheet` and `weight` are those of a sample of the `whole` table, if that is long."""

    whole: Sheet
    rows: Array
    weight: Array
    timeline: Timeline
    _trends: dict[Hashable, Trend | None] = field(default_factory=dict)
    _wandering: dict[Hashable, bool] = field(default_factory=dict)
    _foreseeable: dict[Trend, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, sheet: Sheet, weight: Array, timeline: Timeline) -> "Survey":
        rows = _sampled_rows(sheet)
        return cls(sheet, rows, weight[rows], timeline)

    @cached_property
    def sheet(self) -> Sheet:
        return self.whole.take(self.rows)

    @cached_property
    def tape(self) -> Recording:
        return self.sheet.recording()

    @cached_property
    def span(self) -> int:
        """The length of a typical row's group."""
        return int(np.median(self.sheet.lengths.repeat(self.sheet.lengths)))

    def is_number(self, parent: Hashable) -> bool:
        column = column_for(parent, self.sheet.schema)
        return column.is_spaced or not column.levels

    def wanders(self, parent: Hashable) -> bool:
        if not self.is_number(parent):
            return False
        if type(parent) is Moment:
            return True
        column = parent.column if isinstance(parent, Lag) else parent
        if column not in self._wandering:
            values = numbers_of(column, self.whole.recording())
            self._wandering[column] = wanders(self.whole, values)
        return self._wandering[column]

    def is_sparse(self, column: Hashable) -> bool:
        """Whether most values follow a blank, as a quarterly figure's do among monthly rows."""
        is_known = ~np.isnan(self.tape.codes(column)) & (self.tape.present.position > 0)
        follows = ~np.isnan(codes_of(Lag(column), self.tape))
        return bool((is_known & follows).sum() < _SPARSE_SHARE * is_known.sum())

    def is_filled(self, parent: Hashable) -> bool:
        """Whether it is a column of the row whose many gaps a fit fills, and no line reads."""
        if parent not in self.sheet.schema:
            return False
        is_blank = np.isnan(self.tape.codes(parent)[self.sheet.source >= 0])
        is_gappy = is_blank.mean() > _FEW_GAPS_SHARE
        return bool(is_gappy and has_plain_gaps(self.whole, parent) and not self.wanders(parent))

    def trend(self, column: Hashable) -> Trend | None:
        if column not in self._trends:
            cycles = self.timeline.cycles if self.timeline.is_regular else None
            is_number = self.is_number(column)
            found = fit_trend(self.sheet, self.weight, column, cycles) if is_number else None
            self._trends[column] = found
        return self._trends[column]

    def spreads(self, column: Hashable) -> list[Spread]:
        if (trend := self.trend(column)) is None:
            return []
        typical = float(np.nanmean(self.tape.now(Error(trend, True))))
        half_lives = _SPREAD_HALF_LIVES if typical > 0 else ()
        return [Spread(trend, own, typical, _SPREAD_PRIOR_ROWS) for own in half_lives]

    def _levels(self, column: Hashable) -> list[Hashable]:
        """The commonest levels of a label, less one that the others imply."""
        own, codes = self.sheet.schema[column], self.tape.codes(column)
        counts = np.bincount(codes[codes >= 0].astype(np.intp), minlength=len(own.levels))
        count = min(_MOST_LEVELS, len(own.levels) - 1)
        return [own.levels[k] for k in np.argsort(-counts, kind="stable")[:count]]

    def summaries(self, column: Hashable) -> list[Hashable]:
        levels = [None] if self.is_number(column) else self._levels(column)
        means = [Mean(column, own, level) for own in _MEAN_HALF_LIVES for level in levels]
        if (trend := self.trend(column)) is None:
            return [*means]
        if trend not in self._foreseeable:
            self._foreseeable[trend] = beats_the_mean(self.sheet, self.weight, trend)
        forecasts = [trend, Surprise(trend)] if self._foreseeable[trend] else []
        return [*means, *forecasts, *self.spreads(column)]

    def lags(self, column: Hashable, is_own: bool) -> list[Hashable]:
        """Those that leave most rows of a group with a value."""
        steps = list(range(1, (_OWN_LAGS if is_own else _OTHER_LAGS) + 1))
        if is_own and self.timeline.is_regular:
            steps += [round(cycle) for cycle in self.timeline.cycles]
        return [Lag(column, k) for k in dict.fromkeys(steps) if k == 1 or 4 * k <= self.span]

    @cached_property
    def waves(self) -> list[tuple[Hashable, ...]]:
        """For each of the calendar's cycles, its first harmonic, and its first two."""
        timeline, found = self.timeline, []
        for cycle in (own for own in timeline.cycles if np.ptp(self.sheet.tick) > 0):
            if np.ptp(self.sheet.tick) < 1.5 * cycle * timeline.step:
                continue
            waves: tuple[Hashable, ...] = ()
            for period in (cycle / k for k in _HARMONICS if cycle / k > 2):
                waves += tuple(Wave(timeline.name, timeline.step, period, s) for s in (True, False))
                found.append(waves)
        return found

    @property
    def clocks(self) -> list[Hashable]:
        """Only other groups can show what goes with a time."""
        name = self.timeline.name
        return [Moment(name), Position(name)] if is_panel(self.sheet) else []
