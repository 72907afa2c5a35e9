"""The kinds of column that a user can declare."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

from kcef_graph._common.errors import DataError


@dataclass(frozen=True)
class Continuous:
    """A real-valued column, with optional bounds and point masses.

    Args:
        lower: The smallest possible value, or None for no bound.
        upper: The largest possible value, or None for no bound.
        atoms: Exact values that have a probability of their own, such as the zeros of rainfall.

    Raises:
        DataError: The bounds are not in order, or an atom is not a finite number within them.

    >>> Continuous(lower=0, atoms=[0])
    Continuous(lower=0.0, upper=None, atoms=(0.0,))
    """

    lower: float | None = None
    upper: float | None = None
    atoms: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        lower, upper = _bounds(self.lower, self.upper)
        given = self.atoms if isinstance(self.atoms, Iterable) else (self.atoms,)
        atoms = tuple(sorted({_finite(atom, "An atom") for atom in given}))
        for atom in atoms:
            if (lower is not None and atom < lower) or (upper is not None and atom > upper):
                raise DataError(
                    f"The atom {atom} lies outside lower={lower}, upper={upper}. "
                    "Widen the bounds or remove the atom."
                )
        object.__setattr__(self, "lower", lower)
        object.__setattr__(self, "upper", upper)
        object.__setattr__(self, "atoms", atoms)


@dataclass(frozen=True)
class Integer:
    """A column of whole numbers, each with a true probability.

    Args:
        lower: The smallest possible value, or None for no bound.
        upper: The largest possible value, or None for no bound.

    Raises:
        DataError: The bounds are not whole numbers in order.

    >>> Integer(1, 5)
    Integer(lower=1, upper=5)
    """

    lower: int | None = None
    upper: int | None = None

    def __post_init__(self) -> None:
        for side, bound in zip(("lower", "upper"), _bounds(self.lower, self.upper), strict=True):
            if bound is not None and not bound.is_integer():
                raise DataError(
                    f"Integer needs whole bounds, but {side}={bound}. Round it, or use Continuous."
                )
            object.__setattr__(self, side, None if bound is None else int(bound))


@dataclass(frozen=True)
class Categorical:
    """A column of labels. Its levels are the distinct values in the training table.

    >>> kg.fit({"k": [1, 2] * 9}, columns={"k": kg.Categorical()})["k"].given().pdf(1).round(1)
    array([0.5])
    """


@dataclass(frozen=True)
class Time:
    """A column of dates, times of day or durations, as pandas or Python values or as text.

    It is modelled as a whole number of the coarsest steps that hold its cells, such as months, days
    or quarter hours. Draws keep its form and time zone. A graph that names such a column needs no
    declaration. `DataError` is raised if a cell is no time, or if day and month could be swapped.

    >>> days = {"day": np.arange("2024-03-01", "2024-05-01", dtype="datetime64[D]")}
    >>> str(kg.fit(days, columns={"day": kg.Time()})["day"].given().ppf(0.25)[0])[:7]
    '2024-03'
    """


Kind: TypeAlias = Continuous | Integer | Categorical
Declared: TypeAlias = Kind | Time


def _bounds(lower: Any, upper: Any) -> tuple[float | None, float | None]:
    low = None if lower is None or lower == -math.inf else _finite(lower, "The lower bound")
    high = None if upper is None or upper == math.inf else _finite(upper, "The upper bound")
    if low is not None and high is not None and low >= high:
        raise DataError(
            f"The lower bound {lower} must be below the upper bound {upper}. "
            "Use Categorical() for a constant column."
        )
    return low, high


def _finite(value: Any, role: str) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise DataError(f"{role} must be a finite number, not {value!r}.")
    return float(value)
