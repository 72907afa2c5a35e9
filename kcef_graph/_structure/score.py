"""The cached score of a node given a set of parents."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, islice, starmap
from typing import Any, TypeAlias

import joblib
import numpy as np

from kcef_graph._common.parallel import blocks, parallel_map
from kcef_graph._common.types import Array
from kcef_graph._data.limits import MIN_ROWS
from kcef_graph._structure.regressions import held_out_labels, held_out_numeric
from kcef_graph._structure.variables import Variable

Family: TypeAlias = tuple[int, frozenset[int]]

_INTERACTING_PAIRS, _INTERACTING_FEATURES = 15, 3
_TASK_FAMILIES = 8


def _design(parents: Sequence[Variable], rows: Array) -> Array:
    """Each parent's features, products of the leading ones, and marks for missing cells."""
    features = [parent.features[rows] for parent in parents]
    leading = [block[:, :_INTERACTING_FEATURES] for block in features]
    products = [
        0.5 * (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)
        for a, b in islice(combinations(leading, 2), _INTERACTING_PAIRS)
    ]
    missing = [~parent.seen[rows] for parent in parents if not parent.seen[rows].all()]
    return np.column_stack([np.empty((rows.sum(), 0)), *features, *products, *missing])


def held_out(child: Variable, parents: Sequence[Variable], rows: Array) -> float:
    """The child's held-out log-likelihood over these rows, up to a constant of its own."""
    total = 0.0
    if child.labels is not None:
        total += held_out_labels(_design(parents, rows), child.labels[rows])
    if child.scales and (numeric := rows & ~np.isnan(child.scales[0][0])).sum() >= MIN_ROWS:
        design = _design(parents, numeric)
        total += max(
            held_out_numeric(design, values[numeric]) + float(log_slope[numeric].sum())
            for values, log_slope in child.scales
        )
    return total


def edge_cost(rows: Array, columns: int) -> float:
    """The nats that a parent must earn; the best of many useless ones earns a few by chance."""
    return float(np.log(max(rows.sum(), 20) * columns))


def complete(family: Iterable[Variable]) -> Array:
    """The rows in which all of these are present."""
    return np.asarray(np.logical_and.reduce([variable.seen for variable in family]))


def _score(child: Variable, parents: list[Variable], columns: int) -> float:
    # A model is fitted to complete rows, so a family without enough of them is of no use.
    if complete([child, *parents]).sum() < MIN_ROWS:
        return -1e9 * len(parents)
    return held_out(child, parents, child.seen) - edge_cost(child.seen, columns) * len(parents)


def _score_all(
    variables: Mapping[int, Variable], families: list[Family], columns: int
) -> list[float]:
    return [
        _score(variables[child], [variables[parent] for parent in sorted(parents)], columns)
        for child, parents in families
    ]


class Scores:
    """Penalised held-out log-likelihoods, each computed once."""

    def __init__(self, variables: Sequence[Variable], n_jobs: int | None, bar: Any) -> None:
        self._variables, self._n_jobs, self._bar = variables, n_jobs, bar
        self._known: dict[Family, float] = {}

    def __call__(self, families: Sequence[Family]) -> list[float]:
        """The score of each family. The caller limits BLAS to one thread, as the workers do."""
        new = [family for family in dict.fromkeys(families) if family not in self._known]
        if new:
            parts = [new[block] for block in blocks(len(new), _TASK_FAMILIES)]
            tasks = [(self._needed(part), part, len(self._variables)) for part in parts]
            # Setting the thread limit again for each task would cost more than a small one does.
            results = (
                starmap(_score_all, tasks)
                if len(tasks) == 1 or joblib.effective_n_jobs(self._n_jobs) == 1
                else parallel_map(_score_all, tasks, n_jobs=self._n_jobs)
            )
            for part, scores in zip(parts, results, strict=True):
                self._known.update(zip(part, scores, strict=True))
                self._bar.update(len(part))
        return [self._known[family] for family in families]

    def _needed(self, families: list[Family]) -> dict[int, Variable]:
        return {k: self._variables[k] for child, parents in families for k in (child, *parents)}
