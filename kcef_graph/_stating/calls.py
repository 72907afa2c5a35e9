"""Calling a user's function on the parents' codes, and checking what it returns."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.kinds import Continuous, Integer
from kcef_graph._data.names import listing
from kcef_graph._data.schema import UNSEEN, Column, Schema
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.parametric import Parametric, ParametricBatch
from kcef_graph._laws.point_mass import PointMass
from kcef_graph._laws.protocol import Batch, ConditionalLaw, Support
from kcef_graph._laws.stated import FunctionBatch, LevelBatch
from kcef_graph._stating.forms import Statement

_SUM_TOLERANCE = 1e-6


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True, eq=False)
class Call:
    """A node's function of its parents' codes.

    Attributes:
        usual: One row of parents at which it works, to stand in for rows that cannot be passed.
        spans: The typical range of each parent, or NaN for a label.
    """

    name: Hashable
    statement: Statement
    parents: Schema
    usual: Array
    spans: Array | None = None

    @cached_property
    def _labels(self) -> list[Array]:
        return [pd.Series(column.levels).to_numpy() for column in self.parents.columns]

    def _arrays(self, codes: Array) -> list[Array]:
        """Copies in wide types, since the function may write to them or overflow a narrow one."""
        arrays = []
        for column, labels, values in zip(self.parents.columns, self._labels, codes.T, strict=True):
            if column.is_spaced and column.excludes(values).any():
                arrays.append(column.numbers(values))
            elif column.levels:
                arrays.append(labels[values.astype(np.intp)])
            elif column.clock:
                arrays.append(column.decode(values).to_numpy())
            else:
                counted = isinstance(column.kind, Integer) or "int" in column.dtype.lower()
                whole = counted and (values == np.rint(values.clip(-(2**62), 2**62))).all()
                arrays.append(values.astype(np.int64 if whole else np.float64))
        return arrays

    def result(self, codes: Array, on_overflow: Callable[[str, int], None] | None = None) -> Any:
        try:
            with np.errstate(all="ignore", over="call", under="call", call=on_overflow or _ignore):
                return self.statement(*self._arrays(codes))
        except Exception as error:
            raise DataError(
                f"The function of node {self.name!r} raised {type(error).__name__}: {error} "
                f"(it gets a NumPy array for each of its parents, {listing(self.parents.names)}, "
                "so use np.where in place of `if`, and NumPy's functions in place of math's)."
            ) from error

    def _check_shape(self, what: str, shape: tuple[int, ...], rows: int) -> None:
        if shape not in ((), (1,), (rows,)):
            raise DataError(
                f"Node {self.name!r} gives {what} of shape {shape} for {rows:,} rows. "
                "Give a single one, or a flat array with one for each row."
            )

    def values(self, codes: Array) -> pd.Series:
        """A formula's result."""
        result = self.result(codes)
        if result is None or isinstance(result, Mapping) or Parametric.of(result):
            raise DataError(
                f"The formula of node {self.name!r} returned a {type(result).__name__}. Return a "
                "value for each row, or use kg.Law for a distribution."
            )
        result = np.array(result, dtype=object) if isinstance(result, list | tuple) else result
        self._check_shape("values", np.shape(result), len(codes))
        series = pd.Series(result if np.ndim(result) else np.ravel(result)).infer_objects()
        return series if len(series) == len(codes) else series.repeat(len(codes))

    def law(self, codes: Array) -> Parametric | dict[Hashable, Array]:
        """A law's result: a distribution, or each label's probabilities."""
        overflows = []
        result = self.result(codes, lambda kind, _: overflows.append(kind))
        try:
            if isinstance(result, Mapping | pd.DataFrame):
                shares = {label: np.asarray(p, dtype=float) for label, p in result.items()}
                shapes = [p.shape for p in shares.values()]
            elif distribution := Parametric.of(result):
                shapes = [distribution.support.shape[1:]]
            else:
                raise TypeError(f"it is a {type(result).__name__}")
        except (TypeError, ValueError) as error:
            raise DataError(
                f"The law of node {self.name!r} cannot be used: {error}. Give a scipy.stats "
                "distribution of one number, or a mapping from labels to probabilities; for "
                "plain values, use kg.Formula."
            ) from error
        for shape in shapes:
            self._check_shape("parameters", shape, len(codes))
        if isinstance(result, Mapping | pd.DataFrame):
            return shares
        # A vague prior can take a parameter past what a float holds, which is no fault of the law.
        stated = cast(Parametric, distribution)
        return stated.within_floats() if overflows else stated

    def passable(self, codes: Array) -> tuple[Array, Array]:
        """The rows with `usual` in place of those that stand for no values, and which those are."""
        labelled = np.array(
            [bool(c.levels) and not c.is_spaced for c in self.parents.columns], dtype=bool
        )
        void = (~np.isfinite(codes) | (labelled & (codes == UNSEEN))).any(axis=1)
        return (np.where(void[:, None], self.usual, codes) if void.any() else codes), void

    def refuse(self, faulty: Array, codes: Array, fault: str, remedy: str) -> None:
        """Raise at the first faulty row, unless the parents' own laws rule that row out."""
        if not faulty.any():
            return
        for column, values in zip(self.parents.columns, codes.T, strict=True):
            faulty = faulty & (column.is_spaced | ~column.excludes(values))
        if not faulty.any():
            return
        pairs = zip(self.parents.names, self._arrays(codes[faulty][:1]), strict=True)
        where = ", ".join(f"{name} = {cells.plain(value[0])!r}" for name, value in pairs)
        place = f" where {where}" if where else ""
        raise DataError(f"Node {self.name!r} {fault}{place}. {remedy}.")


