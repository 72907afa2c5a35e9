"""Copies of a table from the posterior and the prior of the unknowns that its rows share."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing
from kcef_graph._laws.network import Network
from kcef_graph._queries.evidence import table_evidence
from kcef_graph._queries.sharing import require_responses
from kcef_graph._queries.tables import Cells, with_ranges_drawn
from kcef_graph._sampling import export
from kcef_graph._sampling.ancestral import complete, exact_sampler
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.pointwise import responses, without
from kcef_graph._sampling.posterior.imputing import draw_latent
from kcef_graph._sampling.shared import require_room

_IMPUTATIONS = 32
"""A blank that no shared node bears on is drawn so many times, and the copies take turns."""


def _shared_labels(groups: dict[str, Any]) -> list[str]:
    attributes = groups["posterior"].attrs if "posterior" in groups else {}
    if "shared" not in attributes:
        raise DataError("posterior must be the result of model.sample_chains with shared=.")
    if attributes["intervened"]:
        raise DataError(
            "This posterior was drawn under do=, which the model does not hold. Call sample_chains "
            "and predictive on model.intervene(do) instead."
        )
    if not set(export.DIMS) <= set(groups["posterior"].dims):
        raise DataError("The posterior needs chains and draws. Select with lists, as in chain=[0].")
    return list(json.loads(attributes["shared"]))


def _shared_draws(cells: Cells, groups: dict[str, Any], labels: list[str]) -> Array:
    """A row of codes for each draw, which is NaN in the columns that are not shared."""
    (network, evidence), posterior = cells, groups["posterior"]
    names = export.labels(network.schema.names)
    if absent := [label for label in labels if label not in names]:
        raise DataError(f"The model has no {listing(absent)}. Pass a posterior of this model.")
    draws = np.full((posterior.sizes["chain"] * posterior.sizes["draw"], len(names)), np.nan)
    for label in labels:
        position = names.index(label)
        column = network.schema.columns[position]
        if label in posterior:
            variable = posterior[label].transpose(*export.DIMS)
        elif label in groups.get("constant_data", ()):
            variable = groups["constant_data"][label][:1]
        else:
            raise DataError(f"The posterior has lost {label!r}. Pass it with all its variables.")
        draws[:, position] = export.codes_of(column, variable).ravel()
        said = evidence.lower[evidence.observed[:, position], position]
        if said.size and np.ptp(np.r_[said, draws[:, position]]) > 0:
            raise DataError(
                f"The table has values of {column.name!r}, which the rows share and take from the "
                "posterior. Drop that column."
            )
    return draws


def _observed(cells: Cells, draw: Array, rng: np.random.Generator) -> Evidence:
    """The table, in which each range is one value, drawn at this draw of the shared columns."""
    network, evidence = cells
    lower, upper = (np.where(np.isnan(draw), own, draw) for own in (evidence.lower, evidence.upper))
    known = with_ranges_drawn(Cells(network, replace(evidence, lower=lower, upper=upper)), rng)
    return Evidence.of(known)


def _copies(
    network: Network, others: Array, draws: Array, rng: np.random.Generator, progress: bool | None
) -> Array:
    """The table at each draw, as (draws, rows, columns), from imputations of its other columns."""
    known = others.swapaxes(0, 1)[np.arange(len(draws)) % others.shape[1]]
    is_shared = ~np.isnan(draws[0])
    known[:, :, is_shared] = draws[:, None, is_shared]
    flat = known.reshape(-1, known.shape[2])
    run = complete(network, flat, exact_sampler(network), rng, progress=progress)
    return run.matrix.reshape(known.shape)


def _like(observed: Any, network: Network, copies: Array, shape: tuple[int, int]) -> Any:
    """The cells of the copies that the group `observed` has."""
    names, variables = export.labels(network.schema.names), {}
    for label, variable in observed.data_vars.items():
        position, [dimension] = names.index(label), variable.dims
        codes = copies[:, variable[dimension].values, position].reshape(*shape, -1)
        content = export.variable(network.schema.columns[position], codes)[1:]
        variables[label] = (*export.DIMS, dimension), *content
    return export.dataset(variables, shape, **{own: observed[own].values for own in observed.dims})


def _is_same_table(groups: dict[str, Any], tables: dict[str, Any]) -> bool:
    return all(
        groups[name].equals(group) if name in groups else not group.data_vars
        for name, group in tables.items()
    )


def replicates(
    network: Network,
    frame: pd.DataFrame,
    idata: Any,
    shape: tuple[int, int],
    rng: np.random.Generator,
    progress: bool | None,
) -> Any:
    """`shape` is the number of the prior's chains, and of draws in each."""
    groups = export.to_groups(idata)
    labels = _shared_labels(groups)
    network, evidence = cells = table_evidence(network, frame)
    posterior = _shared_draws(cells, groups, labels)
    require_room((len(posterior) + shape[0] * shape[1]) * evidence.lower.size)
    is_shared, names = ~np.isnan(posterior[0]), export.labels(network.schema.names)
    is_response = responses(network, is_shared)
    require_responses(network, evidence, is_shared)

    is_inferred = is_shared & np.isin(names, list(groups["posterior"].data_vars))
    prior = np.tile(np.where(is_inferred, np.nan, posterior[0]), (shape[0] * shape[1], 1))
    prior = complete(network, np.where(is_shared, prior, 0.0), exact_sampler(network), rng).matrix
    prior[:, ~is_shared] = np.nan
    others = without(evidence, is_response | (is_shared & np.isnan(network.fixed)))
    imputed = draw_latent(network, others, _IMPUTATIONS, "imputation", rng, progress)

    exact = {
        "observed_data": export.known_cells(network, evidence, is_response),
        "constant_data": export.known_cells(network, evidence, ~is_response),
    }
    if not _is_same_table(groups, exact):
        groups.pop("log_likelihood", None)  # it would be paired with the wrong rows
    observed = export.known_cells(network, _observed(cells, posterior[0], rng), is_response)
    groups |= exact | {"observed_data": observed}
    variables = {
        names[k]: export.variable(network.schema.columns[k], prior[:, k].reshape(shape))
        for k in np.flatnonzero(is_inferred)
    }
    groups["prior"] = export.dataset(variables, shape)
    sizes = groups["posterior"].sizes
    copies = _copies(network, imputed, posterior, rng, progress)
    drawn = _like(observed, network, copies, (sizes["chain"], sizes["draw"]))
    groups["posterior_predictive"] = drawn.assign_coords(
        {dimension: groups["posterior"][dimension] for dimension in export.DIMS}
    )
    copies = _copies(network, imputed, prior, rng, progress)
    groups["prior_predictive"] = _like(observed, network, copies, shape)
    return export.from_groups({name: group for name, group in groups.items() if group.data_vars})
