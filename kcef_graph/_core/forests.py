"""The votes of random trees, and what a node makes of them.

A cut is a ramp: a row within its half-width goes both ways, with weights that follow a smooth step.
So a vote is continuous in the parents, and has a gradient.

A *branch* is one row on its way down one tree. It is four numbers: its node, the place of its vote
among a room's numbers, its weight and that weight's derivative.
"""

from kcef_graph._core.arithmetic import TINY, multiply
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.lanes import (
    WIDTH,
    Lanes,
    clip,
    copysign,
    fill,
    floor,
    log,
    positions,
    sqrt,
    where,
)
from kcef_graph._core.layout import BRANCHES, Correction, Forest, Inputs, Poll
from kcef_graph._core.memory import Room, Vector, as_room, gather, numbers, prefetch, store_chosen


@routine
def _append(
    branches: Vector,
    room: int,
    is_kept: Lanes,
    node: Lanes,
    place: Lanes,
    weight: Lanes,
    change: Lanes,
) -> int:
    """Store the branches for which `is_kept` is positive, and return how many."""
    store_chosen(branches + room, place, is_kept > 0)
    store_chosen(branches + 2 * room, weight, is_kept > 0)
    store_chosen(branches + 3 * room, change, is_kept > 0)
    return store_chosen(branches, node, is_kept > 0)


