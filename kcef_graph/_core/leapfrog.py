"""The ancestral sampler's chain for one row: leapfrog paths, with jumps between modes.

A row picks an atom or one component, and moves in that component's coordinate u, where no tail is
heavier than exponential. A leapfrog step reads four coefficients of its spline, whatever the size
of the training table.
"""

import math

from kcef_graph._core.arithmetic import INF, clip, warped
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.layout import Component, Node, Spline
from kcef_graph._core.parents import coordinate, prepare_component, prepare_gate
from kcef_graph._core.splines import coarse_mass, coarse_quantile, log_height, mass_between
from kcef_graph._core.structs import Vector
from kcef_graph._core.values import recorded, solve_quantile, value_at

SETTINGS = ("step_size", "steps", "transitions", "draws", "jumps")
"""A row's arguments open with these. No transitions ask for the inverse cdf."""
CHOICES = ("component", "atom", "start", "base")
"""Then come a component's index, two uniform numbers, and a draw from the base or NaN."""
NOISE = ("momentum", "jitter", "acceptance", "jump", "jump_acceptance")
"""Then, for each transition, a standard normal number and four uniform ones."""
RESULTS = (
    "value",
    "rank",
    "acceptance_rate",
    "step_size",
    "n_steps",
    "energy",
    "energy_error",
    "diverging",
    "jump_rate",
)
"""Those of each draw. Rates and the step are means over its transitions; the energy is the last."""

DIVERGENCE = 1000.0
"""A transition whose energy error exceeds this has diverged."""
LEAST_JITTER = 0.6
MOST_JITTER = 1.2
"""Each path's step is multiplied by a number between these, so that no length is periodic."""

_SETTINGS, _CHOICES, _NOISE, _RESULTS = map(len, (SETTINGS, CHOICES, NOISE, RESULTS))
_COARSE_ERROR = 0.02


@kernel
def leapfrog(
    spline: Spline, position: float, momentum: float, force: float, step: float, steps: int
) -> tuple[float, float, float, float]:
    """The position, momentum, log-density and force after so many steps."""
    level = 0.0
    for _ in range(steps):
        momentum += 0.5 * step * force
        position += step * momentum
        level, force = log_height(spline, position)
        momentum += 0.5 * step * force
    return position, momentum, level, force


@kernel
def _spread(spline: Spline) -> float:
    """The Fisher information to the power -1/2, which is about the width of the modes."""
    information = mass = 0.0
    for cell in range(spline.cells):
        at = spline.coefficients + cell
        slope = at[2] - at[1]
        bend = at[3] - at[2] - at[1] + at[0]
        information += spline.masses[cell] * (slope * slope + bend * bend / 48)
        mass += spline.masses[cell]
    return spline.width / math.sqrt(information / (mass + 1e-300) + 1 / spline.cells**2)


@routine
def _run(node: Node, part: Component, arguments: Vector, results: Vector) -> None:
    """Start near the law, and alternate jumps from the coarse law with leapfrog paths."""
    spline, choices, noise = part.spline, arguments + _SETTINGS, arguments + (_SETTINGS + _CHOICES)
    steps, transitions, jumps = int(arguments[1]), int(arguments[2]), arguments[4] > 0
    low, high = coordinate(part, part.lower)[1], coordinate(part, part.upper)[1]
    lost = coarse_mass(spline, low)[0]
    coarse = coarse_mass(spline, high)[0] - lost

    if not jumps:
        position = clip(warped(spline.stretch, choices[3])[0], low, high)
    elif transitions and abs(coarse - part.kept[0]) < _COARSE_ERROR * part.kept[0]:
        position = clip(coarse_quantile(spline, lost + coarse * choices[2], False), low, high)
    else:  # where a bound cuts a steep cell, the coarse law is far off
        position = solve_quantile(node, part, min(choices[2], 1 - choices[2]), choices[2] > 0.5)
    if not transitions:
        results[0] = recorded(node, value_at(node, part, position)[0])
        return

    level, force = log_height(spline, position)
    unit = arguments[0] * _spread(spline)
    log_kept = math.log(part.kept[0])
    for _ in range(int(arguments[3])):
        accepted = length = diverged = jumped = energy = error = 0.0
        for _ in range(transitions):
            if jumps:
                target = clip(coarse_quantile(spline, lost + coarse * noise[3], False), low, high)
                target_level, target_force = log_height(spline, target)
                odds = coarse_mass(spline, position)[2] / coarse_mass(spline, target)[2]
                if noise[4] < math.exp(target_level - level) * odds:
                    position, level, force = target, target_level, target_force
                    jumped += 1

            step = unit * (LEAST_JITTER + (MOST_JITTER - LEAST_JITTER) * noise[1])
            energy = 0.5 * noise[0] * noise[0] - level
            end, momentum, end_level, end_force = leapfrog(
                spline, position, noise[0], force, step, steps
            )
            error = 0.5 * momentum * momentum - end_level - energy
            if math.isnan(error):
                error = INF
            # A path may leave the bounds, but must end inside them.
            chance = math.exp(min(-error, 0.0)) if low <= end <= high else 0.0
            if noise[2] < chance:
                position, level, force = end, end_level, end_force
                energy += error
            accepted += chance
            length += step
            diverged = max(diverged, 1.0 * (error > DIVERGENCE))
            noise = noise + _NOISE

        mass_between(spline, low, position, 1, part.mass)
        results[0] = recorded(node, value_at(node, part, position)[0])
        results[1] = min(part.mass[0] / part.kept[0], 1.0)
        results[2] = accepted / transitions
        results[3] = length / transitions
        results[4] = steps * transitions
        results[5] = energy + log_kept
        results[6] = clip(error, -1e6, 1e6)
        results[7] = diverged
        results[8] = jumped / transitions
        results = results + _RESULTS


@routine
def chain(node: Node, arguments: Vector, results: Vector) -> None:
    """One row's draws. Results that no path gave are left as they are."""
    choices = arguments + _SETTINGS
    for gate in node.gates:
        prepare_gate(node, gate, 1)
        left = choices[1]
        for level in range(node.atom_count):
            left -= gate.chances[level]
            if left < 0 or (level == node.atom_count - 1 and not node.has_body):
                for draw in range(int(arguments[3])):
                    results[draw * _RESULTS] = node.atoms[level]
                return
    for index, part in enumerate(node.components):
        part.share = 1.0 if index == choices[0] else 0.0
    for part in node.components:
        if part.share:
            prepare_component(node, part, 1)
            _run(node, part, arguments, results)
