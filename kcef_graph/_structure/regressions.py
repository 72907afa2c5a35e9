"""Held-out likelihoods of quick regressions: location and scale for numbers, logits for labels."""

import numpy as np
from scipy.special import softmax

from kcef_graph._common.types import Array
from kcef_graph._numerics.ridge import Ridge

_PENALTIES = 10.0 ** np.arange(-3.0, 5.0)
_LEAST_SCALE = 1e-3
_TAIL_SHARE = 0.03
_BINS, _REACH = 256, 4.0
_WIDTHS = (0.06, 0.12, 0.24)
_FOLDS, _STEPS, _LOGIT_PENALTY = 5, 30, 1.0


def _typical(residuals: Array) -> float:
    return max(float(np.median(np.abs(residuals))) / 0.6745, _LEAST_SCALE)


def _scale(ridge: Ridge, residuals: Array) -> Array:
    """Each row's spread, as predicted from the other rows."""
    # The offset stops residuals near zero from dominating a regression on logarithms.
    size = np.log(np.abs(residuals) + 0.3 * _typical(residuals))
    fitted = np.clip(size - ridge.fit(size).residuals, size.min(), size.max())
    # One scoring step of a Laplace likelihood removes the offset's bias where the spread is small.
    ratios = np.abs(residuals) / np.exp(fitted) + 1e-9
    ratios = np.minimum(ratios, 6 * np.median(ratios))
    working = fitted + ratios / ratios.mean() - 1
    shape = np.exp(np.clip(working - ridge.fit(working).residuals, working.min(), working.max()))
    return np.asarray(shape / shape.mean() * _typical(residuals * shape.mean() / shape))


def _noise_likelihood(z: Array) -> float:
    """The leave-one-out log-likelihood of a binned kernel estimate, mixed with a Cauchy law."""
    count, step = len(z), 2 * _REACH / _BINS
    # On the asinh scale one bandwidth suits both the centre and the tails.
    position = np.rint((np.arcsinh(z) + _REACH) / step).astype(np.intp)
    inside = (position >= 0) & (position < _BINS)
    counts = np.bincount(position[inside], minlength=_BINS)
    bins, stretch = np.clip(position, 0, _BINS - 1), np.hypot(1, z)
    tail = _TAIL_SHARE / np.pi / stretch / stretch
    best = -np.inf
    for width in _WIDTHS:
        kernel = np.exp(-0.5 * (np.arange(-64, 65) * step / width * (count / 1000) ** 0.2) ** 2)
        others = (np.convolve(counts, kernel, "same")[bins] - 1) * inside
        density = others / (kernel.sum() * step * (count - 1) * stretch)
        best = max(best, float(np.log((1 - _TAIL_SHARE) * density + tail + 1e-300).sum()))
    return best


def held_out_numeric(design: Array, y: Array) -> float:
    """The summed log-density of each y, under a fit that leaves its row out."""
    if not design.shape[1]:
        scale = _typical(y - np.median(y))
        return _noise_likelihood((y - np.median(y)) / scale) - len(y) * float(np.log(scale))
    plain = Ridge(design, _PENALTIES)
    # Clipping and the Student weights keep one gross outlier from bending the whole fit.
    low, high = np.quantile(y, [0.005, 0.995], method="nearest")
    clipped = np.clip(y, low, high)
    residuals = plain.fit(clipped).residuals + y - clipped
    weights = 1 / (_scale(plain, residuals) ** 2 + residuals**2 / 8)
    residuals = Ridge(design, _PENALTIES, weights).fit(y).residuals
    scales = _scale(plain, residuals)
    return _noise_likelihood(residuals / scales) - float(np.log(scales).sum())


def held_out_labels(design: Array, labels: Array) -> float:
    """The summed log-probability of each label, under a fit to the other folds."""
    count, levels = len(labels), labels.max() + 1
    rows, fold = np.arange(count), np.empty(count, dtype=np.intp)
    # Folds that share each level evenly add no noise of their own to the comparison.
    fold[np.argsort(labels, kind="stable")] = rows % _FOLDS
    training = fold != np.arange(_FOLDS)[:, None]
    targets = labels == np.arange(levels)[:, None, None]
    offset = np.log((targets & training).sum(axis=2, keepdims=True) + 0.5)
    design = np.column_stack([np.ones(count), design])

    def probabilities(weights: Array) -> Array:
        return np.asarray(softmax(offset + (weights @ design.T).reshape(levels, _FOLDS, count), 0))

    # Böhning's bound on the Hessian holds for every fold and step, so one inverse serves all.
    inverse = np.linalg.inv(design.T @ design / 2 + _LOGIT_PENALTY * np.eye(design.shape[1]))
    weights = ahead = np.zeros((levels * _FOLDS, design.shape[1]))
    for step in range(_STEPS):
        errors = ((targets - probabilities(ahead)) * training).reshape(-1, count)
        moved = ahead + (errors @ design - _LOGIT_PENALTY * ahead) @ inverse
        weights, ahead = moved, moved + step / (step + 3) * (moved - weights)
    return float(np.log(probabilities(weights)[labels, fold, rows] + 1e-12).sum())
