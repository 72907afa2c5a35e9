"""The queries that take a table: from the user's frame to codes, and back."""

from functools import partial

import numpy as np
import pandas as pd

from kcef_graph._common.parallel import parallel_map, shares
from kcef_graph._common.types import Array
from kcef_graph._data.names import locate
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.factor import warn_outside
from kcef_graph._laws.network import Network
from kcef_graph._queries import counterfactual as ranks
from kcef_graph._queries.interventions import Do
from kcef_graph._sampling.ancestral import complete, exact_sampler
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.posterior.imputing import draw_latent
from kcef_graph._sampling.posterior.incomplete import logpdf_by_node, warn_poor


def encode(network: Network, frame: pd.DataFrame, *, strict: bool = False) -> Array:
    """The frame's codes. A column that is set, or is a stated formula, may be left out."""
    network.require_density("density")
    schema, present = network.schema, locate(network.schema.names, frame.columns)
    formulas = {
        index: formula.function
        for index, node in enumerate(network.nodes)
        if node.stated and (formula := node.law.formula) and node.name not in present
    }
    if not formulas and np.isnan(network.fixed).all():
        return schema.encode(frame, strict=strict)
    optional = ~np.isnan(network.fixed) | np.isin(network.owner, list(formulas))
    needed = [k for k, name in enumerate(schema.names) if name in present or not optional[k]]
    matrix = np.tile(network.fixed, (len(frame), 1))
    matrix[:, needed] = Schema(tuple(schema.columns[k] for k in needed)).encode(
        frame, strict=strict
    )
    matrix = np.where(np.isnan(matrix), network.fixed, matrix)
    for index, function in formulas.items():
        matrix[:, network.own[index][0]] = function(network.parents(index, matrix))
    return matrix


def warn_of_parents(network: Network, matrix: Array) -> None:
    is_parent = np.bincount(np.concatenate(network.inputs), minlength=matrix.shape[1]) > 0
    warn_outside(network.schema, np.where(is_parent, network.limits, np.nan), matrix)


def logpdf(
    network: Network, frame: pd.DataFrame, n_jobs: int | None, progress: bool | None
) -> Array:
    """Each node's term of each row's log-density."""
    matrix = encode(network, frame)
    warn_of_parents(network, matrix)
    score = partial(logpdf_by_node, network)
    tasks = [(Evidence.of(matrix[part]),) for part in shares(len(matrix))]
    parts = parallel_map(
        score, tasks, n_jobs=n_jobs, label="Scoring", progress=progress, in_threads=True
    )
    terms, poor = map(np.concatenate, zip(*parts, strict=True))
    warn_poor(poor, "log-density")
    return terms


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


def _rewritten(schema: Schema, frame: pd.DataFrame, matrix: Array, changed: Array) -> pd.DataFrame:
    result, positions = frame.copy(), locate(schema.names, frame.columns)
    for column, codes, rows in zip(schema.columns, matrix.T, changed.T, strict=True):
        if rows.any() and column.name in positions:
            position = positions[column.name]
            result.isetitem(position, _merged(frame.iloc[:, position], column, codes, rows))
    return result


def with_gaps_drawn(
    network: Network,
    matrix: Array,
    rng: np.random.Generator,
    progress: bool | None,
    effort: int = 1,
) -> Array:
    filled = draw_latent(network, Evidence.of(matrix), 1, "imputation", rng, progress, effort)[:, 0]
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
    matrix = encode(network, frame)
    warn_of_parents(network, matrix[np.isnan(matrix).any(axis=1)])
    changed = np.isnan(matrix) | (matrix == network.fixed)
    return _rewritten(
        network.schema, frame, with_gaps_drawn(network, matrix, rng, progress, effort), changed
    )


def counterfactual(
    network: Network, frame: pd.DataFrame, do: Do, rng: np.random.Generator
) -> pd.DataFrame:
    """Missing cells are drawn first, and stay missing unless the intervention changes them."""
    matrix = encode(network, frame, strict=True)
    warn_of_parents(network, matrix)
    factual = with_gaps_drawn(network, matrix, rng, None)
    altered = ranks.counterfactual(network, factual, frame.index, do, rng)
    return _rewritten(network.schema, frame, altered, altered != factual)


def draw_index(rows: pd.Index, draws: int) -> pd.MultiIndex:
    """The index of this many draws for each row."""
    levels = [rows.to_flat_index().repeat(draws), np.tile(np.arange(draws), len(rows))]
    return pd.MultiIndex.from_arrays(levels, names=["row", "draw"])
