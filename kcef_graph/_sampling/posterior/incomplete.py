"""Rows with missing cells: their density, and draws of those cells."""

from functools import partial

import numpy as np

from kcef_graph._common.errors import SamplingWarning, warn
from kcef_graph._common.parallel import blocks, progress_bar
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._sampling.posterior.donors import donated
from kcef_graph._sampling.posterior.engine import (
    Completions,
    Effort,
    complete,
    impossible,
    latin,
    sobol,
)
from kcef_graph._sampling.posterior.evidence import Evidence
from kcef_graph._sampling.posterior.sweep import Cases
from kcef_graph._sampling.posterior.weights import resample

SCORING = Effort((256, 256, 512, 512, 1024, 2048, 4096), 64, guided=False)
DRAWING = Effort((16, 48, 128, 256, 512, 1024), 5, guided=True, afresh=(512,) * 8)
_ROWS_AT_ONCE = 20_000
_POOLED = 32
"""So many copies of a row pool their particles, which then find what a few would overlook."""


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


def _cases(network: Network, matrix: Array) -> tuple[Array, Cases]:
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
    rows, cases = _cases(network, matrix)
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


def _pools(matrix: Array, size: int) -> list[Array]:
    """Sets of `size` equal rows, and then the other rows, as arrays of shape (sets, copies)."""
    labels = np.unique(np.nan_to_num(matrix, nan=np.inf), axis=0, return_inverse=True)[1].ravel()
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    place = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    pooled = place < np.repeat(counts - counts % size, counts)
    both = order[pooled].reshape(-1, size), np.sort(order[~pooled])[:, None]
    return [sets for sets in both if sets.size]


def _picked(found: Completions, copies: int, draws: int, rng: np.random.Generator) -> Array:
    """Of shape (cases, copies, draws, columns). Even picks from a sum would tie its copies."""
    if found.exact:
        picks = np.hstack([resample(found.weights, draws, rng) for _ in range(copies)])
    else:
        picks = resample(found.weights, copies * draws, rng)
    matrix = np.take_along_axis(found.matrix, picks[:, :, None], axis=1)
    return matrix.reshape(len(picks), copies, draws, -1)


def draw_latent(
    network: Network,
    matrix: Array,
    draws: int,
    rng: np.random.Generator,
    progress: bool | None,
    effort: Effort = DRAWING,
) -> tuple[Array, Array]:
    """Copies of each row, as (rows, draws, columns), in which the missing cells with observed
    descendants are drawn; and each row's effective number of particles, 0 if it is impossible."""
    filled, effective = matrix[:, None].repeat(draws, axis=1), np.full(len(matrix), np.inf)
    with progress_bar("Imputing", len(matrix), progress) as bar:
        for block in blocks(len(matrix), _ROWS_AT_ONCE):
            rows, cases = _cases(network, matrix[block])
            bar.update(block.stop - block.start - len(rows))
            if not rows.size:
                continue
            guesses, rows = donated(matrix[block])[rows], rows + block.start
            for sets in _pools(matrix[rows], _POOLED if draws == 1 else 1):
                first, copies = sets[:, 0], sets.shape[1]
                some, own = cases.take(first), effort.shared(copies)
                for found in complete(some, own, partial(latin, rng), guesses[first]):
                    at = rows[sets[found.rows]]
                    if not found.effective.all():
                        raise impossible(some, found, f"Row {at[np.argmin(found.effective), 0]}")
                    filled[at] = _picked(found, copies, draws, rng)
                    effective[at] = found.effective[:, None] / copies
                    bar.update(at.size)
    return filled, effective
