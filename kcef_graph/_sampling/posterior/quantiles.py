"""One unknown cell from a normal score, under its node's conditional law cut to the evidence."""

from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Batch, ScalarBatch, choose, rank_interval
from kcef_graph._laws.vector import VectorBatch
from kcef_graph._numerics.bases import StudentBase
from kcef_graph._sampling.posterior.weights import normalised

FARTHEST_SCORE = 25.0
_FLAT_SHARE = 0.25
"""Few values are proposed evenly this often, so that a rare one is never overlooked."""
_THIN = 1e-9
"""A cdf this near 1 has too few digits left to invert."""
_VECTOR_PROPOSAL = StudentBase(4.0)


class Cells(NamedTuple):
    """Particles at one node: their `rows` of its batch, the ends of the evidence, and their scores.

    Where `values` is not NaN, it is kept.
    """

    rows: Array
    lower: Array
    upper: Array
    scores: Array
    values: Array


class Drawn(NamedTuple):
    """Values, the log of the law's density over the proposal's, and the log of the proposal's."""

    values: Array
    factor: Array
    proposal: Array | None


def _far_quantile(batch: ScalarBatch, above: Array, rows: Array, start: Array) -> Array:
    """The least value from `start` with at most this mass above it."""
    step = (
        np.maximum(start - batch.ppf(np.full(len(rows), 0.5), rows), 1e-9 * np.abs(start)) + 1e-300
    )
    low, high = start, start + step
    for _ in range(200):
        if not (short := batch.sf(high, rows) > above).any():
            break
        low, high = np.where(short, high, low), np.where(short, start + 4 * (high - start), high)
    for _ in range(40):
        middle = (low + high) / 2
        short = batch.sf(middle, rows) > above
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    whole = batch.is_atom(high)
    return np.where(batch.sf(start, rows) <= above, start, np.where(whole, np.floor(high), high))


def _range_masses(batch: ScalarBatch, cells: Cells) -> tuple[Array, Array, Array]:
    """The mass below each range, within it and above it."""
    rows, lower, upper = cells[:3]
    below, above, inside = np.zeros(len(rows)), np.zeros(len(rows)), np.ones(len(rows))
    if (cut := np.isfinite(upper)).any():
        above[cut], inside[cut] = batch.sf(upper[cut], rows[cut]), batch.cdf(upper[cut], rows[cut])
    if (cut := np.isfinite(lower)).any():
        below[cut] = rank_interval(batch, lower[cut], rows[cut])[0]
        inside -= below
        if (far := below > 0.99).any():
            at = np.where(batch.is_atom(lower[far]), batch.logpdf(lower[far], rows[far]), -np.inf)
            inside[far] = batch.sf(lower[far], rows[far]) + np.exp(at) - above[far]
    return below, np.maximum(inside, 0.0), above


def ordered(batch: ScalarBatch, cells: Cells, densities: bool) -> Drawn:
    rows, lower, upper, scores, values = cells
    below, inside, above = _range_masses(batch, cells)
    values, new = values.copy(), np.flatnonzero(np.isnan(values))
    if new.size:
        z = np.clip(scores[new], -FARTHEST_SCORE, FARTHEST_SCORE)
        q = np.clip(below[new] + inside[new] * special.ndtr(z), 1e-190, 1 - _THIN)
        values[new] = batch.ppf(q, rows[new])
        if (thin := q == 1 - _THIN).any():
            far = new[thin]
            mass = np.maximum(above[far] + inside[far] * special.ndtr(-z[thin]), 1e-190)
            values[far] = _far_quantile(batch, mass, rows[far], values[far])
        values[new] = np.clip(values[new], lower[new], upper[new])
    with np.errstate(divide="ignore", invalid="ignore"):
        factor = np.where((values >= lower) & (values <= upper), np.log(inside), -np.inf)
        return Drawn(values, factor, batch.logpdf(values, rows) - factor if densities else None)


def ordered_scores(batch: ScalarBatch, cells: Cells) -> Array:
    """The inverse of `ordered`. The scores at hand place a discrete value within its step."""
    below, inside, _ = _range_masses(batch, cells)
    start, stop = rank_interval(batch, cells.values, cells.rows)
    rank = (start + (stop - start) * special.ndtr(cells.scores) - below) / np.maximum(
        inside, 1e-300
    )
    return np.asarray(special.ndtri(np.clip(rank, 1e-100, 1 - 1e-16)))


def _chances(batch: Batch, cells: Cells, codes: Array, flatten: bool) -> tuple[Array, Array]:
    """Each code's log-probability under the law, and its probability under the proposal."""
    logs = batch.logpdf(np.tile(codes, batch.size), np.arange(batch.size).repeat(len(codes)))
    allowed = (codes >= cells.lower[:, None]) & (codes <= cells.upper[:, None])
    logs = np.where(allowed, logs.reshape(-1, len(codes))[cells.rows], -np.inf)
    even, share = normalised(np.where(logs > -np.inf, 0.0, -np.inf))[0], _FLAT_SHARE * flatten
    return logs, (1 - share) * normalised(logs)[0] + share * even


def listed(batch: Batch, cells: Cells, codes: Array, flatten: bool) -> Drawn:
    logs, chances = _chances(batch, cells, codes, flatten)
    drawn = codes[choose(chances, np.clip(special.ndtr(cells.scores), 1e-300, 1 - 1e-13))]
    values = np.where(np.isnan(cells.values), drawn, cells.values)
    at = np.arange(len(values)), np.searchsorted(codes, values).clip(0, len(codes) - 1)
    proposal = np.log(np.maximum(chances[at], 1e-300))
    return Drawn(values, np.where(codes[at[1]] == values, logs[at] - proposal, -np.inf), proposal)


def listed_scores(batch: Batch, cells: Cells, codes: Array) -> Array:
    chances = _chances(batch, cells, codes, True)[1]
    part = (codes < cells.values[:, None]) + (codes == cells.values[:, None]) * special.ndtr(
        cells.scores
    )[:, None]
    return np.asarray(special.ndtri(np.clip(np.vecdot(chances, part), 1e-100, 1 - 1e-16)))


def vector(batch: VectorBatch, cells: Cells) -> Drawn:
    """With no quantile function, a vector's free columns come from a fixed wide law."""
    rows, lower, upper, scores, values = cells
    warp, law = batch.law.y_warp, _VECTOR_PROPOSAL
    drawn = warp.inverse(-np.sign(scores) * law.ppf(special.ndtr(-np.minimum(np.abs(scores), 8))))
    values = np.where(lower == upper, lower, np.where(np.isnan(values), drawn, values))
    z, slope = warp.with_slope(values)
    proposal = (law.logpdf(z) + np.log(slope)).sum(axis=1, where=lower != upper)
    inside = ((values >= lower) & (values <= upper)).all(axis=1)
    return Drawn(values, np.where(inside, batch.logpdf(values, rows) - proposal, -np.inf), proposal)
