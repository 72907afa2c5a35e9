"""Where rows fall in each node's conditional distribution."""

from collections.abc import Iterator

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._laws.protocol import Batch, just_under, random_rank
from kcef_graph._sampling.joint.evidence import Evidence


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


def ranged_rows(
    network: Network, index: int, evidence: Evidence
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Blocks of the rows in which the node is a range and its parents are known.

    With each come the masses below and above the range, and the log of that within it.
    """
    position = network.own[index][0]
    is_range = evidence.informative[:, position] & ~evidence.observed[:, position]
    if not (network.is_scalar(index) and is_range.any()):
        return
    rows = np.flatnonzero(is_range & evidence.observed[:, network.inputs[index]].all(axis=1))
    for block in blocks(len(rows), BLOCK_ROWS) if rows.size else ():
        some = evidence.take(rows[block])
        batch, own = network.batch(index, some.known), np.arange(len(some))
        lower, upper = just_under(some.lower[:, position]), some.upper[:, position]
        masses = batch.cdf(lower, own), batch.sf(upper, own), batch.log_mass(lower, upper, own)
        yield rows[block], *masses


def evidence_ranks(
    network: Network, evidence: Evidence, rng: np.random.Generator
) -> tuple[Array, Array]:
    """`ranks_and_logpdfs`, where a range has its mass and a rank drawn evenly within that."""
    ranks, logs = ranks_and_logpdfs(network, evidence.known, rng)
    for index in range(len(network.nodes)):
        for rows, below, _, within in ranged_rows(network, index, evidence):
            logs[rows, index] = within
            ranks[rows, index] = below + np.exp(within) * rng.random(len(rows))
    return ranks, logs
