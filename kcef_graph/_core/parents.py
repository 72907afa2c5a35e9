"""From a row of parents to a node's parameters, with their derivatives in each parent.

`set_parents` only notes the row. Each part is worked out when first asked for, so a draw pays for
one component, and a value at an atom for none.
"""

import math

from kcef_graph._core import forests, lanes
from kcef_graph._core.arithmetic import (
    INF,
    clip,
    count_below,
    differentiate_bumps,
    evaluate_bumps,
    multiply,
    warped,
)
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.lanes import WIDTH, dot, fill, load, store, total, where_less
from kcef_graph._core.layout import Component, Features, Gate, Inputs, KernelSum, Location, Node
from kcef_graph._core.splines import log_height, mass_between, normalise
from kcef_graph._core.structs import Vector

_FARTHEST = 1e150


@routine
def set_parents(node: Node, row: Vector, duals: int) -> None:
    """Lay out the design: a number as it is, and one indicator for each level.

    Numeric levels enter both ways, and between two of them their indicators share the 1.
    """
    node.version += 1
    design = node.design
    for start in range(0, duals * node.stride, WIDTH):
        store(design + start, fill(0.0))
    for k, parent in enumerate(node.parents):
        value = row[k]
        slopes = design + (k + 1) * node.stride
        if parent.is_spaced:
            gap = count_below(parent.places + 1, parent.levels - 2, value)
            length = parent.places[gap + 1] - parent.places[gap]
            share = (value - parent.places[gap]) / length
            rise = parent.trend[gap + 1] - parent.trend[gap]
            design[0] = parent.trend[gap] + share * rise
            design[gap + 2] = clip(share, 0.0, 1.0)
            design[gap + 1] = 1 - design[gap + 2]
            if duals > 1:
                slopes[0] = rise / length
                slopes[gap + 2] = (0 <= share <= 1) / length
                slopes[gap + 1] = -slopes[gap + 2]
        elif not parent.levels:
            design[0] = value
            if duals > 1:
                slopes[0] = 1.0
        elif 0 <= value < parent.levels:
            design[int(value)] = 1.0
        design = design + (parent.levels + (parent.is_spaced or not parent.levels))


@kernel
def _add_sum(own: KernelSum, inputs: Inputs, duals: int) -> None:
    """Add a kernel sum to the location. The next two columns get the square of its highest bump,
    and the sum of all their squares."""
    count, values, changes, weights = own.bumps.count, own.values, own.changes, own.weights
    evaluate_bumps(own.bumps, inputs.values, values)
    sums = squares = highest = fill(0.0)
    for start in range(0, count, WIDTH):
        value = load(values + start)
        sums = sums + value * load(weights + start)
        squares = squares + value * value
        highest = lanes.maximum(highest, value)
    top = lanes.largest(highest)
    located = inputs.values + inputs.columns
    located[0] += total(sums)
    located[1] = top * top
    located[2] = total(squares)
    for t in range(1, duals):
        differentiate_bumps(own.bumps, inputs.values + t * inputs.stride, changes)
        sums = squares = highest = ties = fill(0.0)
        for start in range(0, count, WIDTH):
            value, change = load(values + start), load(changes + start)
            sums = sums + change * load(weights + start)
            squares = squares + change * value
            highest = highest + where_less(value, top, 0.0, change)
            ties = ties + where_less(value, top, 0.0, 1.0)
        located = inputs.values + (t * inputs.stride + inputs.columns)
        located[0] += total(sums)
        located[1] = 2 * top * total(highest) / max(total(ties), 1.0)
        located[2] = 2 * total(squares)


@kernel
def _locate(location: Location, inputs: Inputs, duals: int) -> None:
    """Append the three columns of `_laws.regression.Location`."""
    located, stride = inputs.values + inputs.columns, inputs.stride
    for t in range(duals):
        line = 0.0 if t else location.intercept
        for k in range(inputs.columns):
            line += location.slope[k] * inputs.values[t * stride + k]
        located[t * stride] = line
        located[t * stride + 1] = located[t * stride + 2] = 0.0
    is_curved = False
    for own in location.sums:
        _add_sum(own, inputs, duals)
        is_curved = True
    if is_curved:
        variance = location.noise + location.amplitude * max(1 - located[1], 0.0)
        count = located[2] + location.least_count
        located[1] = 0.5 * math.log(variance)
        located[2] = math.log(count)
        for t in range(1, duals):
            located[t * stride + 1] *= -0.5 * location.amplitude / variance
            located[t * stride + 2] /= count


@routine
def _prepare_inputs(node: Node, inputs: Inputs, duals: int) -> None:
    """Warp the design, measure its distance from the training rows' box, and extend it."""
    values, excess, stride, columns = inputs.values, inputs.excess, inputs.stride, inputs.columns
    for t in range(duals):
        excess[t] = 0.0
    for k, warp in enumerate(inputs.warps):
        value, slope, _ = warped(warp, node.design[k])
        values[k] = clip(value, -inputs.farthest, inputs.farthest)
        beyond = values[k] - clip(values[k], inputs.box[k], inputs.box[columns + k])
        excess[0] += beyond * beyond
        for t in range(1, duals):
            change = slope * node.design[t * node.stride + k] if values[k] == value else 0.0
            values[t * stride + k] = change
            excess[t] += 2 * beyond * change
    for location in inputs.locations:
        _locate(location, inputs, duals)
    for correction in inputs.corrections:
        forests.correct(correction, values, columns, stride, duals)
    for poll in inputs.polls:
        forests.poll(poll, values, columns, stride, duals)


