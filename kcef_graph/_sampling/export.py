"""Draws and their records as ArviZ InferenceData, for ArviZ 0.23 and 1.x alike."""

import json
import re
import warnings
from collections.abc import Hashable, Iterable
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Integer
from kcef_graph._data.schema import Column
from kcef_graph._laws.network import Network
from kcef_graph._numerics.mixing import mixing
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.query import ChainRun
from kcef_graph._sampling.ranks import ranks_and_logpdfs
from kcef_graph._sampling.samplers import NodeSampler, fixed_parent_chains

_SITES, _SITE_CHAINS, _SITE_DRAWS = 3, 4, 150
DIMS = ("chain", "draw")


def arviz() -> ModuleType:
    """ArviZ, which is slow to import and in 0.23 announces its next version."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import arviz as module
    return module  # type: ignore[no-any-return]


def labels(names: Iterable[Hashable]) -> list[str]:
    """Distinct names that ArviZ and netCDF accept; a name that is already one stays as it is."""
    names = list(names)
    texts = [re.sub(r"[/\x00-\x1f]", "_", str(name)).strip() or "_" for name in names]
    texts = [re.sub(r"^(?=[^\w\x80-\U0010ffff])", "_", text) for text in texts]
    taken, result = {*DIMS, "sample"}, {}
    for k in sorted(range(len(names)), key=lambda k: texts[k] != names[k]):
        while texts[k] in taken:
            texts[k] += "_"
        taken.add(texts[k])
        result[k] = texts[k]
    return [result[k] for k in range(len(names))]


def variable(column: Column, codes: Array) -> tuple[tuple[str, ...], Array, dict[str, str]]:
    """Numbers as they are, and other levels as codes, since ArviZ cannot summarise text."""
    attributes = {"column": str(column.name)}
    if column.clock:
        attributes["steps"] = f"{column.clock.resolution} from {column.show(0)}"
    if column.is_spaced and column.excludes(codes).any():
        codes = column.numbers(codes)
    elif isinstance(column.kind, Categorical):
        codes = codes.astype(np.int64)
        if all(isinstance(level, Real) for level in column.levels):
            return DIMS, np.array(column.levels)[codes] + 0, attributes
        attributes["levels"] = json.dumps([str(level) for level in column.levels])
    elif isinstance(column.kind, Integer) and (codes == np.floor(codes)).all():
        codes = codes.astype(np.int64)
    return DIMS, codes, attributes


def codes_of(column: Column, exported: Any) -> Array:
    """The inverse of `variable`, for an array of a dataset."""
    values = np.asarray(exported.values, dtype=float)
    if not column.levels:
        return values
    if "levels" not in exported.attrs:
        return column.encode_setting(values.ravel()).reshape(values.shape)
    if json.loads(exported.attrs["levels"]) != [str(level) for level in column.levels]:
        raise DataError(f"These draws of {column.name!r} have other levels than this model's.")
    return values


def _mean(values: Array) -> Array:
    """The mean over the last axis of what is not NaN, if anything is."""
    count = (~np.isnan(values)).sum(axis=-1)
    return np.asarray(np.nansum(values, axis=-1) / np.where(count > 0, count, np.nan))


def _statistics(network: Network, result: ChainRun, rng: np.random.Generator) -> dict[str, Any]:
    run, methods, joint = result.run, np.array(result.methods), result.joint_records
    ancestral = methods == "ancestral"
    ranks, logs = ranks_and_logpdfs(network, run.matrix, rng, run.natural, ancestral)
    ranks = np.where([network.is_scalar(index) for index in range(len(methods))], ranks, run.ranks)
    # The overall figures describe the posterior's chain if there is one, and else every node's HMC.
    # Where a draw had no momentum, its energy is the potential alone.
    records, potential = run.records, -logs
    if "chain" in methods:
        records, potential = joint[:, None], -logs[:, ~ancestral].sum(axis=1, keepdims=True)
    by_node = np.where(methods == "chain", joint[:, None], run.records)
    return statistics(records, by_node, ranks, logs.sum(axis=1), potential, result.chains)


def statistics(
    records: Array, by_node: Array, ranks: Array, lp: Array, potential: Array, chains: int
) -> dict[str, Any]:
    """The variables of `sample_stats`, from arrays with a row for each draw.

    The overall figures pool the columns of `records`, each of which has its `potential`.
    """
    overall = {
        "lp": lp,
        "energy": np.where(np.isnan(records["energy"]), potential, records["energy"]).sum(axis=1),
        "diverging": (by_node["diverging"] > 0).any(axis=1),
        "acceptance_rate": _mean(records["acceptance_rate"]),
        "step_size": _mean(records["step_size"]),
        "n_steps": np.nansum(records["n_steps"], axis=1).astype(np.int64),
        "energy_error": _mean(records["energy_error"])
        * (~np.isnan(records["energy_error"])).sum(axis=1),
    }
    per_node = {
        f"node_{name}": by_node[name]
        for name in ("acceptance_rate", "step_size", "energy_error", "diverging")
    }
    per_node["node_cdf"] = ranks
    return {
        name: (
            (*DIMS, "node")[: values.ndim + 1],
            values.reshape(chains, -1, *values.shape[1:]),
        )
        for name, values in (overall | per_node).items()
    }


def _sites(
    network: Network, result: ChainRun, sampler: NodeSampler, rng: np.random.Generator
) -> list[Array]:
    """For each node, real chains at a few of the parent rows that its HMC met."""
    sites = [np.empty((2, _SITE_CHAINS, _SITE_DRAWS, 0))] * len(network.nodes)
    for index in range(len(sites)):
        rows = np.flatnonzero(~np.isnan(result.run.ranks[:, index]))
        if isinstance(sampler, HMC) and rows.size:
            batch = network.batch(index, result.run.matrix[rng.choice(rows, _SITES)])
            sites[index] = fixed_parent_chains(batch, sampler, _SITE_CHAINS, _SITE_DRAWS, rng)
    return sites


def dataset(variables: dict[str, Any], shape: tuple[int, ...], **coordinates: Any) -> Any:
    """`shape` is the number of chains and of draws, if the group has those."""
    import xarray as xr

    coordinates |= {dim: np.arange(size) for dim, size in zip(DIMS, shape, strict=False)}
    return xr.Dataset(variables, coords=coordinates, attrs={"inference_library": "kcef_graph"})


def row_dimensions(names: list[str], suffix: str = "row") -> tuple[str, list[str]]:
    """The dimension of all rows, and for each column that of only some."""
    every, *some = labels([*names, "row", *(f"{name}_{suffix}" for name in names)])[len(names) :]
    return every, some


def known_cells(network: Network, evidence: Evidence, columns: Array) -> Any:
    """The observed cells of these columns.

    ArviZ cannot plot missing values, so a column with gaps has a dimension of its own.
    """
    names = labels(network.schema.names)
    every, some = row_dimensions(names)
    variables, coordinates = {}, {}
    for k in np.flatnonzero(columns & evidence.observed.any(axis=0)).tolist():
        rows = np.flatnonzero(evidence.observed[:, k])
        dimension = every if len(rows) == len(evidence) else some[k]
        coordinates[dimension] = rows
        codes = evidence.lower[rows, k]
        variables[names[k]] = dimension, *variable(network.schema.columns[k], codes)[1:]
    return dataset(variables, (), **coordinates)


def inference_data(
    network: Network,
    evidence: Evidence,
    result: ChainRun,
    sampler: NodeSampler,
    rng: np.random.Generator,
) -> Any:
    names, nodes = labels(network.schema.names), labels(network.dag.nodes)
    draws = result.run.matrix.T.reshape(len(names), result.chains, -1)
    is_given = evidence.observed[0] & np.isnan(network.fixed)
    unknown = {
        names[k]: variable(network.schema.columns[k], draws[k]) for k in np.flatnonzero(~is_given)
    }
    groups = {
        "posterior": dataset(unknown, draws.shape[1:]),
        "sample_stats": dataset(_statistics(network, result, rng), draws.shape[1:], node=nodes),
    }
    if is_given.any():
        groups["observed_data"] = known_cells(network, evidence, is_given)
    sites = _sites(network, result, sampler, rng)
    descriptions = [
        {
            "name": repr(node.name),
            "method": result.methods[k],
            "columns": [names[j] for j in network.own[k] if not is_given[j]],
            "parents": [names[j] for j in network.inputs[k] if not is_given[j]],
            "unreached": result.unreached if result.methods[k] == "chain" else 0.0,
            "cdf_error": float(result.run.rank_errors[k]),
            # Judged here, since selecting draws later would cut these short chains too.
            "mixing": mixing(np.moveaxis(sites[k][0], 2, 0)) if sites[k].size else None,
        }
        for k, node in enumerate(network.nodes)
    ]
    groups["sample_stats"].attrs["nodes"] = json.dumps(dict(zip(nodes, descriptions, strict=True)))
    owners = np.repeat(nodes, [site.shape[3] for site in sites])
    if len(owners):
        both = zip(("value", "energy"), np.concatenate(sites, axis=3), strict=True)
        values = {name: ((*DIMS, "site"), array) for name, array in both}
        groups["fixed_parents"] = dataset(
            values, (_SITE_CHAINS, _SITE_DRAWS), site=np.arange(len(owners)), node=("site", owners)
        )
    return from_groups(groups)


def to_groups(idata: Any) -> dict[str, Any]:
    """The inverse of `from_groups`. Anything else has no groups."""
    if hasattr(idata, "children"):
        return {name: child.to_dataset() for name, child in idata.children.items()}
    return dict(idata.items()) if hasattr(idata, "to_datatree") else {}


def from_groups(groups: dict[str, Any]) -> Any:
    """Datasets by the name of their group, in the container of the installed ArviZ."""
    import xarray as xr

    tree, az = xr.DataTree.from_dict(groups), arviz()
    return az.from_datatree(tree) if az.__version__.startswith("0.") else tree
