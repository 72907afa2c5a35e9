"""One bandwidth per parent, by the marginal likelihood of blocks of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.marginal import Blocks, Marginal, Parameters
from kcef_graph._fit.protocol import Design
from kcef_graph._fit.rows import Sample, Sums, add

_LOWEST, _HIGHEST = -14.0, 6.0
_LONGEST_STEP = 1.5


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
    def of(
        cls,
        parameters: Parameters,
        rows: int,
        scales: tuple[float, ...],
        variances: tuple[float, ...],
    ) -> "Search":
        variances += (variances[-1] / 2,) * parameters.grouped
        count = int(parameters.parent.max()) + 1
        mean = np.log(np.r_[np.repeat(scales, count) / np.sqrt(count), variances])
        # With few rows per parent, the bandwidths stay near their common starting value.
        tightness = 0.1 + 4 * count / rows
        # A second term's bandwidths are tied to the first's, so an irrelevant parent leaves both.
        steps = np.eye(len(scales)) - np.eye(len(scales), k=-1)
        tied = np.kron(steps.T @ steps, tightness * np.eye(count))
        precision = linalg.block_diag(tied, 0.03 * np.eye(len(variances)))
        return cls(parameters, mean, precision, np.full(len(mean), _HIGHEST))

    def sheared(self) -> "Search":
        zeros = np.zeros(len(self.parameters.parent) ** 2)
        return Search(
            self.parameters,
            np.r_[self.mean, zeros],
            linalg.block_diag(self.precision, np.diag(zeros + c.SHEAR_PRECISION)),
            np.r_[self.upper, zeros + _HIGHEST],
        )

    def _prior(self, vector: Array) -> tuple[float, Array, Array]:
        """Minus the log prior, with its gradient and curvature.

        Beside the normal prior, a short bandwidth costs a few nats, whatever its length. That
        drops the parents that would only fit noise, and spares those that matter.
        """
        pull, count = self.precision @ (vector - self.mean), self.parameters.bandwidths
        cost, stiffness = 0.5 * pull @ (vector - self.mean), np.zeros(len(vector))
        sharpness = np.exp(2 * vector[:count]) / c.FREE_SHARPNESS**2
        cost += c.SPARSITY * np.log1p(sharpness).sum()
        pull[:count] += 2 * c.SPARSITY * sharpness / (1 + sharpness)
        stiffness[:count] += 4 * c.SPARSITY * sharpness / (1 + sharpness) ** 2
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
            if -step @ gradient < c.SEARCH_GAIN * max(rows, c.ONE_BLOCK_ROWS):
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


def location_parameters(design: Design, sample: Sample) -> Parameters:
    """A smooth term for the trend, and a Cauchy term for what is local."""
    return Parameters((c.SMOOTH_KERNEL, c.LOCAL_KERNEL), design.parent, sample.grouped)


def _sharper_detail(parameters: Parameters, vector: Array) -> Array:
    """A start at which the local term is a sharper, fainter copy of the trend's."""
    count, start = parameters.bandwidths // 2, vector.copy()
    start[count : 2 * count] = vector[:count] + np.log(8.0)
    start[2 * count + 1] = vector[2 * count + 3] - np.log(10.0)
    return start


def _shared_noise(parameters: Parameters, vector: Array, sharpness: float, share: float) -> Array:
    """A start at which a `share` of the noise is common to rows with nearly the same parents."""
    count, start = parameters.bandwidths // 2, vector.copy()
    start[count : 2 * count] = np.log(sharpness)
    start[[2 * count + 1, 2 * count + 3]] = vector[2 * count + 3] + np.log([share, 1 - share])
    return start


def _location_search(parameters: Parameters, sample: Sample) -> Search:
    return Search.of(parameters, len(sample.starts), c.LOCATION_SHARPNESS, c.LOCATION_VARIANCES)


def _regression_blocks(rows: Array, sample: Sample) -> Blocks:
    return Blocks.at(rows, sample.having(sample.x), sample.values[:, -1:])


