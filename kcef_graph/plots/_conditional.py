"""A node's distribution along one of its parents."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kcef_graph._common import drawing as style
from kcef_graph._common.types import Seed
from kcef_graph._data.files.reading import Reading
from kcef_graph._data.frames import as_frame
from kcef_graph._data.types import Table
from kcef_graph._model.model import Model
from kcef_graph._model.node import Node
from kcef_graph.plots import _panels as panels
from kcef_graph.plots._band import add_band, counterparts
from kcef_graph.plots._view import View


def conditional(
    node: Node,
    parent: Hashable = None,
    data: Table | None = None,
    *,
    at: Mapping[Any, object] | None = None,
    column: Hashable = None,
    replicates: Iterable[Model | Node] | None = None,
    encoding: str | None = None,
    ax: Axes | None = None,
    rng: Seed = 0,
) -> Axes:
    """Draw a node's distribution along one parent, with the data on top.

    A numeric node is shown by the smallest regions that hold 50%, 80% and 95% of its probability,
    one with few values by their probabilities, a formula by a line, and a root by its density.
    Outliers do not stretch the axes: they are counted, and marked at the edge.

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
        encoding: That of a text file, as in `kg.fit`.
        ax: The axes to draw on.
        rng: A seed or a NumPy generator, for jitter and the choice of rows.

    Returns:
        The axes.

    Raises:
        DataError: A name is unknown, or a parent has neither a value in `at` nor `data`.

    >>> kg.plots.conditional(model["y"], "x", table).get_xlabel()
    'x'
    """
    rng = np.random.default_rng(rng)
    data = None if data is None else as_frame(data, Reading(encoding))
    view = View.of(node, parent, data, at, column, rng)
    others, profile = counterparts(view.factor, replicates), view.profile(rng)
    x, y, ax = view.x, view.response_scale(profile), style.prepared(ax)
    if x is None:
        entries = panels.marginal(ax, profile, y, view.data[:, -1])
    elif y.levels:
        entries = panels.shares(ax, profile, x, y, view.data)
    elif view.factor.is_formula:
        entries = panels.formula(ax, profile, x, y, view.data, view.averaged, rng)
    else:
        entries = panels.regions(ax, profile, x, y, view.data, rng)
    if others and not view.factor.is_formula:
        entries += add_band(ax, [profile, *(view.profile(rng, other) for other in others)], x, y)
    style.legend(ax, entries)
    return ax
