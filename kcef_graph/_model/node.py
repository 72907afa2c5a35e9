"""A node: its columns, its parents and its law."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame
from kcef_graph._data.limits import MAX_COLUMNS
from kcef_graph._data.names import listing, locate
from kcef_graph._data.schema import UNSEEN, Column
from kcef_graph._data.types import Table
from kcef_graph._laws.factor import Factor, warn_outside
from kcef_graph._laws.inputs import exposed
from kcef_graph._model.display import node_html
from kcef_graph._model.distribution import Distribution
from kcef_graph._stating.forms import FactorHolder, held_by


class Node(FactorHolder):
    """One conditional distribution, as from `model[name]` or `kg.fit_conditional`.

    >>> node = model["y"]
    >>> node.name, node.columns, node.parents
    ('y', ('y',), ('x',))
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and factor_of(other) is self._factor

    def __hash__(self) -> int:
        return hash(self._factor)

    @property
    def name(self) -> Hashable:
        """The node's name in its graph."""
        return self._factor.name

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The columns that the node models: one, unless it is vector-valued."""
        return self._factor.response.names

    @property
    def parents(self) -> tuple[Hashable, ...]:
        """The parent columns, in the order in which `given` reads an array."""
        return self._factor.predictors.names

    @property
    def ranges(self) -> dict[Hashable, tuple[Any, Any]]:
        """The ends of each numeric parent's training range, rounded outward. Bound priors by them.

        A stated node has none.

        >>> lower, upper = model["y"].ranges["x"]
        >>> bool(table["x"].between(lower, upper).all())
        True
        """
        factor = self._factor.interpolating
        pairs = zip(factor.predictors.columns, factor.limits.T, strict=True)
        return {
            column.name: tuple(column.decode(ends).tolist())
            for column, ends in pairs
            if not (column.levels or np.isnan(ends).any())
        }

    def given(self, parents: Table | None = None) -> Distribution:
        """The node's distribution at each row of `parents`.

        Returns a `kg.Distribution`. Raises `DataError` if a parent is absent or missing. A parent
        whose levels are numbers may take a value between them.

        Args:
            parents: A table with the parent columns, in which scalars broadcast, or an array of
                them in the order of `self.parents`. A root needs nothing. A table may also have the
                node's exposure, which is 1 otherwise.

        >>> model["y"].given({"x": [-1, 1]})
        <Distribution of y at 2 parent rows>
        """
        factor = exposed(self._factor, _names(parents)).interpolating
        codes = _encode_parents(factor, parents)
        for column, values in zip(factor.predictors.columns, codes.T, strict=True):
            require_present(column, values)
            _require_level(column, values)
        if len(factor.parents) > len(self.parents) and (codes[:, -1] < 0).any():
            raise DataError(f"The exposure ({factor.parents[-1]!r}) may not be negative.")
        warn_outside(factor.predictors, factor.limits, codes)
        parts = parents.values() if isinstance(parents, Mapping) else [parents]
        indexes = (p.index for p in parts if isinstance(p, pd.Series | pd.DataFrame))
        return Distribution(factor, codes, next(indexes, None))

    def __repr__(self) -> str:
        return f"<Node {self._factor.describe()}>"

    def _repr_html_(self) -> str:
        return node_html(*held_by(self))


def factor_of(node: Node) -> Factor:
    """What a node holds, for the rest of the package."""
    return held_by(node).factor


def _names(parents: Any) -> list[Hashable]:
    """Those of a table's columns, or of one row's cells. An array has none."""
    if isinstance(parents, pd.Series):
        return [parents.name, *parents.index[:MAX_COLUMNS]]
    if isinstance(parents, Mapping):
        return list(parents)
    return list(getattr(parents, "column_names", None) or getattr(parents, "columns", ()))


def _require_level(parent: Column, codes: Array) -> None:
    """Format 1 held numeric levels as labels, and would answer between them as for no level."""
    numeric = all(isinstance(level, int | float) for level in parent.levels)
    if parent.knots is None and numeric and len(parent.levels) > 2 and (codes == UNSEEN).any():
        raise DataError(
            f"Parent {parent.name!r} is none of {listing(parent.levels)} in row "
            f"{np.argmax(codes == UNSEEN)}. This model is from release 0.1.0, which took such "
            "numbers for labels. Use one of them, or fit it again with kg.fit to interpolate."
        )


def _encode_parents(factor: Factor, parents: Any) -> Array:
    count = len(factor.parents)
    if parents is None or (isinstance(parents, Mapping) and not parents):
        if count:
            raise DataError(f"Node {factor.name!r} needs its parents: {listing(factor.parents)}.")
        return np.empty((1, 0))
    if isinstance(parents, pd.Series) and len(locate(factor.parents, parents.index)) == count:
        parents = parents.to_dict() if parents.name not in factor.parents else parents
    if not (np.isscalar(parents) or isinstance(parents, np.ndarray | list | tuple)):
        return factor.predictors.encode(parents)
    if getattr(getattr(parents, "dtype", None), "names", None):
        return factor.predictors.encode(parents)
    array = np.asarray(parents, dtype=None if isinstance(parents, np.ndarray) else object)
    array = array.reshape(-1, 1) if array.ndim < 2 and count == 1 else np.atleast_2d(array)
    if array.ndim == 2 and array.shape[1] == count:
        codes = [c.encode(v) for c, v in zip(factor.predictors.columns, array.T, strict=True)]
        return np.array(codes).reshape(count, len(array)).T
    if array.ndim == 2 and all(isinstance(name, int) for name in factor.parents):
        return factor.predictors.encode(as_frame(array))
    raise DataError(
        f"Node {factor.name!r} has {count} parents ({listing(factor.parents)}), but the array has "
        f"shape {array.shape}. Pass one column per parent, or a table with their names."
    )


def require_present(parent: Column, codes: Array) -> None:
    if np.isnan(codes).any():
        raise DataError(
            f"Parent {parent.name!r} is missing in row {np.argmax(np.isnan(codes))}. "
            "Fill it, for example with model.impute, or drop the row."
        )
