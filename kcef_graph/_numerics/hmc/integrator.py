"""The leapfrog integrator."""

from collections.abc import Callable

from kcef_graph._common.types import Array


def leapfrog(
    value_and_force: Callable[[Array], tuple[Array, Array]],
    position: Array,
    momentum: Array,
    force: Array,
    step: Array,
    steps: int,
) -> tuple[Array, Array, Array, Array]:
    """Take one step or more, and return the position, momentum, log-density and force.

    `step` broadcasts against (chains, dimensions).
    """
    momentum = momentum + 0.5 * step * force
    for remaining in reversed(range(steps)):
        position = position + step * momentum
        log_density, force = value_and_force(position)
        momentum += (step if remaining else 0.5 * step) * force
    return position, momentum, log_density, force
