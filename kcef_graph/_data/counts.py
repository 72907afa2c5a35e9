"""Tables of frequencies: cutting their rows into pieces, and telling them from surveys."""

from collections.abc import Hashable, Sequence
from math import prod

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.names import locate
from kcef_graph._data.support import FEW_VALUES

_PIECES = 20_000
"""Counts that sum to more are cut into about this many pieces, each of several rows."""
_EXPECTED_TWINS = 4.0
"""If chance would give this many pairs of equal rows, it gives none in under 2% of tables."""


def in_pieces(count: Array) -> tuple[Array, Array]:
    """For each piece, the row that it comes from and its whole share of that row's count."""
    size = max(count.sum() / _PIECES, 1.0)
    pieces = np.ceil(count / size).astype(np.intp)
    origin = np.repeat(np.arange(len(count)), pieces)
    place = np.arange(len(origin)) - (pieces.cumsum() - pieces)[origin]
    quotient, remainder = np.divmod(count, pieces)
    return origin, quotient[origin] + (place < remainder[origin])


def _codes(column: pd.Series) -> Array:
    try:
        return np.asarray(pd.factorize(column, use_na_sentinel=False)[0])
    except (TypeError, NotImplementedError):  # cells that are lists
        return np.arange(len(column))


def _chance_of_a_tie(column: pd.Series) -> float:
    """That two independent rows agree in this column."""
    sizes = np.bincount(_codes(column))
    rows = len(column)
    values = column.dropna().to_numpy(float) if column.dtype.kind in "iuf" else None
    if values is None or len(sizes) <= min(FEW_VALUES, rows / 2):
        return float(sizes @ sizes) / rows**2
    seen = float(sizes @ (sizes - 1)) / (rows * (rows - 1))
    whole = len(values) and np.isfinite(values).all() and not (values % 1).any()
    return max(seen, 1 / (float(np.ptp(values)) + 1)) if whole else seen


def _are_distinct(codes: list[Array]) -> bool:
    return bool(codes) and not pd.DataFrame(np.column_stack(codes)).duplicated().any()


def _recurs(column: pd.Series) -> bool:
    return bool(_codes(column).max() < len(column) / 2)


def _numbers_rows(column: pd.Series) -> bool:
    return column.dtype.kind in "iu" and len(column) > FEW_VALUES and (column.diff()[1:] == 1).all()


def _is_cross_table(frame: pd.DataFrame) -> bool:
    """Whether there is one row for each combination of the columns whose values recur."""
    codes = [_codes(column) for _, column in frame.items() if _recurs(column)]
    return prod(int(code.max()) + 1 for code in codes) == len(frame) and _are_distinct(codes)


def refuse_frequencies(
    frame: pd.DataFrame, names: Sequence[Hashable] | None, weight: Array
) -> None:
    """Refuse sampling weights on rows that chance would have repeated, and yet are all distinct.

    Such rows were tallied, and what they are worth depends on a total that ratios do not give.
    `names` are the modelled columns, or None for all but any row numbers.
    """
    kept = weight > 0
    if kept.sum() < 2 or np.ptp(weight[kept]) == 0:
        return
    if names is None:
        positions = [k for k, (_, column) in enumerate(frame.items()) if not _numbers_rows(column)]
    else:
        positions = list(locate(names, frame.columns).values())
    columns = [frame.iloc[kept, k] for k in positions]
    if not columns:
        return
    pairs = kept.sum() * (kept.sum() - 1) / 2
    is_coarse = pairs * prod(map(_chance_of_a_tie, columns)) > _EXPECTED_TWINS
    is_tallied = is_coarse and _are_distinct([_codes(column) for column in columns])
    if is_tallied or (all(map(_recurs, columns)) and _is_cross_table(frame)):
        raise DataError(
            "Each row is another combination of a few values, as in a table of frequencies, so "
            "weights= may be counts. If a row stands for that many independent ones, give their "
            "number with counts=. If it is one sampled row, keep weights= and add counts=False."
        )
