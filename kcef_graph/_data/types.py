"""The forms in which users may give tables, graphs and column kinds."""

import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, Protocol, TypeAlias

import networkx as nx
import pandas as pd
from numpy.typing import ArrayLike

from kcef_graph._data.kinds import Declared


class ForeignFrame(Protocol):
    """A Polars, Arrow or Dask frame."""

    @property
    def columns(self) -> object: ...


# A mapping's key type is invariant, so `Hashable` in place of `Any` would refuse a dict of strings.
Table: TypeAlias = pd.DataFrame | ForeignFrame | Mapping[Any, object] | ArrayLike | os.PathLike[str]
Kinds: TypeAlias = Mapping[Any, Declared] | None
Graph: TypeAlias = (
    nx.DiGraph | Iterable[tuple[Hashable, Hashable]] | pd.DataFrame | str | os.PathLike[str]
)
PerRow: TypeAlias = Hashable | ArrayLike | None
"""A column's name, or one value for each row."""
Companions: TypeAlias = Mapping[Any, object] | Literal[False] | None
"""A mapping from columns to the names of those that go with them."""
Codes: TypeAlias = Hashable | Iterable[Hashable] | Mapping[Any, object] | None
"""A value or a list of values for every column, or a mapping from columns to their own."""
