"""Bands of a number, and lookups from a discrete parent."""

from itertools import combinations, pairwise

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.schema import Column
from kcef_graph._fit.relations.evidence import (
    ERROR_SHARE,
    Evidence,
    Relation,
    commonness,
    convincing,
    excusable,
)
from kcef_graph._fit.relations.formulas import sum_text
from kcef_graph._fit.relations.numbers import epsilon_of
from kcef_graph._laws.functions import Bands, Lookup, Sum
from kcef_graph._laws.point_mass import Exact

_MAX_BANDS = 30
_MAX_PAIRED = 30
_SCREEN_ROWS = 300
_RIVAL_NOISE = 0.25
"""The rival to bands cuts the number after adding noise of this share of its spread."""
_WIDEST_GAP = 15
"""In typical spacings of the rows. Classes that lie further apart were not cut from one number."""


def _exact(function: Bands | Lookup, column: Column) -> Exact:
    return Exact(function, 0.0, 0.0, epsilon_of(column.dtype))


def _cut(below: Array, above: Array, closed_right: bool) -> tuple[float, bool] | None:
    """The simplest point that best parts two sorted bands, and whether the upper one holds it."""
    points = np.union1d(below, above)
    if len(points) < 3:
        return None
    errors = above.searchsorted(points[1:]) - below.searchsorted(points[1:])
    low, high = points[errors.argmin() :][:2]
    spacing = max(2 * np.ptp(np.percentile(band, [25, 75])) / len(band) for band in (below, above))
    grid = np.percentile(np.delete(np.diff(points), errors.argmin()), 90)
    if high - low > 1.01 * grid + _WIDEST_GAP * spacing:
        return None
    top = int(np.log10(max(abs(low), abs(high))) // 1) + 1
    for step in (part * 10.0**k for k in range(top, top - 15, -1) for part in (1, 0.5)):
        if low <= (cut := float(f"{round((low + high) / 2 / step) * step:.12g}")) <= high:
            return cut, cut == high if closed_right else cut > low
    return float(high), True


def _bands(rows: Evidence, terms: list[int], tries: int) -> Relation | None:
    number = Sum(rows.operands(terms), np.ones(len(terms)), 0.0)
    known = ~np.isnan(x := number(rows.codes))
    # Dropping the digits that are only arithmetic puts 0.1 + 0.2 on the cut at 0.3.
    error = 4 * max(rows.precision(t).epsilon for t in terms) * np.median(np.abs(x[known])) + 1e-300
    x, y = np.round(x[known], -int(np.log10(error) // 1) - 1), rows.y[known]
    members = {value: np.sort(x[y == value]) for value in np.unique(y)}
    values = np.array(sorted(members, key=lambda value: np.median(members[value])))
    right = bool(rows.column.intervals) and "right" in rows.column.category_dtype
    found = [cut for a, b in pairwise(values) if (cut := _cut(members[a], members[b], right))]
    cuts = np.array([cut + (-error if upper else error) for cut, upper in found])
    if not 0 < len(cuts) == len(values) - 1 or np.any(np.diff(cuts) <= 0):
        return None
    band = cuts.searchsorted(x, "right")
    agrees = values[band] == y
    edges = np.r_[-np.inf, cuts, np.inf]
    noise = _RIVAL_NOISE * np.ptp(np.percentile(x, [16, 84])) / 2
    below, above = (edges[band] - x) / noise, (edges[band + 1] - x) / noise
    # Typing errors fall anywhere. Errors that crowd the cuts are noise, which new rows will have.
    near = np.minimum(-below, above) < 0.25
    crowded = special.bdtrc((near & ~agrees).sum() - 1, (~agrees).sum(), near.mean()) < 0.01
    # Only the two rows beside a cut have a say in it, and the others are as good as held out.
    held = rows.independent[known]
    held[np.argsort(np.minimum(-below, above))[: 2 * len(cuts)]] = False
    chance = np.maximum(special.ndtr(above) - special.ndtr(below), 0.5)
    # A rare label at one end of a number must carry the test on its own rows.
    rarer = agrees[held & (band != np.bincount(band).argmax())]
    if crowded or not convincing(rarer, np.full(len(rarer), 0.5), tries):
        return None
    if not (excusable(~agrees, y) and convincing(agrees[held], chance[held], tries)):
        return None
    text = sum_text(number, rows.names(terms))
    labels = [rows.column.levels[int(v)] if rows.column.levels else f"{v:g}" for v in values]
    cases = [
        f"{label} if {text} {'<' if upper else '<='} {cut:.12g}"
        for label, (cut, upper) in zip(labels, found, strict=False)
    ]
    law = _exact(Bands(number, cuts, values), rows.column)
    return rows.relation(law, ", ".join([*cases, f"else {labels[-1]}"]), terms)


def find_bands(rows: Evidence) -> Relation | None:
    """Try each numeric parent, and then each sum of two."""
    count, width = len(np.unique(rows.y)), len(rows.numeric)
    if count > _MAX_BANDS:
        return None
    options = [[t] for t in range(width)]
    if width <= _MAX_PAIRED:
        options += map(list, combinations(range(width), 2))
    for terms in options:
        x = rows.x[:_SCREEN_ROWS, terms].sum(axis=1)
        y = rows.y[np.argsort(x)[: np.isfinite(x).sum()]]
        ordered = len(y) > count and np.count_nonzero(np.diff(y)) < count + 5 * ERROR_SHARE * len(y)
        if ordered and (found := _bands(rows, terms, len(options))):
            return found
    return None


def _commonest(key: Array, y: Array) -> tuple[Array, Array]:
    """For each key from 0, its commonest value and how many rows have it."""
    seen, value = np.unique(y, return_inverse=True)
    pairs, counts = np.unique(key * len(seen) + value, return_counts=True)
    owner, value = np.divmod(pairs, len(seen))
    last_of_each_key = np.bincount(owner).cumsum() - 1
    best = np.lexsort((counts, owner))[last_of_each_key]
    return seen[value[best]], counts[best]


def _lookup(rows: Evidence, parent: int) -> tuple[tuple[int, ...], Relation] | None:
    known, column = ~np.isnan(rows.codes[:, parent]), rows.parents[parent]
    x, y = rows.codes[known, parent], rows.y[known]
    keys, key, sizes = np.unique(x, return_inverse=True, return_counts=True)
    # Scattered whole numbers are amounts, and determine a column only by telling subjects apart.
    if len(keys) < 2 or not (column.levels or np.ptp(keys) < 2 * len(keys)):
        return None
    values, agreeing = _commonest(key, y)
    agrees = values[key] == y
    # One row of each key agrees whatever the truth, and so excuses no error.
    if not excusable(~agrees, y) or (~agrees).sum() > ERROR_SHARE * (len(y) - len(keys)):
        return None
    # Typing errors do not gather at one key, and runs of whole numbers had their chance as bands.
    gathered = special.bdtrc(sizes - agreeing - 1, sizes, ERROR_SHARE).min() < 0.01 / len(keys)
    runs = np.count_nonzero(np.diff(values)) + 1
    banded = not column.levels and runs <= len(np.unique(y)) <= len(keys) / 2
    # One row of each key gives its value, and the others are held out.
    held = np.flatnonzero(rows.independent[known])
    held = np.delete(held, np.unique(key[held], return_index=True)[1])
    chance = np.maximum(commonness(y, values[key[held]]), 0.5)
    if gathered or banded or len(held) < 2 * len(keys):
        return None
    if not convincing(agrees[held], chance, len(rows.parents)):
        return None
    is_shown = (commonness(y, values) * len(y) > 1.5) | bool(rows.column.levels)  # not one row's
    law = _exact(Lookup(parent, keys[is_shown], values[is_shown]), rows.column)
    text = f"lookup of {column.name} ({len(keys)} values)"
    return (int((~agrees).sum()), not column.levels, len(keys)), Relation(law, text, [parent])


def find_lookup(rows: Evidence) -> Relation | None:
    discrete = (k for k, p in enumerate(rows.parents) if not isinstance(p.kind, Continuous))
    found = filter(None, (_lookup(rows, parent) for parent in discrete))
    return min(found, key=lambda pair: pair[0], default=(None, None))[1]
