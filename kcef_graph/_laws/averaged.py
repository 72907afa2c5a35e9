"""A column's marginal law in each of many cases, as a weighted average of simpler laws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Integer
from kcef_graph._data.schema import Column
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.kernel_batch import KernelBatch
from kcef_graph._laws.point_mass import PointMassBatch
from kcef_graph._laws.protocol import (
    EDGE,
    Batch,
    BatchOfTails,
    ConditionalLaw,
    Draws,
    Gradient,
    Moves,
    Support,
)
from kcef_graph._laws.stated import LevelBatch
from kcef_graph._numerics.roots import rank_tolerance, solve_increasing

_TERMS_AT_ONCE, _PAIRS_AT_ONCE, _KEPT_GROUPS = 5000, 30_000, 4


class Terms(NamedTuple):
    """Some of one case's laws, each described by a row, and their shares of the whole."""

    rows: Array
    weights: Array


NO_TERMS = Terms(np.empty((0, 0)), np.empty(0))


class Average(NamedTuple):
    """One case: the node's own law at rows of `parents`, `kernels`, and `points` with a mass."""

    parents: Terms = NO_TERMS
    kernels: Terms = NO_TERMS
    points: Terms = NO_TERMS


@dataclass(frozen=True, eq=False)
class LevelTable(ConditionalLaw):
    """The probabilities of the levels in each case. A row of codes holds a case's number."""

    probabilities: Array

    def given(self, codes: Array) -> LevelBatch:
        return LevelBatch(self.probabilities[codes[:, 0].astype(np.intp)])


@dataclass(frozen=True, eq=False)
class Averaged(ConditionalLaw):
    """The laws of a numeric `column` of `node`. A row of codes holds a case's number."""

    node: Factor
    column: Column
    cases: Sequence[Average]

    def given(self, codes: Array) -> "AveragedBatch":
        return AveragedBatch(self, codes[:, 0].astype(np.intp))


