"""A quick first filling of a table's gaps, by chained regressions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._fit.curvature import Curvature, Family, Terms
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.scaling import commonest_levels, standardiser, straighten
from kcef_graph._numerics.ridge import Ridge

_LINEAR_SWEEPS = 6
_CURVED_SWEEPS = 12
"""These keep the last linear regressions, and cost little."""
_SEARCH_EVERY = 4
"""Terms are sought again after so many sweeps, since each one found brings out the others."""
_CANDIDATES = 12
_MOST_LEVELS = 10
_MOST_PREDICTORS = 60
_RESPONSE_LEVELS = 3
_BENDS = np.array([-1.0, 0.0, 1.0])
"""Where a predictor may bend. Nodes are tuned on this filling, so it must not hide their curves."""
_PENALTIES = np.logspace(0, -5, 6)


def _features(values: Array, labelled: bool) -> Array:
    """Indicators of a column's commonest levels, or its straightened numbers and then bends."""
    if labelled:
        return commonest_levels(values, _MOST_LEVELS)
    standard = standardiser(values)(values)
    warp = straighten(standard)
    line = np.clip(warp(standard) if warp else standard, -8, 8)[:, None]
    bends = np.tanh(2 * (line - _BENDS))
    straight = np.hstack([np.ones(line.shape), line])
    # With its straight part taken out, a bend is chosen only for what it adds to the line.
    return np.hstack([line, bends - straight @ np.linalg.lstsq(straight, bends)[0]])


class _Regression(NamedTuple):
    """Of one column on the design's columns `inputs`: of its number, or of each level's indicator.

    Attributes:
        residuals: Those of the number, each under a fit to the other rows.
    """

    inputs: Array
    intercepts: Array
    slopes: Array
    residuals: Array

    @classmethod
    def fit(cls, design: Array, inputs: Array, targets: Array, weight: Array) -> "_Regression":
        ridge = Ridge(design[:, inputs], len(design) * _PENALTIES, weight)
        fits = [ridge.fit(target) for target in targets.T]
        intercepts = np.array([fit.intercept for fit in fits])
        return cls(inputs, intercepts, np.array([fit.slope for fit in fits]).T, fits[0].residuals)


@dataclass(frozen=True, eq=False)
class _Column:
    """A column of the table. A gap takes the value of one of its observed rows, its donor.

    Attributes:
        place: The design's columns that hold its features.
        features: Those of the observed rows.
        order: The observed rows, by their first feature.
    """

    seen: Array
    is_label: bool
    place: slice
    features: Array
    order: Array

    def donors(self, fit: _Regression, rows: Array, count: int, rng: np.random.Generator) -> Array:
        """Several for each of these rows of the design: a prediction plus a random residual."""
        predicted = fit.intercepts + rows[:, fit.inputs] @ fit.slopes
        if self.is_label:
            noise = rng.gumbel(size=(len(rows), count, predicted.shape[1]))
            levels = (np.log(np.maximum(predicted, 0.01))[:, None] + noise).argmax(axis=2)
            return np.asarray(self.features.argmax(axis=0)[levels])
        rising = self.features[self.order, 0]
        noisy = predicted + rng.choice(fit.residuals, (len(rows), count))
        return np.asarray(self.order[np.searchsorted((rising[1:] + rising[:-1]) / 2, noisy)])


