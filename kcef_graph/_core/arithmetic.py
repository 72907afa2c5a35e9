"""Small kernels that the others share: warps, interpolation, products and radial bumps."""

import math

from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.lanes import (
    WIDTH,
    Lanes,
    clip,
    copysign,
    exp,
    fill,
    floor,
    log,
    maximum,
    minimum,
    sqrt,
    where,
)
from kcef_graph._core.layout import (
    GAUSSIAN,
    PROFILE_START,
    PROFILE_STEP,
    RATIONAL,
    Bumps,
    Matrix,
    Warp,
)
from kcef_graph._core.memory import Room, Vector, gather, strip_product

INF = math.inf
TINY = 1e-300
_LEAST_SQUARE = math.exp(PROFILE_START)


@routine
def count_below(ordered: Vector, size: int, values: Lanes) -> Lanes:
    """How many of the rising numbers are under each value, by bisection."""
    count = fill(0.0)
    while size > 0:
        half = (size + 1) >> 1
        count = where(gather(ordered + (half - 1), count) < values, count + half, count)
        size -= half
    return count


@routine
def hermite(
    table: Vector, left: Lanes, stride: int, length: Lanes, t: Lanes
) -> tuple[Lanes, Lanes]:
    """The cubic between two knots of a table, and its slope, a share t of the way.

    A knot is a value and a slope. The first starts at `left`, and the next `stride` further on.
    """
    start = gather(table, left)
    rise = gather(table + stride, left) - start
    first = gather(table + 1, left) * length
    last = gather(table + (stride + 1), left) * length
    square = 3 * rise - 2 * first - last
    cube = first + last - 2 * rise
    value = start + t * (first + t * (square + t * cube))
    return value, (first + t * (2 * square + 3 * t * cube)) / length


@routine
def warped(warp: Warp, y: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """v, dv/dy, and the derivative of log(dv/dy)."""
    gain = 1 / (warp.width * warp.scale)
    if warp.is_straight:
        return (y - warp.centre) * gain - warp.shift / warp.scale, fill(gain), fill(0.0)
    inner = clip(y, warp.lower, warp.upper)
    ratio = (inner - warp.centre) * (1 / warp.width)
    root = sqrt(1 + ratio * ratio)
    flatness = 1 / root
    angle = copysign(log(abs(ratio) + root), ratio)
    v = (angle - warp.shift) * (1 / warp.scale) + (y - inner) * (gain * flatness)
    bend = where(inner == y, ratio * flatness * flatness * (-1 / warp.width), 0.0)
    return v, gain * flatness, bend


@routine
def unwarped(warp: Warp, v: Lanes) -> tuple[Lanes, Lanes]:
    """y and dy/dv."""
    angle = v * warp.scale + warp.shift
    if warp.is_straight:
        return warp.centre + warp.width * angle, fill(warp.width * warp.scale)
    inner = clip(angle, warp.lower_angle, warp.upper_angle)
    rising = 0.5 * exp(inner)
    falling = 0.25 / rising
    ratio = rising - falling + (angle - inner) * (rising + falling)
    return warp.centre + warp.width * ratio, warp.width * warp.scale * (rising + falling)


@routine
def dot(inputs: Room, weights: Vector, size: int) -> Lanes:
    total = fill(0.0)
    for k in range(size):
        total += inputs[k] * weights[k]
    return total


@routine
def multiply(inputs: Room, matrix: Matrix, product: Room) -> None:
    """product = inputs @ matrix, with zeros up to a multiple of `WIDTH`."""
    for start in range(0, matrix.width, WIDTH):
        strip_product(
            inputs, matrix.height, matrix.entries + start * matrix.height, product + start
        )


@routine
def place_point(bumps: Bumps, inputs: Room, d_inputs: Room, has_derivatives: bool) -> None:
    """Work out (p, 1, |p|²) for `evaluate_bumps`."""
    point, d_point, rank = bumps.point, bumps.d_point, bumps.metric.width
    multiply(inputs, bumps.metric, point)
    square = d_square = fill(0.0)
    for k in range(rank):
        square += point[k] * point[k]
    point[rank] = fill(1.0)
    point[rank + 1] = square
    if has_derivatives:
        multiply(d_inputs, bumps.metric, d_point)
        for k in range(rank):
            d_square += 2 * point[k] * d_point[k]
        d_point[rank + 1] = d_square


@routine
def _rare_profile(bumps: Bumps, square: Lanes) -> tuple[Lanes, Lanes]:
    """A Gaussian or a user's kernel, and its derivative in the squared distance."""
    if bumps.profile == GAUSSIAN:
        value = exp(-0.5 * square)
        return value, -0.5 * value
    square = maximum(square, _LEAST_SQUARE)
    place = clip((log(square) - PROFILE_START) / PROFILE_STEP, 0.0, bumps.table_size - 1)
    knot = minimum(floor(place), bumps.table_size - 2)
    value, slope = hermite(bumps.table, 2 * knot, 2, fill(PROFILE_STEP), place - knot)
    return value, slope / square


@kernel
def evaluate_bumps(
    bumps: Bumps, start: int, has_derivatives: bool, values: Room, d_values: Room
) -> None:
    """The kernel at the `WIDTH` centres from `start`."""
    rank, width, squarings = bumps.metric.width, bumps.width, bumps.squarings
    strip = bumps.centres.entries + start * (rank + 1)
    strip_product(bumps.point, rank + 1, strip, values)
    if has_derivatives:
        strip_product(bumps.d_point, rank, strip, d_values)
    own, d_own = bumps.point[rank + 1], bumps.d_point[rank + 1]
    if bumps.profile != RATIONAL:
        for k in range(WIDTH):
            values[k], slope = _rare_profile(bumps, maximum(values[k] + own, 0.0))
            d_values[k] = slope * (d_values[k] + d_own)
        return
    steepness = -(1 << squarings) / width
    for k in range(WIDTH):
        value = ratio = width / maximum(values[k] + (own + width), width)
        for _ in range(squarings):
            value = value * value
        values[k] = value
        if has_derivatives:
            d_values[k] = steepness * value * ratio * (d_values[k] + d_own)
