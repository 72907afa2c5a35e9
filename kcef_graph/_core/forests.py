"""The votes of random trees, and what a node makes of them.

A cut is a ramp: a row within its half-width goes both ways, with weights that follow a smooth step.
So a vote is continuous in the parents, and has a gradient.
"""

import math

import numpy as np

from kcef_graph._core.arithmetic import multiply
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.lanes import WIDTH, fill, load, total, where_less
from kcef_graph._core.layout import Correction, Forest, Poll
from kcef_graph._core.structs import Vector


@kernel
def project(forest: Forest, inputs: Vector, stride: int, duals: int) -> None:
    """Work out the columns that the trees cut."""
    for t in range(duals):
        multiply(inputs + t * stride, forest.axes, forest.points + t * forest.stride)


@routine
def add_vote(forest: Forest, tree: int, duals: int, votes: Vector, stride: int) -> None:
    """Add one tree's vote on the projected row. A pending branch is its node and dual weight."""
    nodes, points, branch = forest.nodes, forest.points, forest.pending
    branch[0] = forest.roots[tree]
    for t in range(duals):
        branch[1 + t] = 1.0 if t == 0 else 0.0
    waiting = 1
    while waiting:
        branch = forest.pending + (waiting - 1) * (1 + duals)
        node = nodes + 4 * int(branch[0])
        while node[0] >= 0:
            column, ramp = int(node[0]), node[2]
            gap = (points[column] if ramp else float(np.float32(points[column]))) - node[1]
            if abs(gap) < ramp:
                place = gap / ramp
                above = 0.5 + place * (0.75 - 0.25 * place * place)
                rate = 0.75 * (1 - place * place) / ramp * branch[1]
                other = branch + (1 + duals)
                for t in range(duals):
                    moved = rate * points[t * forest.stride + column] if t else 0.0
                    other[1 + t] = branch[1 + t] * above + moved
                    branch[1 + t] -= other[1 + t]
                branch[0] = node[3]
                branch = other
                waiting += 1
                gap = 1.0
            node = nodes + 4 * (int(node[3]) + (gap > 0))
        leaf = forest.leaves + int(node[3]) * forest.outputs
        for t in range(duals):
            for k in range(forest.outputs):
                votes[t * stride + k] += branch[1 + t] * leaf[k]
        waiting -= 1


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
    for tree in range(size):
        add_vote(forest, tree, duals, votes + tree, own.stride)
    _median(votes, size, own.stride, duals, median)
    for t in range(duals):
        row = votes + t * own.stride
        mean[t] = deviation[t] = 0.0
        for i in range(size):
            mean[t] += row[i] / size
        for i in range(size):
            gaps[t * own.stride + i] = math.copysign(1.0, votes[i] - median[0]) * (
                row[i] - median[t]
            )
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
    for tree in range(forest.trees):
        add_vote(forest, tree, duals, shares, stride)
    for k in range(forest.outputs):
        votes = shares[k] + own.floor * forest.trees
        shares[k] = math.log(votes / forest.trees)
        for t in range(1, duals):
            shares[t * stride + k] /= votes