@kernel
def _descend(forest: Forest, count: int, waiting: int, has_derivatives: bool) -> tuple[int, int]:
    """Move the `count` branches of the batch down one level, to `pending` or to `reached`.

    It returns how many then wait, and how many have reached a leaf.
    """
    batch, run, leaves = forest.batch, BRANCHES // WIDTH, 0
    pending, reached = numbers(forest.pending), numbers(forest.reached)
    for k in range((count + WIDTH - 1) // WIDTH):
        is_used = positions() < count - k * WIDTH
        node = where(is_used, batch[k], 0.0)
        place = where(is_used, batch[run + k], 0.0)
        weight, change = batch[2 * run + k], batch[3 * run + k]
        point = (gather(forest.nodes, node) - floor(place * (1 / WIDTH))) * WIDTH + place
        steepness, following = gather(forest.nodes + 2, node), gather(forest.nodes + 3, node)
        side = clip(
            (gather(forest.points, point) - gather(forest.nodes + 1, node)) * steepness, -1, 1
        )
        prefetch(forest.nodes, following + where(side > 0, 4.0, 0.0))
        share = 0.5 + side * (0.75 - 0.25 * side * side)
        above, d_above = weight * share, change * share
        if has_derivatives:
            d_above += (
                0.75 * (1 - side * side) * steepness * weight * gather(forest.d_points, point)
            )
        is_cut = where(is_used & (steepness > 0), 1.0, 0.0)
        is_leaf = where(is_used, 1 - is_cut, 0.0)
        leaves += _append(reached + leaves, BRANCHES, is_leaf, following, place, weight, change)
        waiting += _append(
            pending + waiting,
            forest.room,
            is_cut * (1 - side),
            following,
            place,
            weight - above,
            change - d_above,
        )
        waiting += _append(
            pending + waiting,
            forest.room,
            is_cut * (1 + side),
            following + 4,
            place,
            above,
            d_above,
        )
    return waiting, leaves


@kernel
def plant(forest: Forest, tree: int, roots: Lanes, vote: int) -> None:
    """Start a branch for each row. Its vote will go to item `vote` of a room."""
    branches, run = forest.pending + tree, forest.room // WIDTH
    branches[0] = 4 * roots
    branches[run] = vote * WIDTH + positions()
    branches[2 * run] = fill(1.0)
    branches[3 * run] = fill(0.0)


@routine
def add_votes(
    forest: Forest, trees: int, has_derivatives: bool, votes: Room, d_votes: Room
) -> None:
    """Follow the planted branches to their leaves, many at a time so that none waits for memory."""
    pending, reached, waiting = numbers(forest.pending), numbers(forest.reached), trees * WIDTH
    while waiting:
        count = min(waiting, BRANCHES)
        waiting -= count
        for field in range(4):
            for k in range(BRANCHES // WIDTH):
                forest.batch[field * BRANCHES // WIDTH + k] = as_room(
                    pending + (field * forest.room + waiting)
                )[k]
        waiting, leaves = _descend(forest, count, waiting, has_derivatives)
        for k in range(leaves):
            leaf, place = forest.leaves + int(reached[k]), int(reached[BRANCHES + k])
            for output in range(forest.outputs):
                numbers(votes)[place + output * WIDTH] += reached[2 * BRANCHES + k] * leaf[output]
                if has_derivatives:
                    numbers(d_votes)[place + output * WIDTH] += (
                        reached[3 * BRANCHES + k] * leaf[output]
                    )


@routine
def _cast(
    forest: Forest, inputs: Inputs, spacing: int, has_derivatives: bool, votes: Room, d_votes: Room
) -> None:
    """The votes of all trees, `spacing` items apart."""
    multiply(inputs.values, forest.axes, forest.points)
    if has_derivatives:
        multiply(inputs.d_values, forest.axes, forest.d_points)
    for k in range(max(spacing * forest.trees, forest.outputs)):
        votes[k] = d_votes[k] = fill(0.0)
    for tree in range(forest.trees):
        plant(forest, tree, fill(forest.roots[tree]), tree * spacing)
    add_votes(forest, forest.trees, has_derivatives, votes, d_votes)


@routine
def _median(values: Room, d_values: Room, size: int) -> tuple[Lanes, Lanes]:
    low = high = d_low = d_high = fill(0.0)
    for i in range(size):
        value, before, after = values[i], fill(0.0), fill(0.0)
        for j in range(i):
            before += where(values[j] <= value, 1.0, 0.0)
        for j in range(i + 1, size):
            after += where(values[j] < value, 1.0, 0.0)
        is_low, is_high = before + after == (size - 1) // 2, before + after == size // 2
        low, d_low = where(is_low, value, low), where(is_low, d_values[i], d_low)
        high, d_high = where(is_high, value, high), where(is_high, d_values[i], d_high)
    return 0.5 * (low + high), 0.5 * (d_low + d_high)


@routine
def correct(own: Correction, inputs: Inputs, has_derivatives: bool) -> None:
    """Replace the three columns of a location, as `_laws.forest.Blend` says."""
    votes, d_votes, size = own.votes, own.d_votes, own.forest.trees
    _cast(own.forest, inputs, 1, has_derivatives, votes, d_votes)
    median, d_median = _median(votes, d_votes, size)
    mean = d_mean = variance = d_variance = fill(0.0)
    for i in range(size):
        mean += votes[i] * (1 / size)
        d_mean += d_votes[i] * (1 / size)
    for i in range(size):
        variance += (votes[i] - mean) * (votes[i] - mean) * (1 / size)
        d_variance += (votes[i] - mean) * (d_votes[i] - d_mean) * (2 / size)
        d_votes[i] = copysign(1.0, votes[i] - median) * (d_votes[i] - d_median)
        votes[i] = abs(votes[i] - median)
    centre, d_centre, deviation = mean, d_mean, sqrt(variance)
    d_deviation = d_variance / (2 * deviation + TINY)
    if own.is_robust:
        centre, d_centre = median, d_median
        deviation, d_deviation = _median(votes, d_votes, size)
    located, d_located = inputs.values + inputs.columns, inputs.d_values + inputs.columns
    located[0] = own.slope * located[0] + own.share * centre
    located[1] = log(deviation + own.floor)
    located[2] = mean - median
    d_located[0] = own.slope * d_located[0] + own.share * d_centre
    d_located[1] = d_deviation / (deviation + own.floor)
    d_located[2] = d_mean - d_median


@routine
def poll(own: Poll, inputs: Inputs, has_derivatives: bool) -> None:
    """Append each level's mean vote, or the logarithm of that plus a floor."""
    means, d_means = inputs.values + inputs.columns, inputs.d_values + inputs.columns
    _cast(own.forest, inputs, 0, has_derivatives, means, d_means)
    for k in range(own.forest.outputs):
        means[k] /= own.forest.trees
        d_means[k] /= own.forest.trees
        if own.takes_logs:
            d_means[k] /= means[k] + own.floor
            means[k] = log(means[k] + own.floor)
