"""The mean outcome along a continuous dose (after Kennedy, Ma, McHugh and Small, JRSS B 2017)."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import single_threaded, streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.cells import numbers
from kcef_graph._data.frames import as_series
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Companions, Graph, Kinds, PerRow, Table
from kcef_graph._fit.units import Units
from kcef_graph._queries.effects.overlap import warn_of_overlap
from kcef_graph._queries.effects.passing import check_horizon, observed, require_followed
from kcef_graph._queries.effects.question import Question
from kcef_graph._queries.effects.study import Split, Study
from kcef_graph._queries.estimate import critical_value, pooled_degrees

_DOSES = 15
_AVERAGED_ROWS = 400
_BANDWIDTH = 1.0
"""In Silverman's units. Only the outcome node's errors are smoothed, so the bias is slight."""
_LEAST_NEIGHBOURS = 20
_MOST_WEIGHT = 30.0
_POOR_RATIO = 0.025


class _HeldOut(NamedTuple):
    """What the nodes say of rows that they were not fitted to.

    Attributes:
        errors: Each row's outcome, less its predicted mean.
        density: That of each row's own dose.
        chances: That of each wanted dose in each row, of shape (doses, rows).
        means: The predicted outcome likewise, in the rows that are averaged; NaN in the others.
    """

    errors: Array
    density: Array
    chances: Array
    means: Array

    @classmethod
    def of(cls, study: Study, split: Split, doses: Array, averaged: Array) -> "_HeldOut":
        values = split.values
        taken = values[:, study.treatment]
        nearest = taken[np.abs(taken - doses[:, None]).argmin(axis=1)]
        errors = observed(study, split).copy()
        density = np.empty(len(values))
        chances = np.empty((len(doses), len(values)))
        means = np.full(chances.shape, np.nan)
        for rows, treatment, outcome in split.folds:
            for block, batch in study.batches(outcome, values[rows]):
                errors[rows[block]] -= study.response.mean(batch)
            for block, batch in study.batches(treatment, values[rows]):
                own = np.arange(batch.size)
                density[rows[block]] = np.exp(batch.logpdf(taken[rows[block]], own))
                logs = [batch.logpdf(np.full(batch.size, dose), own) for dose in nearest]
                chances[:, rows[block]] = np.exp(logs)
            if len(some := rows[averaged[rows]]):
                grid = np.tile(values[some], (len(doses), 1))
                grid[:, study.treatment] = doses.repeat(len(some))
                found = [study.response.mean(batch) for _, batch in study.batches(outcome, grid)]
                means[:, some] = np.concatenate(found).reshape(len(doses), -1)
        return cls(errors, density, chances, means)


class _Curve(NamedTuple):
    """At each dose; and `poor`, the rows that had almost no chance of many doses."""

    values: Array
    variances: Array
    degrees: Array
    poor: Array


def _local_line(taken: Array, doses: Array, weight: Array, size: float) -> tuple[Array, Array]:
    """For each dose, the rows' coefficients in a local linear fit, and their leverages."""
    gaps = taken - doses[:, None]
    spread = min(taken.std(), np.subtract(*np.quantile(taken, [0.75, 0.25])) / 1.35 or np.inf)
    nearest = np.sort(np.abs(gaps), axis=1)[:, min(_LEAST_NEIGHBOURS, len(taken) - 1)]
    gaps /= np.maximum(_BANDWIDTH * spread * size**-0.2, np.maximum(nearest, 1e-300))[:, None]
    kernel = weight * np.exp(-0.5 * gaps**2)
    kernel /= kernel.sum(axis=1, keepdims=True)
    centre = np.vecdot(kernel, gaps)[:, None]
    tilt = (gaps - centre) / (np.vecdot(kernel, (gaps - centre) ** 2)[:, None] + 0.01)
    return kernel * (1 - centre * tilt), kernel * (1 + (gaps - centre) * tilt)


def _without_unit_effects(smoother: Array, taken: Array, units: Units) -> Array:
    """Coefficients that sum to each unit's share, so that what its rows have in common cancels.

    They also keep their mean dose, by a regression within the units.
    """
    totals = units.sums(np.ones(len(taken)))
    excess = units.sums(smoother.T / units.share[:, None]).T - totals
    centres = units.sums(taken) / totals
    within = units.share * (taken - centres[units.unit])
    restored = np.outer(excess @ centres, within / (within @ taken))
    return np.asarray(smoother - (excess / totals)[:, units.unit] * units.share + restored)


