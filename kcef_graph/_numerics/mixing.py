"""R-hat and the bulk effective sample size (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).

Every call of `sample_chains` judges its chains. ArviZ gives the same figures, but would take a
fifth of that call's time.
"""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from scipy import special

from kcef_graph._common.types import Array

_LEAST_DRAWS = 8


@lru_cache(maxsize=2)
def _score_table(size: int) -> Array:
    """Blom's normal score for each whole and half rank."""
    return np.asarray(special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)))


def _normal_scores(chains: Array) -> Array:
    """Tied values share their mean rank."""
    order = np.argsort(chains, axis=None)
    starts = np.flatnonzero(np.diff(chains.take(order), prepend=np.nan) != 0)
    ties = np.diff(starts, append=chains.size)
    scores = np.empty(chains.shape)
    scores.put(order, _score_table(chains.size)[2 * starts + ties - 1].repeat(ties))
    return scores


def _variances(chains: Array) -> tuple[float, float]:
    """Within chains, and of them all."""
    within, draws = chains.var(axis=1, ddof=1).mean(), chains.shape[1]
    return within, within * (draws - 1) / draws + chains.mean(axis=1).var(ddof=1)


def _r_hat(chains: Array) -> float:
    within, total = _variances(chains)
    return float(np.sqrt(total / within))


def _effective_size(chains: Array) -> float:
    """By Geyer's initial monotone sequence of the autocorrelations, summed in pairs."""
    (within, total), draws = _variances(chains), chains.shape[1]
    spectra = np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * draws)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=0)
    correlations = 1 - (within - np.fft.irfft(power)[:draws] / draws) / total
    correlations[0] = 1.0
    pairs = correlations[: (draws - 1) // 2 * 2].reshape(-1, 2).sum(axis=1)
    count = min(int(np.argmax(np.r_[pairs, 0.0] <= 0)), len(pairs) - 1)
    time = 2 * np.minimum.accumulate(pairs[:count]).sum() - 1 + max(correlations[2 * count], 0.0)
    return float(chains.size / max(time, 1 / np.log10(chains.size)))


def mixing(variables: Iterable[Array]) -> tuple[float, float]:
    """The worst R-hat and bulk ESS among arrays of shape (chains, draws) that vary at all."""
    r_hats, sizes = [np.nan], [np.nan]
    for chains in variables:
        if chains.shape[1] >= _LEAST_DRAWS and np.ptp(chains + 0.0) > 0:
            half = chains.shape[1] // 2
            halves = np.vstack([chains[:, :half], chains[:, -half:]], dtype=float)
            bulk, tails = map(_normal_scores, (halves, np.abs(halves - np.median(halves))))
            with np.errstate(all="ignore"):
                r_hats += [_r_hat(bulk), _r_hat(tails)]
                sizes.append(_effective_size(bulk))
    return float(np.fmax.reduce(r_hats)), float(np.fmin.reduce(sizes))
