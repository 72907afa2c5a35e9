"""Growing one extremely randomised tree (Geurts, Ernst and Wehenkel, 2006)."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core.arithmetic import INF
from kcef_graph._core.compiler import Entry, kernel, routine
from kcef_graph._core.lanes import WIDTH, fill, maximum, minimum, where
from kcef_graph._core.memory import Room, Vector, as_room, as_vector, gather, keep_alive

FACTS = ("output", "weighted_target", "weight", "count")
"""A row adds its weighted target to one output. Copies of a row share a count of 1."""
NODE = ("start", "stop", "parent_count", "count", "column", "cut", "gap", "extent")
"""A node holds the rows from `start` to `stop`. Its column is -1 if it is a leaf. The cut lies in a
`gap` between rows, and the rows cover this `extent` of the column."""
START, STOP, PARENT_COUNT, COUNT, COLUMN, CUT, GAP, EXTENT = range(len(NODE))

MOST_CUTS = 40
"""A node tries a random few of the cuts on offer, so a wide table costs no more."""
_RETRY_ROWS = 6
"""If outliers draw every cut away from the rows, the next cuts lie among this many of them."""
_FACTS, _NODE = len(FACTS), len(NODE)


@kernel
def _uniform(state: Vector) -> float:
    """Lehmer's generator, whose state is a whole number under 2³¹ - 1."""
    state[0] = int(state[0]) * 48271 % 2147483647
    return state[0] / 2147483647


@routine
def _try_cuts(
    values: Room, facts: Vector, size: int, spanned: int, outputs: int, cuts: Room, sums: Room
) -> None:
    """Turn uniform numbers into `cuts` within the range of the first `spanned` rows of values.

    `sums` is for the rows above each cut: each output's sum, their weight and their count.
    """
    low, high = fill(INF), fill(-INF)
    for row in range(spanned):
        low = minimum(values[row], low)
        high = maximum(values[row], high)
    cut = cuts[0] = low + (high - low) * cuts[0]
    for output in range(outputs):
        sums[output] = fill(0.0)
    weight = count = fill(0.0)
    for row in range(size):
        own = facts + row * _FACTS
        is_above = where(values[row] > cut, 1.0, 0.0)
        sums[int(own[0])] += is_above * own[1]
        weight += is_above * own[2]
        count += is_above * own[3]
    sums[outputs], sums[outputs + 1] = weight, count


@routine
def _score_cuts(sums: Room, totals: Vector, outputs: int, least: float, gains: Room) -> None:
    """The variance that each cut explains, or -1 if it leaves a side with under `least` rows."""
    share, above = sums[outputs] / totals[outputs], sums[outputs + 1]
    squares = fill(0.0)
    for output in range(outputs):
        excess = sums[output] - share * totals[output]
        squares += excess * excess
    balance = share * (1 - share)
    is_valid = (balance > 1e-9) & (above >= least) & (totals[outputs + 1] - above >= least)
    gains[0] = where(is_valid, squares / (balance * totals[outputs] ** 2), -1.0)


@routine
def _split(
    node: Vector, points: Vector, width: int, rows: Vector, facts: Vector, state: Vector
) -> int:
    """Put the rows below the node's cut first, and return how many. The cut moves near the middle
    of its gap, but not onto it, which would show the rows on either side."""
    column, size = int(node[COLUMN]), int(node[STOP] - node[START])
    lowest = after = INF
    highest = before = -INF
    below = 0
    for row in range(size):
        value = points[int(rows[row]) * width + column]
        lowest = min(lowest, value)
        highest = max(highest, value)
        if value > node[CUT]:
            after = min(after, value)
            continue
        before = max(before, value)
        rows[row], rows[below] = rows[below], rows[row]
        for k in range(_FACTS):
            first, second = facts + (row * _FACTS + k), facts + (below * _FACTS + k)
            first[0], second[0] = second[0], first[0]
        below += 1
    node[GAP] = after - before
    node[EXTENT] = highest - lowest
    node[CUT] = before + (0.4 + 0.2 * _uniform(state)) * node[GAP]
    return below


