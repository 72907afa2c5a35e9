"""Rows with missing cells: their density."""

import numpy as np

from kcef_graph._common.errors import SamplingWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._sampling.posterior.engine import (
    Effort,
    complete,
    sobol,
)
from kcef_graph._sampling.posterior.evidence import Evidence
from kcef_graph._sampling.posterior.sweep import Cases

SCORING = Effort((256, 256, 512, 512, 1024, 2048, 4096), 64, guided=False)


def warn_poor(poor: Array, what: str) -> None:
    if poor.any():
        warn(
            f"The {what} of {poor.sum():,} incomplete rows, first row {np.argmax(poor)}, rests on "
            "very few effective draws: their observed cells are very unlikely together, or pin "
            "the missing ones down very tightly.",
            SamplingWarning,
        )


def observed_factors(network: Network, matrix: Array) -> Array:
    """Each node's log-density where it and its parents are observed, and 0 elsewhere."""
    matrix = np.asfortranarray(matrix)  # each node reads some of its columns
    factors, missing = np.zeros((len(network.nodes), len(matrix))).T, np.isnan(matrix)
    for index, (own, inputs) in enumerate(zip(network.own, network.inputs, strict=True)):
        rows = ~missing[:, np.r_[own, inputs]].any(axis=1)
        if rows.any():
            factors[rows, index] = network.node_logpdf(
                index, matrix if rows.all() else matrix[rows]
            )
    return factors


def latent_cases(network: Network, matrix: Array) -> tuple[Array, Cases]:
    """The rows that have a missing cell with an observed descendant."""
    rows = np.flatnonzero(np.isnan(matrix).any(axis=1))
    cases = Cases.of(network, Evidence.of(matrix[rows]))
    needed = np.flatnonzero(cases.latent.any(axis=1))
    return rows[needed], cases.take(needed)


def logpdf_by_node(network: Network, matrix: Array) -> tuple[Array, Array]:
    """Each node's log-density given the observed cells before it, and which rows are poor.

    The terms sum to the log-density of a row's observed cells. A missing cell's term is 0.
    """
    terms, poor = observed_factors(network, matrix), np.zeros(len(matrix), dtype=bool)
    if not np.isnan(matrix).any():
        return terms, poor
    rows, cases = latent_cases(network, matrix)
    seen = np.column_stack([cases.evidence.observed[:, own].any(axis=1) for own in network.own])
    for found in complete(cases, SCORING, sobol):
        counted, factors = (cases.active & seen)[found.rows], found.factors
        # A later node's factor is left out of a weight, so that the sum is the evidence so far.
        with np.errstate(invalid="ignore"):
            later = np.cumsum((factors * counted[:, None])[:, :, ::-1], axis=2)[:, :, ::-1]
            running = found.log_weights[:, :, None] - np.pad(
                later[:, :, 1:], [(0, 0), (0, 0), (0, 1)]
            )
        running = np.logaddexp.reduce(np.nan_to_num(running, nan=-np.inf, neginf=-np.inf), axis=1)
        earlier = np.zeros(len(running))
        for index in np.flatnonzero(counted.any(axis=0)):
            now = counted[:, index] & (earlier > -np.inf)
            terms[rows[found.rows[now]], index] += running[now, index] - earlier[now]
            earlier[now] = running[now, index]
        poor[rows[found.rows]] = (found.effective > 0) & (found.effective < SCORING.enough / 4)
    return terms, poor
