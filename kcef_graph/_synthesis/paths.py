"""A new subject's times are settled first. Its values are then one of several paths.

Subjects leave a panel for reasons that their rows show, as the sickest patients do. So a path is
chosen in proportion to the chance that its subject would stay so long and no longer. Where
subjects are few, nothing holds a wandering path to the table, and the one that strays least wins.
"""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit.node import NodeTask
from kcef_graph._fit.rows import Rows, Sample
from kcef_graph._laws.factor import Factor
from kcef_graph._series.sheet import Sheet
from kcef_graph._synthesis.disclosure import LEAST_SUBJECTS

_MOST_PATHS = 32
_LEAST_PATHS = 4
_PATH_ROWS = 500_000
"""Between those limits, the paths of all subjects have so many rows."""


def _is_last(sheet: Sheet) -> Array:
    return np.asarray(np.roll(sheet.present.position == 0, -1))


def paths_to_draw(real: Sheet, rows: int) -> int:
    """For each new subject. One will do if the real ones are many, and all stay to the end."""
    ends = real.tick[_is_last(real)]
    if len(ends) >= LEAST_SUBJECTS and not (np.ptp(ends) and np.ptp(real.lengths)):
        return 1
    return int(np.clip(_PATH_ROWS // rows, _LEAST_PATHS, _MOST_PATHS))


def _with_time(sheet: Sheet, rows: Array, codes: Array) -> Array:
    return np.column_stack([codes, sheet.present.position[rows], sheet.tick[rows]])


def _hazard(real: Sheet, completed: Array, rng: np.random.Generator) -> Factor:
    """The law of whether a row is its subject's last, from the table's first rows without gaps."""
    rows = real.places[: len(completed)]
    clocks = [Column(("dropout", name), Continuous(), "float64") for name in ("position", "time")]
    last = Column(("dropout", "last"), Categorical(), "bool", (False, True))
    values = np.column_stack([_with_time(real, rows, completed), _is_last(real)[rows]])
    *inputs, output = range(values.shape[1])
    task = NodeTask(last.name, Schema((*real.schema.columns, *clocks, last)), inputs, [output])
    return task.tune_and_fit(Rows.of(Sample.of(values, rng)), None, rng).factor


def _dropout_logs(hazard: Factor, sheet: Sheet, rows: Array, paths: Array) -> Array:
    count, width = paths.shape[1:]
    repeated = rows.repeat(count)
    batch = hazard.batch(_with_time(sheet, repeated, paths.reshape(-1, width)))
    logs = batch.logpdf(_is_last(sheet)[repeated] + 0.0, np.arange(batch.size))
    return logs.reshape(-1, count)


def _cells_astray(real: Sheet, ticks: Array, paths: Array) -> Array:
    """How many lie outside their column's range, at the times that the table covers."""
    codes = real.present.codes
    is_astray = (paths < np.nanmin(codes, axis=0)) | (paths > np.nanmax(codes, axis=0))
    return np.asarray(is_astray.sum(axis=2) * (ticks <= real.tick.max())[:, None])


def chosen_paths(
    real: Sheet, completed: Array, sheet: Sheet, rows: Array, paths: Array, rng: np.random.Generator
) -> Array:
    """One for each subject. `paths` has the shape (rows, paths, columns), for these rows."""
    if paths.shape[1] == 1:
        return paths[:, 0]
    if len(real.starts) < LEAST_SUBJECTS:
        logs = -_cells_astray(real, sheet.tick[rows], paths)
    else:
        logs = _dropout_logs(_hazard(real, completed, rng), sheet, rows, paths)
    group = sheet.group[rows]
    totals = np.add.reduceat(logs, np.flatnonzero(np.diff(group, prepend=-1)))
    chosen = (totals + rng.gumbel(size=totals.shape)).argmax(axis=1)
    return np.asarray(paths[np.arange(len(rows)), chosen[group]])
