"""Each arm's mean by augmented inverse-propensity weighting, with a jackknife over the units."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._fit.units import Units

_PRIOR_UNITS = 2.0
"""The regressions that recalibrate the nodes are shrunk to no change by so many units."""
_NEWTON_STEPS = 8
_WOODRUFF_ERRORS = 2.5


def calibrated(chance: Array, taken: Array, prognosis: Array, units: Units) -> Array:
    """Undo a propensity's shrinkage, by a logistic regression on its own logit and the prognosis.

    Bias is the product of the two nodes' errors, and both are mostly shrinkage.
    """
    share = units.share @ taken
    variance = max(float(units.variance(taken - share)), 1e-300)
    # Where whole groups are treated alike, the rows are worth no more than the groups.
    rows = units.effective_rows(np.ones(len(chance)))
    weight = units.share * min(share * (1 - share) / variance, rows)
    logit = special.logit(chance.clip(1e-6, 1 - 1e-6))
    terms = np.column_stack([logit, prognosis])
    design = np.column_stack([np.ones(len(chance)), terms - units.share @ terms])
    prior = np.diag([1e-6, _PRIOR_UNITS, _PRIOR_UNITS])
    found = np.zeros(3)
    for _ in range(_NEWTON_STEPS):
        fitted = special.expit(logit + design @ found)
        curvature = (design.T * (weight * fitted * (1 - fitted))) @ design + prior
        gradient = (weight * (taken - fitted)) @ design - prior @ found
        found += np.linalg.solve(curvature, gradient).clip(-1, 1)
    return np.asarray(special.expit(logit + design @ found))


class Jackknifed(NamedTuple):
    """An estimate, and by how much it changes without one of each unit."""

    value: float
    changes: Array


def covariance(estimates: list[Jackknifed], units: Units) -> Array:
    changes = np.array([estimate.changes for estimate in estimates])
    changes -= (changes @ units.count / units.size)[:, None]
    return np.asarray((changes * units.count) @ changes.T * (units.size - 1) / units.size)


@dataclass(frozen=True, eq=False)
class Arm:
    """One level of the treatment.

    Attributes:
        target: Whether each row is of the population that the effect is for.
        stands_for: How many of those each row of the arm stands for; 0 in the other rows.
        logit: That of each row's chance of this level; None to correct by a constant alone.
    """

    units: Units
    target: Array
    stands_for: Array
    logit: Array | None

    @property
    def weight(self) -> Array:
        return np.asarray(self.units.share * self.stands_for)

    def mean(self, observed: Array, predicted: Array) -> Jackknifed:
        """The target's mean prediction, corrected by a weighted regression of the arm's errors.

        That regression also keeps a few large weights from throwing the estimate about.
        """
        units = self.units
        terms = np.zeros((len(observed), 2))
        if self.logit is not None:
            terms = np.column_stack([predicted / (observed.std() or 1.0), self.logit])
        terms -= np.average(terms, axis=0, weights=self.weight)
        design = np.column_stack([np.ones(len(terms)), terms])
        weighted = design * self.stands_for[:, None]
        products = (weighted[:, :, None] * design[:, None]).reshape(len(design), -1)
        matrices = units.totals_without_each(products).reshape(-1, 3, 3)
        prior = _PRIOR_UNITS * self.weight.sum() / units.effective_units(self.stands_for)
        matrices += np.diag([1e-9 * prior, prior, prior])
        vectors = units.totals_without_each(weighted * (observed - predicted)[:, None])
        slopes = np.linalg.solve(matrices, vectors[..., None])[..., 0]
        sums = units.totals_without_each(
            np.column_stack([design, predicted]) * self.target[:, None]
        )
        means = (sums[:, -1] + np.vecdot(sums[:, :-1], slopes)) / sums[:, 0]
        return Jackknifed(float(means[0]), means[1:] - means[0])

    def plain_mean(self, observed: Array) -> Jackknifed:
        """By the weights alone."""
        terms = np.column_stack([self.stands_for * observed, self.stands_for])
        means = np.divide(*self.units.totals_without_each(terms).T)
        return Jackknifed(float(means[0]), means[1:] - means[0])

    def weighted_quantile(self, observed: Array, q: float) -> float:
        q = min(max(q, 0.0), 1.0)
        return float(np.quantile(observed, q, weights=self.weight, method="inverted_cdf"))

    def corrected_rank(self, below: Array, predicted: Array) -> tuple[Jackknifed, float]:
        """The cdf at a point, and how far from it Woodruff's slope is to be measured."""
        mass = self.mean(below, predicted)
        return mass, _WOODRUFF_ERRORS * float(np.sqrt(covariance([mass], self.units)[0, 0]))

    def quantile(self, observed: Array, q: float, guess: float, predicted: Array) -> Jackknifed:
        """Correct the cdf at a first guess, and move along the arm's weighted quantiles by that.

        `predicted` is each row's cdf at the guess.
        """
        below = 1.0 * (observed <= guess)
        mass, reach = self.corrected_rank(below, predicted)
        rank = q + float(np.average(below, weights=self.weight)) - mass.value
        # Woodruff's slope needs no density, and so serves counts too.
        low, middle, high = (self.weighted_quantile(observed, rank + k * reach) for k in (-1, 0, 1))
        return Jackknifed(middle, -mass.changes * (high - low) / max(2 * reach, 1e-12))


def within_units(arms: list[Arm]) -> list[Arm]:
    """With each arm standing for its own unit's target, so that what a unit's rows share cancels.

    A unit that lacks an arm compares nothing (Li, Zaslavsky and Landrum, Stat Med 2013). A
    regression would let the units' differences back in.
    """
    units = arms[0].units
    totals = np.array([units.sums(arm.stands_for) for arm in arms])
    wanted = units.sums(1.0 * arms[0].target) * (totals > 0).all(axis=0)
    factors = wanted / np.where(totals > 0, totals, 1.0)
    return [
        replace(arm, stands_for=arm.stands_for * factor[units.unit], logit=None)
        for arm, factor in zip(arms, factors, strict=True)
    ]


def degrees_of_freedom(arms: list[Arm]) -> float:
    """Satterthwaite's, were the rows of a unit all alike (Carter, Schnepel and Steigerwald 2017).

    Each arm's mean costs one, unless the arms share their units.
    """
    units = arms[0].units
    shares = np.array([units.sums(arm.stands_for) / arm.weight.sum() for arm in arms]) / units.count
    variances = np.square(shares).sum(axis=0)
    effective = (units.count @ variances) ** 2 / (units.count @ variances**2)
    shared = units.count @ shares.min(axis=0)
    return max(float(effective - 2 + shared), 1.0)
