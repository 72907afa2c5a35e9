"""Training rows in which a parent is blank: a law learns from them once they are filled."""

from collections.abc import Hashable

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.lags import Lag
from kcef_graph._data.schema import Schema
from kcef_graph._fit.chained import chained_filling
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._series.recipe import Recipe
from kcef_graph._series.sheet import Sheet

_AMPLE_SHARE = 0.8
_AMPLE_ROWS = 20_000
"""If this share of the rows is complete, or this number, the others are left out."""
_LEAST_KNOWN = 10
"""A parent is filled only if so many of the rows have it."""


def has_plain_gaps(sheet: Sheet, name: Hashable) -> bool:
    """Whether each cell that the column lacks is a blank, and none a range."""
    position, evidence = sheet.schema.index(name), sheet.evidence
    return bool((evidence.informative[:, position] == evidence.observed[:, position]).all())


def _can_be_filled(sheet: Sheet, recipe: Recipe, parent: Hashable) -> bool:
    """A regression would blur what lies too near: a node's own past, or a parent of its line."""
    column = parent.column if isinstance(parent, Lag) else parent
    if column == recipe.column or column not in sheet.schema:
        return False
    is_in_line = recipe.anchor is not None and parent in recipe.anchor.parents
    return not is_in_line and has_plain_gaps(sheet, column)


def rows_to_fit(sheet: Sheet, recipe: Recipe, rows: Array, codes: Array) -> Array:
    """Marks on some rows of the sheet, whose parents have these codes."""
    is_told = sheet.evidence.informative[rows, sheet.schema.index(recipe.column)]
    is_blank = np.isnan(codes)
    is_complete = is_told & ~is_blank.any(axis=1)
    if is_complete.sum() >= min(_AMPLE_SHARE * is_told.sum(), _AMPLE_ROWS):
        return np.asarray(is_complete)
    if not has_plain_gaps(sheet, recipe.column):
        return np.asarray(is_complete)
    is_needed = [not _can_be_filled(sheet, recipe, parent) for parent in recipe.parents]
    is_usable = is_told & ~is_blank[:, is_needed].any(axis=1)
    is_rare = (~is_blank[is_usable]).sum(axis=0) < _LEAST_KNOWN
    return np.asarray(is_usable & ~is_blank[:, is_rare].any(axis=1))


def completed_rows(schema: Schema, sample: Sample, rng: np.random.Generator) -> Rows | None:
    """With each blank parent drawn given the others and the node, which is the last column."""
    *parents, node = range(len(schema.columns))
    if not np.isnan(sample.values[:, parents]).any():
        return None
    return Rows.of(sample.having(chained_filling(schema, sample, {node: parents}, rng)))
