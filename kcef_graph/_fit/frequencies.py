"""Moving an integer law's cut points until each value is drawn as often as the table has it.

A smooth density cannot give 20 cigarettes ten times the chance of 19. As in ordinal regression,
the cuts between values are free, while the latent density carries all dependence on the parents.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._fit import constants as c
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.ties import heap_widths, reflected
from kcef_graph._laws.component import Bounds
from kcef_graph._laws.learned import Mixture, Rounded

_BLOCK_ROWS = 2048
_GOLDEN = (np.sqrt(5) - 1) / 2
_END_DRAWS = 8
"""So many draws at each end of a margin are too sparse to place a cut."""
_LARGEST = 2.0**50


def moved(values: Array, old: Array, new: Array) -> Array:
    """The map that takes each old knot to its new one, is straight between, and shifts beyond."""
    inner = values.clip(old[0], old[-1])
    return np.asarray(np.interp(inner, old, new) + (values - inner))


def _independent_weights(sample: Sample) -> Array:
    """Weights that sum to Kish's effective size, where a value repeated in a group is one unit."""
    unit = np.unique(sample.group + 1j * sample.y, return_inverse=True)[1]
    totals = np.bincount(unit, sample.weight)
    return np.asarray(sample.weight * (totals.sum() / (totals @ totals)))


class Margin(NamedTuple):
    """Rising points, and the share of a law's mass below each."""

    points: Array
    below: Array

    @classmethod
    def of(cls, draws: Array, weight: Array) -> "Margin":
        order, knots = np.argsort(draws), np.s_[_END_DRAWS:-_END_DRAWS]
        shares = weight[order] / weight.sum()
        return cls(draws[order][knots], (shares.cumsum() - shares / 2)[knots])


