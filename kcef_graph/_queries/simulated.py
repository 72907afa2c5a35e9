"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman, 2018).

Parameters come from the prior, and a table from the real simulator. If the model's posterior is
right, each true parameter's rank among its posterior draws is uniform.
"""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError, warn
from kcef_graph._common.parallel import parallel_map, streams
from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame
from kcef_graph._data.names import locate, name_index, one_or_many
from kcef_graph._data.schema import Column, Schema
from kcef_graph._data.types import Table
from kcef_graph._laws.network import Network
from kcef_graph._queries.sharing import Shared, shared_columns, shared_evidence, with_constants
from kcef_graph._sampling.ancestral import complete, exact_sampler
from kcef_graph._sampling.checks import distance_from_uniform, uniform_pvalue
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.posterior import choice

Simulator: TypeAlias = Callable[[pd.DataFrame, np.random.Generator], Table]

LEAST_RUNS = 20
_DRAWS = 256
_LEVEL = 0.01
"""The chance that any unknown of an exact model fails."""


class _Run(NamedTuple):
    """Draws of all columns, of which the shared ones count; and the warnings that they gave."""

    draws: Array
    cautions: list[tuple[type[Warning], str]]


def _posterior(
    network: Network, shared: Shared, number: int, table: pd.DataFrame, rng: np.random.Generator
) -> _Run:
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            wider, evidence = shared_evidence(network, None, table, shared)
            joint = Joint.of(wider, evidence, np.asarray(evidence.shared))
            values = choice.sample(joint, HMC(), _DRAWS, rng, False)
        except DataError as error:
            raise DataError(f"In the simulated table of run {number}: {error}") from error
    draws = joint.matrix(values[None])[0, :, : len(network.owner)]
    return _Run(draws, [(own.category, str(own.message)) for own in caught])


def _simulated(
    simulator: Simulator, parameters: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """Without the parameters, which a simulator may hand back beside its observations."""
    result = simulator(parameters.copy(), rng)
    if not (hasattr(result, "columns") or isinstance(result, dict)):
        raise DataError(
            f"The simulator returned a {type(result).__name__}. Return a frame whose columns are "
            "named like the model's nodes."
        )
    if len(frame := as_frame(result)) != len(parameters):
        raise DataError(
            f"The simulator returned {len(frame):,} rows for {len(parameters):,} rows of "
            "parameters. Return one for each, in the same order."
        )
    returned = locate(parameters.columns, frame.columns).values()
    return frame.iloc[:, [k for k in range(frame.shape[1]) if k not in returned]]


def _pass_on_warnings(runs: list[_Run]) -> None:
    """One of each category."""
    for category in dict.fromkeys(own for run in runs for own, _ in run.cautions):
        messages = [dict(run.cautions).get(category) for run in runs]
        first, *rest = filter(None, messages)
        warn(f"In {1 + len(rest):,} of {len(runs):,} runs, such as this: {first}", category)


def _record(column: Column, truths: Array, draws: Array, ranks: Array) -> dict[str, float]:
    """The ranks' distance from 1/2 is tested too, since it shows a wrong width far sooner."""
    folded = np.abs(2 * ranks - 1)
    record = {
        "coverage_50": float(np.mean(folded <= 0.5)),
        "coverage_90": float(np.mean(folded <= 0.9)),
        "bias": np.nan,
        "contraction": np.nan,
        "rank_distance": distance_from_uniform(ranks),
        "rank_pvalue": min(1.0, 2 * min(uniform_pvalue(ranks), uniform_pvalue(folded))),
    }
    truths, draws = column.numbers(truths), column.numbers(draws)
    variance = draws.var(axis=1).mean()
    if (column.is_spaced or not column.levels) and variance and truths.var():
        record["bias"] = float(np.mean(draws.mean(axis=1) - truths) / np.sqrt(variance))
        record["contraction"] = float(1 - variance / truths.var())
    return record


def calibrate(
    network: Network,
    simulator: Simulator,
    shared: Shared,
    rows: int,
    runs: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool | None,
) -> pd.DataFrame:
    if not callable(simulator):
        raise TypeError(f"simulator must be a function of (parameters, rng), not {simulator!r}.")
    network.require_density("likelihood for rows that share unknowns")
    names = one_or_many(shared)
    is_shared = shared_columns(network, names)
    is_shared = with_constants(network, is_shared, np.zeros_like(is_shared))
    blank = np.tile(np.where(is_shared, np.nan, 0.0), (runs, 1))
    truths = complete(network, blank, exact_sampler(network), rng, progress=False).matrix
    schema = Schema(tuple(compress(network.schema.columns, is_shared)))
    table = _simulated(simulator, schema.decode(truths[:, is_shared].repeat(rows, axis=0)), rng)
    tasks = [
        (k, table.iloc[k * rows : (k + 1) * rows], stream)
        for k, stream in enumerate(streams(rng, runs))
    ]
    work = partial(_posterior, network, names)
    n_jobs = n_jobs or 1  # copies of a simulator would repeat any random numbers of its own
    found = list(parallel_map(work, tasks, n_jobs=n_jobs, label="Calibrating", progress=progress))
    _pass_on_warnings(found)

    records, all_ranks = {}, {}
    for position in np.flatnonzero(is_shared & np.isnan(network.fixed)).tolist():
        column, truth = network.schema.columns[position], truths[:, position]
        draws = np.array([run.draws[:, position] for run in found])
        below, ties = (draws < truth[:, None]).sum(axis=1), (draws == truth[:, None]).sum(axis=1)
        ranks = (below + rng.random(runs) * (ties + 1)) / (_DRAWS + 1)
        records[column.name] = _record(column, truth, draws, ranks)
        all_ranks[column.name] = ranks.tolist()
    result = pd.DataFrame(list(records.values()), index=name_index(records, "unknown"))
    result.insert(0, "ok", result["rank_pvalue"] > _LEVEL / len(result))
    result.attrs["ranks"] = all_ranks
    return result