@routine
def _fill_features(node: Node, features: Features, t: int, duals: int) -> None:
    """Row t of the dual features. Row 0 must come first."""
    inputs, values = features.inputs, features.values
    if inputs.version < node.version:
        inputs.version = node.version
        _prepare_inputs(node, inputs, duals)
    changes = inputs.values + t * inputs.stride
    values[0] = 0.0 if t else 1.0
    for k in range(features.linear):
        line = (inputs.values[k] - features.shift[k]) * features.gain[k]
        if t:
            values[1 + k] = changes[k] * features.gain[k] if abs(line) < features.limit else 0.0
        else:
            values[1 + k] = clip(line, -features.limit, features.limit)
    if features.bumps.count and t:
        differentiate_bumps(features.bumps, changes, values + (1 + features.linear))
    elif features.bumps.count:
        evaluate_bumps(features.bumps, inputs.values, values + (1 + features.linear))


@routine
def prepare_gate(node: Node, gate: Gate, duals: int) -> None:
    """The chances of the gate's levels, and their dual logarithms."""
    if gate.version == node.version:
        return
    gate.version = node.version
    levels, logs, chances = gate.logits.width, gate.logs, gate.chances
    for t in range(duals):
        _fill_features(node, gate.features, t, duals)
        multiply(gate.features.values, gate.logits, logs + t * gate.stride)
    top = -INF
    for level in range(levels):
        top = max(top, logs[level])
    for start in range(0, levels, WIDTH):
        odds = lanes.exp(load(logs + start) - top)
        store(chances + start, where_less(lanes.positions(), levels - start, odds, 0.0))
    whole = 0.0
    for level in range(levels):
        whole += chances[level]
    for t in range(duals):
        own = logs + t * gate.stride
        mean = dot(chances, own, levels) / whole if t else top + math.log(whole)
        for level in range(levels):
            own[level] -= mean
    for level in range(levels):
        chances[level] /= whole


@kernel
def coordinate(part: Component, v: float) -> tuple[float, float, float, float]:
    """At a warped value: z, u = stretch(z), du/dz and the derivative of log(du/dz)."""
    if abs(v) == INF:
        return v, v, 0.0, 0.0
    z = clip((v - part.location[0]) / part.scale[0], -_FARTHEST, _FARTHEST)
    u, slope, bend = warped(part.spline.stretch, z)
    return z, u, slope, bend


@kernel
def _add_flow(part: Component, z: float, u: float, slope: float, duals: int, mass: Vector) -> float:
    """Add the mass that crosses an end as the parents move; `slope` is negative at a lower one.

    It returns the height of the density in v, with the sign of `slope`.
    """
    if not slope:
        return 0.0
    height = math.exp(log_height(part.spline, u)[0]) * slope / part.scale[0]
    for t in range(1, duals):
        mass[t] -= height * (part.location[t] + z * part.scale[t])
    return height


@routine
def component_mass(
    part: Component, lower: float, upper: float, duals: int, mass: Vector
) -> tuple[float, float]:
    """The dual mass between two warped values, unnormalised, and its derivative in each."""
    z_lower, u_lower, slope_lower, _ = coordinate(part, lower)
    z_upper, u_upper, slope_upper, _ = coordinate(part, upper)
    mass_between(part.spline, u_lower, u_upper, duals, mass)
    at_lower = _add_flow(part, z_lower, u_lower, -slope_lower, duals, mass)
    return at_lower, _add_flow(part, z_upper, u_upper, slope_upper, duals, mass)


@kernel
def _place(part: Component, duals: int) -> None:
    """The base's location and scale, from the log-scale that `part.scale` holds."""
    inputs, location, scale = part.features.inputs, part.location, part.scale
    log_scale = clip(scale[0], part.least_log_scale, part.most_log_scale)
    variance = math.exp(2 * log_scale)
    rate = variance if log_scale == scale[0] else 0.0
    widening = part.widening * part.widening
    scale[0] = math.sqrt(variance + widening * inputs.excess[0])
    centre = inputs.values[inputs.columns] if part.is_centred else 0.0
    reach = part.reach * scale[0]
    location[0] = clip(centre, part.lower - reach, part.upper + reach)
    for t in range(1, duals):
        scale[t] = (rate * scale[t] + 0.5 * widening * inputs.excess[t]) / scale[0]
        if location[0] != centre:
            location[t] = math.copysign(part.reach, centre - location[0]) * scale[t]
        else:
            location[t] = inputs.values[t * inputs.stride + inputs.columns] * part.is_centred


@routine
def prepare_component(node: Node, part: Component, duals: int) -> None:
    """The component's location, scale, spline and normaliser."""
    if part.version == node.version:
        return
    features, spline = part.features, part.spline
    for t in range(duals):
        _fill_features(node, features, t, duals)
        part.scale[t] = dot(features.values, part.log_scale, features.size)
        multiply(features.values, part.tilt, spline.coefficients + (t * spline.stride + 3))
    _place(part, duals)
    is_bounded = part.lower > -INF or part.upper < INF
    is_reshaped = part.tilt.width > 0 or not part.version
    part.version = node.version
    if is_reshaped:
        tilted = 3 + ((part.tilt.width + WIDTH - 1) & -WIDTH)
        for k in range(spline.stride):
            tilt = spline.coefficients[k] if 3 <= k < tilted else 0.0
            spline.coefficients[k] = spline.base[k] + tilt
        normalise(spline, duals)
    if is_reshaped or is_bounded:
        component_mass(part, part.lower, part.upper, duals, part.kept)
        part.kept[0] = max(part.kept[0], 1e-300)
