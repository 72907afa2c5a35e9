"""The functions that make a model."""

import os
from collections.abc import Hashable, Mapping

import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Seed
from kcef_graph._data.frames import aligned, from_columns
from kcef_graph._data.lags import refuse_past
from kcef_graph._data.reading import training_frame
from kcef_graph._data.roles import Roles
from kcef_graph._data.types import Codes, Companions, Graph, Kinds, PerRow, Table
from kcef_graph._fit.options import KCEF
from kcef_graph._fit.plan import Estimators
from kcef_graph._model import series_training, training
from kcef_graph._model.model import Model
from kcef_graph._model.node import Node
from kcef_graph._model.series import SeriesModel
from kcef_graph._series.process import Process
from kcef_graph._stating.assembly import EMPTY, assemble
from kcef_graph._stating.forms import Nodes, forms_of, parents_of


def define(nodes: Nodes) -> Model:
    """Make a model from stated nodes. No data is needed, and edges follow from the parents.

    Args:
        nodes: Maps each name to a scipy.stats distribution, a mapping from labels to their
            probabilities, a constant, a `kg.Law`, a `kg.Formula`, or a `kg.Node` of any model.

    Raises:
        GraphError: A parent is unknown, or the edges form a cycle.
        DataError: On trial rows a function raises, or gives a wrong shape, invalid parameters or
            probabilities that do not sum to one; or a fitted node never saw a level of its parent.
        TypeError: A node has none of these forms.

    >>> from scipy import stats
    >>> nodes = {"x": stats.uniform(), "y": model["y"], "up": kg.Formula(lambda y: y > 1)}
    >>> list(kg.define(nodes).graph.edges)
    [('x', 'y'), ('y', 'up')]
    """
    forms = forms_of(nodes)
    refuse_past((parent for form in forms.values() for parent in parents_of(form)), forms)
    return Model(assemble(EMPTY, forms), Roles())


