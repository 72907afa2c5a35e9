"""A picture of a DAG."""

from collections.abc import Hashable

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from kcef_graph._common import drawing as style
from kcef_graph._common.drawing import MOST_EDGES, MOST_NODES
from kcef_graph._common.errors import GraphError
from kcef_graph._common.types import Array
from kcef_graph._model.model import Model, network_of

_MOST_LAYERS, _WIDEST_LAYER = 5, 8
_TYPES = ("continuous", "categorical", "integer", "vector", "constant")

Positions = dict[Hashable, Array]


def graph(model: Model | nx.DiGraph, *, ax: Axes | None = None) -> Axes:
    """Draw a model's graph, with nodes coloured by type, or any directed acyclic graph.

    Draws `model` on `ax`, or on new axes, and returns them.

    Parents are to the left of their children. A deep or wide graph is drawn on a ring instead,
    clockwise from the top.

    Raises:
        GraphError: The graph is not a DAG, or has over 100 nodes or 1,000 edges.

    >>> ax = kg.plots.graph(model)
    """
    dag = _checked(model.graph if isinstance(model, Model) else model)
    layers = list(nx.topological_generations(dag))
    ring = len(layers) > _MOST_LAYERS or max(map(len, layers)) > _WIDEST_LAYER
    places = _ring(layers) if ring else _layered(dag, layers)
    ax, radius = style.prepared(ax, (7, 5.5) if ring else (7, 4)), min(8.0, 160 / len(dag))
    for edge in dag.edges:
        bend = 0.0 if ring else _bend(places, *edge)
        ax.add_patch(_arrow(places[edge[0]], places[edge[1]], bend, radius, len(dag.edges)))
    factors = network_of(model).nodes if isinstance(model, Model) else ()
    types = {f.name: "vector" if f.columns[1:] else f.column.describe() for f in factors}
    for name, place in places.items():
        colour = style.PALETTE[_TYPES.index(types.get(name, _TYPES[0]))]
        ax.plot(*place, "o", markersize=2 * radius, color=colour, markeredgecolor="white")
        _name(ax, name, place, place if ring else np.array([0.0, -1.0]), radius, len(dag) > 24)
    present = [kind for kind in _TYPES if kind in types.values()]
    if len(present) > 1:
        style.legend(ax, [(style.dot(style.PALETTE[_TYPES.index(k)]), k) for k in present])
    ax.set(xlim=(-1.55, 1.55) if ring else (-1.3, 1.3), ylim=(-1.25, 1.25))
    ax.set_axis_off()
    return ax


def _checked(dag: object) -> nx.DiGraph:
    if not isinstance(dag, nx.DiGraph) or not len(dag) or not nx.is_directed_acyclic_graph(dag):
        raise GraphError("Give a model, or a networkx.DiGraph that has nodes and no cycle.")
    if len(dag) > MOST_NODES or len(dag.edges) > MOST_EDGES:
        raise GraphError(
            f"The graph has {len(dag):,} nodes and {len(dag.edges):,} edges, and a picture holds "
            f"{MOST_NODES} and {MOST_EDGES:,}. Draw a part, as in model.graph.subgraph(nodes)."
        )
    return nx.DiGraph(dag)


def _ring(layers: list[list[Hashable]]) -> Positions:
    names = [name for layer in layers for name in layer]
    angles = 2 * np.pi * np.arange(len(names)) / len(names)
    return dict(zip(names, np.column_stack([np.sin(angles), np.cos(angles)]), strict=True))


def _spread(count: int) -> Array:
    return np.linspace(-1, 1, count) if count > 1 else np.zeros(1)


def _layered(dag: nx.DiGraph, layers: list[list[Hashable]]) -> Positions:
    """Each layer is sorted by the height of its nodes' parents, which avoids most crossings."""
    places: Positions = {}

    def depth(name: Hashable) -> float:
        return -float(np.mean([places[parent][1] for parent in dag.pred[name]] or [0.0]))

    widest = max(map(len, layers))
    for x, layer in zip(_spread(len(layers)), layers, strict=True):
        heights = -_spread(len(layer)) * (len(layer) - 1) / max(widest - 1, 1.5)
        for name, y in zip(sorted(layer, key=depth), heights, strict=True):
            places[name] = np.array([x, y])
    return places


def _bend(places: Positions, parent: Hashable, child: Hashable) -> float:
    """The curvature of an edge, which is straight unless it would pass through a node."""
    (left, low), (right, high) = places[parent], places[child]
    for x, y in places.values():
        if left < x < right and abs(y - np.interp(x, [left, right], [low, high])) < 0.15:
            return -0.35
    return 0.0


def _arrow(start: Array, end: Array, bend: float, radius: float, edges: int) -> FancyArrowPatch:
    weight = min(1.0, (15 / edges) ** 0.3)
    return FancyArrowPatch(
        tuple(start),
        tuple(end),
        arrowstyle="-|>",
        connectionstyle=f"arc3,rad={bend}",
        shrinkA=radius + 1,
        shrinkB=radius + 1,
        mutation_scale=13 * weight,
        linewidth=1.2 * weight,
        color="#66737f",
        alpha=weight,
    )


def _name(ax: Axes, name: Hashable, place: Array, side: Array, radius: float, small: bool) -> None:
    """Write a node's name beside it, in the direction `side`."""
    across, up = np.digitize(side, [-0.1, 0.1])
    ax.annotate(
        style.label(name, 22),
        tuple(place),
        tuple(side * (radius + 4)),
        textcoords="offset points",
        ha=("right", "center", "left")[across],
        va=("top", "center", "bottom")[up],
        fontsize="x-small" if small else "medium",
        color=style.INK,
        bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
    )
