"""Fitting each law of a series to the rows that have its column and its parents."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous, Integer
from kcef_graph._data.lags import Lag
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.observation import LOWER, UPPER, plain_notes
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit.concealing import rounded_ranges
from kcef_graph._fit.node import NodeTask, TunedNode
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.units import effective, reweighted
from kcef_graph._laws.anchored import Anchored, Line
from kcef_graph._laws.factor import Factor, Report
from kcef_graph._series.anchoring import fit_line
from kcef_graph._series.choosing import Lesson, matrix_of, schema_of
from kcef_graph._series.gaps import completed_rows, rows_to_fit
from kcef_graph._series.holdout import is_panel, recency
from kcef_graph._series.process import CONSTANT, COPY
from kcef_graph._series.recipe import Recipe
from kcef_graph._series.sheet import Sheet
from kcef_graph._series.signals import is_feature
from kcef_graph._series.trend import Trend

_LONGEST_UNIT = 100
"""Holding rows out together costs the cube of their number."""
_BLOCKS = 200
_LONGEST_BLOCK = 20
_LINK_NAMES = {1.0: "a line", 0.5: "a line in roots", 0.0: "a line in logs"}


def units_of(sheet: Sheet, keeps_groups: bool) -> Array:
    """Rows that are held out and resampled together: whole groups, or else blocks of time."""
    if keeps_groups and is_panel(sheet) and sheet.lengths.mean() <= _LONGEST_UNIT:
        return sheet.group
    size = min(max(len(sheet) // _BLOCKS, 2), _LONGEST_BLOCK)
    return np.asarray(np.cumsum(sheet.present.position % size == 0) - 1)


def sample_of(sheet: Sheet, weight: Array, units: Array, rng: np.random.Generator) -> Sample:
    """The weight, unit and key of each row, with no values yet."""
    group = rng.random(units.max() + 1)[units]
    return Sample(np.empty((len(sheet), 0)), weight, group, rng.random(len(sheet)))


def _spread_out(column: Column, values: Array, key: Array) -> Array:
    """Each value anywhere within the step that it was rounded to."""
    gaps = np.diff(np.unique(values))
    step = 1.0 if isinstance(column.kind, Integer) else gaps.min() if gaps.size else 0.0
    return np.asarray(values + step * (key * 2.0**20 % 1 - 0.5))


class _Material(NamedTuple):
    """What the estimator gets, and what turns its law into the column's."""

    schema: Schema
    sample: Sample
    ranges: Array
    line: Line | None
    incomplete: int


def _material(lesson: Lesson, sheet: Sheet, marks: Sample, weight: Array) -> _Material:
    """`weight` is for the line. The estimator's rows keep that of the `marks`."""
    recipe, rows, tape = lesson.recipe, lesson.rows, sheet.recording()
    position = sheet.schema.index(recipe.column)
    rows = rows[marks.weight[rows] > 0]
    codes = matrix_of(recipe.parents, tape, rows)
    is_whole = rows_to_fit(sheet, recipe, rows, codes)
    if is_whole.sum() < MIN_ROWS:
        raise DataError(
            f"Only {is_whole.sum()} rows have {recipe.column!r} and all of its parents "
            f"{list(recipe.parents)}, and a fit needs {MIN_ROWS}. Use shorter lags, or fill gaps."
        )
    rows, codes = rows[is_whole], codes[is_whole]
    parents = schema_of(recipe.parents, sheet.schema)
    column, sample = sheet.schema.columns[position], marks[rows]
    y, line = tape.codes(recipe.column)[rows], None
    if recipe.anchor is not None:
        recent = recency(sheet)[rows]
        sample = replace(sample, weight=sample.weight * recent)
        line = fit_line(recipe, tape, rows, weight[rows] * recent)
        centre, scale = line.placed(parents, codes)
        y = (_spread_out(column, y, sample.key) - centre) / scale
        column = Column(column.name, Continuous(), "float64", declared=True)
    elif not column.observation.is_plain:
        notes = plain_notes(y)
        notes[:, LOWER] = sheet.evidence.lower[rows, position]
        notes[:, UPPER] = sheet.evidence.upper[rows, position]
        sample = sample.noting(notes[:, None])
    seen = len(recipe.seen)
    values = np.column_stack([codes[:, :seen], y])
    return _Material(
        Schema((*parents.columns[:seen], column)),
        replace(sample, values=values, weight=effective(sample.weight)),
        rounded_ranges(parents, np.array([np.nanmin(codes, axis=0), np.nanmax(codes, axis=0)])),
        line,
        int((~is_whole).sum()),
    )


