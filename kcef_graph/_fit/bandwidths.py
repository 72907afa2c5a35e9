"""One bandwidth per parent, by the marginal likelihood of blocks of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg

from kcef_graph._common.types import Array
from kcef_graph._fit.marginal import Blocks, Marginal, Parameters
from kcef_graph._fit.rows import Sums, add
from kcef_graph._numerics.kernels import RationalKernel

SMOOTH_KERNEL = RationalKernel(32.0, 4)
"""Within 0.02 of the Gaussian kernel exp(-s / 2) everywhere."""
SKETCH_ROWS = 512

_LOWEST, _HIGHEST = -14.0, 6.0
_ONE_BLOCK = 300
_LONGEST_STEP = 1.5
_ENOUGH = 1e-3
"""A search ends when its next step promises under this many nats a row."""
_SHEAR_PRECISION = 10.0
_SPARSITY, _FREE_SHARPNESS = 0.5, 0.5


def _random_blocks(size: int, rows: int, block: int) -> Array:
    rows = min(size, rows)
    count = 1 if rows <= 1.6 * block else round(rows / block)
    return np.arange(rows - rows % count).reshape(count, -1)


def _local_blocks(points: Array, rows: int, block: int, rng: np.random.Generator) -> Array:
    """Random cells of a tree that halves the points along their main axis.

    Rows in a cell are as close as in the whole table, so short bandwidths show their worth.
    """
    pending, cells = [np.arange(len(points))], []
    while pending:
        members = pending.pop()
        parts = round(len(members) / block)
        if parts <= 1:
            cells.append(members)
            continue
        centred = points[members] - points[members].mean(axis=0)
        axis = centred[np.argmax(np.vecdot(centred, centred))]
        for _ in range(4):
            axis = centred.T @ (centred @ axis)
            axis /= np.linalg.norm(axis) or 1.0
        order = members[np.argsort(centred @ axis, kind="stable")]
        pending += np.split(order, [len(members) * (parts // 2) // parts])
    shortest = min(map(len, cells))
    return np.array(
        [cells[i][:shortest] for i in rng.permutation(len(cells))[: round(rows / block)]]
    )


class Optimum(NamedTuple):
    vector: Array
    loss: float


@dataclass(frozen=True, eq=False)
class _Point:
    """Minus the log posterior at a vector."""

    vector: Array
    loss: float
    marginals: list[Marginal]
    prior: Sums

    @cached_property
    def derivatives(self) -> Sums:
        return add([self.prior, *(marginal.derivatives() for marginal in self.marginals)])


@dataclass(frozen=True, eq=False)
class Search:
    """A maximum a posteriori search, for the parameter vector."""

    parameters: Parameters
    mean: Array
    precision: Array
    upper: Array

    @classmethod
    def of(cls, parameters: Parameters, rows: int, scales: Array, variances: Array) -> "Search":
        count = int(parameters.groups.max()) + 1
        mean = np.log(np.r_[np.repeat(scales / np.sqrt(count), count), variances])
        # With few rows per parent, the bandwidths stay near their common starting value.
        tightness = 0.1 + 4 * count / rows
        # A second term's bandwidths are tied to the first's, so an irrelevant parent leaves both.
        steps = np.eye(len(scales)) - np.eye(len(scales), k=-1)
        tied = np.kron(steps.T @ steps, tightness * np.eye(count))
        precision = linalg.block_diag(tied, 0.03 * np.eye(len(variances)))
        return cls(parameters, mean, precision, np.full(len(mean), _HIGHEST))

    def sheared(self) -> "Search":
        zeros = np.zeros(len(self.parameters.groups) ** 2)
        return Search(
            self.parameters,
            np.r_[self.mean, zeros],
            linalg.block_diag(self.precision, np.diag(zeros + _SHEAR_PRECISION)),
            np.r_[self.upper, zeros + _HIGHEST],
        )

    def _prior(self, vector: Array) -> tuple[float, Array, Array]:
        """Minus the log prior, with its gradient and curvature.

        Beside the normal prior, a short bandwidth costs a few nats, whatever its length. That
        drops the parents that would only fit noise, and spares those that matter.
        """
        pull, count = self.precision @ (vector - self.mean), self.parameters.bandwidths
        cost, stiffness = 0.5 * pull @ (vector - self.mean), np.zeros(len(vector))
        sharpness = np.exp(2 * vector[:count]) / _FREE_SHARPNESS**2
        cost += _SPARSITY * np.log1p(sharpness).sum()
        pull[:count] += 2 * _SPARSITY * sharpness / (1 + sharpness)
        stiffness[:count] += 4 * _SPARSITY * sharpness / (1 + sharpness) ** 2
        return float(cost), pull, self.precision + np.diag(stiffness)

    def _at(self, start: Array, data: list[Blocks]) -> _Point:
        """The posterior at `start`, which takes the prior's mean where it is too short."""
        vector = np.minimum(np.r_[start, self.mean[len(start) :]], self.upper)
        cost, *prior = self._prior(vector)
        marginals = [Marginal(self.parameters, vector, blocks) for blocks in data]
        return _Point(vector, cost + sum(m.value for m in marginals), marginals, tuple(prior))

    def promise(self, start: Array, data: list[Blocks]) -> float:
        """The nats that one Newton step from `start` expects to gain: a score test."""
        gradient, curvature = self._at(start, data).derivatives
        return float(gradient @ np.linalg.solve(curvature, gradient)) / 2

    def run(
        self, starts: list[Array], data: list[Blocks], steps: int, favours: ArrayLike = 0.0
    ) -> Optimum:
        """Levenberg-Marquardt steps from the best start, once each is credited `favours` nats."""
        points = [self._at(start, data) for start in starts]
        point = points[np.argmin(np.subtract([point.loss for point in points], favours))]
        rows, damping = sum(blocks.y[:, 0].size for blocks in data), 1.0
        for _ in range(steps):
            vector, (gradient, curvature) = point.vector, point.derivatives
            free = ~((vector >= self.upper) & (gradient < 0) | (vector <= _LOWEST) & (gradient > 0))
            system = curvature[np.ix_(free, free)] + damping * np.eye(free.sum())
            step = np.zeros(len(vector))
            step[free] = -np.linalg.solve(system, gradient[free])
            if -step @ gradient < _ENOUGH * max(rows, 300):
                break
            while np.abs(step).max() > _LONGEST_STEP:
                system += (damping := 2 * damping) / 2 * np.eye(len(system))
                step[free] = -np.linalg.solve(system, gradient[free])
            trial = self._at(np.maximum(vector + step, _LOWEST), data)
            if trial.loss < point.loss:
                point, damping = trial, damping / 4
            else:
                damping = 4 * max(damping, 1.0)
        return Optimum(point.vector, point.loss)


