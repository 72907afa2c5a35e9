"""Weights for an average of densities, from their held-out log-likelihoods."""

import numpy as np
from scipy import special

from kcef_graph._common.types import Array

_WORTH_KEEPING = 1e-3
"""The gain in nats per row that pays for one more component's time."""


def _weights(odds: Array, imaginary: float = 1.0, rounds: int = 40) -> tuple[Array, float]:
    """Expectation maximisation, with `imaginary` rows for each component."""
    weights = np.full(len(odds), 1 / len(odds))
    for _ in range(rounds):
        counts = weights * (odds @ (1 / (weights @ odds))) + imaginary
        weights = counts / counts.sum()
    return weights, float(np.log(weights @ odds).sum())


def stack(held_out: Array, rows: int) -> tuple[list[int], Array, Array]:
    """The components worth keeping, their weights, and their average's log-likelihoods.

    `held_out` is (components, held-out rows) of `rows` in all. The first component is always kept.
    """
    odds = np.exp(np.maximum(held_out - held_out.max(axis=0), -300.0))
    kept = list(range(len(odds)))
    _, total = _weights(odds)
    # A useless component costs about one nat through its imaginary row. With few rows, anything
    # better than that stays, since averaging is then worth more than it can be shown to be.
    price = _WORTH_KEEPING * odds.shape[1] - 0.9
    while len(kept) > 1:
        trials = [[k for k in kept if k != dropped] for dropped in kept[1:]]
        results = [_weights(odds[trial]) for trial in trials]
        best = int(np.argmax([result[1] for result in results]))
        if results[best][1] < total - price:
            break
        kept, total = trials[best], results[best][1]
    weights, _ = _weights(odds[kept], odds.shape[1] / rows, rounds=300)
    return kept, weights, special.logsumexp(held_out[kept], axis=0, b=weights[:, None])
