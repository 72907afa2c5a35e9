"""Writing a table whose gaps were filled, with every other cell as the file had it."""

import warnings

import numpy as np
import pandas as pd

from kcef_graph._data.cells import has_numbers
from kcef_graph._data.files.tables import Sheet
from kcef_graph._data.names import locate
from kcef_graph._data.schema import Schema
from kcef_graph._model.model import Model, columns_in


def filled_cells(model: Model, table: pd.DataFrame) -> int:
    """How many of the model's cells in the table are blanks or ranges."""
    schema = columns_in(model)
    present = Schema(tuple(schema[name] for name in locate(schema.names, table.columns)))
    with warnings.catch_warnings(action="ignore"):  # which the imputation has given
        return int(np.isnan(present.read(table)[0]).sum())


def as_written(sheet: Sheet, filled: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The values to write, and the text of each cell that is to be copied from the file."""
    values = filled.copy()
    for name, column in filled.items():
        is_whole = column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53)).all()
        # Gaps made floats of these whole numbers.
        if is_whole and sheet.values[name].hasnans:
            values[name] = column.astype("int64")
    if sheet.text is None:
        return values, None
    copied = {
        name: _copied(text.astype(object), sheet.values[name], filled[name])
        for name, text in sheet.text.items()
    }
    return values, pd.DataFrame(copied)


def _copied(text: pd.Series, before: pd.Series, after: pd.Series) -> pd.Series:
    """Missing where the value is to be written in place of the text."""
    same = before.to_numpy(object, na_value=None) == after.to_numpy(object, na_value=None)
    if has_numbers(after) and not has_numbers(before):  # its ranges were drawn
        same = (pd.to_numeric(text, errors="coerce") == after).to_numpy(bool, na_value=False)
    if has_numbers(before) and before.dtype.kind != "b":
        # The result has decimal points, among which 1.200 would no longer mean 1200.
        plain = pd.to_numeric(text, errors="coerce")
        misread = plain.notna() & before.notna() & ~np.isclose(plain, before)
        # A new 7.5 may not stand among cells such as 2,5 or $3.
        mixed = not same.all() and (plain.isna() & before.notna()).any()
        if misread.any() or mixed:
            same[:] = False
    return text.where(same)
