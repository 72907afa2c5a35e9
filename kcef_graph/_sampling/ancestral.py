"""Ancestral sampling: each node in order, given the values drawn for its parents."""

from functools import partial
from typing import NamedTuple

import numpy as np

from kcef_graph._common.parallel import parallel_map, shares, streams
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._sampling.checks import CHECKED
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.samplers import InverseCDF, NodeSampler, draw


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


def exact_sampler(network: Network) -> NodeSampler:
    """The inverse cdf, unless some node is a vector and has none."""
    return InverseCDF() if len(network.nodes) == len(network.owner) else HMC()


def _complete_block(
    network: Network,
    sampler: NodeSampler,
    record: np.dtype[np.void],
    known: Array,
    watched: int,
    rng: np.random.Generator,
) -> Run:
    matrix, natural, shape = known.copy(), known.copy(), (len(known), len(network.nodes))
    records, ranks = np.full(shape, np.nan, record), np.full(shape, np.nan, np.float32)
    fields, errors = list(record.names or ()), np.zeros(shape[1])
    for index, own in enumerate(network.own):
        rows = np.flatnonzero(np.isnan(matrix[:, own]).any(axis=1))
        if rows.size:
            batch = network.batch(index, matrix if len(rows) == len(matrix) else matrix[rows])
            values, full, ranks[rows, index], errors[index] = draw(batch, sampler, rng)
            network.nodes[index].require_values(values)
            records[rows, index] = full[fields]
            natural[np.ix_(rows, own)] = values
            matrix[np.ix_(rows, own)] = network.act(index, values)
    natural = natural[: watched if network.policies else 0].copy()
    return Run(matrix, natural, records[:watched].copy(), ranks[:watched].copy(), errors)


def complete(
    network: Network,
    known: Array,
    sampler: NodeSampler,
    rng: np.random.Generator,
    *,
    watched: int = 0,
    record: np.dtype[np.void] = CHECKED,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Run:
    """Draw every NaN cell of `known`. No known cell may be a descendant of an unknown one."""
    parts = shares(len(known))
    tasks = [
        (known[part], max(watched - part.start, 0), stream)
        for part, stream in zip(parts, streams(rng, len(parts)), strict=True)
    ]
    matrix, details = np.empty(known.shape), []
    if network.policies:
        n_jobs = 1  # a function's own random numbers would come in no fixed order
    work = partial(_complete_block, network, sampler, record)
    runs = parallel_map(
        work, tasks, n_jobs=n_jobs, label="Sampling", progress=progress, in_threads=True
    )
    for run, part in zip(runs, parts, strict=True):
        matrix[part] = run.matrix
        details.append(run[1:])
    natural, records, ranks, errors = map(np.concatenate, zip(*details, strict=True))
    natural = natural if network.policies else matrix[:watched]
    return Run(matrix, natural, records, ranks, errors.reshape(len(parts), -1).max(axis=0))
