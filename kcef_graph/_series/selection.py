"""Forward selection of a node's parents, by quick regressions on held-out rows."""

from collections.abc import Hashable, Sequence

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit.scaling import commonest_levels
from kcef_graph._series.holdout import Holdout, Regressions
from kcef_graph._series.signals import codes_of, column_for
from kcef_graph._series.tape import Tape, zero_if_unknown

_LEAST_GAIN = 1.0
_LEAST_GAIN_A_ROW = 1e-3
"""A step must gain so many held-out nats beyond the log of their number, and so many a row."""
_MOST_STEPS = 5
_PENALTY = 1.0
_KNOTS = (0.25, 0.5, 0.75)
_TRIMMED = (0.005, 0.995)
_MOST_LEVELS = 8
_LEAST_KEPT_SHARE = 0.8
"""A parent with gaps must leave this share of the rows to fit."""


def forward(
    regressions: Regressions, start: Array, steps: Array, is_known: Array
) -> tuple[Array, list[int]]:
    """Add the best of the masks `steps` to the model `start` while that pays.

    `is_known` says which rows have each regressor. Gives the model, and the steps that were taken.
    """
    least_gain = max(
        _LEAST_GAIN + np.log1p(len(steps)), _LEAST_GAIN_A_ROW * regressions.scored_weight
    )
    least_rows = _LEAST_KEPT_SHARE * is_known[:, start].all(axis=1).sum()
    model = start
    taken: list[int] = []
    while len(steps) and len(taken) < _MOST_STEPS:
        scores = regressions.scores(np.vstack([model, model | steps]))
        gains = scores[1:] - scores[0]
        paying = (k for k in np.argsort(-gains, kind="stable") if gains[k] > least_gain)
        kept = (k for k in paying if is_known[:, model | steps[k]].all(axis=1).sum() >= least_rows)
        if (best := next(kept, None)) is None:
            break
        model = model | steps[best]
        taken.append(int(best))
    return model, taken


def filled(values: Array) -> Array:
    """With each column's mean in its gaps."""
    counts = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    return np.where(np.isnan(values), zero_if_unknown(values).sum(axis=0) / counts, values)


def trimmed(values: Array) -> Array:
    return np.asarray(values.clip(*np.quantile(values, _TRIMMED)))


def level_targets(codes: Array) -> Array:
    """Indicators of the commonest levels, less one that the others imply."""
    return commonest_levels(codes, _MOST_LEVELS)[:, : max(len(np.unique(codes)) - 1, 1)]


def _basis(codes: Array, is_label: bool) -> Array:
    """A number comes first, and then the hinges that let its effect bend."""
    if is_label:
        return level_targets(np.nan_to_num(codes, nan=-1.0))
    values = trimmed(filled(codes))
    hinges = np.maximum(values[:, None] - np.quantile(values, _KNOTS), 0.0)
    return np.column_stack([values, hinges])


def chosen_parents(
    tape: Tape,
    holdout: Holdout,
    targets: Array,
    fixed: Sequence[Hashable],
    offers: Sequence[tuple[Hashable, ...]],
) -> tuple[Hashable, ...]:
    """The `fixed` parents, and those on offer that foretell the targets or the size of an error.

    The parents of one offer are taken together. `targets` has a row for each of the holdout's.
    """
    parents = list(dict.fromkeys([*fixed, *(parent for offer in offers for parent in offer)]))
    if len(parents) == len(fixed):
        return tuple(fixed)
    codes = [codes_of(parent, tape)[holdout.rows] for parent in parents]
    columns = [column_for(parent, tape.schema) for parent in parents]
    is_label = np.array([bool(own.levels) and not own.is_spaced for own in columns])
    bases = list(map(_basis, codes, is_label))
    owner = np.repeat(np.arange(len(parents)), [basis.shape[1] for basis in bases])
    is_straight = (np.diff(owner, prepend=-1) > 0) | is_label[owner]
    is_known = ~np.isnan(np.column_stack(codes))[:, owner]
    masks = np.array([np.isin(owner, [*map(parents.index, offer)]) for offer in offers])
    bends = owner == np.arange(len(fixed))[:, None]
    steps = np.vstack([masks & is_straight, masks, bends])
    x = np.hstack(bases)
    regressions = holdout.regressions(x, targets, _PENALTY)
    model = forward(regressions, (owner < len(fixed)) & is_straight, steps, is_known)[0]
    if len(np.unique(targets[:, 0])) > 2:
        intercept, *slopes = regressions.coefficients(model[None])[0]
        sizes = trimmed(np.abs(targets[:, 0] - intercept - x @ slopes))
        of_sizes = holdout.regressions(x, sizes[:, None], _PENALTY)
        model = forward(of_sizes, model & is_straight, steps, is_known)[0]
    return tuple(parents[k] for k in np.unique(owner[model]))
