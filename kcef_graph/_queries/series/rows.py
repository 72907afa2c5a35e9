"""The queries that take a table, with each row given the rows before it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from kcef_graph._common.errors import SamplingWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.lags import Lag
from kcef_graph._data.roles import Roles
from kcef_graph._laws.factor import warn_outside
from kcef_graph._laws.network import Network
from kcef_graph._queries import residuals, tables
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.ranks import evidence_ranks
from kcef_graph._sampling.samplers import InverseCDF
from kcef_graph._series.process import Process, matrix_for, own_nodes
from kcef_graph._series.sheet import Sheet, read_cells
from kcef_graph._series.signals import is_feature
from kcef_graph._series.walk import PARTICLES, Route, Walked, walk

_FEW_PARTICLES = 3.0


def observed_in(process: Process, said: Roles, frame: pd.DataFrame) -> Process:
    """With the events where the user says that this table has them."""
    columns = tables.observed_in(process.network, said, frame).schema.columns
    schema = process.schema.observed_as({column.name: column.observation for column in columns})
    return process if said.events is None else replace(process, schema=schema)


def _by_stage(
    process: Process, sheet: Sheet, rows: Array
) -> Iterator[tuple[Array, Network, list[int], Evidence]]:
    """Those of the rows that share a network: their places among the rows, that network, where the
    model's nodes stand in it, and their cells and features."""
    tape, stages = sheet.recording(), process.stage_of(sheet.present.position[rows])
    for stage in np.unique(stages).tolist():
        network, places = process.stages[stage], np.flatnonzero(stages == stage)
        evidence = Evidence.of(matrix_for(network, tape, rows[places]))
        cells = sheet.evidence.take(rows[places])
        for position, name in enumerate(sheet.schema.names):
            own, is_open = network.schema.index(name), ~cells.observed[:, position]
            evidence.lower[is_open, own] = cells.lower[is_open, position]
            evidence.upper[is_open, own] = cells.upper[is_open, position]
        yield places, network, [*map(network.index, process.nodes)], evidence


def _warn_of_parents(network: Network, matrix: Array) -> None:
    """Only of those that the user can see in the table, and that no line follows."""
    limits = np.full(network.ranges.shape, np.nan)
    for index in own_nodes(network):
        node = network.nodes[index]
        for parent, position, own in zip(
            node.parents, network.inputs[index], node.limits.T, strict=True
        ):
            if (isinstance(parent, Lag) or not is_feature(parent)) and not np.isnan(own).any():
                limits[:, position] = network.ranges[:, position]
    warn_outside(network.schema, limits, matrix)


def _route(process: Process, sheet: Sheet, is_kept: Array) -> Route:
    regime = process.stage_of(sheet.present.position)
    return Route(sheet, process.stages, regime, np.zeros_like(sheet.evidence.observed), is_kept)


def _warn_of_few(sheet: Sheet, walked: Walked, what: str) -> None:
    if (is_poor := walked.effective[sheet.places] < _FEW_PARTICLES).any():
        warn(
            f"The {what} near {is_poor.sum():,} rows, first row {np.argmax(is_poor)}, rests on "
            "very few effective draws: those rows are very unlikely after the gaps before them, "
            "or pin the missing cells down very tightly.",
            SamplingWarning,
        )


def logpdf(
    process: Process, frame: pd.DataFrame, n_jobs: int | None, progress: bool | None
) -> Array:
    """Each node's term of each row's log-density, given all known cells before it."""
    sheet = process.sheet(frame)
    route = _route(process, sheet, np.zeros(len(sheet), dtype=bool))
    episodes, rng = route.episodes(), np.random.default_rng(0)
    walked = walk(route, episodes, PARTICLES, 0, InverseCDF(), rng, n_jobs, progress)
    _warn_of_few(sheet, walked, "log-density")
    terms = walked.terms[:, [*map(sheet.schema.index, process.nodes)]]
    rows = np.delete(np.arange(len(sheet)), episodes.rows)
    for places, network, nodes, evidence in _by_stage(process, sheet, rows):
        matrix = evidence.known
        terms[rows[places]] = np.column_stack([network.node_logpdf(k, matrix) for k in nodes])
        if network is process.network:
            _warn_of_parents(network, matrix)
    return np.asarray(terms[sheet.places])


def ranks_and_logs(process: Process, frame: pd.DataFrame, rng: np.random.Generator) -> Array:
    """Of shape (2, rows, nodes), and NaN where a node or a parent is missing."""
    sheet = process.sheet(frame)
    found = np.empty((2, len(frame), len(process.nodes)))
    for places, network, nodes, evidence in _by_stage(process, sheet, sheet.places):
        found[:, places] = np.array(evidence_ranks(network, evidence, rng))[:, :, nodes]
    return found


def explain(process: Process, frame: pd.DataFrame) -> pd.DataFrame:
    sheet = process.sheet(frame)
    figures = np.empty((len(residuals.FIGURES), len(frame), len(process.nodes)))
    for places, network, nodes, evidence in _by_stage(process, sheet, sheet.places):
        figures[:, places] = residuals.figures_of(network, evidence, nodes)
    return residuals.explanation(figures, frame.index, process.nodes)


def impute(
    process: Process,
    frame: pd.DataFrame,
    rng: np.random.Generator,
    progress: bool | None,
    effort: int,
) -> pd.DataFrame:
    """One particle's path, which has been weighed by the rows after each gap too."""
    sheet = process.sheet(frame)
    is_kept = ~sheet.evidence.observed.all(axis=1) & (sheet.source >= 0)
    route = _route(process, sheet, is_kept)
    episodes = route.episodes()
    kept_before = np.r_[0, is_kept.cumsum()]
    episodes = episodes.take(
        kept_before[episodes.starts + episodes.lengths] > kept_before[episodes.starts]
    )
    walked = walk(route, episodes, effort * PARTICLES, 1, InverseCDF(), rng, None, progress)
    _warn_of_few(sheet, walked, "imputation")
    filled = sheet.evidence.known
    filled[is_kept] = walked.draws[:, 0]
    changed = ~read_cells(process.schema, frame).observed
    return tables.rewritten(process.schema, frame, filled[sheet.places], changed)
