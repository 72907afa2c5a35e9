"""The cross-validated search for the bandwidths and λ of one KCEF on a fixed base."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._fit.default.process import linear_gaussian_held_out
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.paper.exact import leave_one_out, solve_exact
from kcef_graph._fit.paper.packaging import scalar_law
from kcef_graph._fit.protocol import Design
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.scaling import plain_units
from kcef_graph._fit.score import Family
from kcef_graph._fit.ties import Spread, heap_widths
from kcef_graph._laws.component import UNBOUNDED
from kcef_graph._numerics.warps import Warp

_TUNING_ROWS, _TUNING_UNKNOWNS = 500, 800
_REGULARIZATIONS = np.logspace(0, -6, 13)
_STANDARD_ERRORS = 2.0
_BANDWIDTH_RANGE = (0.05, 100.0)


@dataclass(frozen=True, eq=False)
class _Validation:
    """The held-out loss of a family on a sample, for each regularization."""

    x: Array
    y: Array
    weight: Array
    regularizations: Array
    by_likelihood: bool

    def _log_losses(self, family: Family) -> Array:
        rows, losses = np.arange(len(self.y)), np.zeros(len(self.regularizations))
        units = Warp.affine(np.zeros(self.x.shape[1] + 1))
        for held in np.array_split(rows, 5 if len(rows) < 300 else 3):
            x, y = np.delete(self.x, held, axis=0), np.delete(self.y, held, axis=0)
            for k, expansion in enumerate(
                solve_exact(family, x, y, self.regularizations, np.delete(self.weight, held))
            ):
                law = scalar_law(expansion, family.base, units, UNBOUNDED, per_bandwidth=3)
                logs = law.given(self.x[held]).logpdf(self.y[held, 0], held - held[0])
                losses[k] -= logs @ self.weight[held]
        return np.asarray(losses / self.weight.sum())

    def _score_losses(self, family: Family) -> Array:
        losses = leave_one_out(family, self.x, self.y, self.regularizations)
        # This loss has no floor, and its spread soars as a fit sharpens. The least mean alone
        # would belong to whichever sharp fit was luckiest, so its standard errors count too.
        errors = losses.std(axis=1) / np.sqrt(len(self.y))
        return np.asarray(np.average(losses, 1, self.weight) + _STANDARD_ERRORS * errors)

    def __call__(self, family: Family) -> tuple[float, float]:
        """The least mean loss, and the regularization that has it."""
        losses = self._log_losses(family) if self.by_likelihood else self._score_losses(family)
        best = int(np.nanargmin(losses))
        return float(losses[best]), float(self.regularizations[best])


def _moves(estimator: KCEF, design: Design, rows: int, d: int) -> list[Array]:
    """Which bandwidths to scale together: each side as a whole, then each column alone."""
    labels = np.r_[design.parent, -1 - np.arange(d)]
    moves = []
    sides = ((labels < 0, estimator.y_bandwidth), (labels >= 0, estimator.x_bandwidth))
    free = [side for side, given in sides if given is None and side.any()]
    # A bandwidth per column overfits the held-out rows unless there are plenty.
    for side in free if rows >= 20 * len(np.unique(labels)) else []:
        own = np.unique(labels[side])
        moves += [labels == label for label in own if len(own) > 1]
    return [*free, *free[:1], *moves]


def _descend(
    family: Family, validate: _Validation, moves: list[Array]
) -> tuple[Family, float, float]:
    """Double or halve each set of bandwidths for as long as the held-out loss falls."""
    p = len(family.x_bandwidths)
    least, most = np.outer(_BANDWIDTH_RANGE, plain_units(np.hstack([validate.x, validate.y])).width)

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


def _tuning_rows(sample: Sample, d: int) -> Sample:
    """One row of each group, and no copies, which would pass for perfect predictions."""
    sample = sample[sample.starts] if len(sample.starts) >= MIN_ROWS else sample
    first = np.sort(np.unique(sample.values, axis=0, return_index=True)[1])
    # Where most rows repeat, the values are coarse and their counts are the data.
    sample = sample[first] if len(first) > max(len(sample) / 2, MIN_ROWS) else sample
    return sample[: _TUNING_ROWS if d == 1 else max(_TUNING_UNKNOWNS // d, 100)]


def search(
    options: KCEF, design: Design, family: Family, sample: Sample, count: int
) -> tuple[Family, float, float]:
    """Fill in what the options leave open, and give λ and the gain over a linear Gaussian."""
    given, d = options.regularization, len(family.y_bandwidths)
    sample = _tuning_rows(sample, d)
    moves = _moves(options, design, len(sample), d)
    if not moves and given is not None:
        return family, given, np.nan
    sample = Spread(np.zeros(d), np.apply_along_axis(heap_widths, 0, sample.values[:, -d:]))(sample)
    by_likelihood = d == 1 and options.tuning != "score"
    # Each λ costs the likelihood a normaliser for every row, and the score next to nothing.
    path = _REGULARIZATIONS[:: 2 if by_likelihood else 1] if given is None else np.array([given])
    x, y = np.hsplit(sample.values, [design.width])
    family, loss, best = _descend(
        family, _Validation(x, y, sample.weight, path, by_likelihood), moves
    )
    gain = np.nan
    if by_likelihood:
        gain = -loss - np.average(linear_gaussian_held_out(sample), weights=sample.weight)
    # The paper's fastest schedule, λ ∝ n^-1/2, carries the choice from the sample to all rows.
    return family, given or best * float(np.sqrt(len(y) / count)), float(gain)
