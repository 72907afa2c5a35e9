"""What a picture of one node along one parent is made from."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._data.names import listing, locate, suggest
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.types import Table
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.inputs import exposed
from kcef_graph._model.node import Node, factor_of
from kcef_graph.plots._panels import GRID
from kcef_graph.plots._profile import Profile, information, neighbour_weights
from kcef_graph.plots._scale import Scale, bulk, codes, thinned

_AVERAGED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class View:
    """One column of a node along the parent `x`, which a root lacks."""

    factor: Factor
    own: int
    x: Scale | None
    design: tuple[Array, Array]
    """The parent rows at which to evaluate the node, and their weights at each point of `x`."""
    data: Array
    """The observed codes of the parent, if any, and then of the column."""
    averaged: bool

    @classmethod
    def of(
        cls,
        node: Node,
        parent: Hashable,
        data: Table | None,
        at: Mapping[Any, object] | None,
        column: Hashable,
        rng: np.random.Generator,
    ) -> "View":
        if not isinstance(node, Node):
            raise TypeError(f"Give one node, as in model['y'], not a {type(node).__name__}.")
        names = [*(at or ()), *getattr(data, "columns", ())]
        factor = exposed(factor_of(node), names).interpolating
        held = _held(factor, at)
        own = 0 if column is None else _position(factor, column, factor.columns, "column")
        rows = _complete_rows(factor, _response(factor, own), held, data)
        if not factor.parents:
            if parent is not None:
                raise DataError(f"Node {factor.name!r} has no parents. Leave out {parent!r}.")
            return cls(factor, own, None, (np.empty((1, 0)), np.ones((1, 1))), rows, False)
        along = _choose_parent(factor, parent, held, rows)
        across = factor.predictors.columns[along]
        x = Scale.of(across, bulk(across, rows[:, along], factor.ranges[:, along]))
        design = _design(factor, x, along, held, rows[x.shows(rows[:, along]), :-1], rng)
        return cls(factor, own, x, design, rows[:, [along, -1]], bool(np.isnan(held).sum() > 1))

    @property
    def response(self) -> Column:
        return _response(self.factor, self.own)

    def profile(self, rng: np.random.Generator, replicate: Factor | None = None) -> Profile:
        return Profile.of(replicate or self.factor, self.own, *self.design, rng)

    def response_scale(self, profile: Profile) -> Scale:
        response, values = self.response, self.data[:, -1]
        if len(values) or isinstance(response.kind, Categorical):
            shown = np.r_[bulk(response, values), getattr(response.kind, "atoms", ())]
            return Scale.of(response, shown, margin=0.15)
        whole = Scale.of(response, profile.extent(), margin=0.02)
        if self.x is None or whole.coarse:
            return whole
        # The regions hold 95%, and one outlier in training can stretch the tails far beyond them.
        return Scale.of(response, np.r_[profile.extent(0.02), whole.atoms], margin=0.1)


def _position(factor: Factor, name: Hashable, names: tuple[Hashable, ...], noun: str) -> int:
    found = locate([name], names).get(name, locate([name], map(str, names)).get(name))
    if found is None:
        hint = suggest(name, names, f"{noun}s") if names else "It is a root."
        raise DataError(f"Node {factor.name!r} has no {noun} {name!r}. {hint}")
    return found


def _response(factor: Factor, own: int) -> Column:
    """The column to show. A number that an intervention has set is an atom."""
    column = factor.response.columns[own]
    if (setting := factor.law.setting) is not None and not (column.levels or factor.columns[1:]):
        return replace(column, kind=Continuous(atoms=(setting[0],)))
    return column


def _held(factor: Factor, at: Mapping[Any, object] | None) -> Array:
    """The code at which each parent is held, or NaN."""
    held = np.full(len(factor.parents), np.nan)
    for name, value in (at or {}).items():
        position = _position(factor, name, factor.parents, "parent")
        found = factor.predictors.columns[position].encode(value, strict=True)
        if len(found) != 1 or np.isnan(found[0]):
            raise DataError(f"at= needs one value for {name!r}, not {value!r}.")
        held[position] = found[0]
    return held


def _complete_rows(factor: Factor, response: Column, held: Array, data: Table | None) -> Array:
    """The codes of the parents and, last, the response."""
    if data is None:
        return np.empty((0, len(held) + 1))
    columns, free = (*factor.predictors.columns, response), np.r_[np.isnan(held), True]
    found = codes(Schema(tuple(columns[k] for k in np.flatnonzero(free))), data)
    found = found[~np.isnan(found).any(axis=1)]
    if not len(found):
        raise DataError(
            f"No row of the table has {response.name!r} and all of its parents. "
            "Fill the missing cells, or hold the incomplete parents with at=."
        )
    rows = np.tile(np.r_[held, np.nan], (len(found), 1))
    rows[:, free] = found
    return rows


def _choose_parent(factor: Factor, parent: Hashable, held: Array, rows: Array) -> int:
    free = np.flatnonzero(np.isnan(held))
    if parent is not None:
        along = _position(factor, parent, factor.parents, "parent")
    elif len(free) and len(rows):
        along = max(free.tolist(), key=lambda k: information(rows[:, [k, -1]])[0, 1])
    else:
        along = int(free[0]) if len(free) else 0
    if along not in free:
        raise DataError(f"Parent {factor.parents[along]!r} is on the axis. Remove it from at=.")
    return along


def _design(
    factor: Factor, x: Scale, along: int, held: Array, rows: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The parent rows at which to evaluate the factor, and their weights at each grid value."""
    grid = x.grid(GRID)
    others = [name for k, name in enumerate(factor.parents) if k != along and np.isnan(held[k])]
    if others and not len(rows):
        raise DataError(
            f"Node {factor.name!r} also depends on {listing(others)}. "
            "Give values for those in at=, or a table to average over in data=."
        )
    if others:
        rows = thinned(rows, rng, _AVERAGED_ROWS).copy()
        rows[:, along] = x.filled_in(rows[:, along], rng)
        return rows, neighbour_weights(x, grid, rows[:, along])
    rows = np.tile(held, (len(grid), 1))
    rows[:, along] = grid
    # A vector-valued node is drawn from samples, too few at any one grid value.
    return rows, neighbour_weights(x, grid, grid) if factor.columns[1:] else np.eye(len(grid))
