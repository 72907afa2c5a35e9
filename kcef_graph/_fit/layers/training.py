"""Stochastic ascent of a likelihood in the weights of some layers.

Arrays have a column for each row, and are in single precision.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.concealing import blurred_ends
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.scaling import fence
from kcef_graph._laws.layers import Layers
from kcef_graph._numerics.soap import Soap

_WARM_UP_STEPS = 20
_LONGEST_GRADIENT = 2.0
"""A gradient is cut to so many times the usual length."""
_LEAST_VARIANCE = 1e-4
"""Whitening magnifies no direction of the standardised parents that has less."""


class Head(Protocol):
    """A likelihood of the outputs. The last `common` of them are the same in every row."""

    @property
    def outputs(self) -> int: ...

    @property
    def common(self) -> int: ...

    def gradient(self, outputs: Array, y: Array) -> Array:
        """Of each row's penalised log-likelihood, in its outputs."""
        ...


class Recipe(NamedTuple):
    """Which design columns the layers read, and how long they learn.

    Attributes:
        shifts: Those of the columns that only add a multiple of themselves to the first output.
    """

    columns: Array
    steps: int
    seed: int
    shifts: tuple[int, ...] = ()


def _gradients(weights: list[Array], head: Head, x: Array, y: Array, weight: Array) -> list[Array]:
    """Back-propagation. The first row of `x` is 1."""
    *hidden, output = weights
    units = c.LAYER_UNITS
    values = np.empty((output.shape[1], len(y)), np.float32)
    values[: len(x)] = x
    slopes = []
    for matrix in hidden:
        size = matrix.shape[1]
        sums = matrix @ values[:size]
        a, b = sums[:units], sums[units:]
        square = 1 + b * b
        flatness = 1 / np.sqrt(square)
        slope = np.empty((2, *a.shape), np.float32)
        np.multiply(b, flatness, out=slope[0])
        np.multiply(a, flatness / square, out=slope[1])
        np.multiply(a, slope[0], out=values[size : size + units])
        slopes.append(slope)
    pull = head.gradient(output @ values, y)
    pull *= weight
    gradients = [pull @ values.T]
    pulls = output.T @ pull
    for matrix, slope in zip(hidden[::-1], slopes[::-1], strict=True):
        size = matrix.shape[1]
        pull = (slope * pulls[size : size + units]).reshape(2 * units, -1)
        gradients.append(pull @ values[:size].T)
        pulls[:size] += matrix.T @ pull
    return gradients[::-1]


def _batches(rows: int, rng: np.random.Generator) -> Iterator[Array]:
    """Without end, and each row once in each pass."""
    while True:
        yield from np.array_split(rng.permutation(rows), max(rows // c.BATCH_ROWS(rows), 1))


def _free_weights(head: Head, inputs: int, shifts: int) -> list[Array]:
    """1 for each weight that is learned, and 0 for the others. The shifts are the last inputs."""
    *sizes, last = inputs + c.LAYER_UNITS * np.arange(c.LAYERS + 1)
    hidden = [np.ones((2 * c.LAYER_UNITS, size), np.float32) for size in sizes]
    output = np.ones((head.outputs, last), np.float32)
    output[head.outputs - head.common :, 1:] = 0
    for matrix in (*hidden, output[1:]):
        matrix[:, inputs - shifts : inputs] = 0
    return [*hidden, output]


def _ascend(head: Head, x: Array, y: Array, weight: Array, recipe: Recipe) -> list[Array]:
    rng, free = np.random.default_rng(recipe.seed), _free_weights(head, len(x), len(recipe.shifts))
    weights = [own * rng.normal(0, 0.7 / own.shape[1] ** 0.5, own.shape) for own in free[:-1]]
    weights = [own.astype(np.float32) for own in (*weights, np.zeros(free[-1].shape))]
    states, usual = list(map(Soap, weights)), np.inf
    for step, rows in zip(range(recipe.steps), _batches(len(y), rng), strict=False):
        gradients = _gradients(weights, head, x.take(rows, axis=1), y[rows], weight[rows])
        gradients = list(map(np.multiply, gradients, free))
        length = sum(float(np.vdot(own, own)) for own in gradients) ** 0.5
        if not 0 < length < np.inf:
            continue
        cut = min(length, _LONGEST_GRADIENT * usual)
        usual = 0.95 * usual + 0.05 * cut if usual < np.inf else cut
        share = min((step + 1) / _WARM_UP_STEPS, 1.0, 1.5 * (1 - step / recipe.steps))
        rate = c.LEARNING_RATE * share
        for matrix, gradient, state, is_free in zip(weights, gradients, states, free, strict=True):
            matrix *= 1 - rate * c.WEIGHT_DECAY
            matrix += state.step(gradient * (cut / length / len(rows)), rate)
            matrix *= is_free
    return weights


def _whitener(centred: Array) -> Array:
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    return np.asarray(axes / np.sqrt(np.maximum(variances, _LEAST_VARIANCE)))


def train(head: Head, sample: Sample, recipe: Recipe) -> Layers:
    """They learn from whitened parents, in which a sibling's residual is as large as the rest."""
    box = blurred_ends(sample.x, fence(sample.x))
    shifts = np.array(recipe.shifts, np.intp)
    columns = np.r_[np.setdiff1d(recipe.columns, shifts), shifts]
    x = sample.x.clip(*box)[:, columns]
    centre = x.mean(axis=0)
    parts = np.hsplit(x - centre, [len(columns) - len(shifts)])
    whitener = linalg.block_diag(*map(_whitener, parts))
    entry = np.zeros((1 + box.shape[1], 1 + len(centre)))
    entry[0] = np.r_[1, -centre @ whitener]
    entry[1 + columns, 1:] = whitener
    white = np.vstack([np.ones(len(x)), ((x - centre) @ whitener).T], dtype=np.float32)
    y, weight = (own.astype(np.float32) for own in (sample.y, sample.weight / sample.weight.mean()))
    *hidden, output = (
        np.vstack([entry @ matrix.T[: len(white)], matrix.T[len(white) :]])
        for matrix in _ascend(head, white, y, weight, recipe)
    )
    return Layers(box, tuple(hidden), output)
