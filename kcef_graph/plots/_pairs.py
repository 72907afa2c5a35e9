"""Data against a model's draws, for each pair of columns."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from kcef_graph._common import drawing as style
from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.names import locate, one_or_many
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.types import Table
from kcef_graph._model.model import Model, frame_for, network_of
from kcef_graph.plots._panels import Entries, strays
from kcef_graph.plots._profile import information
from kcef_graph.plots._scale import Scale, bulk, codes, thinned

_POINTS, _DRAWS, _TAIL = 600, 2000, 0.005
_MOST_COMPARED, _MOST_NAMED = 200, 15


def pairs(
    model: Model,
    data: Table,
    *,
    columns: Iterable[Hashable] | None = None,
    draws: Table | None = None,
    encoding: str | None = None,
    axes: Array | Sequence[Sequence[Axes]] | None = None,
    rng: Seed = 0,
) -> Array:
    """Draw the data and the model's draws together: histograms, and a scatter for each pair.

    Args:
        model: A fitted model.
        data: A table with the chosen columns.
        columns: The k columns to show. By default they are the six that depend most on each other
            in `data`, and the picture names the rest.
        draws: A table to show in place of new draws, such as those under an intervention.
        encoding: That of a text file, as in `kg.fit`.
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
    known = network_of(model).schema
    data = frame_for(model, data, encoding)
    draws = None if draws is None else frame_for(model, draws, encoding)
    names = most_related(model, data, draws) if columns is None else one_or_many(columns)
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
            pair = real[:, [column, row]]
            strays(ax, x, y, pair[np.isfinite(pair).all(axis=1)])
            y.frame(ax.yaxis, room=18)
            ax.set_ylabel("" if column else ax.get_ylabel())
        x.frame(ax.xaxis, room=18)
        ax.set_xlabel(ax.get_xlabel() if row == len(names) - 1 else "")
        ax.tick_params(labelleft=column == 0, labelbottom=row == len(names) - 1)
    grid[0, 0].figure.align_labels(list(grid.flat))
    entries: Entries = [(style.dot(style.DATA), "data"), (style.dot(style.MODEL), "draws")]
    for k, scale in enumerate(scales):
        for mark, text in strays(grid[k, k], scale, None, real[:, [k]]):
            entries.append((mark, f"{style.label(names[k], 18)}: {text}"))
    if columns is None and (omitted := [name for name in known.names if name not in names]):
        _name_omitted(grid[0, -1], omitted)
    style.legend(
        grid[0, min(1, len(names) - 1)], entries, loc="upper left" if names[1:] else "best"
    )
    return grid


def most_related(model: Model, *tables: pd.DataFrame | None) -> list[Hashable]:
    """The most dependent pair in the first table, then whichever column shares most with those.

    Only columns that every table has are chosen, and they come in the model's order.
    """
    given, schema = [table for table in tables if table is not None], network_of(model).schema
    names = [n for n in schema.names if all(locate([n], table.columns) for table in given)]
    if len(names) <= style.DEFAULT_COLUMNS:
        return names or list(schema.names[: style.DEFAULT_COLUMNS])
    degree = dict(model.graph.degree)
    pool = sorted(names, key=lambda name: -degree.get(name, 0))[:_MOST_COMPARED]
    rows = given[0].iloc[:: 1 + len(given[0]) // _DRAWS]
    matrix = codes(Schema(tuple(schema[name] for name in pool)), rows)
    shared = information(matrix)
    dull = pd.DataFrame(matrix).nunique().to_numpy() < 2
    shared[dull], shared[:, dull] = -1, -1
    np.fill_diagonal(shared, -np.inf)
    chosen = [int(shared.max(axis=1).argmax())]
    while len(chosen) < style.DEFAULT_COLUMNS:
        chosen.append(int(shared[chosen].sum(axis=0).argmax()))
    return [name for name in names if name in [pool[k] for k in chosen]]


def _name_omitted(ax: Axes, names: list[Hashable]) -> None:
    lines = ["Not shown (see columns=):", *(style.label(name, 24) for name in names[:_MOST_NAMED])]
    lines += [f"and {len(names) - _MOST_NAMED:,} more"] * (len(names) > _MOST_NAMED)
    look: dict[str, Any] = {"ha": "right", "va": "top", "size": "small", "color": style.INK}
    ax.text(1, 1, "\n".join(lines), transform=ax.transAxes, in_layout=False, **look)


def _grid(axes: Any, size: int) -> Array:
    side = max(4.5, 1.6 * size + 0.6)
    grid = np.atleast_2d(style.new_axes((side, side), size, size) if axes is None else axes)
    if grid.shape != (size, size):
        raise ValueError(f"{size} columns need {size} × {size} axes, not the shape {grid.shape}.")
    for ax in grid[np.triu_indices(size, 1)]:
        ax.set_axis_off()
    return np.asarray(grid)


def _scale(column: Column, real: Array, drawn: Array) -> Scale:
    """The range of the data and the draws, but not of outliers or the few furthest draws."""
    if np.isnan(real).all() or np.isnan(drawn).all():
        raise DataError(f"Column {column.name!r} has no values to draw. Leave it out of columns=.")
    ends = np.nanquantile(bulk(column, drawn), [_TAIL, 1 - _TAIL])
    return Scale.of(column, np.r_[bulk(column, real), ends], margin=0.02)


def _histograms(ax: Axes, scale: Scale, real: Array, drawn: Array) -> None:
    edges = scale.edges(26 if scale.coarse else int(np.clip(1.3 * len(real) ** 0.5, 8, 30)))
    seen, made = (np.histogram(v, edges)[0] / np.isfinite(v).sum() for v in (real, drawn))
    ax.stairs(seen, edges, fill=True, color=style.DATA, alpha=0.3, linewidth=0)
    ax.stairs(made, edges, color=style.MODEL, linewidth=1.4)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
