"""Data against a model's draws, for each pair of columns."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kcef_graph._common import drawing as style
from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.frames import as_frame
from kcef_graph._data.names import locate
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.types import Table
from kcef_graph._model.model import Model, network_of
from kcef_graph.plots._scale import Scale, codes, thinned

_POINTS, _DRAWS, _TAIL = 600, 2000, 0.005


def pairs(
    model: Model,
    data: Table,
    *,
    columns: Iterable[Hashable] | None = None,
    draws: Table | None = None,
    axes: Array | Sequence[Sequence[Axes]] | None = None,
    rng: Seed = 0,
) -> Array:
    """Draw the data and the model's draws together: histograms, and a scatter for each pair.

    Args:
        model: A fitted model.
        data: A table with the chosen columns.
        columns: The k columns to show; by default the model's first six, without any stated
            node that the table lacks.
        draws: A table to show in place of new draws, such as those under an intervention.
        axes: A k × k array of axes to draw on. Those above the diagonal are left blank.
        rng: A seed or a NumPy generator.

    Returns:
        The k × k array of axes.

    Raises:
        DataError: A column is unknown or has no values, or `columns` is empty.
        ValueError: `axes` is not k × k.

    >>> kg.plots.pairs(model, table).shape
    (2, 2)
    """
    network, data = network_of(model), as_frame(data)
    known, present = network.schema, locate(model.columns, data.columns)
    unobserved = {node.name for node in network.nodes if node.stated} - set(present)
    usual = [name for name in known.names if name not in unobserved] or known.names
    names = usual[: style.DEFAULT_COLUMNS] if columns is None else list(columns)
    if not names:
        raise DataError("columns= is empty. Name at least one column.")
    schema, rng = Schema(tuple(known[name] for name in names)), np.random.default_rng(rng)
    real = codes(schema, data)
    drawn = codes(schema, model.sample(_DRAWS, rng=rng) if draws is None else draws)
    scales = list(map(_scale, schema.columns, real.T, drawn.T))
    grid, count = _grid(axes, len(names)), min(len(real), len(drawn), _POINTS)
    clouds = {style.MODEL: thinned(drawn, rng, count), style.DATA: thinned(real, rng, count)}
    for row, column in zip(*np.tril_indices(len(names)), strict=True):
        ax, x, y = style.prepared(grid[row, column]), scales[column], scales[row]
        if row == column:
            _histograms(ax, x, real[:, row], drawn[:, row])
        else:
            for colour, cloud in clouds.items():
                place = x.jittered(cloud[:, column], rng), y.jittered(cloud[:, row], rng)
                style.points(ax, *place, colour, size=6)
            y.frame(ax.yaxis, room=18)
            ax.set_ylabel("" if column else ax.get_ylabel())
        x.frame(ax.xaxis, room=18)
        ax.set_xlabel(ax.get_xlabel() if row == len(names) - 1 else "")
        ax.tick_params(labelleft=column == 0, labelbottom=row == len(names) - 1)
    grid[0, 0].figure.align_labels(list(grid.flat))
    entries = [(style.dot(style.DATA), "data"), (style.dot(style.MODEL), "draws")]
    style.legend(
        grid[0, min(1, len(names) - 1)], entries, loc="upper left" if names[1:] else "best"
    )
    return grid


def _grid(axes: Any, size: int) -> Array:
    side = max(4.5, 1.6 * size + 0.6)
    grid = np.atleast_2d(style.new_axes((side, side), size, size) if axes is None else axes)
    if grid.shape != (size, size):
        raise ValueError(f"{size} columns need {size} × {size} axes, not the shape {grid.shape}.")
    for ax in grid[np.triu_indices(size, 1)]:
        ax.set_axis_off()
    return np.asarray(grid)


def _scale(column: Column, real: Array, drawn: Array) -> Scale:
    """The range of all of the data, but not of the few furthest draws."""
    if np.isnan(real).all() or np.isnan(drawn).all():
        raise DataError(f"Column {column.name!r} has no values to draw. Leave it out of columns=.")
    return Scale.of(column, np.r_[real, np.nanquantile(drawn, [_TAIL, 1 - _TAIL])], margin=0.02)


def _histograms(ax: Axes, scale: Scale, real: Array, drawn: Array) -> None:
    edges = scale.edges(26 if scale.coarse else int(np.clip(1.3 * len(real) ** 0.5, 8, 30)))
    seen, made = (np.histogram(v, edges)[0] / np.isfinite(v).sum() for v in (real, drawn))
    ax.stairs(seen, edges, fill=True, color=style.DATA, alpha=0.3, linewidth=0)
    ax.stairs(made, edges, color=style.MODEL, linewidth=1.4)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
