"""The queries that take a table: from the user's frame to codes, and back."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from kcef_graph._common.parallel import parallel_map, shares
from kcef_graph._common.types import Array
from kcef_graph._data.names import locate
from kcef_graph._data.observation import Observation, exact_codes
from kcef_graph._data.ranges import find_spans
from kcef_graph._data.roles import Roles
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.factor import warn_outside
from kcef_graph._laws.inputs import network_observed_as, noted_ends
from kcef_graph._laws.network import Network
from kcef_graph._queries import counterfactual as ranks
from kcef_graph._queries.follow_up import warn_of_draws
from kcef_graph._queries.interventions import Do
from kcef_graph._sampling.ancestral import complete, exact_sampler
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.posterior.imputing import draw_latent
from kcef_graph._sampling.posterior.incomplete import logpdf_by_node, warn_poor


class Cells(NamedTuple):
    """A table as evidence on a network, which has the table's entries and exposures as inputs."""

    network: Network
    evidence: Evidence


def _read(network: Network, frame: pd.DataFrame, strict: bool) -> tuple[Array, dict[int, Array]]:
    network.require_density("density")
    schema, present = network.schema, locate(network.schema.names, frame.columns)
    formulas = {
        index: formula.function
        for index, node in enumerate(network.nodes)
        if node.stated and (formula := node.law.formula) and node.name not in present
    }
    if not formulas and np.isnan(network.fixed).all():
        return schema.read(frame, strict=strict)
    optional = ~np.isnan(network.fixed) | np.isin(network.owner, list(formulas))
    needed = [k for k, name in enumerate(schema.names) if name in present or not optional[k]]
    matrix = np.tile(network.fixed, (len(frame), 1))
    some = Schema(tuple(schema.columns[k] for k in needed))
    matrix[:, needed], notes = some.read(frame, strict=strict)
    matrix = np.where(np.isnan(matrix), network.fixed, matrix)
    for index, function in formulas.items():
        matrix[:, network.own[index][0]] = function(network.parents(index, matrix))
    return matrix, {needed[k]: own for k, own in notes.items()}


def read(
    network: Network, frame: pd.DataFrame, *, strict: bool = False, entries: bool = True
) -> Cells:
    """The frame's cells. A column that is set, or is a stated formula, may be left out."""
    wider, lower, upper = noted_ends(network, *_read(network, frame, strict), entries=entries)
    return Cells(wider, Evidence(lower, upper))


def observed_in(network: Network, said: Roles, frame: pd.DataFrame) -> Network:
    """With the events and entries where the user says that this table has them."""
    if said.events is None and said.entry is None:
        return network
    roles = said.recalling_columns(network.schema, frame.columns)
    given = replace(roles, exposure=None).observations(frame.columns)
    positions = locate(network.schema.names, frame.columns)
    found = {name: given.get(frame.columns[k], Observation()) for name, k in positions.items()}
    return network_observed_as(network, found)


def model_nodes(network: Network, wider: Network) -> slice:
    """Where a model's own nodes stand among those of its `Cells`."""
    return slice(len(wider.nodes) - len(network.nodes), None)


def warn_of_parents(network: Network, matrix: Array) -> None:
    is_parent = np.bincount(np.concatenate(network.inputs), minlength=matrix.shape[1]) > 0
    warn_outside(network.schema, np.where(is_parent, network.limits, np.nan), matrix)


def logpdf(
    network: Network, frame: pd.DataFrame, n_jobs: int | None, progress: bool | None
) -> Array:
    """Each node's term of each row's log-density."""
    wider, evidence = read(network, frame)
    warn_of_parents(wider, evidence.known)
    score = partial(logpdf_by_node, wider)
    tasks = [(evidence.take(part),) for part in shares(len(evidence))]
    parts = parallel_map(
        score, tasks, n_jobs=n_jobs, label="Scoring", progress=progress, in_threads=True
    )
    terms, poor = map(np.concatenate, zip(*parts, strict=True))
    warn_poor(poor, "log-density")
    return np.asarray(terms[:, model_nodes(network, wider)])


