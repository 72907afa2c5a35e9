"""The density of rows that have blanks or ranges."""

import numpy as np

from kcef_graph._common.errors import SamplingWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._sampling.joint.density import Joint, observed_factors
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.posterior.importance import Particles, sobol
from kcef_graph._sampling.posterior.tables import Effort, completions
from kcef_graph._sampling.weights import log_sum

SCORING = Effort((256, 256, 512, 512, 1024, 1024, 2048), 64, is_guided=False, is_unbiased=True)


def warn_poor(poor: Array, what: str) -> None:
    if poor.any():
        warn(
            f"The {what} of {poor.sum():,} incomplete rows, first row {np.argmax(poor)}, rests on "
            "very few effective draws: their observed cells are very unlikely together, or pin "
            "the missing ones down very tightly.",
            SamplingWarning,
        )


def _add_increments(found: Particles, terms: Array) -> None:
    """Give each entry that says something the log-density of that, given the entries before it."""
    joint, entries = found.joint, found.joint.entries
    first_columns = np.array([own[0] for own in joint.network.own])
    says = joint.evidence.informative[entries.row, first_columns[entries.node]]
    for index in np.flatnonzero([len(own) > 1 for own in joint.network.own]).tolist():
        rows = entries.row[entries.node == index]
        says[entries.node == index] = joint.evidence.informative[rows][
            :, joint.network.own[index]
        ].any(axis=1)
    entries = entries.take(says)
    is_counted = np.zeros((len(joint), 1, joint.depth), dtype=bool)
    is_counted[entries.problem, 0, entries.place] = True
    # Leaving the later factors out of a weight leaves the evidence so far.
    said = np.where(is_counted, found.factors, 0.0)
    with np.errstate(invalid="ignore"):
        unsaid = np.where(is_counted, 0.0, found.factors).sum(axis=2) + found.offsets
        running = log_sum(np.fmax(unsaid[:, :, None] + said.cumsum(axis=2), -np.inf), axis=1)
        so_far = running[entries.problem, entries.place]
        is_first = np.diff(entries.problem, prepend=-1) != 0
        increments = so_far - np.where(is_first, 0.0, np.roll(so_far, 1))
    terms[entries.row, entries.node] += np.nan_to_num(increments, nan=0.0, neginf=-np.inf)


def logpdf_by_node(network: Network, evidence: Evidence) -> tuple[Array, Array]:
    """Each node's log-density given the known cells before it, and which rows are poor.

    The terms sum to the log-density of a row's known cells. A blank cell's term is 0.
    """
    terms, poor = observed_factors(network, evidence), np.zeros(len(evidence), dtype=bool)
    if evidence.observed.all():
        return terms, poor
    for _, found in completions(Joint.of(network, evidence, separate=True), SCORING, sobol):
        _add_increments(found, terms)
        poor[found.joint.rows[(found.effective > 0) & (found.effective < SCORING.enough / 4)]] = (
            True
        )
    return terms, poor
