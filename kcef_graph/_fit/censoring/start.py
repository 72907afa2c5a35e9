"""A regression that is fitted to ranges and entries directly, by their likelihood.

It finds the increasing map under which the response is normal around an additive function of the
parents. With no parents it is a smooth form of Kaplan and Meier's estimate, or of Turnbull's.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from kcef_graph._common.types import Array
from kcef_graph._data.observation import ENTRY, EXPOSURE, LOWER, UPPER
from kcef_graph._data.rounding import rounded_outwards
from kcef_graph._fit.censoring.likelihood import Likelihood
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.scaling import standardiser, straighten_all
from kcef_graph._fit.ties import Spread, rounding_step
from kcef_graph._laws.component import Bounds
from kcef_graph._laws.learned import plain_axis, shifted_base
from kcef_graph._laws.protocol import Batch, ConditionalLaw, just_under
from kcef_graph._laws.transformed import Transformed
from kcef_graph._numerics.bases import NormalBase
from kcef_graph._numerics.transformation import Transformation
from kcef_graph._numerics.warps import Warp

_MOST_PIECES = 24
_ROWS_A_PIECE = 1.5
"""The spline has the root of the number of points, over this, as its number of pieces."""
_LOG_REACH = 4.0
"""The scale is logarithmic to this multiple of the last point. Being straight from there on, it
leaves the law a finite mean."""
_BELOW_LEAST = 0.02
"""And it is logarithmic down to this share of the first point's distance from the bound."""
_MOST_SHRUNK = 1e-100
"""But no further than this share of the last point's, whose square must not overflow."""
_BENDS = np.array([-1.0, 0.0, 1.0])
"""Where a standardised parent's effect may bend."""
_FARTHEST = 6.0
_MOST_STEPS = 40
_ADAPTED_STEPS = range(2, 8)
"""The Newton steps after which each prior's precision follows MacKay's rule."""
_ENOUGH_GAIN = 0.01
_LONGEST_LOG_STEP = 1.5
_EVIDENT_LEVEL = 0.002


class _Prior(NamedTuple):
    """Normal, on `contrasts @ parameters`. Its first precision counts as `strength` contrasts."""

    contrasts: Array
    precision: float
    strength: float

    def adapted(self, current: float, parameters: Array, covariance: Array) -> float:
        unknown = current * np.vdot(self.contrasts @ covariance, self.contrasts)
        determined = max(len(self.contrasts) - unknown, 0.0)
        squares = np.square(self.contrasts @ parameters).sum()
        return float((determined + self.strength) / (squares + self.strength / self.precision))


class _Terms(NamedTuple):
    """A constant, each parent's straightened value, and the bends of those that have many."""

    warp: Warp
    curved: Array
    centring: Array

    @classmethod
    def of(cls, x: Array) -> "_Terms":
        if not x.shape[1]:
            return cls(Warp.affine(), np.empty(0, np.intp), np.eye(1))
        is_few = np.array([len(np.unique(column)) < len(_BENDS) for column in x.T])
        units = standardiser(x, is_few)
        warp = straighten_all(units(x)).after(units)
        curved = np.flatnonzero(~is_few)
        size = 1 + x.shape[1] + len(curved) * len(_BENDS)
        raw = cls(warp, curved, np.eye(size))(x)
        # Each term loses its mean, and a bend its straight part too.
        centring = np.eye(size)
        centring[0, 1:] = -raw[:, 1:].mean(axis=0)
        for place, parent in enumerate(curved):
            bends = 1 + x.shape[1] + len(_BENDS) * place + np.arange(len(_BENDS))
            line = np.array([0, 1 + parent])
            centring[np.ix_(line, bends)] = -np.linalg.lstsq(raw[:, line], raw[:, bends])[0]
        return cls(warp, curved, centring)

    def parents(self, width: int) -> Array:
        """The parent behind each term but the constant."""
        return np.asarray(np.r_[np.arange(width), self.curved.repeat(len(_BENDS))])

    def __call__(self, x: Array) -> Array:
        lines = self.warp(x).clip(-_FARTHEST, _FARTHEST)
        bends = np.tanh(2 * (lines[:, self.curved, None] - _BENDS))
        bends = bends.reshape(len(x), len(self.curved) * len(_BENDS))
        return np.asarray(np.column_stack([np.ones(len(x)), lines, bends]) @ self.centring)


