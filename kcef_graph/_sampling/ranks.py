"""Where rows fall in each node's conditional distribution."""

from collections.abc import Iterator

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._laws.protocol import Batch, random_rank


def complete_rows(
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
    network: Network,
    matrix: Array,
    rng: np.random.Generator,
    values: Array | None = None,
    ranked: Array | None = None,
) -> tuple[Array, Array]:
    """Each node's randomised cdf and log-density, of shape (rows, nodes); NaN where unknown.

    `values`, if given, holds the nodes' own values, and `matrix` only those of their parents.
    `ranked` marks the nodes whose cdfs are needed, if not all.
    """
    ranks, logs = np.full((2, len(matrix), len(network.nodes)), np.nan)
    for index in range(len(network.nodes)):
        for some, batch, y in complete_rows(network, index, matrix, values):
            rows = np.arange(len(y))
            logs[some, index] = batch.logpdf(y, rows)
            if network.is_scalar(index) and (ranked is None or ranked[index]):
                ranks[some, index] = random_rank(batch, y, rows, rng)
    return ranks, logs
