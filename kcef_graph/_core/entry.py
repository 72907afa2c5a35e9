"""The core's one entry for a node: a task, for many values at many rows of parents."""

import math

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core.compiler import Entry, kernel, routine
from kcef_graph._core.layout import Node
from kcef_graph._core.leapfrog import chain
from kcef_graph._core.moments import moments
from kcef_graph._core.parents import set_parents
from kcef_graph._core.structs import Vector, as_vector, keep_alive, opener
from kcef_graph._core.values import log_density, log_mass, quantile

DENSITY, MASS, QUANTILE, MOMENTS, CHAIN = range(5)
"""The tasks. Each is the kernel of its name, with a row of arguments and of results per value."""

_open_node = opener(Node)


@kernel
def _link_equal_rows(
    parents: Vector, width: int, rows: Vector, count: int, following: Vector, firsts: Vector
) -> int:
    """List the first value of each distinct row of parents, and link each to the next with it.

    It returns how many are listed. The rest of `following` must be zeros, for a hash table.
    """
    table = following + count
    slots = 2 * count + 1
    distinct = slot = 0
    for i in range(count):
        row = parents + int(rows[i]) * width
        if i == 0 or rows[i] != rows[i - 1]:
            digest = np.uint64(0)
            for k in range(width):
                digest = (digest ^ np.float64(row[k]).view(np.uint64)) * np.uint64(
                    0x9E3779B97F4A7C15
                )
                digest ^= digest >> np.uint64(32)
            slot = int(digest % np.uint64(slots))
            while table[slot]:
                other = parents + int(rows[int(table[slot]) - 1]) * width
                k = 0
                while k < width and row[k] == other[k]:
                    k += 1
                if k == width:
                    break
                slot = (slot + 1) % slots
        if table[slot]:
            following[int(table[slot]) - 1] = i
        else:
            firsts[distinct] = i
            distinct += 1
        table[slot] = i + 1
    return distinct


@kernel
def _run_task(node: Node, task: int, duals: int, arguments: Vector, results: Vector) -> None:
    if task == CHAIN:
        chain(node, arguments, results)
    elif task == MOMENTS:
        moments(node, results)
    elif math.isnan(arguments[0]):
        return
    elif task == DENSITY:
        log_density(node, arguments[0], duals, results)
    elif math.isnan(arguments[1]):
        return
    elif task == MASS:
        log_mass(node, arguments[0], arguments[1], duals, results)
    else:
        results[0] = quantile(node, arguments[0], arguments[1])


@routine
def _evaluate(
    packed: Vector,
    workspace: Vector,
    task: int,
    duals: int,
    parents: Vector,
    rows: Vector,
    count: int,
    arguments: Vector,
    argument_width: int,
    results: Vector,
    result_width: int,
) -> None:
    node = _open_node(packed, workspace)
    width = node.parent_count
    firsts = workspace + int(packed[0])
    following = firsts + count
    for part in node.components:
        part.share = part.weight
    for k in range(_link_equal_rows(parents, width, rows, count, following, firsts)):
        i = int(firsts[k])
        row = parents + int(rows[i]) * width
        is_finite = True
        for column in range(width):
            is_finite &= math.isfinite(row[column])
        if not is_finite:
            continue
        set_parents(node, row, duals)
        while True:
            own = arguments + i * argument_width
            _run_task(node, task, duals, own, results + i * result_width)
            i = int(following[i])
            if not i:
                break


def evaluate(
    packed: Array, task: int, duals: int, parents: Array, rows: Array, arguments: Array, width: int
) -> Array:
    """A row of `width` results for each row of arguments, whose parents are in row `rows[i]`.

    Values that have equal parents share the work on them. A NaN argument, or a parent that is not
    finite, gives NaN. All arrays are contiguous floats, and no index is checked.
    """
    count = len(rows)
    workspace = np.zeros(int(packed[0]) + 4 * count + 1)
    results = np.full((count, width), np.nan)
    _evaluate(
        as_vector(packed),
        as_vector(workspace),
        task,
        duals,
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


EVALUATE = Entry(evaluate, "vector int int matrix vector matrix int")
