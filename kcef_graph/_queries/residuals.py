"""How each row sits in each node's conditional distribution: anomalies and calibration."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import pandas as pd

from kcef_graph._checks import distance_from_uniform, uniform_pvalue
from kcef_graph._laws.levels import LevelsBatch
from kcef_graph._laws.protocol import Batch, ScalarBatch, random_rank
from kcef_graph._network import BLOCK_ROWS, Network
from kcef_graph._node import outside
from kcef_graph._parallel import blocks
from kcef_graph._table.kinds import Categorical
from kcef_graph._table.names import name_index
from kcef_graph._types import Array

_TYPICAL = (np.arange(8) + 0.5) / 8
_COVERAGES = (0.5, 0.9)


def _complete(
    network: Network, index: int, matrix: Array, values: Array | None = None
) -> Iterator[tuple[Array, Batch, Array]]:
    """Blocks of the rows that have the node and its parents, with their batch and values."""
    columns = np.r_[network.own[index], network.inputs[index]]
    rows = np.flatnonzero(~np.isnan(matrix[:, columns]).any(axis=1))
    for block in blocks(len(rows), BLOCK_ROWS) if rows.size else ():
        some = rows[block]
        own = network.values(index, (matrix if values is None else values)[some])
        yield some, network.batch(index, matrix[some]), own


def ranks_and_logpdfs(
    network: Network, matrix: Array, rng: np.random.Generator, values: Array | None = None
) -> tuple[Array, Array]:
    """Each node's randomised cdf and log-density, of shape (rows, nodes); NaN where unknown.

    `values`, if given, holds the nodes' own values, and `matrix` only those of their parents.
    """
    ranks, logs = np.full((2, len(matrix), len(network.nodes)), np.nan)
    for index in range(len(network.nodes)):
        for some, batch, y in _complete(network, index, matrix, values):
            rows = np.arange(len(y))
            logs[some, index] = batch.logpdf(y, rows)
            if network.is_scalar(index):
                ranks[some, index] = random_rank(cast(ScalarBatch, batch), y, rows, rng)
    return ranks, logs


def check(network: Network, matrix: Array, rng: np.random.Generator) -> pd.DataFrame:
    records = []
    for ranks, logs in zip(*(a.T for a in ranks_and_logpdfs(network, matrix, rng)), strict=True):
        ranks, logs = ranks[~np.isnan(ranks)], logs[~np.isnan(logs)]
        record = {"rows": len(logs), "log_likelihood": logs.mean() if len(logs) else np.nan}
        if len(ranks):
            record |= {
                "pit_distance": distance_from_uniform(ranks),
                "pit_pvalue": uniform_pvalue(ranks),
            }
            record |= {
                f"coverage_{c * 100:.0f}": np.mean(np.abs(ranks - 0.5) <= c / 2) for c in _COVERAGES
            }
        records.append(record)
    columns = ["rows", "log_likelihood", "pit_distance", "pit_pvalue", "coverage_50", "coverage_90"]
    return pd.DataFrame(records, index=name_index(network.dag.nodes, "node"), columns=columns)


def _unusualness(batch: ScalarBatch, y: Array, logs: Array) -> tuple[Array, Array]:
    """The tail probability, and the nats by which the log-density falls short of its mean."""
    rows = np.arange(len(y))
    if isinstance(batch, LevelsBatch):
        rarer = batch.log_probabilities <= logs[:, None]
        typical = np.vecdot(batch.probabilities, batch.log_probabilities)
        return np.vecdot(batch.probabilities, rarer), typical - logs
    atoms = batch.is_atom(y)
    at_least = batch.sf(y, rows) + np.exp(np.where(atoms, logs, -np.inf))
    tail = np.minimum(2 * np.minimum(batch.cdf(y, rows), at_least), 1.0)
    many = np.tile(rows, len(_TYPICAL))
    points = batch.ppf(np.repeat(_TYPICAL, len(y)), many)
    # A probability and a density are in different units, so each is compared with its own kind.
    alike = (batch.is_atom(points) == atoms[many]).reshape(-1, len(y))
    total = batch.logpdf(points, many).reshape(-1, len(y)).sum(axis=0, where=alike)
    surprise = total / np.maximum(alike.sum(axis=0), 1) - logs
    return tail, np.where(alike.any(axis=0) | atoms, surprise, -np.log(np.maximum(tail, 1e-300)))


def explain(network: Network, matrix: Array, index: pd.Index) -> pd.DataFrame:
    figures = np.full((3, len(matrix), len(network.nodes)), np.nan)
    numeric = np.array([not isinstance(c.kind, Categorical) for c in network.schema.columns])
    far = outside(network.ranges, matrix, margin=0.0) & numeric
    for node in range(len(network.nodes)):
        for some, batch, y in _complete(network, node, matrix):
            figures[0, some, node] = logs = batch.logpdf(y, np.arange(len(y)))
            if network.is_scalar(node):
                figures[1:, some, node] = _unusualness(cast(ScalarBatch, batch), y, logs)
    extrapolating = np.array([far[:, inputs].any(axis=1) for inputs in network.inputs]).T
    names = ("logpdf", "tail_probability", "surprise", "extrapolating")
    columns = dict(zip(names, map(np.ravel, (*figures, extrapolating)), strict=True))
    levels = [index.to_flat_index(), name_index(network.dag.nodes, "node")]
    return pd.DataFrame(columns, index=pd.MultiIndex.from_product(levels, names=["row", "node"]))
