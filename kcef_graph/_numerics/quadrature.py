"""Integrals of exp(cubic) over many panels at once, refined until two rules agree."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array


class _Rule(NamedTuple):
    """Two Lobatto rules on [0, 1], of which the coarser only estimates the error.

    Attributes:
        powers: The powers 0 to 3 of each node.
        weights: Those of the finer rule, and their excess over the coarser's.
        hidden_rise: How far a function of unit curvature can rise above its highest node.
    """

    powers: Array
    weights: Array
    hidden_rise: float

    @classmethod
    def of(cls, *sizes: int) -> "_Rule":
        own = [np.r_[-1, special.roots_jacobi(size - 2, 1, 1)[0], 1] for size in sizes]
        nodes = np.concatenate(own)[np.unique(np.concatenate(own).round(9), return_index=True)[1]]
        fine, coarse = (
            np.isclose(nodes[:, None], x) @ special.eval_legendre(n - 1, x) ** -2 / (n * (n - 1))
            for n, x in zip(sizes, own, strict=True)
        )
        powers = np.vander((nodes + 1) / 2, 4, increasing=True)
        return cls(powers, np.array([fine, fine - coarse]), float(np.diff(own[0]).max() ** 2 / 32))


_SHORT, _LONG = _Rule.of(5, 3), _Rule.of(11, 7)
_AGREEMENT = 4e-3
"""Where two rules agree to this share, the finer one's error is about 1e-6 at most."""
_SAFE_RISE = 0.05
_MAX_DEPTH = 30

_LEFT_HALF = np.diag([1, 1 / 2, 1 / 4, 1 / 8])
_RIGHT_HALF = _LEFT_HALF @ np.array(
    [[1, 1 / 2, 1 / 4, 1 / 8], [0, 1, 1, 3 / 4], [0, 0, 1, 3 / 2], [0, 0, 0, 1]]
)