def _merged(original: pd.Series, column: Column, codes: Array, changed: Array) -> pd.Series:
    """The original cells, but for the changed ones, in the original dtype if that holds them."""
    new = column.decode(codes[changed])
    if pd.api.types.is_float_dtype(original) and pd.api.types.is_numeric_dtype(new):
        new = new.astype(original.dtype)
    cells = original.to_numpy(dtype=object, copy=True)
    cells[changed] = new.to_numpy(dtype=object)
    merged = pd.Series(cells, index=original.index, dtype=object)
    if isinstance(original.dtype, pd.CategoricalDtype):
        unlisted = new[~new.isin(original.cat.categories)].unique()
        return merged.astype(original.cat.add_categories(list(unlisted)).dtype)
    try:
        fits = (new.astype(original.dtype) == new).all()
    except (TypeError, ValueError):
        fits = False
    return merged.astype(original.dtype) if fits else merged.infer_objects()


def _loses_its_ranges(column: Column, original: pd.Series, changed: Array) -> bool:
    """Whether the cells hold ranges, of which none is left. They can then be plain numbers."""
    if column.levels or not find_spans(original, column.name)[1]:
        return False
    return bool((changed | ~np.isnan(exact_codes(column.notes(original)))).all())


def rewritten(schema: Schema, frame: pd.DataFrame, matrix: Array, changed: Array) -> pd.DataFrame:
    result, positions = frame.copy(), locate(schema.names, frame.columns)
    for column, codes, rows in zip(schema.columns, matrix.T, changed.T, strict=True):
        if column.name not in positions:
            continue
        original = frame.iloc[:, positions[column.name]]
        if _loses_its_ranges(column, original, rows):
            result.isetitem(positions[column.name], column.decode(codes).set_axis(frame.index))
        elif rows.any():
            result.isetitem(positions[column.name], _merged(original, column, codes, rows))
        if rows.any() and column.observation.events is not None:
            events = locate([column.observation.events], frame.columns)[column.observation.events]
            result.isetitem(events, column.observation.with_events(result.iloc[:, events], rows))
    return result


def with_gaps_drawn(
    network: Network,
    evidence: Evidence,
    rng: np.random.Generator,
    progress: bool | None,
    effort: int = 1,
) -> Array:
    """A value for each blank and each range."""
    filled = draw_latent(network, evidence, 1, "imputation", rng, progress, effort)[:, 0]
    rows = np.isnan(filled).any(axis=1)
    filled[rows] = complete(
        network, filled[rows], exact_sampler(network), rng, progress=progress
    ).matrix
    return filled


def impute(
    network: Network,
    frame: pd.DataFrame,
    rng: np.random.Generator,
    progress: bool | None,
    effort: int,
) -> pd.DataFrame:
    wider, evidence = read(network, frame)
    warn_of_parents(wider, evidence.known[~evidence.observed.all(axis=1)])
    filled = with_gaps_drawn(wider, evidence, rng, progress, effort)
    changed = ~evidence.observed | (filled == wider.fixed)
    own = np.s_[:, : len(network.owner)]
    warn_of_draws(network.schema, np.where(changed, filled, np.nan)[own])
    return rewritten(network.schema, frame, filled[own], changed[own])


def counterfactual(
    network: Network, frame: pd.DataFrame, do: Do, rng: np.random.Generator
) -> pd.DataFrame:
    """Blanks and ranges are drawn first, and stay as they are unless the intervention acts."""
    wider, evidence = read(network, frame, strict=True, entries=False)
    warn_of_parents(wider, evidence.known)
    factual = with_gaps_drawn(wider, evidence, rng, None)
    altered = ranks.counterfactual(wider, factual, frame.index, do, rng)
    changed = altered != factual
    warn_of_draws(wider.schema, np.where(changed, altered, np.nan))
    return rewritten(wider.schema, frame, altered, changed)


def with_ranges_drawn(cells: Cells, rng: np.random.Generator) -> Array:
    """The codes, with a draw in each range. Blanks stay."""
    network, evidence = cells
    matrix = evidence.known
    is_range = evidence.informative & ~evidence.observed
    if (rows := np.flatnonzero(is_range.any(axis=1))).size:
        drawn = draw_latent(network, evidence.take(rows), 1, "imputation", rng, False)[:, 0]
        matrix[is_range] = drawn[is_range[rows]]
    return matrix


def draw_index(rows: pd.Index, draws: int) -> pd.MultiIndex:
    """The index of this many draws for each row."""
    levels = [rows.to_flat_index().repeat(draws), np.tile(np.arange(draws), len(rows))]
    return pd.MultiIndex.from_arrays(levels, names=["row", "draw"])
