"""The functions of found relations. Each maps rows of the parents' codes to one value a row."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import along


@dataclass(frozen=True, eq=False)
class Lookup:
    """The value that goes with one parent's code, or NaN if that is not among the sorted `keys`."""

    parent: int
    keys: Array
    values: Array

    def __call__(self, codes: Array) -> Array:
        x = codes[:, self.parent]
        place = np.searchsorted(self.keys, x).clip(max=len(self.keys) - 1)
        return np.where(self.keys[place] == x, self.values[place], np.nan)


Operand = int | Lookup
"""A numeric parent's position, or the numbers that a categorical parent's levels stand for."""


def _number(operand: Operand, codes: Array) -> Array:
    if isinstance(operand, Lookup):
        return along(codes[:, operand.parent], operand.keys, operand.values)
    return codes[:, operand]


def read(operands: tuple[Operand, ...], codes: Array) -> Array:
    return np.column_stack([_number(operand, codes) for operand in operands])


@dataclass(frozen=True, eq=False)
class Sum:
    operands: tuple[Operand, ...]
    coefficients: Array
    constant: float

    def __call__(self, codes: Array) -> Array:
        terms = read(self.operands, codes) * self.coefficients
        return np.asarray(terms.sum(axis=1) + self.constant)


@dataclass(frozen=True, eq=False)
class Product:
    operands: tuple[Operand, ...]
    powers: Array
    factor: float

    def __call__(self, codes: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(
                self.factor * (read(self.operands, codes) ** self.powers).prod(axis=1)
            )


@dataclass(frozen=True, eq=False)
class Bounded:
    """A formula held within its column's bounds.

    Attributes:
        shift: Half a step down or up, which turns rounding into a floor or a ceiling.
        undefined: The value where the formula has none, as on division by zero.
    """

    formula: Sum | Product
    shift: float
    lower: float
    upper: float
    undefined: float

    def __call__(self, codes: Array) -> Array:
        values = self.formula(codes) + self.shift
        return np.where(np.isfinite(values), values.clip(self.lower, self.upper), self.undefined)


@dataclass(frozen=True, eq=False)
class Bands:
    """The value of the interval in which a number lies. Each cut opens the band above it."""

    number: Sum
    cuts: Array
    values: Array

    def __call__(self, codes: Array) -> Array:
        return np.asarray(self.values[np.searchsorted(self.cuts, self.number(codes), "right")])


def parents_read(function: object) -> list[int] | None:
    """The positions of the parents that one of these functions reads; None for any other."""
    match function:
        case Lookup(parent=parent):
            return [parent]
        case Sum(operands=operands) | Product(operands=operands):
            return [o.parent if isinstance(o, Lookup) else o for o in operands]
        case Bounded(formula=inner) | Bands(number=inner):
            return parents_read(inner)
    return None
