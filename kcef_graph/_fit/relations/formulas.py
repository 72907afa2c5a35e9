"""Sums, and products of powers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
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


def sum_text(function: Sum, names: list[str]) -> str:
    def term(size: float, name: str) -> str:
        text = spell(size)
        if text.startswith("1/"):
            return f"{name} / {text[2:]}"
        return name if size == 1 else f"{text} * {name}"

    parts = [(c, term(abs(c), name)) for c, name in zip(function.coefficients, names, strict=True)]
    parts += [(function.constant, spell(abs(function.constant)))] * bool(function.constant)
    parts.insert(0, parts.pop(int(np.argmax([c > 0 for c, _ in parts]))))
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
        for switch in np.setdiff1d(np.flatnonzero(switches), terms)[:1]:
            terms, powers = np.append(terms, switch), np.append(powers, 1.0)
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


def _judged(
    rows: Evidence, own: Precision, training: int, formula: _Formula
) -> tuple[tuple[int, ...], Relation] | None:
    """A formula's rank among its like and its relation, at the least tolerance that it needs."""
    function, terms, rounding = formula
    complete = np.flatnonzero(~np.isnan(rows.x[:, terms]).any(axis=1))
    codes, x, y = rows.codes[complete], rows.x[complete][:, terms], rows.y[complete]
    raw, kind = function(codes), rows.column.kind
    lower, upper = (0, len(rows.column.levels) - 1) if rows.column.levels else _bounds(rows)
    odd = np.sort(y if np.isfinite(raw).all() else y[~np.isfinite(raw)])
    bounded = Bounded(function, _ROUNDINGS[rounding] * own.step, lower, upper, odd[len(odd) // 2])
    values = bounded(codes)
    gap, unit = np.abs(y - values), own.unit(y)

    if isinstance(function, Sum):
        numbers, text = function.coefficients, sum_text(function, rows.names(terms))
        slopes = np.abs(numbers) * np.ones(x.shape)
    else:
        numbers, text = function.powers, _product_text(function, rows.names(terms))
        slopes = np.nan_to_num(np.abs(numbers * y[:, None] / x), posinf=0.0)
    precisions = [rows.precision(t) for t in terms]
    inherited = slopes * np.column_stack([p.unit(v) for p, v in zip(precisions, x.T, strict=True)])
    blur = np.sqrt((inherited**2).sum(axis=1) / 12)
    epsilon = 4 * max(p.epsilon for p in (own, *precisions))
    arithmetic = epsilon * (np.abs(y) + (slopes * np.abs(x)).sum(axis=1))
    # An eighth of a step is for constants, such as pounds to the kilogram, known only roughly.
    blurred = np.minimum(inherited.sum(axis=1) / 2, 5 * blur) + unit / 8
    slacks = [0 * unit, unit / 2, unit / 2 + blurred]
    misses = [gap > slack + arithmetic for slack in slacks]
    # A tolerance is too tight if a wider one explains more rows than a slip or two would.
    slips = misses[1].sum() - misses[2].sum()
    level = 2 if slips > 2 else int(np.any(misses[0] & ~misses[1]))
    agrees, margin = ~misses[level], slacks[level] + arithmetic
    if not excusable(~agrees, y):
        return None
    # A line through a few clusters would round to their labels.
    if level and len(np.unique(y)) <= FEW_VALUES:
        return None
    if level == 2:
        # With so much room, odd powers can mimic some other formula.
        if rounding != "{}" or (isinstance(function, Product) and np.any(numbers % 1)):
            return None
        expected = np.sqrt(blur**2 + unit**2 / 12) + arithmetic
        too_wide = np.mean((gap / expected)[agrees & (expected > 0)] ** 2) > 1.3
        if too_wide or np.median(blur - _INHERITED_STEPS * unit - arithmetic) > 0:
            return None
    # Through a handful of points some formula always passes, however often each is repeated.
    plain = level == 0 and np.all(np.abs(numbers) == 1) and isinstance(function, Sum)
    if not plain and len(np.unique(x[:_TRAINING_ROWS], axis=0)) < 2 * len(terms) + 6:
        return None
    held, width = rows.independent[complete] & (complete >= training), np.maximum(margin, unit / 2)
    tight = np.minimum(width / (_RIVAL_NOISE * y[agrees].std()), 0.5)
    chance = np.maximum(commonness(y, values, 2 * width * (level > 0) + arithmetic), tight)
    # Neighbouring rows of a smooth series are barely held out, so each fitted digit is a try too.
    last = function.constant if isinstance(function, Sum) else function.factor
    digits = min(sum(len(spell(abs(v)).strip("0.")) for v in (*numbers, last) if abs(v) != 1), 99)
    if not convincing(agrees[held], chance[held], _TRIES * 10.0 ** (digits * (level > 0))):
        return None

    step = own.step if level else float(not isinstance(kind, Continuous))
    absolute, relative = _envelope(blurred[agrees], y[agrees]) if level == 2 else (0.0, 0.0)
    absolute += 2 * float(arithmetic[agrees].max()) if isinstance(function, Sum) else 0.0
    relative += epsilon * (1 + np.abs(numbers).sum() * isinstance(function, Product))
    relative += 5 * 10.0**-own.digits * (level > 0)
    text = rounding.format(text if step == 1 or rounding == "{}" else f"{text}, {step:g}")
    if np.any((np.abs(raw.clip(lower, upper) - raw) > margin + unit / 2) & agrees):
        text = f"clip({text}, {lower:g}, {upper:g})"
    law = Exact(bounded, step, absolute, float(relative))
    return (level, int((~agrees).sum()), last not in (0, 1), len(text)), rows.relation(
        law, text, terms
    )


def _bounds(rows: Evidence) -> tuple[float, float]:
    lower, upper = (getattr(rows.column.kind, side) for side in ("lower", "upper"))
    return -np.inf if lower is None else lower, np.inf if upper is None else upper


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
