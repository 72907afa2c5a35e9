"""An unknown cell and its normal score, under its node's law cut to the cell's evidence.

A standard normal score gives a draw from that law, whatever the column's kind.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import Batch, choose, just_under, two_sided_quantile
from kcef_graph._numerics.bases import StudentBase
from kcef_graph._sampling.weights import normalised

FARTHEST_SCORE = 25.0
_EVEN_SHARE = 0.25
"""Few values are proposed evenly this often, so that a rare one is never overlooked."""
_VECTOR_PROPOSAL = StudentBase(4.0)
_LEAST_MASS = 1e-190


class Range(NamedTuple):
    """For each row of a batch, the closed ends of the evidence; and any list of all its codes."""

    lower: Array
    upper: Array
    codes: Array | None

    def holds(self, values: Array) -> Array:
        is_inside = (values >= self.lower) & (values <= self.upper)
        return np.asarray(
            is_inside if self.codes is None else is_inside & np.isin(values, self.codes)
        )


def _masses(batch: Batch, allowed: Range) -> tuple[Array | float, Array | float, Array | float]:
    """The law's mass below the range, within it and above it."""
    rows = np.flatnonzero(np.isfinite(allowed.lower) | np.isfinite(allowed.upper))
    if not rows.size:
        return 0.0, 1.0, 0.0
    far = np.full(len(rows), np.inf)
    edges = np.column_stack([-far, just_under(allowed.lower[rows]), allowed.upper[rows], far])
    logs = batch.log_mass(edges[:, :-1].ravel(), edges[:, 1:].ravel(), rows.repeat(3))
    masses = np.outer([0.0, 1.0, 0.0], np.ones(batch.size))
    masses[:, rows] = np.exp(logs).reshape(-1, 3).T
    return masses[0], masses[1], masses[2]


def _chances(batch: Batch, allowed: Range, codes: Array) -> tuple[Array, Array]:
    """Each listed code's log-probability under the law, and its chance under a normal score."""
    is_inside = (codes >= allowed.lower[:, None]) & (codes <= allowed.upper[:, None])
    logs = np.fmax(np.where(is_inside, batch.log_table(codes), -np.inf), -np.inf)
    even = normalised(np.where(logs > -np.inf, 0.0, -np.inf))[0]
    return logs, (1 - _EVEN_SHARE) * normalised(logs)[0] + _EVEN_SHARE * even


def values_at(batch: Batch, allowed: Range, scores: Array) -> tuple[Array, Array]:
    """The values, and the log of the law's density over that of values drawn so."""
    rows = np.arange(batch.size)
    if allowed.codes is not None:
        logs, chances = _chances(batch, allowed, allowed.codes)
        chosen = choose(chances, np.clip(special.ndtr(scores), 1e-300, 1 - 1e-13))
        proposal = np.log(np.maximum(chances[rows, chosen], 1e-300))
        return allowed.codes[chosen], logs[rows, chosen] - proposal
    below, inside, above = _masses(batch, allowed)
    scores = scores.clip(-FARTHEST_SCORE, FARTHEST_SCORE)
    below = np.maximum(below + inside * special.ndtr(scores), _LEAST_MASS)
    above = np.maximum(above + inside * special.ndtr(-scores), _LEAST_MASS)
    values = two_sided_quantile(batch, below, above, rows).clip(allowed.lower, allowed.upper)
    with np.errstate(divide="ignore"):
        return values, np.where(np.isnan(values), -np.inf, np.log(inside))


def scores_of(batch: Batch, allowed: Range, values: Array, uniform: Array) -> Array:
    """The inverse of `values_at`. `uniform` places a value that has a mass within its step."""
    if allowed.codes is not None:
        chances = _chances(batch, allowed, allowed.codes)[1]
        own = np.vecdot(chances, allowed.codes == values[:, None])
        below = np.vecdot(chances, allowed.codes < values[:, None])
        above = np.vecdot(chances, allowed.codes > values[:, None])
    else:
        edges = np.column_stack(
            [just_under(allowed.lower), just_under(values), values, allowed.upper]
        )
        logs = batch.log_mass(
            edges[:, :-1].ravel(), edges[:, 1:].ravel(), np.arange(batch.size).repeat(3)
        )
        below, own, above = normalised(np.fmax(logs, -np.inf).reshape(-1, 3))[0].T
    below = below + own * uniform
    above = above + own * (1 - uniform)
    scores = special.ndtri(np.minimum(below, above).clip(_LEAST_MASS, 0.5))
    return np.asarray(np.where(below < above, scores, -scores))


def vector_at(batch: Batch, allowed: Range, scores: Array, spread: Array) -> tuple[Array, Array]:
    """`values_at` for a vector, which has no quantiles. Its unknown columns come from a wide law,
    with the centres and scales in the two rows of `spread`."""
    z = -np.sign(scores) * _VECTOR_PROPOSAL.ppf(special.ndtr(-np.minimum(np.abs(scores), 8)))
    is_known = allowed.lower == allowed.upper
    values = np.where(is_known, allowed.lower, spread[0] + spread[1] * z)
    proposal = (_VECTOR_PROPOSAL.logpdf(z) - np.log(spread[1])).sum(axis=1, where=~is_known)
    logs = batch.logpdf(values, np.arange(batch.size)) - proposal
    return values, np.where(allowed.holds(values).all(axis=1), logs, -np.inf)


def vector_scores(values: Array, spread: Array) -> Array:
    """The inverse of `vector_at`."""
    z = (values - spread[0]) / spread[1]
    return np.asarray(-np.sign(z) * special.ndtri(_VECTOR_PROPOSAL.cdf(-np.abs(z))))
