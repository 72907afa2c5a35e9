"""Sums, and products of powers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical, Continuous, Integer
from kcef_graph._data.schema import Column
from kcef_graph._data.support import FEW_VALUES
from kcef_graph._fit.relations.evidence import Evidence, Relation, commonness, convincing, excusable
from kcef_graph._fit.relations.numbers import Precision, epsilon_of, spell
from kcef_graph._fit.relations.regression import sparse_line
from kcef_graph._laws.functions import Bounded, Product, Sum
from kcef_graph._laws.point_mass import Exact

_TRAINING_ROWS = 400
_ROUNDINGS = {"{}": 0.0, "floor({})": -0.499999, "ceil({})": 0.499999}
_SNAPS = (10.0, 3.0, 0.3)
_TRIES = 2 * len(_ROUNDINGS) * len(_SNAPS) * 3
"""Two families, and three tolerances for each formula."""
_RIVAL_NOISE = 0.01
"""The rival is a regression whose noise is this share of the spread, or the tolerance if more."""
_INHERITED_STEPS = 1.5
"""A column is no function of parents whose rounding blurs it by more of its own steps."""


class _Formula(NamedTuple):
    function: Sum | Product
    terms: Array
    rounding: str

    @property
    def numbers(self) -> Array:
        return (
            self.function.coefficients if isinstance(self.function, Sum) else self.function.powers
        )


def sum_text(function: Sum, names: list[str]) -> str:
    def term(size: float, name: str) -> str:
        text = spell(size)
        if text.startswith("1/"):
            return f"{name} / {text[2:]}"
        return name if size == 1 else f"{text} * {name}"

    parts = [(c, term(abs(c), name)) for c, name in zip(function.coefficients, names, strict=True)]
    if function.constant:
        parts.append((function.constant, spell(abs(function.constant))))
    first_positive = int(np.argmax([c > 0 for c, _ in parts]))
    parts.insert(0, parts.pop(first_positive))
    text = " ".join(f"{'+' if c > 0 else '-'} {part}" for c, part in parts)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def _product_text(function: Product, names: list[str]) -> str:
    above, below = [spell(function.factor)] * (function.factor != 1), [""]
    for power, name in zip(function.powers, names, strict=True):
        text = spell(abs(power))
        raised = name if text == "1" else f"{name}**({text})" if "/" in text else f"{name}**{text}"
        (above if power > 0 else below).append(raised)
    return (" * ".join(above) or "1") + " / ".join(below)


def _product(rows: Evidence, terms: Array, powers: Array, size: float) -> tuple[Product, Array]:
    """Logarithms hide the sign, and any parent of zeros and ones that switches the product off."""
    values = Product(rows.operands(terms), powers, size)(rows.codes)
    if (off := (rows.y == 0) & (np.abs(values) > 0)).any():
        switches = ((rows.x == 1) | (rows.y == 0)[:, None]).mean(axis=0) > 0.95
        switches &= (rows.x[off] == 0).mean(axis=0) > 0.95
        if len(unused := np.setdiff1d(np.flatnonzero(switches), terms)):
            terms, powers = np.append(terms, unused[0]), np.append(powers, 1.0)
    negative = np.nansum(np.sign(values) * np.sign(rows.y)) < 0
    return Product(rows.operands(terms), powers, -size if negative else size), terms


def _candidates(rows: Evidence, own: Precision, training: int, logged: bool) -> Iterator[_Formula]:
    x, y = rows.x[:training], rows.y[:training]
    # Single precision in a parent limits the agreement, however the column itself is kept.
    epsilon = max(own.epsilon, *(epsilon_of(parent.dtype) for parent in rows.parents))
    error = own.unit(y) / 2 + epsilon * (np.abs(y) + np.abs(rows.y).mean())
    for rounding, shift in _ROUNDINGS.items() if own.step else [("{}", 0.0)]:
        centre = y - shift * own.step
        if logged:
            logs = np.log(np.abs(x)), np.log(np.abs(np.where(y == 0, 0, centre)))
            line = sparse_line(*logs, error / np.abs(centre))
        else:
            line = sparse_line(x, centre, error)
        if line is None:
            return
        for errors in _SNAPS:
            *slopes, last = line.snapped(errors, logged).tolist()
            if not all(slopes):
                continue
            if logged:
                yield _Formula(*_product(rows, line.terms, np.array(slopes), last), rounding)
            else:
                function = Sum(rows.operands(line.terms), np.array(slopes), last)
                yield _Formula(function, line.terms, rounding)


def _envelope(slack: Array, y: Array) -> tuple[float, float]:
    """An absolute or a relative tolerance that covers `slack`, whichever is tighter."""
    absolute, relative = slack.max(), np.max(slack / np.abs(y), initial=0, where=slack > 0)
    return (
        (0.0, float(relative)) if relative * np.abs(y).mean() < absolute else (float(absolute), 0.0)
    )


class _Tolerance(NamedTuple):
    """How far each row may be from a formula.

    Attributes:
        level: 0 for arithmetic alone, 1 with the column's rounding, 2 with `inherited` too.
    """

    level: int
    arithmetic: Array
    unit: Array
    inherited: Array

    @property
    def margin(self) -> Array:
        parts = [self.arithmetic, self.unit / 2, self.inherited]
        return np.asarray(sum(parts[: self.level + 1]))


def _tolerance(gap: Array, arithmetic: Array, unit: Array, units: Array) -> _Tolerance | None:
    """The least that rounding calls for. `units` holds the effect of each parent's last digit."""
    blur = np.sqrt((units**2).sum(axis=1) / 12)
    worst = np.minimum(units.sum(axis=1) / 2, 5 * blur)
    expected = np.hypot(blur, unit / np.sqrt(12)) + arithmetic
    near = (gap <= unit + worst + arithmetic) & (expected > 0)
    variance = np.sum((gap / expected)[near] ** 2) / max(near.sum(), 1)
    # Rounded parents leave errors of a known variance. Far smaller ones have some other cause.
    rounded = variance > 0.3 and np.median(blur - _INHERITED_STEPS * unit - arithmetic) <= 0
    # An eighth of a step is for constants, such as pounds to the kilogram, known only roughly.
    options = [_Tolerance(k, arithmetic, unit, rounded * worst + unit / 8) for k in range(3)]
    exact, own, wide = (np.sum(gap > option.margin) for option in options)
    if own - wide > 2:
        return options[2] if variance < 1.3 else None
    return options[int(exact > own)]


