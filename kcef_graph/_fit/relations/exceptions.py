"""The law of the rows that break a relation. They are too few to learn more than its size."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Integer
from kcef_graph._fit.relations.evidence import Evidence, Relation
from kcef_graph._laws.learned import Rounded, plain_axis, shifted_base
from kcef_graph._laws.protocol import ConditionalLaw
from kcef_graph._laws.stated import Shares
from kcef_graph._numerics.bases import StudentBase

_DEGREES = 4.0
_PRIOR_ROWS = 2
"""So many rows that miss by the column's own deviation join those that break the relation."""


def _misses(rows: Evidence, relation: Relation) -> Array:
    complete = ~np.isnan(rows.codes[:, relation.parents]).any(axis=1)
    batch, y = relation.law.given(rows.codes[complete]), rows.y[complete]
    misses = (y - batch.values[:, 0])[np.isinf(batch.logpdf(y, np.arange(len(y))))]
    return np.asarray(np.abs(misses[np.isfinite(misses) & (misses != 0)]))


def exception_law(rows: Evidence, relation: Relation) -> ConditionalLaw:
    """Given the relation's value: the levels' shares, or a Student law around that value."""
    kind = rows.column.kind
    if isinstance(kind, Categorical):
        counts = np.bincount(rows.y.astype(np.intp), minlength=len(rows.column.levels))
        return Shares(counts + 0.5)
    is_whole = isinstance(kind, Integer)
    sizes = np.r_[_misses(rows, relation), np.full(_PRIOR_ROWS, rows.y.std())]
    # One digit keeps a single row's miss from showing.
    scale = max(float(f"{np.median(sizes):.1g}"), float(is_whole))
    lower, upper = rows.column.bounds
    bounds = lower - is_whole / 2, upper + is_whole / 2
    law = shifted_base(plain_axis(StudentBase(_DEGREES)), np.ones(1), scale, bounds)
    return Rounded(law) if is_whole else law
