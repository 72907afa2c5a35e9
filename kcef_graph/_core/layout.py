"""A learned node as the kernels see it. `_laws.packing` builds one from a fitted law.

A list that may hold only one part stands for an optional one. A dual of vectors keeps its rows
`stride` numbers apart.
"""

from kcef_graph._common.types import Array
from kcef_graph._core.lanes import WIDTH, padded
from kcef_graph._core.structs import Room, Struct, Variable, Vector

RATIONAL, GAUSSIAN, TABULATED = range(3)
"""The profiles of a kernel."""

PROFILE_START = -36.0
PROFILE_STEP = 1 / 64
"""A tabulated profile has its value and slope at these steps of log(squared distance)."""

TAIL_STEP = 1 / 64
"""A tail's knots are this far apart in log(1 + distance)."""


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
    """Its entries are in strips of whole lanes, each from the first row to the last."""

    height: int
    width: int
    entries: Vector

    @classmethod
    def of(cls, matrix: Array) -> "Matrix":
        height, width = matrix.shape
        strips = padded(matrix).reshape(height, -(-width // WIDTH), WIDTH).swapaxes(0, 1)
        return cls(height=height, width=width, entries=strips)


class Bumps(Struct):
    """A radial kernel between inputs @ metric and each centre.

    The centres are in blocks of whole lanes, with one run of lanes for each coordinate.
    """

    profile: int
    width: float
    squarings: int
    table: Vector
    table_size: int
    metric: Matrix
    count: int
    centres: Vector
    point: Room
    motion: Room
    slopes: Room


class KernelSum(Struct):
    bumps: Bumps
    weights: Vector
    values: Room
    changes: Room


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
    its first child starts. A leaf has three zeros, and then where its values start in `leaves`."""

    axes: Matrix
    trees: int
    roots: Vector
    nodes: Vector
    leaves: Vector
    outputs: int
    stride: int
    points: Room
    room: int
    pending: Room
    reached: Room


class Correction(Struct):
    """As `_laws.forest.Blend`, where `slope` multiplies the old location."""

    forest: Forest
    slope: float
    share: float
    floor: float
    is_robust: bool
    stride: int
    votes: Room
    gaps: Room
    centres: Room


class Poll(Struct):
    forest: Forest
    floor: float


class Inputs(Struct):
    """The warped design columns, and after them what a location or a poll makes of those."""

    warps: list[Warp]
    columns: int
    farthest: float
    box: Vector
    locations: list[Location]
    corrections: list[Correction]
    polls: list[Poll]
    stride: int
    values: Room
    excess: Room
    version: Variable = 0


class Features(Struct):
    """A constant, the inputs cut at ±limit, and then the bumps."""

    inputs: Inputs
    linear: int
    shift: Vector
    gain: Vector
    limit: float
    bumps: Bumps
    size: int
    values: Room


class Gate(Struct):
    """The chances of the atoms and then, as a last level, that of the body."""

    features: Features
    logits: Matrix
    stride: int
    logs: Room
    chances: Room
    version: Variable = 0


class Tail(Struct):
    """The base beyond one end of the cells. A knot is five numbers: its distance from that end,
    the log-density and its slope, and the log of the mass beyond and its slope."""

    knots: int
    table: Vector
    mass: Variable = 0


class Spline(Struct):
    """A log-density in u = stretch(z): a cubic spline on equal cells, and the base's outside.

    Masses are in units of exp(top). `shares` has each cell's mass by its four B-splines.
    """

    stretch: Warp
    start: float
    width: float
    cells: int
    lower_tail: Tail
    upper_tail: Tail
    base: Vector
    stride: int
    coefficients: Room
    shares: Room
    masses: Room
    top: Variable = 0


class Component(Struct):
    """One KCEF, as `_laws.component.Component`. `lower` and `upper` are the warped bounds.

    Its `share` is its weight, unless a draw has picked one component. It has `kept` mass within
    the bounds. A tilt without rows is part of the spline's base, and then no row changes it.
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
    location: Room
    scale: Room
    kept: Room
    mass: Room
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

    If the node `is_whole`, the body is rounded at cuts: see `_laws.learned`. A value that the node
    cannot take gets `leak` times the body's density there. `version` counts the rows of parents
    so far, and a part whose own is lower is out of date.
    """

    parents: list[Parent]
    parent_count: int
    stride: int
    design: Room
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
    dual: Room
    version: Variable = 0
