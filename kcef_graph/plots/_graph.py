"""A picture of a DAG."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import FancyArrowPatch, Patch
from scipy.interpolate import CubicHermiteSpline

from kcef_graph._common import drawing as style
from kcef_graph._common.drawing import MOST_EDGES, MOST_NODES
from kcef_graph._common.errors import GraphError
from kcef_graph._common.types import Array
from kcef_graph._data.dag import with_hidden_causes
from kcef_graph._data.types import Graph
from kcef_graph._model.model import Model
from kcef_graph._model.node import factor_of
from kcef_graph.plots._layers import Layout, lay_out

_TYPES = ("continuous", "categorical", "integer", "vector", "constant")
_EARLIER = "known beforehand"
_FONT, _LEAST_FONT, _POINTS_PER_INCH = 10.0, 4.0, 72
_SMALLEST, _LARGEST = (5.0, 2.5), (14.0, 14.0)


def graph(model: Model | Graph, *, ax: Axes | None = None) -> Axes:
    """Draw a model's graph in layers, with nodes coloured by type, or any directed acyclic graph.

    Edges run from left to right, or downwards where that leaves more room for the names.

    Args:
        model: A model, or a graph in any form that `kg.read_graph` takes.
        ax: The axes to draw on; by default new ones, of a size that suits the graph.

    Returns:
        The axes.

    Raises:
        GraphError: The graph is not a DAG, or has over 100 nodes or 1,000 edges.

    >>> len(kg.plots.graph("age -> dose -> response").texts)
    3
    """
    dag = with_hidden_causes(model.graph if isinstance(model, Model) else model)
    if len(dag) > MOST_NODES or len(dag.edges) > MOST_EDGES:
        raise GraphError(
            f"The graph has {len(dag):,} nodes and {len(dag.edges):,} edges, and a picture holds "
            f"{MOST_NODES} and {MOST_EDGES:,}. Draw a part, as in model.graph.subgraph(nodes)."
        )
    lines = {name: _wrapped(style.label(name, 28)) for name in dag}
    letters = max(len(line) for own in lines.values() for line in own)
    layout, largest = lay_out(dag), (0.6 * letters + 1, 1.2 * max(map(len, lines.values())) + 0.6)
    ax, order, font, reach = _fitted(ax, layout, largest)
    factors = [factor_of(model[name]) for name in model] if isinstance(model, Model) else []
    types = {f.name: "vector" if f.columns[1:] else f.column.describe() for f in factors}
    types = dict.fromkeys(dag if types else (), _EARLIER) | types
    colours = dict(zip(_TYPES, style.PALETTE, strict=False)) | {_EARLIER: style.GREY}
    boxes: dict[object, Any] = {}
    for name, place in layout.nodes.items():
        box = {
            "boxstyle": "round,pad=0.35",
            **_tinted(colours.get(types.get(name, ""), style.MODEL)),
        }
        look: dict[str, Any] = {"ha": "center", "va": "center", "color": style.INK, "size": font}
        text = ax.annotate("\n".join(lines[name]), tuple(place[order]), bbox=box, zorder=3, **look)
        boxes[name] = text.get_bbox_patch()
    weight = min(1.0, (15 / max(len(dag.edges), 1)) ** 0.25)
    for (_, child), route in layout.edges.items():
        _edge(ax, route, order, reach, boxes[child], weight)
    present = [kind for kind in colours if kind in types.values()]
    if len(present) > 1:
        style.legend(ax, [(Patch(**_tinted(colours[kind])), kind) for kind in present])
    width, height = layout.size[order]
    ax.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _wrapped(label: str) -> list[str]:
    return textwrap.wrap(label, 14, break_long_words=False, break_on_hyphens=False) or [label]


def _fitted(
    ax: Axes | None, layout: Layout, box: tuple[float, float]
) -> tuple[Axes, list[int], float, float]:
    """The axes, which coordinate goes across and which down, the font's size, and a box's reach.

    `box` is the largest one's size in ems. Its reach is the share of the way to the next layer
    that it and an arrowhead take up.
    """
    room = np.array(_LARGEST) if ax is None else np.array(ax.bbox.size) / ax.figure.dpi
    # In ems, which each direction needs with a gap for the edges between layers.
    em = _FONT / _POINTS_PER_INCH
    needs = [layout.size * np.add(box, [6, 1.2]), layout.size[::-1] * np.add(box, [1, 3.7])]
    across, down = (min(1.0, *(room / (em * need))) for need in needs)
    way, shrink = int(down > across), max(_LEAST_FONT / _FONT, across, down)
    size = np.clip(1.1 * em * needs[way], _SMALLEST, _LARGEST) if ax is None else room
    reach = min(0.4, (box[way] / 2 + 0.7) * em * shrink * layout.size[0] / size[way])
    return style.prepared(ax, (size[0], size[1])), [way, 1 - way], _FONT * shrink, reach


def _tinted(colour: str) -> dict[str, Any]:
    return {"facecolor": tuple(0.85 + 0.15 * np.array(to_rgb(colour))), "edgecolor": colour}


def _edge(ax: Axes, route: Array, order: list[int], reach: float, box: Any, weight: float) -> None:
    """A curve that bends only between layers, and so crosses no box, and its arrowhead."""
    look: dict[str, Any] = {"linewidth": 1.2 * weight, "color": "#66737f", "snap": False}
    knots = (route[:, None] + [[-reach, 0], [reach, 0]]).reshape(-1, 2)[1:-1]
    fine = np.linspace(knots[:-1, 0], knots[1:, 0], 12).T.ravel()
    bends = np.column_stack([fine, CubicHermiteSpline(*knots.T, np.zeros(len(knots)))(fine)])
    ax.plot(*np.vstack([route[0], bends]).T[order], alpha=weight, solid_capstyle="butt", **look)
    # Drawn after the boxes, whose outlines are known only then.
    arrow = FancyArrowPatch(
        tuple(knots[-1, order]),
        tuple(route[-1, order]),
        arrowstyle="-|>",
        patchB=box,
        shrinkA=0,
        shrinkB=1,
        mutation_scale=11 * weight**0.5,
        zorder=4,
        **look,
    )
    arrow.set_in_layout(False)
    ax.add_artist(arrow)
