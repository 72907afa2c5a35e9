"""Telling a spreadsheet's rows of totals from its data."""

import re

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataWarning, warn
from kcef_graph._common.types import Array

_TOTAL = r"(grand |sub-? ?)?totals?|sum|summe|gesamt"
_SUMMARY = re.compile(rf"(?i)({_TOTAL}|average|mean|median|overall)\b.{{0,20}}")
_MOST_SUMMARIES = 4
# Without a label, a sum must hold over this many nonzero cells to be no coincidence.
_ENOUGH_CELLS = 10


def without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out rows that sum up the others. The index holds their lines."""
    numbers = frame.select_dtypes("number").to_numpy(float)
    if len(frame) < 3 or not numbers.size:
        return frame
    labels = _summary_labels(frame)
    ends = [0, len(frame) - 1]
    # A label such as "average" in many rows is a level, though the last may still be a summary.
    labelled = set(labels) if len(labels) <= _MOST_SUMMARIES else set(labels) & {ends[1]}
    found = [
        row
        for row in sorted(labelled.union(ends))
        if any(
            _sums_up(numbers[row], np.delete(numbers, [*aside], axis=0), row in labelled)
            for aside in ({row}, labelled | {row})
        )
    ]
    for row in found:
        warn(
            f"Line {frame.index[row]} is a total of the other rows, and was left out.", DataWarning
        )
    kept = [k for k in labels if k not in found and re.match(rf"(?i)({_TOTAL})\b", labels[k])]
    if 0 < len(kept) < len(frame) / 4:
        warn(
            f"Line {frame.index[kept[0]]} is labelled {labels[kept[0]]!r}, but is not the sum of "
            "the other rows, and was kept. Delete such lines if they are not data.",
            DataWarning,
        )
    return _without(frame, frame.index[found]) if found else frame


def _without(frame: pd.DataFrame, lines: pd.Index) -> pd.DataFrame:
    """Drop lines. Whole numbers that only their blank or their mean made floats are integers."""
    floats = frame.select_dtypes("float")
    whole = (floats == floats.round()) & (floats.abs() < 2**53)
    restored = floats.columns[whole.drop(lines).all() & ~whole.all()]
    return frame.drop(lines).astype(dict.fromkeys(restored, np.int64))


def _summary_labels(frame: pd.DataFrame) -> dict[int, str]:
    """The positions of the rows that have a label such as "Total", and that label."""
    labels: dict[int, str] = {}
    for _, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        words = [word for word in column.unique() if _SUMMARY.fullmatch(str(word))]
        labels |= {int(k): column.iloc[k] for k in np.flatnonzero(column.isin(words))}
    return labels


def _sums_up(row: Array, others: Array, labelled: bool) -> bool:
    """Tell whether at least half of a row's numbers are sums or, if it is labelled so, averages."""
    filled = np.isfinite(row) & np.isfinite(others).any(axis=0)
    row, others = row[filled], np.where(np.isfinite(others), others, np.nan)[:, filled]
    if len(others) < 2 or not len(row):
        return False
    matches = np.isclose(row, np.nansum(others, axis=0), rtol=1e-3, atol=0)
    if not labelled:
        # One cell that dwarfs the rest, or terms that cancel, can equal a sum by chance.
        matches &= np.abs(row) > 1.5 * np.nanmax(np.abs(others), axis=0)
        cells = np.count_nonzero(np.nan_to_num(others[:, matches]))
        return bool(cells >= _ENOUGH_CELLS and 2 * matches.sum() >= len(row))
    for average in (np.nanmean(others, axis=0), np.nanmedian(others, axis=0)):
        matches |= np.isclose(row, average, rtol=1e-3)
        matches |= (row == np.round(average, 1)) | (row == np.round(average, 2))
    return bool(2 * matches.sum() >= len(row))