def _level_codes(column: Column, labels: pd.Series) -> Array:
    codes = column.level_codes(labels)
    if (unseen := codes == UNSEEN).any():
        raise DataError(
            f"Node {column.name!r} gives {cells.plain(labels.iloc[np.argmax(unseen)])!r}, but its "
            f"levels are {listing(column.levels)}. Correct the label, or name every label where "
            "the node is first stated: as the keys of its mapping, or in kg.Formula(levels=[...])."
        )
    return codes


@dataclass(frozen=True, eq=False)
class FormulaFunction:
    """A `kg.Formula` from codes to codes. It is NaN at parents that are impossible."""

    call: Call
    column: Column

    def __call__(self, codes: Array) -> Array:
        if not len(codes):
            return np.empty(0)
        codes, void = self.call.passable(codes)
        series = self.call.values(codes)
        if self.column.levels:
            values = _level_codes(self.column, series)
        elif cells.has_numbers(series):
            values = series.to_numpy(dtype=float, na_value=np.nan)
        else:
            values = cells.numbers(series, self.call.name)
        faulty = ~np.isfinite(values)
        remedy = "Make its formula hold for all values that its parents can take"
        self.call.refuse(faulty, codes, "is missing or infinite", remedy)
        return np.where(void | faulty, np.nan, values)


@dataclass(frozen=True, eq=False)
class FunctionLaw(ConditionalLaw):
    """A `kg.Law` over codes."""

    call: Call
    column: Column

    def given(self, codes: Array) -> Batch:
        spans = np.ones(codes.shape[1]) if self.call.spans is None else self.call.spans
        support = Support(is_discrete=not isinstance(self.column.kind, Continuous))
        return FunctionBatch(self._evaluate, codes, spans, support)

    def _evaluate(self, codes: Array) -> tuple[Batch, Array]:
        """The laws, and which rows have none."""
        if not len(codes):
            return PointMass(np.zeros(1)).given(codes), np.zeros(0, dtype=bool)
        codes, void = self.call.passable(codes)
        batch, faulty = self._levels(codes) if self.column.levels else self._numbers(codes)
        if faulty.any():
            batch = self._evaluate(np.where(faulty[:, None], self.call.usual, codes))[0]
        return batch, void | faulty

    def _distribution(self, codes: Array) -> Parametric:
        law = self.call.law(codes)
        if not isinstance(law, Parametric) or law.discrete != isinstance(self.column.kind, Integer):
            raise DataError(
                f"Node {self.call.name!r} is {self.column.describe()} for some rows and not for "
                "others. Return the same kind of distribution every time."
            )
        return law

    def _numbers(self, codes: Array) -> tuple[Batch, Array]:
        law = self._distribution(codes)
        faulty = np.broadcast_to(np.isnan(law.support).any(axis=0), len(codes))
        remedy = "Keep each within its range: a scale above 0, a probability from 0 to 1"
        self.call.refuse(faulty, codes, "has NaN or invalid parameters", remedy)
        return ParametricBatch(law, len(codes), lambda r: self._distribution(codes[r])), faulty

    def _levels(self, codes: Array) -> tuple[Batch, Array]:
        law, levels = self.call.law(codes), self.column.levels
        if isinstance(law, Parametric):
            numbers = np.array([*map(cells.number, levels)], dtype=float)
            if not law.discrete or np.isnan(numbers).any():
                raise DataError(
                    f"Node {self.call.name!r} takes the levels {listing(levels)}. "
                    "Give a mapping from these to their probabilities."
                )
            law = {k: np.exp(law("logpdf", x)) for k, x in zip(levels, numbers, strict=True)}
        places = np.arange(len(levels))
        if tuple(law) != levels:
            places = _level_codes(self.column, pd.Series(list(law), dtype=object))
        table = np.zeros((len(codes), len(levels)))
        for place, shares in zip(places, law.values(), strict=True):
            table[:, int(place)] += shares
        # 1 - p - q can round to just below zero.
        invalid, sums = ~(table >= -1e-12).all(axis=1), table.sum(axis=1)
        self.call.refuse(invalid, codes, "has a negative or NaN probability", "Keep each in [0, 1]")
        if (faulty := invalid | (np.abs(sums - 1) > _SUM_TOLERANCE)).any():
            fault = f"has probabilities of {listing(levels)} that sum to {sums[faulty][0]:.7g}"
            self.call.refuse(faulty, codes, fault, "Make them sum to 1")
        return LevelBatch(np.where(faulty[:, None], 1.0, np.maximum(table, 0.0))), faulty


def _caller(factor: Factor) -> FormulaFunction | FunctionLaw | None:
    found = formula.function if (formula := factor.law.formula) else factor.law
    return found if isinstance(found, FormulaFunction | FunctionLaw) else None


def statement_of(factor: Factor) -> Statement | None:
    """The user's function behind a factor, if there is one."""
    return found.call.statement if (found := _caller(factor)) else None