def _curve(study: Study, doses: Array, rng: np.random.Generator, split: Split) -> _Curve:
    units = study.units
    share = units.share
    taken = split.values[:, study.treatment]
    averaged = rng.permutation(len(taken)) < _AVERAGED_ROWS
    errors, density, chances, means = _HeldOut.of(study, split, doses, averaged)

    # The mean over a sample of rows, at each dose.
    plug_in = np.average(means[:, averaged], axis=1, weights=share[averaged])
    spread = np.nan_to_num(means - plug_in[:, None]) / share[averaged].sum()
    # A row with a count is still drawn into that sample as one.
    undrawn = (1 - averaged.mean()) * np.square(spread * share) @ (1 - 1 / units.count[units.unit])

    # A local line through the errors, in which a row counts by the inverse of its dose's density.
    marginal = (chances @ share)[:, None]
    weight = share / np.maximum(density / marginal, 1 / _MOST_WEIGHT)
    smoother, leverage = _local_line(taken, doses, weight, len(study.sample.starts))
    if study.intake.cluster is not None:
        smoother = _without_unit_effects(smoother, taken, units)
    correction = smoother @ errors
    unit_leverage = units.sums((leverage / share).T).T / units.count
    own_errors = (errors - correction[:, None]) / (1 - np.minimum(unit_leverage, 0.5))[
        :, units.unit
    ]
    variances = units.variance((spread + smoother * own_errors / share).T) + undrawn

    parts = np.square(units.sums((np.abs(smoother) / share).T).T / units.count)
    degrees = np.maximum((parts @ units.count) ** 2 / (parts**2 @ units.count) - 1, 1.0)
    poor = (chances < _POOR_RATIO * marginal).mean(axis=0) > 0.25
    return _Curve(plug_in + correction, variances, degrees, poor)


def _doses(study: Study, wanted: ArrayLike | None) -> Array:
    name = study.schema.names[study.treatment]
    taken = study.sample.values[:, study.treatment]
    seen = ~np.isnan(taken)
    taken = taken[seen]
    if wanted is None:
        weight = study.sample.weight[seen]
        ends = np.quantile(taken, [0.05, 0.95], weights=weight, method="inverted_cdf")
        low, high = ends if np.ptp(ends) else (taken.min(), taken.max())
        return np.linspace(low, high, _DOSES)
    doses = numbers(as_series(wanted, name), name)
    if not doses.size or not ((doses >= taken.min()) & (doses <= taken.max())).all():
        raise DataError(
            f"The table has {name!r} from {taken.min():.4g} to {taken.max():.4g}, and says nothing "
            "of other doses. Give doses within that range."
        )
    return doses


def _pooled(curves: list[_Curve], imputed: bool) -> tuple[Array, Array]:
    """The values and half-widths over the splits; by Rubin's rules if cells were `imputed`."""
    values = np.array([curve.values for curve in curves])
    within = np.mean([curve.variances for curve in curves], axis=0)
    between = values.var(axis=0, ddof=1) * (imputed + 1 / len(curves))
    degrees = np.mean([curve.degrees for curve in curves], axis=0)
    if imputed:
        degrees = np.vectorize(pooled_degrees)(within, between, len(curves), degrees)
    critical = np.array([critical_value(0.95, own) for own in degrees])
    return values.mean(axis=0), critical * np.sqrt(within + between)


def dose_response(
    data: Table,
    graph: Graph,
    treatment: Hashable,
    outcome: Hashable,
    doses: ArrayLike | None = None,
    *,
    level: Hashable | None = None,
    horizon: Hashable | None = None,
    columns: Kinds = None,
    weights: PerRow = None,
    counts: PerRow = None,
    groups: PerRow = None,
    events: Companions = None,
    exposure: Companions = None,
    encoding: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The outcome's mean had everyone got each dose, with pointwise 95% intervals.

    Args:
        data: A table, as in `kg.effect`.
        graph: What causes what, as in `kg.effect`.
        treatment: A column of numbers.
        outcome: As in `kg.effect`.
        doses: Where to estimate; by default 15 steps over the middle 90% of the doses.
        level: A level of the outcome, to follow its probability.
        horizon: A value of the outcome, to follow the probability of passing it.
        columns: Column types by name, as in `kg.fit`.
        weights: As in `kg.fit`.
        counts: As in `kg.fit`.
        groups: As in `kg.fit`. The intervals allow for them.
        events: As in `kg.effect`.
        exposure: As in `kg.effect`.
        encoding: That of a text file, as in `kg.fit`.
        rng: A seed or a NumPy generator.
        n_jobs: How many processes to use, as in joblib. It never changes the result.
        progress: Whether to show a bar; `None` shows one on a terminal or in a notebook.

    Returns:
        The columns `dose`, `value`, `lower` and `upper`. Poor overlap gives a `DataWarning`.

    Raises:
        GraphError: No observed columns block the back doors. The message names an open path.
        DataError: The treatment has levels, or a dose lies outside those in the table.

    >>> kg.dose_response(table, [("x", "y")], "x", "y", [-1, 1])["value"].round().tolist()
    [-2.0, 2.0]
    """
    fitting, splitting, sampling = streams(rng, 3)
    question = Question(graph, treatment, outcome, columns, True, level, horizon=horizon)
    roles = Roles(weights, counts, groups, encoding=encoding, events=events, exposure=exposure)
    study = Study.of(data, question, roles, fitting, n_jobs, progress)
    points = _doses(study, doses)
    curves = []
    for split in study.splits(splitting, n_jobs, progress):
        require_followed(study, split, [np.ones(len(split.values), dtype=bool)])
        curves.append(single_threaded(_curve, study, points, sampling, split))
    check_horizon(study, split)
    poor = np.mean([curve.poor for curve in curves], axis=0) > 0.5
    warn_of_overlap(study, poor, split.values, f"many of these doses of {treatment!r}")
    value, half = _pooled(curves, study.imputer is not None)
    curve = pd.DataFrame(
        {"dose": points, "value": value, "lower": value - half, "upper": value + half}
    )
    curve.attrs.update(treatment=str(treatment), outcome=str(outcome))
    return curve
