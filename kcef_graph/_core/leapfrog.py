"""The ancestral sampler's chains, one for each row: leapfrog paths, with jumps between modes.

A row picks an atom or one component, and moves in that component's coordinate u, where no tail is
heavier than exponential. A leapfrog step reads four coefficients of its spline, whatever the size
of the training table.
"""

import math

from kcef_graph._core.arithmetic import INF, TINY, warped
from kcef_graph._core.compiler import kernel, routine
from kcef_graph._core.components import coordinate, value_at
from kcef_graph._core.lanes import (
    Lanes,
    any_lane,
    clip,
    exp,
    fill,
    log,
    maximum,
    minimum,
    sqrt,
    where,
)
from kcef_graph._core.layout import Component, Node, Spline
from kcef_graph._core.memory import Vector, gather, scatter
from kcef_graph._core.parents import prepare_component, prepare_gate
from kcef_graph._core.splines import coarse_mass, coarse_quantile, log_height, mass_beyond
from kcef_graph._core.values import recorded, solve_quantile

SETTINGS = ("step_size", "steps", "transitions", "draws", "jumps")
"""A row's arguments open with these, which are the same for all rows.
No transitions ask for the inverse cdf."""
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


@routine
def leapfrog(
    spline: Spline,
    rows: Lanes,
    position: Lanes,
    momentum: Lanes,
    force: Lanes,
    step: Lanes,
    steps: int,
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The position, momentum, log-density and force after so many steps."""
    level = fill(0.0)
    for _ in range(steps):
        momentum += 0.5 * step * force
        position += step * momentum
        level, force = log_height(spline, rows, position)
        momentum += 0.5 * step * force
    return position, momentum, level, force


@routine
def _spread(spline: Spline, rows: Lanes) -> Lanes:
    """The Fisher information to the power -1/2, which is about the width of the modes."""
    information = mass = fill(0.0)
    for cell in range(spline.cells):
        at = spline.coefficients + cell
        slope = at[2] - at[1]
        bend = at[3] - at[2] - at[1] + at[0]
        information += spline.masses[cell] * (slope * slope + bend * bend * (1 / 48))
        mass += spline.masses[cell]
    spline.rough[0] = spline.width / sqrt(information / (mass + TINY) + 1 / spline.cells**2)
    return gather(spline.rough, rows)


@routine
def _report(results: Vector, places: Lanes, is_own: Lanes, values: Lanes) -> None:
    scatter(results, places, where(is_own > 0, values, gather(results, places)))


@kernel
def _start(
    node: Node,
    part: Component,
    rows: Lanes,
    arguments: Vector,
    own: Lanes,
    low: Lanes,
    high: Lanes,
    lost: Lanes,
    coarse: Lanes,
) -> Lanes:
    """A draw from the base, from the coarse law or, for the inverse cdf, from the law itself."""
    choices, kept = arguments + _SETTINGS, gather(part.kept, rows)
    if not arguments[4]:
        return clip(warped(part.spline.stretch, gather(choices + 3, own))[0], low, high)
    uniform = gather(choices + 2, own)
    position = clip(
        coarse_quantile(part.spline, rows, lost + coarse * uniform, fill(0.0)), low, high
    )
    # Where a bound cuts a steep cell, the coarse law is far off.
    is_exact = (abs(coarse - kept) > _COARSE_ERROR * kept) | (not arguments[2])
    if any_lane(is_exact):
        side = where(uniform > 0.5, 1.0, 0.0)
        exact = solve_quantile(node, part, rows, minimum(uniform, 1 - uniform), side)
        position = where(is_exact, exact, position)
    return position


@routine
def _run(
    node: Node,
    part: Component,
    rows: Lanes,
    is_own: Lanes,
    arguments: Vector,
    own: Lanes,
    results: Vector,
    places: Lanes,
) -> None:
    """Start near the law, and alternate jumps from the coarse law with leapfrog paths."""
    spline, noise, below = part.spline, arguments + (_SETTINGS + _CHOICES), fill(0.0)
    steps, transitions, jumps = int(arguments[1]), int(arguments[2]), arguments[4] > 0
    low = coordinate(part, rows, fill(part.lower))[1]
    high = coordinate(part, rows, fill(part.upper))[1]
    lost = coarse_mass(spline, rows, low, below)[0]
    coarse = coarse_mass(spline, rows, high, below)[0] - lost
    position = _start(node, part, rows, arguments, own, low, high, lost, coarse)
    if not transitions:
        _report(results, places, is_own, recorded(node, value_at(part, rows, position)[0]))
        return

    level, force = log_height(spline, rows, position)
    unit, kept = arguments[0] * _spread(spline, rows), gather(part.kept, rows)
    excluded = mass_beyond(spline, rows, low, below, False)[0] if part.lower > -INF else below
    for _ in range(int(arguments[3])):
        accepted = length = diverged = jumped = energy = error = fill(0.0)
        for _ in range(transitions):
            if jumps:
                target = coarse_quantile(
                    spline, rows, lost + coarse * gather(noise + 3, own), below
                )
                target = clip(target, low, high)
                target_level, target_force = log_height(spline, rows, target)
                odds = (
                    coarse_mass(spline, rows, position, below)[1]
                    / coarse_mass(spline, rows, target, below)[1]
                )
                is_taken = gather(noise + 4, own) < exp(target_level - level) * odds
                position = where(is_taken, target, position)
                level = where(is_taken, target_level, level)
                force = where(is_taken, target_force, force)
                jumped += where(is_taken, 1.0, 0.0)

            step = unit * (LEAST_JITTER + (MOST_JITTER - LEAST_JITTER) * gather(noise + 1, own))
            momentum = gather(noise, own)
            energy = 0.5 * momentum * momentum - level
            end, momentum, end_level, end_force = leapfrog(
                spline, rows, position, momentum, force, step, steps
            )
            error = minimum(0.5 * momentum * momentum - end_level - energy, INF)  # NaN is infinite
            # A path may leave the bounds, but must end inside them.
            chance = where((low <= end) & (end <= high), exp(minimum(-error, 0.0)), 0.0)
            is_taken = gather(noise + 2, own) < chance
            position = where(is_taken, end, position)
            level = where(is_taken, end_level, level)
            force = where(is_taken, end_force, force)
            energy += where(is_taken, error, 0.0)
            accepted += chance
            length += step
            diverged = maximum(diverged, where(error > DIVERGENCE, 1.0, 0.0))
            noise = noise + _NOISE

        rank = (mass_beyond(spline, rows, position, below, False)[0] - excluded) / kept
        _report(results, places, is_own, recorded(node, value_at(part, rows, position)[0]))
        _report(results + 1, places, is_own, clip(rank, 0.0, 1.0))
        _report(results + 2, places, is_own, accepted / transitions)
        _report(results + 3, places, is_own, length / transitions)
        _report(results + 4, places, is_own, fill(steps * transitions))
        _report(results + 5, places, is_own, energy + log(kept))
        _report(results + 6, places, is_own, clip(error, -1e6, 1e6))
        _report(results + 7, places, is_own, diverged)
        _report(results + 8, places, is_own, jumped / transitions)
        results = results + _RESULTS


@routine
def chain(
    node: Node, rows: Lanes, arguments: Vector, own: Lanes, results: Vector, places: Lanes
) -> None:
    """The draws of the rows whose arguments start at `own`, and whose results at `places`.

    Results that no path gave are left as they are.
    """
    choices, atom, is_atom = arguments + _SETTINGS, fill(math.nan), rows < 0
    for gate in node.gates:
        prepare_gate(node, gate)
        left = gather(choices + 1, own)
        for level in range(node.atom_count):
            left -= gather(gate.chances + level, rows)
            is_here = ~is_atom & ((left < 0) | (level == node.atom_count - 1 and not node.has_body))
            atom = where(is_here, node.atoms[level], atom)
            is_atom |= is_here
        for draw in range(int(arguments[3])):
            scatter(results + draw * _RESULTS, places, atom)
    for part in node.components:
        part.share = 0.0
    for index, part in enumerate(node.components):
        is_own = ~is_atom & (gather(choices, own) == index)
        if any_lane(is_own):
            part.share = 1.0
            prepare_component(node, part)
            _run(node, part, rows, where(is_own, 1.0, 0.0), arguments, own, results, places)
            part.share = 0.0
