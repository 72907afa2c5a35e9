"""Each row's log-likelihood at each draw of the shared unknowns, for cross-validation.

It is the density of the row's responses given its other known cells, with its own unknowns
integrated out. A response is a node that descends from a shared one.
"""

from dataclasses import replace

import numpy as np

from kcef_graph._common.parallel import blocks, progress_bar
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._sampling.joint.density import Joint, Term, observed_factors
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.joint.problems import LATENT
from kcef_graph._sampling.joint.rows import Rows
from kcef_graph._sampling.posterior.incomplete import logpdf_by_node, warn_poor
from kcef_graph._sampling.weights import log_sum

_CELLS_AT_ONCE = 50_000
_LEAST_REFERENCES = 16
_MOST_REFERENCES = 256
_REFERENCE_ROWS = 4096
"""Few rows leave the shared cells uncertain, and so each of them needs more reference draws."""


def responses(network: Network, shared: Array) -> Array:
    """Whether each column descends from a shared one that is not set, and is not shared itself."""
    is_reached = shared & np.isnan(network.fixed)
    for own, inputs in zip(network.own, network.inputs, strict=True):
        is_reached[own] |= is_reached[inputs].any()
    return np.asarray(is_reached & ~shared)


def without(evidence: Evidence, columns: Array) -> Evidence:
    """Independent rows, with these columns blank."""
    lower = np.where(columns, -np.inf, evidence.lower)
    upper = np.where(columns, np.inf, evidence.upper)
    return Evidence(lower, upper, {k: c for k, c in evidence.among.items() if not columns[k]})


def _by_row(joint: Joint, terms: list[Term], values: Array) -> Array:
    """The sum of these factors in each row, as (draws, rows)."""
    logs, nodes = np.zeros((len(values), len(joint.evidence))), joint.network.nodes
    for block in blocks(len(values), max(1, _CELLS_AT_ONCE // len(joint.entries.row))):
        state = joint.completed(values[block])
        for term in terms:
            if term.kind != LATENT or not nodes[term.node].law.formula:
                logs[block, term.rows] += np.fmax(joint.log_factors(term, state), -np.inf)
    return logs


def _at_references(rows: Rows, values: Array, chosen: Array) -> Array:
    """The integrals of the `chosen` rows at a few draws, each by adaptive importance sampling."""
    joint, shared = rows.joint, np.asarray(rows.joint.evidence.shared)
    own = joint.evidence.take(np.tile(np.flatnonzero(chosen), len(values)))
    cells = joint.matrix(values[None])[0].repeat(chosen.sum(), axis=0)
    lower, upper = (np.where(shared, cells, ends) for ends in (own.lower, own.upper))
    terms, is_poor = logpdf_by_node(joint.network, replace(own, lower=lower, upper=upper))
    poor_rows = np.zeros(len(chosen), dtype=bool)
    poor_rows[chosen] = is_poor.reshape(len(values), -1).any(axis=0)
    warn_poor(poor_rows, "log-likelihood")
    # Only the nodes that have an entry in the joint belong to the integral.
    has_entry = np.zeros((len(chosen), terms.shape[1]), dtype=bool)
    has_entry[joint.entries.row, joint.entries.node] = True
    has_entry[:, joint.network.owner[shared]] = False
    terms = terms.reshape(len(values), -1, terms.shape[1])
    return np.asarray(terms.sum(axis=2, where=has_entry[chosen]))


def _integrated(rows: Rows, values: Array, progress: bool | None) -> Array:
    """For the rows that cannot be summed, by multiple importance sampling (Veach and Guibas, 1995).

    Reference draw r has shared cells θᵣ, and own cells uᵣ from p(u | row, θᵣ). With f the row's
    factors and Z their integral, Z(θ) ≈ Σᵣ f(θ, uᵣ) / Σₜ (f(θₜ, uᵣ) / Z(θₜ)).
    """
    chosen = ~rows.is_summed
    count = np.clip(_REFERENCE_ROWS // chosen.sum(), _LEAST_REFERENCES, _MOST_REFERENCES)
    picks = np.unique(np.linspace(0, len(values) - 1, count).astype(np.intp))
    integrals, terms = _at_references(rows, values[picks], chosen), rows.terms(chosen)
    total = np.full((len(values), chosen.sum()), -np.inf)
    with progress_bar("Scoring rows", len(picks), progress) as bar:
        for reference in values[picks]:
            logs = _by_row(rows.joint, terms, np.where(rows.is_own, reference, values))[:, chosen]
            total = np.logaddexp(total, logs - log_sum(logs[picks] - integrals, axis=0))
            bar.update()
    return total


def _constants(network: Network, evidence: Evidence) -> Array:
    """What the joint lacks of each row's responses, less what it holds of the row's other cells."""
    shared = np.asarray(evidence.shared)
    is_response = responses(network, shared)
    response_nodes = np.unique(network.owner[is_response])
    constants = observed_factors(network, evidence)[:, response_nodes].sum(axis=1)
    others = without(evidence, is_response | (shared & np.isnan(network.fixed)))
    held = logpdf_by_node(network, others)[0]
    return np.asarray(constants - held.sum(axis=1, where=observed_factors(network, others) == 0))


def log_densities(joint: Joint, values: Array, progress: bool | None) -> tuple[Array, Array]:
    """For values of shape (draws, width), the joint's log-density at each, and the rows'
    log-likelihoods as (draws, rows)."""
    rows = Rows(joint)
    logs = _by_row(joint, rows.terms(np.ones(len(joint.evidence), dtype=bool)), values)
    total = logs.sum(axis=1) + _by_row(joint, rows.shared_terms, values)[:, 0]
    if (is_summed := rows.is_open & rows.is_summed).any():
        integrals = rows.log_integrals(values[:, rows.shared_slots], np.full(joint.width, 0.5))
        logs[:, is_summed] = integrals[:, is_summed]
    if not rows.is_summed.all():
        logs[:, ~rows.is_summed] = _integrated(rows, values, progress)
    logs += _constants(joint.network, joint.evidence)
    return total, logs
