"""From a node's parameters to its density, masses and quantiles.

The *body* is the weighted sum of the components, in the response's own units. A node adds atoms to
it, and rounds it if its values are whole.
"""

import math

from kcef_graph._core.arithmetic import INF, clip, count_below, unwarped, warped
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.layout import Component, Node
from kcef_graph._core.parents import component_mass, coordinate, prepare_component, prepare_gate
from kcef_graph._core.splines import coarse_mass, coarse_quantile, height_change, log_height
from kcef_graph._core.structs import Vector

_LARGEST = 1e200
_MOST_ITERATIONS = 300
_CLOSE = 1e-4
"""From this relative error in a mass, one more Newton step leaves about 1e-8."""
_SLACK = 1e-13
"""A probability this far past an atom's step still gives the atom, as rounding may put it there."""


@routine
def body_density(node: Node, y: float, duals: int, result: Vector) -> float:
    """The dual log-density, as if there were no bounds to y. It returns the derivative in y."""
    top = -INF
    d_y = 0.0
    for t in range(duals):
        result[t] = 0.0
    for part in node.components:
        prepare_component(node, part, duals)
        v, outer, outer_bend = warped(part.warp, clip(y, -_LARGEST, _LARGEST))
        z, u, inner, inner_bend = coordinate(part, clip(v, -_LARGEST, _LARGEST))
        level, slope = log_height(part.spline, u)
        scale, kept = part.scale[0], part.kept[0]
        density = max(part.weight * inner * outer / (scale * kept), 1e-300)
        if level > top:
            fading = math.exp(top - level)
            top = level
            d_y *= fading
            for t in range(duals):
                result[t] *= fading
        else:
            density *= math.exp(level - top)
        d_v = (slope * inner + inner_bend) / scale
        result[0] += density
        d_y += density * (d_v * outer + outer_bend)
        for t in range(1, duals):
            moved = d_v * (part.location[t] + z * part.scale[t]) + part.scale[t] / scale
            result[t] += density * (height_change(part.spline, u, t) - moved - part.kept[t] / kept)
    density = result[0]
    result[0] = top + math.log(density)
    for t in range(1, duals):
        result[t] /= density
    return d_y / density


@routine
def body_mass(
    node: Node, lower: float, upper: float, duals: int, mass: Vector
) -> tuple[float, float]:
    """The dual mass between two values, by each component's `share`, and its derivative in each."""
    d_lower = d_upper = 0.0
    for t in range(duals):
        mass[t] = 0.0
    if not max(lower, node.lower) < min(upper, node.upper):
        return d_lower, d_upper
    for part in node.components:
        if not part.share:
            continue
        prepare_component(node, part, duals)
        start, stop = part.lower, part.upper
        start_slope = stop_slope = 0.0
        if lower > node.lower:
            start, start_slope, _ = warped(part.warp, min(lower, _LARGEST))
        if upper < node.upper:
            stop, stop_slope, _ = warped(part.warp, max(upper, -_LARGEST))
        at_start, at_stop = component_mass(part, start, stop, duals, part.mass)
        unit = part.share / part.kept[0]
        mass[0] += unit * part.mass[0]
        d_lower += unit * at_start * start_slope
        d_upper += unit * at_stop * stop_slope
        for t in range(1, duals):
            mass[t] += unit * (part.mass[t] - part.mass[0] * part.kept[t] / part.kept[0])
    return d_lower, d_upper


@kernel
def value_at(node: Node, part: Component, u: float) -> tuple[float, float]:
    """The body's value at a component's coordinate, and dy/du."""
    z, inner = unwarped(part.spline.stretch, u)
    y, outer = unwarped(part.warp, part.location[0] + part.scale[0] * z)
    return clip(y, node.lower, node.upper), inner * outer * part.scale[0]


@routine
def solve_quantile(node: Node, lead: Component, mass: float, from_above: bool) -> float:
    """The coordinate of `lead` at which the body has this mass below it, or above it.

    It takes Newton's steps on the log of the mass, which is nearly straight in the tails, and
    bisects where they leave the bracket or fail to shrink.
    """
    low, high = coordinate(lead, lead.lower)[1], coordinate(lead, lead.upper)[1]
    lost = coarse_mass(lead.spline, high)[1] if from_above else coarse_mass(lead.spline, low)[0]
    u = clip(coarse_quantile(lead.spline, lost + mass * lead.kept[0], from_above), low, high)
    reach = 2 * lead.spline.width
    last_move = INF
    for _ in range(_MOST_ITERATIONS):
        y, stretch = value_at(node, lead, u)
        d_lower, d_upper = body_mass(
            node, y if from_above else -INF, INF if from_above else y, 1, node.dual
        )
        found = max(node.dual[0], 1e-300)
        miss = math.log(mass / found) if from_above else math.log(found / mass)
        if miss < 0:
            low = u
        else:
            high = u
        move = clip(-miss * found / ((d_upper - d_lower) * stretch + 1e-300), -reach, reach)
        is_inside = low <= u + move <= high
        if abs(miss) < _CLOSE and is_inside and abs(move) < 0.01 * lead.spline.width:
            return u + move
        if high - low < INF and not (is_inside and abs(move) < 0.7 * last_move):
            move = (low + high) / 2 - u
        if abs(miss) < 1e-14 or not abs(u + move - u) > 0:
            break
        u += move
        last_move = abs(move)
        reach *= 2
    return u


