"""Many components as one, so that a small batch pays for each NumPy call once."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.component import Bounds, Component, ComponentBatch, Placement, Sensitivity
from kcef_graph._laws.regression import Prediction
from kcef_graph._numerics.axis import Axis
from kcef_graph._numerics.spline_density import SplineDensity
from kcef_graph._numerics.warps import Warp


class Member(NamedTuple):
    component: Component
    warp: Warp
    bounds: Bounds


def _columns(rows: Sequence[Sequence[float]]) -> Array:
    """For each field of the rows, a column of its values."""
    return np.array(rows, dtype=float).T[:, :, None].copy()


class Stack:
    """All that depends on the members alone, with one row for each.

    The densities of a batch are columns of one matrix: a run for each member whose shape varies
    with the parents, and then a single column for each rigid one.
    """

    def __init__(self, members: Sequence[Member]) -> None:
        self._components = components = [member.component for member in members]
        self._axis = Axis.stack([component.axis for component in components])
        self._warp = Warp.by_row([member.warp for member in members])
        self._bounds = tuple(_columns([member.bounds for member in members]))
        self._placement = Placement(*_columns([c.placement(w, b) for c, w, b in members]))
        self._rigid = np.array([component.is_rigid for component in components])
        self._order = np.argsort(self._rigid, kind="stable")
        self._height = max(len(component.coefficients) for component in components)
        padded = [
            c.coefficients[np.minimum(np.arange(self._height), len(c.coefficients) - 1)]
            for c in components
        ]
        pairs = list(zip(components, padded, strict=True))
        self.matrices = [matrix[:1] if c.is_rigid else matrix for c, matrix in pairs]
        shapes = [matrix[:, len(c.features.centres)] for c, matrix in pairs if c.is_rigid]
        self._shapes = np.reshape(shapes, (-1, self._height)).T.copy()

    @cached_property
    def _shared(self) -> SplineDensity | None:
        if not self._rigid.all():
            return None
        return SplineDensity(self._axis, self._shapes[1:], self._order)

    def given(self, predictions: Sequence[Prediction]) -> tuple[ComponentBatch, Array]:
        """The batch for one prediction a member, and what `pullback` needs to know of it."""
        size = len(predictions[0].location)
        values, settings = self.blank(size), np.empty((3, len(predictions), size))
        start = 0
        for k, (component, prediction) in enumerate(
            zip(self._components, predictions, strict=True)
        ):
            matrix, out = component.log_scale[None], settings[2, k : k + 1]
            if not component.is_rigid:
                matrix, out = component.coefficients, values[:, start : start + size]
                start += size
            own = component.features.times(matrix, prediction.inputs, out[: len(matrix)])
            out[len(matrix) :] = own[-1]
            settings[:, k] = prediction.location, prediction.excess, own[0]
        return self.batch(values, settings), settings

    def blank(self, size: int) -> Array:
        """Room for the products of `matrices` with the features, with the rigid shapes in place."""
        varying = size * (len(self._components) - self._shapes.shape[1])
        values = np.empty((self._height, varying + self._shapes.shape[1]))
        values[:, varying:] = self._shapes
        return values

    def batch(self, values: Array, settings: Array) -> ComponentBatch:
        """From a filled `blank`, and each member's predicted location, excess and log-scale."""
        size = settings.shape[2]
        runs = np.where(self._rigid, 1, size)[self._order]
        starts = np.empty(len(runs), dtype=np.intp)
        starts[self._order] = runs.cumsum() - runs
        density = self._shared or SplineDensity(self._axis, values[1:], self._order.repeat(runs))
        source = starts[:, None] + ~self._rigid[:, None] * np.arange(size)
        (lower, upper), ends = self._bounds, (self._placement.lower, self._placement.upper)
        placed = self._placement(*settings)
        return ComponentBatch(density, source, self._warp, *placed, (lower, upper), ends)

    def pullback(
        self, predictions: Sequence[Prediction], settings: Array, gradient: Sensitivity
    ) -> list[Prediction]:
        """The gradient in each member's prediction, from that in the batch."""
        (centre, excess, log_scale), size = settings, settings.shape[2]
        d_centre, d_excess, d_log_scale = self._placement.pullback(
            centre, excess, log_scale, gradient.location, gradient.scale
        )
        result, start = [], 0
        for k, (component, matrix) in enumerate(zip(self._components, self.matrices, strict=True)):
            d_values = d_log_scale[k : k + 1]
            if not component.is_rigid:
                d_values = np.vstack([d_values, gradient.coefficients[:, start : start + size]])
                start += size
            d_inputs = component.features.pullback(matrix, predictions[k].inputs, d_values)
            result.append(Prediction(d_inputs, d_centre[k], d_excess[k]))
        return result
