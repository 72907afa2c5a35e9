"""A growth chart: a node's centiles along one of its parents."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kcef_graph._common import drawing as style
from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.files.reading import Reading
from kcef_graph._data.frames import as_frame
from kcef_graph._data.types import Table
from kcef_graph._model.node import Node
from kcef_graph.plots import _panels as panels
from kcef_graph.plots._layers import spaced
from kcef_graph.plots._scale import Scale, bulk
from kcef_graph.plots._view import View

_LINE_HEIGHT = 0.05


def centiles(
    node: Node,
    parent: Hashable = None,
    data: Table | None = None,
    *,
    percents: Sequence[float] = (3, 10, 25, 50, 75, 90, 97),
    at: Mapping[Any, object] | None = None,
    encoding: str | None = None,
    ax: Axes | None = None,
    rng: Seed = 0,
) -> Axes:
    """Draw a numeric node's centile curves along one parent, as on a growth chart.

    Given `data` and no `at`, each curve's label also has the share of the rows on or below it.

    Args:
        node: A fitted node, such as `model["height"]`.
        parent: The parent on the horizontal axis, by default chosen as in `plots.conditional`.
        data: A table with the node and its parents. Incomplete rows are left out.
        percents: The centiles to draw, each between 0 and 100.
        at: Values at which to hold other parents. The rest are averaged over nearby rows of `data`.
        encoding: That of a text file, as in `kg.fit`.
        ax: The axes to draw on.
        rng: A seed or a NumPy generator, for jitter and the choice of rows.

    Returns:
        The axes, whose first lines are the curves in ascending order.

    Raises:
        DataError: The node is a root, categorical or vector-valued, a name is unknown, or a parent
            has neither a value in `at` nor `data`.
        ValueError: A percent is not between 0 and 100.

    >>> len(kg.plots.centiles(model["y"], percents=[5, 50, 95]).lines)
    3
    """
    wanted, rng = np.unique(np.asarray(percents, dtype=float)), np.random.default_rng(rng)
    if not (len(wanted) and wanted[0] > 0 and wanted[-1] < 100):
        raise ValueError(f"percents must lie between 0 and 100, as in [5, 50, 95], not {percents}.")
    data = None if data is None else as_frame(data, Reading(encoding))
    view = View.of(node, parent, data, at, None, rng)
    x, response = view.x, view.response
    if x is None or response.levels or view.factor.columns[1:]:
        raise DataError(
            f"Node {node.name!r} has no centile curves, which need one numeric column and a "
            "parent. Use plots.conditional."
        )
    grid, whole = x.grid(panels.GRID), Scale(response, 0, 1).discrete
    curves = view.profile(rng).quantiles(wanted / 100, whole)
    y = Scale.of(response, np.r_[bulk(response, view.data[:, 1]), curves.ravel()], margin=0.03)
    ax = style.prepared(ax)
    for percent, curve in zip(wanted, curves, strict=True):
        width = 2.2 if percent == 50 else 1.0
        look: dict[str, Any] = (
            {"marker": "_", "ls": "", "ms": 28, "mew": width} if x.labelled else {}
        )
        ax.plot(grid, curve, color=style.MODEL, linewidth=width, zorder=4, **look)
    texts = [f"{percent:g}%" for percent in wanted]
    if len(view.data) and not at:
        across, up = view.data[x.shows(view.data[:, 0])].T
        below = [np.mean(up <= np.interp(across, grid, curve)) for curve in curves]
        texts = [f"{text} (data {share:.0%})" for text, share in zip(texts, below, strict=True)]
    _name(ax, y, curves, texts)
    if entries := panels.points(ax, x, y, view.data, rng):
        style.legend(ax, entries)
    x.frame(ax.xaxis, 0.01)
    y.frame(ax.yaxis, 0.01)
    return ax


def _name(ax: Axes, y: Scale, curves: Array, texts: list[str]) -> None:
    """Label the curves' right ends, moved apart where they are close."""
    ends = curves[:, np.isfinite(curves[0])][:, -1]
    heights = spaced((ends - y.low) / (y.high - y.low), np.full(len(ends), _LINE_HEIGHT))
    heights -= max(heights[-1] - 1, 0) + min(heights[0], 0)  # back within the axes
    for height, text in zip(heights, texts, strict=True):
        ax.text(
            1.01, height, text, transform=ax.transAxes, va="center", size="small", c=style.MODEL
        )
