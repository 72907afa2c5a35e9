"""How each row sits in each node's conditional distribution, to find anomalies."""

from collections.abc import Hashable, Sequence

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
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.ranks import complete_rows, ranged_rows

FIGURES = ("logpdf", "tail_probability", "surprise", "extrapolating")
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


def figures_of(network: Network, evidence: Evidence, nodes: Sequence[int]) -> Array:
    """The `FIGURES` of each row, for these nodes."""
    matrix = evidence.known
    figures = np.full((len(FIGURES), len(matrix), len(nodes)), np.nan)
    numeric = np.array([not isinstance(c.kind, Categorical) for c in network.schema.columns])
    for place, node in enumerate(nodes):
        factor = network.nodes[node]
        for some, batch, y in complete_rows(network, node, matrix):
            figures[0, some, place] = logs = batch.logpdf(y, np.arange(len(y)))
            if network.is_scalar(node):
                figures[1:3, some, place] = _unusualness(batch, y, logs, len(factor.column.levels))
        for some, below, above, logs in ranged_rows(network, node, evidence):
            tail = np.minimum(2 * (np.minimum(below, above) + np.exp(logs)), 1.0)
            figures[:3, some, place] = logs, tail, -np.log(np.maximum(tail, 1e-300))
        is_outside = outside(factor.limits, network.parents(node, matrix), margin=0.0)
        figures[3, :, place] = is_outside.any(axis=1, where=numeric[network.inputs[node]])
    return figures


def explanation(figures: Array, rows: pd.Index, nodes: Sequence[Hashable]) -> pd.DataFrame:
    levels = [rows.to_flat_index(), name_index(nodes, "node")]
    index = pd.MultiIndex.from_product(levels, names=["row", "node"])
    table = pd.DataFrame(dict(zip(FIGURES, map(np.ravel, figures), strict=True)), index=index)
    return table.astype({"extrapolating": bool})


def explain(model: Network, frame: pd.DataFrame) -> pd.DataFrame:
    network, evidence = tables.read(model, frame)
    nodes = range(len(network.nodes))[tables.model_nodes(model, network)]
    return explanation(figures_of(network, evidence, nodes), frame.index, model.dag.nodes)