def sketch_location(
    parameters: Parameters, sample: Sample, start: Array | None
) -> tuple[Array, float]:
    """Parameters from random blocks, which see the trend, and their log-posterior per row."""
    search, size = _location_search(parameters, sample), len(sample)
    rows, steps = np.arange(size)[None], 20
    if size > c.ONE_BLOCK_ROWS:
        rows = _random_blocks(size, c.SKETCH_ROWS, c.BLOCK_ROWS.least)
        steps = 5 if start is None else 3
    starts = [search.mean if start is None else start]
    found = search.run(starts, [_regression_blocks(rows, sample)], steps)
    return found.vector, -found.loss / rows.size


def tune_location(
    parameters: Parameters, sample: Sample, sketch: Array, rng: np.random.Generator
) -> Array:
    """Refine a sketch on local blocks, with a few random ones so that the trend is not lost."""
    size, columns = sample.x.shape
    if size <= c.ONE_BLOCK_ROWS:
        return sketch
    search, most = _location_search(parameters, sample), c.LOCAL_BLOCKS(size)

    def mixed(vector: Array, count: int, growth: float = 1.0) -> list[Blocks]:
        metric, width = (
            parameters.inverse_bandwidths(vector).sum(axis=0),
            int(growth * c.BLOCK_ROWS(size)),
        )
        near = _local_blocks(sample.x * metric, count * width, width, rng)
        return [
            _regression_blocks(rows, sample)
            for rows in (near, _random_blocks(size, 2 * width, width))
        ]

    starts = [
        sketch,
        _sharper_detail(parameters, sketch),
        _shared_noise(parameters, sketch, 6 / np.sqrt(parameters.bandwidths / 2), 0.9),
        _shared_noise(parameters, sketch, 50.0, 0.5),
    ]
    # No gradient leads a smooth local term back to detail, so starts that have some are favoured.
    found, _ = search.run(
        starts, mixed(sketch, min(most, c.FIRST_BLOCKS)), 8, favours=[0, 20, 20, 0]
    )
    if size < c.BLOCK_ROWS.stop:  # the blocks held most of the rows, so new ones would add little
        return found
    blocks = mixed(found, most)
    # Noise alone promises half a nat for each of the shear's columns² parameters.
    sheared = search.sheared() if columns > 1 and size >= c.SHEAR_ROWS * columns**2 else None
    if sheared and sheared.promise(found, blocks) > 2 * columns**2 + 30:
        return sheared.run([found], mixed(found, most, 1.5), 20).vector
    return search.run([found], blocks, 3).vector


def rank_waves(values: Array, orders: range) -> Array:
    """Cosines of the ranks: targets whose conditional means describe a conditional's shape."""
    ranks = (pd.Series(values).rank().to_numpy() - 0.5) / len(values)
    return np.asarray(np.sqrt(2) * np.cos(np.pi * np.outer(ranks, orders)))


def tune_shape(
    sample: Sample, targets: Array, parent: Array, sharpest_last: float = np.inf
) -> Array:
    """Inverse bandwidths of the sample's columns, by how well they predict standardised targets."""
    parameters = Parameters((c.SMOOTH_KERNEL,), parent, sample.grouped)
    search = Search.of(parameters, len(sample.starts), c.SHAPE_SHARPNESS, c.SHAPE_VARIANCES)
    last = parameters.bandwidths - 1
    search.upper[last] = min(search.upper[last], np.log(sharpest_last))
    rows = _random_blocks(len(sample), c.SHAPE_ROWS(len(sample)), c.SHAPE_BLOCK_ROWS)
    data = [Blocks.at(rows, sample.having(np.clip(sample.values, -20, 20)), targets)]
    sharper = (np.arange(len(search.mean)) < last + np.isinf(sharpest_last)) * np.log(3.0)
    found = search.run([search.mean + k * sharper for k in range(3)], data, 4, [0, -2, -4])
    # A kernel that explains little may have any bandwidth, and a sharp one makes a noisy tilt.
    excess = np.maximum(found.vector - search.mean, 0) * (np.arange(len(sharper)) <= last)
    if excess.any() and rows.size > c.ONE_BLOCK_ROWS:  # fewer rows could seldom show the need
        shares = np.array([0.0, 0.5, 1.0])
        smoother = list(found.vector - shares[:, None] * excess)
        found = search.run(smoother, data, 0, shares * c.SHAPE_EVIDENCE)
    return np.asarray(parameters.inverse_bandwidths(found.vector)[0])
