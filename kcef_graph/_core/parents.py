"""From a block of rows of parents to a node's parameters, with their derivatives.

`set_parents` only notes the rows. Each part is worked out when first asked for, so a draw pays for
one component, and a value at an atom for none.
"""

from kcef_graph._core import forests
from kcef_graph._core.arithmetic import (
    INF,
    TINY,
    count_below,
    dot,
    evaluate_bumps,
    multiply,
    place_point,
    warped,
)
from kcef_graph._core.compiler import routine
from kcef_graph._core.components import mass_between
from kcef_graph._core.lanes import (
    WIDTH,
    Lanes,
    clip,
    copysign,
    exp,
    fill,
    log,
    maximum,
    positions,
    sqrt,
    where,
)
from kcef_graph._core.layers import append_outputs, move_location
from kcef_graph._core.layout import (
    Component,
    Features,
    Gate,
    Inputs,
    KernelSum,
    Location,
    Node,
    Parent,
)
from kcef_graph._core.memory import Room, gather
from kcef_graph._core.splines import normalise


@routine
def _between_levels(
    parent: Parent, code: Lanes, change: Lanes, design: Room, d_design: Room
) -> None:
    """Numeric levels enter as a trend, and as indicators that share the 1 between two of them."""
    gap = count_below(parent.places + 1, parent.levels - 2, code)
    start = gather(parent.places, gap)
    length = gather(parent.places + 1, gap) - start
    share = (code - start) / length
    rise = gather(parent.trend + 1, gap) - gather(parent.trend, gap)
    design[0] = gather(parent.trend, gap) + share * rise
    d_design[0] = change * rise / length
    inner = clip(share, 0.0, 1.0)
    d_inner = where(inner == share, change / length, 0.0)
    for level in range(parent.levels):
        is_before, is_after = gap == level, gap == level - 1
        design[1 + level] = where(is_before, 1 - inner, where(is_after, inner, 0.0))
        d_design[1 + level] = where(is_before, -d_inner, where(is_after, d_inner, 0.0))


@routine
def set_parents(node: Node) -> None:
    """From `codes` to the design: a number as it is, and one indicator for each level."""
    node.version += 1
    design, d_design = node.design, node.d_design
    for k, parent in enumerate(node.parents):
        code, change = node.codes[k], where(node.codes[node.parent_count] == k, 1.0, 0.0)
        if parent.is_spaced:
            _between_levels(parent, code, change, design, d_design)
        elif parent.levels:
            for level in range(parent.levels):
                design[level] = where(code == level, 1.0, 0.0)
                d_design[level] = fill(0.0)
        else:
            design[0], d_design[0] = code, change
        size = parent.levels + (parent.is_spaced or not parent.levels)
        design, d_design = design + size, d_design + size


@routine
def _add_sum(own: KernelSum, inputs: Inputs, has_derivatives: bool) -> None:
    """Add a kernel sum to the location. The next two columns get its highest bump, and the sum of
    the squares of all."""
    bumps, values, d_values = own.bumps, own.values, own.d_values
    place_point(bumps, inputs.values, inputs.d_values, has_derivatives)
    total = squares = highest = d_total = d_squares = d_highest = fill(0.0)
    for start in range(0, bumps.centres.width, WIDTH):
        evaluate_bumps(bumps, start, has_derivatives, values, d_values)
        for k in range(WIDTH):
            value = values[k]
            if has_derivatives:
                d_total += d_values[k] * own.weights[start + k]
                d_squares += d_values[k] * value
                d_highest = where(value > highest, d_values[k], d_highest)
            total += value * own.weights[start + k]
            squares += value * value
            highest = maximum(value, highest)
    located, d_located = inputs.values + inputs.columns, inputs.d_values + inputs.columns
    located[0] += total
    d_located[0] += d_total
    located[1], d_located[1] = highest, d_highest
    located[2], d_located[2] = squares, 2 * d_squares


@routine
def _locate(location: Location, inputs: Inputs, has_derivatives: bool) -> None:
    """Append the three columns of `_laws.regression.Location`."""
    located, d_located = inputs.values + inputs.columns, inputs.d_values + inputs.columns
    located[0] = location.intercept + dot(inputs.values, location.slope, inputs.columns)
    d_located[0] = dot(inputs.d_values, location.slope, inputs.columns)
    located[1] = located[2] = d_located[1] = d_located[2] = fill(0.0)
    is_curved = False
    for own in location.sums:
        _add_sum(own, inputs, has_derivatives)
        is_curved = True
    if is_curved:
        highest, count = located[1], located[2] + location.least_count
        variance = location.noise + location.amplitude * maximum(1 - highest * highest, 0.0)
        located[1] = 0.5 * log(variance)
        located[2] = log(count)
        d_located[1] *= -location.amplitude * highest / variance
        d_located[2] /= count


