"""Comparing two levels of a treatment in one split of a study: in all of it, and in subgroups."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.protocol import Batch
from kcef_graph._numerics.product_limit import product_limit
from kcef_graph._queries.effects.arms import (
    Arm,
    Jackknifed,
    calibrated,
    covariance,
    degrees_of_freedom,
    within_units,
)
from kcef_graph._queries.effects.passing import Follow, observed, passing, require_followed
from kcef_graph._queries.effects.question import LEAST_UNITS
from kcef_graph._queries.effects.scales import Comparison, Scale, compared
from kcef_graph._queries.effects.study import Split, Study

_LEAST_CHANCE = 0.01
"""No row stands for over a hundred others, unless most rows must."""
_POOR_CHANCE = 0.025
LEAST_ROWS = 5
_CORRECTIONS = 2
_REFERENCE_ROWS = 64
_SHARE_OF_ARMS = 1 / 3
"""Under half, since two nodes find an effect that varies even where it does not."""

Summary = Callable[[Batch], Array]


class Found(NamedTuple):
    """In some rows: the comparison, and which of them have poor overlap."""

    comparison: Comparison
    poor: Array


def _chance_logit(code: float, batch: Batch) -> Array:
    chance = np.exp(batch.logpdf(np.full(batch.size, code), np.arange(batch.size)))
    return np.asarray(special.logit(chance.clip(1e-6, 1 - 1e-6)))


@dataclass(frozen=True, eq=False)
class Contrast:
    """`codes` are the control's and the treated level's. With `q`, that quantile is compared."""

    study: Study
    codes: Array
    among_treated: bool
    q: float | None

    def _summaries(self, node: Factor, values: Array, what: Summary, code: float | None) -> Array:
        return np.concatenate([what(batch) for _, batch in self.study.batches(node, values, code)])

    def _held_out(self, split: Split, rows: Array, what: Summary, code: float | None) -> Array:
        """Of the outcome's node under a treatment, or with no `code` of the treatment's own node.

        A node's overall level falls as that of the rows left out rises. With few groups the later
        regressions would read the rows' own errors off it, so all folds are put at one level.
        """
        reference = split.values[:: -(-len(split.values) // _REFERENCE_ROWS)]
        result = np.empty(len(split.values))
        levels = []
        for fold in split.folds:
            own = fold.rows[rows[fold.rows]]
            node = fold.treatment if code is None else fold.outcome
            found = self._summaries(node, np.vstack([split.values[own], reference]), what, code)
            levels.append(found[len(own) :].mean())
            result[own] = found[: len(own)] - levels[-1]
        return np.asarray(result[rows] + np.mean(levels))

    def is_possible(self, values: Array, rows: Array) -> bool:
        """Whether each arm has enough rows and units among these."""
        sample = self.study.sample[rows]
        if not len(sample):
            return False
        units = self.study.intake.units(sample)
        taken = values[rows, self.study.treatment] == self.codes[:, None]
        present = units.sums(1.0 * taken.T) > 0
        if self.study.intake.cluster is not None:
            present = present.all(axis=1, keepdims=True)
        count = np.ones(len(sample)) if sample.count is None else sample.count
        return bool(min(units.count @ present) >= LEAST_UNITS and min(taken @ count) >= LEAST_ROWS)

    def taking(self, split: Split, rows: Array) -> list[Array]:
        """Those of the rows that are in each arm."""
        return [rows & (split.values[:, self.study.treatment] == code) for code in self.codes]

    def _arms(self, split: Split, rows: Array, prognosis: Array) -> tuple[list[Arm], Array]:
        """Both arms, and the rows with poor overlap."""
        units = self.study.intake.units(self.study.sample[rows])
        taken = split.values[rows, self.study.treatment] == self.codes[:, None]
        chances = np.empty(taken.shape)
        for k, code in enumerate(self.codes):
            logit = self._held_out(split, rows, partial(_chance_logit, code), None)
            chances[k] = calibrated(special.expit(logit), taken[k], prognosis, units)
        target = taken[1] if self.among_treated else np.ones(len(prognosis), dtype=bool)
        odds = (chances[1] if self.among_treated else 1.0) / chances
        ceiling = np.maximum(1 / _LEAST_CHANCE, 10 * np.median(odds, axis=1, keepdims=True))
        logits = special.logit(chances.clip(_LEAST_CHANCE / 10, 1 - _LEAST_CHANCE / 10))
        stands_for = taken * np.minimum(odds, ceiling)
        arms = [Arm(units, target, *own) for own in zip(stands_for, logits, strict=True)]
        if self.study.intake.cluster is not None:
            arms = within_units(arms)
        return arms, target & (odds > 1 / _POOR_CHANCE).any(axis=0)

    def _quantile(self, split: Split, rows: Array, y: Array, arm: Arm, code: float) -> Jackknifed:
        assert self.q is not None
        if self.study.response.column.observation.has_ranges:
            return self._censored_quantile(split, rows, arm, code, self.q)
        guess = arm.weighted_quantile(y, self.q)
        cdf = self._held_out(split, rows, partial(self.study.response.cdf, value=guess), code)
        return arm.quantile(y, self.q, guess, cdf)

    def _censored_quantile(
        self, split: Split, rows: Array, arm: Arm, code: float, q: float
    ) -> Jackknifed:
        """As `Arm.quantile`, along the arm's weighted Kaplan-Meier curve.

        That curve is biased if censoring depends on covariates, so it is corrected twice.
        """
        study, follow = self.study, Follow.of(self.study, split)
        lower, upper = follow.lower[rows], follow.upper[rows]
        curve = product_limit(lower, upper, np.full(len(lower), -np.inf), arm.weight)
        is_taken = rows & (split.values[:, study.treatment] == code)
        rank = q
        for _ in range(_CORRECTIONS):
            guess = follow.seen_quantile(curve, rank, q, is_taken)
            below = 1 - passing(study, split, guess).values[rows]
            cdf = self._held_out(split, rows, partial(study.response.cdf, value=guess), code)
            mass, reach = arm.corrected_rank(below, cdf)
            rank = q + float(curve.cdf(np.array(guess))) - mass.value
        ranks = np.clip([rank - reach, rank + reach], 0.0, curve.below[-1])
        slope = np.ptp(curve.quantile(ranks)) / max(np.ptp(ranks), 1e-12)
        return Jackknifed(follow.seen_quantile(curve, rank, q, is_taken), -mass.changes * slope)

    def _mean(self, y: Array, arm: Arm, predicted: Array, own: Array) -> Jackknifed:
        """An arm with few events or none may be corrected to the outcome's bound or past it.

        It then keeps its weighted mean. `own` has those of its outcomes that are certain.
        """
        found = arm.mean(y, predicted)
        if own.min() == own.max():
            return Jackknifed(float(own[0]), np.zeros(len(found.changes)))
        low, high = self.study.response.span
        if low < found.value < high:
            return found
        found = arm.plain_mean(y)
        # Rows that stand in for censored ones can take even that past the bound.
        margin = 0.5 / len(own) * (high - low) * (not low < found.value < high)
        return found._replace(value=float(np.clip(found.value, low + margin, high - margin)))

    def _certain(self, split: Split, rows: Array, y: Array) -> Array:
        """The outcomes, with NaN where censoring leaves one open."""
        horizon = self.study.response.horizon
        if horizon is None:
            return y
        follow = Follow.of(self.study, split)
        return np.where(follow.undecided(horizon), np.nan, follow.lower > horizon)[rows]

    def compare(self, split: Split, rows: Array) -> Found:
        """`rows` marks those of the subgroup, or all."""
        response = self.study.response
        require_followed(self.study, split, self.taking(split, rows))
        y = observed(self.study, split)[rows]
        what: Summary = response.mean
        spread = y.std() or 1.0
        if self.q is not None:
            what = partial(
                response.cdf,
                value=float(np.nanmedian(y) if np.isfinite(y).any() else response.span.mean()),
            )
            spread = 0.5
        predicted = np.array([self._held_out(split, rows, what, code) for code in self.codes])
        arms, poor = self._arms(split, rows, predicted.mean(axis=0) / spread)
        event = None
        if self.q is None:
            certain = self._certain(split, rows, y)
            found = [
                self._mean(y, arm, own, certain[(arm.stands_for > 0) & ~np.isnan(certain)])
                for arm, own in zip(arms, predicted, strict=True)
            ]
            event = response.event(self.study.sample.values[:, self.study.outcome])
        else:
            found = [self._quantile(split, rows, y, *e) for e in zip(arms, self.codes, strict=True)]
        units = arms[0].units
        comparison = Comparison(
            np.array([estimate.value for estimate in found]),
            covariance(found, units),
            degrees_of_freedom(arms),
            np.array([units.effective_rows(arm.stands_for) for arm in arms]),
            event,
        )
        return Found(comparison, poor)

    def individual(self, split: Split, scale: Scale, rng: np.random.Generator) -> pd.Series:
        """One node for both arms blurs what differs between them, and a node for each is noisy.
        Their errors partly cancel."""
        study = self.study
        recorded = study.recorded(rng)
        shared = study.nodes[1].factor
        covariates = [study.schema.index(name) for name in study.adjusted_for]
        known = ~np.isnan(recorded[:, covariates]).any(axis=1)
        values = recorded[known]
        what = study.response.mean if self.q is None else partial(study.response.quantile, q=self.q)
        means = np.array([self._summaries(shared, values, what, code) for code in self.codes])
        if nodes := study.outcomes_by_arm(split, self.codes, rng):
            for mean, node in zip(means, nodes, strict=True):
                mean += _SHARE_OF_ARMS * (self._summaries(node, values, what, None) - mean)
        effects = np.full(len(recorded), np.nan)
        effects[known] = compared(means[0], means[1], scale)
        return pd.Series(effects, index=study.frame.index, name="effect")
