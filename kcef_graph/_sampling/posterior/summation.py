"""Exact sums over unknown cells that have few values."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.sweep import sweep
from kcef_graph._sampling.posterior.importance import Condition, Particles, log_condition


def combinations(joint: Joint) -> Array:
    """How many ways there are to fill each problem, which may be infinitely many."""
    powers = np.log2(joint.value_counts).sum(axis=1)
    return np.where(powers > 60, np.inf, np.round(2.0 ** np.minimum(powers, 60)))


def settings(joint: Joint, chosen: Array) -> Array:
    """Every combination of values for the `chosen` slots, of which each problem has equally many.

    The shape is (problems, combinations, width), with NaN in the other slots.
    """
    sizes = np.where(chosen, joint.value_counts, 1).astype(np.intp)
    strides = np.cumprod(sizes, axis=1) // sizes
    digits = np.arange(sizes[0].prod())[:, None] // strides[:, None] % sizes[:, None]
    preset = np.full(digits.shape, np.nan)
    for position in np.unique(joint.columns[chosen]).tolist():
        problems, slots = np.nonzero(chosen & (joint.columns == position))
        preset[problems, :, slots] = np.asarray(joint.few_values(position))[
            digits[problems, :, slots]
        ]
    return preset


def summed(joint: Joint, condition: Condition | None = None) -> Particles:
    """Every combination of the unknown cells, for problems with equally many."""
    preset = settings(joint, joint.is_random & joint.has_value)
    points = np.zeros(preset.shape)
    swept = sweep(joint, points, preset)
    priors = log_condition(joint, condition, swept)
    return Particles(joint, *swept, points, priors, np.zeros(priors.shape), is_exact=True)
