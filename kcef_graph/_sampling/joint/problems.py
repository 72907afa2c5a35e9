"""Sorting the unknown cells of a table into problems that have no bearing on each other.

An *entry* is one node's factor in one row. It counts if its own cell is unknown or only a range, or
if a parent's is unknown and its own is not blank. Unknown cells that an entry joins belong to one
problem.
"""

from typing import NamedTuple

import numpy as np
import scipy

from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._sampling.joint.evidence import Evidence

LATENT, OBSERVED, RANGED = range(3)
"""What is known of an entry's own cell. A ranged cell is weighed by its mass, and gets no value."""


class Entries(NamedTuple):
    """One array for each field, in order of problem and then of node.

    Attributes:
        place: The entry's rank among the nodes of its problem.
        is_equation: Whether it is an observed formula of unknown cells.
    """

    problem: Array
    row: Array
    node: Array
    kind: Array
    is_equation: Array
    place: Array

    def take(self, which: Array) -> "Entries":
        return Entries(*(field[which] for field in self))


def ranks_within(labels: Array, is_new: Array | bool = True) -> Array:
    """For sorted labels, how many of the `is_new` items with the same label come before each."""
    counts = np.cumsum(np.broadcast_to(is_new, labels.shape))
    return np.asarray(counts - counts[labels.searchsorted(labels)])


def _node_entries(network: Network, evidence: Evidence, latent: Array, index: int) -> Array:
    """A column for each of the node's entries: its row, node, kind and `is_equation`."""
    own, node = network.own[index], network.nodes[index]
    rows = np.flatnonzero(evidence.at_home(own[0]))
    unknown_parents = latent.take(evidence.cells(rows, network.inputs[index]))
    is_latent = latent[rows][:, own].any(axis=1)
    is_observed = evidence.observed[rows][:, own].all(axis=1)
    is_open = ~is_observed | unknown_parents.any(axis=1)
    counts = is_latent | (evidence.informative[rows, own[0]] & is_open)
    kind = np.where(is_latent, LATENT, np.where(is_observed, OBSERVED, RANGED))
    is_equation = (
        is_observed & unknown_parents[:, node.operands].any(axis=1) & bool(node.law.formula)
    )
    return np.array([rows, np.full(len(rows), index), kind, is_equation])[:, counts]


def _components(network: Network, evidence: Evidence, latent: Array, found: list[Array]) -> Array:
    """For each entry, a label that it shares with those that unknown cells link it to."""
    entries, cells, start = [], [], 0
    for index, (rows, *_) in enumerate(found):
        family = evidence.cells(rows, np.r_[network.inputs[index], network.own[index]])
        which, place = np.nonzero(latent.take(family))
        entries.append(start + which)
        cells.append(family[which, place])
        start += len(rows)
    numbers = np.unique(np.concatenate(cells), return_inverse=True)[1]
    ends = np.concatenate(entries), start + numbers
    size = start + len(numbers)
    links = scipy.sparse.coo_array((np.ones(len(numbers), bool), ends), (size, size))
    labels = scipy.sparse.csgraph.connected_components(links, directed=False)[1][:start]
    return np.unique(labels, return_inverse=True)[1]


def find_entries(
    network: Network, evidence: Evidence, latent: Array, separate: bool
) -> tuple[Entries, Array]:
    """The entries, and the first row of each problem.

    Unless they are to be `separate`, each row is one problem; or all are, if they share cells.
    """
    found = [_node_entries(network, evidence, latent, k) for k in range(len(network.nodes))]
    row, node, kind, is_equation = np.hstack(found)
    if separate and len(row):
        problem = _components(network, evidence, latent, found)
        first_rows = np.full(problem.max() + 1, len(evidence))
        np.minimum.at(first_rows, problem, row)
    elif evidence.homes is None:
        problem, first_rows = row, np.arange(0 if separate else len(evidence))
    else:
        problem, first_rows = np.zeros_like(row), np.zeros(1, dtype=np.intp)
    order = np.argsort(problem, kind="stable")
    problem, node = problem[order], node[order]
    is_new = (np.diff(node, prepend=-1) != 0) | (np.diff(problem, prepend=-1) != 0)
    place = ranks_within(problem, is_new)
    return Entries(
        problem, row[order], node, kind[order], is_equation[order] > 0, place
    ), first_rows