def location_parameters(groups: Array) -> Parameters:
    """A smooth term for the trend, and a Cauchy term for what is local."""
    return Parameters((SMOOTH_KERNEL, RationalKernel(1.0, 0)), groups)


def _echo(parameters: Parameters, vector: Array) -> Array:
    """A start at which the local term is a sharper, fainter copy of the trend's.

    Once that term is smooth, no gradient leads it back to detail, so this start is favoured.
    """
    count, echo = parameters.bandwidths // 2, vector.copy()
    echo[count : 2 * count] = vector[:count] + np.log(8.0)
    echo[2 * count + 1] = vector[2 * count + 3] - np.log(10.0)
    return echo


def _twins(parameters: Parameters, vector: Array) -> Array:
    """A start at which half of the noise is shared by rows with nearly the same parents."""
    count, twins = parameters.bandwidths // 2, vector.copy()
    twins[count : 2 * count] = np.log(50.0)
    twins[[2 * count + 1, 2 * count + 3]] = vector[2 * count + 3] - np.log(2.0)
    return twins


def _location_search(parameters: Parameters, rows: int) -> Search:
    return Search.of(parameters, rows, np.array([0.7, 2.0]), np.array([0.5, 0.1, 0.2, 0.2]))


def sketch_location(
    parameters: Parameters, x: Array, y: Array, start: Array | None
) -> tuple[Array, float]:
    """Parameters from random blocks, which see the trend, and their log-posterior per row."""
    search, whole = _location_search(parameters, len(x)), len(x) <= _ONE_BLOCK
    rows = np.arange(len(x))[None] if whole else _random_blocks(len(x), SKETCH_ROWS, 128)
    steps = 20 if whole else 5 if start is None else 3
    data = [Blocks.at(rows, x, y[:, None])]
    found = search.run([search.mean if start is None else start], data, steps)
    return found.vector, -found.loss / rows.size


def tune_location(
    parameters: Parameters, x: Array, y: Array, rough: Array, rng: np.random.Generator
) -> Array:
    """Refine a sketch on local blocks, with a few random ones so that the trend is not lost."""
    size, columns = x.shape
    if size <= _ONE_BLOCK:
        return rough
    search, y, block = _location_search(parameters, size), y[:, None], 128 if size < 2000 else 160

    def mixed(vector: Array, growth: float = 1.0) -> list[Blocks]:
        metric = parameters.inverse_bandwidths(vector).sum(axis=0)
        width = int(growth * block)
        near = _local_blocks(x * metric, (8 if size < 2000 else 14) * width, width, rng)
        return [Blocks.at(rows, x, y) for rows in (near, _random_blocks(size, 2 * width, width))]

    starts = [rough, _echo(parameters, rough), _twins(parameters, rough)]
    found, _ = search.run(starts, mixed(rough), 8, favours=[0, 20, 0])
    if size < 2000:
        return found
    blocks = mixed(found)
    # Noise alone promises half a nat for each of the shear's columns² parameters.
    sheared = search.sheared() if size >= 40 * columns**2 > 40 else None
    if sheared and sheared.promise(found, blocks) > 2 * columns**2 + 30:
        return sheared.run([found], mixed(found, 1.5), 20).vector
    return search.run([found], blocks, 3).vector


def rank_waves(values: Array, orders: range) -> Array:
    """Cosines of the ranks: targets whose conditional means describe a conditional's shape."""
    ranks = (pd.Series(values).rank().to_numpy() - 0.5) / len(values)
    return np.asarray(np.sqrt(2) * np.cos(np.pi * np.outer(ranks, orders)))


def tune_shape(x: Array, targets: Array, groups: Array, sharpest_last: float = np.inf) -> Array:
    """Inverse bandwidths for features from which standardised `targets` are best predicted."""
    parameters = Parameters((SMOOTH_KERNEL,), groups)
    search = Search.of(parameters, len(x), np.array([0.7]), np.array([0.1, 0.02, 0.8]))
    last = parameters.bandwidths - 1
    search.upper[last] = min(search.upper[last], np.log(sharpest_last))
    data = [Blocks.at(_random_blocks(len(x), 720 if len(x) < 2000 else 1120, 80), x, targets)]
    sharper = (np.arange(len(search.mean)) < last + np.isinf(sharpest_last)) * np.log(3.0)
    found = search.run([search.mean + k * sharper for k in range(3)], data, 4, [0, -2, -4])
    return np.asarray(parameters.inverse_bandwidths(found.vector)[0])
