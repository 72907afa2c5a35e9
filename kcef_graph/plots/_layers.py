"""Placing a DAG's nodes in layers, with a lane for each edge that skips one (Sugiyama's method)."""

from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy.optimize import isotonic_regression

from kcef_graph._common.types import Array

_LANE, _SWEEPS = 0.3, 4


class Layout(NamedTuple):
    """Points are (layer, place within it), where a node takes up one unit of each."""

    nodes: dict[Hashable, Array]
    edges: dict[tuple[Hashable, Hashable], Array]
    size: Array


def spaced(wanted: Array, sizes: Array) -> Array:
    """The centres nearest to those wanted at which things of these sizes lie in order, apart."""
    packed = np.cumsum(sizes) - sizes / 2
    return np.asarray(packed + isotonic_regression(wanted - packed).x)


def lay_out(dag: nx.DiGraph) -> Layout:
    """Put every parent in an earlier layer than its children, with few crossings."""
    depth, number = _depths(dag), {name: k for k, name in enumerate(dag)}
    layer, routes = [depth[name] for name in dag], {}
    for parent, child in dag.edges:
        skipped = range(depth[parent] + 1, depth[child])
        lanes = range(len(layer), len(layer) + len(skipped))
        routes[parent, child] = [number[parent], *lanes, number[child]]
        layer += skipped
    steps = np.array([step for route in routes.values() for step in pairwise(route)], dtype=int)
    sizes = np.where(np.arange(len(layer)) < len(dag), 1.0, _LANE)
    places = _places(np.array(layer), sizes, steps.reshape(-1, 2))
    points = np.column_stack([layer, places - places.min()])
    edges = {edge: points[route] for edge, route in routes.items()}
    return Layout(dict(zip(dag, points, strict=False)), edges, points.max(axis=0) + 1)


def _depths(dag: nx.DiGraph) -> dict[Hashable, int]:
    depth = {name: k for k, names in enumerate(nx.topological_generations(dag)) for name in names}
    for name in dag:
        if dag.succ[name] and not dag.pred[name]:
            depth[name] = min(depth[child] for child in dag.succ[name]) - 1
    # Nodes with no edges go round the layers, so that many do not make one long line.
    alone = list(nx.isolates(dag))
    count = max(1 + max(depth.values()), round((len(alone) / 3) ** 0.5))
    return depth | {name: k % count for k, name in enumerate(alone)}


def _places(layer: Array, sizes: Array, steps: Array) -> Array:
    """Sweep back and forth, moving each point towards the mean of its neighbours."""
    places, layers = np.zeros(len(layer)), [np.flatnonzero(layer == k) for k in np.unique(layer)]
    for sweep in range(2 * _SWEEPS + 1):
        forward = sweep % 2 == 0
        source, target = steps.T if forward else steps.T[::-1]
        degree = np.bincount(target, minlength=len(layer))
        for members in layers if forward else layers[::-1]:
            pull = np.bincount(target, places[source], len(layer))[members]
            linked = degree[members] > 0
            wanted = np.where(linked, pull / np.maximum(degree[members], 1), places[members])
            order = np.lexsort([places[members], wanted.round(9)])
            places[members[order]] = spaced(wanted[order], sizes[members[order]])
    return places
