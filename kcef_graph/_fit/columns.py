"""From a column's kind to its estimator, by wrapping the estimators of a plain number."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Integer
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.schema import Schema
from kcef_graph._data.support import split_support
from kcef_graph._fit.categorical import CategoricalEstimator, CategoricalSettings
from kcef_graph._fit.default.estimator import DefaultEstimator
from kcef_graph._fit.frequencies import Unheaping, matched
from kcef_graph._fit.options import KCEF, has_fixed_base
from kcef_graph._fit.paper.estimator import PaperEstimator
from kcef_graph._fit.protocol import Design, Estimator, Settings
from kcef_graph._fit.rows import Rows, Sample, Step
from kcef_graph._fit.scaling import crowded_bound, plain_units
from kcef_graph._fit.ties import Spread, rounding_step
from kcef_graph._laws.component import Bounds
from kcef_graph._laws.learned import Inflated, Rounded


@dataclass(frozen=True, eq=False)
class NumberSettings(Settings):
    steps: tuple[Step, ...]
    estimator: Estimator
    inner: Settings

    def for_draft(self) -> "NumberSettings":
        return replace(self, inner=self.inner.for_draft())


@dataclass(frozen=True, eq=False)
class NumberEstimator:
    """Spreads tied values and fits a density. If they are `whole`, the law rounds it again."""

    design: Design
    options: KCEF
    bounds: Bounds
    whole: bool

    def tune(self, rows: Rows, rng: np.random.Generator) -> NumberSettings:
        values, p, noise = rows.split()[0].values, self.design.width, self.options.noise
        y, units = values[:, p:], plain_units(values, self.options.standardize)
        steps = np.array([rounding_step(column) for column in y.T]) * (noise is None)
        # A response that never varies still needs some width to be a density.
        steps = np.where(np.ptp(y, axis=0) > 0, steps, 1e-6 * np.maximum(np.abs(y[0]), 1.0))
        steps = np.ones(1) if self.whole else steps
        paper = has_fixed_base(self.options) or y.shape[1] > 1
        exact = self.options.warp and not (paper or self.whole or noise)
        crowded = crowded_bound(y[:, 0], self.bounds) if exact else None
        spread = Spread(steps, (noise or 0.0) * units.width[p:], self.bounds, crowded)
        estimator: Estimator = DefaultEstimator(self.design, self.options, self.bounds, crowded)
        if paper:
            estimator = PaperEstimator(self.design, self.options, self.bounds, units)
        unheaping = self.whole and not paper and Unheaping.of(rows.split()[0], self.bounds)
        maps: tuple[Step, ...] = (spread, unheaping) if unheaping else (spread,)
        found = estimator.tune(reduce(Rows.map, maps, rows), rng)
        return NumberSettings(
            found.gain, found.description, found.relevance, maps, estimator, found
        )

    def fit(self, rows: Rows, settings: NumberSettings) -> Any:
        law: Any = settings.estimator.fit(reduce(Rows.map, settings.steps, rows), settings.inner)
        if not self.whole:
            return law
        return Rounded(law) if has_fixed_base(self.options) else matched(law, rows.split()[0])


def _which_atom(atoms: Array, sample: Sample) -> Sample:
    level = np.where(np.isin(sample.y, atoms), np.searchsorted(atoms, sample.y), len(atoms))
    return sample.having(np.column_stack([sample.x, level]))


def _off_atoms(atoms: Array, sample: Sample) -> Sample:
    return sample[~np.isin(sample.y, atoms)]


@dataclass(frozen=True, eq=False)
class InflatedSettings(Settings):
    gate: CategoricalSettings
    body: NumberSettings


@dataclass(frozen=True, eq=False)
class InflatedEstimator:
    """A choice among the atoms and the rest, and a law for the rest."""

    atoms: Array
    body: NumberEstimator

    @property
    def _gate(self) -> CategoricalEstimator:
        return CategoricalEstimator(self.body.design, len(self.atoms) + 1, self.body.options.forest)

    def _parts(self, rows: Rows) -> tuple[Rows, Rows]:
        others = rows.map(partial(_off_atoms, self.atoms))
        if others.count < MIN_ROWS:
            raise DataError(
                f"Only {others.count} of its rows lie off its atoms, and at least {MIN_ROWS} are "
                "needed. Declare the column kg.Categorical(), or drop some atoms."
            )
        return rows.map(partial(_which_atom, self.atoms)), others

    def tune(self, rows: Rows, rng: np.random.Generator) -> InflatedSettings:
        choices, others = self._parts(rows)
        gate, body = self._gate.tune(choices, rng), self.body.tune(others, rng)
        gain = gate.gain + body.gain * others.count / rows.count
        description = f"atoms: {gate.description}; rest: {body.description}"
        relevance = np.maximum(gate.relevance, body.relevance)
        return InflatedSettings(gain, description, relevance, gate, body)

    def fit(self, rows: Rows, settings: InflatedSettings) -> Inflated:
        choices, others = self._parts(rows)
        gate = self._gate.fit(choices, settings.gate)
        return Inflated(self.atoms, gate, self.body.fit(others, settings.body))


def estimator_for(response: Schema, design: Design, options: KCEF, rows: Rows) -> Estimator:
    kind = response.columns[0].kind
    if isinstance(kind, Categorical):
        return CategoricalEstimator(design, len(response.columns[0].levels), options.forest)
    whole = isinstance(kind, Integer)
    atoms, lower, upper = split_support(kind, rows.split()[0].y, response.columns[0].declared)
    body = NumberEstimator(design, options, (lower - whole / 2, upper + whole / 2), whole)
    return InflatedEstimator(atoms, body) if atoms.size else body
