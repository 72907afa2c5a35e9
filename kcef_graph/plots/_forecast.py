"""A fan chart of a forecast's paths."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from kcef_graph._common import drawing
from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.frames import as_frame
from kcef_graph._data.names import locate, suggest
from kcef_graph._data.observation import exact_codes
from kcef_graph._data.schema import Column
from kcef_graph._data.types import Table
from kcef_graph._series.sheet import column_of
from kcef_graph._series.timeline import time_column

_BANDS = ((0.9, 0.18), (0.5, 0.35))
"""The share of the paths in each band, and its opacity."""
_PAST_A_STEP = 5
_LEAST_PAST = 40
"""The history is cut to so many rows for each step of the forecast, but not to fewer than this."""


def _of_group(paths: pd.DataFrame, group: Hashable) -> tuple[pd.DataFrame, Hashable]:
    if paths.index.nlevels == 2:
        return paths, None
    labels = paths.index.unique(0)
    if group is not None and group not in labels:
        raise DataError(f"The paths have no group {group!r}. {suggest(group, labels, 'groups')}")
    group = labels[0] if group is None else group
    return paths.xs(group, level=0), group


def _numbers(paths: pd.DataFrame, column: Hashable) -> pd.Series:
    if column is None:
        numeric = [name for name, own in paths.items() if cells.has_numbers(own)]
        column = numeric[-1] if numeric else paths.columns[-1]
    if not locate([column], paths.columns):
        raise DataError(f"The paths have no column {column!r}. {suggest(column, paths.columns)}")
    series = column_of(paths, column, "column")
    if not cells.has_numbers(series):
        raise DataError(
            f"A fan chart needs numbers, and column {column!r} has none. Name another, or plot "
            "the share of the paths that have each label."
        )
    return series.astype(float)


def _places(time: Column, times: pd.Series) -> Array:
    if time.clock is None:
        return cells.numbers(times, time.name)
    stamps = time.clock.times(time.clock.encode(times, time.name))
    return np.asarray(stamps.tz_localize(None))


def forecast(
    paths: pd.DataFrame,
    history: Table | None = None,
    *,
    column: Hashable = None,
    group: Hashable = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the median of a forecast's paths with their 50% and 90% bands, after the rows so far.

    Args:
        paths: The result of `Model.forecast`.
        history: The rows to draw as a line. Any that lie within the forecast show how it did.
        column: The column to draw; by default the last that holds numbers.
        group: The group to draw; by default the first.
        ax: The axes to draw on; new ones by default.

    Returns:
        The axes.

    Raises:
        DataError: `paths` is no forecast, or lacks the column or the group.

    >>> series = table[["y"]].assign(day=range(300))
    >>> paths = kg.fit(series, "y[-1] -> y", time="day").forecast(series, 10, rng=0)
    >>> kg.plots.forecast(paths, series).get_xlabel()
    'day'
    """
    names = list(getattr(getattr(paths, "index", None), "names", ()))
    if not isinstance(paths, pd.DataFrame) or names[-2:-1] != ["draw"]:
        raise DataError("plots.forecast draws the table that model.forecast returns.")
    paths, group = _of_group(paths, group)
    values = _numbers(paths, column)
    by_time = values.groupby(level=-1, sort=False)
    median = by_time.median()
    times = [median.index.to_series()]
    if history is not None:
        rows = as_frame(history)
        rows = rows if group is None else rows[column_of(rows, names[0], "groups") == group]
        times.append(column_of(rows, names[-1], "time"))
    time = time_column(names[-1], pd.concat(times, ignore_index=True))
    future = _places(time, times[0])
    axes = drawing.prepared(ax)
    (line,) = axes.plot(future, median, color=drawing.MODEL, marker="." if len(future) < 3 else "")
    entries: list[tuple[Artist, str]] = [(line, "median")]
    for share, alpha in _BANDS:
        ends = (by_time.quantile(0.5 + side * share / 2) for side in (-1, 1))
        look: dict[str, Any] = {"color": drawing.MODEL, "alpha": alpha, "linewidth": 0}
        entries.append((axes.fill_between(future, *ends, **look), f"{share:.0%} of paths"))
    if history is not None:
        own = Column(values.name, time.kind, "float64")
        seen = exact_codes(own.notes(column_of(rows, values.name, "column")))
        past = pd.Series(seen, _places(time, times[1])).sort_index().loc[: future[-1]]
        past = past.iloc[-max(_LEAST_PAST, (_PAST_A_STEP + 1) * len(future)) :]
        (line,) = axes.plot(past.index, past, color=drawing.DATA, marker=".", linewidth=1)
        entries.insert(0, (line, "observed"))
    if time.clock is not None:
        axes.xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    drawing.legend(axes, entries)
    axes.set_xlabel(drawing.label(names[-1]))
    whose = "" if group is None else f" ({names[0]} {group})"
    axes.set_ylabel(drawing.label(f"{values.name}{whose}", 48))
    return axes
