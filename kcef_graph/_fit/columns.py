"""From a column's kind to its law."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous, Integer
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.schema import Column
from kcef_graph._data.support import is_inflated
from kcef_graph._fit.categorical import fit_levels
from kcef_graph._fit.default.estimator import fit_adaptive
from kcef_graph._fit.options import is_plain
from kcef_graph._fit.paper.estimator import fit_plain
from kcef_graph._fit.protocol import Fit, Task
from kcef_graph._fit.scaling import rounding_step
from kcef_graph._laws.component import Bounds
from kcef_graph._laws.inflated import Inflated
from kcef_graph._laws.protocol import ConditionalLaw
from kcef_graph._laws.rounded import Rounded
from kcef_graph._numerics.warps import Warp

_HASH_ROOTS = np.sqrt([2.0, 3.0, 5.0])


def _uniforms(keys: Array, count: int, stream: int) -> Array:
    """Noise that depends on the row's key alone, so that every pass over the rows agrees."""
    factors = 2.0**20 * _HASH_ROOTS[stream] * np.sqrt(np.arange(count) + np.pi)
    return np.asarray(np.clip(np.outer(keys, factors) % 1.0, 1e-9, 1 - 1e-9))


def _with_noise(steps: Array, deviations: Array, bounds: Bounds, rows: Array) -> Array:
    d, keys = len(steps), rows[:, -1]
    y = rows[:, -1 - d : -1] + steps * (_uniforms(keys, d, 0) - 0.5)
    y += deviations * special.ndtri(_uniforms(keys, d, 1))
    lower, upper = bounds
    y = np.where(y < lower, 2 * lower - y, np.where(y > upper, 2 * upper - y, y)).clip(lower, upper)
    return np.column_stack([rows[:, : -1 - d], y, keys])


def _without_twins(task: Task) -> Task:
    """Count a duplicated record once: its twin would otherwise pass for a perfect prediction.

    Rows are twins when parents that are nearly unique repeat only together with the response.
    """
    rows, rest = task.split()
    if rest is not None or not len(task.groups):
        return task
    parents = len(np.unique(rows[:, :-1], axis=0))
    first = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    if not max(len(rows) / 3, 50) < len(first) <= min(1.05 * parents, len(rows) - 1):
        return task
    return replace(task, source=task.source.keep(first))


def _fit_continuous(task: Task, whole: bool, rng: np.random.Generator) -> Fit[Any]:
    estimator, p = task.estimator, len(task.groups)
    rows = task.split()[0]
    y, varies = rows[:, p:], np.ptp(rows, axis=0) > 0
    plain = is_plain(estimator) or y.shape[1] > 1
    units = Warp.affine(np.zeros(rows.shape[1]), np.ones(rows.shape[1]))
    if estimator.standardize:
        units = Warp.affine(rows.mean(axis=0), np.where(varies, rows.std(axis=0), 1.0))
    steps = np.array([rounding_step(column) for column in y.T]) * (estimator.noise is None)
    # A response that never varies still needs some width to be a density.
    steps = np.where(varies[p:], steps, 1e-6 * np.maximum(np.abs(y[0]), 1.0))
    deviations = (estimator.noise or 0.0) * units.width[p:]
    task = task if plain else _without_twins(task)
    noise = partial(_with_noise, np.ones(1) if whole else steps, deviations, task.bounds)
    task = replace(task, source=task.source.map(noise))
    fit: Fit[Any] = fit_plain(task, units, rng) if plain else fit_adaptive(task, rng)
    return replace(fit, law=Rounded(fit.law)) if whole else fit


def _atom_levels(atoms: Array, rows: Array) -> Array:
    y = rows[:, -2]
    level = np.where(np.isin(y, atoms), np.searchsorted(atoms, y), len(atoms))
    return np.column_stack([rows[:, :-2], level, rows[:, -1]])


def _off_atoms(atoms: Array, rows: Array) -> Array:
    return np.asarray(rows[~np.isin(rows[:, -2], atoms)])


def _fit_spiked(task: Task, atoms: Array, whole: bool, rng: np.random.Generator) -> Fit[Inflated]:
    others = task.source.map(partial(_off_atoms, atoms))
    if others.count < MIN_ROWS:
        raise DataError(
            f"Only {others.count} of its rows lie off its atoms, and at least {MIN_ROWS} are "
            "needed. Declare the column kg.Categorical(), or drop some atoms."
        )
    levels = task.source.map(partial(_atom_levels, atoms))
    gate = fit_levels(replace(task, source=levels), len(atoms) + 1, rng)
    body = _fit_continuous(replace(task, source=others), whole, rng)
    gain = gate.gain + body.gain * others.count / task.source.count
    settings = f"atoms: {gate.settings}; rest: {body.settings}"
    relevance = np.maximum(gate.relevance, body.relevance)
    return Fit(Inflated(atoms, gate.law, body.law), gain, settings, relevance)


def _bounds(kind: Continuous | Integer, margin: float) -> Bounds:
    lower = -np.inf if kind.lower is None else kind.lower - margin
    return lower, np.inf if kind.upper is None else kind.upper + margin


def _fit_integer(task: Task, kind: Integer, rng: np.random.Generator) -> Fit[ConditionalLaw]:
    """A pile on the lower bound, such as excess zeros, gets a probability of its own."""
    lower, upper = _bounds(kind, 0.5)
    if kind.lower is not None and is_inflated(task.split()[0][:, -1], kind.lower):
        above = replace(task, bounds=(lower + 1, upper))
        return _fit_spiked(above, np.array([float(kind.lower)]), True, rng)
    return _fit_continuous(replace(task, bounds=(lower, upper)), True, rng)


def fit_law(
    task: Task, columns: tuple[Column, ...], rng: np.random.Generator
) -> Fit[ConditionalLaw]:
    kind = columns[0].kind
    if len(columns) > 1:
        return _fit_continuous(task, False, rng)
    if isinstance(kind, Categorical):
        return fit_levels(task, len(columns[0].levels), rng)
    if isinstance(kind, Integer):
        return _fit_integer(task, kind, rng)
    task = replace(task, bounds=_bounds(kind, 0.0))
    if kind.atoms:
        return _fit_spiked(task, np.array(kind.atoms), False, rng)
    return _fit_continuous(task, False, rng)
