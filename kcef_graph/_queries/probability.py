"""The probability of an event: a share of weighted rows or, if it is rare, a ratio of weights."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, SamplingWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._laws.network import Network
from kcef_graph._queries.estimate import Estimate
from kcef_graph._queries.evidence import Impossible, allowed_codes, evidence_cells
from kcef_graph._queries.follow_up import warn_of_values
from kcef_graph._queries.interventions import check_mapping
from kcef_graph._queries.sharing import require_shared
from kcef_graph._queries.weighted import RowFunction, Weighted, weighted_rows
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.joint.rows import Rows
from kcef_graph._sampling.posterior import choice
from kcef_graph._sampling.posterior.importance import Condition
from kcef_graph._sampling.posterior.search import Posterior

Event: TypeAlias = Mapping[Any, object] | Callable[[pd.DataFrame], object]

_ENOUGH_HITS, _SOME_HITS = 200, 30
"""An event that fewer effective rows meet, or miss, gets draws of its own."""


class Region(NamedTuple):
    """Rows that lie within `evidence` and meet `condition`, which reads the `wanted` columns."""

    evidence: Evidence
    condition: Condition | None
    wanted: Array


def _chance(value: float, error: float = 0.0) -> Estimate:
    return Estimate(min(max(float(value), 0.0), 1.0), float(error), bounds=(0.0, 1.0))


def _inside(network: Network, evidence: Evidence, wanted: Array, matrix: Array) -> Array:
    within = (matrix >= evidence.lower[0]) & (matrix <= evidence.upper[0])
    for position, codes in evidence.among.items():
        exact = bool(
            network.nodes[network.owner[position]].law.formula
        )  # 0.1 * 3 must count as 0.3
        within[:, position] = np.isclose(matrix[:, [position]], codes, 1e-12 * exact, 0).any(axis=1)
    return np.asarray(within[:, wanted].all(axis=1))


def _narrowed(network: Network, given: Evidence, event: Mapping[Any, Any]) -> Region | None:
    """The evidence and the event together, or None if they exclude each other.

    A single value becomes a list of one, so that its cell is weighed and not taken as known.
    """
    lower, upper, among = given.lower.copy(), given.upper.copy(), dict(given.among)
    wanted, possible = np.zeros(lower.shape[1], dtype=bool), True
    for k, value in evidence_cells(network, event):
        require_shared(network, given, k)
        column = network.schema.columns[k]
        try:
            low, high, codes = allowed_codes(network, k, value)
        except Impossible:
            possible = False
            continue
        codes = np.array([low]) if codes is None and low == high else codes
        low, high = max(low, lower[0, k]), min(high, upper[0, k])
        if (listed := among.get(k, codes)) is not None:
            codes = np.intersect1d(listed, listed if codes is None else codes)
            codes = codes[(codes >= low) & (codes <= high)]
        if low > high or (codes is not None and not codes.size):
            possible = False
        elif given.observed[0, k]:
            continue
        elif codes is None and low < high:
            wanted[k] = (low, high) != (lower[0, k], upper[0, k])
            lower[:, k], upper[:, k] = low, high
        else:
            codes = np.array([low]) if codes is None else codes
            if k not in among and not network.has_mass(k, codes).any():
                raise DataError(
                    f"{column.name!r} is continuous, so a single value has probability zero. "
                    "Use a kg.Between, or model.marginal for its density."
                )
            among[k] = codes if k in among else codes[network.has_mass(k, codes)]
            wanted[k] = not np.array_equal(among[k], given.among.get(k, ()))
    narrowed = replace(given, lower=lower, upper=upper, among=among)
    return Region(narrowed, None, wanted) if possible else None


def _ratio(
    network: Network, region: Region, whole: Weighted, draws: int, rng: np.random.Generator
) -> tuple[Weighted, float, float]:
    """Rows of the region, with its share of the `whole` weight and that share's error."""
    shared = region.evidence.shared
    joint = Joint.of(network, region.evidence, region.wanted if shared is None else shared)
    if shared is not None:
        joint = Rows(joint).marginal(rng)
    part = Weighted.of(Posterior.of(joint, rng, region.condition), draws // 2, rng)
    if not part.effective:
        return part, 0.0, 0.0
    share = float(np.exp(part.log_total - whole.log_total))
    return part, share, share * float(np.hypot(part.total_error, whole.total_error))


def share_of(
    network: Network,
    rows: Weighted,
    hits: Array,
    regions: tuple[Region, Region],
    draws: int,
    rng: np.random.Generator,
) -> Estimate:
    """The probability of the first region, which `hits` marks. The second is the remainder."""
    value, error = rows.mean(hits + 0.0)
    if rows.exact or rows.warn_if_poor("probability"):
        return _chance(value, 0.0 if rows.exact else max(error, 1 / rows.effective))
    likely = value > 0.5
    weights = rows.weights[hits != likely]
    count = weights.sum() ** 2 / max(weights @ weights, 1e-300)
    if count >= _ENOUGH_HITS:
        return _chance(value, error)
    if rows.chains:
        if count < _SOME_HITS:
            warn(
                "Too few of the chains' draws met the event, or missed it, for the error of its "
                "probability to be trusted. Raise draws=.",
                SamplingWarning,
            )
        return _chance(value, max(error, 1.5 / rows.effective))
    part, share, own_error = _ratio(network, regions[likely], rows, draws, rng)
    if count >= _SOME_HITS and not 0 < own_error < error:
        return _chance(value, error)
    if part.effective or (part.exact and not count):
        part.warn_if_poor("probability", "event's opposite" if likely else "event")
        return _chance(1 - share if likely else share, own_error)
    # By the rule of three, the interval then ends at 3 / n.
    error = max(error, 1.5 / rows.effective)
    if count or not likely:
        warn(
            "Too few draws met the event, even in a search of the tails, so it is impossible or "
            "very narrow. Only the upper end of the estimate's interval can be trusted."
            if not likely
            else "Too few draws missed the event for the error of its probability to be trusted.",
            SamplingWarning,
        )
    return _chance(value, error)


def regions_of(given: Evidence, test: Condition, wanted: Array) -> tuple[Region, Region]:
    return Region(given, test, wanted), Region(given, lambda matrix: ~test(matrix), wanted)


def probability(
    network: Network, event: Event, given: Evidence, draws: int, rng: np.random.Generator
) -> Estimate:
    if callable(event):
        function = RowFunction(network, event, given.shared)
        wanted = np.ones(len(network.owner), dtype=bool)
        rows = weighted_rows(network, given, wanted, draws, rng)
        if (hits := function.checked(rows.matrix)).dtype != bool:
            raise DataError(
                "An event must be true or false in each row, but the function gave numbers. "
                "Compare them with something, or use model.expectation."
            )
        return share_of(network, rows, hits, regions_of(given, function, wanted), draws, rng)
    if not isinstance(event, Mapping | pd.Series):
        raise TypeError(
            "event must map nodes to values, as in {'x': kg.Between(0, 1)}, or be a function of "
            f"a frame of draws, not {event!r}."
        )
    region = _narrowed(network, given, check_mapping("event", event))
    if region is None or not region.wanted.any():
        choice.searched(
            Joint.of(network, given, False if given.shared is None else given.shared), rng
        )
        return _chance(region is not None)

    for position in np.flatnonzero(region.wanted):
        ends = np.r_[region.evidence.lower[0, position], region.evidence.upper[0, position]]
        column = network.schema.columns[position]
        if isinstance(column.kind, Integer):  # 31 or more is the same as over 30
            ends += (-1, 1)
        warn_of_values(column, ends)

    def test(matrix: Array) -> Array:
        return _inside(network, region.evidence, region.wanted, matrix)

    regions = regions_of(given, test, region.wanted)
    # The engine cuts a node's own law to a range: not a vector's to a list, nor a policy's result.
    owners = network.owner[region.wanted].tolist()
    if all(network.is_scalar(k) and k not in dict(network.policies) for k in owners):
        regions = region, regions[1]
    rows = weighted_rows(network, given, region.wanted, draws, rng)
    return share_of(network, rows, test(rows.matrix), regions, draws, rng)
