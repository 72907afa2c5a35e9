"""Each node drawn afresh at its observed parents, for ArviZ's predictive checks."""

from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, DataWarning, warn
from kcef_graph._common.parallel import blocks, progress_bar
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.network import BLOCK_ROWS, Network
from kcef_graph._laws.protocol import EDGE
from kcef_graph._queries import tables
from kcef_graph._sampling.export import dataset, from_groups, labels, row_dimensions, variable
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.samplers import draw
from kcef_graph._sampling.shared import require_room


def _redrawn(node: Factor, parents: Array, copies: int, rng: np.random.Generator) -> Array:
    """Draws of shape (columns, copies, rows)."""
    values = np.empty((len(parents), copies, len(node.columns)))
    for block in blocks(len(parents), max(1, 4 * BLOCK_ROWS // copies)):
        rows = np.arange(block.stop - block.start).repeat(copies)
        if node.columns[1:]:
            drawn = draw(node.batch(parents[block][rows]), HMC(), rng).values
        else:
            batch = node.batch(parents[block])
            drawn = batch.quantile(rng.uniform(EDGE, 1 - EDGE, len(rows)), rows)
        values[block] = drawn.reshape(values[block].shape)
    node.require_values(values)
    return values.T


def predictive(
    network: Network,
    frame: pd.DataFrame,
    shape: tuple[int, int],
    rng: np.random.Generator,
    progress: bool | None,
) -> Any:
    """`shape` is the number of chains and of draws in each."""
    require_room(shape[0] * shape[1] * len(frame) * len(network.owner))
    table = tables.read(network, frame)
    nodes = range(len(table.network.nodes))[tables.model_nodes(network, table.network)]
    network = table.network
    matrix = tables.with_ranges_drawn(table, rng)
    columns = network.schema.columns
    tables.warn_of_parents(network, table.evidence.known)
    usable = (
        ~np.isnan(matrix) & ~np.array([c.excludes(matrix[:, k]) for k, c in enumerate(columns)]).T
    )
    names = labels(network.schema.names)
    # ArviZ cannot plot missing values, so a node with gaps has a dimension of its own.
    every, some = row_dimensions(names)
    observed, redrawn, coordinates, absent = {}, {}, {}, []
    with progress_bar("Sampling", len(nodes), progress) as bar:
        for index in nodes:
            node = network.nodes[index]
            own, inputs = network.own[index], network.inputs[index]
            rows = np.flatnonzero(usable[:, np.r_[own, inputs]].all(axis=1))
            bar.update()
            if not rows.size:
                absent.append(node.name)
                continue
            dimension = every if len(rows) == len(matrix) else some[own[0]]
            coordinates[dimension] = rows
            values = _redrawn(
                node, network.read(index, matrix[np.ix_(rows, inputs)]), shape[0] * shape[1], rng
            )
            for k, codes in zip(own.tolist(), values, strict=True):
                dimensions, *content = variable(columns[k], codes.reshape(*shape, -1))
                redrawn[names[k]] = (*dimensions, dimension), *content
                observed[names[k]] = dimension, *variable(columns[k], matrix[rows, k])[1:]
    if absent:
        message = f"No row has {listing(absent)} together with all of its parents"
        if not observed:
            raise DataError(f"{message}. Pass a table with more complete rows.")
        warn(f"{message}, so that is left out.", DataWarning)
    return from_groups(
        {
            "observed_data": dataset(observed, (), **coordinates),
            "posterior_predictive": dataset(redrawn, shape, **coordinates),
        }
    )
