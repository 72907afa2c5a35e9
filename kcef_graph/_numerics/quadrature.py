"""Integrals of exp(cubic) over many panels at once, refined until two rules agree."""

from functools import reduce

import numpy as np

from kcef_graph._types import Array

_NODES = 0.5 + 0.5 * np.array([-1, -np.sqrt(3 / 7), 0, np.sqrt(3 / 7), 1])
_POWERS = np.vander(_NODES, 4, increasing=True)
_LOBATTO = np.array([9, 49, 64, 49, 9]) / 180
_SIMPSON = np.array([1, 0, 4, 0, 1]) / 6
_RULES = np.array([_LOBATTO, _LOBATTO - _SIMPSON])

# Lobatto's rule has degree 7 and Simpson's degree 3: at this gap, Lobatto's error is below 1e-6.
_AGREEMENT = 4e-3
# A function can rise above its highest node by at most its curvature times (node gap)² / 8.
_HIDDEN_RISE = np.diff(_NODES).max() ** 2 / 8
_MAX_DEPTH = 30

_LEFT_HALF = np.diag([1, 1 / 2, 1 / 4, 1 / 8])
_RIGHT_HALF = _LEFT_HALF @ np.array(
    [[1, 1 / 2, 1 / 4, 1 / 8], [0, 1, 1, 3 / 4], [0, 0, 1, 3 / 2], [0, 0, 0, 1]]
)

POWER_FORM = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""Row k holds the t^k coefficients of the four B-splines that are not zero in a cell."""

_SPLINES_AT_NODES = (_POWERS[:-1] @ POWER_FORM).astype(np.float32)
_SINGLE_RANGE = (-80.0, 60.0)

_NEGLIGIBLE = 14.0
"""A panel this many nats below the highest part of its integral is left unrefined."""


def _doubtful(mass: Array, gap: Array, rise: Array) -> Array:
    return np.asarray((np.abs(gap) > _AGREEMENT * mass) | (rise > 0.05))


def log_integrals(cubics: Array, floor: Array | None = None, _depth: int = 0) -> Array:
    """log ∫₀¹ exp(c₀ + c₁t + c₂t² + c₃t³) dt for each column of `cubics`, of shape (4, panels).

    A panel is halved while its error estimate is too large, or while it is curved enough to hide
    a peak between nodes, unless even that peak would lie below the panel's `floor`.
    """
    values = _POWERS @ cubics
    top = values.max(axis=0)
    values -= top
    mass, gap = _RULES @ np.exp(values, out=values)
    result: Array = np.log(mass) + top
    rise = _HIDDEN_RISE * (2 * np.abs(cubics[2]) + 6 * np.abs(cubics[3]))
    floor = top - _NEGLIGIBLE if floor is None else floor
    split = np.flatnonzero(_doubtful(mass, gap, rise) & (top + rise > floor))
    if split.size and _depth < _MAX_DEPTH:
        parents = cubics[:, split]
        halves = np.hstack([_LEFT_HALF @ parents, _RIGHT_HALF @ parents])
        # Raising the floor to what this panel is known to hold keeps steep panels cheap.
        floors = np.tile(np.maximum(floor[split], top[split] - 2 * _NEGLIGIBLE), 2)
        left, right = log_integrals(halves, floors, _depth + 1).reshape(2, -1)
        result[split] = np.logaddexp(left, right) - np.log(2)
    return result


def _first_pass(line: Array) -> tuple[Array, Array]:
    """Each cell's integral and whether it is in doubt, for one long spline that peaks near 0."""
    shifted = (line[k : len(line) - 3 + k] for k in range(4))
    values: Array = reduce(np.add, map(np.outer, _SPLINES_AT_NODES.T, shifted))
    highest = values.max(axis=0)
    np.exp(np.clip(values, *_SINGLE_RANGE, out=values), out=values)
    ends, sides = values[0, :-1] + values[0, 1:], values[1, :-1] + values[3, :-1]
    mass, gap = (a * ends + b * sides + c * values[2, :-1] for a, b, c in _RULES[:, :3].tolist())
    bend = np.abs(np.diff(line, 2))
    rise = float(_HIDDEN_RISE) * np.maximum(bend[1:-1], bend[:-2])
    matters = np.maximum(highest[1:], highest[:-1]) + rise > -_NEGLIGIBLE
    return mass, _doubtful(mass, gap, rise) & matters


def spline_integrals(coefficients: Array) -> tuple[Array, Array]:
    """∫ exp(spline - top) over each unit cell, and top, for rows of B-spline coefficients.

    This is the hot loop of every normaliser. Its first pass is in single precision, which is good
    to 1e-6 where the mass is; doubtful cells go to `log_integrals`.
    """
    knots = coefficients[:, :-2] + 4 * coefficients[:, 1:-1] + coefficients[:, 2:]
    top = knots.max(axis=1) / 6
    # Rows run end to end, so that each step is one contiguous pass; three cells a row are waste.
    line = np.zeros(coefficients.size + 4, np.float32)
    line[:-4] = (coefficients - top[:, None]).ravel()
    masses, doubtful = (part.reshape(coefficients.shape)[:, :-3] for part in _first_pass(line))
    masses, (rows, cells) = masses.astype(float), np.nonzero(doubtful)
    if rows.size:
        cubics = POWER_FORM @ coefficients[rows, cells + np.arange(4)[:, None]]
        logs, first_top = log_integrals(cubics, top[rows] - _NEGLIGIBLE), top.copy()
        np.maximum.at(top, rows, logs)
        masses *= np.exp(first_top - top)[:, None]
        masses[rows, cells] = np.exp(logs - top[rows])
    return masses, top


def restrict(cubics: Array, end: Array, from_right: bool) -> Array:
    """Rescale to [0, 1] the part of each panel left of `end`, or the part right of it."""
    c0, c1, c2, c3 = cubics
    if from_right:
        c0, c1, c2, c3 = c0 + c1 + c2 + c3, -(c1 + 2 * c2 + 3 * c3), c2 + 3 * c3, -c3
        end = 1 - end
    square = end * end
    return np.array([c0, c1 * end, c2 * square, c3 * (square * end)])


def gauss_panels(edges: Array, splits: int) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights between each row's `edges`, each panel cut in `splits`."""
    nodes, weights = np.polynomial.legendre.leggauss(4)
    nodes = ((np.arange(splits)[:, None] + (nodes + 1) / 2) / splits).ravel()
    weights = np.tile(weights / (2 * splits), splits)
    widths = np.diff(edges, axis=1)[:, :, None]
    points = edges[:, :-1, None] + widths * nodes
    return points.reshape(len(edges), -1), (widths * weights).reshape(len(edges), -1)
