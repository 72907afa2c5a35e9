"""Whole new subjects of a panel, or a new run of a series."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, SamplingWarning
from kcef_graph._common.types import Array
from kcef_graph._data.schema import Column
from kcef_graph._fit.rows import Sample
from kcef_graph._laws.network import Network
from kcef_graph._queries.series.rows import impute
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.samplers import InverseCDF
from kcef_graph._series.process import Process, own_nodes
from kcef_graph._series.sheet import Sheet, read_cells
from kcef_graph._series.walk import Route, walk
from kcef_graph._synthesis.blanks import fit_blanks, with_blanks
from kcef_graph._synthesis.digits import Digits
from kcef_graph._synthesis.disclosure import LEAST_SUBJECTS, Owners
from kcef_graph._synthesis.paths import chosen_paths, paths_to_draw
from kcef_graph._synthesis.recording import Recorder
from kcef_graph._synthesis.schedules import schedules
from kcef_graph._synthesis.source import Source
from kcef_graph._synthesis.synthesizer import lone_labels, showable_of

_MOST_ROWS = 20_000

Recording = Callable[[Array], Array]


def _other_labels(lone: Array, others: Array, rng: np.random.Generator, codes: Array) -> Array:
    return np.where(np.isin(codes, lone), rng.choice(others, len(codes)), codes)


def _shown_numbers(recorder: Recorder, rng: np.random.Generator, codes: Array) -> Array:
    showable = recorder.showable
    return recorder.record(codes.clip(showable.lower, showable.upper), rng)[0]


def _recording(column: Column, cells: Array, group: Array, rng: np.random.Generator) -> Recording:
    """Rounds draws as the column is. Of many subjects, it hides what one alone has."""
    known = cells[~np.isnan(cells)]
    if group.max() + 1 < LEAST_SUBJECTS:
        return np.asarray if column.levels else Digits.of(column, known)
    owners = Owners.of(cells, group)
    if column.levels:
        lone = lone_labels(column, owners)
        return partial(_other_labels, lone, known[~np.isin(known, lone)], rng)
    showable = showable_of(column, 0, cells, owners)
    recorder = Recorder.of(column, showable, known, np.ones(len(known)), rng)
    return partial(_shown_numbers, replace(recorder, ranked=False), rng)


@dataclass(frozen=True)
class _AsRecorded:
    recording: Recording

    def __call__(self, codes: Array) -> Array:
        return self.recording(codes[:, 0])[:, None]


def _recorded_stages(process: Process, real: Sheet, rng: np.random.Generator) -> list[Network]:
    """Each value is recorded before its children are drawn, so exact relations hold as shown."""
    pairs = zip(process.schema.columns, real.present.codes.T, strict=True)
    ways = {c.name: _AsRecorded(_recording(c, cells, real.group, rng)) for c, cells in pairs}
    stages = []
    for stage in process.stages:
        nodes = {index: stage.nodes[index] for index in own_nodes(stage)}
        free = {k: node for k, node in nodes.items() if not (node.stated or node.is_formula)}
        stages.append(replace(stage, policies=tuple((k, ways[free[k].name]) for k in free)))
    return stages


def _blank_sheet(process: Process, times: list[Array]) -> tuple[Sheet, Array]:
    """A row for every step of these schedules, and which of them are seen."""
    timeline, ticks, is_seen = process.timeline, [], []
    for own in times:
        places = np.arange(len(own))
        if timeline.is_regular:
            places = np.r_[0, timeline.steps_in(np.diff(own)).cumsum()].astype(np.intp)
        ticks.append(np.interp(np.arange(places[-1] + 1), places, own))
        is_seen.append(np.isin(np.arange(places[-1] + 1), places))
    group = np.arange(len(times)).repeat([len(own) for own in ticks])
    blank = Evidence.of(np.full((len(group), len(process.schema.columns)), np.nan))
    source, labels = np.full(len(group), -1), pd.RangeIndex(len(times))
    sheet = Sheet(process.schema, blank, group, np.concatenate(ticks), source, labels)
    return sheet, np.concatenate(is_seen)


def _completed(process: Process, frame: pd.DataFrame, rng: np.random.Generator) -> Array:
    """The cells are only to be predictors, so a rough completion does no harm."""
    with warnings.catch_warnings(action="ignore", category=SamplingWarning):
        return read_cells(process.schema, impute(process, frame, rng, False, 1)).known


def _blanked(
    process: Process,
    blank: Array,
    completed: Array,
    codes: Array,
    group: Array,
    rng: np.random.Generator,
) -> Array:
    """Blanks depend on the rest of their row. A constant is blank throughout or not at all."""
    if not blank.any():
        return codes
    sample = Sample.of(completed, rng)
    blanked = with_blanks(fit_blanks(process.schema, sample, blank, rng, None, False), codes, rng)
    constants = [*map(process.schema.index, process.constants)]
    blanked[:, constants] = blanked[group.searchsorted(group)][:, constants]
    return blanked


def new_subjects(
    process: Process, source: Source, rows: int, rng: np.random.Generator, progress: bool | None
) -> pd.DataFrame:
    """The last subject is cut short, so that there are this many rows."""
    schema, frame, time = process.schema, source.frame, process.timeline.name
    for column in (column for column in schema.columns if not column.observation.is_plain):
        raise DataError(
            f"Column {column.name!r} is censored, which synthesize cannot follow through time. "
            "Leave it out, or fill its ranges with model.impute."
        )
    real = process.sheet(frame)
    times = schedules(real, process.timeline, max(rows, 1), rng)
    sheet, is_seen = _blank_sheet(process, times)
    stages = tuple(_recorded_stages(process, real, rng))
    regime = process.stage_of(sheet.present.position)
    route = Route(sheet, stages, regime, sheet.evidence.observed, is_seen)
    count = paths_to_draw(real, len(sheet))
    paths = walk(route, route.episodes(), count, count, InverseCDF(), rng, 1, progress).draws
    completed = _completed(process, frame.iloc[:_MOST_ROWS], rng)
    codes = chosen_paths(real, completed, sheet, np.flatnonzero(is_seen), paths, rng)
    group = sheet.group[is_seen]
    blank = ~read_cells(schema, frame.iloc[:_MOST_ROWS]).observed
    made = source.table(schema, _blanked(process, blank, completed, codes, group, rng))
    made[time] = process.timeline.times(sheet.tick[is_seen])
    if process.groups is not None and process.groups not in schema:
        made[process.groups] = source.identifiers[process.groups](len(times)).array[group]
    return made.iloc[:rows, np.argsort(frame.columns.get_indexer(made.columns), kind="stable")]