def _base_warp(points: Array, lower: float) -> Warp:
    """The logarithm of the distance from a lower bound, if there is one."""
    low, high = rounded_outwards(points.min(), points.max())
    if np.isinf(lower) or not (points > lower).any():
        return Warp.affine(low, high - low or 1.0)
    nearest = _BELOW_LEAST * np.quantile(points[points > lower] - lower, 0.01, method="lower")
    width = 10.0 ** np.floor(np.log10(max(nearest, _MOST_SHRUNK * (high - lower))))
    return Warp(lower, width, lower, lower + _LOG_REACH * (high - lower))


def _knots(ends: Array) -> Array:
    """Quantiles of the points that tell where values lie, and the outermost of all points.

    They are rounded, so that none is a row's own value.
    """
    lower, upper = ends[:, LOWER], ends[:, UPPER]
    is_closed = np.isfinite(upper)
    telling = np.r_[upper[is_closed], lower[is_closed & np.isfinite(lower) & (lower < upper)]]
    points = np.r_[upper[is_closed], lower[np.isfinite(lower)]]
    telling = telling if len(telling) else points
    pieces = int(np.clip(np.sqrt(len(telling)) / _ROWS_A_PIECE, 2, _MOST_PIECES))
    knots = np.quantile(telling, np.linspace(0, 1, pieces + 1))
    # Quantiles leave the sparse ends without detail.
    knots = np.r_[
        knots, points.min(), points.max(), np.quantile(telling, [0.2 / pieces, 1 - 0.2 / pieces])
    ]
    unit = 10.0 ** np.floor(np.log10((np.ptp(telling) or np.ptp(points) or 1.0) / 100))
    knots = np.unique(np.round(knots / unit)) * unit
    return np.asarray(knots if len(knots) > 1 else knots[0] + np.array([-unit, unit]))


def _priors(knots: int, width: int, terms: int) -> list[_Prior]:
    """On the changes of the log-slope, on the parents' lines, on their bends, and on the rest."""
    identity = np.eye(knots + terms)
    return [
        _Prior(np.diff(identity[:knots], axis=0), 10.0, 0.5),
        _Prior(identity[knots + 1 : knots + 1 + width], 4.0, 0.2),
        _Prior(identity[knots + 1 + width :], 10.0, 0.2),
    ]


def _inverse(curvature: Array) -> Array:
    """Under delayed entry the likelihood need not be concave, so sizes are taken as positive."""
    sizes, rotation = linalg.eigh(curvature)
    return np.asarray((rotation / np.maximum(np.abs(sizes), 1e-8 * sizes[-1])) @ rotation.T)


def _maximised(
    likelihood: Likelihood, priors: list[_Prior], parameters: Array, knots: int
) -> tuple[Array, Array]:
    """The posterior's mode and covariance, by Newton's method."""
    precisions = [prior.precision for prior in priors]
    for number in range(_MOST_STEPS):
        penalty = sum(
            p * q.contrasts.T @ q.contrasts for p, q in zip(precisions, priors, strict=True)
        )
        gradient, curvature = likelihood.derivatives(parameters)
        gradient -= penalty @ parameters
        covariance = _inverse(curvature + penalty)
        step = covariance @ gradient
        if gradient @ step < _ENOUGH_GAIN and number >= _ADAPTED_STEPS.stop - 2:
            break
        step /= max(np.abs(step[:knots]).max() / _LONGEST_LOG_STEP, 1.0)
        before = likelihood.value(parameters) - parameters @ penalty @ parameters / 2
        for trial in (parameters + step / 2**k for k in range(20)):
            if likelihood.value(trial) - trial @ penalty @ trial / 2 >= before:
                parameters = trial
                break
        if number in _ADAPTED_STEPS:
            pairs = zip(priors, precisions, strict=True)
            precisions = [prior.adapted(own, parameters, covariance) for prior, own in pairs]
    return parameters, covariance


def _with_tail(knots: Array, slopes: Array) -> tuple[Array, Array]:
    """Beyond the last point the slope is at least its mean, or a plateau would go on for ever."""
    mean = np.trapezoid(slopes, knots) / np.ptp(knots)
    if slopes[-1] >= mean:
        return knots, slopes
    return np.r_[knots, knots[-1] + 1 / mean], np.r_[slopes, mean]