POWER_FORM = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""Row k holds the t^k coefficients of the four B-splines that are not zero in a cell."""

_SPLINES_AT_NODES = (_SHORT.powers[:-1] @ POWER_FORM).astype(np.float32)
_KNOT_AND_BEND = np.array([POWER_FORM[0], 2 * _SHORT.hidden_rise * POWER_FORM[2]], np.float32)
_SINGLE_RULES = np.asfortranarray(_SHORT.weights / [[1], [_AGREEMENT]], np.float32)
"""Stored by column, these avoid the false alarm that `flags` describes."""
_SINGLE_RANGE = (-60.0, 60.0)

_NEGLIGIBLE = 14.0
"""A panel this many nats below the highest part of its integral is left unrefined."""
_FAINT_AGREEMENT = 4e-4
"""The error goes as gap² / mass, so a gap of this times √mass leaves 1e-8 of the highest cell."""
_PANELS_IN_CACHE = 50_000

_GENTLE_SLOPE = 2.0
"""Up to this many nats across a panel, four Gauss nodes give its expectations to about 1e-5."""
_SPLITS = np.array([1, 4, 32, 512])
_STEEPEST = np.arange(4.0)


def log_integrals(cubics: Array, floor: Array | None = None, _depth: int = 0) -> Array:
    """log ∫₀¹ exp(c₀ + c₁t + c₂t² + c₃t³) dt for each column of `cubics`, of shape (4, panels).

    A panel gets the long rule, and is then halved, while its error estimate is too large or it is
    curved enough to hide a peak between nodes, unless even that peak would lie below its `floor`.
    """
    rule = _LONG if _depth else _SHORT
    values = rule.powers @ cubics
    top = values.max(axis=0)
    values -= top
    if _depth:  # single precision is as good as the long rule itself, and far quicker
        values = values.clip(*_SINGLE_RANGE, out=values).astype(np.float32)
    mass, gap = rule.weights @ np.exp(values, out=values)
    result: Array = np.log(mass) + top
    rise = 2 * rule.hidden_rise * np.maximum(np.abs(cubics[2]), np.abs(cubics[2] + 3 * cubics[3]))
    floor = top - _NEGLIGIBLE if floor is None else floor
    doubtful = (np.abs(gap) > _AGREEMENT * mass) | (rise > _SAFE_RISE)
    again = np.flatnonzero(doubtful & (top + rise > floor))
    if again.size and _depth < _MAX_DEPTH:
        # Raising the floor to what this panel is known to hold keeps steep panels cheap.
        floor, cubics = np.maximum(floor[again], top[again] - 2 * _NEGLIGIBLE), cubics[:, again]
        if _depth:
            halves = np.hstack([_LEFT_HALF @ cubics, _RIGHT_HALF @ cubics])
            left, right = log_integrals(halves, np.tile(floor, 2), _depth + 1).reshape(2, -1)
            result[again] = np.logaddexp(left, right) - np.log(2)
        else:
            result[again] = log_integrals(cubics, floor, 1)
    return result


def _windows(matrix: Array, count: int, length: int, step: int) -> Array:
    """A view of `count` runs of `length` rows of a contiguous matrix, `step` rows apart."""
    down, across = matrix.strides
    shape = (count, length, matrix.shape[1])
    return np.ndarray(shape, matrix.dtype, matrix, strides=(step * down, down, across))


def _products(weights: Array, windows: Array) -> Array:
    """One contiguous matrix for each row of `weights`, with its product with every window."""
    result = np.empty((len(weights), len(windows), windows.shape[2]), np.float32)
    np.matmul(weights, windows, out=result.swapaxes(0, 1))
    return result


def _first_pass(coefficients: Array) -> tuple[Array, Array, Array]:
    """Each cell's integral over exp(top), the flat places of the cells in doubt, and top."""
    cells, size = len(coefficients) - 3, coefficients.shape[1]
    top, shifted = coefficients[1:-1].max(axis=0), np.empty((cells + 4, size), np.float32)
    np.subtract(coefficients, top, out=shifted[:-1], casting="same_kind")
    shifted[-1] = 0.0
    splines = _windows(shifted, cells + 1, 4, 1)
    knot, bend = _products(_KNOT_AND_BEND, splines)
    highest_knot, rise = knot.max(axis=0), np.abs(bend, out=bend)
    shifted -= highest_knot
    # A cell with a clipped coefficient is negligible, or else steep or curved enough to be doubted.
    shifted.clip(*_SINGLE_RANGE, out=shifted)
    values = _SPLINES_AT_NODES @ splines
    np.exp(values, out=values)
    mass, gap = _products(_SINGLE_RULES, _windows(values.reshape(-1, size), cells, 5, 4))
    doubtful = np.flatnonzero(np.abs(gap, out=gap) > mass)
    faint = mass.take(doubtful)
    doubtful = doubtful[gap.take(doubtful) > faint + _FAINT_AGREEMENT / _AGREEMENT * np.sqrt(faint)]
    if rise.max() > _SAFE_RISE:
        rise = np.maximum(rise[1:], rise[:-1])
        curved = np.flatnonzero(rise > _SAFE_RISE)
        # A cell's highest node has a weight of at least a twentieth.
        highest = np.log(20 * mass.take(curved)) + rise.take(curved)
        doubted = np.zeros(mass.size, bool)
        doubted[doubtful] = doubted[curved[highest > -_NEGLIGIBLE]] = True
        doubtful = np.flatnonzero(doubted)
    return mass, doubtful, top + highest_knot


