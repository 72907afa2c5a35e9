"""The continuous nodes of a network in one pass, for a few rows.

Node by node, a row costs hundreds of NumPy calls a node, and next to no arithmetic. Here each step
of `Regression` and `Features` is taken for all nodes at once: their vectors lie end to end, with a
column for each row, and their matrices along the diagonal of a sparse one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import scipy  # loads its slow submodules only when they are used

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._laws.factor import Factor, design_groups, design_matrix
from kcef_graph._laws.inflated import Inflated
from kcef_graph._laws.mixture import Mixture
from kcef_graph._laws.regression import Regression
from kcef_graph._laws.stack import Stack
from kcef_graph._numerics.kernels import RationalKernel
from kcef_graph._numerics.warps import Warp

_MOST_ENTRIES = 60_000
"""With more numbers in its centres, a node's time goes on arithmetic, which BLAS does better."""


def _diagonal(blocks: Sequence[Array]) -> Any:
    """The sparse matrix with these blocks along its diagonal. A block may be empty."""
    heights, widths = np.array([block.shape for block in blocks], np.intp).reshape(-1, 2).T
    lengths = widths.repeat(heights)
    starts = np.r_[0, lengths.cumsum()]
    shifts = (widths.cumsum() - widths).repeat(heights) - starts[:-1]
    columns = np.arange(starts[-1]) + shifts.repeat(lengths)
    entries = _joined(block.ravel() for block in blocks)[:, 0]
    return scipy.sparse.csr_array((entries, columns, starts), (heights.sum(), widths.sum()))


def _joined(parts: Iterable[Any], sizes: Sequence[int] | None = None) -> Array:
    """Vectors end to end, as a column. With `sizes`, a number stands for that many copies."""
    if sizes is not None:
        parts = map(np.full, sizes, parts)
    return np.hstack([np.zeros(0), *parts])[:, None]


def _runs(sizes: Sequence[int]) -> list[Array]:
    """The positions of vectors of these sizes, laid end to end."""
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


class _Kernels:
    """Rational kernels, each between its own run of coordinates and its own centres."""

    def __init__(self, kernels: Sequence[Any], centres: Sequence[Array]) -> None:
        self.sizes = sizes = [len(some) for some in centres]
        self._widths = _joined((kernel.width for kernel in kernels), sizes)
        self._norms = _joined(np.vecdot(some, some) for some in centres)
        self._squares = _diagonal([np.ones((1, some.shape[1])) for some in centres])
        self._products = _diagonal([-2 * some for some in centres])
        squarings = _joined((kernel.squarings for kernel in kernels), sizes)
        self._squared = [squarings > done for done in range(int(squarings.max(initial=0)))]

    def __call__(self, points: Array) -> Array:
        values: Array = self._products @ points
        values += (self._squares @ np.square(points)).repeat(self.sizes, axis=0)
        values += self._norms + self._widths
        np.divide(self._widths, values, out=values)
        for chosen in self._squared:
            np.square(values, out=values, where=chosen)
        return values


class _Regressions:
    """From every regression's parents to all that they predict."""

    def __init__(self, regressions: Sequence[Regression]) -> None:
        lines = [regression.location for regression in regressions]
        sizes = [len(line.slope) for line in lines]
        fields = zip(*(astuple(r.x_warp) for r in regressions), strict=True)
        self._warp = Warp(*(_joined(field, sizes) for field in fields))
        self._farthest = _joined((r.farthest for r in regressions), sizes)
        self._box = [_joined((r.box[side] for r in regressions), sizes) for side in (0, 1)]
        self._totals = _diagonal([np.ones((1, size)) for size in sizes])
        self._intercepts = _joined(line.intercept for line in lines)
        self._slopes = _diagonal([line.slope[None] for line in lines])

        sums = [part for line in lines for part in line.sums]
        self._metrics = _diagonal(
            [
                np.vstack(
                    [np.zeros((0, len(line.slope))), *(part.term.metric.T for part in line.sums)]
                )
                for line in lines
            ]
        )
        centres = [part.centres @ part.term.metric for part in sums]
        self._kernels = _Kernels([part.term.kernel for part in sums], centres)
        self._weights = _diagonal(
            [_joined(part.term.amplitude * part.weights for part in line.sums).T for line in lines]
        )

        self._starts = np.cumsum([0, *self._kernels.sizes])[:-1]
        self._curved = np.flatnonzero([len(line.sums) for line in lines])
        self._local = np.cumsum([len(line.sums) for line in lines])[self._curved] - 1
        self._amplitudes = _joined(sums[k].term.amplitude for k in self._local)
        self._noises = _joined(lines[k].noise for k in self._curved)
        self._least_counts = _joined(lines[k].least_count for k in self._curved)

        located = sum(sizes) + np.arange(3 * len(lines)).reshape(3, -1).T
        self.inputs = [np.r_[own, more] for own, more in zip(_runs(sizes), located, strict=True)]
        """Where each regression's `Prediction.inputs` lie in the first result."""

    def __call__(self, x: Array) -> tuple[Array, Array, Array]:
        """All the fields of a `Prediction`."""
        warped = self._warp(x).clip(-self._farthest, self._farthest)
        excess = np.sqrt(self._totals @ np.square(warped - warped.clip(*self._box)))
        kernel = self._kernels(self._metrics @ warped)
        location = self._intercepts + self._slopes @ warped + self._weights @ kernel
        squares, coverage = np.square(kernel), np.zeros((2, *location.shape))
        nearest = np.maximum.reduceat(squares, self._starts)[self._local]
        near = np.add.reduceat(squares, self._starts)[self._local]
        unexplained = self._amplitudes * np.maximum(1 - nearest, 0.0)
        coverage[0, self._curved] = 0.5 * np.log(self._noises + unexplained)
        coverage[1, self._curved] = np.log(near + self._least_counts)
        return np.concatenate([warped, location, *coverage]), location, excess


