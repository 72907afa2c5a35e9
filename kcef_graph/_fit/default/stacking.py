"""Weights for an average of densities, from their held-out log-likelihoods."""

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.rows import Folds


def _shares(
    odds: Array, weight: Array, imaginary: float = 1.0, rounds: int = 40
) -> tuple[Array, float]:
    """Expectation maximisation, with `imaginary` rows for each part; and the log-likelihood."""
    shares = np.full(len(odds), 1 / len(odds))
    for _ in range(rounds):
        counts = shares * (odds @ (weight / (shares @ odds))) + imaginary
        shares = counts / counts.sum()
    return shares, float(np.log(shares @ odds) @ weight)


def stack(held_out: Array, folds: Folds) -> tuple[list[int], Array, Array]:
    """The parts worth keeping, their shares, and their average's log-likelihoods.

    `held_out` is (parts, held-out rows). The first part is always kept, as a floor.
    """
    odds, weight = (
        np.exp(np.maximum(held_out - held_out.max(axis=0), -300.0)),
        folds.weight[folds.held],
    )
    kept = list(range(len(odds)))
    _, total = _shares(odds, weight)
    # A useless part costs about one nat through its imaginary row. With few rows, anything
    # better than that stays, since averaging is then worth more than it can be shown to be.
    price = c.WORTH_KEEPING * weight.sum() - 0.9
    while len(kept) > 1:
        trials = [[k for k in kept if k != dropped] for dropped in kept[1:]]
        totals = [_shares(odds[trial], weight)[1] for trial in trials]
        if max(totals) < total - price:
            break
        kept, total = trials[np.argmax(totals)], max(totals)
    shares, _ = _shares(odds[kept], weight, len(weight) / len(folds.weight), rounds=300)
    return kept, shares, special.logsumexp(held_out[kept], axis=0, b=shares[:, None])
