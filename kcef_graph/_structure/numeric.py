"""The leave-one-out likelihood of a location-scale regression with freely shaped noise."""

import numpy as np

from kcef_graph._common.types import Array

_PENALTIES = 10.0 ** np.arange(-3.0, 5.0)
_LEAST_SCALE = 1e-3
_TAIL_SHARE = 0.03
_BINS, _REACH = 256, 4.0
_WIDTHS = (0.06, 0.12, 0.24)


class _Ridge:
    """Weighted ridge regression with a free intercept, at every penalty at once."""

    def __init__(self, design: Array, weights: Array) -> None:
        self.weights = weights / weights.mean()
        centred = design - self.weights @ design / len(design)
        variances, axes = np.linalg.eigh((centred.T * self.weights) @ centred)
        self.basis = centred @ axes
        self.shrinkage = 1 / (variances[:, None] + _PENALTIES)
        leverage = self.weights[:, None] * (self.basis**2 @ self.shrinkage + 1 / len(design))
        self.slack = np.maximum(1 - leverage, 1e-9)

    def residuals(self, y: Array) -> Array:
        """Leave-one-out residuals, at the penalty that makes them least."""
        y = y - self.weights @ y / len(y)
        fitted = self.basis @ (self.shrinkage * ((self.weights * y) @ self.basis)[:, None])
        residuals = (y[:, None] - fitted) / self.slack
        return np.asarray(residuals[:, np.argmin(self.weights @ residuals**2)])


def _typical(residuals: Array) -> float:
    return max(float(np.median(np.abs(residuals))) / 0.6745, _LEAST_SCALE)


def _scale(ridge: _Ridge, residuals: Array) -> Array:
    """Each row's spread, as predicted from the other rows."""
    # The offset stops residuals near zero from dominating a regression on logarithms.
    size = np.log(np.abs(residuals) + 0.3 * _typical(residuals))
    fitted = np.clip(size - ridge.residuals(size), size.min(), size.max())
    # One scoring step of a Laplace likelihood removes the offset's bias where the spread is small.
    ratios = np.abs(residuals) / np.exp(fitted) + 1e-9
    ratios = np.minimum(ratios, 6 * np.median(ratios))
    working = fitted + ratios / ratios.mean() - 1
    shape = np.exp(np.clip(working - ridge.residuals(working), working.min(), working.max()))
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
    plain = _Ridge(design, np.ones(len(y)))
    # Clipping and the Student weights keep one gross outlier from bending the whole fit.
    low, high = np.quantile(y, [0.005, 0.995], method="nearest")
    clipped = np.clip(y, low, high)
    residuals = plain.residuals(clipped) + y - clipped
    weights = 1 / (_scale(plain, residuals) ** 2 + residuals**2 / 8)
    residuals = _Ridge(design, weights).residuals(y)
    scales = _scale(plain, residuals)
    return _noise_likelihood(residuals / scales) - float(np.log(scales).sum())
