"""Single cells far off the course of a wandering column, which would ruin its least squares."""

from dataclasses import replace

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._series.sheet import Sheet, column_of
from kcef_graph._series.survey import wanders

_LARGE_CHANGE = 0.9
"""The quantile of the sizes of a column's changes by which a slip is judged."""
_SLIP_CHANGES = 15.0
"""A slip lies so many large changes from both of its neighbours, on the same side."""
_MOST_SLIP_SHARE = 0.01
"""More than this are the column's own way."""


def _slips(sheet: Sheet, values: Array) -> Array:
    change = np.where(sheet.present.position > 0, np.diff(values, prepend=np.nan), np.nan)
    sizes = np.abs(change[~np.isnan(change)])
    limit = _SLIP_CHANGES * np.quantile(sizes, _LARGE_CHANGE) if sizes.size else 0.0
    back = -np.roll(change, -1)
    is_slip = (np.minimum(change, back) > limit) | (np.maximum(change, back) < -limit)
    if not (limit and 0 < is_slip.sum() <= max(1, _MOST_SLIP_SHARE * len(sizes))):
        return np.zeros(len(sheet), dtype=bool)
    rest = np.where(is_slip, np.nan, values)
    is_apart = (values > np.nanmax(rest)) | (values < np.nanmin(rest))
    return np.asarray(is_slip & is_apart & wanders(sheet, rest))


def without_slips(sheet: Sheet, frame: pd.DataFrame) -> Sheet:
    """With a gap for each, and a warning. A column whose kind is declared stays as it is."""
    evidence = sheet.evidence.take(np.arange(len(sheet)))
    for position, column in enumerate(sheet.schema.columns):
        if column.levels or column.declared:
            continue
        if (rows := _slips(sheet, sheet.present.codes[:, position])).any():
            evidence.lower[rows, position] = -np.inf
            evidence.upper[rows, position] = np.inf
            place = cells.first(column_of(frame, column.name, "columns"), rows[sheet.places])
            warn(
                f"Column {column.name!r} has {place}, far from the rows on both sides. The fit "
                "takes such a cell for a gap, but forecasts read it. If it is a slip, correct or "
                "empty it. To fit it too, declare the column's kind in columns=.",
                DataWarning,
            )
    return replace(sheet, evidence=evidence)
