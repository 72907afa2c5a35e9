"""The mean of a column, or of a function of the rows."""

from collections.abc import Callable, Hashable
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, SamplingWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.network import Network
from kcef_graph._queries.estimate import Estimate
from kcef_graph._queries.follow_up import warn_of_draws
from kcef_graph._queries.probability import probability, regions_of, share_of
from kcef_graph._queries.sharing import require_shared
from kcef_graph._queries.weighted import RowFunction, Weighted, weighted_rows
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.evidence import Evidence

Quantity: TypeAlias = Hashable | Callable[[pd.DataFrame], object]

_LEAST_SQUARES = 10
"""A variance that rests on fewer effective squares than this may well be infinite."""


def _level_values(column: Column) -> Array:
    if column.clock:
        raise DataError(f"{column.name!r} holds times. Use the mean() of model.marginal.")
    if not all(isinstance(level, Real | np.bool_) for level in column.levels):
        raise DataError(
            f"The levels of {column.name!r} are not numbers, so it has no mean. Use "
            "model.probability or model.marginal."
        )
    return np.array(column.levels, dtype=float)


def _checked_mean(rows: Weighted, values: Array, may_be_fixed: bool) -> Estimate:
    value, error = rows.mean(values)
    if rows.exact or rows.warn_if_poor("mean"):
        return Estimate(value, error)
    if np.ptp(values) <= 1e-9 * abs(value):
        if not may_be_fixed:
            warn(
                "Every draw gave the same value, so the error is unknown: rare rows may give "
                "others. model.probability can find those, and given= can average over them.",
                SamplingWarning,
            )
    elif np.sum((rows.weights * (values - value) / error) ** 4) > 1 / _LEAST_SQUARES:
        warn(
            "A few draws decide this mean, so neither it nor its error can be trusted. The tails "
            "may be too heavy for a mean: use the median of model.marginal, or raise draws=.",
            SamplingWarning,
        )
    return Estimate(value, error)


def expectation(
    network: Network, what: Quantity, given: Evidence, draws: int, rng: np.random.Generator
) -> Estimate:
    solved = bool(Joint.of(network, given).has_equation[0])
    if callable(what):
        function = RowFunction(network, what, given.shared)
        wanted = np.ones(len(network.owner), dtype=bool)
        rows = weighted_rows(network, given, wanted, draws, rng)
        if (values := function.checked(rows.matrix)).dtype == bool:
            return share_of(network, rows, values, regions_of(given, function, wanted), draws, rng)
        return _checked_mean(rows, values.astype(float), solved)
    position = network.schema.index(what)
    require_shared(network, given, position)
    column, wanted = network.schema.columns[position], np.arange(len(network.owner)) == position
    levels = _level_values(column)
    if sorted(levels) == [0, 1]:
        return probability(
            network, {column.name: column.levels[levels.argmax()]}, given, draws, rng
        )
    rows = weighted_rows(network, given, wanted, draws, rng)
    codes = rows.matrix[:, position]
    is_listed = column.levels and not column.is_spaced
    values = levels[codes.astype(np.intp)] if is_listed else column.numbers(codes)
    if given.observed[0, position]:
        return Estimate(float(values[0]), 0.0)
    warn_of_draws(Schema((column,)), codes[:, None], rows.weights)
    return _checked_mean(rows, values, solved)