@dataclass(frozen=True, eq=False)
class Start:
    """The fitted regression. As a law of the parents it is a normal one, transformed.

    Attributes:
        coefficients: Those of the `terms` but the constant, which the transformation holds.
        spread: What turns exact values into untied ones.
    """

    transformation: Transformation
    bounds: Bounds
    is_whole: bool
    spread: Spread
    terms: _Terms
    coefficients: Array
    covariance: Array

    @classmethod
    def fit(cls, sample: Sample, bounds: Bounds, is_whole: bool) -> "Start":
        """The sample has the notes of its response. Whole numbers have bounds half a step out."""
        assert sample.notes is not None
        is_exact = ~np.isnan(sample.y)
        step = 1.0 if is_whole else rounding_step(sample.y[is_exact])
        spread = Spread(np.array([step]), np.zeros(1), bounds)
        ends = _continuous_ends(sample, spread, is_whole)
        warp = _base_warp(ends[:, :ENTRY][np.isfinite(ends[:, :ENTRY])], bounds[0])
        ends = np.where(np.isfinite(ends), warp(np.nan_to_num(ends, posinf=0, neginf=0)), ends)
        knots = _knots(ends)
        terms = _Terms.of(sample.x)
        features = terms(sample.x)

        points = ends[:, :ENTRY][np.isfinite(ends[:, :ENTRY])]
        slope = 1 / (points.std() or np.ptp(knots))
        first = np.r_[np.full(len(knots), np.log(slope)), np.zeros(features.shape[1])]
        first[len(knots)] = slope * (points.mean() - knots[0])
        likelihood = Likelihood.of(knots, ends, features, sample.weight)
        priors = _priors(len(knots), sample.x.shape[1], features.shape[1])
        found, covariance = _maximised(likelihood, priors, first, len(knots))
        slopes, (constant,), coefficients = np.split(found, [len(knots), len(knots) + 1])
        transformation = Transformation(warp, *_with_tail(knots, np.exp(slopes)), -float(constant))
        own = np.s_[len(knots) + 1 :]
        return cls(
            transformation, bounds, is_whole, spread, terms, coefficients, covariance[own, own]
        )

    def evident(self, owners: Array) -> "Start":
        """Without the parents that Wald's test does not show to matter, dropped one by one.

        `owners` has a label for each parent, which the indicators of one column share.
        """
        owners = owners[self.terms.parents(len(owners))]
        coefficients, covariance = self.coefficients.copy(), self.covariance.copy()
        blocks = [np.flatnonzero(owners == owner) for owner in np.unique(owners)]
        while blocks:
            inverses = [np.linalg.pinv(covariance[np.ix_(own, own)]) for own in blocks]
            pvalues = [
                special.chdtrc(len(own), coefficients[own] @ inverse @ coefficients[own])
                for own, inverse in zip(blocks, inverses, strict=True)
            ]
            if pvalues[weakest := int(np.argmax(pvalues))] < _EVIDENT_LEVEL:
                break
            own = blocks.pop(weakest)
            regression = covariance[:, own] @ inverses[weakest]
            coefficients -= regression @ coefficients[own]
            covariance -= regression @ covariance[own]
        return replace(self, coefficients=coefficients, covariance=covariance)

    @cached_property
    def latent_bounds(self) -> Bounds:
        lower, upper = self.transformation(np.array(self.bounds)).tolist()
        return lower, upper

    def around(self, latent: ConditionalLaw) -> Transformed:
        """The response's law, from any of its transformation."""
        return Transformed(latent, self.transformation, self.bounds, self.is_whole)

    def location(self, x: Array) -> Array:
        return np.asarray(self.terms(x)[:, 1:] @ self.coefficients)

    def law(self, slopes: Array) -> Transformed:
        """The response's law, given parents that move its location by these slopes."""
        return self.around(
            shifted_base(plain_axis(NormalBase(1.0)), slopes, 1.0, self.latent_bounds)
        )

    def given(self, x: Array) -> Batch:
        return self.law(np.ones(1)).given(self.location(x)[:, None])


def _continuous_ends(sample: Sample, spread: Spread, is_whole: bool) -> Array:
    """The lower end, the upper end and the entry before rounding. An end at a bound is open."""
    assert sample.notes is not None
    lower, upper, entry = sample.notes[:, :EXPOSURE].T
    if is_whole:
        lower, upper, entry = lower - 0.5, upper + 0.5, np.floor(entry) + 0.5
    least, most = spread.bounds
    entry = np.where(entry > least, entry, -np.inf)
    lower = np.maximum(np.where(just_under(lower) > least, lower, -np.inf), entry)
    upper = np.where(upper < most, upper, np.inf)
    values = np.maximum(spread(sample).y, entry)
    is_exact = ~np.isnan(values)
    return np.column_stack(
        [np.where(is_exact, values, lower), np.where(is_exact, values, upper), entry]
    )
