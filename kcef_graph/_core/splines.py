"""A density exp(spline(u)) with a base's tails: its height, and its mass beyond a point.

Each lane has a spline of its own. `rows` says which of them each lane of values is to read. Masses
are integrals by Gauss's rules, summed from the nearer end so that small ones keep their digits.
"""

import numpy as np

from kcef_graph._core.arithmetic import INF, TINY, hermite
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.lanes import (
    WIDTH,
    Lanes,
    Mask,
    any_lane,
    clip,
    exp,
    fill,
    floor,
    log,
    maximum,
    minimum,
    positions,
    sqrt,
    where,
)
from kcef_graph._core.layout import TAIL_STEP, Spline
from kcef_graph._core.memory import Room, as_vector, gather, numbers, scatter, store_chosen

POWER_FORM = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""Row k holds the t^k coefficients of the four B-splines that are not zero in a cell."""


def gauss_rule(size: int) -> np.ndarray:
    """Gauss and Legendre's nodes on [0, 1], and under them their weights."""
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return np.array([(nodes + 1) / 2, weights / 2])


_SHORT_SIZE = 5
_SHORT_RULE = gauss_rule(_SHORT_SIZE)
_LONG_SIZE = 8
_LONG_RULE = gauss_rule(_LONG_SIZE)

_SHORT_ROUGHNESS = 9.0
"""Up to this value of slope² + 8 |bend|, in nats and cells, the short rule errs by under 1e-7."""
_LONG_RISE = 4.0
"""So does the long rule, on a panel whose log-density strays no further from its middle."""
_BEND_WEIGHT = 3.0
"""A bend troubles a rule about this many times more than a slope of the same rise does."""
_NEGLIGIBLE = 30.0
"""A panel this many nats under another of the same integral needs no finer rule."""
_SPIKY_ROUGHNESS = 2000.0
"""Past this, a coefficient may lie so far above the spline that it cannot serve as `top`."""

_KNOT = 5
_HEIGHT = 1
_MASS = 3
"""A tail's knot has five numbers. These two start its log-density and its log-mass."""


