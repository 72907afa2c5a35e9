"""A node's distribution along one of its parents."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kcef_graph._common import drawing as style
from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._data.names import listing, locate, suggest
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.types import Table
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.numbered import reading_numbers
from kcef_graph._laws.point_mass import PointMass
from kcef_graph._model.model import Model
from kcef_graph._model.node import Node, factor_of
from kcef_graph.plots import _panels as panels
from kcef_graph.plots._band import add_band, counterparts
from kcef_graph.plots._profile import Profile, most_informative, neighbour_weights
from kcef_graph.plots._scale import Scale, codes, thinned

_AVERAGED_ROWS = 1000


def conditional(
    node: Node,
    parent: Hashable = None,
    data: Table | None = None,
    *,
    at: Mapping[Any, object] | None = None,
    column: Hashable = None,
    replicates: Iterable[Model | Node] | None = None,
    ax: Axes | None = None,
    rng: Seed = 0,
) -> Axes:
    """Draw a node's distribution along one parent, with the data on top.

    A numeric node is shown by the smallest regions that hold 50%, 80% and 95% of its probability,
    one with few values by their probabilities, a formula by a line, and a root by its density.

    Args:
        node: A fitted node, such as `model["response"]`.
        parent: The parent on the horizontal axis. By default it is the one that tells most about
            the node in `data`, or else the first that is not in `at`.
        data: A table with the node and its parents. Incomplete rows are left out.
        at: Values at which to hold other parents. The rest are averaged over the rows of `data`
            that lie near each point of the axis, which makes the picture comparable with the data.
        column: Which column of a vector-valued node to show; the first by default.
        replicates: Models from `model.bootstrap`, best 20 or more. They add a pointwise 95% band
            for the median, for the levels' probabilities, or for a root's density.
        ax: The axes to draw on.
        rng: A seed or a NumPy generator, for jitter and the choice of rows.

    Returns:
        The axes.

    Raises:
        DataError: A name is unknown, or a parent has neither a value in `at` nor `data`.

    >>> kg.plots.conditional(model["y"], "x", table).get_xlabel()
    'x'
    """
    if not isinstance(node, Node):
        raise TypeError(f"Give one node, as in model['y'], not a {type(node).__name__}.")
    factor, rng = factor_of(node), np.random.default_rng(rng)
    factor = reading_numbers(factor)
    others, held = counterparts(factor, replicates), _held(factor, at)
    own = 0 if column is None else _position(factor, column, factor.columns, "column")
    response = _response(factor, own)
    rows = _complete_rows(factor, response, held, data)
    if factor.parents:
        along = _choose_parent(factor, parent, held, rows)
        values = np.r_[factor.ranges[:, along], rows[:, along]]
        x = Scale.of(factor.predictors.columns[along], values)
        design = _design(factor, x, along, held, rows[:, :-1], rng)
    elif parent is None:
        design = np.empty((1, 0)), np.ones((1, 1))
    else:
        raise DataError(f"Node {factor.name!r} has no parents. Leave out {parent!r}.")
    profile = Profile.of(factor, own, *design, rng)
    y, ax = _response_scale(response, rows[:, -1], profile), style.prepared(ax)
    if not factor.parents:
        entries = panels.marginal(ax, profile, y, rows[:, -1])
    elif y.levels:
        entries = panels.shares(ax, profile, x, y, rows[:, [along, -1]])
    elif factor.is_formula and not response.levels:
        averaged = np.isnan(held).sum() > 1
        entries = panels.formula(ax, profile, x, y, rows[:, [along, -1]], averaged, rng)
    else:
        entries = panels.regions(ax, profile, x, y, rows[:, [along, -1]], rng)
    if others and not factor.is_formula:
        profiles = [profile, *(Profile.of(other, own, *design, rng) for other in others)]
        entries += add_band(ax, profiles, x if factor.parents else None, y)
    style.legend(ax, entries)
    return ax


def _position(factor: Factor, name: Hashable, names: tuple[Hashable, ...], noun: str) -> int:
    found = locate([name], names).get(name)
    if found is None:
        hint = suggest(name, names, f"{noun}s") if names else "It is a root."
        raise DataError(f"Node {factor.name!r} has no {noun} {name!r}. {hint}")
    return found


def _response(factor: Factor, own: int) -> Column:
    """The column to show. A number that an intervention has set is an atom."""
    column = factor.response.columns[own]
    if isinstance(factor.law, PointMass) and not (column.levels or factor.columns[1:]):
        return replace(column, kind=Continuous(atoms=(factor.law.value[0],)))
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
    elif len(free):
        along = int(free[most_informative(rows[:, free], rows[:, -1]) if len(rows) else 0])
    else:
        along = 0
    if along not in free:
        raise DataError(f"Parent {factor.parents[along]!r} is on the axis. Remove it from at=.")
    return along


def _design(
    factor: Factor, x: Scale, along: int, held: Array, rows: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The parent rows at which to evaluate the factor, and their weights at each grid value."""
    grid = x.grid(panels.GRID)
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


def _response_scale(response: Column, values: Array, profile: Profile) -> Scale:
    if len(values) or isinstance(response.kind, Categorical):
        return Scale.of(response, np.r_[values, getattr(response.kind, "atoms", ())], margin=0.15)
    return Scale.of(response, profile.extent(), margin=0.02)
