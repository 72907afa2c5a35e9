"""The search for a relation, as an estimator."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous, Integer
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.observation import LOWER, UPPER, is_range
from kcef_graph._data.schema import Schema
from kcef_graph._fit.columns import estimator_for
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.protocol import Design, Settings
from kcef_graph._fit.relations.evidence import ERROR_SHARE, Evidence, Relation
from kcef_graph._fit.relations.exceptions import exception_law
from kcef_graph._fit.relations.formulas import find_formula
from kcef_graph._fit.relations.tables import find_bands, find_lookup
from kcef_graph._fit.rows import Rows, Sample, Sums
from kcef_graph._laws.functions import Lookup
from kcef_graph._laws.point_mass import Exact
from kcef_graph._laws.rules import Breakable, Tabled

_LEAST_ROWS = 20
_SEARCH_ROWS = 100_000


class NoRelationError(Exception):
    """The rows confirm no relation."""


@dataclass(frozen=True, eq=False)
class RelationSettings(Settings):
    """The law, the number of rows that have its columns, and how many of them break it."""

    law: Breakable
    rows: int
    broken: int


def _having(column: int, sample: Sample) -> Sample:
    return sample[~np.isnan(sample.values[:, column]) & (sample.weight > 0)]


@dataclass(frozen=True, eq=False)
class RelationEstimator:
    """Reads rows of the whole table, with their gaps, since all columns help to tell copies."""

    schema: Schema
    inputs: list[int]
    output: int

    def tune(self, rows: Rows, rng: np.random.Generator) -> RelationSettings:
        """Search a sample, and count in one pass the rows that break what it shows."""
        rows = rows.map(partial(_having, self.output))
        evidence = Evidence(self.schema, self.inputs, self.output, rows.split(_SEARCH_ROWS)[0])
        if len(evidence.sample.starts) < _LEAST_ROWS or np.ptp(evidence.y) == 0:
            raise NoRelationError
        for find in (find_formula, find_bands, find_lookup):
            with np.errstate(all="ignore"):
                relation = find(evidence)
            if relation is None:
                continue
            count, broken = map(int, rows.total(partial(self._tally, relation)))
            # The margin is for the luck of a sample, so that it and the whole table seldom differ.
            if broken <= np.ceil(1.25 * ERROR_SHARE * count):
                exception = exception_law(evidence, relation)
                law = Breakable(self._completed(relation.law, rng), exception, broken / count)
                return RelationSettings(np.nan, relation.text, np.empty(0), law, count, broken)
        raise NoRelationError

    def fit(self, rows: Rows, settings: RelationSettings) -> Breakable:
        """No weighting of the rows moves an exact relation."""
        return settings.law

    def _tally(self, relation: Relation, sample: Sample) -> Sums:
        codes = sample.values[:, self.inputs]
        complete = ~np.isnan(codes[:, relation.parents]).any(axis=1)
        batch, y = relation.law.given(codes[complete]), sample.values[complete, self.output]
        broken = np.isinf(batch.logpdf(y, np.arange(len(y)))) & ~np.isnan(batch.values[:, 0])
        ranged = self._broken_in_ranges(relation, sample)
        return np.array(len(y) + len(ranged)), np.array(broken.sum() + ranged.sum())

    def _broken_in_ranges(self, relation: Relation, sample: Sample) -> Array:
        """For each row with a range among the relation's parents, whether either end breaks it.

        The exact cells alone would miss a label, or a number, that stands for "not detected".
        """
        if sample.notes is None:
            return np.zeros(0, dtype=bool)
        ends = np.stack([sample.values, sample.values])
        for place, position in enumerate(self.schema.noted):
            notes = sample.notes[:, place]
            rows = is_range(notes)
            bounds = self.schema.columns[position].bounds
            ends[:, rows, position] = notes[rows][:, [LOWER, UPPER]].clip(*bounds).T
        lower, upper = ends[:, :, self.inputs]
        widths = (upper - lower)[:, relation.parents]
        rows = (widths > 0).any(axis=1) & ~np.isnan(widths).any(axis=1)
        y = sample.values[rows, self.output]
        with np.errstate(all="ignore"):
            scores = [
                relation.law.given(end[rows]).logpdf(y, np.arange(len(y))) for end in (lower, upper)
            ]
        return np.asarray(~np.isfinite(scores).all(axis=0))

    def _completed(self, law: Exact, rng: np.random.Generator) -> Exact | Tabled:
        """Learn from one row for each key of a lookup what a key that it lacks would give."""
        if not isinstance(table := law.function, Lookup):
            return law
        parent, column = (self.schema.columns[k] for k in (self.inputs[table.parent], self.output))
        kind, possible = parent.kind, len(parent.levels)
        if isinstance(kind, Integer) and kind.lower is not None and kind.upper is not None:
            possible = kind.upper - kind.lower + 1
        if len(table.keys) == possible:
            return law
        inputs = () if parent.levels else (table.parent,)
        pairs: Array = np.column_stack([table.keys] * len(inputs) + [table.values])
        rows = Rows.of(Sample.of(np.tile(pairs, (-(-MIN_ROWS // len(pairs)), 1)), rng))
        if isinstance(column.kind, Continuous):
            column = replace(column, kind=replace(column.kind, atoms=()))
        design = Design.of(np.zeros(len(inputs), dtype=int), np.zeros(len(inputs), dtype=bool))
        estimator = estimator_for(Schema((column,)), design, KCEF(), rows)
        return Tabled(law, estimator.fit(rows, estimator.tune(rows, rng)), inputs)
