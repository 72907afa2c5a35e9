"""Rows with missing cells: their density, and draws of those cells."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy  # loads its slow submodules only when they are used
from scipy import special

from kcef_graph._common.errors import DataError, SamplingWarning, warn
from kcef_graph._common.parallel import blocks, progress_bar
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._laws.protocol import choose
from kcef_graph._sampling.evidence import Evidence
from kcef_graph._sampling.hmc.weights import normalised
from kcef_graph._sampling.weighting import latent_cells, weigh

_PARTICLES_AT_ONCE = 16_384
_MOST_PARTICLES = 8192
_MOST_COMBINATIONS = 64


class _Weighted(NamedTuple):
    rows: Array
    matrix: Array
    """Of shape (rows, particles, columns)."""
    cumulative: Array
    """The log-weight up to and including each node, of shape (rows, particles, nodes)."""
    poor: Array


def _sobol(count: int, dimensions: int) -> Array:
    """Fixed points, whose leading columns do not depend on how many are asked for."""
    points = scipy.stats.qmc.Sobol(dimensions, scramble=False).random(count)
    return np.asarray(points + 0.5 / count)


def _particles(
    network: Network,
    matrix: Array,
    count: int,
    enough: float,
    shift: Callable[[tuple[int, ...]], Array],
) -> Iterator[_Weighted]:
    """Weighted completions of the rows, with more for each row until it has `enough` in effect."""
    pending = np.arange(len(matrix))
    while pending.size:
        retry = []
        for block in blocks(len(pending), max(1, _PARTICLES_AT_ONCE // count)):
            rows, evidence = pending[block], Evidence.of(matrix[pending[block]])
            cells = latent_cells(network, evidence).sum(axis=1)
            uniform = (_sobol(count, cells.max()) + shift((len(rows), 1, cells.max()))) % 1.0
            # The first ranks are spread by an arcsine law, to reach posteriors far in a tail.
            spread = np.arange(cells.max()) < np.minimum(cells, 2)[:, None, None]
            ranks = np.where(spread, np.sin(np.pi / 2 * uniform) ** 2, uniform)
            stretch = np.where(spread, np.pi / 2 * np.sin(np.pi * uniform), 1.0).prod(axis=2)
            filled, factors = (
                a.reshape(len(rows), count, -1) for a in weigh(network, evidence, ranks)
            )
            share = np.log(np.maximum(stretch / stretch.sum(axis=1, keepdims=True), 1e-300))
            cumulative = np.cumsum(factors, axis=2) + share[:, :, None]
            effective = normalised(cumulative[:, :, -1])[1]
            done = (effective >= enough) | (count >= _MOST_PARTICLES)
            poor = (effective > 0) & (effective < enough / 2)
            yield _Weighted(rows[done], filled[done], cumulative[done], poor[done])
            retry.append(rows[~done])
        pending, count = np.concatenate(retry), 4 * count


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


def _running_logpdf(network: Network, matrix: Array, budget: int) -> tuple[Array, Array]:
    """log p(observed cells up to each node), and whether that is a poor estimate.

    Categorical cells are summed over while their combinations stay within `budget`.
    """
    result, poor = np.empty((len(matrix), len(network.nodes))), np.zeros(len(matrix), dtype=bool)
    latent, left = latent_cells(network, Evidence.of(matrix)), np.ones(len(matrix), dtype=bool)
    for position, column in enumerate(network.schema.columns):
        rows, levels = np.flatnonzero(left & latent[:, position]), len(column.levels)
        if rows.size and 0 < levels <= budget:
            cases = np.repeat(matrix[rows], levels, axis=0)
            cases[:, position] = np.tile(np.arange(levels), len(rows))
            running, doubt = _running_logpdf(network, cases, budget // levels)
            running = running.reshape(len(rows), levels, -1)
            result[rows] = special.logsumexp(running, axis=1)
            # Before the summed node, every case holds the same, whole value.
            before = slice(network.owner[position])
            result[rows, before] = running[:, 0, before]
            shares = normalised(running[:, :, -1])[0]
            poor[rows], left[rows] = np.vecdot(shares, doubt.reshape(-1, levels)) > 0.1, False
    result[left] = np.cumsum(observed_factors(network, matrix[left]), axis=1)
    rows = np.flatnonzero(left & latent.any(axis=1))
    for part in _particles(network, matrix[rows], 128, 48, np.zeros):
        result[rows[part.rows]] += special.logsumexp(part.cumulative, axis=1)
        poor[rows[part.rows]] = part.poor
    return result, poor


def logpdf_by_node(network: Network, matrix: Array) -> tuple[Array, Array]:
    """Each node's log-density given the observed cells before it, and which rows are poor.

    The terms sum to the log-density of a row's observed cells. A missing cell's term is 0.
    """
    incomplete: Array = np.asarray(np.isnan(matrix).any(axis=1))
    incomplete[incomplete] = latent_cells(network, Evidence.of(matrix[incomplete])).any(axis=1)
    terms, poor = np.empty((len(matrix), len(network.nodes))), np.zeros(len(matrix), dtype=bool)
    terms[~incomplete] = observed_factors(network, matrix[~incomplete])
    if incomplete.any():
        running, poor[incomplete] = _running_logpdf(network, matrix[incomplete], _MOST_COMBINATIONS)
        earlier = np.pad(running[:, :-1], [(0, 0), (1, 0)])
        terms[incomplete] = np.subtract(
            running, earlier, where=earlier > -np.inf, out=np.zeros_like(running)
        )
        absent = np.array([np.isnan(matrix[:, own]).all(axis=1) for own in network.own]).T
        terms[absent] = 0.0
    return terms, poor


def draw_latent(
    network: Network, matrix: Array, rng: np.random.Generator, progress: bool | None
) -> Array:
    """Fill the missing cells that have observed descendants, by importance resampling."""
    rows = np.flatnonzero(latent_cells(network, Evidence.of(matrix)).any(axis=1))
    filled, poor = matrix.copy(), np.zeros(len(matrix), dtype=bool)
    with progress_bar("Imputing", len(rows), progress) as bar:
        for part in _particles(network, matrix[rows], 32, 10, rng.random):
            weights, effective = normalised(part.cumulative[:, :, -1])
            if not effective.all():
                raise DataError(
                    f"Row {rows[part.rows[np.argmin(effective)]]} has a value that the model gives "
                    "probability zero, so nothing can be drawn given it. Correct it or blank it."
                )
            chosen = choose(weights, rng.random(len(weights)))
            filled[rows[part.rows]] = part.matrix[np.arange(len(chosen)), chosen]
            poor[rows[part.rows]] = part.poor
            bar.update(len(chosen))
    warn_poor(poor, "imputation")
    return filled
