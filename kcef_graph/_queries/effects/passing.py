"""Whether a censored outcome passed a value, by Rubin and van der Laan's transformation (2007).

With W(u) = 1 / P(C > u | x) for the time of censoring C, and Q(u) = P(T > t | T > u, x), a row
that stopped at s counts as

    W(s) · (1 if it passed t, Q(s) if it was censored before, and otherwise 0) - ∫ˢ Q dW.

Given x, the mean of that is P(T > t | x) if either W or Q is right.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._data.observation import LOWER, UPPER, plain_notes
from kcef_graph._data.schema import Column
from kcef_graph._fit.censoring.start import Start
from kcef_graph._laws.design import design_matrix
from kcef_graph._laws.protocol import Batch, just_under
from kcef_graph._numerics.product_limit import Steps
from kcef_graph._queries.effects.study import Split, Study

_CELLS = 12
"""Q is taken as constant in so many stretches, each with its share of the censored rows."""
_LEAST_CHANCE = 0.02
"""No row stands for over fifty that were censored."""
_POOR_CHANCE = 0.05
_POOR_SHARE = 0.1
_FEW_AT_RISK = 5


class BeyondFollowUp(DataError):
    """An error for a whole table, and no estimate for a subgroup."""


def _at(batch: Batch, values: Array | float) -> Array:
    return batch.sf(np.broadcast_to(values, batch.size) + 0.0, np.arange(batch.size))


@dataclass(frozen=True, eq=False)
class Follow:
    """The outcome's closed range in each row of a split. An imputed cell is a value."""

    column: Column
    lower: Array
    upper: Array

    @classmethod
    def of(cls, study: Study, split: Split) -> "Follow":
        notes = plain_notes(split.values[:, study.outcome])
        if (is_range := np.isnan(split.values[:, study.outcome])).any():
            assert study.sample.notes is not None
            notes[is_range] = study.sample.notes[is_range, study.schema.noted.index(study.outcome)]
        return cls(study.schema.columns[study.outcome], notes[:, LOWER], notes[:, UPPER])

    @property
    def is_whole(self) -> bool:
        return isinstance(self.column.kind, Integer)

    def undecided(self, t: float) -> Array:
        """The rows that may or may not have passed t. They must have been censored before it."""
        rows = (self.lower <= t) & (self.upper > t)
        if np.isfinite(self.upper[rows]).any():
            raise DataError(
                f"{np.isfinite(self.upper[rows]).sum():,} ranges of {self.column.name!r} have an "
                f"upper end and hold {self.column.show(t)}, so whether they passed it is unknown. "
                "Choose a horizon or a quantile outside them, or ask a model with do=."
            )
        return np.asarray(rows)

    def is_followed(self, t: float, rows: Array) -> bool:
        """Whether enough of these rows were followed past t, or else the last few had the event."""
        last = np.argsort(-self.lower[rows], kind="stable")[:_FEW_AT_RISK]
        return not self.undecided(t)[rows][last].any()

    def seen_quantile(self, curve: Steps, rank: float, q: float, rows: Array) -> float:
        """A quantile of these rows' curve, which stands for the q quantile that the user wants."""
        value = float(curve.quantile(np.array(rank)))
        is_unseen = ((self.lower[rows] == -np.inf) & (self.upper[rows] >= value)).any()
        if np.isinf(value) or is_unseen or not self.is_followed(value, rows):
            raise BeyondFollowUp(
                f"Under some treatment the {q:g} quantile of {self.column.name!r} lies where its "
                f"cells are only ranges. Choose a {'higher' if is_unseen else 'lower'} one, or a "
                "horizon=."
            )
        return value


class Passing(NamedTuple):
    """For each row: what it counts as, and its chance of being followed all the way."""

    values: Array
    chances: Array


def _censoring(study: Study, x: Array, stops: Array, is_censored: Array, follow: Follow) -> Start:
    """The law of C. In a row that was not censored, it is only known to come later."""
    notes = plain_notes(stops)
    later = np.floor(stops) + 1 if follow.is_whole else stops
    notes[~is_censored, LOWER] = later[~is_censored]
    notes[~is_censored, UPPER] = np.inf
    rows = study.sample.having(np.column_stack([x, np.where(is_censored, stops, np.nan)]))
    least = follow.column.bounds[0] - follow.is_whole / 2
    return Start.fit(rows.noting(notes), (least, np.inf), follow.is_whole)


