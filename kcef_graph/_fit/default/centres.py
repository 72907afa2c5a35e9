"""A process's centres, by randomly pivoted Cholesky on the rows that they must explain."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import linalg

from kcef_graph._common.types import Array
from kcef_graph._fit.marginal import Gram
from kcef_graph._numerics.landmarks import batch_size, distinct_draws, independent, least_pivot


class Centres(NamedTuple):
    """The `chosen` candidates, whose covariance is `triangle @ triangle.T`.

    Attributes:
        features: triangle⁻¹ times their covariance with the rows, of shape (centres, rows).
        unexplained: The variance that is left in each row that has no centre of its own.
    """

    chosen: Array
    triangle: Array
    features: Array
    unexplained: Array


def choose_centres(
    candidates: Gram,
    rows: Gram,
    limit: int,
    tolerance: float,
    precision: DTypeLike,
    rng: np.random.Generator,
) -> Centres:
    """Add centres up to `limit`, or until each explains less mean variance than `tolerance`.

    Candidate k lies near row k, and is drawn in proportion to what that row has unexplained.
    """
    unexplained, is_untried = rows.diagonal.copy(), np.ones(len(candidates.diagonal), dtype=bool)
    limit, least = min(limit, len(is_untried)), least_pivot(rows.diagonal.astype(precision))
    features = np.empty((limit, len(unexplained)), precision)
    triangle, chosen = np.zeros((limit, limit), precision), np.empty(0, np.intp)
    while (rank := len(chosen)) < limit:
        needs = unexplained[: len(is_untried)] * is_untried
        if rank and needs.max() <= least:
            break
        trial = distinct_draws(needs, batch_size(rank, limit), rng)
        is_untried[trial] = False
        among = candidates.between(trial, candidates, np.r_[chosen, trial], precision)
        known = linalg.solve_triangular(
            triangle[:rank, :rank], among[:, :rank].T, lower=True, check_finite=False
        ).T
        order, root, whitener = independent(among[:, rank:] - known @ known.T, least)
        if not order.size:
            break
        new = slice(rank, rank + len(order))
        triangle[new, :rank], triangle[new, new] = known[order], root
        residual = candidates.between(trial[order], rows, slice(None), precision)
        residual -= known[order] @ features[:rank]
        np.matmul(whitener, residual, out=features[new])
        explained = np.einsum("ij,ij->j", features[new], features[new])
        unexplained = np.maximum(unexplained - explained, 0.0)
        chosen = np.r_[chosen, trial[order]]
        if explained.mean() < tolerance * len(order):
            break
    unexplained[chosen] = 0.0
    used = slice(len(chosen))
    return Centres(chosen, triangle[used, used], features[used], unexplained)
