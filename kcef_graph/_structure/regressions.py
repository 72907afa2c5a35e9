"""Held-out likelihoods of quick regressions: location and scale for numbers, logits for labels."""

from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit.rows import Sample
from kcef_graph._numerics.ridge import Ridge

_PENALTIES = 10.0 ** np.arange(-3.0, 5.0)
_LEAST_SCALE = 1e-3
_TAIL_SHARE = 0.03
_BINS, _REACH = 256, 4.0
_WIDTHS = (0.06, 0.12, 0.24)
_FOLDS, _STEPS, _LOGIT_PENALTY = 5, 30, 1.0
_RESIDUAL_LEVELS = 4


class HeldOut(NamedTuple):
    """A weighted sum of log-likelihoods, and columns of what the fit leaves unexplained."""

    total: float
    residuals: Array


def _median(values: Array) -> float:
    """The upper one, at a fifth of the cost of `np.median`."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _typical(residuals: Array) -> float:
    return max(_median(np.abs(residuals)) / 0.6745, _LEAST_SCALE)


def _scale(ridge: Ridge, residuals: Array, starts: Array) -> Array:
    """Each row's spread, as predicted from the other groups."""
    # The offset stops residuals near zero from dominating a regression on logarithms.
    size = np.log(np.abs(residuals) + 0.3 * _typical(residuals))
    fitted = (size - ridge.fit(size, starts).residuals).clip(size.min(), size.max())
    # One scoring step of a Laplace likelihood removes the offset's bias where the spread is small.
    ratios = np.abs(residuals) / np.exp(fitted) + 1e-9
    ratios = np.minimum(ratios, 6 * _median(ratios))
    working = fitted + ratios / ratios.mean() - 1
    fitted = working - ridge.fit(working, starts).residuals
    shape = np.exp(fitted.clip(working.min(), working.max()))
    shape /= shape.mean()
    return np.asarray(shape * _typical(residuals / shape))


def _noise_likelihood(z: Array, weight: Array) -> float:
    """The leave-one-out log-likelihood of a binned kernel estimate, mixed with a Cauchy law."""
    z, count, step = z.astype(float), weight.sum(), 2 * _REACH / _BINS
    # On the asinh scale one bandwidth suits both the centre and the tails.
    position = np.rint((np.arcsinh(z) + _REACH) / step).astype(np.intp)
    inside = (position >= 0) & (position < _BINS)
    bins, stretch = position.clip(0, _BINS - 1), np.sqrt(1 + z * z)
    counts, tail = np.bincount(bins, weight * inside, _BINS), _TAIL_SHARE / np.pi / stretch**2
    share = (1 - _TAIL_SHARE) * inside / (step * np.maximum(count - weight, 1e-9) * stretch)
    best = -np.inf
    for width in _WIDTHS:
        kernel = np.exp(-0.5 * (np.arange(-64, 65) * step / width * (count / 1000) ** 0.2) ** 2)
        others = np.maximum(np.convolve(counts, kernel, "same")[bins] - weight, 0.0)
        best = max(best, float(weight @ np.log(others * share / kernel.sum() + tail + 1e-300)))
    return best


def _standard(residuals: Array, scales: Array, weight: Array) -> HeldOut:
    z = residuals / scales
    total = _noise_likelihood(z, weight) - float(weight @ np.log(scales, dtype=float))
    return HeldOut(total, np.column_stack([z, np.abs(z)]).clip(-3, 3))


def held_out_numeric(design: Array, responses: list[Array], rows: Sample) -> list[HeldOut]:
    """For each response, its log-density under fits that leave each group out."""
    weight, starts, found = rows.weight, rows.starts, []
    plain = Ridge(design, _PENALTIES, weight) if design.shape[1] else None
    for y in responses:
        if plain is None:
            residuals = y - _median(y)
            found.append(_standard(residuals, np.full(len(y), _typical(residuals)), weight))
            continue
        # Clipping and the Student weights keep one gross outlier from bending the whole fit.
        skip = round(0.005 * (len(y) - 1))
        clipped = y.clip(*np.sort(y)[[skip, -1 - skip]])
        residuals = plain.fit(clipped, starts).residuals + y - clipped
        robust = weight / (_scale(plain, residuals, starts) ** 2 + residuals**2 / 8)
        residuals = Ridge(design, _PENALTIES, robust).fit(y, starts).residuals
        found.append(_standard(residuals, _scale(plain, residuals, starts), weight))
    return found


def _folds(labels: Array, rows: Sample) -> Array:
    """Folds that share each level evenly add no noise of their own to a comparison."""
    sizes, fold = np.diff(rows.starts, append=len(rows)), np.empty(len(rows.starts), np.intp)
    fold[np.argsort(labels[rows.starts], kind="stable")] = np.arange(len(fold)) % _FOLDS
    return fold.repeat(sizes)


def held_out_labels(design: Array, labels: Array, rows: Sample) -> HeldOut:
    """The log-probability of the labels, under fits to the other folds."""
    count, levels, fold = len(labels), labels.max() + 1, _folds(labels, rows)
    training = ((fold != np.arange(_FOLDS)[:, None]) * rows.weight).astype(np.float32)
    targets = labels == np.arange(levels)[:, None, None]
    offset = np.log((targets * training).sum(axis=2, keepdims=True) + 0.5)
    design = np.column_stack([np.ones(count), design])
    # Böhning's bound on the Hessian holds for every fold and step, so one inverse serves all.
    bound = (design.T * rows.weight) @ design / 2 + _LOGIT_PENALTY * np.eye(design.shape[1])
    inverse, design = np.linalg.inv(bound).astype(np.float32), design.astype(np.float32)

    def probabilities(weights: Array) -> Array:
        logits = offset + (weights @ design.T).reshape(levels, _FOLDS, count)
        odds = np.exp(logits - logits.max(axis=0))
        return np.asarray(odds / odds.sum(axis=0))

    weights = ahead = np.zeros((levels * _FOLDS, design.shape[1]), np.float32)
    for step in range(_STEPS if design.shape[1] > 1 else 0):
        errors = ((targets - probabilities(ahead)) * training).reshape(-1, count)
        moved = ahead + (errors @ design - _LOGIT_PENALTY * ahead) @ inverse
        weights, ahead = moved, moved + step / (step + 3) * (moved - weights)
    held = probabilities(weights)[:, fold, np.arange(count)].astype(float)
    total = rows.weight @ np.log(held[labels, np.arange(count)] + 1e-12)
    return HeldOut(float(total), (targets[:, 0] - held)[: min(levels - 1, _RESIDUAL_LEVELS)].T)
