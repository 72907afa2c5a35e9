"""The public entry to structure learning."""

from collections.abc import Mapping
from typing import Any

import networkx as nx

from kcef_graph._common.types import Seed
from kcef_graph._data.frames import as_frame
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.kinds import Kind
from kcef_graph._structure.search import learn


def learn_graph(
    data: Any,
    *,
    required: Any = (),
    forbidden: Any = (),
    max_parents: int | None = None,
    columns: Mapping[Any, Kind] | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> nx.DiGraph:
    """Search for the DAG with the best held-out likelihood, on at most 2,000 random rows.

    Each node is scored by a quick nonlinear, heteroscedastic regression, and each edge must earn
    log(rows × columns) nats. A direction is evidence of cause only under strong assumptions, and
    arbitrary where both fit equally well, as for linear Gaussian or categorical pairs.

    Args:
        data: A table in any form that `kg.fit` takes. Cells may be missing.
        required: (parent, child) edges that the graph must have, as a list or a DiGraph.
        forbidden: Edges that it must not have. Their reverses stay allowed.
        max_parents: The most parents that any node may have.
        columns: Column types by name, as in `kg.fit`.
        rng: A seed or a NumPy generator.
        n_jobs: How many processes score parent sets, as in joblib. It never changes the result.
        progress: Whether to show a counter; `None` shows one on a terminal or in a notebook.

    Returns:
        A new graph with one node per usable column, ready for `kg.fit`.

    Raises:
        GraphError: The constraints name an unknown column, or no DAG can meet them.
    """
    frame = as_frame(data)
    schema = infer_schema(frame, None, columns)
    return learn(
        schema,
        schema.encode(frame),
        rng=rng,
        n_jobs=n_jobs,
        progress=progress,
        required=required,
        forbidden=forbidden,
        max_parents=max_parents,
    )
