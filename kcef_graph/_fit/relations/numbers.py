"""How finely a column is recorded, and the simplest number in an interval."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array

_SINGLE, _DOUBLE = 2.0**-22, 1e-13
"""Relative errors of a few operations. A double may have been written with 15 digits."""


def epsilon_of(dtype: str) -> float:
    return _SINGLE if dtype.lower().startswith(("float32", "float[")) else _DOUBLE


class Precision(NamedTuple):
    """A decimal step or 0, a count of significant digits or inf, and the error of arithmetic."""

    step: float
    digits: float
    epsilon: float

    def unit(self, values: Array) -> Array:
        """The size of each value's last digit."""
        leading = np.floor(np.log10(np.maximum(np.abs(values), 1e-300)))
        return np.asarray(np.maximum(self.step, 10.0 ** (leading + 1 - self.digits)))

    @classmethod
    def of(cls, column: Array, dtype: str) -> "Precision":
        values = np.unique(np.abs(column[np.isfinite(column) & (column != 0)][:500]))
        if not len(values):
            return cls(1.0, np.inf, _DOUBLE)
        stored = np.allclose(values.clip(max=1e38).astype(np.float32), values, rtol=1e-14, atol=0)
        epsilon = _SINGLE if stored and any(values * 64 % 1) else epsilon_of(dtype)

        def divides(unit: Array | float) -> bool:
            off = np.abs(values - np.round(values / unit) * unit) > epsilon * values
            return bool(off.mean() <= 0.02)

        most, top = 5 if epsilon == _SINGLE else 11, int(np.log10(np.median(values)) // 1)
        steps = (
            float(f"{part}e{k}") for k in range(top, top - most, -1) for part in (1, 0.5, 0.25)
        )
        step = next(filter(divides, steps), 0.0)
        for digits in range(3, most + 1):
            unit = cls(0.0, digits, epsilon).unit(values)
            if np.mean(unit > 1.5 * step) > 0.1 and divides(unit):
                # Seven to nine digits are how single precision is printed.
                return cls(step, digits, _SINGLE if 7 <= digits <= 9 else epsilon)
        return cls(step, np.inf, epsilon)


def simplest(value: float, margin: float) -> tuple[float, str]:
    """The decimal, reciprocal or fraction with the fewest digits within `margin`, and its text."""
    if abs(value) <= margin:
        return 0.0, "0"
    fraction = Fraction(value).limit_denominator(12)
    for digits in range(1, 16):
        decimal, inverse = float(f"{value:.{digits}g}"), float(f"{1 / value:.{digits}g}")
        options = [(decimal, f"{decimal:.15g}")]
        if len(str(abs(fraction)).replace("/", "")) <= digits:
            options.append((float(fraction), str(fraction)))
        if abs(inverse) > 1:
            options.append((1 / inverse, f"{'-' if value < 0 else ''}1/{abs(inverse):.15g}"))
        for option in options:
            if abs(option[0] - value) <= margin:
                return option
    return value, f"{value:.15g}"


def spell(value: float) -> str:
    return simplest(float(value), 1e-14 * abs(value))[1]
