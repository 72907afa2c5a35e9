"""Each column as the search sees it: features for its children, and a response for its parents."""

from dataclasses import dataclass

import numpy as np
import scipy  # loads its slow submodules only when they are used
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._data.schema import Column
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.scaling import standardiser, straighten
from kcef_graph._fit.ties import Spread, rounding_step

_KNOTS = np.linspace(-3.0, 3.0, 25)
_LENGTHS, _LENGTH_WEIGHTS = np.array([0.4, 1.2]), np.array([0.1, 1.0])
_SMOOTH_FEATURES = 14
_PARENT_LEVELS, _CHILD_LEVELS = 40, 12
_SKEWED = 1.0
_FAR, _FARTHEST = 8.0, 1e8


@dataclass(frozen=True, eq=False)
class Variable:
    """One column.

    Attributes:
        seen: Whether each cell is present.
        features: Centred functions of the column, largest first, and zero where it is missing.
        labels: The level or atom of each row, if there is a choice; -1 where missing.
        scales: The numeric part on one or two scales, as (values, log-slope of the map); NaN
            where it is missing or on an atom.
    """

    seen: Array
    features: Array
    labels: Array | None
    scales: tuple[tuple[Array, Array], ...]

    @property
    def is_number(self) -> Array:
        return np.asarray(~np.isnan(self.scales[0][0]))


def describe(column: Column, sample: Sample) -> Variable:
    """Prepare one column, which is all that the sample holds."""
    seen = ~np.isnan(codes := sample.y)
    values = codes[seen]
    if len(np.unique(values)) < 2:
        return Variable(seen, np.empty((len(codes), 0), np.float32), None, ())
    if isinstance(column.kind, Categorical):
        features = _principal(_indicators(_pooled(values, _PARENT_LEVELS)), _PARENT_LEVELS)
        if column.is_spaced:
            features = _principal(np.column_stack([_smooth(values), features]), _PARENT_LEVELS)
        labels = _placed(_pooled(values, _CHILD_LEVELS), seen, -1)
        return Variable(seen, _placed(features, seen, 0.0), labels, ())
    atoms = column.kind.atoms if isinstance(column.kind, Continuous) else ()
    on_atom = np.isin(codes, atoms)
    atom = _pooled(np.where(on_atom, codes, np.inf)[seen], _CHILD_LEVELS)
    features = np.column_stack([_smooth(values), _indicators(atom)])
    return Variable(
        seen,
        _placed(_principal(features, _SMOOTH_FEATURES), seen, 0.0),
        _placed(atom, seen, -1) if atom.any() else None,
        _scales(sample, seen & ~on_atom),
    )


def _placed(values: Array, rows: Array, fill: float) -> Array:
    kind = values.dtype if values.ndim == 1 else np.float32
    result = np.full((len(rows), *values.shape[1:]), fill, kind, order="F")
    result[rows] = values
    return result


def _pooled(values: Array, most: int) -> Array:
    """Codes by falling frequency, in which the rarest levels share the last."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    rank = np.argsort(np.argsort(-counts, kind="stable"))
    return np.asarray(np.minimum(rank, most - 1)[codes])


def _indicators(labels: Array) -> Array:
    return np.eye(labels.max() + 1)[labels]


def _smooth(values: Array) -> Array:
    """A linear term, and bumps of two widths along the column's normal scores."""
    scores = special.ndtri((scipy.stats.rankdata(values) - 0.5) / len(values))
    gaps = (scores[:, None, None] - _KNOTS[:, None]) / _LENGTHS
    bumps = np.exp(-(gaps**2)) * np.sqrt(_LENGTH_WEIGHTS * 0.2 / _LENGTHS)
    linear = np.clip(standardiser(values)(values), -_FAR, _FAR)
    return np.column_stack([linear / linear.std(), bumps.reshape(len(values), -1)])


def _principal(features: Array, most: int) -> Array:
    centred = features - features.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    return np.asarray(centred @ axes[:, variances > 1e-9 * variances[-1]][:, ::-1][:, :most])


def _scales(sample: Sample, rows: Array) -> tuple[tuple[Array, Array], ...]:
    """The values as they are and, if they are skewed, straightened too."""
    if len(np.unique((numbers := sample[rows]).y)) < 2:
        return ()
    # Spread over their rounding step, tied values cannot earn an unbounded density.
    values = Spread(np.array([rounding_step(numbers.y)]), np.zeros(1))(numbers).y
    values = standardiser(values)(values).clip(-_FARTHEST, _FARTHEST)
    scales = [(values, np.zeros(len(values)))]
    if abs(scipy.stats.skew(values)) > _SKEWED and (warp := straighten(values)):
        warped, slopes = warp.with_slope(values)
        scales.append((warped, np.log(slopes)))
    return tuple((_placed(v, rows, np.nan), _placed(slope, rows, 0.0)) for v, slope in scales)