@routine
def moved(value: float, old: Vector, new: Vector, size: int) -> float:
    """The map that takes each old knot to its new one, is straight between, and shifts beyond."""
    if not size:
        return value
    k = count_below(old, size, value)
    if k == 0 or k == size:
        k = max(k - 1, 0)
        return new[k] + (value - old[k])
    return new[k - 1] + (value - old[k - 1]) / (old[k] - old[k - 1]) * (new[k] - new[k - 1])


@kernel
def cut_after(node: Node, y: float) -> float:
    """The body's value that parts the node's values up to y from the others."""
    if not node.is_whole or abs(y) > 2.0**52:
        return y
    return moved(math.floor(y) + 0.5, node.edges, node.cuts, node.cut_count)


@kernel
def recorded(node: Node, y: float) -> float:
    """The node's value for the body's. A quantile on a cut belongs to the value below it."""
    if not node.is_whole:
        return y
    edge = moved(y, node.cuts, node.edges, node.cut_count) - 0.5 - 1e-6
    whole = float(math.ceil(edge)) if abs(edge) < 2.0**52 else edge
    return clip(whole, node.lower + 0.5, node.upper - 0.5)


@kernel
def _whole_density(node: Node, y: float, duals: int, result: Vector) -> None:
    """The dual log-probability of a whole number, by the body's density if its cell is tiny."""
    lower, upper = cut_after(node, y - 1), cut_after(node, y)
    d_lower, d_upper = body_mass(node, lower, upper, duals, result)
    mass = result[0]
    if mass < 1e-14 or (mass < 1e-7 and abs(d_upper + d_lower) < 1e-4 * d_upper):
        body_density(node, moved(y, node.edges, node.cuts, node.cut_count), duals, result)
        result[0] += math.log(max(upper - lower, 1e-300)) if abs(y) < 2.0**50 else 0.0
        return
    result[0] = math.log(mass)
    for t in range(1, duals):
        result[t] /= mass


@routine
def log_density(node: Node, y: float, duals: int, result: Vector) -> None:
    """The dual log-density, or log-probability of an atom, and after it the derivative in y."""
    level = count_below(node.atoms, node.atom_count, y)
    is_atom = level < node.atom_count and node.atoms[level] == y
    is_possible = node.has_body and node.lower <= y <= node.upper
    is_possible = is_possible and not (node.is_whole and y % 1)
    for t in range(duals + 1):
        result[t] = 0.0
    if not (is_atom or is_possible or node.leak) or abs(y) == INF:
        result[0] = -INF
        return
    if node.has_body and not is_atom:
        if node.is_whole and is_possible:
            _whole_density(node, y, duals, result)
        else:
            latent = moved(y, node.edges, node.cuts, node.cut_count)
            d_y = body_density(node, latent, duals, result)
            result[duals] = 0.0 if node.is_whole else d_y
    if not (is_atom or is_possible):
        result[0] += math.log(node.leak)
    for gate in node.gates:
        if is_atom or node.has_body:
            prepare_gate(node, gate, duals)
            for t in range(duals):
                result[t] += gate.logs[t * gate.stride + (level if is_atom else node.atom_count)]


@routine
def log_mass(node: Node, lower: float, upper: float, duals: int, result: Vector) -> None:
    """The dual log of P(lower < Y ≤ upper), and after it the derivatives in both ends."""
    d_lower, d_upper = body_mass(
        node, cut_after(node, lower), cut_after(node, upper), duals, result
    )
    rest = 0.0 if node.is_whole else 1.0
    for gate in node.gates:
        prepare_gate(node, gate, duals)
        if node.has_body:
            chance = gate.chances[node.atom_count]
            rest *= chance
            result[0] *= chance
            for t in range(1, duals):
                change = gate.logs[t * gate.stride + node.atom_count]
                result[t] = chance * result[t] + result[0] * change
        for level in range(node.atom_count):
            if lower < node.atoms[level] <= upper:
                for t in range(duals):
                    change = gate.logs[t * gate.stride + level] if t else 1.0
                    result[t] += gate.chances[level] * change
    mass = result[0]
    result[duals] = rest * d_lower
    result[duals + 1] = rest * d_upper
    for t in range(1, duals + 2):
        result[t] = result[t] / mass if mass > 0 else 0.0
    result[0] = math.log(min(mass, 1.0)) if mass > 0 else -INF


@routine
def body_quantile(node: Node, below: float, above: float) -> float:
    """The body's value with these masses on either side, of which the smaller counts."""
    if not min(below, above) > 0:
        return node.lower if below <= above else node.upper
    heaviest = 0.0
    for part in node.components:
        heaviest = max(heaviest, part.share)
    for part in node.components:
        if part.share == heaviest:
            prepare_component(node, part, 1)
            u = solve_quantile(node, part, min(below, above), above < below)
            return value_at(node, part, u)[0]
    return math.nan


@routine
def quantile(node: Node, below: float, above: float) -> float:
    """The least value at which the cdf reaches `below`, where `above` is 1 - below."""
    for gate in node.gates:
        prepare_gate(node, gate, 1)
        rest = gate.chances[node.atom_count] if node.has_body else 0.0
        passed = 0.0
        level = 0
        while level < node.atom_count:
            body_mass(node, -INF, cut_after(node, node.atoms[level]), 1, node.dual)
            reached = passed + rest * node.dual[0]
            if node.dual[0] > 0 and below <= reached:
                break
            is_last = level == node.atom_count - 1 and not node.has_body
            if is_last or below <= (reached + gate.chances[level]) * (1 + _SLACK):
                return float(node.atoms[level])
            passed += gate.chances[level]
            level += 1
        for later in range(level, node.atom_count):
            above -= gate.chances[later]
        below = (below - passed) / rest
        above /= rest
    return recorded(node, body_quantile(node, below, above))