def _factor(recipe: Recipe, schema: Schema, material: _Material, learned: Factor) -> Factor:
    """The learned law, around its line and with its features held near their range."""
    parents = schema_of(recipe.parents, schema)
    line, law, ranges = material.line, learned.law, material.ranges.copy()
    is_held = np.array([line is not None or is_feature(parent) for parent in recipe.seen], bool)
    is_held &= np.array([not own.levels for own in parents.columns[: len(is_held)]], bool)
    report = replace(learned.report, missing=learned.report.missing + material.incomplete)
    if line is not None or (is_held.any() and law.rule is None and recipe.margin < np.inf):
        seen = ranges[:, : len(is_held)]
        box = seen + recipe.margin * np.outer([-1, 1], seen[1] - seen[0])
        law = Anchored(law, np.where(is_held, box, [[-np.inf], [np.inf]]), line)
    if line is not None:
        ranges[:, line.slopes != 0] = np.nan
        around = _LINK_NAMES[line.link.power]
        report = replace(report, settings=f"around {around}: {report.settings}")
    response = Schema((schema[recipe.column],))
    return replace(
        learned, response=response, predictors=parents, ranges=ranges, law=law, report=report
    )


@dataclass(frozen=True, eq=False)
class Taught:
    """One law of a column, with all that is needed to fit it again.

    Attributes:
        spans: The training range of each parent.
    """

    lesson: Lesson
    factor: Factor
    spans: Array
    tuned: TunedNode | None

    @classmethod
    def of(
        cls,
        sheet: Sheet,
        marks: Sample,
        lesson: Lesson,
        options: KCEF | None,
        rng: np.random.Generator,
    ) -> "Taught":
        recipe = lesson.recipe
        material = _material(lesson, sheet, marks, marks.weight)
        seen = len(recipe.seen)
        task = NodeTask(recipe.column, material.schema, list(range(seen)), [seen], options)
        completed = completed_rows(material.schema, material.sample, rng)
        tuned = task.tune_and_fit(Rows.of(material.sample), completed, rng)
        factor = _factor(recipe, sheet.schema, material, tuned.factor)
        return cls(lesson, factor, material.ranges, tuned)

    @classmethod
    def constant(cls, sheet: Sheet, name: Hashable, span: Array) -> "Taught":
        rows = np.flatnonzero(sheet.present.position > 0)
        recipe = Recipe(name, (Lag(name),), None, np.inf)
        parents = schema_of(recipe.parents, sheet.schema)
        report = Report(len(rows), 0, np.nan, CONSTANT, ())
        factor = Factor(name, Schema((sheet.schema[name],)), parents, span[:, None], COPY, report)
        return cls(Lesson(1, recipe, rows), factor, span[:, None], None)

    def resampled(
        self,
        sheet: Sheet,
        marks: Sample,
        trends: Mapping[Trend, Trend],
        salt: int,
        rng: np.random.Generator,
    ) -> "Taught":
        """Under a bootstrap's weights, under which the `trends` have been fitted again."""
        if self.tuned is None:
            return self
        reweigh = partial(reweighted, salt, None, False)
        lesson = self.lesson._replace(recipe=self.lesson.recipe.with_trends(trends))
        material = _material(lesson, sheet, marks, reweigh(marks).weight)
        completed = completed_rows(material.schema, material.sample, rng)
        tuned = self.tuned.resampled(completed or Rows.of(material.sample), reweigh, rng)
        factor = _factor(lesson.recipe, sheet.schema, material, tuned.factor)
        return Taught(lesson, factor, material.ranges, None)


def spans_of(laws: Sequence[Taught]) -> dict[Hashable, Array]:
    return {
        parent: span
        for law in laws
        for parent, span in zip(law.factor.parents, law.spans.T, strict=True)
    }
