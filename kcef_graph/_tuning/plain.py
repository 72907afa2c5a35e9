"""One KCEF on a fixed base, as in the paper, with a cross-validated search for its settings."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kcef_graph._errors import DataError
from kcef_graph._laws.expansion import Expansion
from kcef_graph._laws.mixture import UNBOUNDED, Mixture
from kcef_graph._laws.vector import Vector
from kcef_graph._numerics.bases import NormalBase
from kcef_graph._numerics.kernels import GaussianKernel
from kcef_graph._numerics.warps import Warp
from kcef_graph._solvers.exact import check_memory, solve_exact
from kcef_graph._solvers.low_rank import solve_low_rank
from kcef_graph._solvers.regression import linear_gaussian_held_out
from kcef_graph._solvers.score import Family, score_loss
from kcef_graph._tuning.estimator import KCEF, Bandwidth
from kcef_graph._tuning.packaging import scalar_law, vector_law
from kcef_graph._tuning.task import Fit, Task
from kcef_graph._types import Array

_EXACT_UNKNOWNS = 3000
_TUNING_UNKNOWNS = 600
_REGULARIZATIONS = np.logspace(0, -6, 13)[::2]
_BANDWIDTH_RANGE = (0.05, 100.0)


@dataclass(frozen=True, eq=False)
class _Validation:
    """The held-out loss of a family on a sample, for each regularization."""

    x: Array
    y: Array
    regularizations: Array
    by_likelihood: bool

    def _loss(self, family: Family, expansion: Expansion, rows: Array) -> float:
        x, y = self.x[rows], self.y[rows]
        if not self.by_likelihood:
            return float(score_loss(expansion, family.base, x, y).sum())
        units = Warp.affine(np.zeros(x.shape[1] + 1))
        batch = scalar_law(expansion, family.base, units, UNBOUNDED, per_bandwidth=3).given(x)
        return -float(batch.logpdf(y[:, 0], np.arange(len(y))).sum())

    def __call__(self, family: Family) -> tuple[float, float]:
        """The least mean loss, and the regularization that has it."""
        rows, losses = np.arange(len(self.y)), np.zeros(len(self.regularizations))
        for held in np.array_split(rows, 5 if self.y.size < 300 else 3):
            x, y = np.delete(self.x, held, axis=0), np.delete(self.y, held, axis=0)
            path = solve_exact(family, x, y, self.regularizations)
            losses += [self._loss(family, expansion, held) for expansion in path]
        best = int(np.nanargmin(losses))
        return losses[best] / len(rows), float(self.regularizations[best])


def _moves(task: Task, d: int) -> list[Array]:
    """Which bandwidths to scale together: each side as a whole, then each column alone."""
    estimator, groups = task.estimator, task.groups
    labels = np.r_[groups, -1 - np.arange(d)]
    moves = []
    sides = ((labels < 0, estimator.y_bandwidth), (labels >= 0, estimator.x_bandwidth))
    free = [side for side, given in sides if given is None and side.any()]
    # A bandwidth per column overfits the held-out rows unless there are plenty.
    for side in free if task.source.count >= 20 * len(labels) else []:
        own = np.unique(labels[side])
        moves += [labels == label for label in own if len(own) > 1]
    return [*free, *free[:1], *moves]


def _search(
    family: Family, validate: _Validation, moves: list[Array]
) -> tuple[Family, float, float]:
    """Double or halve each set of bandwidths for as long as the held-out loss falls."""
    p = len(family.x_bandwidths)
    loss, regularization = validate(family)
    for move in moves:
        for factor in (2.0, 0.5):
            origin = family
            while True:
                widths = np.r_[family.x_bandwidths, family.y_bandwidths] * np.where(move, factor, 1)
                if not _BANDWIDTH_RANGE[0] < widths[move].min() < _BANDWIDTH_RANGE[1]:
                    break
                trial = replace(family, x_bandwidths=widths[:p], y_bandwidths=widths[p:])
                result = validate(trial)
                if result[0] > loss - 1e-3:
                    break
                family, (loss, regularization) = trial, result
            if family is not origin:
                break
    return family, regularization, loss


def _bandwidths(name: str, given: Bandwidth, groups: Array, guess: Array) -> Array:
    if given is None:
        return guess
    widths, count = np.atleast_1d(np.asarray(given, dtype=float)), max(groups, default=-1) + 1
    if len(widths) not in (1, count) and count:
        raise DataError(
            f"{name} has {len(widths)} values; give one, or one for each of {count} columns."
        )
    return widths[groups % len(widths)]


def _family(estimator: KCEF, groups: Array, rows: Array) -> Family:
    p, spread = len(groups), np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1.0)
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

    family, regularization = _family(estimator, task.groups, rows), estimator.regularization
    moves, gain = _moves(task, d), np.nan
    if moves or regularization is None:
        x, y = np.hsplit(rows[: max(_TUNING_UNKNOWNS // d, 100)], [p])
        path = _REGULARIZATIONS if regularization is None else np.array([regularization])
        validate = _Validation(x, y, path, d == 1 and estimator.tuning != "score")
        family, regularization, loss = _search(family, validate, moves)
        if validate.by_likelihood:
            gain = -loss - linear_gaussian_held_out(x, y[:, 0]).mean()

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
    return Fit(law, float(gain), settings, 1 / family.x_bandwidths)
