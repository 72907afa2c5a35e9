"""Whitened features of the parents, in which an RKHS norm is a plain sum of squares."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.concealing import centres_near
from kcef_graph._laws.features import Features
from kcef_graph._numerics.landmarks import radial_landmarks

CONSTANT_WEIGHT = 2.0
_FARTHEST = 100.0
"""No landmark lies further out, since distances to it would lose all of their digits."""
_SHIFT_STEPS = 8
"""A median is one row's value, so it is rounded to this part of a deviation."""


class Basis(NamedTuple):
    """`features(inputs) @ transform`, whose columns are orthogonal on the rows that chose it."""

    features: Features
    transform: Array

    def __call__(self, inputs: Array) -> Array:
        return np.asarray(self.features(inputs) @ self.transform)

    def constant(self) -> "Basis":
        """The one column that is the same in every row."""
        column = np.eye(len(self.transform), 1, -len(self.features.centres))
        return self._replace(transform=CONSTANT_WEIGHT * column)


def build_basis(
    inputs: Array,
    groups: Array,
    inverse_bandwidths: Array | None,
    linear_weights: Array,
    landmarks: int,
    rng: np.random.Generator,
) -> tuple[Basis, Array]:
    """Nyström features if there are bandwidths, a constant and the inputs; and their values."""
    centres, whitener = np.empty((0, inputs.shape[1])), np.empty((0, 0))
    if inverse_bandwidths is None:
        inverse_bandwidths = np.zeros(inputs.shape[1])
    else:
        points = np.clip(inputs, -_FARTHEST, _FARTHEST) * inverse_bandwidths
        found = radial_landmarks(c.SMOOTH_KERNEL, points, landmarks, 2e-5, rng)
        near = centres_near(points, found.rows, groups, np.eye(points.shape[1]), rng)
        found = radial_landmarks(c.SMOOTH_KERNEL, near, landmarks, 0.0, rng)
        centres, whitener = near[found.rows], found.whitener()
    shift = np.round(np.median(inputs, axis=0) * _SHIFT_STEPS) / _SHIFT_STEPS
    gain = np.ones(inputs.shape[1])
    features = Features(c.SMOOTH_KERNEL, inverse_bandwidths, centres, shift, gain, c.LINEAR_LIMIT)
    transform = linalg.block_diag(whitener, np.diag(np.r_[CONSTANT_WEIGHT, linear_weights]))
    values = features(inputs) @ transform
    sizes, rotation = np.linalg.eigh(values.T @ values)
    rotation = rotation[:, sizes > 1e-9 * sizes[-1]][:, ::-1]
    return Basis(features, transform @ rotation), values @ rotation