class _Mixtures:
    """From the design columns of every mixture's parents, and its values, to log-densities."""

    def __init__(self, laws: Sequence[Mixture], columns: Sequence[Array]) -> None:
        counts = [len(law.components) for law in laws]
        self._owners, self._firsts = (
            np.repeat(range(len(laws)), counts),
            np.cumsum([0, *counts[:-1]]),
        )
        self._log_weights = np.log(_joined(law.weights for law in laws))
        self._bounds = np.array([law.bounds for law in laws]).T[:, :, None].clip(-1e200, 1e200)
        self._stack = Stack([member for law in laws for member in law.members])

        self._regressions = _Regressions([r for law in laws for r in law.regressions])
        pairs = zip(laws, columns, strict=True)
        self._columns = np.concatenate([own for law, own in pairs for _ in law.regressions])
        components = [component for law in laws for component in law.components]
        earlier = np.cumsum([0, *(len(law.regressions) for law in laws)])[self._owners]
        self._sources = earlier + [component.regression for component in components]
        self._inputs = np.concatenate([self._regressions.inputs[k] for k in self._sources])

        features = [component.features for component in components]
        sizes = [len(self._regressions.inputs[k]) for k in self._sources]
        self._inverse_bandwidths = _joined((f.inverse_bandwidths for f in features), sizes)
        self._shift = _joined((f.shift for f in features), sizes)
        self._gain = _joined((f.gain for f in features), sizes)
        self._limit = _joined((f.limit for f in features), sizes)
        self._kernels = _Kernels([f.kernel for f in features], [f.centres for f in features])

        cuts = zip(self._stack.matrices, self._kernels.sizes, strict=True)
        near, constant, linear = zip(*(np.hsplit(m, [k, k + 1]) for m, k in cuts), strict=True)
        self._near, self._linear = _diagonal(near), _diagonal(linear)
        self._constant = np.vstack(constant)
        outputs = _runs([len(matrix) for matrix in self._stack.matrices])
        self._log_scales = np.array([run[0] for run in outputs])
        self._shapes = np.array([run for run in outputs if len(run) > 1], dtype=np.intp).T

    def __call__(self, design: Array, y: Array) -> Array:
        predicted, location, excess = self._regressions(design[self._columns])
        inputs, size = predicted[self._inputs], y.shape[1]
        straight = ((inputs - self._shift) * self._gain).clip(-self._limit, self._limit)
        products = self._near @ self._kernels(inputs * self._inverse_bandwidths)
        products += self._linear @ straight + self._constant
        values = self._stack.blank(size)
        shapes = products[self._shapes].reshape(len(values), -1)
        values[:, : shapes.shape[1]] = shapes
        settings = location[self._sources], excess[self._sources], products[self._log_scales]
        inner = y.clip(*self._bounds)
        logs = self._stack.batch(values, np.array(settings)).logpdf(inner[self._owners])
        totals = np.logaddexp.reduceat(logs + self._log_weights, self._firsts)
        return np.where(inner == y, totals, -np.inf)


def _fusible(factor: Factor) -> Mixture | None:
    """The node's continuous law, if it is small, with rational kernels and no forest."""
    law = factor.law.body if isinstance(factor.law, Inflated) else factor.law
    if not isinstance(law, Mixture) or any(r.correction for r in law.regressions):
        return None
    sums = [part for regression in law.regressions for part in regression.location.sums]
    kernels = [c.features.kernel for c in law.components] + [part.term.kernel for part in sums]
    is_small = sum(part.centres.size for part in sums) <= _MOST_ENTRIES
    return law if is_small and all(isinstance(k, RationalKernel) for k in kernels) else None


class Fused:
    """The log-densities of those factors that can be scored together, which `nodes` lists."""

    def __init__(self, schema: Schema, factors: Sequence[Factor]) -> None:
        laws = {k: law for k, factor in enumerate(factors) if (law := _fusible(factor))}
        self._schema, self.nodes = schema, list(laws)
        self._factors = [factors[k] for k in laws]
        position = {name: k for k, name in enumerate(schema.names)}
        design = _runs(np.bincount(design_groups(schema)[0]).tolist())
        self._own = [position[factor.columns[0]] for factor in self._factors]
        self._columns = [
            np.array([k for name in factor.parents for k in design[position[name]]], dtype=np.intp)
            for factor in self._factors
        ]
        if laws:
            self._mixtures = _Mixtures(list(laws.values()), self._columns)

    def logpdfs(self, matrix: Array) -> Array:
        """At complete rows of the schema's codes; of shape (nodes, rows)."""
        design, y = design_matrix(self._schema, matrix), matrix.T[self._own]
        logs = self._mixtures(design.T, y)
        for k, factor in enumerate(self._factors):
            if isinstance(factor.law, Inflated):
                batch = factor.law.given(design[:, self._columns[k]])
                logs[k] = batch.gated(y[k], np.arange(batch.size), logs[k])
        return logs
