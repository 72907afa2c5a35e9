"""One prepared component: from warped values to its own coordinate and back, and its masses."""

from kcef_graph._core.arithmetic import INF, unwarped, warped
from kcef_graph._core.compiler import routine
from kcef_graph._core.lanes import Lanes, any_lane, clip, exp, fill, where
from kcef_graph._core.layout import Component
from kcef_graph._core.memory import gather
from kcef_graph._core.splines import log_height, mass_beyond, nearer_side

_FARTHEST = 1e150
_LEAST_SHARE = 1e-11


@routine
def coordinate(part: Component, rows: Lanes, v: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """At a warped value: z, u = stretch(z), du/dv and the derivative of log(du/dv)."""
    gain = 1 / gather(part.scale, rows)
    z = clip((v - gather(part.location, rows)) * gain, -_FARTHEST, _FARTHEST)
    u, slope, bend = warped(part.spline.stretch, z)
    return z, u, slope * gain, bend * gain


@routine
def value_at(part: Component, rows: Lanes, u: Lanes) -> tuple[Lanes, Lanes]:
    """The response at a coordinate, and dy/du."""
    scale = gather(part.scale, rows)
    z, inner = unwarped(part.spline.stretch, u)
    y, outer = unwarped(part.warp, gather(part.location, rows) + scale * z)
    return y, inner * outer * scale


@routine
def drift(part: Component, rows: Lanes, z: Lanes) -> Lanes:
    """The derivative of the warped value at a fixed z."""
    return gather(part.location + 1, rows) + z * gather(part.scale + 1, rows)


@routine
def _beyond(
    part: Component, rows: Lanes, v: Lanes, side: Lanes, has_derivatives: bool
) -> tuple[Lanes, Lanes, Lanes]:
    """The mass on one side of a warped value, its derivative, and the density in v there."""
    z, u, slope, _ = coordinate(part, rows, v)
    mass, d_mass = mass_beyond(part.spline, rows, u, side, has_derivatives)
    height = exp(log_height(part.spline, rows, u)[0]) * slope
    if has_derivatives:
        d_mass += (2 * side - 1) * height * drift(part, rows, z)
    return mass, d_mass, height


@routine
def mass_between(
    part: Component, rows: Lanes, lower: Lanes, upper: Lanes, has_derivatives: bool
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The unnormalised mass between warped values, its derivative, and the density at each."""
    side = where(lower == -INF, 0.0, 1.0)
    is_closed = (lower > -INF) & (upper < INF)
    if any_lane(is_closed):
        ends = coordinate(part, rows, lower)[1], coordinate(part, rows, upper)[1]
        side = where(is_closed, nearer_side(part.spline, rows, ends[0], ends[1]), side)
    is_upper = side > 0
    mass, d_mass, inner = _beyond(part, rows, where(is_upper, lower, upper), side, has_derivatives)
    outer = fill(0.0)
    if any_lane(is_closed):
        rest, d_rest, outer = _beyond(
            part, rows, where(is_upper, upper, lower), side, has_derivatives
        )
        # A narrow stretch, or one deep between two modes, has no digits left in a difference.
        is_lost = is_closed & (mass - rest < _LEAST_SHARE * rest)
        mass = where(is_lost, 0.5 * (inner + outer) * (upper - lower), mass - rest)
        d_mass = where(is_lost, 0.0, d_mass - d_rest)
    return mass, d_mass, where(is_upper, inner, outer), where(is_upper, outer, inner)
