"""The times at which new subjects are seen."""

import numpy as np
import pandas as pd

from kcef_graph._common.types import Array
from kcef_graph._series.sheet import Sheet
from kcef_graph._series.timeline import Timeline
from kcef_graph._synthesis.disclosure import LEAST_SUBJECTS, SHARED, Owners


def _shared_or_moved(
    values: Array, subjects: Array, unit: float, rng: np.random.Generator
) -> Array:
    """A value that one subject alone has gives way to one between its neighbours."""
    owners = Owners.of(values, subjects)
    places = owners.values.searchsorted(values)
    below = owners.values[np.maximum(places - 1, 0)]
    above = owners.values[np.minimum(places + 1, len(owners.values) - 1)]
    moved = rng.uniform(below, above)
    moved = below + np.rint((moved - below) / unit) * unit if unit else moved
    return np.where(owners.subjects[places] == SHARED, values, moved)


def _unit(timeline: Timeline, ticks: Array) -> float:
    if timeline.is_regular:
        return timeline.step
    return float((ticks % 1 == 0).all())


def schedules(sheet: Sheet, timeline: Timeline, rows: int, rng: np.random.Generator) -> list[Array]:
    """The ticks of each new subject, with `rows` in all. Real subjects take turns as patterns.

    Where there are many subjects, a schedule that one alone has gives only its length. The start
    and the intervals are then drawn from all.
    """
    is_seen = sheet.source >= 0
    ticks, group = sheet.tick[is_seen], sheet.group[is_seen]
    real = np.split(ticks, np.flatnonzero(np.diff(group)) + 1)
    if len(real) == 1:
        later = ticks[-1] + timeline.step * np.arange(1, rows - len(ticks) + 1)
        return [np.r_[ticks, later][:rows]]
    is_shown = pd.Series([own.tobytes() for own in real]).duplicated(keep=False).to_numpy()
    is_shown = is_shown | (len(real) < LEAST_SUBJECTS)
    follows, unit = np.diff(group) == 0, _unit(timeline, ticks)
    firsts = np.array([own[0] for own in real])
    starts = _shared_or_moved(firsts, np.arange(len(real)), unit, rng)
    intervals = _shared_or_moved(np.diff(ticks)[follows], group[1:][follows], unit, rng)
    rounds = range(-(-rows // len(ticks)))
    found = []
    for pattern in (k for _ in rounds for k in rng.permutation(len(real))):
        own = real[pattern][:rows]
        if not is_shown[pattern]:
            own = np.r_[rng.choice(starts), rng.choice(intervals, len(own) - 1)].cumsum()
        found.append(own)
        rows -= len(own)
        if not rows:
            break
    return found
