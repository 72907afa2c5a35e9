"""From a fitted law to the one array that the compiled core reads.

The core checks no index, and a file may hold anything. So every size is checked here.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core import layout
from kcef_graph._core.structs import pack, padded, padded_size
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.component import Component
from kcef_graph._laws.design import design_groups, level_trend
from kcef_graph._laws.features import Features
from kcef_graph._laws.forest import Correction, Forest
from kcef_graph._laws.layers import Layers
from kcef_graph._laws.regression import KernelSum, Location, Regression
from kcef_graph._numerics.kernels import CauchyKernel, GaussianKernel, Kernel, RationalKernel
from kcef_graph._numerics.warps import Warp

if TYPE_CHECKING:
    from kcef_graph._laws.learned import Mixture, Multinomial

_NONE = np.empty(0)
_FAR_AWAY = 1e60
"""Centres are filled up with ones at this squared distance, where any kernel is 0."""
_PROFILE_STOP = 36.0


class Anatomy(NamedTuple):
    """The parts of any learned scalar law. It is rounded at `cuts` if it has `edges`."""

    gate: "Multinomial | None" = None
    atoms: Array = _NONE
    body: "Mixture | None" = None
    edges: Array | None = None
    cuts: Array = _NONE


def _sized(array: Array, *shape: int) -> Array:
    if np.shape(array) != shape:
        raise ValueError(f"an array has the shape {np.shape(array)} in place of {shape}")
    return array


def _warps(warp: Warp, columns: int) -> list[layout.Warp]:
    return [Warp(*numbers).layout() for numbers in warp.table(columns).tolist()]


def _profile_table(kernel: Kernel) -> Array:
    """A user's kernel and its slope, at equal steps of the log of the squared distance."""
    logs = np.arange(layout.PROFILE_START, _PROFILE_STOP, layout.PROFILE_STEP)
    below, at, above = (kernel.profile(np.exp(logs + shift)) for shift in (-1e-4, 0.0, 1e-4))
    return np.column_stack([_sized(at, len(logs)), (above - below) / 2e-4])


def _bumps(kernel: Kernel, metric: Array, centres: Array) -> layout.Bumps:
    """`centres` are after the metric. Directions that the metric ignores are left out."""
    _sized(centres, len(centres), metric.shape[1])
    used = metric.any(axis=0) | centres.any(axis=0)
    used[0] = True
    coordinates = centres[:, used].T
    squares = padded(np.square(coordinates).sum(axis=0), _FAR_AWAY)
    room = padded_size(len(coordinates)) + 2
    kernel = RationalKernel(1.0, 0) if type(kernel) is CauchyKernel else kernel
    profile, table, rational = layout.GAUSSIAN, _NONE, RationalKernel(1.0, 0)
    if isinstance(kernel, RationalKernel):
        profile, rational = layout.RATIONAL, kernel
    elif type(kernel) is not GaussianKernel:
        profile, table = layout.TABULATED, _profile_table(kernel)
    return layout.Bumps(
        profile=profile,
        width=rational.width,
        squarings=rational.squarings,
        table=table,
        table_size=len(table),
        metric=layout.Matrix.of(metric[:, used]),
        centres=layout.Matrix.of(np.vstack([padded(-2 * coordinates), squares])),
        point=room,
        d_point=room,
    )


