"""The functions that make a model."""

import os
from collections.abc import Hashable, Mapping, Sequence

import networkx as nx
import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import single_threaded, streams
from kcef_graph._common.types import Seed
from kcef_graph._data.dag import build_dag, graph_columns
from kcef_graph._data.frames import aligned, as_frame, from_columns
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.partitions import is_partitioned
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Graph, Kinds, Table
from kcef_graph._fit.network import Estimators, NodeTask, fit_network, with_vector_nodes
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.partitions import survey
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._model.model import Model
from kcef_graph._model.node import Node
from kcef_graph._structure.search import learn


def _training_rows(
    data: Table,
    names: Sequence[Hashable] | None,
    columns: Kinds,
    rng: np.random.Generator,
) -> tuple[Schema, Rows]:
    if is_partitioned(data):
        return survey(data, names, columns, rng)
    frame = as_frame(data)
    schema = infer_schema(frame, names, columns)
    return schema, Rows.of(Sample.of(schema.encode(frame), rng))


def fit(
    data: Table,
    graph: Graph = "full",
    *,
    columns: Kinds = None,
    estimator: Estimators = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Model:
    """Fit one conditional density per node of a graph.

    Args:
        data: A pandas, Polars or Dask frame, a mapping of columns, a 2-D array, or the path of a
            CSV, TSV, Parquet or xlsx file. It is never changed.
        graph: A `networkx.DiGraph`, a list of (parent, child) edges, or a keyword: `"full"` (every
            earlier column is a parent), `"markov"` (the previous one), `"independent"`, `"joint"`
            (one vector-valued node) or `"learn"`. A node with the attribute `columns=[...]` is
            vector-valued. Columns outside the graph are ignored.
        columns: A `kg.Continuous`, `kg.Integer` or `kg.Categorical` for any column whose type
            should not be inferred. A declared column is never taken for an exact formula.
        estimator: One `kg.KCEF`, or a mapping from nodes to their own.
        rng: A seed or a NumPy generator.
        n_jobs: How many nodes to fit at once, as in joblib. It never changes the result.
        progress: Whether to show a bar; `None` shows one on a terminal or in a notebook.

    Raises:
        DataError: A column cannot be used, or has too few rows.
        GraphError: The graph has a cycle, or a node without a column.

    >>> list(kg.fit(table, [("y", "x")]))
    ['y', 'x']
    """
    order, search, stream = streams(rng, 3)
    schema, source = _training_rows(data, graph_columns(graph), columns, order)
    if isinstance(graph, str) and graph == "learn":
        graph = learn(schema, source.held.values, rng=search, n_jobs=n_jobs, progress=progress)
    dag = build_dag(graph, schema.names)
    schema = with_vector_nodes(schema, dag, columns)
    return Model(fit_network(schema, dag, source, estimator, stream, n_jobs, progress, columns))


def fit_conditional(
    X: Table | None,
    y: Table,
    *,
    columns: Kinds = None,
    estimator: KCEF | None = None,
    rng: Seed = 0,
) -> Node:
    """Fit one node, p(y | X). Rows are paired by index if both have one, else by position.

    Returns a `kg.Node`, and raises `DataError` as `kg.fit` does.

    Args:
        X: The parents, as an array or a table, or `None` for none. An array's columns are
            named 0, 1, ...
        y: The response, of shape (n,) or (n, d). Without a name of its own it is called "y", and
            the columns of a 2-D array "y0", "y1", ...
        columns: Column types by name, as in `kg.fit`.
        estimator: The choices for the fit; the tuned default if not given.
        rng: A seed or a NumPy generator.

    >>> kg.fit_conditional(table[["x"]], table["y"]).parents
    ('x',)
    """
    response = as_frame(y)
    names = list(response.columns)
    if not isinstance(y, pd.DataFrame | Mapping) and getattr(y, "name", None) is None:
        names = ["y"] if len(names) == 1 else [f"y{name}" for name in names]
    parents = response.iloc[:, :0] if X is None or 0 in getattr(X, "shape", ())[1:] else as_frame(X)
    if len(parents) != len(response):
        raise DataError(f"X has {len(parents)} rows and y has {len(response)}. Give one y per row.")
    if isinstance(X, pd.DataFrame | pd.Series) and isinstance(y, pd.DataFrame | pd.Series):
        response = aligned(response, parents.index, "y")
    if shared := [name for name in names if name in list(parents.columns)]:
        raise DataError(f"Column {shared[0]!r} is in both X and y. Rename it in one of them.")
    labels, index = [*parents.columns, *names], pd.RangeIndex(len(response))
    series = [
        column.set_axis(index) for table in (parents, response) for _, column in table.items()
    ]
    frame = from_columns(dict(zip(labels, series, strict=True)), index)
    node = names[0] if len(names) == 1 else tuple(names)
    graph = nx.DiGraph([(parent, node) for parent in parents.columns])
    graph.add_node(node, columns=names)
    order, stream = streams(rng, 2)
    schema, source = _training_rows(frame, labels, columns, order)
    dag = build_dag(graph, schema.names)
    schema = with_vector_nodes(schema, dag, columns)
    task = NodeTask.of(schema, dag, len(dag.nodes) - 1, columns)
    return Node(single_threaded(task.tune_and_fit, source, estimator, stream).announced())


def load(path: str | os.PathLike[str]) -> Model:
    """Open a file that `Model.save` wrote, in this release or an earlier one. No code is run.

    Reads the file at `path`, and returns a `kg.Model`.

    Raises:
        ModelFileError: The file is damaged, altered, too large, or from a newer release.

    >>> model.save("model.kcef"); kg.load("model.kcef").columns
    ('x', 'y')
    """
    from kcef_graph._storage import archive

    return Model(archive.load(path))