@kernel
def cubic(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """A cell's spline in powers of the place within it, from its four coefficients."""
    return (
        (a + 4 * b + c) * (1 / 6),
        (c - a) * 0.5,
        (a + c) * 0.5 - b,
        (d - a) * (1 / 6) + (b - c) * 0.5,
    )


@routine
def _cubic_at(coefficients: Room, places: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """That of cell k of row j, at the place k · WIDTH + j."""
    a, b = gather(coefficients, places), gather(coefficients + 1, places)
    return cubic(a, b, gather(coefficients + 2, places), gather(coefficients + 3, places))


@kernel
def roughness(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Lanes:
    """slope² + 8 |bend|, from a cell's four coefficients."""
    return (c - b) * (c - b) + 8 * maximum(abs(a - 2 * b + c), abs(b - 2 * c + d))


@routine
def _integrate(
    spline: Spline, places: Lanes, start: Lanes, stop: Lanes, has_derivatives: bool
) -> tuple[Lanes, Lanes]:
    """The mass of part of a cell, and its derivative.

    It marches by panels, and halves any that is too steep or curved for the long rule.
    """
    c0, c1, c2, c3 = _cubic_at(spline.coefficients, places)
    mass = d_mass = d0 = d1 = d2 = d3 = fill(0.0)
    if has_derivatives:
        d0, d1, d2, d3 = _cubic_at(spline.d_coefficients, places)
    rule, length = as_vector(_LONG_RULE), stop - start
    lowest = c0 + start * (c1 + start * (c2 + start * c3)) - _NEGLIGIBLE
    while any_lane(start < stop):
        length = clip(stop - start, 0.0, length)
        half = 0.5 * length
        t = start + half
        level = c0 + t * (c1 + t * (c2 + t * c3))
        bend = half * (abs(c2 + 3 * t * c3) + 2 * half * abs(c3))
        rise = half * (abs(c1 + t * (2 * c2 + 3 * t * c3)) + _BEND_WEIGHT * bend)
        lowest = maximum(lowest, level - _NEGLIGIBLE)
        is_steep = (rise > _LONG_RISE) & (level + rise > lowest) & (length > 1e-12)
        used = where(is_steep, 0.0, length)
        for node in range(_LONG_SIZE if any_lane(used > 0) else 0):
            t = start + used * rule[node]
            own = used * rule[_LONG_SIZE + node] * exp(c0 + t * (c1 + t * (c2 + t * c3)))
            mass += own
            d_mass += own * (d0 + t * (d1 + t * (d2 + t * d3)))
        start += used
        length = where(is_steep, half, 2 * length)
    return spline.width * mass, spline.width * d_mass


@routine
def _choose_top(spline: Spline) -> Lanes:
    """About the greatest log-density. Each cell's roughness is left in `masses`."""
    own, top, exact, roughest = spline.coefficients, fill(-INF), fill(-INF), fill(0.0)
    for k in range(spline.cells):
        spline.masses[k] = roughness(own[k], own[k + 1], own[k + 2], own[k + 3])
        roughest = maximum(roughest, spline.masses[k])
        top = maximum(top, own[k + 1])
    is_spiky = roughest > _SPIKY_ROUGHNESS
    for k in range(spline.cells if any_lane(is_spiky) else 0):
        c0, c1, c2, c3 = cubic(own[k], own[k + 1], own[k + 2], own[k + 3])
        t = clip(c1 / (sqrt(maximum(c2 * c2 - 3 * c1 * c3, 0.0)) - c2), 0.0, 1.0)
        rise = maximum(c1 + c2 + c3, t * (c1 + t * (c2 + t * c3)))
        exact = maximum(exact, c0 + maximum(rise, 0.0))
    tails = max(spline.tails[_MASS], spline.tails[_KNOT * spline.lower_knots + _MASS])
    return maximum(where(is_spiky, exact, top), tails)


@routine
def _integrate_cells(spline: Spline, depth: float, has_derivatives: bool) -> None:
    """The short rule for every cell, and the long one for those that are rough and high enough."""
    own, d_own, rule = spline.coefficients, spline.d_coefficients, as_vector(_SHORT_RULE)
    rough, count = numbers(spline.rough), 0
    d0 = d1 = d2 = d3 = fill(0.0)
    for k in range(spline.cells):
        highest = maximum(maximum(own[k], own[k + 1]), maximum(own[k + 2], own[k + 3]))
        is_rough = (spline.masses[k] > _SHORT_ROUGHNESS) & (highest > -depth)
        if any_lane(is_rough):
            count += store_chosen(rough + count, k * WIDTH + positions(), is_rough)
        c0, c1, c2, c3 = cubic(own[k], own[k + 1], own[k + 2], own[k + 3])
        if has_derivatives:
            d0, d1, d2, d3 = cubic(d_own[k], d_own[k + 1], d_own[k + 2], d_own[k + 3])
        mass = d_mass = fill(0.0)
        for node in range(_SHORT_SIZE):
            t = rule[node]
            part = rule[_SHORT_SIZE + node] * exp(c0 + t * (c1 + t * (c2 + t * c3)))
            mass += part
            if has_derivatives:
                d_mass += part * (d0 + t * (d1 + t * (d2 + t * d3)))
        spline.masses[k] = spline.width * mass
        spline.d_masses[k] = spline.width * d_mass
    for start in range(0, count, WIDTH):
        places = where(positions() < count - start, spline.rough[start // WIDTH], rough[start])
        mass, d_mass = _integrate(spline, places, fill(0.0), fill(1.0), has_derivatives)
        scatter(spline.masses, places, mass)
        scatter(spline.d_masses, places, d_mass)


@routine
def normalise(spline: Spline, depth: float, has_derivatives: bool) -> None:
    """From the coefficients to the mass beyond each edge of a cell."""
    cells, top = spline.cells, _choose_top(spline)
    spline.top[0] = top
    for k in range(cells + 3):
        spline.coefficients[k] -= top
    _integrate_cells(spline, depth, has_derivatives)
    below = exp(spline.tails[_MASS] - top)
    above = exp(spline.tails[_KNOT * spline.lower_knots + _MASS] - top)
    d_below = d_above = fill(0.0)
    for k in range(cells + 1):
        if k:
            below += spline.masses[k - 1]
            above += spline.masses[cells - k]
            d_below += spline.d_masses[k - 1]
            d_above += spline.d_masses[cells - k]
        spline.beyond[k], spline.beyond[2 * cells + 1 - k] = below, above
        spline.d_beyond[k], spline.d_beyond[2 * cells + 1 - k] = d_below, d_above


@routine
def _in_tail(spline: Spline, rows: Lanes, place: Lanes, column: int) -> tuple[Lanes, Lanes]:
    """Outside the cells: a column of the table less `top`, and its slope in the distance.

    That slope stays constant past the last knot.
    """
    is_upper = place > 0
    distance = clip(spline.width * where(is_upper, place - spline.cells, -place), 0.0, 1e200)
    last = where(is_upper, spline.upper_knots, spline.lower_knots) - 2
    knot = clip(floor(log(1 + distance) * (1 / TAIL_STEP)), 0.0, last)
    left = _KNOT * (knot + where(is_upper, spline.lower_knots, 0.0))
    start, stop = gather(spline.tails, left), gather(spline.tails + _KNOT, left)
    inner = minimum(distance, stop)
    value, slope = hermite(
        spline.tails + column, left, _KNOT, stop - start, (inner - start) / (stop - start)
    )
    return value + slope * (distance - inner) - gather(spline.top, rows), slope


@kernel
def _locate(spline: Spline, u: Lanes) -> tuple[Lanes, Lanes, Lanes, Mask]:
    """u in cells from the start, the nearest cell, the place in it, and whether u is outside."""
    place = (u - spline.start) * (1 / spline.width)
    cell = clip(floor(place), 0.0, spline.cells - 1)
    return place, cell, clip(place - cell, 0.0, 1.0), (place < 0) | (place >= spline.cells)


@routine
def log_height(spline: Spline, rows: Lanes, u: Lanes) -> tuple[Lanes, Lanes]:
    """The log-density less `top`, and its slope."""
    place, cell, t, is_outside = _locate(spline, u)
    c0, c1, c2, c3 = _cubic_at(spline.coefficients, cell * WIDTH + rows)
    level = c0 + t * (c1 + t * (c2 + t * c3))
    slope = (c1 + t * (2 * c2 + 3 * t * c3)) * (1 / spline.width)
    if any_lane(is_outside):
        tail, outward = _in_tail(spline, rows, place, _HEIGHT)
        level = where(is_outside, tail, level)
        slope = where(is_outside, where(place > 0, outward, -outward), slope)
    return level, slope


@routine
def height_change(spline: Spline, rows: Lanes, u: Lanes) -> Lanes:
    """The derivative of the log-density at a fixed u."""
    _, cell, t, is_outside = _locate(spline, u)
    d0, d1, d2, d3 = _cubic_at(spline.d_coefficients, cell * WIDTH + rows)
    return where(is_outside, 0.0, d0 + t * (d1 + t * (d2 + t * d3)))


@kernel
def _edge(spline: Spline, rows: Lanes, edge: Lanes, side: Lanes) -> Lanes:
    """Where `beyond` has the mass below an edge if `side` is 0, and above it if that is 1."""
    return (edge + side * (spline.cells + 1)) * WIDTH + rows


@routine
def mass_beyond(
    spline: Spline, rows: Lanes, u: Lanes, side: Lanes, has_derivatives: bool
) -> tuple[Lanes, Lanes]:
    """The mass below u where `side` is 0, or above u where it is 1; and its derivative."""
    place, cell, t, is_outside = _locate(spline, u)
    start, stop = side * t, maximum(side, t)
    mass, d_mass = _integrate(spline, cell * WIDTH + rows, start, stop, has_derivatives)
    edge = _edge(spline, rows, cell + side, side)
    mass += gather(spline.beyond, edge)
    if has_derivatives:
        d_mass += gather(spline.d_beyond, edge)
    if any_lane(is_outside):
        end = where(place > 0, 1.0, 0.0)
        further = exp(_in_tail(spline, rows, place, _MASS)[0])
        tail = gather(spline.beyond, _edge(spline, rows, end * spline.cells, end))
        mass = where(is_outside, where(end == side, further, mass + (tail - further)), mass)
    return mass, d_mass


@routine
def nearer_side(spline: Spline, rows: Lanes, lower: Lanes, upper: Lanes) -> Lanes:
    """1 where there is less mass above a stretch than below it, and 0 elsewhere."""
    below = gather(spline.beyond, _edge(spline, rows, _locate(spline, lower)[1], fill(0.0)))
    above = gather(spline.beyond, _edge(spline, rows, _locate(spline, upper)[1] + 1, fill(1.0)))
    return where(above < below, 1.0, 0.0)


# The coarse law is flat in each cell and exponential in each tail, with the true mass in each.
# It proposes jumps, and starts the search for a quantile.


@kernel
def _tail_rate(spline: Spline, side: Lanes) -> Lanes:
    """The slope of the log-mass at the start of a tail, which is negative."""
    upper = spline.tails[_KNOT * spline.lower_knots + _MASS + 1]
    return where(side > 0, upper, spline.tails[_MASS + 1])


@routine
def coarse_mass(spline: Spline, rows: Lanes, u: Lanes, side: Lanes) -> tuple[Lanes, Lanes]:
    """The coarse law's mass on one side of u, as in `mass_beyond`, and its height at u."""
    place, cell, t, is_outside = _locate(spline, u)
    own = gather(spline.masses, cell * WIDTH + rows)
    mass = gather(spline.beyond, _edge(spline, rows, cell + side, side)) + own * abs(side - t)
    height = own / spline.width
    if any_lane(is_outside):
        end = where(place > 0, 1.0, 0.0)
        rate = _tail_rate(spline, end)
        tail = gather(spline.beyond, _edge(spline, rows, end * spline.cells, end))
        further = tail * exp(rate * spline.width * maximum(-place, place - spline.cells))
        mass = where(is_outside, where(end == side, further, mass + (tail - further)), mass)
        height = where(is_outside, -rate * further, height)
    return mass, height


@routine
def coarse_quantile(spline: Spline, rows: Lanes, mass: Lanes, side: Lanes) -> Lanes:
    """The inverse of `coarse_mass`."""
    cells, sign = spline.cells, 1 - 2 * side
    first, step = _edge(spline, rows, side * cells, side), sign * WIDTH
    passed, size = fill(0.0), cells - 1
    while size > 0:
        half = (size + 1) >> 1
        further = passed + half
        passed = where(gather(spline.beyond, first + step * further) < mass, further, passed)
        size -= half
    before = gather(spline.beyond, first + step * passed)
    after = gather(spline.beyond, first + step * (passed + 1))
    distance = spline.width * (passed + clip((mass - before) / (after - before), 0.0, 1.0))
    is_before, is_after = mass < before, mass > after
    if any_lane(is_before | is_after):
        end = where(is_before, side, 1 - side)
        tail = gather(spline.beyond, _edge(spline, rows, end * cells, end))
        left = where(is_before, mass, tail - (mass - after)) / tail
        outward = log(clip(left, where(is_before, TINY, 1e-16), 1.0)) / _tail_rate(spline, end)
        distance = where(is_before, -outward, where(is_after, distance + outward, distance))
    return spline.start + side * (cells * spline.width) + sign * distance
