"""A node's mean and variance, by Gauss's rule in each component's own coordinate."""

import numpy as np

from kcef_graph._core.arithmetic import INF
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.components import coordinate, value_at
from kcef_graph._core.lanes import (
    Lanes,
    any_lane,
    clip,
    exp,
    fill,
    floor,
    maximum,
    minimum,
    sqrt,
    where,
)
from kcef_graph._core.layout import Component, Node
from kcef_graph._core.memory import as_vector, gather
from kcef_graph._core.parents import prepare_component, prepare_gate
from kcef_graph._core.splines import gauss_rule, log_height, roughness
from kcef_graph._core.values import body_mass, body_quantile, cut_after, moved, recorded, warped_end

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
        return spline.start - distances[-k]
    cell = min(k, spline.cells)
    return spline.start + cell * spline.width + distances[k - cell]


@routine
def _splits(part: Component, rows: Lanes, k: int) -> Lanes:
    """How many equal parts leave each under two nats of rise or bend; 0 if it has no mass."""
    if not 0 <= k < part.spline.cells:
        return fill(1.0)
    own = part.spline.coefficients + k
    rough = roughness(
        gather(own, rows), gather(own + 1, rows), gather(own + 2, rows), gather(own + 3, rows)
    )
    is_empty = gather(part.spline.masses + k, rows) < 1e-40 * gather(part.kept, rows)
    return where(is_empty, 0.0, 1 + clip(floor(0.5 * sqrt(rough)), 0.0, _MOST_SPLITS))


@routine
def _integrals(
    node: Node, rows: Lanes, lower: Lanes, upper: Lanes, origin: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """∫ (y - origin)^k p(y) dy between two of the body's values, for k = 0, 1 and 2."""
    rule = as_vector(_RULE)
    total = first = second = fill(0.0)
    for part in node.components:
        prepare_component(node, part)
        low = coordinate(part, rows, warped_end(node, part, lower)[0])[1]
        high = coordinate(part, rows, warped_end(node, part, upper)[0])[1]
        unit = part.weight / gather(part.kept, rows)
        for k in range(-_TAIL_PANELS, part.spline.cells + _TAIL_PANELS):
            start, stop = maximum(low, _edge(part, k)), minimum(high, _edge(part, k + 1))
            splits = where(start < stop, _splits(part, rows, k), 0.0)
            length, point = (stop - start) / maximum(splits, 1.0), 0
            while any_lane(point < _RULE_SIZE * splits):
                is_used, own = point < _RULE_SIZE * splits, point % _RULE_SIZE
                u = where(is_used, start + length * (point // _RULE_SIZE + rule[own]), 0.0)
                mass = (
                    exp(log_height(part.spline, rows, u)[0])
                    * unit
                    * length
                    * rule[_RULE_SIZE + own]
                )
                mass = where(is_used, mass, 0.0)
                y = clip(value_at(part, rows, u)[0], node.lower, node.upper)
                gap = moved(y, node.cuts, node.edges, node.cut_count) - origin
                total += mass
                first += mass * gap
                second += mass * gap * gap
                point += 1
    return total, first, second


@routine
def moments(node: Node, rows: Lanes) -> tuple[Lanes, Lanes]:
    """The mean and the variance."""
    origin = mean = square = fill(0.0)
    if node.has_body:
        origin = recorded(node, body_quantile(node, rows, fill(0.5), fill(0.5)))
        lower = cut_after(node, origin + _SUMMED) if node.is_whole else fill(-INF)
        total, mean, square = _integrals(node, rows, lower, fill(INF), origin)
        if node.is_whole:
            rest = _integrals(node, rows, fill(-INF), cut_after(node, origin - _SUMMED - 1), origin)
            total, mean, square = total + rest[0], mean + rest[1], square + rest[2]
            for step in range(-_SUMMED, _SUMMED + 1):
                y = origin + step
                mass = body_mass(node, rows, cut_after(node, y - 1), cut_after(node, y))[0]
                total += mass
                mean += mass * step
                square += mass * (step * step)
        mean, square = mean / total, square / total
    for gate in node.gates:
        prepare_gate(node, gate)
        if node.has_body:
            mean *= gather(gate.chances + node.atom_count, rows)
            square *= gather(gate.chances + node.atom_count, rows)
        for level in range(node.atom_count):
            gap, chance = node.atoms[level] - origin, gather(gate.chances + level, rows)
            mean += chance * gap
            square += chance * gap * gap
    return origin + mean, square - mean * mean
