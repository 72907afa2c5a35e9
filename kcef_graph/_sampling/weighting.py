"""Likelihood weighting: unknown cells from their conditional ranks, and the evidence's weight.

Uniform ranks give draws from the model, whatever the columns' kinds. So every query that
conditions is an integral or a Markov chain over the unit cube, with the weight as its density.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._laws.protocol import Batch, ScalarBatch, choose, rank_interval
from kcef_graph._laws.vector import VectorBatch
from kcef_graph._numerics.bases import StudentBase
from kcef_graph._sampling.evidence import Evidence
from kcef_graph._sampling.hmc.weights import normalised
from kcef_graph._sampling.samplers import EDGE

_VECTOR_PROPOSAL = StudentBase(4.0)


class Particles(NamedTuple):
    """Rows with their relevant cells filled, and each node's log-factor of their weight."""

    matrix: Array
    factors: Array


def latent_cells(network: Network, evidence: Evidence) -> Array:
    """The unobserved cells that the evidence bears on: ranges, and ancestors of any evidence."""
    relevant = evidence.informative
    for own, inputs in zip(network.own[::-1], network.inputs[::-1], strict=True):
        rows = np.flatnonzero(relevant[:, own].any(axis=1))
        relevant[np.ix_(rows, np.r_[own, inputs])] = True
    return np.asarray(relevant & ~evidence.observed)


def _within(batch: ScalarBatch, rows: Array, ends: Evidence, q: Array) -> tuple[Array, Array]:
    """Quantiles of a scalar node cut to closed ranges, and the ranges' log-probabilities."""
    lower, upper = ends.lower[:, 0], ends.upper[:, 0]
    start, stop = np.zeros(len(q)), np.ones(len(q))
    cut = np.isfinite(lower)
    start[cut] = rank_interval(batch, lower[cut], rows[cut])[0]
    cut = np.isfinite(upper)
    stop[cut] = batch.cdf(upper[cut], rows[cut])
    values = batch.ppf(np.clip(start + q * (stop - start), EDGE, 1 - EDGE), rows)
    with np.errstate(divide="ignore"):
        return np.clip(values, lower, upper), np.log(np.maximum(stop - start, 0.0))


def _among(batch: Batch, rows: Array, codes: Array, q: Array) -> tuple[Array, Array]:
    """Quantiles of a discrete node cut to some codes, and the codes' log-probability."""
    logs = np.column_stack([batch.logpdf(np.full(len(rows), code + 0.0), rows) for code in codes])
    return codes[choose(normalised(logs)[0], q[:, 0]), None], special.logsumexp(logs, axis=1)


def _scalar(batch: ScalarBatch, rows: Array, ends: Evidence, q: Array) -> tuple[Array, Array]:
    values, logs, seen = ends.lower.copy(), np.empty(len(rows)), ends.observed[:, 0]
    if seen.any():
        logs[seen] = batch.logpdf(values[seen, 0], rows[seen])
    if not seen.all():
        values[~seen, 0], logs[~seen] = _within(batch, rows[~seen], ends.take(~seen), q[~seen, 0])
    return values, logs


def _vector(batch: VectorBatch, rows: Array, ends: Evidence, q: Array) -> tuple[Array, Array]:
    """With no quantile function, free columns come from a fixed wide law, and are reweighted."""
    z = _VECTOR_PROPOSAL.ppf(q.clip(EDGE, 1 - EDGE))
    values = np.where(ends.observed, ends.lower, batch.law.y_warp.inverse(z))
    proposal = _VECTOR_PROPOSAL.logpdf(z) + np.log(batch.law.y_warp.with_slope(values)[1])
    logs = batch.logpdf(values, rows) - proposal.sum(axis=1, where=~ends.observed)
    return values, np.where(
        ((values >= ends.lower) & (values <= ends.upper)).all(axis=1), logs, -np.inf
    )


def _batches(
    network: Network, index: int, matrix: Array, chosen: Array
) -> Iterator[tuple[Array, Batch, Array]]:
    """Blocks of the chosen rows; neighbours with equal parents share the parents' work."""
    for block in blocks(len(chosen), BLOCK_ROWS):
        parents = matrix[np.ix_(chosen[block], network.inputs[index])]
        new = np.r_[True, (parents[1:] != parents[:-1]).any(axis=1)]
        yield chosen[block], network.nodes[index].batch(parents[new]), np.cumsum(new) - 1


def weigh(network: Network, evidence: Evidence, ranks: Array) -> Particles:
    """Turn ranks of shape (rows of evidence, particles, latent cells) into weighted particles.

    Each row's latent cells take its ranks in column order. A node whose value and parents are all
    observed is the same for every particle, and gets no factor.
    """
    size, count, _ = ranks.shape
    latent, origin = latent_cells(network, evidence), np.repeat(np.arange(size), count)
    slots, ranks = np.maximum(np.cumsum(latent, axis=1) - 1, 0), ranks.reshape(len(origin), -1)
    matrix, factors = evidence.known[origin], np.zeros((len(origin), len(network.nodes)))
    for index, (own, inputs) in enumerate(zip(network.own, network.inputs, strict=True)):
        child = evidence.observed[:, own].all(axis=1) & latent[:, inputs].any(axis=1)
        chosen = np.flatnonzero(np.repeat(child | latent[:, own].any(axis=1), count))
        for some, batch, rows in _batches(network, index, matrix, chosen) if chosen.size else ():
            cells = np.ix_(origin[some], own)
            ends, q = (
                Evidence(evidence.lower[cells], evidence.upper[cells]),
                ranks[some[:, None], slots[cells]],
            )
            if isinstance(batch, VectorBatch):
                values, factors[some, index] = _vector(batch, rows, ends, q)
            elif own[0] in evidence.among:
                values, factors[some, index] = _among(batch, rows, evidence.among[own[0]], q)
            else:
                values, factors[some, index] = _scalar(cast(ScalarBatch, batch), rows, ends, q)
            matrix[np.ix_(some, own)] = network.act(index, values)
    return Particles(matrix, factors)
