"""Regression of the base's log-scale on features, under a Student likelihood."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._numerics.bases import StudentBase

SMALLEST_SCALE = 1e-6

_WORKING = StudentBase(4.0)
_INFORMATION = 2 * _WORKING.df / (_WORKING.df + 3)
_PENALTIES = (300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3)
_DEGREES = (2.5, 4.0, 7.0, 15.0, 50.0)


def _pull(residuals: Array, log_scale: Array) -> Array:
    """The derivative of the log-likelihood in the log-scale."""
    z = residuals * np.exp(-log_scale)
    return np.asarray(-z * _WORKING.grad_logpdf(z) - 1)


def fit_log_scale(features: Array, residuals: Array, offset: Array) -> tuple[float, Array, Array]:
    """An intercept and weights for log-scale - offset, and each row's leave-one-out log-scale.

    The Fisher information of a log-scale is constant, so one eigendecomposition serves every
    scoring step, every penalty and the leave-one-out correction that picks the penalty.
    """
    residuals = np.hypot(residuals, SMALLEST_SCALE)
    start = float(np.log(np.median(residuals * np.exp(-offset)) / 0.74))
    design = np.column_stack([np.full(len(features), 30.0), features])
    sizes, rotation = np.linalg.eigh(design.T @ design)
    design, sizes = design @ rotation, _INFORMATION * np.maximum(sizes, 0.0)
    squares, weights = design * design, np.zeros(len(sizes))
    best = (-np.inf, weights, start + offset)
    for penalty in _PENALTIES:
        for _ in range(6):
            pull = _pull(residuals, start + offset + design @ weights)
            weights = weights + (design.T @ pull - penalty * weights) / (1.2 * sizes + penalty)
        fitted, leverage = start + offset + design @ weights, squares @ (1 / (sizes + penalty))
        held_out = fitted - _pull(residuals, fitted) * leverage / (1 - _INFORMATION * leverage)
        score = float(np.mean(_WORKING.logpdf(residuals * np.exp(-held_out)) - held_out))
        if score <= best[0]:
            break
        best = (score, weights, held_out)
    weights = rotation @ best[1]
    return start + 30.0 * float(weights[0]), weights[1:], best[2]


def fit_tails(z: Array) -> tuple[StudentBase, float]:
    """The Student base and the log-factor on the scale that fit standardised residuals best."""
    shifts = np.linspace(-0.4, 0.6, 21)
    scaled = z[:2000] * np.exp(-shifts)[:, None]
    scores = np.array([StudentBase(df).logpdf(scaled).sum(axis=1) for df in _DEGREES])
    # Few rows cannot show a heavy tail, so a light one must win by a margin.
    scores -= shifts * scaled.shape[1] + 0.5 * np.abs(np.log(np.array(_DEGREES) / 5))[:, None]
    row, column = np.unravel_index(np.argmax(scores), scores.shape)
    return StudentBase(_DEGREES[row]), float(shifts[column])
