"""Survival curves, over the nonparametric estimate from the data."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from kcef_graph._common import drawing as style
from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import single_threaded
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.names import locate, suggest
from kcef_graph._data.observation import ENTRY, LOWER, UPPER
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Column
from kcef_graph._data.types import Table
from kcef_graph._laws.network import Network
from kcef_graph._laws.protocol import Batch
from kcef_graph._model.model import Model, frame_for, network_of, roles_of
from kcef_graph._numerics.product_limit import Steps, product_limit
from kcef_graph._queries import tables
from kcef_graph._queries.marginal import marginal
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph.plots._scale import Scale, thinned

_POINTS = 120
_AVERAGED_ROWS = 1000
_DRAWS = 4000
_LEAST_ENTERING = 0.05
_SHOWN_RANKS = np.array([1 / 6, 1 / 2, 5 / 6])
"""Without data, a number is held at the middle of each third."""


class _Curve(NamedTuple):
    label: str
    surviving: Array
    steps: Steps | None = None
    last: float = np.inf
    """The last point to which any row was followed."""


def _surviving(batch: Batch, grid: Array) -> Array:
    """Of shape (rows, points)."""
    rows = np.arange(batch.size).repeat(len(grid))
    return batch.sf(np.tile(grid, batch.size), rows).reshape(batch.size, -1)


def _shown(column: Column, code: float) -> str:
    return str(column.levels[int(code)]) if column.levels else column.show(code)


def _marginal(network: Network, name: Hashable, known: Array, rng: np.random.Generator) -> Batch:
    law = single_threaded(marginal, network, name, Evidence.of(known[None]), _DRAWS, rng, False)
    return law.batch(np.zeros((1, 1)))


def _from_model(
    network: Network, name: Hashable, by: Hashable, grid: Array, rng: np.random.Generator
) -> Iterator[_Curve]:
    if by is None:
        yield _Curve("model", _surviving(_marginal(network, name, network.fixed, rng), grid)[0])
        return
    position = network.schema.index(by)
    column = network.schema.columns[position]
    codes = np.arange(len(column.levels), dtype=float)
    if not column.levels:
        law = _marginal(network, by, network.fixed, rng)
        codes = np.unique(law.quantile(_SHOWN_RANKS, np.zeros(len(_SHOWN_RANKS), np.intp)))
    _check_count(by, len(codes))
    for code in codes:
        known = np.where(np.arange(len(network.fixed)) == position, code, network.fixed)
        batch = _marginal(network, name, known, rng)
        yield _Curve(f"{by} = {_shown(column, code)}", _surviving(batch, grid)[0])


def _check_count(by: Hashable, count: int) -> None:
    if count > len(style.PALETTE):
        raise DataError(
            f"by= names {by!r}, which has {count:,} levels. Merge them into at most "
            f"{len(style.PALETTE)}."
        )


def _subgroups(frame: pd.DataFrame, by: Hashable) -> Iterator[tuple[str, Array]]:
    """Each level's rows, or those of each third of a number."""
    if by is None:
        yield "model", np.ones(len(frame), dtype=bool)
        return
    if not locate([by], frame.columns):
        raise DataError(f"by= names {by!r}, which the table lacks. {suggest(by, frame.columns)}")
    schema = infer_schema(frame, [by])
    column, codes = schema.columns[0], schema.encode(frame)[:, 0]
    values = np.unique(codes[~np.isnan(codes)])
    if column.levels or len(values) <= len(style.PALETTE) / 2:
        _check_count(by, len(values))
        yield from ((f"{by} = {_shown(column, code)}", codes == code) for code in values)
        return
    cuts = np.unique(np.nanquantile(codes, [1 / 3, 2 / 3], method="lower"))
    for third in np.unique(cuts.searchsorted(values)):
        rows = (cuts.searchsorted(codes) == third) & ~np.isnan(codes)
        ends = column.show(codes[rows].min()), column.show(codes[rows].max())
        yield f"{by} {' to '.join(dict.fromkeys(ends))}", rows


@dataclass(frozen=True, eq=False)
class _Rows:
    """A table's rows that say something of the column at `position`."""

    cells: tables.Cells
    position: int
    notes: Array
    weight: Array

    def _predicted(self, rows: Array, grid: Array, rng: np.random.Generator) -> Array:
        """The mean of the rows' own curves. One that entered late stands for those that did not."""
        network, evidence = self.cells
        index = int(network.owner[self.position])
        graph, node = network.dag.to_networkx(), network.dag.nodes[index]
        later = [network.index(name) for name in {node, *nx.descendants(graph, node)}]
        is_later = np.isin(network.owner, later)
        some = evidence.take(rows)
        before = Evidence(
            np.where(is_later, -np.inf, some.lower), np.where(is_later, np.inf, some.upper)
        )
        matrix = single_threaded(tables.with_gaps_drawn, network, before, rng, False)
        batch = network.batch(index, matrix)
        entering = batch.sf(self.notes[rows, ENTRY], np.arange(len(rows)))
        weight = self.weight[rows] / np.maximum(entering, _LEAST_ENTERING)
        return np.asarray(weight @ _surviving(batch, grid) / weight.sum())

    def curve(self, label: str, rows: Array, grid: Array, rng: np.random.Generator) -> _Curve:
        lower, upper, entry = (self.notes[rows, k] for k in (LOWER, UPPER, ENTRY))
        steps = product_limit(lower, upper, entry, self.weight[rows])
        predicted = self._predicted(thinned(np.flatnonzero(rows), rng, _AVERAGED_ROWS), grid, rng)
        return _Curve(label, predicted, steps, np.where(np.isinf(upper), lower, upper).max())


