"""From how a column was observed to its estimator."""

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._data.kinds import Continuous, Integer
from kcef_graph._data.observation import ENTRY, LOWER
from kcef_graph._data.rounding import rounded_outwards
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit.censoring.estimator import CensoredEstimator, LoneEstimator
from kcef_graph._fit.columns import NumberEstimator, estimator_for
from kcef_graph._fit.counts import CountEstimator
from kcef_graph._fit.options import KCEF, has_fixed_base
from kcef_graph._fit.protocol import Design, Estimator
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.component import UNBOUNDED, Bounds

_MANY_RANGES = 0.1
"""Under this share of ranges, a column that is no time keeps its own scale, and its heaps."""


def _exact(sample: Sample) -> Sample:
    return sample[~np.isnan(sample.y)]


def fitted_bounds(column: Column, sample: Sample) -> Bounds:
    """If every row entered late, the law is that of values which passed the earliest entry."""
    assert sample.notes is not None
    lower, upper = column.bounds
    entries = sample.notes[:, ENTRY]
    if entries.min() > -np.inf:
        earliest = rounded_outwards(
            entries.min(), max(sample.notes[:, LOWER].max(), entries.max())
        )[0]
        is_whole = isinstance(column.kind, Integer)
        lower = max(lower, np.floor(earliest) + 1 if is_whole else earliest)
    return (lower - 0.5, upper + 0.5) if isinstance(column.kind, Integer) else (lower, upper)


def observed_estimator(response: Schema, design: Design, options: KCEF, rows: Rows) -> Estimator:
    """That of a node with ranges, entries or an exposure, whose rows have notes."""
    column = response.columns[0]
    observation = column.observation
    inner: Estimator
    if observation.exposure is None:
        inner = estimator_for(response, design, options, rows.map(_exact))
    elif has_fixed_base(options):
        raise DataError("A count with an exposure has a law of its own. Drop its estimator.")
    else:
        inner = CountEstimator(design)
    if not observation.has_ranges and observation.entry is None:
        return inner
    sample = rows.split()[0]
    has_atoms = isinstance(column.kind, Continuous) and bool(column.kind.atoms)
    is_free = options.warp and not has_fixed_base(options) and observation.exposure is None
    is_followed = observation.events is not None or observation.entry is not None
    is_many = is_followed or np.isnan(sample.y).mean() >= _MANY_RANGES
    transforms = bool(is_free and is_many and not has_atoms)
    bounds = fitted_bounds(column, sample)
    is_whole = isinstance(column.kind, Integer)
    if transforms and not design.width:
        return LoneEstimator(bounds, is_whole)
    if transforms:
        inner = NumberEstimator(design, options, UNBOUNDED, whole=False)
    return CensoredEstimator(inner, bounds, is_whole, transforms)