def observed(study: Study, split: Split) -> Array:
    """The number that each row's outcome counts as."""
    horizon = study.response.horizon
    if horizon is None:
        return study.response.observed(split.values[:, study.outcome])
    return passing(study, split, horizon).values


def require_followed(study: Study, split: Split, groups: Sequence[Array]) -> None:
    """Refuse a horizon that lies beyond the follow-up of any of these groups of rows."""
    horizon = study.response.horizon
    if horizon is None:
        return
    follow = Follow.of(study, split)
    column = follow.column
    for rows in groups:
        if not follow.is_followed(horizon, rows):
            reached = np.sort(follow.lower[rows])[-min(_FEW_AT_RISK, rows.sum())] - follow.is_whole
            raise BeyondFollowUp(
                f"The horizon {column.show(horizon)} lies beyond the follow-up of {column.name!r}. "
                f"Choose one up to {column.show(reached)}, which {_FEW_AT_RISK} rows of that arm "
                "reach."
            )


def check_horizon(study: Study, split: Split) -> None:
    """Refuse one that tells no rows apart, and warn if few rows could have reached it."""
    horizon = study.response.horizon
    if horizon is None:
        return
    follow = Follow.of(study, split)
    column = follow.column
    if (follow.upper > horizon).all() or (follow.lower <= horizon).all():
        raise DataError(
            f"Every {column.name!r} lies on one side of {column.show(horizon)}, so no effect can "
            "be seen there. Choose another horizon."
        )
    share = np.average(
        passing(study, split, horizon).chances < _POOR_CHANCE, weights=study.sample.weight
    )
    if share > _POOR_SHARE:
        warn(
            f"{share:.0%} of the rows had under a {_POOR_CHANCE:.0%} chance of being followed to "
            f"{column.show(horizon)}. For them the estimate rests on the outcome's node alone, and "
            "its interval may be too short. Choose an earlier horizon.",
            DataWarning,
        )


def passing(study: Study, split: Split, t: float) -> Passing:
    if t not in split.memo:
        split.memo[t] = _passing(study, split, t)
    found: Passing = split.memo[t]
    return found


def _passing(study: Study, split: Split, t: float) -> Passing:
    follow = Follow.of(study, split)
    t = float(np.floor(t)) if follow.is_whole else t
    has_passed = follow.lower > t
    is_censored = follow.undecided(t)
    if not is_censored.any():
        return Passing(1.0 * has_passed, np.ones(len(has_passed)))
    stops = just_under(np.where(is_censored, follow.lower, np.minimum(follow.upper, t)))
    stops = np.floor(stops) if follow.is_whole else stops
    node = study.nodes[1]
    x = design_matrix(node.factor.predictors, split.values[:, node.task.inputs])
    censoring = _censoring(study, x, stops, is_censored, follow).given(x)

    ranks = np.linspace(0, 1, 2 * _CELLS + 1)[1:]
    middles, ends = np.quantile(stops[is_censored], ranks, method="inverted_cdf").reshape(-1, 2).T
    ends[-1] = t
    ends, kept = np.unique(ends, return_index=True)
    weights = np.array([_at(censoring, np.minimum(stops, end)) for end in ends])
    weights = 1 / np.maximum(weights, _LEAST_CHANCE)

    points = np.r_[np.maximum(middles[kept], np.r_[-np.inf, ends[:-1]] + follow.is_whole), t]
    surviving = np.empty((len(points), len(x)))
    for fold in split.folds:
        for block, batch in study.batches(fold.outcome, split.values[fold.rows]):
            surviving[:, fold.rows[block]] = [_at(batch, point) for point in points]
    onward = np.minimum(surviving[-1] / np.maximum(surviving[:-1], 1e-300), 1.0)
    own = onward[np.minimum(ends.searchsorted(stops), len(ends) - 1), np.arange(len(x))]
    integral = (onward * np.diff(weights, axis=0, prepend=1.0)).sum(axis=0)
    values = weights[-1] * np.where(is_censored, own, has_passed) - integral
    return Passing(values, _at(censoring, just_under(np.array(t))))
