"""Fresh identifiers, in the style of a column's own."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kcef_graph._data import cells, dtypes, screening, vocabulary


def _beyond(number: int) -> int:
    """The next power of ten, since the next number would give the highest real one away."""
    return int(10 ** len(str(max(number, 0))))


@dataclass(frozen=True)
class Identifiers:
    """Numbers from `first`; as text after a `prefix`, if there is one, padded to `digits`."""

    first: int
    dtype: str
    prefix: str | None = None
    digits: int = 0

    @classmethod
    def like(cls, name: Hashable, series: pd.Series) -> "Identifiers":
        """Row numbers start again, and other identifiers start above all real ones."""
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series.astype(object).infer_objects()
        known = series.dropna()
        dtype = dtypes.dtype_name(series.dtype)
        if series.dtype.kind in "iuf":
            reason = screening.number_reason(name, cells.numbers(series, name))
            names_subjects = not vocabulary.SUBJECTS.isdisjoint(vocabulary.words(name))
            restarts = reason == screening.ROW_NUMBER and not names_subjects
            first = int(known.iloc[0]) if restarts else _beyond(int(known.max()))
            return cls(first, dtype if series.dtype.kind != "f" else "int64")
        dtype = dtype if dtype.startswith(("str", "large_str", "utf8")) else "object"
        # A longer prefix could be a part of someone's name or address.
        parts = known.astype(str).str.extract(r"^(\D{0,12})([0-9]{1,30})$")
        prefix = parts[0].iloc[0] if parts[0].nunique(dropna=False) == 1 else None
        prefix = prefix if isinstance(prefix, str) else f"{name}-"
        taken = parts.loc[parts[0] == prefix, 1]
        if taken.empty:
            return cls(1, dtype, prefix)
        return cls(_beyond(max(map(int, taken))), dtype, prefix, int(taken.str.len().min()))

    def __call__(self, count: int) -> pd.Series:
        if self.prefix is not None:
            numbers = range(self.first, self.first + count)
            texts = [f"{self.prefix}{k:0{self.digits}}" for k in numbers]
            return pd.Series(texts, dtype=self.dtype)
        fits = self.first + count <= np.iinfo(dtypes.storage(self.dtype)).max
        # Past the largest integer type, numbers can only start again.
        first = self.first if fits or self.first + count < 2**63 else 1
        return pd.Series(range(first, first + count), dtype=self.dtype if fits else "int64")
