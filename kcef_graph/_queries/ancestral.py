"""Ancestral sampling: each node in order, given the values drawn for its parents."""

from typing import NamedTuple

import numpy as np

from kcef_graph._network import Network
from kcef_graph._parallel import parallel_map, shares
from kcef_graph._random import streams
from kcef_graph._samplers import NodeSampler, draw, no_records
from kcef_graph._types import Array


class Run(NamedTuple):
    """Completed rows, and for the first of them what each node's sampler did.

    Attributes:
        natural: The values before any policy acted on them.
        records: Of shape (rows, nodes), like `ranks`.
        rank_errors: One per node.
    """

    matrix: Array
    natural: Array
    records: Array
    ranks: Array
    rank_errors: Array


def _complete_block(
    network: Network, known: Array, sampler: NodeSampler, watched: int, rng: np.random.Generator
) -> Run:
    matrix, natural, shape = known.copy(), known.copy(), (len(known), len(network.nodes))
    records, ranks, errors = no_records(shape), np.full(shape, np.nan), np.zeros(shape[1])
    for index, own in enumerate(network.own):
        rows = np.flatnonzero(np.isnan(matrix[:, own]).any(axis=1))
        if rows.size:
            batch = network.nodes[index]._batch(matrix[np.ix_(rows, network.inputs[index])])
            values, records[rows, index], ranks[rows, index], errors[index] = draw(
                batch, sampler, rng
            )
            natural[np.ix_(rows, own)] = values
            matrix[np.ix_(rows, own)] = network.act(index, values)
    return Run(
        matrix, natural[:watched].copy(), records[:watched].copy(), ranks[:watched].copy(), errors
    )


def complete(
    network: Network,
    known: Array,
    sampler: NodeSampler,
    rng: np.random.Generator,
    *,
    watched: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Run:
    """Draw every NaN cell of `known`. No known cell may be a descendant of an unknown one."""
    parts = shares(len(known))
    tasks = [
        (network, known[part], sampler, max(watched - part.start, 0), stream)
        for part, stream in zip(parts, streams(rng, len(parts)), strict=True)
    ]
    matrix, details = np.empty(known.shape), []
    runs = parallel_map(_complete_block, tasks, n_jobs=n_jobs, label="Sampling", progress=progress)
    for run, part in zip(runs, parts, strict=True):
        matrix[part] = run.matrix
        details.append(run[1:])
    natural, records, ranks, errors = zip(*details, strict=True)
    joined = np.concatenate(natural), np.concatenate(records), np.concatenate(ranks)
    return Run(matrix, *joined, np.max(errors, axis=0))
