"""What a change of parents gains, in held-out likelihood less the cost of the edges."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice, starmap
from typing import Any, NamedTuple

import joblib
import numpy as np

from kcef_graph._common.parallel import blocks, parallel_map
from kcef_graph._common.types import Array
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._fit.rows import Sample
from kcef_graph._structure.climbing import Move
from kcef_graph._structure.regressions import HeldOut, held_out_labels, held_out_numeric
from kcef_graph._structure.screening import Screen
from kcef_graph._structure.variables import Variable

MOST_ROWS = 2000
_INTERACTING_PAIRS, _INTERACTING_FEATURES = 15, 3
_TASK_FAMILIES = 8
_PROMISE = 0.6
"""The share of an edge's cost that the screen must expect a parent to earn."""


class _Family(NamedTuple):
    """A node and its parents, in the rows that have all of the columns `needed`."""

    child: int
    parents: frozenset[int]
    needed: frozenset[int]


def _design(parents: Sequence[Variable], rows: Array) -> Array:
    """Each parent's features, and products of the leading ones."""
    features = [p.features if len(rows) == len(p.seen) else p.features[rows] for p in parents]
    leading = [block.T[:_INTERACTING_FEATURES] for block in features]
    products = [
        (0.5 * a[:, None] * b).reshape(-1, len(rows))
        for a, b in islice(combinations(leading, 2), _INTERACTING_PAIRS)
    ]
    return np.concatenate(
        [np.empty((0, len(rows)), np.float32), *(f.T for f in features), *products]
    ).T


def held_out(child: Variable, parents: Sequence[Variable], sample: Sample, rows: Array) -> HeldOut:
    """The child's log-likelihood in the rows at these positions, up to a constant of its own.

    The residuals are centred, with a row for each kind and 0 in the sample's other rows.
    """
    parts = []
    numeric = rows[child.is_number[rows]] if child.scales else rows[:0]
    if _enough(own := sample[numeric]):
        responses = [values[numeric].astype(np.float32) for values, _ in child.scales]
        fits = held_out_numeric(_design(parents, numeric), responses, own)
        jacobians = [own.weight @ log_slopes[numeric] for _, log_slopes in child.scales]
        totals = [fit.total + jacobian for fit, jacobian in zip(fits, jacobians, strict=True)]
        parts.append((numeric, max(totals), fits[np.argmax(totals)].residuals))
    if child.labels is not None and _enough(own := sample[rows]):
        parts.append((rows, *held_out_labels(_design(parents, rows), child.labels[rows], own)))
    residuals = [np.zeros((found.shape[1], len(sample)), np.float16) for *_, found in parts]
    for block, (places, _, found) in zip(residuals, parts, strict=True):
        block[:, places] = (found - found.mean(axis=0)).T
    return HeldOut(
        sum(part[1] for part in parts),
        np.vstack(residuals or [np.zeros((1, len(sample)), np.float16)]),
    )


def _enough(sample: Sample) -> bool:
    return len(sample) >= MIN_ROWS and len(sample.starts) > 1


def _complete(variables: Iterable[Variable], size: int) -> Array:
    seen = np.logical_and.reduce([np.ones(size, bool), *(variable.seen for variable in variables)])
    return np.flatnonzero(seen)[:MOST_ROWS]


def _fit_all(
    variables: Mapping[int, Variable], sample: Sample, families: list[_Family]
) -> list[HeldOut]:
    return [
        held_out(
            variables[child],
            [variables[parent] for parent in sorted(parents)],
            sample,
            _complete((variables[k] for k in needed), len(sample)),
        )
        for child, parents, needed in families
    ]


def _edge_costs(variables: Sequence[Variable], sample: Sample) -> Array:
    """The nats that each edge must earn; the best of many useless ones earns a few by chance.

    Chance gives more where both columns are alike within groups, by Moulton's (1986) factor.
    """
    cost = np.log(np.clip(sample.weight.sum(), 20, MOST_ROWS) * len(variables))
    if not sample.grouped:
        return np.full((len(variables), len(variables)), cost)
    others = sample.group_sums(sample.weight) - sample.weight
    alike = np.zeros(len(variables))
    for k, variable in enumerate(variables):
        weighted = variable.features * sample.weight[:, None]
        shared = (weighted * (sample.group_sums(weighted) - weighted)).sum()
        alike[k] = shared / (((weighted * variable.features).T @ others).sum() + 1e-300)
    size = sample.weight @ others / (sample.weight @ sample.weight)
    return np.asarray(cost * (1 + size * np.outer(alike.clip(0, 1), alike.clip(0, 1))))


class Scores:
    """Each fit is made once. The caller limits BLAS to one thread, as the workers do.

    Both sides of a move are scored on the same rows: all that have the columns of either side.
    """

    def __init__(
        self, variables: Sequence[Variable], sample: Sample, n_jobs: int | None, bar: Any
    ) -> None:
        self._variables, self._n_jobs, self._bar = variables, n_jobs, bar
        self._sample = replace(sample, values=sample.values[:, :0])
        self._gappy = frozenset(k for k, v in enumerate(variables) if not v.seen.all())
        self._screen = Screen(variables, sample.weight)
        self.costs = _edge_costs(variables, self._sample)
        self._fits: dict[_Family, HeldOut] = {}
        self._gains: dict[Move, float] = {}
        self._promising: dict[tuple[int, frozenset[int]], list[int]] = {}

    def gains(self, moves: Sequence[Move]) -> list[float]:
        new = {move: self._sides(move) for move in moves if move not in self._gains}
        self._fit([family for sides in new.values() for side in sides for family in side])
        for move, sides in new.items():
            self._gains[move] = sum(self._score(after) - self._score(now) for now, after in sides)
        return [self._gains[move] for move in moves]

    def promising(self, child: int, parents: frozenset[int]) -> list[int]:
        if (found := self._promising.get((child, parents))) is None:
            self._fit([family := _Family(child, parents, self._gappy & {child, *parents})])
            gains = self._screen.gains(self._fits[family].residuals.astype("f4"), sorted(parents))
            gains[[child, *parents]] = 0.0
            order = np.argsort(-gains, kind="stable")
            found = order[gains[order] > _PROMISE * self.costs.min()].tolist()
            self._promising[child, parents] = found
        return found

    def _sides(self, move: Move) -> list[tuple[_Family, _Family]]:
        needed = self._gappy & {k for child, old, new in move for k in (child, *old, *new)}
        return [(_Family(k, old, needed), _Family(k, new, needed)) for k, old, new in move]

    def _score(self, family: _Family) -> float:
        return self._fits[family].total - float(self.costs[family.child, [*family.parents]].sum())

    def _fit(self, families: list[_Family]) -> None:
        new = [family for family in dict.fromkeys(families) if family not in self._fits]
        if not new:
            return
        parts = [new[block] for block in blocks(len(new), _TASK_FAMILIES)]
        tasks = [(self._used(part), self._sample, part) for part in parts]
        # Setting the thread limit again for each task would cost more than a small one does.
        results = (
            starmap(_fit_all, tasks)
            if len(tasks) <= 1 or joblib.effective_n_jobs(self._n_jobs) == 1
            else parallel_map(_fit_all, tasks, n_jobs=self._n_jobs)
        )
        for part, fits in zip(parts, results, strict=True):
            self._fits.update(zip(part, fits, strict=True))
            self._bar.update(len(part))

    def _used(self, families: list[_Family]) -> dict[int, Variable]:
        return {k: self._variables[k] for f in families for k in (f.child, *f.parents, *f.needed)}
