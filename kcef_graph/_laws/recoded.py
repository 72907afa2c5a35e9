"""A fitted node in a model that codes its parents otherwise than its own table did."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.names import listing
from kcef_graph._data.schema import UNSEEN, Column, Schema
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.numbered import reading_numbers
from kcef_graph._laws.point_mass import Exact
from kcef_graph._laws.protocol import Batch, Gradient


@dataclass(frozen=True, eq=False)
class Translation:
    """From one column's codes to another's. What the second lacks becomes NaN."""

    source: Column
    target: Column

    @cached_property
    def _table(self) -> Array:
        if not self.target.levels:
            return np.array([*map(cells.number, self.source.levels), None], dtype=float)
        codes = self.target.level_codes(pd.Series(self.source.levels, dtype=object))
        return np.append(np.where(codes == UNSEEN, np.nan, codes), np.nan)

    def __call__(self, codes: Array) -> Array:
        if self.source.shares_codes(self.target):
            return codes
        if self.source.clock and self.target.clock:
            return self.target.clock.encode(self.source.decode(codes), self.source.name)
        if self.source.clock or self.target.clock:
            raise DataError(
                f"Column {self.source.name!r} holds times for one node and not for another. "
                "Fit both to the same kind of column."
            )
        if self.source.levels:
            return np.asarray(self._table[np.nan_to_num(codes, nan=UNSEEN).astype(np.intp)])
        found = self.target.level_codes(pd.Series(codes))
        return np.where(found == UNSEEN, np.nan, found)


@dataclass(frozen=True, eq=False)
class Recoded:
    """`factor` as it was fitted, reading the codes of `offered`."""

    factor: Factor
    offered: Schema

    takes_codes: ClassVar[bool] = True

    @cached_property
    def _translations(self) -> list[Translation]:
        return list(map(Translation, self.offered.columns, self.factor.predictors.columns))

    def translate(self, codes: Array) -> Array:
        """A value that the model allows and the fit never saw is refused."""
        result = np.empty(codes.shape)
        for k, translation in enumerate(self._translations):
            found = translation(codes[:, k])
            unknown = np.isnan(found) & ~np.isnan(codes[:, k])
            if (lost := unknown & ~translation.source.excludes(codes[:, k])).any():
                raise self._refusal(translation, codes[lost, k])
            result[:, k] = np.where(unknown, UNSEEN, found)
        return result

    def _refusal(self, translation: Translation, codes: Array) -> DataError:
        source, target = translation.source, translation.target
        known = f"the levels {listing(target.levels)}" if target.levels else "numbers"
        remedy = "Make the two agree, or fit the node on rows that have it"
        if target.is_spaced:
            remedy = f"It is a lookup of those levels. To learn a law, declare {self.factor.name!r}"
            remedy += " in columns="
        elif not source.levels:
            remedy += f", or with columns={{{source.name!r}: kg.Continuous()}}"
        return DataError(
            f"Node {self.factor.name!r} was fitted with {known} for its parent {source.name!r}, "
            f"which here can be {cells.plain(source.decode(codes[:1])[0])!r}. {remedy}."
        )

    def given(self, codes: Array) -> Batch:
        return self.factor.batch(self.translate(codes))

    def gradient_at(self, codes: Array, y: Array) -> Gradient:
        return self.factor.logpdf_and_gradient(self.translate(codes), y)

    def __call__(self, codes: Array) -> Array:
        """The function of a factor that is an exact relation."""
        return cast(Exact, self.factor.law).function(self.translate(codes))


def recoding_of(factor: Factor) -> Recoded | None:
    found = factor.law.function if isinstance(factor.law, Exact) else factor.law
    return found if isinstance(found, Recoded) else None


def reading(factor: Factor, offered: Schema) -> Factor:
    """The factor with these columns as its parents."""
    if recoding := recoding_of(factor):
        factor = replace(recoding.factor, name=factor.name, response=factor.response)
    pairs = list(zip(factor.predictors.columns, offered.columns, strict=True))
    if all(own.coding == other.coding for own, other in pairs):
        return factor if factor.predictors == offered else replace(factor, predictors=offered)
    others = np.array([own.levels != other.levels for own, other in pairs])
    factor = reading_numbers(factor, others)
    pairs = list(zip(factor.predictors.columns, offered.columns, strict=True))
    recoded, ranges = Recoded(factor, offered), factor.ranges.copy()
    counts = np.array([len(column.levels) for column in offered.columns])
    every_level = np.minimum(np.arange(max(counts.max(), 1))[:, None], counts - 1)
    recoded.translate(np.where(counts > 0, every_level, np.nan))
    for k, (own, other) in enumerate(pairs):
        if other.levels:
            ranges[:, k] = 0, len(other.levels) - 1
        elif own.clock:
            ranges[:, k] = Translation(own, other)(ranges[:, k])
        elif own.levels:
            values = Translation(own, other)(np.arange(len(own.levels)))
            ranges[:, k] = np.fmin.reduce(values), np.fmax.reduce(values)
    # An exact relation stays one, since evidence on it is handled by solving.
    law = replace(factor.law, function=recoded) if isinstance(factor.law, Exact) else recoded
    return replace(factor, predictors=offered, ranges=ranges, law=law)
