"""How each row sits in each node's conditional distribution: anomalies and calibration."""

import numpy as np
import pandas as pd
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical
from kcef_graph._data.names import name_index
from kcef_graph._laws.factor import outside
from kcef_graph._laws.network import Network
from kcef_graph._laws.protocol import Batch
from kcef_graph._sampling.checks import distance_from_uniform, uniform_pvalue
from kcef_graph._sampling.ranks import complete_rows, ranks_and_logpdfs

_TYPICAL = (np.arange(8) + 0.5) / 8
_COVERAGES = (0.5, 0.9)


def check(network: Network, matrix: Array, rng: np.random.Generator) -> pd.DataFrame:
    records = []
    for ranks, logs in zip(*(a.T for a in ranks_and_logpdfs(network, matrix, rng)), strict=True):
        ranks, logs = ranks[~np.isnan(ranks)], logs[~np.isnan(logs)]
        record = {"rows": len(logs), "log_likelihood": logs.mean() if len(logs) else np.nan}
        if len(ranks):
            record |= {
                "pit_distance": distance_from_uniform(ranks),
                "pit_pvalue": uniform_pvalue(ranks),
            }
            record |= {
                f"coverage_{c * 100:.0f}": np.mean(np.abs(ranks - 0.5) <= c / 2) for c in _COVERAGES
            }
        records.append(record)
    columns = ["rows", "log_likelihood", "pit_distance", "pit_pvalue", "coverage_50", "coverage_90"]
    return pd.DataFrame(records, index=name_index(network.dag.nodes, "node"), columns=columns)


def _unusualness(batch: Batch, y: Array, logs: Array, levels: int) -> tuple[Array, Array]:
    """The tail probability, and the nats by which the log-density falls short of its mean."""
    rows = np.arange(len(y))
    if levels:
        table = batch.log_table(np.arange(levels))
        typical = -special.entr(np.exp(table)).sum(axis=1)
        return np.exp(table).sum(axis=1, where=table <= logs[:, None]), typical - logs
    atoms = batch.support.has_mass(y)
    at_least = batch.sf(y, rows) + np.exp(np.where(atoms, logs, -np.inf))
    tail = np.minimum(2 * np.minimum(batch.cdf(y, rows), at_least), 1.0)
    many = np.tile(rows, len(_TYPICAL))
    points = batch.quantile(np.repeat(_TYPICAL, len(y)), many)
    # A probability and a density are in different units, so each is compared with its own kind.
    alike = (batch.support.has_mass(points) == atoms[many]).reshape(-1, len(y))
    total = batch.logpdf(points, many).reshape(-1, len(y)).sum(axis=0, where=alike)
    with np.errstate(invalid="ignore"):  # -inf less -inf, where the parents are impossible
        surprise = total / np.maximum(alike.sum(axis=0), 1) - logs
    return tail, np.where(alike.any(axis=0) | atoms, surprise, -np.log(np.maximum(tail, 1e-300)))


def explain(network: Network, matrix: Array, index: pd.Index) -> pd.DataFrame:
    figures = np.full((3, len(matrix), len(network.nodes)), np.nan)
    numeric = np.array([not isinstance(c.kind, Categorical) for c in network.schema.columns])
    for node in range(len(network.nodes)):
        for some, batch, y in complete_rows(network, node, matrix):
            figures[0, some, node] = logs = batch.logpdf(y, np.arange(len(y)))
            if network.is_scalar(node):
                figures[1:, some, node] = _unusualness(
                    batch, y, logs, len(network.nodes[node].column.levels)
                )
    extrapolating = np.column_stack(
        [
            outside(factor.limits, network.parents(k, matrix), margin=0.0).any(
                axis=1, where=numeric[network.inputs[k]]
            )
            for k, factor in enumerate(network.nodes)
        ]
    )
    names = ("logpdf", "tail_probability", "surprise", "extrapolating")
    columns = dict(zip(names, map(np.ravel, (*figures, extrapolating)), strict=True))
    levels = [index.to_flat_index(), name_index(network.dag.nodes, "node")]
    return pd.DataFrame(columns, index=pd.MultiIndex.from_product(levels, names=["row", "node"]))
