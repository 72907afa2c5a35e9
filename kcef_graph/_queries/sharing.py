"""Evidence in which some nodes have one value for all rows."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame
from kcef_graph._data.names import listing, locate, one_or_many
from kcef_graph._data.roles import Roles
from kcef_graph._laws.network import Network
from kcef_graph._queries.evidence import case_evidence, is_table, table_evidence
from kcef_graph._queries.interventions import Do, intervene
from kcef_graph._queries.tables import Cells
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.pointwise import responses

Shared: TypeAlias = str | Iterable[Hashable] | None


def shared_columns(network: Network, shared: Shared) -> Array:
    """Whether each column belongs to one of these nodes or to an ancestor of one."""
    is_shared = np.zeros(len(network.owner), dtype=bool)
    for name in one_or_many(shared):
        is_shared[network.own[network.index(name)]] = True
    if not is_shared.any():
        raise DataError("shared= names no node. List those that have one value for all rows.")
    for own, inputs in zip(network.own[::-1], network.inputs[::-1], strict=True):
        is_shared[inputs] |= is_shared[own].any()
    return is_shared


def with_constants(network: Network, is_shared: Array, is_given: Array) -> Array:
    """With the columns that are set, and the formulas of shared ones that are not given."""
    is_shared = is_shared | ~np.isnan(network.fixed)
    for node, own, inputs in zip(network.nodes, network.own, network.inputs, strict=True):
        if node.law.formula and not node.law.breach_rate and is_shared[inputs].all():
            is_shared[own] |= ~is_given[own]
    return np.asarray(is_shared)


def _one_range_each(network: Network, evidence: Evidence, is_shared: Array) -> Evidence:
    """What any row says of a shared column holds in all of them."""
    lower, upper = evidence.lower.copy(), evidence.upper.copy()
    for position in np.flatnonzero(is_shared & evidence.informative.any(axis=0)).tolist():
        ends = np.column_stack([lower[:, position], upper[:, position]])
        ends = np.unique(ends[evidence.informative[:, position]], axis=0)
        if len(ends) > 1:
            raise DataError(
                f"The table varies {network.schema.names[position]!r}, but a shared node and its "
                "ancestors have one value for all rows. Drop that column to infer it, or leave it "
                "and its descendants out of shared=."
            )
        lower[:, position], upper[:, position] = ends[0]
    return replace(evidence, lower=lower, upper=upper)


def require_responses(network: Network, evidence: Evidence, is_shared: Array) -> None:
    names = network.schema.names
    is_response = responses(network, is_shared)
    if not evidence.informative[:, is_response].any():
        remedy = "Share the parameters, and not the nodes that the rows observe"
        if is_response.any():
            remedy = f"Give a table with values of {listing(compress(names, is_response))}"
        raise DataError(
            f"No row observes a descendant of {listing(compress(names, is_shared))}, so the rows "
            f"say nothing about those. {remedy}."
        )


def _require_unknowns(network: Network, evidence: Evidence, is_shared: Array) -> None:
    names = network.schema.names
    if evidence.observed[0, is_shared].all():
        raise DataError(
            f"The shared {listing(compress(names, is_shared))} are all given or set, so none is "
            "left to infer. Drop their columns, or leave out shared=."
        )


def _require_densities(network: Network, evidence: Evidence) -> None:
    entries = Joint.of(network, evidence).entries
    for index in np.unique(entries.node[entries.is_equation]).tolist():
        raise DataError(
            f"Node {network.nodes[index].name!r} is observed, and is a formula of unknown cells. "
            "Rows that share unknowns need a density for it: state it as a kg.Law with its noise "
            "inside, or fit it to simulations with its kind declared in columns=."
        )


def require_plain_rows(network: Network, roles: Roles, given: Any) -> None:
    """Refuse a table with a column that, in the fit, made its rows unequal or dependent."""
    remedies = {
        "counts": "Repeat each row that many times, and drop the column",
        "weights": "A posterior has no place for sampling weights. Drop the column to ignore them",
        "groups": "Drop the column if they are, or state the hierarchy in PyMC or NumPyro",
    }
    for role, remedy in remedies.items() if is_table(given) else ():
        name = getattr(roles, role)
        is_named = roles.has(role) and not (role == "groups" and roles.groups_found)
        if is_named and name not in network.schema and locate([name], given.columns):
            raise DataError(
                f"The table has {name!r}, which the model was fitted with as {role}=, but rows "
                f"that share unknowns count once each and are independent given those. {remedy}."
            )


def shared_evidence(network: Network, do: Do, given: Any, shared: Shared) -> Cells:
    """The rows of a table, or one case as one row."""
    if is_table(given):
        network, evidence = table_evidence(intervene(network, do), as_frame(given))
    else:
        network, evidence = case_evidence(network, do, given)
    network.require_density("likelihood for rows that share unknowns")
    is_given = evidence.informative.any(axis=0)
    is_shared = with_constants(network, shared_columns(network, shared), is_given)
    evidence = _one_range_each(network, evidence, is_shared)
    require_responses(network, evidence, is_shared)
    _require_unknowns(network, evidence, is_shared)
    evidence = evidence.sharing(is_shared)
    _require_densities(network, evidence)
    return Cells(network, evidence)


def require_shared(network: Network, evidence: Evidence, position: int) -> None:
    """Refuse to give one number for a column that has a value in each row."""
    if evidence.shared is not None and not evidence.shared[position]:
        raise DataError(
            f"{network.schema.names[position]!r} is not shared, so it has a value in each row. Ask "
            "about a shared node, or use model.marginal for each row's distribution. To predict a "
            "new row, add one in which it is blank."
        )
