"""From a table to a graph."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np

from kcef_graph._common.parallel import progress_bar, single_threaded
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.frames import as_frame
from kcef_graph._data.infer import infer_schema
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._data.schema import Schema
from kcef_graph._data.types import Graph, Kinds, Table
from kcef_graph._structure.climbing import Climber, Parents
from kcef_graph._structure.constraints import Constraints, parse
from kcef_graph._structure.score import Scores, complete, edge_cost, held_out
from kcef_graph._structure.variables import Variable, describe

_MOST_ROWS, _ENOUGH_COMPLETE = 2000, 300
_MOST_CANDIDATES, _SCREENING_FEATURES = 15, 4


def learn_graph(
    data: Table,
    *,
    required: Graph | None = (),
    forbidden: Graph | None = (),
    max_parents: int | None = None,
    columns: Kinds = None,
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
        required: Edges that the graph must have: (parent, child) pairs, a DiGraph, or a path,
            text or frame as in `kg.read_graph`.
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

    >>> list(kg.learn_graph(table, forbidden=[("y", "x")]).edges)
    [('x', 'y')]
    """
    frame = as_frame(data, spare=0)
    schema = infer_schema(frame, None, columns)
    constraints = parse(schema.names, required, forbidden, max_parents)
    return learn(schema, schema.encode(frame), rng, n_jobs, progress, constraints)


def learn(
    schema: Schema,
    matrix: Array,
    rng: Seed,
    n_jobs: int | None,
    progress: bool | None,
    constraints: Constraints | None = None,
) -> nx.DiGraph:
    """The best DAG found over the schema's columns, given `matrix = schema.encode(frame)`."""
    names = schema.names
    constraints = constraints or parse(names, (), (), None)
    rng = np.random.default_rng(rng)
    rows = _sample(matrix, rng)
    with progress_bar("Scoring parent sets", None, progress) as bar:
        found = single_threaded(_search, schema, rows, constraints, rng, n_jobs, bar)
    graph = nx.DiGraph()
    graph.add_nodes_from(names)
    for child, parents in zip(names, found, strict=True):
        graph.add_edges_from((names[parent], child) for parent in sorted(parents))
    return graph


def _sample(matrix: Array, rng: np.random.Generator) -> Array:
    """Rows in random order: complete ones only, if they are enough.

    Where a cell is missing, its column's neighbours look directly linked.
    """
    whole = np.flatnonzero(~np.isnan(matrix).any(axis=1))
    enough = len(whole) >= min(len(matrix) / 2, _ENOUGH_COMPLETE) and len(whole) >= MIN_ROWS
    pool = whole if enough else np.arange(len(matrix))
    return np.asarray(matrix[rng.choice(pool, min(len(pool), _MOST_ROWS), replace=False)])


def _search(
    schema: Schema,
    rows: Array,
    constraints: Constraints,
    rng: np.random.Generator,
    n_jobs: int | None,
    bar: Any,
) -> Parents:
    variables = [describe(column, rows[:, k], rng) for k, column in enumerate(schema.columns)]
    scores = Scores(variables, n_jobs, bar)
    graph = Climber(scores, _candidates(variables, constraints), constraints).best()
    return tuple(_pruned(variables, k, parents, constraints) for k, parents in enumerate(graph))


def _dependence(variables: Sequence[Variable]) -> Array:
    """For each pair, the summed squared correlations between their leading features."""
    count, width = len(variables), _SCREENING_FEATURES
    unit = np.zeros((count, width, len(variables[0].seen)))
    for block, variable in zip(unit, variables, strict=True):
        leading = variable.features[:, :width]
        block[: leading.shape[1]] = (leading / np.linalg.norm(leading, axis=0)).T
    flat = unit.reshape(count * width, -1)
    return np.array([((b @ flat.T) ** 2).reshape(width, count, width).sum((0, 2)) for b in unit])


def _candidates(variables: Sequence[Variable], constraints: Constraints) -> Parents:
    """Each node's most dependent columns, which keeps the fits linear in a table's width."""
    varying = [variable.features.shape[1] > 0 for variable in variables]
    chosen = []
    for child, strengths in enumerate(_dependence(variables)):
        allowed = [
            parent
            for parent in np.argsort(-strengths, kind="stable").tolist()
            if parent != child and varying[parent] and (parent, child) not in constraints.forbidden
        ]
        chosen.append(frozenset(allowed[:_MOST_CANDIDATES] if varying[child] else ()))
    return tuple(chosen)


def _pruned(
    variables: Sequence[Variable], child: int, parents: frozenset[int], constraints: Constraints
) -> frozenset[int]:
    """Drop parents that earn nothing on complete rows: they only stood in for missing cells."""
    while optional := [p for p in sorted(parents) if (p, child) not in constraints.required]:
        rows = complete(variables[k] for k in (child, *parents))
        if rows.sum() == variables[child].seen.sum():
            break
        whole, *without = (
            held_out(variables[child], [variables[k] for k in sorted(some)], rows)
            for some in (parents, *(parents - {p} for p in optional))
        )
        if whole - max(without) > edge_cost(rows, len(variables)):
            break
        parents -= {optional[int(np.argmax(without))]}
    return parents
