"""Each node's calibration on held-out rows, with their weights, counts and groups."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.names import name_index
from kcef_graph._data.roles import Marks
from kcef_graph._fit.units import Units, effective
from kcef_graph._laws.network import Network
from kcef_graph._queries import tables
from kcef_graph._sampling.ranks import evidence_ranks

_COLUMNS = ["rows", "log_likelihood", "pit_distance", "pit_pvalue", "coverage_50", "coverage_90"]
_DECILES = np.arange(1, 10) / 10


def _distance_from_uniform(ranks: Array, share: Array) -> float:
    """Kolmogorov's, for the weighted empirical cdf."""
    order = np.argsort(ranks)
    excess = share[order].cumsum() - ranks[order]
    return float(max(excess.max(), (share[order] - excess).max()))


def _effective_rows(ranks: Array, units: Units) -> float:
    """As many independent rows as would give the empirical cdf the same largest variance."""
    rows = float(effective(units.share).sum())
    if units.size == len(ranks):
        return rows
    below = ranks[:, None] <= _DECILES
    variance = float(units.variance(below - units.share @ below).max())
    return min(rows, 0.25 / variance) if variance > 0 else min(rows, units.size)


def _uniformity(ranks: Array, units: Units) -> dict[str, float]:
    distance = _distance_from_uniform(ranks, units.share)
    root = np.sqrt(_effective_rows(ranks, units))
    return {
        "pit_distance": distance,
        "pit_pvalue": float(special.kolmogorov(root * distance + 1 / (6 * root))),
        "coverage_50": float(units.share @ (np.abs(ranks - 0.5) <= 0.25)),
        "coverage_90": float(units.share @ (np.abs(ranks - 0.5) <= 0.45)),
    }


def _record(ranks: Array, logs: Array, marks: Marks) -> dict[str, float]:
    scored = ~np.isnan(logs)
    count = scored.sum() if marks.count is None else marks.count[scored].sum()
    record: dict[str, float] = {"rows": int(count)}
    if scored.any():
        record["log_likelihood"] = float(np.average(logs[scored], weights=marks.weight[scored]))
    if (ranked := ~np.isnan(ranks)).any():
        group = None if marks.group is None else marks.group[ranked]
        record |= _uniformity(ranks[ranked], Units.of(marks.weight[ranked], group, None))
    return record


def check(
    network: Network, frame: pd.DataFrame, marks: Marks, rng: np.random.Generator
) -> pd.DataFrame:
    wider, evidence = tables.read(network, frame)
    own = tables.model_nodes(network, wider)
    ranks, logs = evidence_ranks(wider, evidence.take(marks.rows), rng)
    return calibration_table(network.dag.nodes, ranks[:, own], logs[:, own], marks)


def calibration_table(
    nodes: Sequence[Hashable], ranks: Array, logs: Array, marks: Marks
) -> pd.DataFrame:
    """`ranks` and `logs` have a column for each node, and a row for each of the marks."""
    records = [_record(*node, marks) for node in zip(ranks.T, logs.T, strict=True)]
    return pd.DataFrame(records, index=name_index(nodes, "node"), columns=_COLUMNS)