class _Part:
    """The terms of one sort in several cases, as one batch."""

    def __init__(self, batch: Batch, terms: Sequence[Terms]) -> None:
        self.batch, self.weights = batch, np.concatenate([own.weights for own in terms])
        self.counts = np.array([len(own.weights) for own in terms])
        self._starts = np.cumsum(self.counts) - self.counts

    def each(self, method: str, y: Array, rows: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Blocks of: positions in `y`, the weights of their cases' terms, and their results."""
        for block in blocks(len(y), max(1, _PAIRS_AT_ONCE // self.counts.max())):
            counts = self.counts[rows[block]]
            at = np.arange(block.start, block.stop).repeat(counts)
            if at.size:
                terms = self._starts[rows[at]] + np.arange(len(at)) - at.searchsorted(at)
                yield at, self.weights[terms], getattr(self.batch, method)(y[at], terms)


class _Group:
    """Cases that have few enough terms to be held at once."""

    def __init__(self, law: Averaged, cases: Sequence[Average]) -> None:
        self._whole, self._cases = isinstance(law.column.kind, Integer), cases
        self._declared = getattr(law.column.kind, "atoms", ())
        builders = (
            lambda rows: law.node.batch(rows),
            lambda rows: KernelBatch(rows, self._whole),
            lambda rows: PointMassBatch(rows, rows, 1e-11 * np.abs(rows)),
        )
        self._parts = [
            _Part(build(np.vstack(rows)), terms)  # type: ignore[no-untyped-call]
            for build, terms in zip(builders, zip(*cases, strict=True), strict=True)
            if (rows := [own.rows for own in terms if own.weights.size])
        ]

    def _each(self, method: str, y: Array, rows: Array) -> Iterator[tuple[Array, Array, Array]]:
        return (block for part in self._parts for block in part.each(method, y, rows))

    def _mean(self, method: str, y: Array, rows: Array) -> Array:
        total = np.zeros(len(y))
        for at, weights, values in self._each(method, y, rows):
            total += np.bincount(at, weights * values, len(y))
        return total

    def cdf(self, y: Array, rows: Array) -> Array:
        return np.minimum(self._mean("cdf", y, rows), 1.0)

    def sf(self, y: Array, rows: Array) -> Array:
        return np.minimum(self._mean("sf", y, rows), 1.0)

    def _logs(self, y: Array, rows: Array) -> Array:
        """The log of the mass at each value, and that of the density there."""
        logs = np.full((2, len(y)), -np.inf)
        for part in self._parts:
            dense = 1 - part.batch.support.has_mass(y)
            for at, weights, values in part.each("logpdf", y, rows):
                own, starts = np.unique(at, return_index=True)
                total = np.logaddexp.reduceat(np.log(weights) + values, starts)
                logs[dense[own], own] = np.logaddexp(logs[dense[own], own], total)
        return logs

    def logpdf(self, y: Array, rows: Array) -> Array:
        mass, density = self._logs(y, rows)
        return np.asarray(np.where(mass > -np.inf, mass, density))

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        (mass, density), total = self._logs(y, rows), np.zeros(len(y))
        smooth = np.flatnonzero((mass == -np.inf) & np.isfinite(density))
        both = (
            self._each(name, y[smooth], rows[smooth]) for name in ("logpdf", "value_and_gradient")
        )
        for (at, weights, logs), (_, _, (_, slopes, _)) in zip(*both, strict=True):
            shares = weights * np.exp(logs - density[smooth[at]])
            total += np.bincount(smooth[at], shares * np.where(shares > 0, slopes, 0.0), len(y))
        return total

    @cached_property
    def _steps(self) -> list[tuple[int, Array, Array, Array]]:
        """Each case that has atoms, with those, the cdf at them and their masses."""
        steps = []
        for row, case in enumerate(self._cases):
            if (atoms := np.union1d(case.points.rows, self._declared)).size:
                rows = np.full(len(atoms), row)
                steps.append(
                    (row, atoms, self.cdf(atoms, rows), np.exp(self._logs(atoms, rows)[0]))
                )
        return steps

    def quantile(self, q: Array, rows: Array) -> Array:
        """The quantile of an average lies between those of its terms."""
        low, high, start = np.full(len(q), np.inf), np.full(len(q), -np.inf), np.zeros(len(q))
        for at, weights, values in self._each("quantile", q, rows):
            np.minimum.at(low, at, values)
            np.maximum.at(high, at, values)
            start += np.bincount(at, weights * np.where(np.isfinite(values), values, 0), len(q))
        low[q >= 1], high[q <= 0] = high[q >= 1], low[q <= 0]
        if self._whole:
            while (wide := np.flatnonzero((high > low) & (high < 2.0**52))).size:
                middle = np.floor((low[wide] + high[wide]) / 2)
                reached = self.cdf(middle, rows[wide]) >= q[wide] * (1 - 1e-13)
                high[wide[reached]], low[wide[~reached]] = middle[reached], middle[~reached] + 1
            return high
        for row, atoms, tops, masses in self._steps:
            own = np.flatnonzero(rows == row)
            step = tops.searchsorted(q[own] * (1 - 1e-13)).clip(max=len(atoms) - 1)
            on = (q[own] > (tops - masses)[step]) & (q[own] * (1 - 1e-13) <= tops[step])
            low[own[on]] = high[own[on]] = atoms[step[on]]

        def miss(y: Array, which: Array) -> tuple[Array, Array]:
            return self.cdf(y, rows[which]) - q[which], np.exp(self._logs(y, rows[which])[1])

        with np.errstate(invalid="ignore"):
            return solve_increasing(miss, start.clip(low, high), low, high, rank_tolerance(q))

    @cached_property
    def _moments(self) -> Array:
        cases = np.arange(len(self._cases))
        parts = [(cases.repeat(p.counts), p.weights, *p.batch.moments()) for p in self._parts]
        owners, weights, means, variances = map(np.concatenate, zip(*parts, strict=True))
        mean = np.bincount(owners, weights * means)
        with np.errstate(invalid="ignore"):
            squares = variances + (means - mean[owners]) ** 2
        return np.array([mean, np.bincount(owners, weights * squares)])

    def moment(self, order: Array, rows: Array) -> Array:
        """The mean where `order` is 0, and the variance where it is 1."""
        return np.asarray(self._moments[order, rows])

    def draw(self, uniforms: Array, rows: Array) -> Array:
        """One column of `uniforms` picks a term, and the other is a rank within it."""
        cases, values = np.arange(len(self._cases)), np.empty(len(rows))
        owners = np.concatenate([cases.repeat(part.counts) for part in self._parts])
        order = np.argsort(owners, kind="stable")
        totals = np.cumsum(np.concatenate([part.weights for part in self._parts])[order])
        first, last = (owners[order].searchsorted(rows + k) - k for k in (0, 1))
        picks = order[totals.searchsorted(rows + uniforms[:, 0]).clip(first, last)]
        for part in self._parts:
            if (own := (picks >= 0) & (picks < part.batch.size)).any():
                values[own] = part.batch.quantile(uniforms[own, 1], picks[own])
            picks = picks - part.batch.size
        return values


class AveragedBatch(BatchOfTails):
    """Cases are built a group at a time, which bounds the memory."""

    def __init__(self, law: Averaged, numbers: Array) -> None:
        distinct, self._case = np.unique(numbers, return_inverse=True)
        self._law, self._cases, self.size = law, [law.cases[k] for k in distinct], len(numbers)
        sizes = [sum(len(terms.weights) for terms in case) for case in self._cases]
        self._group, self._kept = np.cumsum(sizes) // _TERMS_AT_ONCE, dict[int, _Group]()
        kind = law.column.kind
        atoms = [getattr(kind, "atoms", ()), *(case.points.rows.ravel() for case in self._cases)]
        self.support = Support(is_discrete=isinstance(kind, Integer), atoms=np.concatenate(atoms))

    def _apply(self, method: str, y: Array, rows: Array) -> Array:
        cases, result = self._case[rows], np.empty(len(y))
        for label in np.unique(self._group[cases]).tolist():
            start, stop = self._group.searchsorted([label, label + 1])
            group = self._kept.get(label) or _Group(self._law, self._cases[start:stop])
            if len(self._kept) < _KEPT_GROUPS:
                self._kept[label] = group
            own = self._group[cases] == label
            result[own] = getattr(group, method)(y[own], cases[own] - start)
        return result

    def logpdf(self, y: Array, rows: Array) -> Array:
        return self._apply("logpdf", y, rows)

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        d_y = self._apply("grad_logpdf", y, rows)
        return Gradient(self.logpdf(y, rows), d_y, np.zeros((len(y), 1)))

    def cdf(self, y: Array, rows: Array) -> Array:
        return self._apply("cdf", y, rows)

    def sf(self, y: Array, rows: Array) -> Array:
        return self._apply("sf", y, rows)

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        return self._apply("quantile", 1 - q if from_above else q, rows)

    def moments(self) -> tuple[Array, Array]:
        orders, rows = np.indices((2, self.size)).reshape(2, -1)
        mean, variance = self._apply("moment", orders, rows).reshape(2, -1)
        return mean, variance

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        rows = rows if moves is None else rows.repeat(moves.chains * moves.draws)
        return Draws.exact(self._apply("draw", rng.uniform(EDGE, 1 - EDGE, (len(rows), 2)), rows))
