"""A quick first value for each range of a table, from a regression on its other columns."""

from collections.abc import Callable

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._data.observation import ENTRY, EXPOSURE, LOWER, UPPER, is_range
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit.censoring.estimator import drawn_within
from kcef_graph._fit.censoring.start import Start
from kcef_graph._fit.counts import CountEstimator
from kcef_graph._fit.observed import fitted_bounds
from kcef_graph._fit.protocol import Design
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.scaling import commonest_levels
from kcef_graph._laws.protocol import EDGE, Batch, random_rank

_MOST_LEVELS = 10
_MOST_PREDICTORS = 24
_SWEEPS = 2


def _predictors(column: Column, codes: Array) -> Array:
    """A gap takes the column's mean."""
    is_known = ~np.isnan(codes)
    known = (
        commonest_levels(codes[is_known], _MOST_LEVELS) if column.levels else codes[is_known, None]
    )
    if not len(known):
        return np.empty((len(codes), 0))
    predictors = np.tile(known.mean(axis=0), (len(codes), 1))
    predictors[is_known] = known
    return predictors


def _design(schema: Schema, values: Array, position: int, rows: Array) -> tuple[Array, Array]:
    """The predictors that go most with a column in these rows, and the column behind each."""
    others = [k for k in range(len(schema.columns)) if k != position]
    parts = [_predictors(schema.columns[k], values[:, k])[rows] for k in others]
    design = np.hstack([np.empty((len(rows), 0)), *parts])
    owners = np.repeat(others, [part.shape[1] for part in parts]).astype(np.intp)
    ranks = values[rows, position].argsort().argsort() - (len(rows) - 1) / 2
    centred = design - design.mean(axis=0)
    strengths = np.abs(ranks @ centred) / (np.linalg.norm(centred, axis=0) + 1e-300)
    chosen = np.sort(np.argsort(-strengths, kind="stable")[:_MOST_PREDICTORS])
    return design[:, chosen], owners[chosen]


class _Filling:
    """One noted column's regression on a design, in the rows that say something of it."""

    def __init__(self, schema: Schema, sample: Sample, place: int) -> None:
        assert sample.notes is not None
        self.position = schema.noted[place]
        self.column = schema.columns[self.position]
        notes = sample.notes[:, place]
        is_told = np.isfinite(notes[:, [LOWER, UPPER]]).any(axis=1)
        is_at_risk = (notes[:, UPPER] > notes[:, ENTRY]) & (notes[:, EXPOSURE] > 0)
        self.rows = np.flatnonzero(is_told & is_at_risk)
        self.sample = sample.noting(notes)[self.rows]
        self.notes = notes[self.rows]
        self.y = sample.values[self.rows, self.position]

    def regression(self, design: Array, owners: Array) -> tuple[Start, Array]:
        """With the design that it takes, which ends in any exposure."""
        if self.column.observation.exposure is not None:
            design = np.column_stack([design, self.notes[:, EXPOSURE]])
            owners = np.r_[owners, -1]
        sample = self.sample.having(np.column_stack([design, self.y]))
        is_whole = isinstance(self.column.kind, Integer)
        start = Start.fit(sample, fitted_bounds(self.column, sample), is_whole)
        return start.evident(owners), design

    def drawn(self, start: Start, design: Array, rng: np.random.Generator) -> Array:
        y = np.array(self.y)
        rows = is_range(self.notes)
        lower = np.maximum(self.notes[rows, LOWER], self.notes[rows, ENTRY])
        ranks = rng.random(len(lower))
        y[rows] = drawn_within(start.given(design[rows]), lower, self.notes[rows, UPPER], ranks)
        return y

    def comparable(self, start: Start, design: Array, y: Array, rng: np.random.Generator) -> Array:
        """The values at the same ranks, had no entry been late and all exposures been alike."""
        law: Callable[[Array], Batch] = start.given
        alike = design
        if self.column.observation.exposure is not None:
            width = design.shape[1] - 1
            estimator = CountEstimator(Design.of(np.arange(width), np.zeros(width, dtype=bool)))
            counts = Rows(self.sample.noting(None).having(np.column_stack([design, y])))
            law = estimator.fit(counts, estimator.tune(counts, rng)).given
            alike = np.column_stack([design[:, :-1], np.full(len(y), np.median(design[:, -1]))])
        batch, rows = law(design), np.arange(len(y))
        passing = np.maximum(batch.sf(self.notes[:, ENTRY], rows), EDGE)
        beyond = ((1 - random_rank(batch, y, rows, rng)) / passing).clip(1e-6, 1 - 1e-6)
        return law(alike).quantile(beyond, rows, from_above=True)


def with_ranges_drawn(
    schema: Schema, sample: Sample, rng: np.random.Generator, *, comparable: bool = False
) -> Array:
    """The values, with a draw in each range. Gaps stay.

    Only the columns that evidently matter enter a regression, so the draws invent no dependence.
    `comparable` also takes out what rows owe to their entries and exposures.
    """
    values = sample.values.copy()
    fillings = [_Filling(schema, sample, place) for place in range(len(schema.noted))]
    fillings = [own for own in fillings if len(own.rows) and (comparable or np.isnan(own.y).any())]
    for own in fillings:
        alone = own.regression(np.empty((len(own.rows), 0)), np.empty(0, np.intp))
        values[own.rows, own.position] = own.drawn(*alone, rng)
    for _ in range(min(len(fillings), _SWEEPS)):
        for own in fillings:
            found = own.regression(*_design(schema, values, own.position, own.rows))
            y = own.drawn(*found, rng)
            observation = own.column.observation
            if comparable and (observation.entry is not None or observation.exposure is not None):
                y = own.comparable(*found, y, rng)
            values[own.rows, own.position] = y
    return values