def _digits(value: float) -> int:
    return 0 if abs(value) == 1 else len(spell(abs(value)).strip("0."))


def _plausible(formula: _Formula, level: int, x: Array, y: Array) -> bool:
    """Whether a formula is too simple, for the room that it has, to be mimicking something else."""
    numbers, is_sum = formula.numbers, isinstance(formula.function, Sum)
    if level == 2:
        simple = len(numbers) == 1 or max(map(_digits, numbers)) <= 3
        if formula.rounding != "{}" or not (simple if is_sum else np.all(numbers % 1 == 0)):
            return False
    # A line through a few clusters rounds to their labels, and some formula fits any few points.
    if level and len(np.unique(y)) <= FEW_VALUES:
        return False
    plain = level == 0 and is_sum and bool(np.all(np.abs(numbers) == 1))
    return plain or len(np.unique(x[:_TRAINING_ROWS], axis=0)) >= 2 * len(numbers) + 6


def _bounded(column: Column, formula: _Formula, step: float, codes: Array, y: Array) -> Bounded:
    if isinstance(kind := column.kind, Categorical):
        kind = Integer(0, len(column.levels) - 1)
    lower = -np.inf if kind.lower is None else kind.lower
    upper = np.inf if kind.upper is None else kind.upper
    undefined = ~np.isfinite(formula.function(codes))
    seen, counts = np.unique(y[undefined] if undefined.any() else y, return_counts=True)
    # The commonest value, or else a round one: a median could be one row's alone.
    usual = seen[counts.argmax()] if counts.max() > 1 else float(f"{np.median(seen):.1g}")
    return Bounded(formula.function, _ROUNDINGS[formula.rounding] * step, lower, upper, usual)


def _judged(
    rows: Evidence, own: Precision, training: int, formula: _Formula
) -> tuple[tuple[int, ...], Relation] | None:
    """A formula's rank among its like and its relation, if the rows confirm it."""
    (function, terms, rounding), numbers = formula, formula.numbers
    complete = np.flatnonzero(~np.isnan(rows.x[:, terms]).any(axis=1))
    codes, x, y = rows.codes[complete], rows.x[complete][:, terms], rows.y[complete]
    bounded = _bounded(rows.column, formula, own.step, codes, y)
    is_sum = isinstance(function, Sum)
    if isinstance(function, Sum):
        last, text = function.constant, sum_text(function, rows.names(terms))
        slopes = np.abs(numbers) * np.ones(x.shape)
    else:
        last, text = function.factor, _product_text(function, rows.names(terms))
        slopes = np.nan_to_num(np.abs(numbers * y[:, None] / x), posinf=0.0)
    precisions = [rows.precision(t) for t in terms]
    units = slopes * np.column_stack([p.unit(v) for p, v in zip(precisions, x.T, strict=True)])
    epsilon = 4 * max(p.epsilon for p in (own, *precisions))
    arithmetic = epsilon * (np.abs(y) + (slopes * np.abs(x)).sum(axis=1))
    gap = np.abs(y - (values := bounded(codes)))
    if (tolerance := _tolerance(gap, arithmetic, own.unit(y), units)) is None:
        return None
    level, margin = tolerance.level, tolerance.margin
    agrees, held = gap <= margin, rows.independent[complete] & (complete >= training)
    if not (excusable(~agrees, y) and _plausible(formula, level, x, y)):
        return None
    tight = np.maximum(margin, tolerance.unit / 2) / (_RIVAL_NOISE * y[agrees].std())
    chance = np.maximum(commonness(y, values, 2 * margin), np.minimum(tight, 0.5))
    # Neighbouring rows of a smooth series are barely held out, so each fitted digit is a try too.
    digits = min(sum(map(_digits, (*numbers, last))), 99) if level else 0
    if not convincing(agrees[held], chance[held], _TRIES * 10.0**digits):
        return None

    step = own.step if level else float(not isinstance(rows.column.kind, Continuous))
    absolute, relative = _envelope((level > 1) * tolerance.inherited[agrees], y[agrees])
    absolute += 2 * float(arithmetic[agrees].max()) * is_sum
    relative += epsilon * (1 if is_sum else 1 + float(np.abs(numbers).sum()))
    relative += 5 * 10.0**-own.digits * (level > 0)
    text = rounding.format(text if step == 1 or rounding == "{}" else f"{text}, {step:g}")
    raw = function(codes)
    clipped = np.abs(raw.clip(bounded.lower, bounded.upper) - raw) > margin + 0.6 * step
    if np.any(agrees & clipped):
        text = f"clip({text}, {bounded.lower:g}, {bounded.upper:g})"
    rank = level, int((~agrees).sum()), last not in (0, 1), len(text)
    return rank, rows.relation(Exact(bounded, step, absolute, relative), text, terms)


def find_formula(rows: Evidence) -> Relation | None:
    """Fit to the first groups and test on the others. Levels count as numbers if 0, 1, ..."""
    levels, starts = rows.column.levels, rows.sample.starts
    if not rows.numeric or levels != tuple(range(len(levels))):
        return None
    own = Precision.of(rows.y, rows.column.dtype)
    training = int(starts[min(len(starts) // 2, _TRAINING_ROWS)])
    formulas = (f for logged in (False, True) for f in _candidates(rows, own, training, logged))
    found = filter(None, (_judged(rows, own, training, formula) for formula in formulas))
    return min(found, key=lambda pair: pair[0], default=(None, None))[1]
