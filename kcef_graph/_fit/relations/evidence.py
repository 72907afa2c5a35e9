"""The rows that a search reads, and the test that a relation must pass on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.schema import Column, Schema
from kcef_graph._fit.relations.numbers import Precision
from kcef_graph._fit.rows import Sample
from kcef_graph._laws.functions import Lookup, Operand, read
from kcef_graph._laws.point_mass import Exact

ERROR_SHARE = 0.02
"""The share of rows that typing errors may break."""
_FALSE_FIND = 1e-6


class Relation(NamedTuple):
    law: Exact
    text: str
    parents: list[int]


def excusable(broken: Array, y: Array) -> bool:
    """Whether few rows break a relation, also beside those that leave the commonest value.

    In a column of two values, nothing tells a typing error from a true exception.
    """
    counts = np.unique(y, return_counts=True)[1]
    varied = len(y) - counts.max() if len(counts) > 2 else 0
    return bool(broken.sum() <= min(np.ceil(ERROR_SHARE * len(y)), 0.1 * varied))


def commonness(y: Array, values: Array, margin: Array | float = 0.0) -> Array:
    """The share of `y` within `margin` of each value: the chance that a blind guess agrees."""
    y = np.sort(y)
    within = y.searchsorted(values + margin, "right") - y.searchsorted(values - margin)
    return np.asarray(within / len(y))


def convincing(agrees: Array, chance: Array, tries: float) -> bool:
    """Whether held-out rows rule out a rival under which each would agree only by its `chance`.

    Both sides allow typing errors. Under the rival their likelihood ratio has mean 1, so by
    Markov's inequality any of the `tries` passes with probability at most `_FALSE_FIND`.
    """
    rival = np.maximum(chance, 1e-6) * (1 - ERROR_SHARE)
    ratio = np.where(agrees, (1 - ERROR_SHARE) / rival, ERROR_SHARE / (1 - rival))
    return bool(np.log(ratio).sum() > np.log(tries / _FALSE_FIND))


@dataclass(frozen=True, eq=False)
class Evidence:
    """Rows of the whole table that have the `output` column. Parents may have gaps."""

    schema: Schema
    inputs: list[int]
    output: int
    sample: Sample

    @property
    def column(self) -> Column:
        return self.schema.columns[self.output]

    @cached_property
    def parents(self) -> list[Column]:
        return [self.schema.columns[k] for k in self.inputs]

    @cached_property
    def codes(self) -> Array:
        return self.sample.values[:, self.inputs]

    @cached_property
    def y(self) -> Array:
        return self.sample.values[:, self.output]

    @cached_property
    def numeric(self) -> list[int]:
        """The parents that are numbers, or whose levels are."""
        return [k for k, p in enumerate(self.parents) if all(isinstance(v, Real) for v in p.levels)]

    def operands(self, terms: Array | list[int]) -> tuple[Operand, ...]:
        """The way to read these columns of `x` from the parents' codes."""
        levels = ((self.numeric[t], self.parents[self.numeric[t]].levels) for t in terms)
        return tuple(
            Lookup(k, np.arange(len(own), dtype=float), np.array(own, float)) if own else k
            for k, own in levels
        )

    @cached_property
    def x(self) -> Array:
        """The values of the numeric parents."""
        return read(self.operands(list(range(len(self.numeric)))), self.codes)

    @cached_property
    def precision(self) -> Callable[[int], Precision]:
        """The precision of a column of `x`, worked out when first asked for."""
        return cache(lambda t: Precision.of(self.x[:, t], self.parents[self.numeric[t]].dtype))

    def relation(self, law: Exact, text: str, terms: Array | list[int]) -> Relation:
        return Relation(law, text, [self.numeric[t] for t in terms])

    def names(self, terms: Array | list[int]) -> list[str]:
        """Names as in a pandas expression, where backticks keep an odd one whole."""
        names = (str(self.parents[self.numeric[t]].name) for t in terms)
        return [name if name.replace(".", "_").isidentifier() else f"`{name}`" for name in names]

    @cached_property
    def independent(self) -> Array:
        """Marks one row of each group, and one of each set of copies.

        Equal rows are not copies if the other columns have too few combinations to avoid them.
        """
        values, first = self.sample.values, np.zeros(len(self.y), dtype=bool)
        first[self.sample.starts] = True
        others = [(k, c) for k, c in enumerate(self.schema.columns) if k != self.output]
        continuous = any(isinstance(c.kind, Continuous) for _, c in others)
        if continuous or math.prod(len(np.unique(values[:, k])) for k, _ in others) > len(values):
            first &= ~pd.DataFrame(values).duplicated().to_numpy()
        return first
