"""From what a graph allows a column to the recipes of its laws, for first rows and later ones."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical
from kcef_graph._data.lags import History, Lag
from kcef_graph._data.schema import Schema
from kcef_graph._data.support import FEW_VALUES, split_support
from kcef_graph._fit.relations.estimator import NoRelationError, RelationEstimator
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._series.anchoring import chosen_anchor, fit_line
from kcef_graph._series.holdout import Holdout, is_panel
from kcef_graph._series.recipe import Allowance, Anchor, Recipe
from kcef_graph._series.selection import chosen_parents, filled, level_targets, trimmed
from kcef_graph._series.signals import (
    Elapsed,
    Feature,
    Position,
    codes_of,
    column_for,
    numbers_of,
    reach_of,
)
from kcef_graph._series.survey import Survey
from kcef_graph._series.tape import Tape
from kcef_graph._series.trending import LEAST_ROWS

_ANY_DEPTH = 10**9
_MOST_COLUMNS = 12
"""A node is offered the past of so many columns."""
_OWN_LAG_ROWS = 200
"""With so many rows a column's last value is a parent untested, since a needless one costs little
and the quick regressions miss interactions."""
_STEADY_MARGIN = 0.25
_WANDERING_MARGIN = 3.0
"""For a column that wanders and can have no anchor, as one with atoms."""
_OPENING_ROWS = 20
_MOST_OPENING_ROWS = 1000
"""Of a long series, whose first rows are too few to matter much."""
_PANEL_OPENINGS = 3


class Lesson(NamedTuple):
    """The recipe of a law for rows that follow at least `depth` others, and the rows to fit."""

    depth: int
    recipe: Recipe
    rows: Array


def matrix_of(parents: tuple[Hashable, ...], tape: Tape, rows: Array) -> Array:
    codes = [codes_of(parent, tape)[rows] for parent in parents]
    return np.array(codes).reshape(len(parents), len(rows)).T


def schema_of(parents: tuple[Hashable, ...], schema: Schema) -> Schema:
    return Schema(tuple(column_for(parent, schema) for parent in parents))


def _can_be_anchored(survey: Survey, name: Hashable) -> bool:
    column = survey.sheet.schema[name]
    if isinstance(column.kind, Categorical) or not column.observation.is_plain:
        return False
    values = survey.tape.codes(name)
    values = values[~np.isnan(values)]
    atoms = split_support(column.kind, values, column.declared)[0]
    return not atoms.size and len(np.unique(values)) > FEW_VALUES


def _is_formula(survey: Survey, name: Hashable, parents: tuple[Hashable, ...], rows: Array) -> bool:
    column = survey.sheet.schema[name]
    if not parents or (column.declared and not column.clock) or not column.observation.is_plain:
        return False
    family = (*parents, name)
    rng = np.random.default_rng(0)
    table = Rows.of(Sample.of(matrix_of(family, survey.tape, rows), rng))
    schema = schema_of(family, survey.sheet.schema)
    try:
        RelationEstimator(schema, list(range(len(parents))), len(parents)).tune(table, rng)
    except NoRelationError:
        return False
    return True


def _narrowed(survey: Survey, allowance: Allowance) -> Allowance:
    """Without lags that are mostly blank; and of many columns, only those whose last change goes
    most with this one's next."""
    dense = tuple(column for column in allowance.lagged if not survey.is_sparse(column))
    allowance = replace(allowance, lagged=dense)
    if len(allowance.lagged) <= _MOST_COLUMNS:
        return allowance

    def changes(column: Hashable, steps: int) -> Array:
        later = codes_of(Lag(column, steps) if steps else column, survey.tape)
        found = filled(later - codes_of(Lag(column, steps + 1), survey.tape))
        return np.asarray((found - found.mean()) / (found.std() or 1.0))

    own = changes(allowance.column, 0)
    strengths = {other: abs(float(own @ changes(other, 1))) for other in allowance.lagged}
    strengths[allowance.column] = np.inf
    kept = tuple(sorted(allowance.lagged, key=lambda c: -strengths[c])[:_MOST_COLUMNS])
    return replace(
        allowance, histories=tuple(dict.fromkeys((*kept, allowance.column))), lagged=kept
    )


def _offers(survey: Survey, allowance: Allowance, depth: int) -> list[tuple[Hashable, ...]]:
    single = list(allowance.named)
    for column in allowance.lagged if depth else ():
        single += survey.lags(column, column == allowance.column)
    for column in allowance.histories if depth else ():
        single += survey.summaries(column)
        single += [Lag(column)] if depth < _ANY_DEPTH else []
    together = []
    if allowance.has_calendar:
        single += survey.clocks
        together = survey.waves
    return [(parent,) for parent in dict.fromkeys(single) if reach_of(parent) <= depth] + together


def _targets(survey: Survey, name: Hashable, anchor: Anchor | None, holdout: Holdout) -> Array:
    tape, rows = survey.tape, holdout.rows
    values = numbers_of(name, tape)[rows]
    if not survey.is_number(name):
        return level_targets(values)
    if anchor is not None:
        codes = matrix_of(anchor.parents, tape, rows)
        is_whole = ~np.isnan(codes).any(axis=1)
        recipe = Recipe(name, (), anchor, 0.0)
        line = fit_line(recipe, tape, rows[is_whole], holdout.weight[is_whole])
        centre, scale = line.placed(schema_of(anchor.parents, tape.schema), codes)
        values = filled((values - centre) / scale)
    return trimmed(values)[:, None]


