"""Chains on unknowns that rows share, as ArviZ InferenceData."""

import json
from itertools import compress
from typing import Any

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._numerics.hmc.transition import no_records
from kcef_graph._sampling import export, pointwise
from kcef_graph._sampling.export import DIMS
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.query import SharedRun


def _unknowns(run: SharedRun, values: Array) -> Any:
    """The shared ones, and each row's own along a dimension of the rows that lack the column."""
    network, evidence = run.joint.network, run.joint.evidence
    shared, shape = np.asarray(evidence.shared), run.found.records.shape
    names = export.labels(network.schema.names)
    every, some = export.row_dimensions(names, "unknown")
    first_row = run.joint.matrix(values[None])[0]
    variables, coordinates = {}, {}
    for k in np.flatnonzero(~evidence.observed.all(axis=0)).tolist():
        column = network.schema.columns[k]
        if shared[k]:
            variables[names[k]] = export.variable(column, first_row[:, k].reshape(shape))
            continue
        is_unknown = ~evidence.observed[run.rows, k]
        dimension = every if is_unknown.sum() == len(evidence) else some[k]
        coordinates[dimension] = run.rows[is_unknown]
        codes = run.copies[is_unknown, :, k].T.reshape(*shape, -1)
        variables[names[k]] = (*DIMS, dimension), *export.variable(column, codes)[1:]
    return export.dataset(variables, shape, **coordinates)


def _methods(joint: Joint) -> list[str]:
    methods = []
    for own in joint.network.own:
        if joint.latent[:, own].any():
            methods.append("chain")
        else:
            methods.append("given" if joint.evidence.observed[:, own].all() else "ancestral")
    return methods


def _sample_stats(run: SharedRun, lp: Array) -> Any:
    network, evidence = run.joint.network, run.joint.evidence
    names, nodes = export.labels(network.schema.names), export.labels(network.dag.nodes)
    methods, records = _methods(run.joint), run.found.records.reshape(-1, 1)
    by_node = np.where(np.array(methods) == "chain", records, no_records(1))
    shape = run.found.records.shape
    no_ranks = np.full(by_node.shape, np.nan)
    variables = export.statistics(records, by_node, no_ranks, lp, -lp[:, None], shape[0])
    descriptions = {
        label: {
            "name": repr(node.name),
            "method": method,
            "columns": [names[k] for k in own if not evidence.observed[:, k].all()],
            "parents": [],
            "unreached": run.found.unreached if method == "chain" else 0.0,
            "cdf_error": 0.0,
        }
        for label, node, own, method in zip(nodes, network.nodes, network.own, methods, strict=True)
    }
    group = export.dataset(variables, shape, node=nodes)
    group.attrs["nodes"] = json.dumps(descriptions)
    return group


def _log_likelihood(run: SharedRun, logs: Array) -> Any:
    """One variable, named for the observed responses. A row that has none is left out."""
    network, evidence = run.joint.network, run.joint.evidence
    is_scored = evidence.informative & pointwise.responses(network, np.asarray(evidence.shared))
    rows, columns = np.flatnonzero(is_scored.any(axis=1)), is_scored.any(axis=0)
    names = export.labels(network.schema.names)
    every, some = export.row_dimensions(names)
    name = "_".join(compress(names, columns))
    if len(rows) == len(evidence):
        dimension = every
    elif columns.sum() == 1 and evidence.observed[rows][:, columns].all():
        dimension = some[columns.argmax()]
    else:
        dimension = export.row_dimensions(names, "scored")[1][columns.argmax()]
    shape = run.found.records.shape
    variables = {name: ((*DIMS, dimension), logs[:, rows].reshape(*shape, -1))}
    return export.dataset(variables, shape, **{dimension: rows})


def shared_inference_data(run: SharedRun, is_intervened: bool, progress: bool | None) -> Any:
    """The posterior's attributes say what `Model.predictive` needs to know of its origin."""
    network, evidence = run.joint.network, run.joint.evidence
    shared, values = np.asarray(evidence.shared), run.found.values.reshape(-1, run.joint.width)
    is_response = pointwise.responses(network, shared)
    lp, logs = pointwise.log_densities(run.joint, values, progress)
    groups = {
        "posterior": _unknowns(run, values),
        "sample_stats": _sample_stats(run, lp),
        "log_likelihood": _log_likelihood(run, logs),
        "observed_data": export.known_cells(network, evidence, is_response),
        "constant_data": export.known_cells(network, evidence, ~is_response),
    }
    names = list(compress(export.labels(network.schema.names), shared))
    groups["posterior"].attrs |= {"shared": json.dumps(names), "intervened": int(is_intervened)}
    return export.from_groups({name: group for name, group in groups.items() if group.data_vars})
