"""A quick first filling of a table's gaps, by chained additive regressions."""

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._fit.rows import Sample
from kcef_graph._fit.scaling import commonest_levels, standardiser, straighten
from kcef_graph._numerics.ridge import Ridge

_SWEEPS, _MOST_LEVELS, _MOST_PREDICTORS = 8, 10, 60
_BENDS = np.array([-1.0, 0.0, 1.0])
"""Where a predictor may bend. Nodes are tuned on this filling, so it must not hide their curves."""
_BEND_EVIDENCE = 3.0
_PENALTIES = np.logspace(0, -5, 6)


def _features(values: Array, labelled: bool) -> Array:
    """Indicators of a column's commonest levels, or its straightened numbers and then bends."""
    if labelled:
        return commonest_levels(values, _MOST_LEVELS)
    standard = standardiser(values)(values)
    warp = straighten(standard)
    line = np.clip(warp(standard) if warp else standard, -8, 8)[:, None]
    bends, straight = np.tanh(2 * (line - _BENDS)), np.hstack([np.ones(line.shape), line])
    # With its straight part taken out, a bend is chosen only for what it adds to the line.
    return np.hstack([line, bends - straight @ np.linalg.lstsq(straight, bends)[0]])


def _worth_bending(x: Array, is_bend: Array, target: Array, weight: Array) -> bool:
    """Bends must be evident, since the gaps may lie beyond the observed rows, where they stray."""
    errors = [
        weight @ Ridge(columns, len(x) * _PENALTIES, weight).fit(target).residuals ** 2
        for columns in (x[:, ~is_bend], x)
    ]
    return bool(errors[0] > errors[1] * np.exp(2 * _BEND_EVIDENCE / len(x)))


def _donors(
    x: Array, own: Array, seen: Array, weight: Array, labelled: bool, rng: np.random.Generator
) -> Array:
    """For each gap, the observed row whose value it takes: a prediction plus a random residual."""
    ridge = Ridge(x[seen], seen.sum() * _PENALTIES, weight[seen])
    fits = [ridge.fit(target) for target in (own if labelled else own[:, :1]).T]
    predicted = np.column_stack([fit.intercept + x[~seen] @ fit.slope for fit in fits])
    if labelled:
        noisy = np.log(np.maximum(predicted, 0.01)) + rng.gumbel(size=predicted.shape)
        return np.asarray(own.argmax(axis=0)[noisy.argmax(axis=1)])
    order = np.argsort(own[:, 0])
    middles = (own[order[1:], 0] + own[order[:-1], 0]) / 2
    noisy = predicted[:, 0] + rng.choice(fits[0].residuals, len(predicted))
    return np.asarray(order[np.searchsorted(middles, noisy)])


def chained_filling(schema: Schema, sample: Sample, rng: np.random.Generator) -> Array:
    """The values, with each gap holding one of its column's observed values."""
    values, seen = sample.values.copy(), ~np.isnan(sample.values)
    labelled = [bool(column.levels) for column in schema.columns]
    own = [
        _features(v[rows], flag) for v, rows, flag in zip(values.T, seen.T, labelled, strict=True)
    ]
    owner = np.repeat(np.arange(len(own)), [part.shape[1] for part in own])
    is_bend = (np.diff(owner, prepend=-1) == 0) & ~np.take(labelled, owner)
    design = np.empty((len(values), len(owner)))
    for k, (part, rows) in enumerate(zip(own, seen.T, strict=True)):
        design[np.ix_(rows, owner == k)], design[np.ix_(~rows, owner == k)] = (
            part,
            part.mean(axis=0),
        )
    centred = design - design.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0) + 1e-12
    strengths = np.abs(centred.T @ centred)
    for _ in range(_SWEEPS):
        for k in np.flatnonzero(~seen.all(axis=0)).tolist():
            ranked = np.argsort(-strengths[owner == k].max(axis=0), kind="stable")
            chosen, rows = ranked[owner[ranked] != k][:_MOST_PREDICTORS], seen[:, k]
            x, bends = design[:, chosen], is_bend[chosen]
            if not _worth_bending(x[rows], bends, own[k][:, 0], sample.weight[rows]):
                x = x[:, ~bends]
            donors = _donors(x, own[k], rows, sample.weight, labelled[k], rng)
            design[np.ix_(~rows, owner == k)], values[~rows, k] = (
                own[k][donors],
                values[rows, k][donors],
            )
    return values
