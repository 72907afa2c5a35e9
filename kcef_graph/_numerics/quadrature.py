"""Integrals of exp(cubic) over many panels at once, refined until two rules agree."""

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


def spline_integrals(coefficients: Array) -> tuple[Array, Array]:
    """∫ exp(spline - top) over each unit cell, and top, for rows of B-spline coefficients.

    This is the hot loop of every normaliser. Its first pass is in single
    precision, which is good to 1e-6 where the mass is; doubtful cells go to `log_integrals`.
    """
    knots = coefficients[:, :-2] + 4 * coefficients[:, 1:-1] + coefficients[:, 2:]
    top, width = knots.max(axis=1, keepdims=True) / 6, coefficients.shape[1]
    # Rows run end to end, so that each step is one contiguous pass; three cells a row are waste.
    line = np.zeros(coefficients.size + 4, np.float32)
    line[:-4] = (coefficients - top).ravel()
    values = sum(_SPLINES_AT_NODES[:, [k]] * line[k : len(line) - 3 + k] for k in range(4))
    highest = values.max(axis=0)
    np.exp(np.clip(values, *_SINGLE_RANGE, out=values), out=values)
    ends, sides, middle = (
        values[0, :-1] + values[0, 1:],
        values[1, :-1] + values[3, :-1],
        values[2, :-1],
    )
    masses, gap = (
        end * ends + side * sides + mid * middle for end, side, mid in _RULES[:, :3].tolist()
    )
    bend = np.abs(np.diff(line, 2))
    rise = np.float32(_HIDDEN_RISE) * np.maximum(bend[1:-1], bend[:-2])
    matters = np.maximum(highest[1:], highest[:-1]) + rise > -_NEGLIGIBLE
    doubtful = (_doubtful(masses, gap, rise) & matters).reshape(-1, width)[:, :-3]
    masses, redo = masses.reshape(-1, width)[:, :-3].astype(float), np.nonzero(doubtful)
    if redo[0].size:
        cubics = POWER_FORM @ coefficients[redo[0], redo[1] + np.arange(4)[:, None]]
        logs = log_integrals(cubics, top[redo[0], 0] - _NEGLIGIBLE)
        lower, top = top, top.copy()
        np.maximum.at(top[:, 0], redo[0], logs)
        masses *= np.exp(lower - top)
        masses[redo] = np.exp(logs - top[redo[0], 0])
    return masses, top[:, 0]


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
