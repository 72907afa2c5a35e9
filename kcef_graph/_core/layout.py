"""A learned node as the kernels see it. `_laws.packing` builds one from a fitted law.

A list that may hold only one part stands for an optional one. A room whose name starts with `d_`
holds the derivatives of its namesake, each lane in its own direction.
"""

from kcef_graph._common.types import Array
from kcef_graph._core.lanes import WIDTH
from kcef_graph._core.memory import Room, Vector
from kcef_graph._core.structs import Struct, Variable, padded

RATIONAL, GAUSSIAN, TABULATED = range(3)
"""The profiles of a kernel."""

PROFILE_START = -36.0
PROFILE_STEP = 1 / 64
"""A tabulated profile has its value and slope at these steps of log(squared distance)."""

TAIL_STEP = 1 / 64
"""A tail's knots are this far apart in log(1 + distance)."""

MOST_LOG_MOVE = 8.0
"""Layers move a location by an output times at most the exponential of this."""

BRANCHES = 8 * WIDTH
"""So many branches of a forest descend at a time."""


class Warp(Struct):
    """As `_numerics.warps.Warp`. The angles are the asinh of its two ends."""

    centre: float
    width: float
    lower: float
    upper: float
    shift: float
    scale: float
    lower_angle: float
    upper_angle: float
    is_straight: bool


class Matrix(Struct):
    """Its entries are in strips of `WIDTH` columns, each from the first row to the last."""

    height: int
    width: int
    entries: Vector

    @classmethod
    def of(cls, matrix: Array) -> "Matrix":
        height, width = matrix.shape
        strips = padded(matrix).reshape(height, -(-width // WIDTH), WIDTH).swapaxes(0, 1)
        return cls(height=height, width=width, entries=strips)


class Bumps(Struct):
    """A radial kernel between p = inputs @ metric and each centre c.

    A column of `centres` is (-2c, |c|²), so that |p|² plus its product with (p, 1) is |p - c|².
    """

    profile: int
    width: float
    squarings: int
    table: Vector
    table_size: int
    metric: Matrix
    centres: Matrix
    point: Room
    d_point: Room


class KernelSum(Struct):
    bumps: Bumps
    weights: Vector
    values: Room = WIDTH
    d_values: Room = WIDTH


class Location(Struct):
    """A line plus the sums. The last sum, of this `amplitude`, also measures coverage."""

    intercept: float
    slope: Vector
    sums: list[KernelSum]
    amplitude: float
    noise: float
    least_count: float


class Forest(Struct):
    """Each node is four numbers: its column, its cut, 1 over the half-width of its ramp, and where
    its first child starts. A leaf has three zeros, and then where its values start in `leaves`.

    `pending` has four runs of `room` numbers, for the branches that wait: see `forests`.
    """

    axes: Matrix
    trees: int
    roots: Vector
    nodes: Vector
    leaves: Vector
    outputs: int
    points: Room
    d_points: Room
    room: int
    pending: Room
    batch: Room = 4 * BRANCHES // WIDTH
    reached: Room = 4 * BRANCHES // WIDTH


class Correction(Struct):
    """As `_laws.forest.Blend`, where `slope` multiplies the old location."""

    forest: Forest
    slope: float
    share: float
    floor: float
    is_robust: bool
    votes: Room
    d_votes: Room


class Poll(Struct):
    forest: Forest
    takes_logs: bool
    floor: float


class Layer(Struct):
    matrix: Matrix


class Layers(Struct):
    """`values` are 1, the inputs cut at the box, and the units. `sums` are one layer's a and b."""

    box: Vector
    hidden: list[Layer]
    output: Matrix
    values: Room
    d_values: Room
    sums: Room
    d_sums: Room


class Inputs(Struct):
    """The warped design columns, and after them what a location, a poll or layers make of those.

    `excess` is their squared distance from the box, and its derivative.
    """

    warps: list[Warp]
    columns: int
    farthest: float
    box: Vector
    locations: list[Location]
    corrections: list[Correction]
    polls: list[Poll]
    layers: list[Layers]
    size: int
    values: Room
    d_values: Room
    excess: Room = 2
    version: Variable = 0


class Features(Struct):
    """A constant, the inputs cut at ±limit, and then the bumps."""

    inputs: Inputs
    shift: Vector
    gain: Vector
    limit: float
    bumps: Bumps
    size: int
    values: Room
    d_values: Room


class Gate(Struct):
    """The chances of the atoms and then, as a last level, that of the body."""

    features: Features
    logits: Matrix
    logs: Room
    d_logs: Room
    chances: Room
    version: Variable = 0


class Spline(Struct):
    """A log-density in u = stretch(z): a cubic spline on equal cells, and the base's outside.

    Attributes:
        tails: The base's knots before the cells, and then those after them. A knot is its distance
            from that end, the log-density and its slope, and the log-mass beyond and its slope.
        coefficients: They are less `top`, so masses are in units of exp(top).
        beyond: The mass below each edge of a cell, and then that above each.
        rough: A list of the cells that need a finer rule.
    """

    stretch: Warp
    start: float
    width: float
    cells: int
    tails: Vector
    lower_knots: int
    upper_knots: int
    base: Vector
    coefficients: Room
    d_coefficients: Room
    masses: Room
    d_masses: Room
    beyond: Room
    d_beyond: Room
    rough: Room
    top: Room = 1


class Component(Struct):
    """One KCEF, as `_laws.component.Component`. `lower` and `upper` are the warped bounds.

    Its `share` is its weight, unless a draw has picked one component. It has `kept` mass within
    the bounds. That, the location and the scale are each followed by their derivative. A tilt
    without rows is part of the spline's base, and then no row changes it.
    """

    weight: float
    features: Features
    warp: Warp
    lower: float
    upper: float
    is_centred: bool
    widening: float
    log_scale: Vector
    least_log_scale: float
    most_log_scale: float
    reach: float
    tilt: Matrix
    spline: Spline
    location: Room = 2
    scale: Room = 2
    kept: Room = 2
    share: Variable = 0
    version: Variable = 0


class Parent(Struct):
    """A number, labels, or levels whose codes lie at `places` and stand for a `trend`."""

    levels: int
    is_spaced: bool
    places: Vector
    trend: Vector


class Node(Struct):
    """Atoms chosen by a gate, a body of components between two bounds, or both.

    Attributes:
        is_whole: Whether the body is rounded at cuts: see `_laws.learned`.
        leak: A value that the node cannot take gets this times the body's density there.
        codes: The parents of the rows at hand, and then the position of each lane's direction.
        queue: For the values that wait: their positions, and the lanes of their rows.
        depth: Cells this many nats under the top are integrated only roughly.
        version: It counts the blocks of rows so far. A part whose own is lower is out of date.
    """

    parents: list[Parent]
    parent_count: int
    gates: list[Gate]
    atoms: Vector
    atom_count: int
    components: list[Component]
    has_body: bool
    lower: float
    upper: float
    is_whole: bool
    edges: Vector
    cuts: Vector
    cut_count: int
    leak: float
    codes: Room
    design: Room
    d_design: Room
    queue: Room = 2
    has_derivatives: Variable = 0
    depth: Variable = 0
    version: Variable = 0