def _from_data(
    model: Model,
    column: Column,
    frame: pd.DataFrame,
    by: Hashable,
    grid: Array,
    rng: np.random.Generator,
) -> Iterator[_Curve]:
    network = network_of(model)
    cells = tables.read(network, frame, entries=False)
    notes = column.read(frame.iloc[:, locate([column.name], frame.columns)[column.name]], frame)
    weight = Roles(groups=False).recalling(roles_of(model), frame.columns).weight(frame)
    is_told = np.isfinite(notes[:, [LOWER, UPPER]]).any(axis=1) & (weight > 0)
    if not is_told.any():
        raise DataError(f"The table has no cell of {column.name!r}. Leave data out.")
    table = _Rows(cells, network.schema.index(column.name), notes, weight)
    for label, rows in _subgroups(frame, by):
        if (rows & is_told).any():
            yield table.curve(label, rows & is_told, grid, rng)


def _axis(network: Network, column: Column) -> Scale:
    """From the start of time, or from the earliest entry, to the end of the follow-up."""
    position = network.schema.index(column.name)
    low, high = network.ranges[:, position]
    least = network.batch(network.owner[position], network.ranges).support.lower
    if least > low - (high - low):
        low = min(low, least)
    seen_to = column.observation.seen_to
    return Scale.of(column, np.array([low, high if seen_to is None else seen_to]))


def survival(
    model: Model,
    column: Hashable,
    data: Table | None = None,
    *,
    by: Hashable | None = None,
    encoding: str | None = None,
    ax: Axes | None = None,
    rng: Seed = 0,
) -> Axes:
    """Draw the chance that a column passes each value, up to the end of its follow-up.

    With data, each curve is the mean over those rows, and lies over Kaplan and Meier's estimate
    from them. That is Turnbull's where ranges have an upper end.

    Args:
        model: The model.
        column: A numeric column.
        data: A table with the model's columns.
        by: A column, for a curve at each of its levels or in each third of its values. The curves
            describe these groups, and are no effects.
        encoding: That of a text file, as in `kg.fit`.
        ax: The axes to draw on.
        rng: A seed or a NumPy generator.

    Returns:
        The axes, whose first lines are the model's curves.

    Raises:
        DataError: A column is unknown, `column` is no single number, or `by` has over 8 levels.

    >>> len(kg.plots.survival(model, "y", table, by="x").lines)
    6
    """
    network, rng = network_of(model), np.random.default_rng(rng)
    shown = network.schema[column]
    if shown.levels or not network.is_scalar(network.owner[network.schema.index(column)]):
        raise DataError(f"Column {column!r} has no survival curve. Use plots.marginal.")
    scale = _axis(network, shown)
    grid = scale.grid(_POINTS)
    if data is None:
        curves = list(_from_model(network, shown.name, by, grid, rng))
    else:
        curves = list(_from_data(model, shown, frame_for(model, data, encoding), by, grid, rng))
    ax = style.prepared(ax)
    entries: list[tuple[Artist, str]] = []
    manner = "steps-post" if scale.coarse else "default"
    for curve, colour in zip(curves, style.PALETTE, strict=False):
        (line,) = ax.plot(grid, curve.surviving, color=colour, linewidth=2, drawstyle=manner)
        entries.append((line, style.label(curve.label)))
    for curve, colour in zip(curves, style.PALETTE, strict=False):
        if curve.steps is not None:
            points = np.r_[scale.low, curve.steps.points, curve.last].clip(scale.low)
            if (seen_from := shown.observation.seen_from) is not None:
                points = points.clip(seen_from)
            above = 1 - curve.steps.cdf(points)
            ax.step(points, above, where="post", color=colour, linewidth=0.9, alpha=0.75)
    if data is not None:
        entries.append((Line2D([], [], color=style.INK, linewidth=0.9), "data, as steps"))
    style.legend(ax, entries)
    scale.frame(ax.xaxis, 0.01)
    ax.set(ylim=(-0.02, 1.02), ylabel="chance of a greater value")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax
