"""From a statement to a factor: its column's kind is read off trial rows of the parents."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data import cells
from kcef_graph._data.infer import label_column
from kcef_graph._data.kinds import Continuous, Integer
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.factor import Factor, Report
from kcef_graph._laws.parametric import Family, Parametric
from kcef_graph._laws.point_mass import Exact, PointMass
from kcef_graph._laws.protocol import ConditionalLaw
from kcef_graph._laws.stated import Shares
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.samplers import InverseCDF, draw
from kcef_graph._stating.calls import Call, FormulaFunction, FunctionLaw
from kcef_graph._stating.forms import Constant, Form, Formula, Placed, columns_of

_SINGLE_PRECISION = 4 * float(np.finfo(np.float32).eps)
_STRETCH = 4.0
_COMPARED_ROWS, _RECHECKED_ROWS = 500, 7

T = TypeVar("T")
_Built = tuple[Column, ConditionalLaw, str]
"""A node's column, its law, and what the summary calls it."""


def _probes(parents: Schema, trial: Array) -> Iterator[Array]:
    """Rows that the trial would seldom show: all levels alike, and then far numbers as well.

    A function need not work there. They only bring out rare labels and ends that move.
    """
    rng, rows = np.random.default_rng(0), trial.copy()
    for k, column in enumerate(parents.columns):
        if column.levels:
            rows[:, k] = rng.integers(len(column.levels), size=len(rows))
    yield rows.copy()
    for k, column in enumerate(parents.columns):
        if isinstance(kind := column.kind, Continuous | Integer):
            values = rows[:, k]
            width = _STRETCH * (values.clip(-1e150, 1e150).std() or abs(values[0]) or 1.0)
            far = values + width * rng.standard_normal(len(rows))
            far = np.rint(far) if isinstance(kind, Integer) else far
            rows[:, k] = np.where(column.excludes(far), values, far)
    yield rows


def _probed(method: Callable[[Array], T], call: Call, trial: Array) -> list[T]:
    results = [method(trial)]
    for rows in _probes(call.parents, trial) if trial.size else ():
        with suppress(DataError):
            results.append(method(rows))
    return results


def _levels_in_order(name: Hashable, labels: list[Any]) -> Column:
    series = pd.Series(labels, dtype=object).infer_objects()
    if not labels or series.isna().any():
        raise DataError(f"Node {name!r} has no labels, or a missing one. Give each a name.")
    levels = tuple(dict.fromkeys(map(cells.plain, series)))
    return replace(label_column(name, series), levels=levels)


def _column_of_values(name: Hashable, values: pd.Series) -> Column:
    if values.dtype.kind in "iu":
        return Column(name, Integer(), "int64")
    if values.dtype.kind == "f":
        return Column(name, Continuous(), "float64")
    if values.dtype.kind in "cmM":
        raise DataError(f"Node {name!r} gives values of type {values.dtype}. Give real numbers.")
    if values.dtype.kind == "b":
        values = pd.Series([False, True])
    elif isinstance(values.dtype, pd.CategoricalDtype):
        values = pd.Series(values.dtype.categories).astype(values.dtype)
    if values.isna().all():
        raise DataError(f"Node {name!r} gives only missing values. Correct its formula.")
    return label_column(name, values.dropna())


def _column_of_laws(name: Hashable, laws: list[Any]) -> Column:
    if not isinstance(laws[0], Parametric):
        return _levels_in_order(name, [k for law in laws if isinstance(law, dict) for k in law])
    ends = np.hstack([law.support.reshape(2, -1) for law in laws if isinstance(law, Parametric)])
    distinct = (np.unique(side[~np.isnan(side)]) for side in ends)
    lower, upper = (side[0] if len(side) == 1 else None for side in distinct)
    upper = None if lower == upper else upper
    if not laws[0].discrete:
        return Column(name, Continuous(lower, upper), "float64")
    with np.errstate(invalid="ignore"):
        points = np.r_[ends.ravel(), getattr(getattr(laws[0].source, "dist", None), "xk", ())]
        if (points % 1 > 0).any():
            raise DataError(
                f"Node {name!r} is discrete, with values that are not whole. Give a mapping from "
                "the values to their probabilities, or shift a count with kg.Formula."
            )
    return Column(name, Integer(lower, upper), "int64")


def _like(column: Column, held: Column | None) -> Column:
    """A column that stands in for another keeps its levels, or else its dtype."""
    if held is None or (column.levels and not held.levels):
        return column
    if held.levels:
        return held
    same = type(column.kind) is type(held.kind) or "float" in held.dtype.lower()
    return replace(column, dtype=held.dtype) if same else column


def _exact(function: FormulaFunction, trial: Array) -> Exact:
    """The tolerance is what rounding the parents to single precision does to the result."""
    if not isinstance(function.column.kind, Continuous):
        return Exact(function, 0.0, 0.0, 0.0)
    values, shifts = np.nan_to_num(function(trial)), np.zeros(len(trial))
    for k, column in enumerate(function.call.parents.columns):
        if isinstance(column.kind, Continuous):
            nudged = trial.copy()
            nudged[:, k] *= 1 - _SINGLE_PRECISION / 4
            with suppress(DataError):
                shifts += np.nan_to_num(np.abs(function(nudged) - values))
    sizes = np.abs(values)
    excess = float(np.quantile(np.maximum(shifts - _SINGLE_PRECISION * sizes / 2, 0), 0.999))
    spread = float(np.subtract(*np.quantile(values, [0.75, 0.25])))
    # A small difference of huge parents has no single-precision form, and a step has no slope.
    narrow = any("32" in column.dtype for column in function.call.parents.columns)
    absolute = min(4 * excess, (0.05 if narrow else 1e-3) * spread)
    return Exact(function, 0.0, absolute + 1e-12 * float(np.median(sizes)), _SINGLE_PRECISION)


def _formula(call: Call, formula: Formula, trial: Array, held: Column | None) -> _Built:
    if formula.levels is not None:
        column = _levels_in_order(call.name, list(formula.levels))
    else:
        first, *others = _probed(call.values, call, trial)
        plain = not (cells.has_numbers(first) or isinstance(first.dtype, pd.CategoricalDtype))
        column = _column_of_values(call.name, pd.concat([first, *others]) if plain else first)
    column = _like(column, held)
    return column, _exact(FormulaFunction(call, column), trial), "formula"


def _law(call: Call, trial: Array, held: Column | None) -> _Built:
    laws = _probed(call.law, call, trial)
    column = _like(_column_of_laws(call.name, laws), held)
    law = FunctionLaw(call, column)
    batch = law.given(trial)
    batch.quantile(np.full(len(trial), 0.5), np.arange(len(trial)))  # which checks every row
    if call.parents.columns:
        return column, law, "law"
    if column.levels:
        codes = np.arange(len(column.levels))
        shares = np.exp(batch.logpdf(codes + 0.0, np.zeros_like(codes)))
        return column, Shares(shares), "probabilities"
    family = Family.of(cast(Parametric, laws[0]))
    return (column, family, str(family)) if family else (column, law, "law")


def _require_rowwise(name: Hashable, law: ConditionalLaw, trial: Array) -> None:
    """Rows come in batches of any size and order, so a mean over them would be a silent error."""
    some = np.arange(min(len(trial), _RECHECKED_ROWS))[::-1]
    trial = trial[:_COMPARED_ROWS]
    whole: Any = law.given(trial)
    part: Any = law.given(trial[some])
    q, rows = np.full(len(trial), 0.7), np.arange(len(trial))
    y = whole.quantile(q, rows)
    expected = y[some], whole.logpdf(y, rows)[some]
    found = part.quantile(q[some], rows[: len(some)]), part.logpdf(y[some], rows[: len(some)])
    if not np.allclose(found, expected, rtol=1e-5, atol=1e-6, equal_nan=True):
        raise DataError(
            f"Node {name!r} gives different results for the same parents. Its function must draw "
            "no random numbers (return a distribution from a kg.Law), and must treat each row by "
            "itself (write a mean or a maximum as a number)."
        )


def _renamed(factor: Factor, name: Hashable, columns: tuple[Hashable, ...]) -> Factor:
    if factor.name == name:
        return factor
    pairs = zip(factor.response.columns, columns, strict=True)
    response = Schema(tuple(replace(column, name=label) for column, label in pairs))
    return replace(factor, name=name, response=response)


def draws_of(factor: Factor, parents: Array, rng: np.random.Generator) -> Array:
    values = draw(factor.batch(parents), HMC() if factor.columns[1:] else InverseCDF(), rng).values
    factor.require_values(values)
    return values


def _spans(parents: Schema, ranges: Array) -> Array:
    """The width of each parent's typical range, and NaN for a label."""
    spans = ranges[1] - ranges[0]
    spans = np.where(np.isfinite(spans) & (spans > 0), spans, 1.0)
    return np.where([bool(column.levels) for column in parents.columns], np.nan, spans)


def factor_for(
    name: Hashable,
    form: Form,
    parents: Schema,
    ranges: Array,
    trial: Array,
    held: Column | None,
) -> Factor:
    """`trial` has draws of the parents. `held` is a column whose levels the node must keep."""
    if isinstance(form, Placed):
        return _renamed(form.factor, name, columns_of(name, form))
    law: ConditionalLaw
    if isinstance(form, Constant):
        column = _like(_column_of_values(name, pd.Series([form.value])), held)
        law, what = PointMass(column.encode(form.value, strict=True)), "constant"
    else:
        call = Call(name, form, parents, trial[0], _spans(parents, ranges))
        if isinstance(form, Formula):
            column, law, what = _formula(call, form, trial, held)
        else:
            column, law, what = _law(call, trial, held)
        _require_rowwise(name, law, trial)
    report = Report(0, 0, np.nan, f"stated {what}", ())
    return Factor(name, Schema((column,)), parents, ranges, law, report, stated=True)
