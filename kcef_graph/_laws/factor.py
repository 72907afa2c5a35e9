"""One factor of a model: a law, with the columns that it gives and those that it reads."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kcef_graph._common.errors import DataError, ExtrapolationWarning, warn
from kcef_graph._common.types import Array
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.functions import parents_read
from kcef_graph._laws.protocol import LEAK, Batch, ConditionalLaw
from kcef_graph._laws.reader import Reader
from kcef_graph._numerics.differences import central_difference, steps_at

_RANGE_MARGIN = 0.25
_NAMED = 5


def outside(ranges: Array, codes: Array, margin: float = _RANGE_MARGIN) -> Array:
    """Whether each cell lies beyond its column's training range by `margin` times that range."""
    slack = margin * (ranges[1] - ranges[0])
    return np.asarray((codes < ranges[0] - slack) | (codes > ranges[1] + slack))


def warn_outside(
    columns: Schema, ranges: Array, codes: Array, margin: float = _RANGE_MARGIN
) -> None:
    """Warn once, naming each numeric column that has values outside its training range."""
    far = outside(ranges, codes, margin)
    if not far.any():
        return
    found = [
        f"{column.name!r} was trained on {column.show(low)} to {column.show(high)} but reaches "
        f"{column.show(codes[rows, k][np.argmax(np.abs(codes[rows, k] - low))])} "
        f"({rows.sum():,} of {len(rows):,} rows)"
        for k, (column, low, high, rows) in enumerate(
            zip(columns.columns, *ranges, far.T, strict=True)
        )
        if rows.any() and (column.is_spaced or not column.levels)
    ]
    if found:
        found[_NAMED:] = [f"and so do {len(found) - _NAMED} more"] * (len(found) > _NAMED)
        warn(f"{'; '.join(found)}. The model is extrapolating there.", ExtrapolationWarning)


@dataclass(frozen=True)
class Report:
    """What a node's fit used and chose. Of the `missing` rows, which lack the node or a parent,
    it learnt from those `completed`."""

    rows: int
    missing: int
    gain: float
    settings: str
    bandwidths: tuple[float, ...]
    completed: int = 0


@dataclass(frozen=True, eq=False)
class Factor:
    """p(response | predictors), over codes.

    Attributes:
        ranges: The predictors' training ranges, or their typical ones if the node is `stated`.
        estimator: The `kg.KCEF` that the user chose for the fit, or None for the default.
    """

    name: Hashable
    response: Schema
    predictors: Schema
    ranges: Array
    law: ConditionalLaw
    report: Report
    estimator: object = None
    stated: bool = False

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return self.response.names

    @property
    def parents(self) -> tuple[Hashable, ...]:
        return self.predictors.names

    @property
    def column(self) -> Column:
        """The response of a scalar node."""
        return self.response.columns[0]

    @cached_property
    def reading(self) -> ConditionalLaw:
        """The law, ready for the codes of these parents."""
        return self.law.reading(self.predictors, LEAK if self.column.lenient else 0.0)

    def __getstate__(self) -> dict[str, Any]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @property
    def limits(self) -> Array:
        """The ranges beyond which the node extrapolates. A stated one has none, so they are NaN."""
        return np.full(self.ranges.shape, np.nan) if self.stated else self.ranges

    @property
    def is_formula(self) -> bool:
        """Whether the parents settle the node's value, so that no sampler can move it alone."""
        return self.law.rule is not None

    @property
    def operands(self) -> list[int]:
        """The positions of the parents that a formula reads. A found one may ignore some."""
        found = parents_read(rule.function) if (rule := self.law.rule) else None
        return list(range(len(self.parents))) if found is None else found

    @property
    def in_steps(self) -> "Factor":
        """The same law, giving any times as the numbers of their steps."""
        columns = (
            replace(c, clock=None, dtype="int64") if c.clock else c for c in self.response.columns
        )
        return replace(self, response=Schema(tuple(columns)))

    def require_values(self, codes: Array) -> None:
        """A law gives NaN at parents that only an intervention could bring about."""
        if self.is_formula and not self.stated and np.isnan(codes).any():
            raise DataError(
                f"Node {self.name!r} is a lookup of its parent's levels, and has no value between "
                f"them. To learn a law, declare {self.name!r} in columns=."
            )
        if np.isnan(codes).any():
            raise DataError(
                f"Node {self.name!r} is not defined at the values that its parents were given. "
                "Choose others, or extend its function to them."
            )

    def batch(self, codes: Array) -> Batch:
        return self.reading.given(codes)

    def offered(self, columns: Iterable[Column]) -> "Factor":
        """The same law, as it takes the codes of these columns for its parents."""
        pairs = enumerate(zip(columns, self.predictors.columns, strict=True))
        readers = [Reader(self.name, k, offered, expected) for k, (offered, expected) in pairs]
        if all(reader.is_plain for reader in readers):
            return self
        ranges = [
            reader.in_model_codes(own) for reader, own in zip(readers, self.ranges.T, strict=True)
        ]
        predictors = Schema(tuple(reader.offered for reader in readers))
        return replace(
            self, predictors=predictors, ranges=np.array(ranges).T, law=_Offered(self, readers)
        )

    @property
    def interpolating(self) -> "Factor":
        """The same law, taking any number for a parent whose levels are numbers."""
        found = self.offered(column.as_number() for column in self.predictors.columns)
        # The core reads such numbers by itself.
        return (
            found if found is self or self.reading.packed is None else replace(found, law=self.law)
        )

    def formula_slopes(self, codes: Array) -> Array:
        """The derivatives of a formula in each parent, before any rounding; 0 in labels."""
        rule, slopes = self.law.rule, np.zeros(codes.shape)
        if rule is None or self.column.levels:
            return slopes
        spans = self.ranges[1] - self.ranges[0]
        steps = steps_at(codes, np.where(np.isfinite(spans) & (spans > 0), spans, 1.0))

        def moved(k: int, values: Array) -> Array:
            return rule.function(np.column_stack([codes[:, :k], values, codes[:, k + 1 :]]))

        for k in self.operands:
            if not self.predictors.columns[k].levels:
                with np.errstate(all="ignore"):
                    slopes[:, k] = central_difference(partial(moved, k), codes[:, k], steps[:, k])
        return slopes

    def describe(self) -> str:
        kind = self.column.describe() if len(self.columns) == 1 else f"{len(self.columns)} columns"
        observation = self.column.observation
        if observation.exposure is not None:
            kind += f" per unit of {observation.exposure}"
        kind += ", censored" * observation.has_ranges
        given = f" | {', '.join(map(str, self.parents))}" if self.parents else ""
        source = (
            self.report.settings
            if self.stated
            else f"{self.report.rows + self.report.completed:,} rows"
        )
        return f"{self.name}{given}: {kind}, {source}"


@dataclass(frozen=True, eq=False)
class _Offered(ConditionalLaw):
    factor: Factor
    readers: list[Reader]

    def given(self, codes: Array) -> Batch:
        own = [reader.read(codes[:, reader.position]) for reader in self.readers]
        return self.factor.batch(np.column_stack(own))
