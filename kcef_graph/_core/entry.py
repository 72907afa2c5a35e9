"""The core's one entry for a node: a task, for many values at many rows of parents."""

import math

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core.compiler import Entry, routine
from kcef_graph._core.lanes import WIDTH, positions, where
from kcef_graph._core.layout import Node
from kcef_graph._core.leapfrog import chain
from kcef_graph._core.memory import Vector, as_vector, gather, keep_alive, numbers, scatter
from kcef_graph._core.moments import moments
from kcef_graph._core.parents import set_parents
from kcef_graph._core.structs import opener
from kcef_graph._core.values import log_density, log_mass, quantile

DENSITY, MASS, QUANTILE, MOMENTS, CHAIN = range(5)
"""The tasks. Each is the kernel of its name, with a row of arguments and of results per value.

The results of the first two are the logarithm, its derivative in each argument, and then that in
each parent.
"""

_SHALLOW = 18.0
_DEEP = 700.0
"""How many nats under its top a density is integrated finely: for its normaliser, and for tails."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)

_open_node = opener(Node)


@routine
def _link_equal_rows(
    parents: Vector, width: int, rows: Vector, count: int, following: Vector, firsts: Vector
) -> int:
    """List the first value of each distinct, finite row of parents, and link each to the next.

    It returns how many are listed. `following` must be zeros, with room for a hash table after.
    """
    table = following + count
    slots = 2 * count + 1
    distinct = slot = 0
    is_finite = True
    for i in range(count):
        row = parents + int(rows[i]) * width
        if i == 0 or rows[i] != rows[i - 1]:
            digest = np.uint64(0)
            is_finite = True
            for k in range(width):
                is_finite &= math.isfinite(row[k])
                digest = (digest ^ np.float64(row[k]).view(np.uint64)) * _MIXER
                digest ^= digest >> np.uint64(32)
            slot = int(((digest >> np.uint64(32)) * np.uint64(slots)) >> np.uint64(32))
            while is_finite and table[slot]:
                other = parents + int(rows[int(table[slot]) - 1]) * width
                k = 0
                while k < width and row[k] == other[k]:
                    k += 1
                if k == width:
                    break
                slot = slot + 1 if slot + 1 < slots else 0
        if not is_finite:
            continue
        if table[slot]:
            following[int(table[slot]) - 1] = i
        else:
            firsts[distinct] = i
            distinct += 1
        table[slot] = i + 1
    return distinct


@routine
def _reset(node: Node, task: int, has_derivatives: bool) -> None:
    node.version = 0.0
    node.has_derivatives = 1.0 * has_derivatives
    node.depth = _SHALLOW if task == CHAIN or (task == DENSITY and not node.is_whole) else _DEEP
    for gate in node.gates:
        gate.version = gate.features.inputs.version = 0.0
    for part in node.components:
        part.share = part.weight
        part.version = part.features.inputs.version = 0.0


@routine
def _run_task(
    node: Node,
    task: int,
    count: int,
    arguments: Vector,
    argument_width: int,
    results: Vector,
    result_width: int,
) -> None:
    """For the `count` values in the queue. The other lanes repeat its first."""
    is_used = positions() < count
    values = where(is_used, node.queue[0], numbers(node.queue)[0])
    rows = where(is_used, node.queue[1], numbers(node.queue)[WIDTH])
    own, places = values * argument_width, values * result_width
    if task == CHAIN:
        chain(node, rows, arguments, own, results, places)
        return
    if task == MOMENTS:
        value, change = moments(node, rows)
        scatter(results + 1, places, change)
    elif task == QUANTILE:
        value = change = quantile(node, rows, gather(arguments, own), gather(arguments + 1, own))
    elif task == DENSITY:
        value, change, d_y = log_density(node, rows, gather(arguments, own))
        scatter(results + 1, places, d_y)
    else:
        value, change, d_lower, d_upper = log_mass(
            node, rows, gather(arguments, own), gather(arguments + 1, own)
        )
        scatter(results + 1, places, d_lower)
        scatter(results + 2, places, d_upper)
    scatter(results, places, value)
    if node.has_derivatives:
        directions = gather(node.codes + node.parent_count, rows)
        scatter(results + (1 + argument_width), places + directions, change)


@routine
def _evaluate(
    packed: Vector,
    workspace: Vector,
    task: int,
    directions: Vector,
    direction_count: int,
    parents: Vector,
    rows: Vector,
    count: int,
    arguments: Vector,
    argument_width: int,
    results: Vector,
    result_width: int,
) -> None:
    """Each lane takes one distinct row of parents in one direction, and then its values queue."""
    node = _open_node(packed, workspace)
    _reset(node, task, direction_count > 0)
    width, codes, queue = node.parent_count, numbers(node.codes), numbers(node.queue)
    firsts = workspace + int(packed[0])
    following = firsts + count
    copies = max(direction_count, 1)
    pairs = copies * _link_equal_rows(parents, width, rows, count, following, firsts)
    for start in range(0, pairs, WIDTH):
        for lane in range(WIDTH):
            distinct, copy = divmod(min(start + lane, pairs - 1), copies)
            row = parents + int(rows[int(firsts[distinct])]) * width
            for k in range(width):
                codes[k * WIDTH + lane] = row[k]
            codes[width * WIDTH + lane] = directions[copy] if direction_count else -1.0
        set_parents(node)
        waiting = 0
        for lane in range(min(WIDTH, pairs - start)):
            i = int(firsts[(start + lane) // copies])
            while True:
                own = arguments + i * argument_width
                if task > QUANTILE or not (
                    math.isnan(own[0]) or math.isnan(own[argument_width - 1])
                ):
                    queue[waiting], queue[WIDTH + waiting] = i, lane
                    waiting += 1
                if waiting == WIDTH:
                    _run_task(node, task, waiting, arguments, argument_width, results, result_width)
                    waiting = 0
                i = int(following[i])
                if not i:
                    break
        if waiting:
            _run_task(node, task, waiting, arguments, argument_width, results, result_width)


def evaluate(
    packed: Array,
    task: int,
    directions: Array,
    parents: Array,
    rows: Array,
    arguments: Array,
    width: int,
) -> Array:
    """A row of `width` results for each row of arguments, whose parents are in row `rows[i]`.

    Derivatives are found for the parents at `directions`. Values that have equal parents share the
    work on them. A NaN argument, or a parent that is not finite, gives NaN. All arrays are
    contiguous floats, and no index is checked.
    """
    count, size = len(rows), int(packed[0])
    workspace = np.empty(size + 4 * count + 1)
    for k in range(size, len(workspace)):
        workspace[k] = 0.0
    results = np.full((count, width), np.nan)
    _evaluate(
        as_vector(packed),
        as_vector(workspace),
        task,
        as_vector(directions),
        len(directions),
        as_vector(parents),
        as_vector(rows),
        count,
        as_vector(arguments),
        arguments.shape[1],
        as_vector(results),
        width,
    )
    keep_alive(workspace)
    return results


EVALUATE = Entry(evaluate, "vector int vector matrix vector matrix int")
