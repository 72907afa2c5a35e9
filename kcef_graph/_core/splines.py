"""One density exp(spline(u)) with a base's tails: its height, and its mass between two points.

All masses are integrals by Gauss's rules, in units of exp(top). Small ones keep their digits, since
none is found as a difference from 1.
"""

import math

import numpy as np

from kcef_graph._core import lanes
from kcef_graph._core.arithmetic import INF, clip, hermite
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.lanes import WIDTH, fill, load, maximum, store, total, where_less
from kcef_graph._core.layout import TAIL_STEP, Spline, Tail
from kcef_graph._core.structs import Vector, as_vector

POWER_FORM = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""Row k holds the t^k coefficients of the four B-splines that are not zero in a cell."""


def gauss_rule(size: int) -> np.ndarray:
    """Gauss and Legendre's nodes on [0, 1], and under them their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return np.array([(nodes + 1) / 2, weights / 2])


_SHORT_SIZE = 5
_SHORT_RULE = gauss_rule(_SHORT_SIZE)
_SHORT_TABLE = np.column_stack(
    [_SHORT_RULE[0, :, None] ** np.arange(4) @ POWER_FORM, _SHORT_RULE[1]]
)
"""For each node of the rule that every cell gets: the four B-splines there, and its weight."""
_LONG_RULE = gauss_rule(WIDTH)

_SHORT_ROUGHNESS = 9.0
"""Up to this value of slope² + 8 |bend|, in nats and cells, the short rule errs by under 1e-7."""
_LONG_RISE = 8.0
"""So does the long rule, on a panel whose log-density strays no further from its middle."""
_NEGLIGIBLE = 40.0
"""A panel this many nats under another of the same integral is left out."""
_SPIKY_ROUGHNESS = 2000.0
"""Past this, a coefficient may lie so far above the spline that it cannot serve as `top`."""
_NARROW = 0.1
"""A stretch of a tail that is shorter, and falls by fewer nats, is integrated by Gauss's rule of
two nodes. A difference would lose its digits."""
_GAUSS_NODE = 0.5 - 0.5 / math.sqrt(3)


@kernel
def cubic(window: Vector) -> tuple[float, float, float, float]:
    """A cell's spline in powers of the place within it, from its four coefficients."""
    a, b, c, d = window[0], window[1], window[2], window[3]
    return (
        (a + 4 * b + c) * (1 / 6),
        (c - a) * 0.5,
        (a + c) * 0.5 - b,
        (d - a) * (1 / 6) + (b - c) * 0.5,
    )


@kernel
def _highest(window: Vector) -> float:
    """The greatest value of a cell's spline."""
    c0, c1, c2, c3 = cubic(window)
    turn = c1 / (math.sqrt(max(c2 * c2 - 3 * c1 * c3, 0.0)) - c2)
    t = turn if 0 < turn < 1 else 0.0
    return c0 + max(0.0, c1 + c2 + c3, t * (c1 + t * (c2 + t * c3)))


@routine
def _integrate(
    window: Vector, start: float, stop: float, top: float
) -> tuple[float, float, float, float]:
    """∫ B exp(spline - top) over part of a cell, for each of its four B-splines B.

    It marches by panels, and halves any that is too steep or curved for the long rule.
    """
    c0, c1, c2, c3 = cubic(window)
    nodes = load(as_vector(_LONG_RULE))
    weights = load(as_vector(_LONG_RULE) + WIDTH)
    floor = c0 + start * (c1 + start * (c2 + start * c3)) - _NEGLIGIBLE
    m0 = m1 = m2 = m3 = 0.0
    length = stop - start
    while start < stop:
        length = min(length, stop - start)
        half = length / 2
        t = start + half
        level = c0 + t * (c1 + t * (c2 + t * c3))
        slope = c1 + t * (2 * c2 + 3 * t * c3)
        rise = half * (abs(slope) + half * (abs(c2 + 3 * t * c3) + half * abs(c3)))
        floor = max(floor, level - _NEGLIGIBLE)
        if rise > _LONG_RISE and level + rise > floor and length > 1e-12:
            length = half
            continue
        at = start + length * nodes
        masses = length * weights * lanes.exp(c0 - top + at * (c1 + at * (c2 + at * c3)))
        m0 += total(masses)
        m1 += total(masses * at)
        m2 += total(masses * at * at)
        m3 += total(masses * at * at * at)
        start += length
        length *= 2
    first = (m0 - m3) / 6 + (m2 - m1) / 2
    second = 2 * m0 / 3 - m2 + m3 / 2
    return first, second, m0 - first - second - m3 / 6, m3 / 6


