"""From a node's parameters to its density, masses and quantiles.

The *body* is the weighted sum of the components, in the response's own units. A node adds atoms to
it, and rounds it if its values are whole. `rows` has the lane of each value's parents.
"""

from kcef_graph._core.arithmetic import INF, TINY, count_below, warped
from kcef_graph._core.compiler import routine
from kcef_graph._core.components import coordinate, drift, mass_between, value_at
from kcef_graph._core.lanes import (
    WIDTH,
    Lanes,
    any_lane,
    clip,
    exp,
    fill,
    floor,
    log,
    maximum,
    minimum,
    where,
)
from kcef_graph._core.layout import Component, Node
from kcef_graph._core.memory import Vector, gather
from kcef_graph._core.parents import prepare_component, prepare_gate
from kcef_graph._core.splines import coarse_mass, coarse_quantile, height_change, log_height

_LARGEST = 1e200
_LAST_WHOLE = 2.0**52
"""From here on, a float has no fraction."""
_MOST_ITERATIONS = 300
_CLOSE = 1e-4
"""From this relative error in a mass, one more Newton step leaves about 1e-8."""
_SLACK = 1e-13
"""A probability this far past an atom's step still gives the atom, as rounding may put it there."""


@routine
def body_density(node: Node, rows: Lanes, y: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The log-density as if y had no bounds, and its derivatives in the parents and in y."""
    top, total, d_total, d_y = fill(-1 / TINY), fill(0.0), fill(0.0), fill(0.0)
    for part in node.components:
        prepare_component(node, part)
        v, outer, outer_bend = warped(part.warp, clip(y, -_LARGEST, _LARGEST))
        z, u, inner, inner_bend = coordinate(part, rows, v)
        level, slope = log_height(part.spline, rows, u)
        kept = gather(part.kept, rows)
        lesser, is_higher = exp(-abs(level - top)), level > top
        fading = where(is_higher, lesser, 1.0)
        density = maximum(part.weight * inner * outer / kept, TINY) * where(is_higher, 1.0, lesser)
        top = maximum(level, top)
        d_v = slope * inner + inner_bend
        total = fading * total + density
        d_y = fading * d_y + density * (d_v * outer + outer_bend)
        if node.has_derivatives:
            change = height_change(part.spline, rows, u) - d_v * drift(part, rows, z)
            change -= gather(part.scale + 1, rows) / gather(part.scale, rows)
            d_total = fading * d_total + density * (change - gather(part.kept + 1, rows) / kept)
    return top + log(total), d_total / total, d_y / total


@routine
def warped_end(node: Node, part: Component, y: Lanes) -> tuple[Lanes, Lanes]:
    """The warp and its slope at an end of a range, which is held within the bounds."""
    v, slope = fill(0.0), fill(0.0)
    is_inside = (y > node.lower) & (y < node.upper)
    if any_lane(is_inside):
        v, slope, _ = warped(part.warp, clip(y, -_LARGEST, _LARGEST))
    bound = where(y > node.lower, part.upper, part.lower)
    return where(is_inside, v, bound), where(is_inside, slope, 0.0)


@routine
def body_mass(
    node: Node, rows: Lanes, lower: Lanes, upper: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The mass between two values by each component's `share`, its derivative in the parents, and
    the density at each end."""
    mass = d_mass = at_lower = at_upper = fill(0.0)
    is_open = maximum(lower, node.lower) < minimum(upper, node.upper)
    for part in node.components:
        if not (part.share and any_lane(is_open)):
            continue
        prepare_component(node, part)
        start, start_slope = warped_end(node, part, lower)
        stop, stop_slope = warped_end(node, part, upper)
        own, d_own, at_start, at_stop = mass_between(
            part, rows, start, stop, node.has_derivatives > 0
        )
        kept = gather(part.kept, rows)
        unit = where(is_open, part.share / kept, 0.0)
        mass += unit * own
        d_mass += unit * (d_own - own * gather(part.kept + 1, rows) / kept)
        at_lower += unit * at_start * start_slope
        at_upper += unit * at_stop * stop_slope
    is_all = (lower <= node.lower) & (upper >= node.upper) & node.has_body
    return where(is_all, 1.0, mass), where(is_all, 0.0, d_mass), at_lower, at_upper


@routine
def solve_quantile(node: Node, lead: Component, rows: Lanes, mass: Lanes, side: Lanes) -> Lanes:
    """The coordinate of `lead` with this mass of the body below it, or above it where `side` is 1.

    It takes Newton's steps on the log of the mass, which is nearly straight in the tails, and
    bisects where they leave the bracket or fail to shrink.
    """
    spline, is_upper = lead.spline, side > 0
    low, high, lost = fill(-INF), fill(INF), fill(0.0)
    if lead.lower > -INF:
        low = coordinate(lead, rows, fill(lead.lower))[1]
    if lead.upper < INF:
        high = coordinate(lead, rows, fill(lead.upper))[1]
    if lead.lower > -INF or lead.upper < INF:
        lost = coarse_mass(spline, rows, where(is_upper, high, low), side)[0]
    u = clip(coarse_quantile(spline, rows, lost + mass * gather(lead.kept, rows), side), low, high)
    reach, last_move, is_active = 2 * spline.width, fill(INF), mass > 0
    for _ in range(_MOST_ITERATIONS):
        y, stretch = value_at(lead, rows, u)
        found, _, at_lower, at_upper = body_mass(
            node, rows, where(is_upper, y, -INF), where(is_upper, INF, y)
        )
        found = maximum(found, TINY)
        miss = (1 - 2 * side) * log(found / maximum(mass, TINY))
        low, high = where(miss < 0, u, low), where(miss < 0, high, u)
        move = clip(-miss * found / ((at_lower + at_upper) * stretch + TINY), -reach, reach)
        is_inside = (low <= u + move) & (u + move <= high)
        is_last = is_inside & (abs(miss) < _CLOSE) & (abs(move) < 0.01 * spline.width)
        is_sound = is_last | (high - low == INF) | (is_inside & (abs(move) < 0.7 * last_move))
        move = where(is_sound, move, 0.5 * (low + high) - u)
        is_active &= (abs(miss) > 1e-14) & (abs(u + move - u) > 0)
        u = where(is_active, u + move, u)
        is_active &= ~is_last
        if not any_lane(is_active):
            break
        last_move = abs(move)
        reach *= 2
    return u


@routine
def moved(value: Lanes, old: Vector, new: Vector, size: int) -> Lanes:
    """The map that takes each old knot to its new one, is straight between, and shifts beyond."""
    if not size:
        return value
    count = count_below(old, size, value)
    before, after = maximum(count - 1, 0.0), minimum(count, size - 1)
    start, image = gather(old, before), gather(new, before)
    slope = (gather(new, after) - image) / (gather(old, after) - start)
    return image + (value - start) * where(before == after, 1.0, slope)


@routine
def cut_after(node: Node, y: Lanes) -> Lanes:
    """The body's value that parts the node's values up to y from the others."""
    if not node.is_whole:
        return y
    return where(
        abs(y) > _LAST_WHOLE, y, moved(floor(y) + 0.5, node.edges, node.cuts, node.cut_count)
    )


@routine
def recorded(node: Node, y: Lanes) -> Lanes:
    """The node's value for the body's. A quantile on a cut belongs to the value below it."""
    if not node.is_whole:
        return clip(y, node.lower, node.upper)
    edge = moved(y, node.cuts, node.edges, node.cut_count) - 0.5 - 1e-6
    return clip(0.0 - floor(-edge), node.lower + 0.5, node.upper - 0.5)


@routine
def _whole_density(node: Node, rows: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """The log-probability of a whole number, by the body's density where its cell is tiny."""
    lower, upper = cut_after(node, y - 1), cut_after(node, y)
    mass, d_mass, at_lower, at_upper = body_mass(node, rows, lower, upper)
    logs, d_logs = log(mass), d_mass / mass
    is_flat = (mass < 1e-14) | ((mass < 1e-7) & (abs(at_upper - at_lower) < 1e-4 * at_upper))
    if any_lane(is_flat):
        height, d_height, _ = body_density(
            node, rows, moved(y, node.edges, node.cuts, node.cut_count)
        )
        width = where(abs(y) < _LAST_WHOLE / 4, maximum(upper - lower, TINY), 1.0)
        logs, d_logs = where(is_flat, height + log(width), logs), where(is_flat, d_height, d_logs)
    return logs, d_logs


@routine
def log_density(node: Node, rows: Lanes, y: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The log-density or an atom's log-probability, and its derivatives in the parents and in y."""
    logs = d_logs = d_y = fill(0.0)
    level = minimum(count_below(node.atoms, node.atom_count, y), max(node.atom_count - 1, 0))
    is_atom = (gather(node.atoms, level) == y) & (node.atom_count > 0)
    in_body = ~is_atom & (abs(y) < INF) & node.has_body
    is_possible = in_body & (node.lower <= y) & (y <= node.upper)
    is_possible &= (floor(y) == y) | (not node.is_whole)
    is_counted = is_possible & node.is_whole
    if any_lane(in_body & ~is_counted):
        logs, d_logs, d_y = body_density(
            node, rows, moved(y, node.edges, node.cuts, node.cut_count)
        )
    if any_lane(is_counted):
        whole, d_whole = _whole_density(node, rows, where(is_counted, y, 0.0))
        logs, d_logs = where(is_counted, whole, logs), where(is_counted, d_whole, d_logs)
    logs, d_logs = where(in_body, logs, 0.0), where(in_body, d_logs, 0.0)
    for gate in node.gates:
        prepare_gate(node, gate)
        places = where(in_body, node.atom_count, level) * WIDTH + rows
        logs += where(in_body | is_atom, gather(gate.logs, places), 0.0)
        d_logs += where(in_body | is_atom, gather(gate.d_logs, places), 0.0)
    if any_lane(~(is_atom | is_possible)):
        logs += where(is_atom | is_possible, 0.0, log(where(abs(y) < INF, node.leak, 0.0)))
    is_smooth = in_body & (logs > -INF) & (not node.is_whole)
    return logs, where(logs > -INF, d_logs, 0.0), where(is_smooth, d_y, 0.0)


@routine
def log_mass(
    node: Node, rows: Lanes, lower: Lanes, upper: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """log P(lower < Y ≤ upper), and its derivatives in the parents and in each end."""
    mass, d_mass, at_lower, at_upper = body_mass(
        node, rows, cut_after(node, lower), cut_after(node, upper)
    )
    smooth = fill(0.0 if node.is_whole else 1.0)
    for gate in node.gates:
        prepare_gate(node, gate)
        if node.has_body:
            chance = gather(gate.chances + node.atom_count, rows)
            smooth *= chance
            mass *= chance
            d_mass = chance * d_mass + mass * gather(gate.d_logs + node.atom_count, rows)
        for level in range(node.atom_count):
            is_inside = (lower < node.atoms[level]) & (node.atoms[level] <= upper)
            chance = where(is_inside, gather(gate.chances + level, rows), 0.0)
            mass += chance
            d_mass += chance * gather(gate.d_logs + level, rows)
    unit = where(mass > TINY, 1 / mass, 0.0)
    return (
        log(minimum(mass, 1.0)),
        unit * d_mass,
        -unit * smooth * at_lower,
        unit * smooth * at_upper,
    )


@routine
def body_quantile(node: Node, rows: Lanes, below: Lanes, above: Lanes) -> Lanes:
    """The body's value with these masses on either side, of which the smaller counts."""
    mass, side = minimum(below, above), where(above < below, 1.0, 0.0)
    y, heaviest = where(side > 0, node.upper, node.lower), 0.0
    for part in node.components:
        heaviest = max(heaviest, part.share)
    for part in node.components:
        if part.share == heaviest and any_lane(mass > 0):
            prepare_component(node, part)
            u = solve_quantile(node, part, rows, where(mass > 0, mass, 0.5), side)
            return where(mass > 0, value_at(part, rows, u)[0], y)
    return y


@routine
def quantile(node: Node, rows: Lanes, below: Lanes, above: Lanes) -> Lanes:
    """The least value at which the cdf reaches `below`, where `above` is 1 - below."""
    atom, is_atom = fill(0.0), below < -INF
    for gate in node.gates:
        prepare_gate(node, gate)
        rest = gather(gate.chances + node.atom_count, rows) if node.has_body else fill(0.0)
        passed, is_sought = fill(0.0), ~is_atom
        for level in range(node.atom_count):
            chance, body = gather(gate.chances + level, rows), fill(0.0)
            if node.has_body and any_lane(is_sought):
                body = body_mass(node, rows, fill(-INF), cut_after(node, fill(node.atoms[level])))[
                    0
                ]
            reached = passed + rest * body
            is_sought &= ~((body > 0) & (below <= reached))
            is_last = level == node.atom_count - 1 and not node.has_body
            is_here = is_sought & ((below <= (reached + chance) * (1 + _SLACK)) | is_last)
            atom = where(is_here, node.atoms[level], atom)
            is_atom |= is_here
            is_sought &= ~is_here
            passed += where(is_sought, chance, 0.0)
            above -= where(is_sought, 0.0, chance)
        below, above = where(is_atom, 0.0, (below - passed) / rest), above / rest
    return where(is_atom, atom, recorded(node, body_quantile(node, rows, below, above)))
