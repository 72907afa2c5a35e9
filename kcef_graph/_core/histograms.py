"""Growing one shallow tree for boosting, by trying every cut between bins."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core.compiler import Entry, kernel
from kcef_graph._core.memory import Vector, as_vector, keep_alive

FACTS = ("gradient", "curvature", "count")
_FACTS = len(FACTS)


@kernel
def _best_cut(sums: Vector, columns: Vector, size: int, least: float, penalty: float) -> int:
    """The bin after which a cut most helps a Newton step, or -1 if none leaves `least` rows."""
    whole_gradient = whole_curvature = whole_count = 0.0
    for k in range(size):
        if columns[k] == 0:
            whole_gradient += sums[k * _FACTS]
            whole_curvature += sums[k * _FACTS + 1]
            whole_count += sums[k * _FACTS + 2]
    best, best_gain = -1, whole_gradient**2 / (whole_curvature + penalty)
    gradient = curvature = count = 0.0
    for k in range(size):
        if k and columns[k] != columns[k - 1]:
            gradient = curvature = count = 0.0
        gradient += sums[k * _FACTS]
        curvature += sums[k * _FACTS + 1]
        count += sums[k * _FACTS + 2]
        if sums[k * _FACTS + 2] and least <= count <= whole_count - least:
            gain = gradient**2 / (curvature + penalty)
            gain += (whole_gradient - gradient) ** 2 / (whole_curvature - curvature + penalty)
            if gain > best_gain:
                best, best_gain = k, gain
    return best


def _grow(
    bins: Array, columns: Array, facts: Array, depth: int, least: float, penalty: float
) -> tuple[Array, Array]:
    """Each node's `_best_cut`, and each row's leaf. The children of node k are 2k + 1 and 2k + 2.

    Bins are numbered on through all columns, and `columns` gives that of each.
    """
    size, cuts, places = len(columns), np.zeros(2 ** (depth + 1) - 1) - 1, np.zeros(len(bins))
    for level in range(depth):
        first = 2**level - 1
        sums = np.zeros((first + 1) * size * _FACTS)
        for row in range(len(bins)):
            if places[row] >= first and facts[row, 2]:
                node = as_vector(sums) + (int(places[row]) - first) * size * _FACTS
                gradient, curvature, count = facts[row, 0], facts[row, 1], facts[row, 2]
                for column in range(bins.shape[1]):
                    own = node + int(bins[row, column]) * _FACTS
                    own[0] += gradient
                    own[1] += curvature
                    own[2] += count
        for k in range(first + 1):
            totals = as_vector(sums) + k * size * _FACTS
            cuts[first + k] = _best_cut(totals, as_vector(columns), size, least, penalty)
        keep_alive(sums)
        for row in range(len(bins)):
            cut = int(cuts[int(places[row])])
            if cut >= 0:
                places[row] = 2 * places[row] + 1 + (bins[row, int(columns[cut])] > cut)
    return cuts, places


GROW = Entry(_grow, "matrix vector matrix int float float")