@kernel
def _roughness(window: Vector) -> lanes.Lanes:
    """slope² + 8 |bend| for each of the cells that start here."""
    left = load(window + 1) - load(window)
    middle = load(window + 2) - load(window + 1)
    right = load(window + 3) - load(window + 2)
    bend = maximum(maximum(middle - left, left - middle), maximum(right - middle, middle - right))
    return middle * middle + 8 * bend


@kernel
def _choose_top(spline: Spline) -> float:
    """About the greatest log-density. Each cell's roughness is left in `masses`."""
    coefficients = spline.coefficients
    highest = fill(-INF)
    roughest = fill(0.0)
    for start in range(0, spline.cells, WIDTH):
        roughness = _roughness(coefficients + start)
        store(spline.masses + start, roughness)
        roughest = maximum(roughest, roughness)
        highest = maximum(highest, load(coefficients + (start + 1)))
    top = lanes.largest(highest)
    if lanes.largest(roughest) > _SPIKY_ROUGHNESS:
        top = -INF
        for cell in range(spline.cells):
            top = max(top, _highest(coefficients + cell))
    return max(top, spline.lower_tail.table[3], spline.upper_tail.table[3])


@routine
def normalise(spline: Spline, duals: int) -> None:
    """From the dual coefficients to the dual mass of each cell."""
    coefficients, shares, stride = spline.coefficients, spline.shares, spline.stride
    cells, width = spline.cells, spline.width
    top = spline.top = _choose_top(spline)
    spline.lower_tail.mass = math.exp(spline.lower_tail.table[3] - top)
    spline.upper_tail.mass = math.exp(spline.upper_tail.table[3] - top)
    for start in range(0, cells, WIDTH):
        window = coefficients + start
        a, b, c, d = load(window), load(window + 1), load(window + 2), load(window + 3)
        s0 = s1 = s2 = s3 = fill(0.0)
        for node in range(_SHORT_SIZE):
            at = as_vector(_SHORT_TABLE) + 5 * node
            mass = at[4] * width * lanes.exp(at[0] * a + at[1] * b + at[2] * c + at[3] * d - top)
            s0 = s0 + at[0] * mass
            s1 = s1 + at[1] * mass
            s2 = s2 + at[2] * mass
            s3 = s3 + at[3] * mass
        store(shares + start, s0)
        store(shares + (stride + start), s1)
        store(shares + (2 * stride + start), s2)
        store(shares + (3 * stride + start), s3)
    for cell in range(cells):
        if spline.masses[cell] > _SHORT_ROUGHNESS:
            exact = _integrate(coefficients + cell, 0.0, 1.0, top)
            for k in range(4):
                shares[k * stride + cell] = width * exact[k]
    for t in range(duals):
        for start in range(0, cells, WIDTH):
            masses = fill(0.0)
            for k in range(4):
                share = load(shares + (k * stride + start))
                masses += share * load(coefficients + (t * stride + start + k)) if t else share
            store(spline.masses + (t * stride + start), masses)


@routine
def _in_tail(tail: Tail, distance: float, column: int) -> tuple[float, float]:
    """A column of the tail's table and its slope, which stays constant past the last knot."""
    place = math.log(1 + distance) / TAIL_STEP
    if not place < tail.knots - 1:
        last = tail.table + 5 * (tail.knots - 1)
        return last[column] + last[column + 1] * (distance - last[0]), last[column + 1]
    knot = tail.table + 5 * int(place)
    length = knot[5] - knot[0]
    return hermite(knot + column, knot + (5 + column), length, (distance - knot[0]) / length)


@kernel
def log_height(spline: Spline, u: float) -> tuple[float, float]:
    """The log-density less `top`, and its slope."""
    place = (u - spline.start) / spline.width
    if 0 <= place < spline.cells:
        cell = int(place)
        t = place - cell
        c0, c1, c2, c3 = cubic(spline.coefficients + cell)
        slope = (c1 + t * (2 * c2 + 3 * t * c3)) / spline.width
        return c0 + t * (c1 + t * (c2 + t * c3)) - spline.top, slope
    if place < 0:
        level, slope = _in_tail(spline.lower_tail, spline.start - u, 1)
        return level - spline.top, -slope
    level, slope = _in_tail(spline.upper_tail, (place - spline.cells) * spline.width, 1)
    return level - spline.top, slope


@kernel
def height_change(spline: Spline, u: float, t: int) -> float:
    """The derivative in parent t of the spline at a fixed u."""
    place = (u - spline.start) / spline.width
    if not 0 <= place < spline.cells:
        return 0.0
    cell = int(place)
    place -= cell
    c0, c1, c2, c3 = cubic(spline.coefficients + (t * spline.stride + cell))
    return c0 + place * (c1 + place * (c2 + place * c3))


