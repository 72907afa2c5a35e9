"""Small kernels that the others share: warps, interpolation, products and radial bumps."""

import math

from kcef_graph._core import lanes
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.lanes import WIDTH, fill, load, store
from kcef_graph._core.layout import (
    GAUSSIAN,
    PROFILE_START,
    PROFILE_STEP,
    RATIONAL,
    Bumps,
    Matrix,
    Warp,
)
from kcef_graph._core.structs import Vector

INF = math.inf


@kernel
def clip(value: float, lower: float, upper: float) -> float:
    if value < lower:
        return lower
    return upper if value > upper else value


@kernel
def count_below(ordered: Vector, size: int, value: float) -> int:
    """How many of the rising numbers are under `value`."""
    low = 0
    while low < size:
        middle = (low + size) >> 1
        if ordered[middle] < value:
            low = middle + 1
        else:
            size = middle
    return low


@kernel
def hermite(left: Vector, right: Vector, length: float, t: float) -> tuple[float, float]:
    """The cubic with a value and a slope at two knots, and its slope, a share t of the way."""
    rise = right[0] - left[0]
    first = left[1] * length
    last = right[1] * length
    square = 3 * rise - 2 * first - last
    cube = first + last - 2 * rise
    value = left[0] + t * (first + t * (square + t * cube))
    return value, (first + t * (2 * square + 3 * t * cube)) / length


@kernel
def warped(warp: Warp, y: float) -> tuple[float, float, float]:
    """v, dv/dy, and the derivative of log(dv/dy)."""
    slope = 1 / (warp.width * warp.scale)
    if warp.is_straight:
        return (y - warp.centre) * slope - warp.shift / warp.scale, slope, 0.0
    inner = clip(y, warp.lower, warp.upper)
    ratio = (inner - warp.centre) / warp.width
    root = math.sqrt(1 + ratio * ratio)
    slope /= root
    angle = math.copysign(math.log(abs(ratio) + root), ratio)
    bend = -ratio / (root * root * warp.width) if inner == y else 0.0
    return (angle - warp.shift) / warp.scale + (y - inner) * slope, slope, bend


@kernel
def unwarped(warp: Warp, v: float) -> tuple[float, float]:
    """y and dy/dv."""
    angle = v * warp.scale + warp.shift
    if warp.is_straight:
        return warp.centre + warp.width * angle, warp.width * warp.scale
    inner = clip(angle, warp.lower_angle, warp.upper_angle)
    rising = 0.5 * math.exp(inner)
    falling = 0.25 / rising
    ratio = rising - falling + (angle - inner) * (rising + falling)
    return warp.centre + warp.width * ratio, warp.width * warp.scale * (rising + falling)


@routine
def multiply(vector: Vector, matrix: Matrix, product: Vector) -> None:
    """product = vector @ matrix, in whole lanes. Two sums run side by side, to hide latency."""
    height = matrix.height
    for start in range(0, matrix.width, WIDTH):
        strip = matrix.entries + start * height
        even = fill(0.0)
        odd = fill(0.0)
        for row in range(0, height - 1, 2):
            even += vector[row] * load(strip + row * WIDTH)
            odd += vector[row + 1] * load(strip + (row + 1) * WIDTH)
        if height & 1:
            even += vector[height - 1] * load(strip + (height - 1) * WIDTH)
        store(product + start, even + odd)


@kernel
def _tabulated(bumps: Bumps, values: Vector) -> None:
    """Turn squared distances into a user's kernel, and keep its slopes."""
    for j in range(bumps.count):
        square = max(values[j], math.exp(PROFILE_START))
        place = min((math.log(square) - PROFILE_START) / PROFILE_STEP, bumps.table_size - 1.0)
        knot = min(int(place), bumps.table_size - 2)
        left = bumps.table + 2 * knot
        values[j], slope = hermite(left, left + 2, PROFILE_STEP, place - knot)
        bumps.slopes[j] = slope / square


@routine
def evaluate_bumps(bumps: Bumps, inputs: Vector, values: Vector) -> None:
    """The kernel at each centre. Its derivative in the squared distance goes to `bumps.slopes`."""
    point, slopes, centres = bumps.point, bumps.slopes, bumps.centres
    rank, profile = bumps.metric.width, bumps.profile
    width, squarings = bumps.width, bumps.squarings
    steepness = -(1 << squarings) / width
    multiply(inputs, bumps.metric, point)
    for start in range(0, bumps.count, WIDTH):
        block = centres + start * rank
        squares = fill(0.0)
        for k in range(rank):
            gap = point[k] - load(block + k * WIDTH)
            squares += gap * gap
        if profile == RATIONAL:
            ratio = width / (width + squares)
            value = ratio
            for _ in range(squarings):
                value = value * value
            store(values + start, value)
            store(slopes + start, steepness * value * ratio)
        elif profile == GAUSSIAN:
            value = lanes.exp(-0.5 * squares)
            store(values + start, value)
            store(slopes + start, -0.5 * value)
        else:
            store(values + start, squares)
    if profile > GAUSSIAN:
        _tabulated(bumps, values)


@routine
def differentiate_bumps(bumps: Bumps, changes: Vector, result: Vector) -> None:
    """The change of each bump with these changes of the inputs that it was last evaluated at."""
    point, motion, rank = bumps.point, bumps.motion, bumps.metric.width
    count, slopes = bumps.count, bumps.slopes
    multiply(changes, bumps.metric, motion)
    for start in range(0, count, WIDTH):
        store(result + start, fill(0.0))
    for k in range(rank):
        if motion[k] != 0:
            place, rate, coordinates = point[k], 2 * motion[k], bumps.centres + k * WIDTH
            for start in range(0, count, WIDTH):
                gap = place - load(coordinates + start * rank)
                store(result + start, load(result + start) + rate * gap * load(slopes + start))
