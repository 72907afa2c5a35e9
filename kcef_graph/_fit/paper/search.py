"""The cross-validated search for the bandwidths and λ of one KCEF on a fixed base."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._fit.default.process import linear_gaussian_held_out
from kcef_graph._fit.paper.exact import leave_one_out, solve_exact
from kcef_graph._fit.paper.packaging import scalar_law
from kcef_graph._fit.protocol import Task
from kcef_graph._fit.score import Family
from kcef_graph._laws.component import UNBOUNDED
from kcef_graph._numerics.warps import Warp

_TUNING_ROWS, _TUNING_UNKNOWNS = 500, 800
_REGULARIZATIONS = np.logspace(0, -6, 13)
_STANDARD_ERRORS = 2.0
_BANDWIDTH_RANGE = (0.05, 100.0)


def spreads(rows: Array) -> Array:
    return np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1.0)


def _untied(column: Array, rng: np.random.Generator) -> Array:
    """Spread each repeated value over about the width that its share of a bell curve would fill.

    At a tie, a held-out loss falls without limit as the fit sharpens into a spike.
    """
    _, value, counts = np.unique(column, return_inverse=True, return_counts=True)
    widths = 2 * column.std() * np.minimum((counts[value] - 1) / len(column), 0.25)
    return np.asarray(column + widths * rng.standard_normal(len(column)))


@dataclass(frozen=True, eq=False)
class _Validation:
    """The held-out loss of a family on a sample, for each regularization."""

    x: Array
    y: Array
    regularizations: Array
    by_likelihood: bool

    def _log_losses(self, family: Family) -> Array:
        rows, losses = np.arange(len(self.y)), np.zeros(len(self.regularizations))
        units = Warp.affine(np.zeros(self.x.shape[1] + 1))
        for held in np.array_split(rows, 5 if len(rows) < 300 else 3):
            x, y = np.delete(self.x, held, axis=0), np.delete(self.y, held, axis=0)
            for k, expansion in enumerate(solve_exact(family, x, y, self.regularizations)):
                law = scalar_law(expansion, family.base, units, UNBOUNDED, per_bandwidth=3)
                losses[k] -= law.given(self.x[held]).logpdf(self.y[held, 0], held - held[0]).sum()
        return losses / len(rows)

    def _score_losses(self, family: Family) -> Array:
        losses = leave_one_out(family, self.x, self.y, self.regularizations)
        # This loss has no floor, and its spread soars as a fit sharpens. The least mean alone
        # would belong to whichever sharp fit was luckiest, so its standard errors count too.
        errors = losses.std(axis=1) / np.sqrt(len(self.y))
        return np.asarray(losses.mean(axis=1) + _STANDARD_ERRORS * errors)

    def __call__(self, family: Family) -> tuple[float, float]:
        """The least mean loss, and the regularization that has it."""
        losses = self._log_losses(family) if self.by_likelihood else self._score_losses(family)
        best = int(np.nanargmin(losses))
        return float(losses[best]), float(self.regularizations[best])


def _moves(task: Task, rows: int, d: int) -> list[Array]:
    """Which bandwidths to scale together: each side as a whole, then each column alone."""
    estimator, groups = task.estimator, task.groups
    labels = np.r_[groups, -1 - np.arange(d)]
    moves = []
    sides = ((labels < 0, estimator.y_bandwidth), (labels >= 0, estimator.x_bandwidth))
    free = [side for side, given in sides if given is None and side.any()]
    # A bandwidth per column overfits the held-out rows unless there are plenty.
    for side in free if rows >= 20 * len(np.unique(labels)) else []:
        own = np.unique(labels[side])
        moves += [labels == label for label in own if len(own) > 1]
    return [*free, *free[:1], *moves]


def _search(
    family: Family, validate: _Validation, moves: list[Array]
) -> tuple[Family, float, float]:
    """Double or halve each set of bandwidths for as long as the held-out loss falls."""
    p = len(family.x_bandwidths)
    least, most = np.outer(_BANDWIDTH_RANGE, spreads(np.hstack([validate.x, validate.y])))

    def with_widths(widths: Array) -> Family:
        return replace(family, x_bandwidths=widths[:p], y_bandwidths=widths[p:])

    @cache
    def result(*widths: float) -> tuple[float, float]:
        return validate(with_widths(np.array(widths)))

    best = np.r_[family.x_bandwidths, family.y_bandwidths]
    for move, factor in product(moves, (2.0, 0.5)):
        while True:
            trial = np.where(move, np.clip(best * factor, least, most), best)
            if not result(*trial)[0] < result(*best)[0] - 1e-3:
                break
            best = trial
    return with_widths(best), *result(*best)


def _tuning_rows(rows: Array, d: int) -> Array:
    """The first rows, without copies: a held-out row's twin would pass for a perfect prediction."""
    first = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    # Where most rows repeat, the values are coarse and their counts are the data.
    rows = rows[first] if len(first) > max(len(rows) / 2, MIN_ROWS) else rows
    return rows[: _TUNING_ROWS if d == 1 else max(_TUNING_UNKNOWNS // d, 100)]


def tune(
    task: Task, family: Family, rows: Array, rng: np.random.Generator
) -> tuple[Family, float, float]:
    """Fill in what the estimator leaves open, and give λ and the gain over a linear Gaussian."""
    given, d = task.estimator.regularization, len(family.y_bandwidths)
    x, y = np.hsplit(_tuning_rows(rows, d), [len(task.groups)])
    moves = _moves(task, len(y), d)
    if not moves and given is not None:
        return family, given, np.nan
    y = np.column_stack([_untied(column, rng) for column in y.T])
    by_likelihood = d == 1 and task.estimator.tuning != "score"
    # Each λ costs the likelihood a normaliser for every row, and the score next to nothing.
    path = _REGULARIZATIONS[:: 2 if by_likelihood else 1] if given is None else np.array([given])
    family, loss, best = _search(family, _Validation(x, y, path, by_likelihood), moves)
    gain = -loss - linear_gaussian_held_out(x, y[:, 0]).mean() if by_likelihood else np.nan
    # The paper's fastest schedule, λ ∝ n^-1/2, carries the choice from the sample to all rows.
    return family, given or best * float(np.sqrt(len(y) / task.source.count)), float(gain)