def fit(
    data: Table,
    graph: Graph = "full",
    *,
    nodes: Nodes | None = None,
    columns: Kinds = None,
    estimator: Estimators = None,
    weights: PerRow = None,
    counts: PerRow = None,
    groups: PerRow = None,
    time: Hashable = None,
    events: Companions = None,
    entry: Companions = None,
    exposure: Companions = None,
    na_values: Codes = None,
    encoding: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Model:
    """Fit one conditional density per node of a graph.

    Args:
        data: A pandas, Polars or Dask frame, a mapping of columns, a 2-D array, or the path of a
            CSV, TSV, xlsx, Parquet, Stata or SAS file. It is never changed. Among numbers, a cell
            may be a range: text such as `<0.6` or `90+`, a `pandas.Interval` or a `kg.Between`.
        graph: A `networkx.DiGraph`, a list of (parent, child) edges, a path, text or frame as in
            `kg.read_graph`, or a keyword: `"full"` (every earlier column is a parent), `"markov"`
            (the previous one), `"independent"`, `"joint"` (one vector-valued node) or `"learn"`.
            A node with the attribute `columns=[...]` is vector-valued. Columns outside the graph
            are ignored.
        nodes: Nodes to keep as they are stated, as in `kg.define`. Their own parents replace any
            that the graph gives them. A formula's column is computed if the table lacks it.
        columns: A `kg.Continuous`, `kg.Integer` or `kg.Categorical` for any column whose type
            should not be inferred. A declared column is never taken for an exact formula.
        estimator: One `kg.KCEF`, or a mapping from nodes to their own.
        weights: Sampling weights, of which only the ratios matter: a column's name, or one number
            for each row. The model remembers a name, as it does those of the next two.
        counts: Likewise, the number of independent rows that each row stands for.
        groups: A column's name, or one label for each row. Rows of one group are held out together,
            unless the graph names that column as a node. By default they are any identifier that
            repeats, and `False` says that there are none.
        time: The column that orders the rows, within each of the groups: numbers or dates. A parent
            may then be a `kg.Lag` or a `kg.History`, and a keyword graph chooses those itself.
        events: Maps a time to the column that says whether it ended in an event, as in
            `{"time": "died"}`. Where that is false or 0, the time is only known to be greater.
            Other codes must be named, as in `{"time": ("status", 2)}`.
        entry: Maps a column to the value that it had to pass for its row to be in the table, as in
            `{"age": "age_in"}`.
        exposure: Maps a count to the column that its mean is proportional to, as in
            `{"claims": "years"}`. The model remembers these three, whose columns are no nodes.
        na_values: Codes that mean missing, for all columns or as a mapping by column. The model
            remembers them, and reads them as missing in every later table.
        encoding: That of a text file, such as `"cp1250"`; by default it is guessed. The model
            remembers it, for later files that are not Unicode.
        rng: A seed or a NumPy generator.
        n_jobs: How many nodes to fit at once, as in joblib. It never changes the result.
        progress: Whether to show a bar; `None` shows one on a terminal or in a notebook.

    Raises:
        DataError: A column cannot be used, or has too few rows; or the weights may be counts.
        GraphError: The graph has a cycle, or a node without a column.

    >>> list(kg.fit(table, [("y", "x")]))
    ['y', 'x']
    """
    stated = {} if nodes is None else forms_of(nodes)
    roles = Roles(
        weights,
        counts,
        groups,
        encoding=encoding,
        na_values=na_values,
        events=events,
        entry=entry,
        exposure=exposure,
    )
    if time is not None:
        arguments = (stated, columns, estimator, roles, rng, n_jobs, progress)
        return SeriesModel(*series_training.fit(data, graph, time, *arguments))
    return Model(
        *training.fit(data, graph, stated, columns, estimator, roles, rng, n_jobs, progress)
    )


def fit_conditional(
    X: Table | None,
    y: Table,
    *,
    columns: Kinds = None,
    estimator: KCEF | None = None,
    weights: PerRow = None,
    counts: PerRow = None,
    groups: PerRow = None,
    events: Companions = None,
    entry: Companions = None,
    exposure: Companions = None,
    encoding: str | None = None,
    rng: Seed = 0,
) -> Node:
    """Fit one node, p(y | X), to the rows with a value for each parent.

    Rows are paired by index if both have one, else by position.

    Returns a `kg.Node`, and raises `DataError` as `kg.fit` does.

    Args:
        X: The parents, as an array or a table, or `None` for none. An array's columns are
            named 0, 1, ...
        y: The response, of shape (n,) or (n, d). Without a name of its own it is called "y", and
            the columns of a 2-D array "y0", "y1", ...
        columns: Column types by name, as in `kg.fit`.
        estimator: The choices for the fit; the tuned default if not given.
        weights: A column of X, or one number for each row, as in `kg.fit`.
        counts: Likewise.
        groups: Likewise.
        events: As in `kg.fit`. The column that it names may be in X or in y.
        entry: Likewise.
        exposure: Likewise.
        encoding: That of a text file, as in `kg.fit`.
        rng: A seed or a NumPy generator.

    >>> kg.fit_conditional(table[["x"]], table["y"]).parents
    ('x',)
    """
    roles = Roles(
        weights, counts, groups, encoding=encoding, events=events, entry=entry, exposure=exposure
    )
    response = training_frame(y, roles, columns)
    names = list(response.columns)
    if not isinstance(y, pd.DataFrame | Mapping) and getattr(y, "name", None) is None:
        names = ["y"] if len(names) == 1 else [f"y{name}" for name in names]
    is_root = X is None or 0 in getattr(X, "shape", ())[1:]
    parents = response.iloc[:, :0] if is_root else training_frame(X, roles, columns)
    if len(parents) != len(response):
        raise DataError(f"X has {len(parents)} rows and y has {len(response)}. Give one y per row.")
    if isinstance(X, pd.DataFrame | pd.Series) and isinstance(y, pd.DataFrame | pd.Series):
        response = aligned(response, parents.index, "y")
    if shared := [name for name in names if name in list(parents.columns)]:
        raise DataError(f"Column {shared[0]!r} is in both X and y. Rename it in one of them.")
    roles = roles.beside(parents.index)
    roles.of_rows().named(parents.columns)  # which refuses a name that X lacks
    labels, index = [*parents.columns, *names], pd.RangeIndex(len(response))
    series = [
        column.set_axis(index) for table in (parents, response) for _, column in table.items()
    ]
    frame = from_columns(dict(zip(labels, series, strict=True)), index)
    return Node(*training.fit_conditional(frame, names, columns, estimator, roles, rng))


def load(path: str | os.PathLike[str], *, nodes: Nodes | None = None) -> Model:
    """Open a file that `Model.save` wrote, in this release or an earlier one. No code is run.

    Args:
        path: The file.
        nodes: The nodes that hold functions, which no file does, as in `kg.define`. Any other
            node of the model that is given here replaces the saved one.

    Raises:
        ModelFileError: The file is damaged, altered, too large, or from a newer release; or it
            lacks a node that is not in `nodes`.

    >>> model.save("model.kcef"); kg.load("model.kcef").columns
    ('x', 'y')
    """
    from kcef_graph._storage import archive

    held, roles = archive.load(path, {} if nodes is None else forms_of(nodes))
    return SeriesModel(held, roles) if isinstance(held, Process) else Model(held, roles)
