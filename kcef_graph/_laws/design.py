"""The design matrix, which is how a learned law sees its parents' codes.

A number enters as it is, and a label as one indicator for each level. Numeric levels enter both
ways: as the number, for the trend, and as indicators, for what sets a level apart. Between two such
levels, their indicators share the 1.
"""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Column, Schema

_WIDEST_GAP = 20.0
"""In median gaps between levels, so that a code such as 9999 is no outlier. Files rely on it."""


def design_groups(parents: Schema) -> tuple[Array, Array]:
    """The parent behind each design column, and whether that column marks a level."""
    marks = [
        [False] * (bool(c.knots) or not c.levels) + [True] * len(c.knots or c.levels)
        for c in parents.columns
    ]
    groups = np.repeat(np.arange(len(marks)), [len(own) for own in marks])
    return groups, np.array([mark for own in marks for mark in own], dtype=bool)


def level_trend(column: Column) -> tuple[Array, Array]:
    """The codes of a column's numeric levels, and the number that each enters the design as."""
    knots = np.array(column.knots)
    gaps = np.diff(knots)
    steps = np.minimum(gaps, _WIDEST_GAP * np.quantile(gaps, 0.5, method="lower"))
    codes = np.arange(len(knots), dtype=float) if column.levels else knots
    return codes, knots[0] + np.r_[0, np.cumsum(steps)]


def _between_levels(column: Column, codes: Array) -> tuple[Array, Array]:
    """The design columns of numeric levels at any codes, and their slopes."""
    places, trend = level_trend(column)
    at_levels = np.column_stack([trend, np.eye(len(trend))])
    gap = np.searchsorted(places[1:-1], codes)
    slopes = (np.diff(at_levels, axis=0) / np.diff(places)[:, None])[gap]
    inside = codes.clip(places[0], places[-1])
    values = at_levels[gap] + slopes * (inside - places[gap])[:, None]
    slopes[inside != codes, 1:] = 0.0
    return values + slopes * (codes - inside)[:, None], slopes


def design_matrix(parents: Schema, codes: Array) -> Array:
    groups, marks = design_groups(parents)
    if not marks.any():
        return codes
    level = np.arange(len(groups)) - np.searchsorted(groups, groups)
    design = np.where(marks, codes[:, groups] == level, codes[:, groups])
    for k, column in enumerate(parents.columns):
        if column.knots:
            design[:, groups == k] = _between_levels(column, codes[:, k])[0]
    return design


def design_pullback(parents: Schema, codes: Array, d_design: Array) -> Array:
    """From derivatives in the design to those in the parents' codes, which are 0 for a label."""
    groups = design_groups(parents)[0]
    result = np.zeros(codes.shape)
    for k, column in enumerate(parents.columns):
        if column.knots:
            slopes = _between_levels(column, codes[:, k])[1]
            result[:, k] = np.vecdot(d_design[:, groups == k], slopes)
        elif not column.levels:
            result[:, k] = d_design[:, groups == k][:, 0]
    return result
