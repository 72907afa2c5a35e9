"""The rows that a forecast adds to each group: their times, and the cells that are known or set."""

from collections.abc import Hashable, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, GraphError
from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame, as_series
from kcef_graph._data.names import locate, suggest
from kcef_graph._data.observation import LOWER, UPPER
from kcef_graph._data.schema import Column
from kcef_graph._laws.factor import warn_outside
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._series.process import Process
from kcef_graph._series.sheet import Sheet, column_of, groups_of

_TICK_TOLERANCE = 0.05
"""In steps: how near a given time must lie to one of the forecast's."""


class Future(NamedTuple):
    """Arrays with an entry for each group and step, and the last three for each column too."""

    labels: pd.Index
    tick: Array
    lower: Array
    upper: Array
    is_set: Array


def column_named(process: Process, name: Hashable) -> int:
    position = locate([name], process.schema.names).get(name)
    if position is None:
        hint = suggest(name, process.schema.names, "nodes")
        raise GraphError(f"The model has no node {name!r}. {hint}")
    return position


def _per_step(name: Hashable, values: Any, steps: int) -> pd.Series:
    series = as_series(values, name)
    if len(series) not in (1, steps):
        raise DataError(
            f"There are {len(series)} values of {name!r} for {steps} steps. Give one for each, or "
            "a single one for all."
        )
    return series.repeat(steps // len(series)).reset_index(drop=True)


def _known_table(process: Process, given: Any, steps: int) -> pd.DataFrame:
    """A mapping, or a table without the time, has a row for each step."""
    if given is None:
        return pd.DataFrame()
    time = process.timeline.name
    if isinstance(given, Mapping):
        keys = locate([time, process.groups], given)
        for name in (name for k, name in enumerate(given) if k not in keys.values()):
            column_named(process, name)
    if not isinstance(given, Mapping) or locate([time], given):
        given = as_frame(given)
        if locate([time], given.columns):
            return given
        if locate([process.groups], given.columns) and process.groups not in process.schema:
            raise DataError(f"given= has the groups, and so needs the time too. Add {time!r}.")
    return as_frame({name: _per_step(name, own, steps) for name, own in given.items()})


def _owners(process: Process, known: pd.DataFrame, labels: pd.Index) -> tuple[Array, Array]:
    """Pairs of a group and a row of the table. Without the groups' column, a row is for all."""
    rows = np.arange(len(known))
    if process.groups is None or not locate([process.groups], known.columns):
        return np.arange(len(labels)).repeat(len(known)), np.tile(rows, len(labels))
    group = labels.get_indexer(column_of(known, process.groups, "groups"))
    return group[group >= 0], rows[group >= 0]


def _visits(usual: Array, last: Array, group: Array, ticks: Array, step: float) -> Array:
    """The given times after each group's last, and then as many usual intervals as are lacking."""
    found = usual.copy()
    later = pd.Series(ticks)[ticks > last[group]]
    for own, times in later.groupby(group[later.index]):
        times = np.unique(times)[: usual.shape[1]]
        rest = times[-1] + step * np.arange(1, usual.shape[1] - len(times) + 1)
        found[own] = np.r_[times, rest]
    return found


def _placed(
    process: Process, known: pd.DataFrame, labels: pd.Index, last: Array | None, steps: int
) -> tuple[Array, Array]:
    """For each group and step, its time and its row of the table, or -1."""
    timeline = process.timeline
    before = np.full(len(labels), timeline.start - timeline.step) if last is None else last
    tick = before[:, None] + timeline.step * np.arange(1, steps + 1)
    if not locate([timeline.name], known.columns):
        return tick, np.broadcast_to(np.arange(steps) if len(known) else -1, tick.shape)
    group, rows = _owners(process, known, labels)
    ticks = timeline.ticks(column_of(known, timeline.name, "time"))[rows]
    if last is None:
        before = np.full(len(labels), np.inf)
        np.minimum.at(before, group, ticks - timeline.step)
        tick = before[:, None] + timeline.step * np.arange(1, steps + 1)
    tolerance = _TICK_TOLERANCE * timeline.step
    if not timeline.is_regular:
        tick = _visits(tick, before, group, ticks, timeline.step)
        tolerance = 0.0
    step = np.minimum((tick[group] < ticks[:, None] - tolerance).sum(axis=1), steps - 1)
    is_matched = np.abs(tick[group, step] - ticks) <= tolerance
    if not is_matched.any():
        first, final = timeline.times(tick[0, [0, -1]])
        raise DataError(
            f"No row of given= is at a time of the forecast, which runs from {first} to {final}. "
            "Check its times and groups."
        )
    source = np.full(tick.shape, -1)
    source[group[is_matched], step[is_matched]] = rows[is_matched]
    if np.count_nonzero(source >= 0) < is_matched.sum():
        raise DataError("given= has two rows for one group and time. Keep one of them.")
    return tick, source


def _settings(column: Column, values: Any, steps: int) -> Array:
    codes = column.encode_setting(_per_step(column.name, values, steps))
    if np.isnan(codes).all():
        raise DataError(f"The intervention on {column.name!r} has no value. Set a real one.")
    return codes


def _new_labels(process: Process, known: pd.DataFrame) -> pd.Index:
    if process.groups is not None and locate([process.groups], known.columns):
        return groups_of(known, process.groups)[1]
    return pd.Index([0], name=process.groups)


def future_of(
    process: Process, past: Sheet | None, steps: int, values: Mapping[Hashable, Any], given: Any
) -> Future:
    """`values` are set: one for all steps, or one for each, where a blank leaves the node alone."""
    schema, known = process.schema, _known_table(process, given, steps)
    labels = _new_labels(process, known) if past is None else past.labels
    last = None if past is None else past.tick[past.starts + past.lengths - 1]
    tick, source = _placed(process, known, labels, last, steps)
    shape = (*tick.shape, len(schema.columns))
    future = Future(
        labels, tick, np.full(shape, -np.inf), np.full(shape, np.inf), np.zeros(shape, dtype=bool)
    )
    is_given = source >= 0
    for name, place in locate(schema.names, known.columns).items():
        position = schema.index(name)
        notes = schema.columns[position].notes(known.iloc[:, place], strict=True)
        future.lower[is_given, position] = notes[source[is_given], LOWER]
        future.upper[is_given, position] = notes[source[is_given], UPPER]
    settings = np.full(shape[1:], np.nan)
    for name, own in values.items():
        position = column_named(process, name)
        settings[:, position] = _settings(schema.columns[position], own, steps)
    warn_outside(schema, process.ranges, settings, margin=0.0)
    future.is_set[:] = ~np.isnan(settings)
    is_known = np.isfinite(future.lower) | np.isfinite(future.upper)
    for name in compress(schema.names, (future.is_set & is_known).any(axis=(0, 1))):
        raise DataError(f"Node {name!r} is in both do= and given=. Keep one.")
    for ends in (future.lower, future.upper):
        np.copyto(ends, settings, where=future.is_set)
    return future


def extended(process: Process, past: Sheet | None, future: Future) -> tuple[Sheet, Array]:
    """Each group's past and then its future, and which rows are the future."""
    count, steps, width = future.lower.shape
    parts = [
        future.lower.reshape(-1, width),
        future.upper.reshape(-1, width),
        np.arange(count).repeat(steps),
        future.tick.ravel(),
    ]
    if past is not None:
        earlier = (past.evidence.lower, past.evidence.upper, past.group, past.tick)
        parts = list(map(np.concatenate, zip(earlier, parts, strict=True)))
    order = np.argsort(parts[2], kind="stable")
    lower, upper, group, tick = (part[order] for part in parts)
    source = np.full(len(order), -1)
    sheet = Sheet(process.schema, Evidence(lower, upper), group, tick, source, future.labels)
    return sheet, order >= len(order) - count * steps
