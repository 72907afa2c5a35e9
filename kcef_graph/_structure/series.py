"""Searching for the graph of a series, whose rows are related to the rows before them."""

from collections.abc import Hashable
from dataclasses import replace

import networkx as nx
import numpy as np

from kcef_graph._common.parallel import single_threaded
from kcef_graph._data.roles import Roles
from kcef_graph._fit.intake import Intake
from kcef_graph._fit.rows import Rows
from kcef_graph._fit.units import effective
from kcef_graph._series.choosing import main_recipe, matrix_of, schema_of
from kcef_graph._series.fitting import sample_of, units_of
from kcef_graph._series.recipe import Allowance
from kcef_graph._series.signals import reach_of
from kcef_graph._series.training import Ordered
from kcef_graph._structure.constraints import Constraints
from kcef_graph._structure.search import learn


def wide_intake(table: Ordered, names: tuple[Hashable, ...], rng: np.random.Generator) -> Intake:
    """Columns and features side by side, in the rows that lie far enough into their groups."""
    sheet = table.sheet
    depth = max(map(reach_of, names))
    rows = np.flatnonzero((sheet.present.position >= depth) & (table.weight > 0))
    marks = sample_of(sheet, table.weight, units_of(sheet, True), rng)[rows]
    values = matrix_of(names, sheet.recording(), rows)
    sample = replace(marks, values=values, weight=effective(marks.weight))
    schema = schema_of(names, sheet.schema)
    return Intake(schema, Rows.of(sample), Roles(groups="unit"), None, None, None)


def learn_within_rows(
    table: Ordered,
    constraints: Constraints,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> nx.DiGraph:
    """The edges between the columns of one row, given what the past says of each."""
    names = table.sheet.schema.names
    changing = tuple(name for name in names if name not in table.constants)
    past = {
        name: single_threaded(main_recipe, table.survey, Allowance(name, (), changing, changing))
        for name in changing
    }
    wide = (*names, *dict.fromkeys(p for recipe in past.values() for p in recipe.parents))
    required = {(wide.index(p), wide.index(n)) for n, own in past.items() for p in own.parents}
    settled = [k for k, name in enumerate(wide) if name not in changing]
    barred = {(j, k) for j in range(len(wide)) for k in settled if max(j, k) >= len(names)}
    barred |= {(names.index(name), k) for name in changing for k in settled}
    most = constraints.max_parents + max((len(own.parents) for own in past.values()), default=0)
    constraints = Constraints(
        constraints.required | required,
        constraints.forbidden | (barred - constraints.required),
        most,
    )
    graph = learn(wide_intake(table, wide, rng), rng, n_jobs, progress, constraints)
    return nx.DiGraph(graph.subgraph(names))