def _with_each_history(survey: Survey, allowance: Allowance, recipe: Recipe, depth: int) -> Recipe:
    """A history that the graph names is never left out."""
    shown = {parent.shown for parent in recipe.parents if isinstance(parent, Feature)}
    unread = [c for c in allowance.histories if History(c) not in shown and depth == _ANY_DEPTH]
    added = [own for c in unread if c not in allowance.lagged for own in survey.summaries(c)[:1]]
    seen = (*recipe.seen, *added)
    if not survey.timeline.is_regular and (added or recipe.reach):
        seen += (Elapsed(survey.timeline.name),)
    return Recipe(recipe.column, seen, recipe.anchor, recipe.margin)


def _recipe(survey: Survey, allowance: Allowance, depth: int, is_taught: Array) -> Recipe:
    """From parents that reach back at most `depth` rows, judged on the rows that are marked."""
    name, tape = allowance.column, survey.tape
    named = tuple(parent for parent in allowance.named if reach_of(parent) <= depth)
    last = (Lag(name),) if depth and name in allowance.lagged else ()
    offers = _offers(survey, allowance, depth)
    trend = survey.trend(name) if depth and name in allowance.histories else None
    needed = [*named, *last, *([trend] if trend and trend.reach <= depth else [])]
    reach = max((offer[0].steps for offer in offers if isinstance(offer[0], Lag)), default=0)
    is_usable = is_taught & (tape.present.position >= reach)
    for parent in (name, *(own for own in needed if not survey.is_filled(own))):
        is_usable &= ~np.isnan(codes_of(parent, tape)) & (tape.present.position >= reach_of(parent))
    holdout = Holdout.of(survey.sheet, survey.weight, is_usable)
    plain = tuple(dict.fromkeys((*named, *last)))
    wanders = survey.wanders(name)
    margin = _WANDERING_MARGIN if wanders else _STEADY_MARGIN
    if len(holdout) < LEAST_ROWS // 2 or not holdout.is_scored.any():
        return _with_each_history(survey, allowance, Recipe(name, plain, None, margin), depth)
    if _is_formula(survey, name, plain, holdout.rows):
        return Recipe(name, plain, None, np.inf)
    anchor = None
    if wanders and _can_be_anchored(survey, name):
        anchor = chosen_anchor(survey, allowance, depth, holdout)
    fixed = plain if len(holdout) >= _OWN_LAG_ROWS else named
    if anchor is not None:
        fixed = tuple(p for p in named if p not in anchor.parents or not survey.wanders(p))
        margin = 0.0
    seen = chosen_parents(tape, holdout, _targets(survey, name, anchor, holdout), fixed, offers)
    return _with_each_history(survey, allowance, Recipe(name, seen, anchor, margin), depth)


def main_recipe(survey: Survey, allowance: Allowance) -> Recipe:
    """That of all rows but a group's first few."""
    everywhere = np.ones(len(survey.sheet), dtype=bool)
    return _recipe(survey, _narrowed(survey, allowance), _ANY_DEPTH, everywhere)


def _opening_rows(survey: Survey, name: Hashable, depth: int, until: int) -> tuple[Array, bool]:
    """Marks on the whole sheet, and whether those go on past the rows that the law is for.

    Of a panel they are these very rows, and the next ones if they are too few.
    """
    sheet = survey.whole
    position, column = sheet.present.position, sheet.schema[name]
    is_open = (position >= depth) & sheet.evidence.informative[:, sheet.schema.index(name)]
    if not is_panel(sheet):
        spacing = -(-max(int(is_open.sum()), 1) // _MOST_OPENING_ROWS)
        return is_open & (position % spacing == depth % spacing), False
    values = sheet.present.codes[:, sheet.schema.index(name)]
    counted = np.sort(position[is_open & ~np.isin(values, getattr(column.kind, "atoms", ()))])
    needed = counted[:_OPENING_ROWS].max(initial=0) + 1
    return is_open & (position < max(needed, until)), needed > until


def opening(survey: Survey, allowance: Allowance, depth: int, until: int) -> Lesson:
    """For rows that follow at least `depth` others, and fewer than `until`."""
    is_taught, goes_on = _opening_rows(survey, allowance.column, depth, until)
    recipe = _recipe(survey, _narrowed(survey, allowance), depth, is_taught[survey.rows])
    if goes_on:
        seen = tuple(dict.fromkeys((*recipe.seen, Position(survey.timeline.name))))
        recipe = Recipe(recipe.column, seen, recipe.anchor, recipe.margin)
    return Lesson(depth, recipe, np.flatnonzero(is_taught))


def openings(survey: Survey, allowance: Allowance, parents: tuple[Hashable, ...]) -> list[Lesson]:
    """For the rows that lack some of these parents."""
    reach = max(map(reach_of, parents), default=0)
    depths = {0, *map(reach_of, parents), *([1] if allowance.histories else [])}
    count = _PANEL_OPENINGS if is_panel(survey.whole) else 2
    starts = sorted(depth for depth in depths if depth < reach)[:count]
    ends = [*starts[1:], reach]
    return [opening(survey, allowance, *span) for span in zip(starts, ends, strict=False)]


def lessons(survey: Survey, allowance: Allowance) -> list[Lesson]:
    recipe = main_recipe(survey, allowance)
    rows = np.flatnonzero(survey.whole.present.position >= recipe.reach)
    return [*openings(survey, allowance, recipe.parents), Lesson(recipe.reach, recipe, rows)]
