"""Where the base density sits: the warps of the columns, and a regression after them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.bandwidths import location_parameters, tune_location
from kcef_graph._fit.concealing import blurred_ends
from kcef_graph._fit.default.additive import own_effects
from kcef_graph._fit.default.process import gaussian_process, straight_line
from kcef_graph._fit.marginal import Covariance
from kcef_graph._fit.protocol import Design
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.regression import Location, Regression
from kcef_graph._numerics.warps import Warp


@dataclass(frozen=True, eq=False)
class LocationSettings:
    """A warp of every column, and a process to fit after it; with no `covariance`, a line.

    Attributes:
        box: Rows outside it are gross outliers, which take no part in the regression.
        optimism: By how many nats a row the search for bandwidths flatters held-out rows.
    """

    warp: Warp
    box: Array
    seed: int
    covariance: Covariance | None = None
    optimism: float = 0.0

    @property
    def relevance(self) -> Array:
        """Each column's inverse bandwidth, as the mean of the terms' by their sizes."""
        if self.covariance is None:
            return np.zeros(self.box.shape[1] - 1)
        terms = self.covariance.terms
        squares = [np.square(term.metric).sum(axis=1) for term in terms]
        return np.sqrt(np.average(squares, axis=0, weights=[term.amplitude for term in terms]))

    def warped(self, sample: Sample) -> Sample:
        return sample.having(self.warp(sample.values))

    def inside(self, warped: Sample) -> Array:
        within = ((warped.values >= self.box[0]) & (warped.values <= self.box[1])).all(axis=1)
        return np.asarray(within)

    def inliers(self, warped: Sample) -> Array:
        """Where many rows are outliers in some column, none is."""
        inside = self.inside(warped)
        return np.flatnonzero(inside | (inside.mean() < 0.7))

    def fit(self, rows: Rows) -> "Located":
        return _locate(*rows.split(), self)

    def voters(self, sample: Sample) -> Array | None:
        """The trees, if there are any, that never saw each row."""
        return None


def tune_process(
    sample: Sample, design: Design, line: LocationSettings, sketch: Array, rng: np.random.Generator
) -> LocationSettings:
    """The settings of the Gaussian process, from those of a line and a sketch."""
    parameters, warped = location_parameters(design, sample), line.warped(sample)
    inliers = warped[line.inliers(warped)]
    vector = tune_location(parameters, inliers, sketch, rng)
    covariance, moved = (
        parameters.covariance(vector),
        vector[: parameters.bandwidths].reshape(2, -1),
    )
    if (size := len(inliers.starts)) >= c.SLOPE_ROWS * design.width:
        least = design.width * (covariance.noise + covariance.shared) / (c.SLOPE_SHRINKAGE * size)
        covariance = replace(covariance, linear=max(covariance.linear, least))
    covariance = replace(covariance, own=own_effects(covariance, inliers))
    searched = np.minimum(np.square(moved - moved.mean(axis=1)[:, None]), 1).sum() + 2
    optimism = 0.5 * searched / len(inliers.starts)
    return replace(line, covariance=covariance, optimism=optimism)


class Located(NamedTuple):
    """A regression, and what it would say of each tuning row had that row's group been left out.

    Attributes:
        sample: Its values are the `Prediction.inputs`, and then the warped response.
        log_slope: The log-Jacobian of the response's warp.
        spread: A robust deviation of the residuals.
    """

    regression: Regression
    sample: Sample
    location: Array
    log_slope: Array
    spread: float

    @property
    def residuals(self) -> Array:
        return np.asarray(self.sample.y - self.location)


def robust_spread(residuals: Array) -> float:
    return max(float(np.median(np.abs(residuals))) / 0.6745, 1e-3)


def _warped_inliers(settings: LocationSettings, sample: Sample) -> Sample:
    warped = settings.warped(sample)
    return warped[settings.inside(warped)]


def locate(rows: Rows, settings: LocationSettings) -> Located:
    """Fit the regression to standardised rows."""
    if settings not in rows.memo:
        rows.memo[settings] = settings.fit(rows)
    located: Located = rows.memo[settings]
    return located


def _foreseen(warped: Sample, inliers: Array, location: Location) -> Array:
    """The outliers that a fit without them expects to be far out on that side. They are no slips,
    and show where the trend leads."""
    rows = np.delete(np.arange(len(warped)), inliers)
    rows = rows[(np.abs(warped.values[rows]) < c.FORESEEN_REACH).all(axis=1)]
    if not rows.size:
        return rows
    expected, (lower, upper) = location(warped.x[rows])[:, 0], np.quantile(warped.y, c.USUAL_RANKS)
    beyond = [(values > upper) * 1 - (values < lower) for values in (expected, warped.y[rows])]
    return np.asarray(rows[beyond[0] * beyond[1] > 0])


def _locate(sample: Sample, rest: Rows | None, settings: LocationSettings) -> Located:
    warped, rng = settings.warped(sample), np.random.default_rng(settings.seed)
    inliers, x_warp = settings.inliers(warped), settings.warp.columns(slice(-1))
    if settings.covariance is None:
        fit = straight_line(warped[inliers])
    else:
        rest = rest and rest.map(partial(_warped_inliers, settings))
        fit = gaussian_process(settings.covariance, warped[inliers], rest, rng)
        if (foreseen := _foreseen(warped, inliers, fit.location)).size:
            inliers = np.union1d(inliers, foreseen)
            fit = gaussian_process(settings.covariance, warped[inliers], rest, rng)
    y_warp = settings.warp.columns(-1)
    box = blurred_ends(warped.x, settings.box)
    regression = Regression(x_warp, y_warp, box, fit.location, c.FARTHEST)
    inputs = regression(sample.x, (sample.group, sample.group[inliers[fit.centres]])).inputs
    inputs[inliers, -3] = fit.held_out
    location = inputs[:, -3].copy()
    spread = robust_spread(warped.y - location)
    # A left-out location differs from the full one by a multiple of the row's own residual.
    # Noise as large as the location's uncertainty keeps the tilt from reading that off.
    blur = np.minimum(0.7 * np.sqrt(fit.leverage.clip(0)), 0.25) * spread
    inputs[inliers, -3] += blur * rng.standard_normal(len(inliers))
    log_slope = np.log(y_warp.with_slope(sample.y)[1])
    located = sample.having(np.column_stack([inputs, warped.y]))
    return Located(regression, located, location, log_slope, spread)
