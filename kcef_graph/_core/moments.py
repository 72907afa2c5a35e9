"""A node's mean and variance, by Gauss's rule in each component's own coordinate."""

import math

import numpy as np

from kcef_graph._core.arithmetic import INF, warped
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.layout import Component, Node
from kcef_graph._core.parents import coordinate, prepare_component, prepare_gate
from kcef_graph._core.splines import gauss_rule, log_height
from kcef_graph._core.structs import Vector, as_vector
from kcef_graph._core.values import body_mass, body_quantile, cut_after, moved, recorded, value_at

_RULE_SIZE = 4
_RULE = gauss_rule(_RULE_SIZE)
_TAIL_EDGES = np.array([0, 0.1, 0.25, 0.5, 1, 1.5, 2, 3, 4.5, 6, 8, 12, 16, 24, 32, 48, 64])
"""Beyond the cells, panels grow until even a Student's second moment has died out."""
_TAIL_PANELS = len(_TAIL_EDGES) - 1
_MOST_SPLITS = 1024
_SUMMED = 48
"""So many whole numbers on each side of the median are summed. Rounding is lost on the others."""


@kernel
def _edge(part: Component, k: int) -> float:
    """The start of panel k, where the cells are the panels from 0."""
    spline, distances = part.spline, as_vector(_TAIL_EDGES)
    if k < 0:
        return float(spline.start - distances[-k])
    cell = min(k, spline.cells)
    return float(spline.start + cell * spline.width + distances[k - cell])


@kernel
def _splits(part: Component, k: int) -> int:
    """How many equal parts leave each under two nats of rise or bend; 0 if it has no mass."""
    if not 0 <= k < part.spline.cells:
        return 1
    if part.spline.masses[k] < 1e-40 * part.kept[0]:
        return 0
    at = part.spline.coefficients + k
    bend = max(abs(at[0] - 2 * at[1] + at[2]), abs(at[1] - 2 * at[2] + at[3]))
    return 1 + int(min(math.sqrt((at[2] - at[1]) ** 2 + 8 * bend) / 2, _MOST_SPLITS))


@routine
def _add_integrals(node: Node, lower: float, upper: float, origin: float, sums: Vector) -> None:
    """Add ∫ (y - origin)^k p(y) dy between two of the body's values, for k = 0, 1 and 2."""
    rule = as_vector(_RULE)
    for part in node.components:
        prepare_component(node, part, 1)
        first = coordinate(part, warped(part.warp, lower)[0] if lower > node.lower else part.lower)[
            1
        ]
        last = coordinate(part, warped(part.warp, upper)[0] if upper < node.upper else part.upper)[
            1
        ]
        for k in range(-_TAIL_PANELS, part.spline.cells + _TAIL_PANELS):
            start, stop = max(_edge(part, k), first), min(_edge(part, k + 1), last)
            splits = _splits(part, k) if start < stop else 0
            for point in range(splits * _RULE_SIZE):
                length = (stop - start) / splits
                u = start + length * (point // _RULE_SIZE + rule[point % _RULE_SIZE])
                mass = math.exp(log_height(part.spline, u)[0]) * part.weight / part.kept[0]
                mass *= length * rule[_RULE_SIZE + point % _RULE_SIZE]
                y = moved(value_at(node, part, u)[0], node.cuts, node.edges, node.cut_count)
                sums[0] += mass
                sums[1] += mass * (y - origin)
                sums[2] += mass * (y - origin) * (y - origin)


@routine
def moments(node: Node, result: Vector) -> None:
    """The mean and the variance. The result needs room for three numbers."""
    result[0] = result[1] = result[2] = 0.0
    origin = recorded(node, body_quantile(node, 0.5, 0.5)) if node.has_body else 0.0
    if node.is_whole:
        for step in range(-_SUMMED, _SUMMED + 1):
            y = origin + step
            body_mass(node, cut_after(node, y - 1), cut_after(node, y), 1, node.dual)
            result[0] += node.dual[0]
            result[1] += node.dual[0] * step
            result[2] += node.dual[0] * step * step
        _add_integrals(node, -INF, cut_after(node, origin - _SUMMED - 1), origin, result)
    lower = cut_after(node, origin + _SUMMED) if node.is_whole else -INF
    _add_integrals(node, lower, INF, origin, result)
    mean = result[1] / result[0] if node.has_body else 0.0
    square = result[2] / result[0] if node.has_body else 0.0
    for gate in node.gates:
        prepare_gate(node, gate, 1)
        rest = gate.chances[node.atom_count] if node.has_body else 0.0
        mean *= rest
        square *= rest
        for level in range(node.atom_count):
            gap = node.atoms[level] - origin
            mean += gate.chances[level] * gap
            square += gate.chances[level] * gap * gap
    result[0] = origin + mean
    result[1] = square - mean * mean
