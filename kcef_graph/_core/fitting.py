"""The entries that estimators call: a tilt's likelihood, and the votes of chosen trees."""

import math

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._core import forests
from kcef_graph._core.compiler import Entry, routine
from kcef_graph._core.layout import Forest, Spline
from kcef_graph._core.splines import log_height, mass_between, normalise
from kcef_graph._core.structs import Vector, as_vector, keep_alive, opener

_open_spline = opener(Spline)
_open_forest = opener(Forest)


@routine
def _score(spline: Spline, point: Vector, outside: float, mass: Vector) -> float:
    mass_between(spline, point[1], point[2], 1, mass)
    mass_between(spline, -math.inf, math.inf, 1, mass + 1)
    return log_height(spline, point[0])[0] - math.log(mass[0] + outside * (mass[1] - mass[0]))


def _tilted_logpdf(packed: Array, tilts: Array, points: Array, outside: float) -> Array:
    """The log-density of u under each row of `tilts`, or under its only one.

    A point is u and its two limits. A share `outside` of the mass beyond them counts in Z.
    """
    workspace = np.zeros(int(packed[0]) + 2)
    spline = _open_spline(as_vector(packed), as_vector(workspace))
    logs = np.zeros(len(points))
    for row in range(len(points)):
        if row < len(tilts):
            for k in range(spline.stride):
                tilt = tilts[row, k - 3] if 3 <= k < spline.cells else 0.0
                spline.coefficients[k] = spline.base[k] + tilt
            normalise(spline, 1)
        point = as_vector(points) + 3 * row
        logs[row] = _score(spline, point, outside, as_vector(workspace) + int(packed[0]))
    keep_alive(workspace)
    return logs


def _votes(packed: Array, x: Array, roots: Array) -> Array:
    """For each row of x, the votes of the trees in its row of `roots`, one after another."""
    workspace = np.zeros(int(packed[0]))
    forest = _open_forest(as_vector(packed), as_vector(workspace))
    trees = roots.shape[1]
    votes = np.zeros((len(x), trees * forest.outputs))
    for row in range(len(x)):
        forests.project(forest, as_vector(x) + row * x.shape[1], 0, 1)
        own = as_vector(votes) + row * votes.shape[1]
        forests.add_votes(forest, as_vector(roots) + row * trees, trees, forest.outputs, 1, own, 0)
    keep_alive(workspace)
    return votes


TILTED_LOGPDF = Entry(_tilted_logpdf, "vector matrix matrix float")
VOTES = Entry(_votes, "vector matrix matrix")
