"""The mean outcome along a continuous dose (after Kennedy, Ma, McHugh and Small, JRSS B 2017)."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import single_threaded, streams
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.cells import numbers
from kcef_graph._data.frames import as_series
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Graph, Kinds, PerRow, Table
from kcef_graph._queries.effects.study import Outcome, Split, Study

_DOSES, _AVERAGED_ROWS = 15, 400
_BANDWIDTH = 1.0
"""In Silverman's units. Only the outcome node's errors are smoothed, so the bias is slight."""
_LEAST_NEIGHBOURS, _MOST_WEIGHT = 20, 30.0
_POOR_RATIO = 0.025


def _curve(
    study: Study, outcome: Outcome, doses: Array, rng: np.random.Generator, split: Split
) -> tuple[Array, Array, Array]:
    """The estimates, their variances, and the rows that had almost no chance of some dose."""
    values, weight = split.values, study.sample.weight
    taken, errors = values[:, study.treatment], outcome.observed(values[:, study.outcome]).copy()
    density, chances = np.empty(len(values)), np.empty((len(doses), len(values)))
    means = np.full(chances.shape, np.nan)
    averaged = rng.permutation(len(values)) < _AVERAGED_ROWS
    for rows, treatment, node in split.folds:
        for block, batch in study.batches(node, values[rows]):
            errors[rows[block]] -= outcome.mean(batch)
        for block, batch in study.batches(treatment, values[rows]):
            own, near = np.arange(batch.size), taken[np.abs(taken - doses[:, None]).argmin(axis=1)]
            density[rows[block]] = np.exp(batch.logpdf(taken[rows[block]], own))
            chances[:, rows[block]] = np.exp(
                [batch.logpdf(np.full(batch.size, dose), own) for dose in near]
            )
        some = rows[averaged[rows]]
        grid = np.tile(values[some], (len(doses), 1))
        grid[:, study.treatment] = doses.repeat(len(some))
        if len(some):
            means[:, some] = np.concatenate(
                [outcome.mean(b) for _, b in study.batches(node, grid)]
            ).reshape(len(doses), -1)

    # The mean over a sample of rows, at each dose.
    plug_in = np.average(means[:, averaged], axis=1, weights=weight[averaged])
    influence = np.nan_to_num(means - plug_in[:, None]) * weight.sum() / weight[averaged].sum()
    # A local line through the errors, in which a row counts by the inverse of its dose's density.
    gaps = taken - doses[:, None]
    spread = min(taken.std(), np.subtract(*np.quantile(taken, [0.75, 0.25])) / 1.35 or np.inf)
    nearest = np.sort(np.abs(gaps), axis=1)[:, min(_LEAST_NEIGHBOURS, len(taken) - 1)]
    gaps /= np.maximum(_BANDWIDTH * spread * len(study.sample.starts) ** -0.2, nearest)[:, None]
    marginal = np.average(chances, axis=1, weights=weight)[:, None]
    kernel = weight * np.exp(-0.5 * gaps**2) / np.maximum(density / marginal, 1 / _MOST_WEIGHT)
    kernel /= kernel.sum(axis=1, keepdims=True)
    centre = np.vecdot(kernel, gaps)[:, None]
    tilt = (gaps - centre) / (np.vecdot(kernel, (gaps - centre) ** 2)[:, None] + 0.01)
    smoother = kernel * (1 - centre * tilt)
    correction = smoother @ errors
    leverage = np.minimum(kernel * (1 + (gaps - centre) * tilt), 0.5)
    influence += smoother * (errors - correction[:, None]) / (1 - leverage) * weight.sum() / weight
    return (
        plug_in + correction,
        study.variance(influence.T),
        (chances < _POOR_RATIO * marginal).mean(axis=0) > 0.25,
    )


def dose_response(
    data: Table,
    graph: Graph,
    treatment: Hashable,
    outcome: Hashable,
    doses: ArrayLike | None = None,
    *,
    level: Hashable | None = None,
    columns: Kinds = None,
    weights: PerRow = None,
    counts: PerRow = None,
    groups: PerRow = None,
    encoding: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """The outcome's mean had everyone got each dose, with pointwise 95% intervals.

    Args:
        data: A table, as in `kg.effect`.
        graph: What causes what. A node that the table lacks is unobserved.
        treatment: A column of numbers.
        outcome: As in `kg.effect`.
        doses: Where to estimate; by default 15 steps over the middle 90% of the doses.
        level: A level of the outcome, to follow its probability.
        columns: Column types by name, as in `kg.fit`.
        weights: As in `kg.fit`.
        counts: As in `kg.fit`.
        groups: As in `kg.fit`. The intervals allow for them.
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
    columns = Outcome.kinds(columns, outcome, level)
    study = Study.of(
        data,
        graph,
        (treatment, outcome),
        columns,
        Roles(weights, counts, groups, encoding=encoding),
        False,
        fitting,
        n_jobs,
        progress,
    )
    column, taken = study.schema.columns[study.treatment], study.sample.values[:, study.treatment]
    if doses is None:
        ends = np.nanquantile(taken, [0.05, 0.95])
        low, high = ends if np.ptp(ends) else (np.nanmin(taken), np.nanmax(taken))
        points = np.linspace(low, high, _DOSES)
    else:
        points = numbers(as_series(doses, treatment), treatment)
    if not points.size or not ((points >= np.nanmin(taken)) & (points <= np.nanmax(taken))).all():
        raise DataError(
            f"The table has {column.name!r} from {np.nanmin(taken):.4g} to {np.nanmax(taken):.4g}, "
            "and says nothing of other doses. Give doses within that range."
        )
    response, results = Outcome.of(study, level), []
    for split in study.splits(splitting, n_jobs, progress):
        results.append(single_threaded(_curve, study, response, points, sampling, split))
    estimates, variances, poor = map(np.array, zip(*results, strict=True))
    study.warn_of_overlap(
        poor.mean(axis=0) > 0.5, split.values, f"many of these doses of {treatment!r}"
    )
    value, error = study.pooled(estimates, variances)
    half = special.ndtri(0.975) * error
    curve = pd.DataFrame(
        {"dose": points, "value": value, "lower": value - half, "upper": value + half}
    )
    curve.attrs.update(treatment=str(treatment), outcome=str(outcome))
    return curve
