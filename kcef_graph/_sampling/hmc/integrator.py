"""The leapfrog integrator."""

from collections.abc import Callable

from kcef_graph._common.types import Array


def leapfrog(
    gradient_at: Callable[[Array], Array],
    position: Array,
    momentum: Array,
    gradient: Array,
    step: Array,
    steps: int,
) -> tuple[Array, Array, Array]:
    """Take `steps` steps and return the new position, momentum and log-density gradient.

    `step` broadcasts against (rows, dimensions); one step per dimension is a diagonal mass matrix.
    """
    momentum = momentum + 0.5 * step * gradient
    for remaining in reversed(range(steps)):
        position = position + step * momentum
        gradient = gradient_at(position)
        momentum += (step if remaining else 0.5 * step) * gradient
    return position, momentum, gradient
