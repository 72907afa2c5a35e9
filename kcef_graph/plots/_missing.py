"""Which cells of a table are blank, in which patterns, and what goes with a blank."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy import stats

from kcef_graph._common import drawing as style
from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.files.reading import Reading
from kcef_graph._data.frames import as_frame
from kcef_graph._data.names import locate, one_or_many, suggest
from kcef_graph._data.roles import Roles
from kcef_graph._data.screening import is_numeric_text
from kcef_graph._data.types import Codes, Table

_MOST_COLUMNS, _MOST_PATTERNS, _MOST_COMPARED, _STRIPS = 30, 10, 10, 400
_FEW_ROWS, _MOST_LABELS, _CHANCE = 5, 20, 0.05
_LABELS = "#7a5195"
_BLANKS = LinearSegmentedColormap.from_list("blanks", ["#e4e9ee", style.INK])
_SHIFTS = LinearSegmentedColormap.from_list("shifts", [style.MODEL, "white", style.DATA])
_SHARES = LinearSegmentedColormap.from_list("shares", ["white", _LABELS])


class _Variable(NamedTuple):
    """`values` are numbers or codes of labels, and NaN where the cell is blank."""

    name: Hashable
    values: Array
    ordered: bool

    @classmethod
    def of(cls, name: Hashable, series: pd.Series) -> "_Variable":
        if cells.has_numbers(series):
            return cls(name, series.to_numpy(dtype=float, na_value=np.nan), True)
        if series.dtype.kind in "mM" or getattr(series.dtype, "ordered", False):
            return cls(name, series.rank().to_numpy(dtype=float, na_value=np.nan), True)
        rows, labels = cells.distinct(series, name)
        if labels and is_numeric_text(labels, np.bincount(rows[rows >= 0])):
            return cls(name, np.array([*map(cells.number, labels), None], dtype=float)[rows], True)
        return cls(name, np.where(rows < 0, np.nan, rows), False)

    def contrast(self, marked: Array) -> tuple[float, float]:
        """How the marked rows differ from the others, with a p-value; NaN if either are too few."""
        seen = ~np.isnan(self.values)
        values, marked = self.values[seen], marked[seen]
        if min(marked.sum(), (~marked).sum()) < _FEW_ROWS:
            return np.nan, np.nan
        if values.min() == values.max():
            return 0.0, 1.0
        if self.ordered:
            test = stats.mannwhitneyu(values[marked], values[~marked], method="asymptotic")
            return 2 * test.statistic / marked.sum() / (~marked).sum() - 1, test.pvalue
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        rank = np.argsort(np.argsort(-counts, kind="stable")).clip(max=_MOST_LABELS)
        table = stats.contingency.crosstab(marked, rank[codes]).count
        shares = table / table.sum(axis=1, keepdims=True)
        return np.abs(shares[0] - shares[1]).sum() / 2, stats.chi2_contingency(table).pvalue


def missing(
    data: Table,
    *,
    columns: Sequence[Hashable] | None = None,
    na_values: Codes = None,
    encoding: str | None = None,
    axes: Sequence[Axes] | None = None,
) -> Array:
    """Draw a table's blank cells, its commonest patterns of them, and what goes with a blank.

    The third panel compares each column in the rows where another is blank with the same column
    in the other rows. A difference rules out that cells are missing completely at random.

    Args:
        data: A table in any form that `kg.fit` takes. No model is needed.
        columns: The columns to show, at most 30. By default, the 30 with the most blanks.
        na_values: Codes that mean missing, as in `kg.fit`.
        encoding: That of a text file, as in `kg.fit`.
        axes: Three axes to draw on, best placed one above another.

    Returns:
        An array of the three axes.

    Raises:
        DataError: The table is empty, a column is unknown, or there are too many columns.

    >>> kg.plots.missing(table.assign(y=table["y"].where(table["x"] < 0))).shape
    (3,)
    """
    frame = Roles(na_values=na_values).blanked(as_frame(data, Reading(encoding)))
    variables = _variables(frame, columns)
    blank = np.isnan([variable.values for variable in variables]).T
    shown = np.sort(np.argsort(-blank.sum(axis=0), kind="stable")[:_MOST_COLUMNS])
    total, variables, blank = len(variables), [variables[k] for k in shown], blank[:, shown]
    if axes is None:
        axes = style.new_axes((max(6.4, 2.5 + 0.36 * len(shown)), 9), 3)[:, 0]
    if np.shape(panels := np.array(axes, dtype=object)) != (3,):
        raise DataError("axes= needs three axes, as from plt.subplots(3).")
    _cells(panels[0], blank, total)
    _patterns(panels[1], blank)
    _contrasts(panels[2], variables, blank)
    for ax in panels:
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0, labelsize="small")
        ax.set_xticks([])
        ax.vlines(np.arange(len(shown)) + 0.5, *ax.get_ylim(), color="white", linewidth=1.5)
        ax.set_xlim(-0.5, len(shown) - 0.5)
    names = [
        style.label(variable.name, 20) + f" ({_percent(share)})" * bool(share)
        for variable, share in zip(variables, blank.mean(axis=0), strict=True)
    ]
    panels[2].set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    return panels


def _variables(frame: pd.DataFrame, columns: Sequence[Hashable] | None) -> list[_Variable]:
    places = dict(zip(frame.columns, range(frame.shape[1]), strict=True))
    if columns is not None:
        columns = one_or_many(columns)
        places = locate(columns, frame.columns)
        for name in columns:
            if name not in places:
                raise DataError(f"The table has no column {name!r}. {suggest(name, frame.columns)}")
        if len(places) > _MOST_COLUMNS:
            raise DataError(f"The plot shows at most {_MOST_COLUMNS} columns. Name fewer.")
    if not (places and len(frame)):
        raise DataError("The table has no cells to show. Give it rows and columns.")
    return [_Variable.of(name, frame.iloc[:, place]) for name, place in places.items()]


def _percent(share: float) -> str:
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _title(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize="medium")


def _cells(ax: Axes, blank: Array, columns: int) -> None:
    """A strip of several rows is as dark as the root of their share of blanks, so that few show."""
    strips = np.array(
        [part.mean(axis=0) for part in np.array_split(blank, min(len(blank), _STRIPS))]
    )
    extent = (-0.5, blank.shape[1] - 0.5, len(blank), 0)
    ax.imshow(
        strips**0.5, _BLANKS, vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="none"
    )
    ax.set_ylabel("row")
    some = f", in the {blank.shape[1]} of {columns} columns that have most"
    _title(ax, f"{blank.sum():,} blank cells (dark)" + some * (columns > blank.shape[1]))


def _patterns(ax: Axes, blank: Array) -> None:
    keys = blank @ 2 ** np.arange(blank.shape[1])
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
    ax.imshow(blank[first[top]], _BLANKS, vmin=0, vmax=1, aspect="auto", interpolation="none")
    ax.hlines(np.arange(len(top)) + 0.5, -0.5, blank.shape[1] - 0.5, color="white", linewidth=1.5)
    ax.set_yticks(range(len(top)), [f"{n:,} ({_percent(n / len(blank))})" for n in counts[top]])
    ax.set_ylabel("rows")
    more = len(counts) > len(top)
    _title(ax, f"The commonest {len(top)} of {len(counts):,} patterns" if more else "Patterns")


def _contrasts(ax: Axes, variables: list[_Variable], blank: Array) -> None:
    counts = blank.sum(axis=0)
    enough = np.flatnonzero(np.minimum(counts, len(blank) - counts) >= _FEW_ROWS)
    if not len(enough):
        _title(ax, f"No column has {_FEW_ROWS} blank and {_FEW_ROWS} filled cells to compare")
        ax.set_yticks([])
        return
    top = np.sort(enough[np.argsort(-counts[enough], kind="stable")[:_MOST_COMPARED]])
    sizes, pvalues = np.array([[v.contrast(blank[:, k]) for k in top] for v in variables]).T
    real = pvalues * np.isfinite(pvalues).sum() < _CHANCE
    picture = np.where(np.isnan(sizes)[..., None], _BLANKS(0.0), _SHARES(0.0))
    for row, k in np.argwhere(np.isfinite(sizes)):
        size, ordered = sizes[row, k] / (1 if real[row, k] else 3), variables[k].ordered
        picture[row, k] = _SHIFTS(0.5 + size / 2) if ordered else _SHARES(size)
        text = (f"{size:+.2f}" if ordered else f"{size:.2f}").replace("0.", ".")
        ink = "white" if abs(size) > 0.7 else style.INK
        if real[row, k]:
            ax.text(k, row, text, ha="center", va="center", fontsize="x-small", color=ink)
    ax.imshow(picture, aspect="auto", interpolation="none")
    ax.set_yticks(range(len(top)), [style.label(variables[k].name, 20) for k in top])
    ax.set_ylabel("where this is blank")
    _title(ax, "Higher (+), lower (\N{MINUS SIGN}) or other labels (purple) where one is blank")
    ax.set_xlabel("no figure: within chance; grey: too few rows to tell", fontsize="small")
