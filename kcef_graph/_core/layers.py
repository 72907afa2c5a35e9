"""The gated layers of `_laws.layers`, with their derivatives."""

from kcef_graph._core.arithmetic import multiply
from kcef_graph._core.compiler import routine
from kcef_graph._core.lanes import clip, exp, fill, minimum, sqrt, where
from kcef_graph._core.layout import MOST_LOG_MOVE, Inputs, Layers
from kcef_graph._core.memory import Room


@routine
def append_outputs(layers: Layers, inputs: Inputs, has_derivatives: bool) -> None:
    """Fill the last of the inputs' columns."""
    values, d_values, sums, d_sums = layers.values, layers.d_values, layers.sums, layers.d_sums
    values[0], d_values[0] = fill(1.0), fill(0.0)
    for k in range(inputs.columns):
        values[1 + k] = clip(inputs.values[k], layers.box[k], layers.box[inputs.columns + k])
        d_values[1 + k] = where(values[1 + k] == inputs.values[k], inputs.d_values[k], 0.0)
    for layer in layers.hidden:
        matrix, units = layer.matrix, layer.matrix.width // 2
        multiply(values, matrix, sums)
        if has_derivatives:
            multiply(d_values, matrix, d_sums)
        for k in range(units):
            a, b = sums[k], sums[units + k]
            flatness = 1 / sqrt(1 + b * b)
            values[matrix.height + k] = a * b * flatness
            d_gate = d_sums[units + k] * flatness * flatness
            d_values[matrix.height + k] = (d_sums[k] * b + a * d_gate) * flatness
    first = inputs.size - layers.output.width
    multiply(values, layers.output, inputs.values + first)
    if has_derivatives:
        multiply(d_values, layers.output, inputs.d_values + first)


@routine
def move_location(located: Room, d_located: Room) -> None:
    """By the outputs, which follow the location's three columns."""
    outputs, d_outputs = located + 3, d_located + 3
    log_size = outputs[2] + outputs[3]
    size = exp(minimum(log_size, MOST_LOG_MOVE))
    d_log_size = where(log_size < MOST_LOG_MOVE, d_outputs[2] + d_outputs[3], 0.0)
    located[0] += outputs[0] + outputs[1] * size
    d_located[0] += d_outputs[0] + (d_outputs[1] + outputs[1] * d_log_size) * size
