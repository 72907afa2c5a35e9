"""A few L-BFGS steps on a convex loss whose Hessian is near the identity.

SciPy's version does not trust a first step of full length, and its handling of bounds costs as
much as our losses do. Together those double the time of a fit's likelihood path.
"""

from collections.abc import Callable

import numpy as np

from kcef_graph._common.types import Array

_MEMORY, _MOST_TRIALS = 6, 8


def _direction(gradient: Array, pairs: list[tuple[Array, Array, float]]) -> Array:
    """The two-loop recursion, over (move, change of gradient, their inner product)."""
    direction, shares = -gradient, []
    for move, change, inner in reversed(pairs):
        shares.append(np.vdot(move, direction) / inner)
        direction -= shares[-1] * change
    if pairs:
        direction *= pairs[-1][2] / np.vdot(pairs[-1][1], pairs[-1][1])
    for (move, change, inner), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / inner) * move
    return direction


def descend(
    loss: Callable[[Array], tuple[float, Array]], start: Array, steps: int, enough: float
) -> Array:
    """Take at most `steps` steps, and none that promises a fall of less than `enough`."""
    point, (value, gradient) = start, loss(start)
    pairs: list[tuple[Array, Array, float]] = []
    for _ in range(steps):
        move = _direction(gradient, pairs[-_MEMORY:])
        if not -float(np.vdot(move, gradient)) / 2 > enough:
            break
        for _ in range(_MOST_TRIALS):
            slope, (trial, following) = float(np.vdot(move, gradient)), loss(point + move)
            if trial < value + 0.1 * slope:
                break
            # To the lowest point of the parabola through what is known.
            move = move * float(np.fmax(slope / (2 * (value + slope - trial)), 0.1))
        else:
            break
        change = following - gradient
        if (inner := float(np.vdot(move, change))) > 0:
            pairs.append((move, change, inner))
        point, value, gradient = point + move, trial, following
    return point