def spline_integrals(coefficients: Array, cells: Array | None = None) -> tuple[Array, Array]:
    """∫ exp(spline - top) over each unit cell, and top, for columns of B-spline coefficients.

    A column with fewer `cells` than the others repeats its last coefficient, and has no mass there.

    This is the hot loop of every normaliser. Its first pass is in single precision, which is good
    to 1e-6 where the mass is; doubtful cells go on to the long rule of `log_integrals`.
    """
    width, size = coefficients.shape
    masses, top = np.zeros((width - 3, size), np.float32), np.empty(size)
    cells, doubtful = np.full(size, width - 3) if cells is None else cells, [np.empty(0, np.intp)]
    for block in blocks(size, max(1, _PANELS_IN_CACHE // width)) if size else ():
        least, most = cells[block].min(), cells[block].max()
        masses[:most, block], places, top[block] = _first_pass(coefficients[: most + 3, block])
        cell, column = np.divmod(places, block.stop - block.start)
        doubtful.append((cell * size + block.start + column)[cell < cells[block][column]])
        if least < most:
            masses[least:most, block] *= np.arange(least, most)[:, None] < cells[block]
    if (found := np.concatenate(doubtful)).size:
        owners, logs, first_top = found % size, np.empty(len(found)), top.copy()
        for block in blocks(len(found), _PANELS_IN_CACHE // 16):
            cubics = POWER_FORM @ coefficients.take(found[block] + size * np.arange(4)[:, None])
            logs[block] = log_integrals(cubics, top[owners[block]] - _NEGLIGIBLE, 1)
        if (logs > top[owners] + 1).any():
            np.maximum.at(top, owners, logs)
            masses *= np.exp(first_top - top)
        masses.put(found, np.exp(logs - top[owners]))
    return masses, top


def panel_expectations(cubics: Array, start: Array, stop: Array) -> Array:
    """∫ B(t) exp(cubic(t)) dt from start to stop, for each of a cell's four B-splines B."""
    length = stop - start
    steepest = _STEEPEST @ np.abs(cubics) * length
    levels = np.searchsorted(_SPLITS[:-1] * _GENTLE_SLOPE, steepest)
    result = np.empty(cubics.shape)
    for level in set(levels.tolist()):
        nodes, weights = _gauss_rule(int(_SPLITS[level]))
        some = np.flatnonzero(levels == level)
        c0, c1, c2, c3 = cubics[:, some]
        t = start[some] + nodes[:, None] * length[some]
        values = np.exp(c0 + t * (c1 + t * (c2 + t * c3)))
        for power in range(4):
            result[power, some] = weights @ values
            values *= t
    return np.asarray(POWER_FORM.T @ (result * length))


def cell_expectations(coefficients: Array, shift: Array, matters: Array) -> Array:
    """∫ B(t) exp(spline(t) - shift) dt for the four B-splines B of each cell that `matters`.

    The result has the shape (4, cells, columns), and is 0 for the other cells.
    """
    cells, size = matters.shape
    nodes, weights = _gauss_rule(1)
    at_nodes = (nodes[:, None] ** np.arange(4) @ POWER_FORM).astype(np.float32)
    shifted = np.empty(coefficients.shape, np.float32)
    np.subtract(coefficients, shift, out=shifted, casting="same_kind")
    # A cell's slope is an average of the three steps between its coefficients.
    steps = np.abs(shifted[1:] - shifted[:-1]) > _GENTLE_SLOPE
    steep = (steps[:-2] | steps[1:-1] | steps[2:]) & matters
    values = at_nodes @ _windows(shifted.clip(*_SINGLE_RANGE, out=shifted), cells, 4, 1)
    np.exp(values, out=values)
    result = _products(at_nodes.T * weights.astype(np.float32), values)
    result *= matters
    if (found := np.flatnonzero(steep)).size:
        cubics = POWER_FORM @ coefficients.take(found + size * np.arange(4)[:, None])
        cubics[0] -= shift[found % size]
        whole = np.zeros(len(found)), np.ones(len(found))
        result.reshape(4, -1)[:, found] = panel_expectations(cubics, *whole)
    return result


def restrict(cubics: Array, end: Array, from_right: bool) -> Array:
    """Rescale to [0, 1] the part of each panel left of `end`, or the part right of it."""
    c0, c1, c2, c3 = cubics
    if from_right:
        c0, c1, c2, c3 = c0 + c1 + c2 + c3, -(c1 + 2 * c2 + 3 * c3), c2 + 3 * c3, -c3
        end = 1 - end
    square = end * end
    return np.array([c0, c1 * end, c2 * square, c3 * (square * end)])


@cache
def _gauss_rule(splits: int) -> tuple[Array, Array]:
    """Four Gauss-Legendre nodes in each of `splits` equal parts of [0, 1], and their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(4)
    nodes = ((np.arange(splits)[:, None] + (nodes + 1) / 2) / splits).ravel()
    return nodes, np.tile(weights / (2 * splits), splits)


def gauss_panels(edges: Array, splits: int) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights between each row's `edges`, each panel cut in `splits`."""
    nodes, weights = _gauss_rule(splits)
    widths = np.diff(edges, axis=1)[:, :, None]
    points = edges[:, :-1, None] + widths * nodes
    return points.reshape(len(edges), -1), (widths * weights).reshape(len(edges), -1)