@routine
def _choose_cut(
    node: Vector,
    points: Vector,
    width: int,
    rows: Vector,
    facts: Vector,
    candidates: Vector,
    settings: Vector,
    room: Vector,
) -> None:
    """Set the node's count, and its column and cut if a cut is worth making."""
    outputs, offered, least, state = int(settings[0]), int(settings[1]), settings[2], settings + 4
    size = int(node[STOP] - node[START])
    cuts, gains, columns, totals = room, room + WIDTH, room + 2 * WIDTH, room + 3 * WIDTH
    sums = as_room(totals + (outputs + 2))
    values = sums + (outputs + 2)
    for output in range(outputs + 2):
        totals[output] = 0.0
    for row in range(size):
        own = facts + row * _FACTS
        totals[int(own[0])] += own[1]
        totals[outputs] += own[2]
        totals[outputs + 1] += own[3]
    node[COUNT] = totals[outputs + 1]
    best = -1.0
    for spanned in (size, min(size, _RETRY_ROWS)):
        if best >= 0 or node[COUNT] < 2 * least:
            break
        for first in range(0, min(offered, MOST_CUTS), WIDTH):
            for lane in range(WIDTH):
                is_listed = first + lane < offered <= MOST_CUTS
                columns[lane] = candidates[
                    first + lane if is_listed else int(offered * _uniform(state))
                ]
                cuts[lane] = _uniform(state)
            for row in range(size):
                values[row] = gather(points + int(rows[row]) * width, as_room(columns)[0])
            _try_cuts(values, facts, size, spanned, outputs, as_room(cuts), sums)
            _score_cuts(sums, totals, outputs, least, as_room(gains))
            for lane in range(WIDTH):
                if gains[lane] > best:
                    best = gains[lane]
                    node[COLUMN] = columns[lane]
                    node[CUT] = cuts[lane]
    if best <= settings[3]:
        node[COLUMN] = -1


def _grow(
    points: Array, bag: Array, facts: Array, candidates: Array, settings: Array
) -> tuple[Array, Array]:
    """The nodes in breadth-first order, and the rows of the `bag` in the order of their leaves.

    `facts` are those of the bag's rows, and `candidates` lists each column once for each try. The
    settings are: how many outputs and candidates there are; the least count of a leaf; the least
    variance that a cut must explain; and a seed.
    """
    rows, facts, settings = bag.copy(), facts.copy(), settings.copy()
    room = np.zeros((len(rows) + 2 * int(settings[0]) + 8) * WIDTH)
    nodes = np.zeros((2 * len(rows) + 1, _NODE))
    nodes[0, STOP] = len(rows)
    nodes[0, PARENT_COUNT] = INF
    table, width = as_vector(points), points.shape[1]
    done, count = 0, 1
    while done < count:
        node = as_vector(nodes) + done * _NODE
        start = int(node[START])
        own, own_facts = as_vector(rows) + start, as_vector(facts) + start * _FACTS
        _choose_cut(
            node,
            table,
            width,
            own,
            own_facts,
            as_vector(candidates),
            as_vector(settings),
            as_vector(room),
        )
        if node[COLUMN] >= 0:
            middle = start + _split(node, table, width, own, own_facts, as_vector(settings) + 4)
            nodes[count, START] = start
            nodes[count, STOP] = nodes[count + 1, START] = middle
            nodes[count + 1, STOP] = node[STOP]
            nodes[count, PARENT_COUNT] = nodes[count + 1, PARENT_COUNT] = node[COUNT]
            count += 2
        done += 1
    keep_alive(room)
    keep_alive(facts)
    keep_alive(settings)
    return nodes[:count], rows


GROW = Entry(_grow, "matrix vector matrix vector vector")
