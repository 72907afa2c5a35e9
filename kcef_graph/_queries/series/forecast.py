"""Whole paths after a history, also under interventions: the g-formula (Robins, 1986)."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, SamplingWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._queries.follow_up import warn_of_draws
from kcef_graph._queries.interventions import Do, check_mapping, intervene
from kcef_graph._queries.series.future import Future, column_named, extended, future_of
from kcef_graph._sampling.samplers import NodeSampler
from kcef_graph._series.process import Process
from kcef_graph._series.walk import PARTICLES, Route, Walked, walk
from kcef_graph._stating.forms import form_of, is_policy

_MOST_CELLS = 200_000_000
_FEW_PATHS_SHARE = 0.05


def _acted_on(process: Process, do: Do) -> tuple[Process, dict[Hashable, Any]]:
    """The process under any policies and functions, and the plain values that are left to set."""
    names = process.schema.names
    effects = {names[column_named(process, k)]: own for k, own in check_mapping("do", do).items()}
    forms = {name: form_of(name, own) for name, own in effects.items() if is_policy(own, 1)}
    functions = {n: own for n, own in effects.items() if n not in forms and callable(own)}
    if forms:
        # Numeric levels hold a policy to nothing, since their children can interpolate.
        held = [c.name for c in process.schema.columns if not (c.name in forms and c.is_spaced)]
        process = process.replaced(forms, held)
    if functions:
        stages = tuple(intervene(stage, functions) for stage in process.stages)
        process = replace(process, stages=stages)
    values = {n: own for n, own in effects.items() if n not in forms and n not in functions}
    return process, values


def _check_evidence(process: Process, walked: Walked, is_future: Array) -> None:
    for position in np.flatnonzero(np.isinf(walked.terms[is_future]).any(axis=0)):
        raise DataError(
            f"No path has the given values of {process.schema.names[position]!r}. Correct them, or "
            "set them with do=."
        )
    draws, least = walked.draws.shape[1], int(walked.distinct.min())
    if least < _FEW_PATHS_SHARE * draws:
        warn(
            f"The values in given= depend so much on the others that, at some step, only {least} "
            f"of the {draws:,} paths differ. Ask for more draws or fewer steps. If the values are "
            "planned, and so say nothing of the others, set them with do=.",
            SamplingWarning,
        )


def _path_index(process: Process, future: Future, draws: int) -> pd.MultiIndex:
    count, steps = future.tick.shape
    ticks, places = np.unique(future.tick, return_inverse=True)
    # Two ticks may show as one time, as when they differ only by rounding.
    shown, times = pd.factorize(process.timeline.times(ticks))
    levels = [future.labels, pd.RangeIndex(draws), times]
    codes = [
        np.arange(count).repeat(draws * steps),
        np.tile(np.arange(draws).repeat(steps), count),
        shown[places].reshape(count, steps).repeat(draws, axis=0).ravel(),
    ]
    index = pd.MultiIndex(levels, codes, names=[process.groups, "draw", process.timeline.name])
    return index.droplevel(0) if process.groups is None else index


def forecast(
    process: Process,
    history: pd.DataFrame | None,
    steps: int,
    draws: int,
    do: Do,
    given: Any,
    sampler: NodeSampler,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> pd.DataFrame:
    past = None if history is None else process.sheet(history)
    acted, values = _acted_on(process, do)
    future = future_of(process, past, steps, values, given)
    if future.lower.size * draws > _MOST_CELLS:
        raise DataError(
            f"{draws:,} paths of {steps:,} steps for each of {len(future.labels):,} groups are too "
            "many to hold. Ask for fewer draws, or for some of the groups at a time."
        )
    sheet, is_future = extended(process, past, future)
    position = sheet.present.position
    regime = np.where(
        is_future, len(process.stages) + acted.stage_of(position), process.stage_of(position)
    )
    is_set = np.zeros_like(sheet.evidence.observed)
    is_set[is_future] = future.is_set.reshape(-1, is_set.shape[1])
    route = Route(sheet, (*process.stages, *acted.stages), regime, is_set, is_future)
    episodes = route.episodes()
    episodes = episodes.take(is_future[episodes.starts + episodes.lengths - 1])
    is_weighed = (sheet.evidence.informative & ~is_set)[episodes.rows].any()
    particles = max(draws, PARTICLES) if is_weighed else draws
    walked = walk(route, episodes, particles, draws, sampler, rng, n_jobs, progress)
    _check_evidence(process, walked, is_future)
    paths = walked.draws.reshape(len(future.labels), steps, draws, -1).swapaxes(1, 2)
    index = _path_index(process, future, draws)
    matrix = paths.reshape(len(index), -1)
    warn_of_draws(process.schema, matrix)
    return process.schema.decode(matrix, index)
