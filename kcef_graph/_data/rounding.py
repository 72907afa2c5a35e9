"""Round numbers to keep in place of a table's extremes, which are single rows' values."""

import numpy as np

_STEPS = 20
"""A range is rounded outward by at most this part of itself."""


def round_step(span: float) -> float:
    """The largest of 1, 2 and 5 times a power of ten that is at most `span`."""
    power = 10.0 ** np.floor(np.log10(span))
    return float(max(digit * power for digit in (1, 2, 5) if digit * power <= span * (1 + 1e-9)))


def rounded_outwards(low: float, high: float, least_step: float = 0.0) -> tuple[float, float]:
    if not 1e-290 < high - low < np.inf:
        return float(low), float(high)
    step = max(round_step((high - low) / _STEPS), least_step)
    lower, upper = np.floor(low / step) * step, np.ceil(high / step) * step
    return min(float(f"{lower:.15g}"), float(low)), max(float(f"{upper:.15g}"), float(high))
