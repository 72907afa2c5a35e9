"""How each row sits in each node's conditional distribution, to find anomalies."""

import numpy as np
import pandas as pd
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical
from kcef_graph._data.names import name_index
from kcef_graph._laws.factor import outside
from kcef_graph._laws.network import Network
from kcef_graph._laws.protocol import Batch
from kcef_graph._queries import tables
from kcef_graph._sampling.ranks import complete_rows, ranged_rows

_TYPICAL = (np.arange(8) + 0.5) / 8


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


def explain(model: Network, frame: pd.DataFrame) -> pd.DataFrame:
    network, evidence = tables.read(model, frame)
    matrix = evidence.known
    figures = np.full((3, len(matrix), len(network.nodes)), np.nan)
    numeric = np.array([not isinstance(c.kind, Categorical) for c in network.schema.columns])
    for node in range(len(network.nodes)):
        for some, batch, y in complete_rows(network, node, matrix):
            figures[0, some, node] = logs = batch.logpdf(y, np.arange(len(y)))
            if network.is_scalar(node):
                figures[1:, some, node] = _unusualness(
                    batch, y, logs, len(network.nodes[node].column.levels)
                )
        for some, below, above, logs in ranged_rows(network, node, evidence):
            tail = np.minimum(2 * (np.minimum(below, above) + np.exp(logs)), 1.0)
            figures[:, some, node] = logs, tail, -np.log(np.maximum(tail, 1e-300))
    extrapolating = np.column_stack(
        [
            outside(factor.limits, network.parents(k, matrix), margin=0.0).any(
                axis=1, where=numeric[network.inputs[k]]
            )
            for k, factor in enumerate(network.nodes)
        ]
    )
    names = ("logpdf", "tail_probability", "surprise", "extrapolating")
    own = tables.model_nodes(model, network)
    columns = {k: v[:, own].ravel() for k, v in zip(names, (*figures, extrapolating), strict=True)}
    levels = [frame.index.to_flat_index(), name_index(model.dag.nodes, "node")]
    return pd.DataFrame(columns, index=pd.MultiIndex.from_product(levels, names=["row", "node"]))
