"""From weighted draws of one number to a few terms of a smooth law."""

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._laws.averaged import Average, Terms

_REACH = 4.5
"""Strata are evenly spaced in the normal score, this far into either tail."""
_BANDWIDTH = 0.9
"""A kernel spans this many normal scores, times the effective size to the power -1/5."""


def merged(rows: Array, weights: Array) -> Terms:
    """The distinct rows, in order, with their total weights."""
    if rows.shape[1] == 1:  # far quicker than comparing whole rows
        values, labels = np.unique(rows[:, 0], return_inverse=True)
        return Terms(values[:, None], np.bincount(labels, weights))
    distinct, labels = np.unique(rows, axis=0, return_inverse=True)
    return Terms(distinct, np.bincount(labels.ravel(), weights))


def strata(weights: Array, most: int) -> tuple[Array, Array]:
    """The middle one of each stratum of sorted draws, and the weight that it stands for."""
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    edges = special.ndtr(np.r_[-np.inf, np.linspace(-_REACH, _REACH, most - 1), np.inf])
    middles = weights.sum() * (edges[1:] + edges[:-1]) / 2
    picks = np.cumsum(weights).searchsorted(middles).clip(max=len(weights) - 1)
    distinct, labels = np.unique(picks, return_inverse=True)
    return distinct, weights.sum() * np.bincount(labels, np.diff(edges))


def _widths(values: Array, weights: Array, picks: Array, effective: float) -> Array:
    """The distance to the nearer of the quantiles on either side.

    So a kernel is narrow near a bound, wide in a long tail, and never spans a gap between modes.
    """
    ranks = (np.cumsum(weights) - weights / 2) / weights.sum()
    scores, step = special.ndtri(ranks.clip(1e-300, 1 - 1e-16)), _BANDWIDTH * effective**-0.2
    sides = scores[picks] + [[-step], [step]]
    spans = np.abs([np.interp(side, scores, values) - values[picks] for side in sides])
    inside = (sides >= scores[0]) & (sides <= scores[-1])
    return np.asarray(np.where(inside.all(axis=0), spans.min(axis=0), spans.max(axis=0)))


def smoothed(
    values: Array, weights: Array, atoms: Array, ends: Array, whole: bool, most: int
) -> Average:
    """Points at the draws that `atoms` marks, and at most `most` kernels within `ends`."""
    points = [merged(values[atoms, None], weights[atoms])]
    if atoms.all():
        return Average(points=points[0])
    effective = weights[~atoms].sum() ** 2 / max(weights[~atoms] @ weights[~atoms], 1e-300)
    rows, weights = merged(values[~atoms, None], weights[~atoms])
    picks, shares = strata(weights, most)
    widths = _widths(rows[:, 0], weights, picks, max(effective, 1.0))
    wide = widths >= 1 if whole else widths > 0
    points.append(Terms(rows[picks[~wide]], shares[~wide]))
    kernels = np.column_stack([rows[picks], widths, np.tile(ends, (len(picks), 1))])
    return Average(
        kernels=Terms(kernels[wide], shares[wide]),
        points=Terms(*map(np.concatenate, zip(*points, strict=True))),
    )
