"""The base's log-scale, by regression on features under a Student likelihood, and its tails."""

from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.default.location import Located
from kcef_graph._fit.features import Basis
from kcef_graph._fit.rows import Sample
from kcef_graph._numerics.bases import StudentBase

_SMALLEST_SCALE = 1e-6
_WORKING = StudentBase(4.0)
_INFORMATION = 2 * _WORKING.df / (_WORKING.df + 3)
_FREE = 30.0
"""A constant feature this large is as good as unpenalised."""


class ScaleSettings(NamedTuple):
    penalty: float
    base: StudentBase


class Scale(NamedTuple):
    """`coefficients` are of the features, and `held_out` is the log-scale without each group."""

    settings: ScaleSettings
    coefficients: Array
    held_out: Array


def _pull(residuals: Array, log_scale: Array) -> Array:
    """The derivative of the log-likelihood in the log-scale."""
    z = residuals * np.exp(-log_scale)
    return np.asarray(-z * _WORKING.grad_logpdf(z) - 1)


def _regress(
    features: Array, residuals: Array, offset: Array, sample: Sample, wanted: float | None
) -> tuple[float, Array, Array]:
    """The penalty (the best, if none is `wanted`), the coefficients and the held-out log-scales.

    The Fisher information of a log-scale is constant, so one eigendecomposition serves every
    scoring step, every penalty and the correction that leaves a group out.
    """
    weight = sample.weight
    sizes, rotation = np.linalg.eigh((features.T * weight) @ features)
    design, sizes = features @ rotation, _INFORMATION * np.maximum(sizes, 0.0)
    weighted, found = design * weight[:, None], np.zeros(len(sizes))
    influence = design * (sample.group_sums(weighted) if sample.grouped else weighted)
    best, best_score = (0.0, found, offset), -np.inf
    for penalty in c.SCALE_PENALTIES:
        for _ in range(6):
            pull = _pull(residuals, offset + design @ found)
            found = found + (pull @ weighted - penalty * found) / (1.2 * sizes + penalty)
        fitted, inverse = offset + design @ found, 1 / (sizes + penalty)
        pull, leverage = _pull(residuals, fitted), (influence @ inverse).clip(0, 0.8)
        move = pull * leverage
        if sample.grouped:
            move = (design * sample.group_sums(weighted * pull[:, None])) @ inverse
        held_out = fitted - move / (1 - _INFORMATION * leverage)
        score = float(weight @ (_WORKING.logpdf(residuals * np.exp(-held_out)) - held_out))
        if wanted is None and score <= best_score:
            break
        best, best_score = (penalty, rotation @ found, held_out), score
        if penalty == wanted:
            break
    return best


def _tails(z: Array, weight: Array, bases: list[StudentBase]) -> tuple[StudentBase, float]:
    """The base, and the log-factor on the scale, that fit standardised residuals best."""
    shifts, z, weight = np.linspace(-0.4, 0.6, 21), z[:2000], weight[:2000]
    scaled = z * np.exp(-shifts)[:, None]
    scores = np.array([base.logpdf(scaled) @ weight for base in bases]) - shifts * weight.sum()
    # Few rows cannot show a heavy tail, so a light one must win by a margin.
    scores -= 0.5 * np.abs(np.log([[base.df / 5] for base in bases]))
    row, column = np.unravel_index(np.argmax(scores), scores.shape)
    return bases[row], float(shifts[column])


def fit_scale(
    located: Located, basis: Basis, values: Array, settings: ScaleSettings | None = None
) -> Scale:
    """Fit at these settings, or choose them. `values` is the basis at the located rows."""
    sample, residuals = located.sample, np.hypot(located.residuals, _SMALLEST_SCALE)
    offset = c.COVERAGE_POWER * basis.features.linear(sample.x)[:, -2]
    level = float(np.log(np.median(residuals * np.exp(-offset)) / 0.74))
    design = np.column_stack([np.full(len(values), _FREE), values])
    wanted = settings.penalty if settings else None
    penalty, found, held_out = _regress(design, residuals, level + offset, sample, wanted)
    bases = [settings.base] if settings else list(map(StudentBase, c.TAIL_DEGREES))
    base, shift = _tails(residuals * np.exp(-held_out), sample.weight, bases)
    coefficients = basis.transform @ found[1:]
    coefficients[len(basis.features.centres)] += level + _FREE * found[0] + shift
    coefficients[-2] += c.COVERAGE_POWER
    return Scale(ScaleSettings(penalty, base), coefficients, held_out + shift)
