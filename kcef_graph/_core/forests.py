"""The votes of random trees, and what a node makes of them.

A cut is a ramp: a row within its half-width goes both ways, with weights that follow a smooth step.
So a vote is continuous in the parents, and has a gradient.
"""

import math

from kcef_graph._core.arithmetic import multiply
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.lanes import (
    WIDTH,
    fill,
    gather,
    load,
    maximum,
    positions,
    store_chosen,
    total,
    where_less,
)
from kcef_graph._core.layout import Correction, Forest, Poll
from kcef_graph._core.structs import Vector


@kernel
def project(forest: Forest, inputs: Vector, stride: int, duals: int) -> None:
    """Work out the columns that the trees cut."""
    for t in range(duals):
        multiply(inputs + t * stride, forest.axes, forest.points + t * forest.stride)


@kernel
def _descend(forest: Forest, start: int, count: int, duals: int) -> tuple[int, int]:
    """Replace the `count` branches from `start` by the children that they reach, and move those at
    leaves to `forest.reached`. It returns how many children and leaves there are."""
    pending, reached, room = forest.pending + start, forest.reached, forest.room
    is_used = where_less(positions(), count, 1.0, 0.0)
    nodes = where_less(positions(), count, load(pending), 0.0)
    columns = gather(forest.nodes, nodes)
    steepness = gather(forest.nodes + 2, nodes)
    following = gather(forest.nodes + 3, nodes)
    place = (gather(forest.points, columns) - gather(forest.nodes + 1, nodes)) * steepness
    place = where_less(place, 1.0, maximum(place, -1.0), 1.0)
    above = 0.5 + place * (0.75 - 0.25 * place * place)
    rate = 0.75 * (1 - place * place) * steepness * load(pending + 2 * room)
    is_cut = where_less(0.0, steepness, is_used, 0.0)
    goes_below, goes_above, is_leaf = is_cut * (1 - place), is_cut * (1 + place), is_used - is_cut

    leaves = store_chosen(reached, following, is_leaf)
    lower = store_chosen(pending, following, goes_below)
    upper = store_chosen(pending + lower, following + 4, goes_above)
    for row in range(1, 2 + duals):
        own = pending + row * room
        whole = part = load(own)
        if row > 1:
            part = whole * above
        if row > 2:
            part += rate * gather(forest.points + (row - 2) * forest.stride, columns)
        store_chosen(reached + row * WIDTH, whole, is_leaf)
        store_chosen(own, whole - part if row > 1 else whole, goes_below)
        store_chosen(own + lower, part, goes_above)
    return lower + upper, leaves


@routine
def add_votes(
    forest: Forest, roots: Vector, trees: int, spacing: int, duals: int, votes: Vector, stride: int
) -> None:
    """Add the dual votes of some trees on the projected row, `spacing` numbers apart.

    Branches descend side by side, so that none waits for memory alone. Each is a column of
    `forest.pending`: its node, the place of its tree's vote, and its dual weight.
    """
    pending, reached, room = forest.pending, forest.reached, forest.room
    for tree in range(trees):
        pending[tree] = 4 * roots[tree]
        pending[room + tree] = tree * spacing
        for t in range(duals):
            pending[(2 + t) * room + tree] = 0.0 if t else 1.0
    waiting = trees
    while waiting:
        start = max(waiting - WIDTH, 0)
        children, leaves = _descend(forest, start, waiting - start, duals)
        waiting = start + children
        for k in range(leaves):
            leaf, vote = forest.leaves + int(reached[k]), votes + int(reached[WIDTH + k])
            for t in range(duals):
                weight = reached[(2 + t) * WIDTH + k]
                for output in range(forest.outputs):
                    vote[t * stride + output] += weight * leaf[output]


@routine
def _median(values: Vector, size: int, stride: int, duals: int, median: Vector) -> None:
    """The dual median of a dual of vectors, which is padded with infinities."""
    for t in range(duals):
        median[t] = 0.0
    lacks_low = lacks_high = True
    for i in range(size):
        below = fill(0.0)
        above = fill(0.0)
        for start in range(0, stride, WIDTH):
            below += where_less(load(values + start), values[i], 1.0, 0.0)
            above += where_less(values[i], load(values + start), 1.0, 0.0)
        first, stop = total(below), stride - total(above)
        is_low = lacks_low and first <= (size - 1) // 2 < stop
        is_high = lacks_high and first <= size // 2 < stop
        if is_low or is_high:
            for t in range(duals):
                median[t] += (0.5 * is_low + 0.5 * is_high) * values[t * stride + i]
            lacks_low = lacks_low and not is_low
            lacks_high = lacks_high and not is_high
            if not (lacks_low or lacks_high):
                return


@routine
def correct(own: Correction, inputs: Vector, columns: int, stride: int, duals: int) -> None:
    """Replace the three columns of a location, as `_laws.forest.Blend` says."""
    forest, votes, gaps, size = own.forest, own.votes, own.gaps, own.forest.trees
    mean, median, deviation = own.centres, own.centres + duals, own.centres + 2 * duals
    project(forest, inputs, stride, duals)
    for i in range(own.stride):
        for t in range(duals):
            votes[t * own.stride + i] = 0.0 if i < size else math.inf
        gaps[i] = math.inf
    add_votes(forest, forest.roots, size, 1, duals, votes, own.stride)
    _median(votes, size, own.stride, duals, median)
    for t in range(duals):
        row = votes + t * own.stride
        mean[t] = deviation[t] = 0.0
        for i in range(size):
            mean[t] += row[i] / size
        for i in range(size):
            side = math.copysign(1.0, votes[i] - median[0])
            gaps[t * own.stride + i] = side * (row[i] - median[t])
            deviation[t] += (votes[i] - mean[0]) * (row[i] - mean[t]) / size
    root = math.sqrt(deviation[0]) + 1e-300
    for t in range(duals):
        deviation[t] /= root
    if own.is_robust:
        _median(gaps, size, own.stride, duals, deviation)
    spread = deviation[0] + own.floor
    for t in range(duals):
        located = inputs + (t * stride + columns)
        centre = median[t] if own.is_robust else mean[t]
        located[0] = own.slope * located[0] + own.share * centre
        located[1] = deviation[t] / spread if t else math.log(spread)
        located[2] = mean[t] - median[t]


@routine
def poll(own: Poll, inputs: Vector, columns: int, stride: int, duals: int) -> None:
    """Append the logarithm of each level's mean share of the votes, plus a floor."""
    forest, shares = own.forest, inputs + columns
    project(forest, inputs, stride, duals)
    for t in range(duals):
        for k in range(forest.outputs):
            shares[t * stride + k] = 0.0
    add_votes(forest, forest.roots, forest.trees, 0, duals, shares, stride)
    for k in range(forest.outputs):
        votes = shares[k] + own.floor * forest.trees
        shares[k] = math.log(votes / forest.trees)
        for t in range(1, duals):
            shares[t * stride + k] /= votes
