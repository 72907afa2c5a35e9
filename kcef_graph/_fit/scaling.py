"""Robust standardisation, and the choice of each column's warp."""

from dataclasses import replace

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.concealing import blurred_ends
from kcef_graph._numerics.bases import StudentBase
from kcef_graph._numerics.warps import Warp

_SMOOTHED_ROWS = 250
_CENTRE_STEPS = 8
"""A quantile may be one row's value, so a warp's centre is rounded to this part of the spread."""


def fence(values: Array, reach: float = 2.0) -> Array:
    """Per column, the range that holds everything but gross outliers."""
    ordered = np.sort(values, axis=0)

    def around(ordered: Array, skip: int, reach: float) -> tuple[Array, Array]:
        lower, upper = ordered[skip], ordered[-1 - skip]
        margin = np.where(upper > lower, reach * (upper - lower), np.inf)
        return np.maximum(lower - margin, ordered[0]), np.minimum(upper + margin, ordered[-1])

    # Up to one cell in twenty may be absurdly far out, and must not widen the fence.
    lower, upper = around(ordered, len(values) // 20, 1e3)
    lower = ordered.min(axis=0, where=ordered >= lower, initial=np.inf)
    upper = ordered.max(axis=0, where=ordered <= upper, initial=-np.inf)
    return np.array(around(ordered.clip(lower, upper), max(1, len(values) // 200), reach))


def standardiser(values: Array, indicator: Array | bool = False) -> Warp:
    """Mean 0 and deviation 1 for each column, with no say for gross outliers."""
    lower, upper = fence(values)
    inside = (values >= lower) & (values <= upper)
    centre = values.mean(axis=0, where=inside)
    size = np.maximum(upper - lower, 1e-300)
    spread = ((values - centre) / size).std(axis=0, where=inside) * size
    return Warp.affine(centre, np.where(indicator, 0.5, np.where(upper > lower, spread, 1.0)))


def snap(values: Array) -> Array:
    """Round standardised values to 2⁻²⁴, so that a column's units leave no trace in the fit."""
    return np.asarray(np.round(np.clip(values, -1e12, 1e12) * 2.0**24) / 2.0**24)


def plain_units(values: Array, standardize: bool = True) -> Warp:
    """The paper's units: each column's mean and deviation, or else the columns as they are."""
    deviations = np.where(np.ptp(values, axis=0) * standardize > 0, values.std(axis=0), 1.0)
    return Warp.affine(values.mean(axis=0) * standardize, deviations)


def straighten(column: Array) -> Warp | None:
    """The asinh warp that makes a standardised column most Gaussian, if it gains anything."""
    limits = fence(column[:, None])
    values = np.clip(column, *limits)[: c.WARP_ROWS]
    if len(np.unique(values)) < 3:
        return None
    lower, upper = blurred_ends(column[:, None], limits)[:, 0]
    quantiles = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95])
    spread = (quantiles[3] - quantiles[1]) / 1.35 or values.std()
    quantiles = np.round(quantiles * (_CENTRE_STEPS / spread)) * (spread / _CENTRE_STEPS)
    gaps, sizes = spread * np.array([0.0, 0.1, 0.3, 1.0, 3.0]), spread * np.array([0.25, 0.5, 1, 2])
    # A centre beyond the data makes a logarithm; one within them pulls in both tails.
    centres = np.r_[lower - gaps, upper + gaps, np.repeat(quantiles, len(sizes))]
    widths = np.r_[np.tile(0.05 * spread + 0.2 * gaps, 2), np.tile(sizes, len(quantiles))]
    warped, slopes = Warp(centres[:, None], widths[:, None], lower, upper).with_slope(values)
    gains = np.log(slopes).mean(axis=1) - np.log(warped.std(axis=1) / values.std())
    best = int(np.argmax(gains))
    if gains[best] < c.WARP_GAIN:
        return None
    return _standardising(Warp(centres[best], widths[best], lower, upper), values)


def keeping_spread(warp: Warp, column: Array) -> Warp:
    """The warp, straight from early enough that a bell curve after it has the column's spread.

    Its slope at each end sets how far draws overshoot the table, and one outlier can set that.
    """
    ordered = np.sort(np.clip(column, warp.lower, warp.upper))
    scores = np.linspace(-8, 8, 161)
    chances = special.softmax(StudentBase(c.SPREAD_DEGREES).logpdf(scores))
    scores /= np.sqrt(chances @ scores**2)
    (low, high), count, found = np.quantile(ordered, [0.05, 0.95]), 1, warp
    while (count := 2 * count) <= len(column) * c.MOST_END_SHARE:
        draws = found.inverse(scores)
        if chances @ (draws - chances @ draws) ** 2 <= c.SPREAD_SHARE**2 * ordered.var():
            break
        lower = ordered[:count].mean() if warp.centre > low else warp.lower
        upper = ordered[-count:].mean() if warp.centre < high else warp.upper
        found = _standardising(Warp(warp.centre, warp.width, lower, upper), ordered)
    return found


def _standardising(warp: Warp, values: Array) -> Warp:
    warped = warp(values)
    return replace(warp, shift=warped.mean(), scale=warped.std())


def crowded_bound(column: Array, bounds: tuple[float, float]) -> float | None:
    """The bound near which the values spread over many decades, as p-values do near 0."""
    for bound in filter(np.isfinite, bounds):
        distances = np.abs(column[column != bound] - bound)
        if len(distances) < 2 * c.CROWD_ROWS:
            continue
        near = distances[distances < c.CROWD_DEPTH * np.quantile(distances, 0.75)]
        if len(np.unique(near)) >= c.CROWD_ROWS and len(near) >= c.CROWD_SHARE * len(column):
            return float(bound)
    return None


def magnifier(column: Array, bound: float) -> Warp:
    """The standardising warp that is a logarithm near the bound, and straight from some knee on."""
    distances, side = np.abs(column[column != bound] - bound), np.sign(column.mean() - bound)
    knees = np.r_[np.quantile(distances, [0.5, 0.75, 0.9]), np.sort(distances)[-c.CROWD_ROWS]]
    knees = np.r_[knees, knees[-1] * np.array([0.01, 0.03, 0.1, 0.3])]
    width = max(np.quantile(distances, 0.002), knees.max() * 10.0**-c.MOST_DECADES, 1e-300)
    width, *knees = np.exp2(np.round(4 * np.log2([width, *knees])) / 4)  # so that none is a row's
    warps = [Warp(bound, width, *sorted([bound, bound + side * knee])) for knee in knees]

    def likelihood(warp: Warp) -> float:
        warped, slopes = warp.with_slope(column[:_SMOOTHED_ROWS])
        return _smoothed_likelihood(warped) + float(np.log(slopes).mean())

    return max((_standardising(warp, column) for warp in warps), key=likelihood)


def _smoothed_likelihood(values: Array) -> float:
    """The leave-one-out log-likelihood of a kernel density estimate, at its best bandwidth."""
    squares = np.square(values[:, None] - values) + np.diag(np.full(len(values), np.inf))

    def at(width: float) -> float:
        ratios = 4 * width**2 / (4 * width**2 + squares)
        return float(np.log(np.vecdot(ratios * ratios, np.sqrt(ratios)) / width).mean())

    return max(map(at, (0.03, 0.06, 0.12, 0.25)))


def squeezes_a_mode(warp: Warp, column: Array) -> bool:
    """Whether a warp only seems to help, by making one of several like modes narrower."""
    values = column[:_SMOOTHED_ROWS]
    warped, slopes = warp.with_slope(values)
    gain = _smoothed_likelihood(warped) + np.log(slopes).mean() - _smoothed_likelihood(values)
    return bool(gain < -2 * c.WARP_GAIN)


def straighten_all(columns: Array) -> Warp:
    return Warp.stack([straighten(column) or Warp.affine() for column in columns.T])


def commonest_levels(codes: Array, most: int) -> Array:
    """An indicator column for each of the commonest levels."""
    levels, counts = np.unique(codes, return_counts=True)
    return np.asarray(codes[:, None] == levels[np.argsort(-counts, kind="stable")[:most]], float)
