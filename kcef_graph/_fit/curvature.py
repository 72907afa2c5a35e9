"""The bends and products of its parents that a node's values show, for the first filling of gaps.

Linear regressions fill a gap as if the node had no such term, and a fit to that filling loses much
of it. Weighing their proposals by the ratio of the node's likelihoods, with the terms and without,
restores it (after Bartlett, Seaman, White and Carpenter, Stat Methods Med Res 2015).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array

_MOST_PRODUCTS = 4
_EVIDENCE = 6.0
"""A term's squared score must pass twice the log of the number of candidates by this much."""
_PENALTY = 1.0
_NEWTON_STEPS = 4
_ERROR_DEGREES = 8.0
"""Errors are taken as Student's, so that one outlier does not settle a row's gaps."""


class _Regression(NamedTuple):
    """Linear with errors of this `scale`; or, if that is None, logistic."""

    intercept: float
    slopes: Array
    scale: float | None

    @classmethod
    def fit(cls, x: Array, y: Array, weight: Array, is_label: bool) -> "_Regression":
        design = np.column_stack([np.ones(len(x)), x])
        prior = _PENALTY * np.eye(design.shape[1])
        if not is_label:
            weighted = design.T * weight
            found = np.linalg.solve(weighted @ design + prior, weighted @ y)
            variance = np.average((y - design @ found) ** 2, weights=weight)
            scale = np.sqrt(max(variance, 1e-6) * (1 - 2 / _ERROR_DEGREES))
            return cls(found[0], found[1:], float(scale))
        found = np.zeros(design.shape[1])
        for _ in range(_NEWTON_STEPS):
            chance = special.expit(design @ found)
            curvature = (design.T * (weight * chance * (1 - chance))) @ design + prior
            found += np.linalg.solve(curvature, (weight * (y - chance)) @ design - prior @ found)
        return cls(found[0], found[1:], None)

    def residuals(self, x: Array, y: Array) -> Array:
        linear = self.intercept + x @ self.slopes
        return np.asarray(y - (special.expit(linear) if self.scale is None else linear))

    def log_likelihood(self, linear: Array, y: Array) -> Array:
        """Up to a constant."""
        if self.scale is None:
            return np.asarray(y * linear - np.logaddexp(0, linear))
        squares = np.square((y - linear) / self.scale)
        return np.asarray(-(_ERROR_DEGREES + 1) / 2 * np.log1p(squares / _ERROR_DEGREES))


class Family(NamedTuple):
    """A node among the columns of a design.

    Attributes:
        response: Its number, or the indicator of one of its levels.
        lines: Its parents' numbers and indicators.
        bends: A row for each numeric parent, of the columns that bend it.
    """

    response: int
    is_label: bool
    lines: Array
    bends: Array


class Terms(NamedTuple):
    """Columns of the design that are `bends`, and `pairs` of columns to multiply, as rows."""

    bends: Array
    pairs: Array

    def __bool__(self) -> bool:
        return bool(self.bends.size or self.pairs.size)

    @classmethod
    def evident(
        cls, design: Array, seen: Array, owner: Array, weight: Array, family: Family
    ) -> "Terms":
        """Those that the linear fit's errors follow, by score tests on the cells that are `seen`.

        `owner` gives the table's column behind each of the design's.
        """
        x = design[:, family.lines]
        y = design[:, family.response]
        errors = _Regression.fit(x, y, weight, family.is_label).residuals(x, y)
        errors *= weight * seen[:, family.response]

        bends = design[:, family.bends] * seen[:, family.bends]
        scores = np.einsum("i,ijk->jk", errors, bends) ** 2
        scores /= np.einsum("i,ijk->jk", errors**2, bends**2) + 1e-12
        bent = family.bends[(scores > _threshold(scores.size)).any(axis=1)]

        centred = (x - x.mean(axis=0)) * seen[:, family.lines]
        scores = ((centred.T * errors) @ centred) ** 2
        scores /= (centred.T**2 * errors**2) @ centred**2 + 1e-12
        owners = owner[family.lines]
        is_square = np.diag(np.isin(owners, owner[family.bends]))
        candidates = np.argwhere((owners[:, None] < owners) | is_square)
        scores = scores[tuple(candidates.T)]
        best = np.argsort(-scores, kind="stable")[:_MOST_PRODUCTS]
        pairs = candidates[best[scores[best] > _threshold(len(scores))]]
        return cls(bent.ravel(), family.lines[pairs])


def _threshold(candidates: int) -> float:
    return float(2 * np.log(max(candidates, 1)) + _EVIDENCE)


@dataclass(frozen=True, eq=False)
class Curvature:
    """A node's regression with some terms, and without."""

    family: Family
    terms: Terms
    linear: _Regression
    curved: _Regression

    @classmethod
    def fit(cls, design: Array, weight: Array, family: Family, terms: Terms) -> "Curvature":
        x = design[:, family.lines]
        y = design[:, family.response]
        wider = np.hstack([x, design[:, terms.bends], design[:, terms.pairs].prod(axis=2)])
        linear = _Regression.fit(x, y, weight, family.is_label)
        return cls(family, terms, linear, _Regression.fit(wider, y, weight, family.is_label))

    def log_ratio(self, rows: Array, own: slice, candidates: Array) -> Array:
        """For each row of the design, with each of its candidates for the columns `own`.

        `candidates` has the shape (rows, candidates, own columns).
        """

        def column(k: int) -> Array:
            return candidates[..., k - own.start] if own.start <= k < own.stop else rows[:, [k]]

        def predicted(regression: _Regression, inputs: Array) -> Array:
            slopes = np.zeros(rows.shape[1])
            slopes[inputs] = regression.slopes[: len(inputs)]
            rest = regression.intercept + rows @ slopes - rows[:, own] @ slopes[own]
            return np.asarray(rest[:, None] + candidates @ slopes[own])

        inputs = np.concatenate([self.family.lines, self.terms.bends])
        curved = predicted(self.curved, inputs)
        for pair, slope in zip(self.terms.pairs, self.curved.slopes[len(inputs) :], strict=True):
            curved += slope * column(pair[0]) * column(pair[1])
        y = column(self.family.response)
        linear = self.linear.log_likelihood(predicted(self.linear, self.family.lines), y)
        return np.asarray(self.curved.log_likelihood(curved, y) - linear)