@kernel
def _tail_mass(tail: Tail, near: float, far: float, top: float) -> float:
    length = far - near
    if length < _NARROW:
        left, slope = _in_tail(tail, near + _GAUSS_NODE * length, 1)
        right = _in_tail(tail, far - _GAUSS_NODE * length, 1)[0]
        if abs(slope) * length < _NARROW:
            return 0.5 * length * (math.exp(left - top) + math.exp(right - top))
    mass = math.exp(_in_tail(tail, near, 3)[0] - top) if near else tail.mass
    return mass if far == INF else mass - math.exp(_in_tail(tail, far, 3)[0] - top)


@kernel
def sum_of_cells(masses: Vector, first: int, stop: int) -> float:
    sums = fill(0.0)
    for start in range(first, stop, WIDTH):
        sums += where_less(lanes.positions(), stop - start, load(masses + start), 0.0)
    return float(total(sums))


@kernel
def _add_piece(
    spline: Spline, cell: int, start: float, stop: float, duals: int, mass: Vector
) -> None:
    s0, s1, s2, s3 = _integrate(spline.coefficients + cell, start, stop, spline.top)
    mass[0] += spline.width * (s0 + s1 + s2 + s3)
    for t in range(1, duals):
        at = spline.coefficients + (t * spline.stride + cell)
        mass[t] += spline.width * (s0 * at[0] + s1 * at[1] + s2 * at[2] + s3 * at[3])


@routine
def mass_between(spline: Spline, lower: float, upper: float, duals: int, mass: Vector) -> None:
    """The dual mass between two fixed points, the first of which is the lower."""
    stop = spline.start + spline.cells * spline.width
    first = clip((lower - spline.start) / spline.width, 0.0, float(spline.cells))
    last = clip((upper - spline.start) / spline.width, 0.0, float(spline.cells))
    first_whole, last_whole = math.ceil(first), int(last)
    for t in range(duals):
        mass[t] = sum_of_cells(spline.masses + t * spline.stride, first_whole, last_whole)
    if first < first_whole:
        cell = first_whole - 1
        _add_piece(spline, cell, first - cell, min(last - cell, 1.0), duals, mass)
    if first_whole <= last_whole < last:
        _add_piece(spline, last_whole, 0.0, last - last_whole, duals, mass)
    if lower < spline.start:
        near = max(spline.start - upper, 0.0)
        mass[0] += _tail_mass(spline.lower_tail, near, spline.start - lower, spline.top)
    if upper > stop:
        mass[0] += _tail_mass(spline.upper_tail, max(lower - stop, 0.0), upper - stop, spline.top)


# The coarse law is flat in each cell and exponential in each tail, with the true mass in each.
# It proposes jumps, and starts the search for a quantile.


@routine
def coarse_mass(spline: Spline, u: float) -> tuple[float, float, float]:
    """The coarse law's mass below u, its mass above u, and its height there."""
    lower, upper, cells = spline.lower_tail, spline.upper_tail, spline.cells
    place = (u - spline.start) / spline.width
    if 0 <= place < cells:
        cell = int(place)
        own = spline.masses[cell]
        below = lower.mass + sum_of_cells(spline.masses, 0, cell) + own * (place - cell)
        above = upper.mass + sum_of_cells(spline.masses, cell + 1, cells) + own * (cell + 1 - place)
        return below, above, own / spline.width
    whole = lower.mass + sum_of_cells(spline.masses, 0, cells) + upper.mass
    tail = lower if place < 0 else upper
    beyond = tail.mass * math.exp(tail.table[4] * spline.width * max(-place, place - cells))
    height = -tail.table[4] * beyond
    return (beyond, whole - beyond, height) if place < 0 else (whole - beyond, beyond, height)


@routine
def coarse_quantile(spline: Spline, mass: float, from_above: bool) -> float:
    """The point with this coarse mass below it, or above it."""
    near = spline.upper_tail if from_above else spline.lower_tail
    far = spline.lower_tail if from_above else spline.upper_tail
    masses, cells = spline.masses, spline.cells
    if mass < near.mass:
        distance = -math.log(max(mass / near.mass, 1e-300)) / near.table[4]
    else:
        mass -= near.mass
        for passed in range(cells):
            own = masses[cells - 1 - passed if from_above else passed]
            if mass < own:
                distance = (passed + mass / own) * spline.width
                break
            mass -= own
        else:
            rest = 1 - mass / far.mass if mass < far.mass else 1.0
            distance = cells * spline.width + math.log(rest) / far.table[4]
    return spline.start + (cells * spline.width - distance if from_above else distance)
