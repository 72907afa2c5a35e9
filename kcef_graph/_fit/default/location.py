"""Where the base density sits: the warps of the columns, and a regression after them."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.bandwidths import location_parameters, sketch_location, tune_location
from kcef_graph._fit.default.process import gaussian_process, straight_line
from kcef_graph._fit.marginal import Covariance
from kcef_graph._fit.protocol import Design
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._fit.scaling import fence, keeping_spread, squeezes_a_mode, straighten_all
from kcef_graph._laws.regression import Regression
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

    def warped(self, sample: Sample) -> Sample:
        return sample.having(self.warp(sample.values))

    def inside(self, warped: Sample) -> Array:
        within = ((warped.values >= self.box[0]) & (warped.values <= self.box[1])).all(axis=1)
        return np.asarray(within)

    def inliers(self, warped: Sample) -> Array:
        """Where many rows are outliers in some column, none is."""
        inside = self.inside(warped)
        return np.flatnonzero(inside | (inside.mean() < 0.7))


def _straightened(sample: Sample, magnified: bool) -> Warp:
    warp = straighten_all(sample.values)
    if (response := warp.columns(-1)).straight or magnified:
        return warp.with_last(Warp.affine())
    return warp.with_last(keeping_spread(response, sample.y))


def location_choices(
    sample: Sample, design: Design, straighten: bool, magnified: bool, rng: np.random.Generator
) -> list[tuple[LocationSettings, Array | None]]:
    """The warps that go on, each with the rough parameters of its process if there are parents.

    A response that is `magnified` has had its warp.
    """
    small = len(sample) <= c.BOTH_WARPS_ROWS or sample.x.size <= c.BOTH_WARPS_CELLS
    warps = [Warp.stack([Warp.affine()] * (design.width + 1))]
    curved = straighten and not (warp := _straightened(sample, magnified)).straight
    if curved and (small or not squeezes_a_mode(warp.columns(-1), sample.y)):
        warps.append(warp)
    lines = [LocationSettings(w, fence(w(sample.values)), int(rng.integers(2**63))) for w in warps]
    if not design.width:
        return [(line, None) for line in lines]
    shared = sample[reduce(np.intersect1d, (line.inliers(line.warped(sample)) for line in lines))]
    parameters, sketches, fits, start = location_parameters(design, sample), {}, {}, None
    # Each sketch starts from the last, so the first has another turn before they are compared.
    for line in [*lines, *lines[: len(lines) > 1 and not small]]:
        values, slopes = line.warp.with_slope(shared.values)
        start, likelihood = sketch_location(parameters, shared.having(values), start)
        sketches[line], fits[line] = start, likelihood + np.log(slopes[: c.SKETCH_ROWS, -1]).mean()
    return [
        (line, sketches[line]) for line in (lines if small else [max(fits, key=fits.__getitem__)])
    ]


def tune_process(
    sample: Sample, design: Design, line: LocationSettings, sketch: Array, rng: np.random.Generator
) -> tuple[LocationSettings, Array]:
    """The settings of the Gaussian process, and each column's inverse bandwidth."""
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
    searched = np.minimum(np.square(moved - moved.mean(axis=1)[:, None]), 1).sum() + 2
    sizes = np.array([term.amplitude for term in covariance.terms])
    relevance = np.sqrt(sizes @ parameters.inverse_bandwidths(vector) ** 2 / sizes.sum())
    optimism = 0.5 * searched / len(inliers.starts)
    return replace(line, covariance=covariance, optimism=optimism), relevance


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


def _warped_inliers(settings: LocationSettings, sample: Sample) -> Sample:
    warped = settings.warped(sample)
    return warped[settings.inside(warped)]


def locate(rows: Rows, settings: LocationSettings) -> Located:
    """Fit the regression to standardised rows."""
    if settings not in rows.memo:
        rows.memo[settings] = _locate(*rows.split(), settings)
    located: Located = rows.memo[settings]
    return located


def _locate(sample: Sample, rest: Rows | None, settings: LocationSettings) -> Located:
    warped, rng = settings.warped(sample), np.random.default_rng(settings.seed)
    inliers, x_warp = settings.inliers(warped), settings.warp.columns(slice(-1))
    if settings.covariance is None:
        fit = straight_line(warped[inliers])
    else:
        rest = rest and rest.map(partial(_warped_inliers, settings))
        fit = gaussian_process(settings.covariance, warped[inliers], rest, rng)
    y_warp, box = settings.warp.columns(-1), settings.box[:, :-1].copy()
    regression = Regression(x_warp, y_warp, box, fit.location, c.FARTHEST)
    inputs = regression(sample.x, (sample.group, sample.group[inliers[fit.centres]])).inputs
    inputs[inliers, -3] = fit.held_out
    location = inputs[:, -3].copy()
    spread = max(float(np.median(np.abs(warped.y - location))) / 0.6745, 1e-3)
    # A left-out location differs from the full one by a multiple of the row's own residual.
    # Noise as large as the location's uncertainty keeps the tilt from reading that off.
    blur = np.minimum(0.7 * np.sqrt(fit.leverage.clip(0)), 0.25) * spread
    inputs[inliers, -3] += blur * rng.standard_normal(len(inliers))
    log_slope = np.log(y_warp.with_slope(sample.y)[1])
    located = sample.having(np.column_stack([inputs, warped.y]))
    return Located(regression, located, location, log_slope, spread)
