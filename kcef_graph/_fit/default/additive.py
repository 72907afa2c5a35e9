"""Detail that one parent adds by itself, as in an additive model.

A joint kernel that is sharp enough to see it has too few rows within reach.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from kcef_graph._common.types import Array
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._fit import constants as c
from kcef_graph._fit.marginal import Covariance, Gram, OwnEffect
from kcef_graph._fit.rows import Sample
from kcef_graph._laws.regression import Term
from kcef_graph._numerics.kernels import gram
from kcef_graph._numerics.landmarks import cholesky

_SIZES = np.logspace(-2.5, 1.5, 17)
"""The variances on offer, as multiples of the noise's."""


def _unit_effects(x: Array) -> Iterator[OwnEffect]:
    """One of variance 1 for each column with many values. Few have indicators of their own."""
    for column, axis in zip(x.T, np.eye(x.shape[1]), strict=True):
        if len(np.unique(column)) > FEW_VALUES:
            knots = np.unique([run.mean() for run in np.array_split(np.sort(column), c.OWN_KNOTS)])[
                :, None
            ]
            values, vectors = np.linalg.eigh(gram(c.LOCAL_KERNEL, *[c.OWN_SHARPNESS * knots] * 2))
            root = vectors[:, values > 1e-3] / np.sqrt(values[values > 1e-3])
            term = Term(c.LOCAL_KERNEL, c.OWN_SHARPNESS * axis[:, None], 1.0)
            yield OwnEffect(term, knots * axis, root)


def _best_size(features: Array, y: Array, sizes: Array) -> tuple[float, float]:
    """The most nats of marginal likelihood that whitened features add, and at which variance."""
    squares, rotation = np.linalg.eigh(features.T @ features)
    growth = 1 + sizes[:, None] * squares
    gains = 0.5 * (sizes[:, None] * (y @ features @ rotation) ** 2 / growth - np.log(growth)).sum(1)
    return float(gains.max()), float(sizes[gains.argmax()])


def _whitened(covariance: Covariance, sample: Sample, values: Array) -> Array:
    joint, noise = Gram(covariance, sample.x), covariance.noise / sample.weight
    matrix = joint.upper(float if covariance.shared else joint.precision(noise))
    if covariance.shared:
        matrix += covariance.shared * (sample.group[:, None] == sample.group)
    matrix.flat[:: len(matrix) + 1] += noise + 1e-13 * np.trace(matrix)
    white = linalg.solve_triangular(cholesky(matrix), values.astype(matrix.dtype), lower=True)
    return np.asarray(white, dtype=float)


def own_effects(covariance: Covariance, sample: Sample) -> tuple[OwnEffect, ...]:
    """Those that raise the marginal likelihood of a process with this covariance."""
    sample = sample[: c.OWN_ROWS]
    if sample.x.shape[1] < 2 or len(sample.starts) < c.OWN_GROUPS:
        return ()
    if not (effects := list(_unit_effects(sample.x))):
        return ()
    columns = [sample.values[:, -1:], *(effect(sample.x) for effect in effects)]
    values, count = np.hstack(columns), -(-len(sample) // c.OWN_BLOCK_ROWS)
    runs = np.array_split(np.arange(len(sample)), count)
    white = np.vstack([_whitened(covariance, sample[rows], values[rows]) for rows in runs])
    y, *parts = np.hsplit(white, np.cumsum([part.shape[1] for part in columns[:-1]]))
    found = [_best_size(part, y[:, 0], _SIZES * covariance.noise) for part in parts]
    return tuple(
        effect._replace(root=effect.root * np.sqrt(size))
        for effect, (gain, size) in zip(effects, found, strict=True)
        if gain > c.OWN_EVIDENCE
    )
