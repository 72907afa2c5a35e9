"""One KCEF on a fixed base, as in the paper."""

from functools import partial

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._fit.options import KCEF, Bandwidth
from kcef_graph._fit.paper.exact import check_memory, solve_exact
from kcef_graph._fit.paper.low_rank import solve_low_rank
from kcef_graph._fit.paper.packaging import scalar_law, vector_law
from kcef_graph._fit.paper.search import spreads, tune
from kcef_graph._fit.protocol import Fit, Task
from kcef_graph._fit.score import Family
from kcef_graph._laws.mixture import Mixture
from kcef_graph._laws.vector import Vector
from kcef_graph._numerics.bases import NormalBase
from kcef_graph._numerics.kernels import GaussianKernel
from kcef_graph._numerics.warps import Warp

_EXACT_UNKNOWNS = 3000


def _bandwidths(name: str, given: Bandwidth, groups: Array, guess: Array) -> Array:
    if given is None:
        return guess
    widths, count = np.atleast_1d(np.asarray(given, dtype=float)), max(groups, default=-1) + 1
    if len(widths) not in (1, count) and count:
        raise DataError(
            f"{name} has {len(widths)} values; give one, or one for each of {count} columns."
        )
    return np.asarray(widths[groups % len(widths)])


def _family(estimator: KCEF, groups: Array, rows: Array) -> Family:
    p, spread = len(groups), spreads(rows)
    d, parents = rows.shape[1] - p, max(groups, default=0) + 1
    return Family(
        estimator.x_kernel or GaussianKernel(),
        _bandwidths("x_bandwidth", estimator.x_bandwidth, groups, spread[:p] * np.sqrt(parents)),
        estimator.y_kernel or GaussianKernel(),
        _bandwidths("y_bandwidth", estimator.y_bandwidth, np.arange(d), spread[p:] * np.sqrt(d)),
        estimator.base or NormalBase(2.0),
    )


def _in_units(units: Warp, rows: Array) -> Array:
    return np.column_stack([units(rows[:, :-1]), rows[:, -1]])


def fit_plain(task: Task, units: Warp, rng: np.random.Generator) -> Fit[Mixture | Vector]:
    """Fit in the coordinates of `units`, an affine warp of the parents and the response."""
    estimator, source, p = (
        task.estimator,
        task.source.map(partial(_in_units, units)),
        len(task.groups),
    )
    rows = source.split(_EXACT_UNKNOWNS)[0]
    d = rows.shape[1] - p
    small = source.count * d <= _EXACT_UNKNOWNS and estimator.rank is None
    exact = estimator.solver == "exact" or (estimator.solver == "auto" and small)
    if exact:
        check_memory(source.count, d)
    if estimator.tuning == "likelihood" and d > 1:
        raise DataError("A vector-valued node is tuned by score. Use tuning='auto' or 'score'.")

    family, regularization, gain = tune(task, _family(estimator, task.groups, rows), rows, rng)
    if exact:
        x, y = np.hsplit(source.split(source.count)[0], [p])
        (expansion,) = solve_exact(family, x, y, np.array([regularization]))
    else:
        expansion = solve_low_rank(family, source, regularization, estimator.rank, rng)
    law = (
        scalar_law(expansion, family.base, units, task.bounds)
        if d == 1
        else vector_law(expansion, family.base, units, rows, rng)
    )
    widths = ", ".join(f"{width:.3g}" for width in family.y_bandwidths)
    settings = (
        f"{'exact' if exact else 'low rank'} (score, λ={regularization:.2g}, y bandwidth {widths})"
    )
    return Fit(law, gain, settings, 1 / family.x_bandwidths)