class _Packing:
    """Builds the parts of a node with so many design `columns`."""

    def __init__(self, columns: int) -> None:
        self.columns = columns

    def _kernel_sum(self, own: KernelSum) -> layout.KernelSum:
        metric = _sized(own.term.metric, self.columns, own.term.metric.shape[1])
        bumps = _bumps(own.term.kernel, metric, own.centres @ metric)
        weights = padded(own.term.amplitude * _sized(own.weights, len(own.centres)))
        return layout.KernelSum(bumps=bumps, weights=weights)

    def _location(self, location: Location) -> layout.Location:
        return layout.Location(
            intercept=location.intercept,
            slope=_sized(location.slope, self.columns),
            sums=[self._kernel_sum(own) for own in location.sums],
            amplitude=location.sums[-1].term.amplitude if location.sums else 0.0,
            noise=location.noise,
            least_count=location.least_count,
        )

    def _forest(self, forest: Forest) -> layout.Forest:
        _sized(forest.axes, self.columns, forest.axes.shape[1])
        return forest.layout()

    def _correction(self, correction: Correction) -> layout.Correction:
        forest, blend = self._forest(correction.forest), correction.blend
        _sized(forest.leaves, len(forest.leaves), 1)
        return layout.Correction(
            forest=forest,
            slope=blend.slope,
            share=blend.share,
            floor=blend.floor,
            is_robust=blend.robust,
            votes=forest.trees,
            d_votes=forest.trees,
        )

    def _inputs(
        self, warp: Warp, farthest: float, box: Array, extra: int, layers: Layers | None
    ) -> layout.Inputs:
        """With room for `extra` columns before the layers', which the caller says how to fill."""
        outputs = layers.output.shape[1] if layers else 0
        room = self.columns + extra + padded_size(outputs)
        return layout.Inputs(
            warps=_warps(warp, self.columns),
            columns=self.columns,
            farthest=farthest,
            box=_sized(box, 2, self.columns),
            locations=[],
            corrections=[],
            polls=[],
            layers=[layers.layout(self.columns)] if layers else [],
            size=self.columns + extra + outputs,
            values=room,
            d_values=room,
        )

    def regression(self, regression: Regression) -> layout.Inputs:
        layers = regression.layers
        if layers and layers.output.shape[1] < 4:
            raise ValueError("some layers have too few outputs to move a location")
        inputs = self._inputs(regression.x_warp, regression.farthest, regression.box, 3, layers)
        inputs.locations.append(self._location(regression.location))
        if regression.correction:
            inputs.corrections.append(self._correction(regression.correction))
        return inputs

    def _features(self, features: Features, inputs: layout.Inputs) -> layout.Features:
        width = inputs.size
        metric = np.diag(_sized(features.inverse_bandwidths, width)) if width else np.zeros((0, 1))
        centres = features.centres if width else np.zeros((len(features.centres), 1))
        bumps = _bumps(features.kernel, metric, centres)
        return layout.Features(
            inputs=inputs,
            shift=_sized(features.shift, width),
            gain=_sized(features.gain, width),
            limit=features.limit,
            bumps=bumps,
            size=1 + width + len(centres),
            values=1 + width + bumps.centres.width,
            d_values=1 + width + bumps.centres.width,
        )

    @staticmethod
    def _linear_first(features: Features, coefficients: Array) -> Array:
        """A law lists the bumps' coefficients first, and the core last."""
        size = len(features.centres) + 1 + len(features.shift)
        return np.roll(
            _sized(coefficients, size, *coefficients.shape[1:]), -len(features.centres), 0
        )

    def gate(self, law: "Multinomial", levels: int) -> layout.Gate:
        polled = law.poll.forest.values.shape[1] if law.poll else 0
        box = np.zeros((2, self.columns))
        inputs = self._inputs(law.x_warp, law.farthest, box, polled, law.layers)
        if law.poll:
            forest, floor = self._forest(law.poll.forest), law.poll.floor
            inputs.polls.append(
                layout.Poll(forest=forest, takes_logs=floor is not None, floor=floor or 0.0)
            )
        logits = self._linear_first(law.features, _sized(law.logits, len(law.logits), levels))
        return layout.Gate(
            features=self._features(law.features, inputs),
            logits=layout.Matrix.of(logits),
            logs=padded_size(levels),
            d_logs=padded_size(levels),
            chances=levels,
        )

    def component(
        self, part: Component, weight: float, inputs: layout.Inputs, warp: Warp, ends: Array
    ) -> layout.Component:
        features = part.features
        tilt = self._linear_first(features, _sized(part.tilt, len(part.tilt), part.axis.cells - 3))
        varying = tilt if tilt[1:].any() else np.zeros((0, 0))
        fixed = 0.0 if varying.size else tilt[0]
        if not (varying.size or part.log_scale[: len(features.centres)].any()):
            features = features.without_centres()
        log_scale = self._linear_first(part.features, part.log_scale)
        return layout.Component(
            weight=weight,
            features=self._features(features, inputs),
            warp=_warps(warp, 1)[0],
            lower=ends[0],
            upper=ends[1],
            is_centred=part.centred,
            widening=part.widening,
            log_scale=_sized(log_scale, len(tilt)),
            least_log_scale=part.log_scale_range[0],
            most_log_scale=part.log_scale_range[1],
            reach=part.reach,
            tilt=layout.Matrix.of(varying),
            spline=part.axis.layout(fixed),
        )

    def components(self, body: "Mixture") -> list[layout.Component]:
        inputs = [self.regression(regression) for regression in body.regressions]
        parts = []
        for part, weight in zip(body.components, body.weights.tolist(), strict=True):
            warp = body.regressions[part.regression].y_warp
            ends = warp.at_bounds(body.bounds)
            parts.append(self.component(part, weight, inputs[part.regression], warp, ends))
        return parts


def _parent(column: Column) -> layout.Parent:
    places, trend = level_trend(column) if column.knots else (_NONE, _NONE)
    levels = len(column.knots or column.levels)
    return layout.Parent(levels=levels, is_spaced=bool(column.knots), places=places, trend=trend)


def packed(anatomy: Anatomy, parents: Schema, leak: float) -> Array:
    """Raises `ValueError` if the law's parts do not fit each other or the parents."""
    gate, atoms, body, edges, cuts = anatomy
    columns = len(design_groups(parents)[0])
    packing = _Packing(columns)
    lower, upper = body.bounds if body else (-np.inf, np.inf)
    node = layout.Node(
        parents=[_parent(column) for column in parents.columns],
        parent_count=len(parents.columns),
        gates=[packing.gate(gate, len(atoms) + bool(body))] if gate else [],
        atoms=_sized(atoms, len(atoms)),
        atom_count=len(atoms),
        components=packing.components(body) if body else [],
        has_body=bool(body),
        lower=lower,
        upper=upper,
        is_whole=edges is not None,
        edges=_NONE if edges is None else _sized(edges, len(cuts)),
        cuts=_sized(cuts, len(cuts)),
        cut_count=len(cuts),
        leak=leak,
        codes=len(parents.columns) + 1,
        design=columns,
        d_design=columns,
    )
    array = pack(node)
    if np.isnan(array).any():
        raise ValueError("a law holds a number that is NaN")
    return array
