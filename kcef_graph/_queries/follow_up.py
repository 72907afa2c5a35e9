"""Saying so where an answer lies beyond what a censored column's cells could show."""

import numpy as np

from kcef_graph._common.errors import ExtrapolationWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.protocol import Batch, just_under

UNSEEN_SHARE = 0.02
"""With less of its mass beyond the follow-up, a law's mean depends little on that."""


def _warn(column: Column, is_above: bool, what: str, remedy: str = "") -> None:
    limit = column.observation.seen_to if is_above else column.observation.seen_from
    assert limit is not None
    warn(
        f"{what}. {'Above' if is_above else 'Below'} {column.show(limit)} the training cells of "
        f"{column.name!r} were only ranges, so the model is extrapolating there.{remedy}",
        ExtrapolationWarning,
    )


def warn_of_values(column: Column, codes: Array) -> None:
    """For the values at which a law was asked, or which it gave. A bound is no extrapolation."""
    seen = column.observation
    least, most = column.bounds
    if (
        seen.seen_to is not None
        and (far := codes[(just_under(codes) > seen.seen_to) & (codes < most)]).size
    ):
        _warn(column, True, f"The answer concerns {column.show(far.max())}")
    if (
        seen.seen_from is not None
        and (far := codes[(-just_under(-codes) < seen.seen_from) & (codes > least)]).size
    ):
        _warn(column, False, f"The answer concerns {column.show(far.min())}")


def _open_ends(column: Column) -> tuple[float, float]:
    """Where the unseen stretches begin. One that a bound closes cannot move a mean far."""
    seen = column.observation
    least, most = column.bounds
    lower = -np.inf if seen.seen_from is None or least > -np.inf else seen.seen_from
    return lower, np.inf if seen.seen_to is None or most < np.inf else seen.seen_to


def unseen_masses(column: Column, batch: Batch) -> Array:
    """The most that any row has below and above the values that were seen."""
    lower, upper = _open_ends(column)
    rows = np.arange(batch.size)
    below = batch.cdf(just_under(np.full(batch.size, lower)), rows) if lower > -np.inf else [0.0]
    above = batch.sf(np.full(batch.size, upper), rows) if upper < np.inf else [0.0]
    return np.array([np.max(below, initial=0.0), np.max(above, initial=0.0)])


def warn_of_mean(column: Column, masses: Array) -> None:
    if masses.max() > UNSEEN_SHARE:
        what = f"This moment rests on a tail with up to {masses.max():.0%} of the probability"
        is_above = bool(masses.argmax())
        _warn(column, is_above, what, " Ask for a quantile or a restricted_mean." * is_above)


def warn_of_draws(schema: Schema, matrix: Array, weights: Array | None = None) -> None:
    for position in schema.noted if len(matrix) else ():
        column, codes = schema.columns[position], matrix[:, position]
        lower, upper = _open_ends(column)
        for is_above, is_far in ((False, codes < lower), (True, codes > upper)):
            if (share := np.average(is_far, weights=weights)) > UNSEEN_SHARE:
                what = f"{share:.0%} of the rows were drawn in a tail that was not seen"
                _warn(column, is_above, what)
