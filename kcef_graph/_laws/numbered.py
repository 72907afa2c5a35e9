"""Numeric levels as the numbers that they are, so that a value between them has a code too."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.schema import UNSEEN, Schema
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.functions import Bands, Bounded, Lookup, Product, Sum
from kcef_graph._laws.point_mass import Exact, PointMass
from kcef_graph._laws.protocol import ScalarBatch, Stratum


@dataclass(frozen=True, eq=False)
class Numbered:
    """The law of `factor`, whose values are the `numbers` of its levels and not their positions."""

    factor: Factor
    numbers: Array

    takes_codes: ClassVar[bool] = True

    def given(self, codes: Array) -> "NumberedBatch":
        return NumberedBatch(cast(ScalarBatch, self.factor.batch(codes)), self.numbers)


@dataclass(frozen=True, eq=False)
class NumberedBatch:
    levels: ScalarBatch
    numbers: Array

    @property
    def size(self) -> int:
        return self.levels.size

    def _below(self, y: Array) -> Array:
        return np.searchsorted(self.numbers, y, "right") - 1.0

    def _numbers(self, codes: Array) -> Array:
        return np.asarray(np.interp(codes, np.arange(len(self.numbers)), self.numbers))

    def logpdf(self, y: Array, rows: Array) -> Array:
        return self.levels.logpdf(np.where(np.isin(y, self.numbers), self._below(y), UNSEEN), rows)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        return np.zeros(len(y))

    def cdf(self, y: Array, rows: Array) -> Array:
        return self.levels.cdf(self._below(y), rows)

    def sf(self, y: Array, rows: Array) -> Array:
        return self.levels.sf(self._below(y), rows)

    def ppf(self, q: Array, rows: Array) -> Array:
        return self._numbers(self.levels.ppf(q, rows))

    def is_atom(self, y: Array) -> Array:
        return np.ones(len(y), dtype=bool)

    def moments(self) -> tuple[Array, Array]:
        rows = np.arange(self.size)
        shares = np.exp([self.logpdf(np.full(self.size, y), rows) for y in self.numbers]).T
        mean = shares @ self.numbers
        return mean, np.vecdot(shares, (self.numbers - mean[:, None]) ** 2)

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        return self._numbers(self.levels.split(rng)[0]), []


def giving_numbers(factor: Factor) -> Factor:
    """The same factor, with its own numeric levels as the atoms of a number."""
    knots = factor.column.knots or ()
    column = replace(factor.column.as_number(), kind=Continuous(atoms=knots), knots=())
    law: Any = Numbered(factor, np.array(knots))
    if isinstance(factor.law, PointMass):
        law = PointMass(factor.column.numbers(factor.law.value))
    return replace(factor, response=Schema((column,)), law=law)


def _direct(formula: Sum | Product, parents: Container[int]) -> Any:
    operands = (
        o.parent if isinstance(o, Lookup) and o.parent in parents else o for o in formula.operands
    )
    return replace(formula, operands=tuple(operands))


def reading_numbers(factor: Factor, wanted: Array | bool = True) -> Factor:
    """The same factor, with the `wanted` parents' numeric levels read as any number.

    A factor that looks its levels up has no value between them, and comes back as it is.
    """
    columns, law = factor.predictors.columns, factor.law
    spaced = np.array([column.is_spaced for column in columns], dtype=bool)
    if not (chosen := np.flatnonzero(spaced & wanted).tolist()):
        return factor
    if isinstance(law, Exact) and isinstance(bands := law.function, Bands):
        law = replace(law, function=replace(bands, number=_direct(bands.number, chosen)))
    elif isinstance(law, Exact) and isinstance(bounded := law.function, Bounded):
        law = replace(law, function=replace(bounded, formula=_direct(bounded.formula, chosen)))
    elif getattr(law, "takes_codes", False):
        return factor
    ranges = factor.ranges.copy()
    for k in chosen:
        ranges[:, k] = columns[k].numbers(ranges[:, k])
    parents = tuple(c.as_number() if k in chosen else c for k, c in enumerate(columns))
    return replace(factor, predictors=Schema(parents), ranges=ranges, law=law)
