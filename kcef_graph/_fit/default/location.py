"""Fitting a view: the location of the response after a warp of every column."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.bandwidths import (
    SKETCH_ROWS,
    location_parameters,
    sketch_location,
    tune_location,
)
from kcef_graph._fit.default.process import LocationFit, gaussian_process, ridge
from kcef_graph._fit.rows import Source
from kcef_graph._fit.scaling import fence
from kcef_graph._laws.regression import Prediction, Regression
from kcef_graph._numerics.warps import Warp


@dataclass(frozen=True, eq=False)
class FittedView:
    """A view, and the training rows as it would see them had each been left out.

    Attributes:
        response: The warped response.
        log_slope: The log-Jacobian of that warp.
        optimism: By how many nats per row the search for bandwidths flatters those rows.
    """

    view: Regression
    context: Prediction
    response: Array
    log_slope: Array
    leverage: Array
    optimism: float = 0.0

    @property
    def residuals(self) -> Array:
        return np.asarray(self.response - self.context.location)


def _within(box: Array, rows: Array) -> Array:
    return np.asarray(((rows >= box[0]) & (rows <= box[1])).all(axis=1))


def _warped_inliers(warp: Warp, box: Array, rows: Array) -> Array:
    warped = warp(rows[:, :-1])
    return np.asarray(np.column_stack([warped, rows[:, -1]])[_within(box, warped)])


class Frame:
    """Standardised rows (parents, then response) under one warp.

    Gross outliers take no part in the location's fit, but are predicted like any new row.
    """

    def __init__(self, rows: Array, warp: Warp) -> None:
        self._rows, self._warp = rows, warp
        self._warped, self._slopes = warp.with_slope(rows)
        self._box = fence(self._warped)
        self.inliers = np.flatnonzero(_within(self._box, self._warped))
        if len(self.inliers) < 0.7 * len(rows):
            self.inliers = np.arange(len(rows))
        self._x, self._y = self._warped[self.inliers, :-1], self._warped[self.inliers, -1]

    def _fitted(self, regression: LocationFit) -> FittedView:
        x_warp, y_warp = self._warp.columns(slice(-1)), self._warp.columns(-1)
        view = Regression(x_warp, y_warp, self._box[:, :-1], regression.location, c.FARTHEST)
        own = np.full(len(self._rows), -1)
        own[self.inliers[regression.centre_rows]] = np.arange(len(regression.centre_rows))
        context, leverage = view(self._rows[:, :-1], own), np.zeros(len(own))
        context.location[self.inliers] = regression.held_out
        context.inputs[:, -3], leverage[self.inliers] = context.location, regression.leverage
        return FittedView(view, context, self._warped[:, -1], np.log(self._slopes[:, -1]), leverage)

    def linear(self) -> FittedView:
        return self._fitted(ridge(self._x, self._y))

    def sketch(self, groups: Array, rows: Array, start: Array | None) -> tuple[Array, float]:
        """Rough parameters of the location, and a likelihood by which to compare frames."""
        x, y = self._warped[rows, :-1], self._warped[rows, -1]
        vector, likelihood = sketch_location(location_parameters(groups), x, y, start)
        return vector, likelihood + np.log(self._slopes[rows[:SKETCH_ROWS], -1]).mean()

    def smooth(
        self, groups: Array, rest: Source | None, rough: Array, rng: np.random.Generator
    ) -> tuple[FittedView, Array]:
        """The Gaussian-process view, and each column's inverse bandwidth."""
        parameters = location_parameters(groups)
        vector = tune_location(parameters, self._x, self._y, rough, rng)
        rest = rest and rest.map(partial(_warped_inliers, self._warp, self._box))
        covariance = parameters.covariance(vector)
        fitted = self._fitted(gaussian_process(covariance, self._x, self._y, rest, rng))
        moved = vector[: parameters.bandwidths].reshape(2, -1)
        optimism = np.minimum(np.square(moved - moved.mean(axis=1)[:, None]), 1).sum() + 2
        sizes = np.array([term.amplitude for term in covariance.terms])
        relevance = np.sqrt(sizes @ parameters.inverse_bandwidths(vector) ** 2 / sizes.sum())
        return replace(fitted, optimism=0.5 * optimism / len(self._y)), relevance
