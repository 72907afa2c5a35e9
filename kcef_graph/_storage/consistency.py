"""Checking that decoded objects make a working network."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np

from kcef_graph._common.parallel import single_threaded
from kcef_graph._data.kinds import Categorical
from kcef_graph._data.lags import LONGEST_LAG
from kcef_graph._laws.component import Component
from kcef_graph._laws.network import Network
from kcef_graph._laws.stated import Absent
from kcef_graph._queries.summary import summarise
from kcef_graph._series.process import Process, matrix_for
from kcef_graph._series.signals import is_feature, reach_of
from kcef_graph._series.tape import Present, Recording
from kcef_graph._storage.contents import Contents, SeriesContents


def checked_model(objects: list[Any]) -> Network | Process:
    """That of the last object, once it has passed. A fault may surface as any exception."""
    root = objects[-1]
    _require(isinstance(root, Contents | SeriesContents), "it holds no model")
    for part in objects:
        # This size is a bare number, and so is not bounded by the file's own.
        if isinstance(part, Component):
            _require(part.tilt.shape[1] == part.axis.cells - 3, "a spline does not fit its axis")
    if isinstance(root, SeriesContents):
        return _checked_process(root.process)
    return _checked_network(root.network())


def _checked_process(process: Process) -> Process:
    names, depths = set(process.schema.names), process.depths
    _require(depths[0] == 0 and list(depths) == sorted(set(depths)), "its stages are out of order")
    _require(0 < process.timeline.step < np.inf, "its time has no step")
    tape = Recording(process.schema, Present(process.ranges, *np.zeros((3, 2), dtype=int)))
    for depth, stage in zip(depths, process.stages, strict=True):
        nodes = _checked_network(stage).dag.nodes
        _require({n for n in nodes if not is_feature(n)} == names, "a stage lacks a column")
        _require(max(map(reach_of, nodes)) <= depth, "a stage reads rows that it does not have")
        matrix_for(stage, tape, slice(None))
    _require(max(tape.reaches.values(), default=0) <= LONGEST_LAG, "a lag is too long")
    return process


def _checked_network(network: Network) -> Network:
    _check_columns(network)
    _check_graph(network)
    summarise(network)
    with warnings.catch_warnings(action="ignore"):
        single_threaded(_try_nodes, network)
    return network


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _check_columns(network: Network) -> None:
    columns = network.schema.columns
    owned = sorted(position for own in network.own for position in own)
    _require(columns and owned == list(range(len(columns))), "the nodes do not cover the columns")
    _require(network.ranges.shape == (2, len(columns)), "the ranges do not match the columns")
    for column in columns:
        labelled = isinstance(column.kind, Categorical)
        sound = labelled == bool(column.levels) and column.knots in (None, (), column.levels)
        _require(sound, f"column {column.name!r} has no valid kind")
    network.schema.decode(network.ranges)


def _check_graph(network: Network) -> None:
    dag, columns = network.dag, network.schema.columns
    earlier: dict[Hashable, tuple[Hashable, ...]] = {}
    for index, (node, name, parents, own) in enumerate(
        zip(network.nodes, dag.nodes, dag.parents, dag.columns, strict=True)
    ):
        _require(set(parents) <= earlier.keys(), f"node {name!r} precedes one of its parents")
        offered = [column for parent in parents for column in earlier[parent]]
        _require(
            name not in earlier
            and (node.name, node.columns) == (name, own)
            and set(node.parents) <= set(offered)
            and all(set(earlier[parent]) & set(node.parents) for parent in parents)
            and node.response.columns == tuple(columns[k] for k in network.own[index])
            and node.ranges.shape == (2, len(node.parents)),
            f"node {name!r} does not match the graph",
        )
        earlier[name] = own


def _try_nodes(network: Network) -> None:
    for index, name in enumerate(network.dag.nodes):
        if isinstance(network.nodes[index].law, Absent):
            continue
        density = network.node_logpdf(index, network.ranges)
        _require(not np.isnan(density).any(), f"node {name!r} has no density")