@routine
def _prepare_inputs(node: Node, inputs: Inputs) -> None:
    """Warp the design, measure its distance from the training rows' box, and extend it."""
    has_derivatives, excess, d_excess = node.has_derivatives > 0, fill(0.0), fill(0.0)
    for k, warp in enumerate(inputs.warps):
        free, slope, _ = warped(warp, node.design[k])
        value = inputs.values[k] = clip(free, -inputs.farthest, inputs.farthest)
        change = inputs.d_values[k] = where(value == free, slope * node.d_design[k], 0.0)
        beyond = value - clip(value, inputs.box[k], inputs.box[inputs.columns + k])
        excess += beyond * beyond
        d_excess += 2 * beyond * change
    inputs.excess[0], inputs.excess[1] = excess, d_excess
    for location in inputs.locations:
        _locate(location, inputs, has_derivatives)
    for correction in inputs.corrections:
        forests.correct(correction, inputs, has_derivatives)
    for poll in inputs.polls:
        forests.poll(poll, inputs, has_derivatives)
    for layers in inputs.layers:
        append_outputs(layers, inputs, has_derivatives)
        for _ in inputs.locations:
            move_location(inputs.values + inputs.columns, inputs.d_values + inputs.columns)


@routine
def _fill_features(node: Node, features: Features) -> None:
    inputs, values, d_values = features.inputs, features.values, features.d_values
    if inputs.version < node.version:
        inputs.version = node.version
        _prepare_inputs(node, inputs)
    values[0], d_values[0] = fill(1.0), fill(0.0)
    for k in range(inputs.size):
        line = (inputs.values[k] - features.shift[k]) * features.gain[k]
        values[1 + k] = clip(line, -features.limit, features.limit)
        d_values[1 + k] = where(line == values[1 + k], inputs.d_values[k] * features.gain[k], 0.0)
    bumps, first, has_derivatives = features.bumps, 1 + inputs.size, node.has_derivatives > 0
    if bumps.centres.width:
        place_point(bumps, inputs.values, inputs.d_values, has_derivatives)
    for start in range(0, bumps.centres.width, WIDTH):
        evaluate_bumps(
            bumps, start, has_derivatives, values + (first + start), d_values + (first + start)
        )


@routine
def prepare_gate(node: Node, gate: Gate) -> None:
    """The chances of the gate's levels, and their logarithms."""
    if gate.version == node.version:
        return
    gate.version = node.version
    levels, logs, d_logs, chances = gate.logits.width, gate.logs, gate.d_logs, gate.chances
    _fill_features(node, gate.features)
    multiply(gate.features.values, gate.logits, logs)
    if node.has_derivatives:
        multiply(gate.features.d_values, gate.logits, d_logs)
    top, whole, d_whole = fill(-INF), fill(0.0), fill(0.0)
    for level in range(levels):
        top = maximum(logs[level], top)
    for level in range(levels):
        chances[level] = exp(logs[level] - top)
        whole += chances[level]
        d_whole += chances[level] * d_logs[level]
    log_whole, unit = top + log(whole), 1 / whole
    for level in range(levels):
        chances[level] *= unit
        logs[level] -= log_whole
        d_logs[level] -= d_whole * unit


@routine
def _place(part: Component, has_derivatives: bool) -> None:
    """The base's location and scale."""
    features, inputs = part.features, part.features.inputs
    free = dot(features.values, part.log_scale, features.size)
    log_scale = clip(free, part.least_log_scale, part.most_log_scale)
    variance, widening = exp(2 * log_scale), part.widening * part.widening
    scale = part.scale[0] = sqrt(variance + widening * inputs.excess[0])
    centre = where(part.is_centred, inputs.values[inputs.columns], 0.0)
    location = part.location[0] = clip(
        centre, part.lower - part.reach * scale, part.upper + part.reach * scale
    )
    if has_derivatives:
        d_log_scale = where(
            log_scale == free, dot(features.d_values, part.log_scale, features.size), 0.0
        )
        d_scale = part.scale[1] = (
            variance * d_log_scale + 0.5 * widening * inputs.excess[1]
        ) / scale
        d_centre = where(part.is_centred, inputs.d_values[inputs.columns], 0.0)
        d_held = copysign(part.reach, centre - location) * d_scale
        part.location[1] = where(location == centre, d_centre, d_held)


@routine
def prepare_component(node: Node, part: Component) -> None:
    """The component's location, scale, spline and normaliser."""
    if part.version == node.version:
        return
    is_reshaped = part.tilt.width > 0 or not part.version
    part.version = node.version
    features, spline, has_derivatives = part.features, part.spline, node.has_derivatives > 0
    _fill_features(node, features)
    _place(part, has_derivatives)
    if is_reshaped:
        multiply(features.values, part.tilt, spline.coefficients + 3)
        if has_derivatives:
            multiply(features.d_values, part.tilt, spline.d_coefficients + 3)
        for k in range(spline.cells + 3):
            if not 3 <= k < 3 + part.tilt.width:
                spline.coefficients[k] = spline.d_coefficients[k] = fill(0.0)
            spline.coefficients[k] += spline.base[k]
        normalise(spline, node.depth, has_derivatives)
    kept, d_kept = spline.beyond[0] + spline.beyond[spline.cells + 1], spline.d_beyond[spline.cells]
    if part.lower > -INF or part.upper < INF:
        kept, d_kept, _, _ = mass_between(
            part, positions(), fill(part.lower), fill(part.upper), has_derivatives
        )
    part.kept[0], part.kept[1] = maximum(kept, TINY), d_kept