def _spread_evenly(rows: int) -> Array:
    """Probabilities for each row, which are even within it and over all of them."""
    count = max(c.MARGIN_QUANTILES, -(-c.LEAST_QUANTILES // rows))
    shifts = (np.arange(rows) + 0.5) * _GOLDEN % 1
    return np.asarray((shifts[:, None] + np.arange(count)) / count)


def _margin(latent: Mixture, sample: Sample) -> Margin:
    q, parts = _spread_evenly(len(sample)), []
    for block in blocks(len(sample), _BLOCK_ROWS):
        batch = latent.given(sample.x[block])
        # Rows with like laws take successive probabilities, which are evenly spread among them.
        medians = batch.quantile(np.full(batch.size, 0.5), np.arange(batch.size))
        rows = np.argsort(medians, kind="stable").repeat(q.shape[1])
        parts.append([batch.quantile(q[block].ravel(), rows), sample.weight[block][rows]])
    return Margin.of(*np.hstack(parts))


def _has_ties(y: Array) -> bool:
    return 1 < len(np.unique(y)) <= c.HEAP_DISTINCT * len(y)


def _prior_rows(observed: Array, expected: Array, widths: Array) -> float | None:
    """The shape of a gamma prior on each value's factor, or None if the table needs no factors."""
    shapes = np.array(c.HEAP_PRIORS)[:, None]
    gains = special.gammaln(shapes + observed) - special.gammaln(shapes)
    gains -= widths * shapes * np.log1p(expected / (widths * shapes))
    gains = (gains - observed * np.log(shapes + expected) + expected).sum(axis=1)
    best = float(shapes[gains.argmax(), 0])
    if observed.sum() >= c.ROWS_A_VALUE * np.count_nonzero(observed):
        return min(best, 1.0)
    return best if gains.max() > c.HEAP_EVIDENCE else None


def _matching_cuts(margin: Margin, sample: Sample) -> tuple[Array, Array]:
    """Edges of values' cells, and the cuts that give them their counts, shrunk to the margin's.

    Only the most surprising cells keep their own. Both arrays are empty if none needs to.
    """
    values, (points, below) = np.unique(sample.y), margin
    weight, none = _independent_weights(sample), (np.empty(0), np.empty(0))
    # The cells are each seen value, each run of unseen ones, and the two tails.
    edges = np.union1d(values - 0.5, values + 0.5)
    edges = edges[(edges > points.min(initial=np.inf)) & (edges < points.max(initial=-np.inf))]
    if len(edges) < 2:
        return none
    observed = np.bincount(edges.searchsorted(sample.y), weight, len(edges) + 1)
    expected = weight.sum() * np.diff(np.r_[0.0, np.interp(edges, points, below), 1.0])
    widths = np.r_[1.0, np.diff(edges), 1.0]
    if (prior := _prior_rows(observed, expected, widths)) is None:
        return none
    # However sharp the heaps, a new row may lie beyond the table.
    priors = np.r_[max(prior, 1.0), np.full(len(edges) - 1, prior), max(prior, 1.0)]
    wanted = expected * (priors + observed) / (priors + expected / widths)
    surprise = np.square(wanted - expected) / (wanted + expected + 1)
    cells = np.r_[0, np.argsort(-surprise, kind="stable")[: c.MOST_HEAPS], len(edges)]
    kept = np.unique(np.r_[cells - 1, cells].clip(0, len(edges) - 1))
    # An edge shows the value beside it, which must not be one row's alone.
    units = np.unique(sample.key + 1j * sample.y).imag
    shared = values[np.bincount(values.searchsorted(units)) > 1]
    kept = kept[np.isin(edges[kept], np.r_[shared - 0.5, shared + 0.5])]
    cuts = np.interp(wanted.cumsum()[kept] / wanted.sum(), below, points)
    distinct = np.diff(cuts, prepend=-np.inf) > 0
    return edges[kept][distinct], cuts[distinct]


def matched(latent: Mixture, sample: Sample) -> Rounded:
    """Round `latent` at the cuts that give the sample's frequencies."""
    if not _has_ties(sample.y) or np.abs(sample.y).max() > _LARGEST:
        return Rounded(latent)
    edges, cuts = _matching_cuts(_margin(latent, sample), sample)
    lower, upper = latent.bounds
    if not (inside := (cuts > lower) & (cuts < upper)).any():
        return Rounded(latent)
    edges, cuts = (np.r_[lower, knots[inside], upper] for knots in (edges, cuts))
    return Rounded(latent, edges[np.isfinite(edges)], cuts[np.isfinite(cuts)])


@dataclass(frozen=True, eq=False)
class Unheaping:
    """Widens the cell of each heap at its neighbours' cost, so that the latent density is smooth.

    Spikes there would use up the fit's detail, and leave none for the parents.
    """

    edges: Array
    cuts: Array

    @classmethod
    def of(cls, sample: Sample, bounds: Bounds) -> "Unheaping | None":
        values, index = np.unique(sample.y, return_inverse=True)
        counts, touching = np.bincount(index, _independent_weights(sample)), np.diff(values) == 1
        beside = np.maximum(counts[:-2] * touching[:-1], counts[2:] * touching[1:])
        least = max(c.SPIKE_ROWS, c.SPIKE_SHARE * counts.sum())
        if not (counts[1:-1] >= np.maximum(c.SPIKE_RATIO * beside, least)).any():
            return None
        scores, (lower, upper) = special.ndtri(_spread_evenly(len(sample))), bounds
        blurred = sample.y[:, None] + np.hypot(heap_widths(sample.y), 0.5)[:, None] * scores
        blurred = reflected(blurred, bounds).ravel()
        points, below = Margin.of(blurred, sample.weight.repeat(scores.shape[1]))
        edges, totals = np.union1d(values - 0.5, values + 0.5), np.bincount(index, sample.weight)
        shares = np.r_[0.0, totals.cumsum() / totals.sum()][values.searchsorted(edges)]
        cuts = np.interp(shares, below, points)
        cuts = np.where(shares < below[0], np.minimum(cuts, edges), cuts)
        cuts = np.where(shares > below[-1], np.maximum(cuts, edges), cuts)
        edges, cuts = (np.r_[lower, knots, upper] for knots in (edges, cuts))
        return cls(edges[np.isfinite(edges)], cuts[np.isfinite(cuts)])

    def __call__(self, sample: Sample) -> Sample:
        return sample.having(np.column_stack([sample.x, moved(sample.y, self.edges, self.cuts)]))