class _Chain:
    """The table as features of its columns, in which each gap starts at its column's mean."""

    def __init__(self, schema: Schema, sample: Sample) -> None:
        self.weight = sample.weight / sample.weight.mean()
        self.columns: list[_Column] = []
        start = 0
        for column, values in zip(schema.columns, sample.values.T, strict=True):
            seen = ~np.isnan(values)
            features = _features(values[seen], bool(column.levels))
            place = slice(start, start := start + features.shape[1])
            order = np.argsort(features[:, 0])
            self.columns.append(_Column(seen, bool(column.levels), place, features, order))
        widths = [column.features.shape[1] for column in self.columns]
        self.owner = np.repeat(np.arange(len(widths)), widths)
        is_label = np.repeat([column.is_label for column in self.columns], widths)
        self.is_bend = (np.diff(self.owner, prepend=-1) == 0) & ~is_label
        self.seen = ~np.isnan(sample.values)[:, self.owner]
        self.design = np.empty((len(sample), start))
        for own in self.columns:
            self.design[own.seen, own.place] = own.features
            self.design[~own.seen, own.place] = own.features.mean(axis=0)
        centred = self.design - self.design.mean(axis=0)
        centred /= np.linalg.norm(centred, axis=0) + 1e-12
        self.strengths = np.abs(centred.T @ centred)
        self.gappy = [k for k, column in enumerate(self.columns) if not column.seen.all()]
        self.donors: dict[int, Array] = {}

    def _lines(self, k: int, allowed: Array) -> Array:
        """Those of the allowed columns' numbers and indicators that go most with column k."""
        ranked = np.argsort(-self.strengths[self.columns[k].place].max(axis=0), kind="stable")
        return np.asarray(ranked[(allowed & ~self.is_bend)[ranked]][:_MOST_PREDICTORS])

    def regression(self, k: int) -> _Regression:
        column = self.columns[k]
        targets = column.features if column.is_label else column.features[:, :1]
        inputs = self._lines(k, self.owner != k)
        return _Regression.fit(self.design[column.seen], inputs, targets, self.weight[column.seen])

    def families(self, k: int, parents: Sequence[int]) -> Iterator[Family]:
        """One for a number, or one for each of a label's commonest levels."""
        column = self.columns[k]
        lines = self._lines(k, np.isin(self.owner, parents))
        numbers = lines[[not self.columns[j].is_label for j in self.owner[lines]]]
        bends = numbers[:, None] + 1 + np.arange(len(_BENDS))
        count = min(column.features.shape[1] - 1, _RESPONSE_LEVELS) if column.is_label else 1
        for response in range(column.place.start, column.place.start + count):
            yield Family(response, column.is_label, lines, bends)

    def terms(self, family: Family) -> Terms:
        return Terms.evident(self.design, self.seen, self.owner, self.weight, family)

    def fill(
        self, k: int, fit: _Regression, curves: list[Curvature], rng: np.random.Generator
    ) -> None:
        """Draw the column's gaps again. With curves, choose among candidates by their weights.

        The present value is one of them, which makes that a valid step of a Markov chain.
        """
        column = self.columns[k]
        rows = self.design[~column.seen]
        curves = [c for c in curves if k in self.owner[np.r_[c.family.response, c.family.lines]]]
        donors = column.donors(fit, rows, _CANDIDATES if curves else 1, rng)
        logs = np.zeros(donors.shape)
        if curves:
            donors[:, 0] = self.donors[k]
            candidates = column.features[donors]
            logs = rng.gumbel(size=donors.shape)
            logs += sum(curve.log_ratio(rows, column.place, candidates) for curve in curves)
        self.donors[k] = donors[np.arange(len(rows)), logs.argmax(axis=1)]
        self.design[~column.seen, column.place] = column.features[self.donors[k]]


def chained_filling(
    schema: Schema, sample: Sample, parents: Mapping[int, Sequence[int]], rng: np.random.Generator
) -> Array:
    """The values, with each gap holding one of its column's observed values.

    The filling is linear in all columns, but for any curves that a column shows in its `parents`.
    """
    chain = _Chain(schema, sample)
    fits: dict[int, _Regression] = {}
    for _ in range(_LINEAR_SWEEPS):
        for k in chain.gappy:
            fits[k] = chain.regression(k)
            chain.fill(k, fits[k], [], rng)
    families = [
        family
        for k, inputs in parents.items()
        if inputs and not {k, *inputs}.isdisjoint(chain.gappy)
        for family in chain.families(k, inputs)
    ]
    for sweep in range(_CURVED_SWEEPS):
        if sweep % _SEARCH_EVERY == 0:
            found = [(family, terms) for family in families if (terms := chain.terms(family))]
        if not found:
            break
        curves = [Curvature.fit(chain.design, chain.weight, *each) for each in found]
        for k in chain.gappy:
            chain.fill(k, fits[k], curves, rng)
    values = sample.values.copy()
    for k in chain.gappy:
        seen = chain.columns[k].seen
        values[~seen, k] = values[seen, k][chain.donors[k]]
    return values
