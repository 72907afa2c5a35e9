"""The entries that estimators call: a tilt's likelihood, and the votes of chosen trees."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core import forests
from kcef_graph._core.arithmetic import multiply
from kcef_graph._core.compiler import Entry, routine
from kcef_graph._core.lanes import (
    WIDTH,
    Lanes,
    any_lane,
    fill,
    log,
    maximum,
    minimum,
    positions,
)
from kcef_graph._core.layout import Forest, Spline
from kcef_graph._core.memory import Vector, as_room, as_vector, gather, keep_alive, scatter
from kcef_graph._core.splines import log_height, mass_beyond, normalise
from kcef_graph._core.structs import opener

_open_spline = opener(Spline)
_open_forest = opener(Forest)

_DEPTH = 18.0
_FAR = 60.0
"""A limit further out, after the stretch, has no mass beyond it."""


@routine
def _tilt(spline: Spline, tilts: Vector, rows: Lanes) -> None:
    for k in range(spline.cells + 3):
        spline.coefficients[k] = fill(spline.base[k])
    for k in range(spline.cells - 3):
        spline.coefficients[3 + k] += gather(tilts + k, rows * (spline.cells - 3))
    normalise(spline, _DEPTH, False)


@routine
def _score(spline: Spline, points: Vector, rows: Lanes, outside: float) -> Lanes:
    whole, lost = spline.beyond[0] + spline.beyond[spline.cells + 1], fill(0.0)
    for side in range(2):
        limit = gather(points + (1 + side), 3 * rows)
        if any_lane((1 - 2 * side) * limit > -_FAR):
            lost += mass_beyond(spline, positions(), limit, fill(side), False)[0]
    counted = maximum(whole - (1 - outside) * lost, outside * whole)
    return log_height(spline, positions(), gather(points, 3 * rows))[0] - log(counted)


def _tilted_logpdf(packed: Array, tilts: Array, points: Array, outside: float) -> Array:
    """The log-density of u under each row of `tilts`, or under its only one.

    A point is u and its two limits. A share `outside` of the mass beyond them counts in Z.
    """
    workspace = np.empty(int(packed[0]))
    spline = _open_spline(as_vector(packed), as_vector(workspace))
    logs = np.empty(len(points))
    for start in range(0, len(points), WIDTH):
        rows = minimum(start + positions(), len(points) - 1)
        if start < len(tilts):
            _tilt(spline, as_vector(tilts), minimum(rows, len(tilts) - 1))
        scatter(as_vector(logs), rows, _score(spline, as_vector(points), rows, outside))
    keep_alive(workspace)
    return logs


@routine
def _vote(
    forest: Forest, x: Vector, roots: Vector, trees: int, rows: Lanes, spare: Vector, votes: Vector
) -> None:
    room, columns, size = as_room(spare), forest.axes.height, trees * forest.outputs
    for k in range(columns):
        room[k] = gather(x + k, rows * columns)
    multiply(room, forest.axes, forest.points)
    for tree in range(trees):
        forests.plant(forest, tree, gather(roots + tree, rows * trees), tree * forest.outputs)
    for k in range(size):
        room[k] = fill(0.0)
    forests.add_votes(forest, trees, False, room, room)
    for k in range(size):
        scatter(votes + k, rows * size, room[k])


def _votes(packed: Array, x: Array, roots: Array) -> Array:
    """For each row of x, the votes of the trees in its row of `roots`, one after another."""
    workspace = np.empty(int(packed[0]))
    forest = _open_forest(as_vector(packed), as_vector(workspace))
    votes = np.empty((len(x), roots.shape[1] * forest.outputs))
    spare = np.empty(WIDTH * (x.shape[1] + votes.shape[1]))
    for start in range(0, len(x), WIDTH):
        rows = minimum(start + positions(), len(x) - 1)
        _vote(
            forest,
            as_vector(x),
            as_vector(roots),
            roots.shape[1],
            rows,
            as_vector(spare),
            as_vector(votes),
        )
    keep_alive(workspace)
    keep_alive(spare)
    return votes


TILTED_LOGPDF = Entry(_tilted_logpdf, "vector matrix matrix float")
VOTES = Entry(_votes, "vector matrix matrix")
