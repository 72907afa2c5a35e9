"""Where cells are blank: one more categorical node for each column that has gaps."""

import numpy as np

from kcef_graph._common.parallel import parallel_map, streams
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit.node import NodeTask
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.factor import Factor
from kcef_graph._sampling.samplers import InverseCDF, draw


def _inputs(width: int, column: int, earlier: int) -> list[int]:
    """Every other column, and the blanks of earlier ones."""
    return [k for k in range(width + earlier) if k != column]


def fit_blanks(
    schema: Schema,
    completed: Sample,
    blank: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> dict[int, Factor]:
    """For the position of each column with `blank` cells, their law given the rest of the row."""
    gappy, width = np.flatnonzero(blank.any(axis=0)).tolist(), len(schema.columns)
    marks = [
        Column(("blank", schema.names[k]), Categorical(), "bool", (False, True)) for k in gappy
    ]
    wider = Schema((*schema.columns, *marks))
    table = Rows.of(completed.having(np.column_stack([completed.values, blank[:, gappy]])))
    tasks = [
        NodeTask(mark.name, wider, _inputs(width, column, k), [width + k])
        for k, (column, mark) in enumerate(zip(gappy, marks, strict=True))
    ]
    work = [(task, table, None, s) for task, s in zip(tasks, streams(rng, len(tasks)), strict=True)]
    nodes = parallel_map(
        NodeTask.tune_and_fit, work, n_jobs=n_jobs, label="Fitting blanks", progress=progress
    )
    return {column: node.factor for column, node in zip(gappy, list(nodes), strict=True)}


def with_blanks(blanks: dict[int, Factor], matrix: Array, rng: np.random.Generator) -> Array:
    width = matrix.shape[1]
    wider = np.column_stack([matrix, np.zeros((len(matrix), len(blanks)))])
    for k, (column, factor) in enumerate(blanks.items()):
        batch = factor.batch(wider[:, _inputs(width, column, k)])
        wider[:, width + k] = draw(batch, InverseCDF(), rng).values[:, 0]
    for k, column in enumerate(blanks):
        wider[wider[:, width + k] == 1, column] = np.nan
    return wider[:, :width]
