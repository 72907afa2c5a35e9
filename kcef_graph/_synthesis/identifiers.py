"""Fresh identifiers, in the style of a column's own."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kcef_graph._data import cells, dtypes, screening


@dataclass(frozen=True)
class Identifiers:
    """Numbers from `first`; as text after a `prefix`, if there is one, padded to `digits`."""

    first: int
    dtype: str
    prefix: str | None = None
    digits: int = 0

    @classmethod
    def like(cls, name: Hashable, series: pd.Series) -> "Identifiers":
        """Row numbers start again, and other identifiers go on from the highest."""
        known, dtype = series.dropna(), dtypes.dtype_name(series.dtype)
        if series.dtype.kind in "iuf":
            running = screening.number_reason(name, cells.numbers(series, name))
            first = known.iloc[0] if running == screening.ROW_NUMBER else int(known.max()) + 1
            return cls(int(first), dtype if series.dtype.kind != "f" else "int64")
        dtype = dtype if dtype.startswith(("str", "large_str")) else "object"
        parts = known.astype(str).str.extract(r"^(\D*)(\d{1,17})$")
        prefix = parts[0].iloc[0] if parts[0].nunique(dropna=False) == 1 else None
        prefix = prefix if isinstance(prefix, str) else f"{name}-"
        taken = parts.loc[parts[0] == prefix, 1]
        digits = int(taken.str.len().min()) if len(taken) else 0
        return cls(max(map(int, taken), default=0) + 1, dtype, prefix, digits)

    def __call__(self, count: int) -> pd.Series:
        if self.prefix is not None:
            numbers = range(self.first, self.first + count)
            return pd.Series(
                [f"{self.prefix}{k:0{self.digits}}" for k in numbers], dtype=self.dtype
            )
        fits = self.first + count <= np.iinfo(dtypes.storage(self.dtype)).max
        # Past the largest integer type, numbers can only start again.
        first = self.first if fits or self.first + count < 2**63 else 1
        return pd.Series(range(first, first + count), dtype=self.dtype if fits else "int64")
