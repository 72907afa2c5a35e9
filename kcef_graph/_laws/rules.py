"""Rules that a fit has found. They are not laws of nature, so a row may escape them."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._laws.functions import Lookup
from kcef_graph._laws.learned import plain_numbers
from kcef_graph._laws.point_mass import Exact, PointMassBatch
from kcef_graph._laws.protocol import (
    LEAK,
    Batch,
    BatchOfTails,
    ConditionalLaw,
    Draws,
    Gradient,
    Moves,
)


@dataclass(frozen=True, eq=False)
class Tabled(ConditionalLaw):
    """A lookup where it has a value, and elsewhere a law `learned` from the parents at `inputs`."""

    exact: Exact
    learned: ConditionalLaw
    inputs: tuple[int, ...]

    @property
    def rule(self) -> Exact:
        return self.exact

    def reading(self, parents: Schema, leak: float) -> "Tabled":
        return replace(self, learned=self.learned.reading(plain_numbers(len(self.inputs)), leak))

    def given(self, codes: Array) -> Batch:
        exact = self.exact.given(codes)
        if not np.isnan(exact.values).any():
            return exact
        atoms = np.unique(cast(Lookup, self.exact.function).values)
        return TabledBatch(exact, self.learned.given(codes[:, list(self.inputs)]), atoms)


class TabledBatch(Batch):
    """`learned` stands in for the rows in which `exact` has no value."""

    def __init__(self, exact: PointMassBatch, learned: Batch, atoms: Array) -> None:
        self._exact = exact
        self._learned = learned
        self._is_unseen = np.isnan(exact.values[:, 0])
        self._atoms = atoms
        self.size = exact.size
        self.support = learned.support._replace(atoms=np.union1d(atoms, learned.support.atoms))

    def logpdf(self, y: Array, rows: Array) -> Array:
        logs = self._learned.logpdf(y, rows)
        # At a tabled value other rows give a probability, so a density must become one as well.
        is_dense = np.isin(y, self._atoms) & ~self._learned.support.has_mass(y)
        logs[is_dense] = np.minimum(logs[is_dense] + np.log(np.diff(self._atoms).min()), 0.0)
        return np.where(self._is_unseen[rows], logs, self._exact.logpdf(y, rows))

    def log_mass(self, lower: Array, upper: Array, rows: Array) -> Array:
        both = (own.log_mass(lower, upper, rows) for own in (self._learned, self._exact))
        return np.where(self._is_unseen[rows], *both)

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        both = (own.quantile(q, rows, from_above) for own in (self._learned, self._exact))
        return np.where(self._is_unseen[rows], *both)

    def moments(self) -> tuple[Array, Array]:
        mean, variance = np.where(self._is_unseen, self._learned.moments(), self._exact.moments())
        return mean, variance

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        d_y = self._learned.value_and_gradient(y, rows).d_y * self._is_unseen[rows]
        return Gradient(self.logpdf(y, rows), d_y, np.zeros((len(y), 1)))

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        drawn, exact = (own.draw(rows, moves, rng) for own in (self._learned, self._exact))
        is_seen = ~np.isnan(exact.values[:, 0])
        for own, other in zip(drawn[:3], exact[:3], strict=True):
            own[is_seen] = other[is_seen]
        return drawn


@dataclass(frozen=True, eq=False)
class Breakable(ConditionalLaw):
    """A rule that `rate` of the rows break. Their law is `exception`, given the rule's value.

    A row that breaks a rule of rate 0 is scored as if the rate were `LEAK`, and is never drawn.
    """

    kept: Exact | Tabled
    exception: ConditionalLaw
    rate: float

    @property
    def formula(self) -> Exact | None:
        return self.kept.formula

    @property
    def rule(self) -> Exact | None:
        return self.kept.rule

    @property
    def breach_rate(self) -> float:
        return self.rate

    @property
    def strict(self) -> ConditionalLaw:
        return self.kept

    def reading(self, parents: Schema, leak: float) -> "Breakable":
        kept = cast(Exact | Tabled, self.kept.reading(parents, leak))
        return Breakable(kept, self.exception.reading(plain_numbers(1), leak), self.rate)

    def given(self, codes: Array) -> "BreakableBatch":
        kept = self.kept.given(codes)
        values = kept.quantile(np.full(kept.size, 0.5), np.arange(kept.size))
        step = cast(Exact, self.rule).step
        return BreakableBatch(kept, self.exception.given(values[:, None]), values, self.rate, step)


class BreakableBatch(BatchOfTails):
    """Either law's `logpdf` is the probability of a value as recorded, to the nearest `step`."""

    def __init__(
        self, kept: Batch, exception: Batch, values: Array, rate: float, step: float
    ) -> None:
        self._kept = kept
        self._exception = exception
        self._values = values
        self._rate = rate
        self._step = 0.0 if exception.support.is_discrete else step
        self.size = kept.size
        self.support = kept.support

    def logpdf(self, y: Array, rows: Array) -> Array:
        logs = self._kept.logpdf(y, rows) + np.log1p(-self._rate)
        is_discrete = self._exception.support.is_discrete
        some = np.flatnonzero((logs == -np.inf) | (is_discrete and self._rate > 0))
        if some.size:
            unit = np.log(max(self._rate, LEAK) * (self._step or 1.0))
            broken = self._exception.logpdf(y[some], rows[some]) + unit
            logs[some] = np.logaddexp(
                logs[some], np.nan_to_num(broken, nan=-np.inf, neginf=-np.inf)
            )
        return np.asarray(logs)

    def _mixed(self, kept: Array, exception: Array) -> Array:
        return np.asarray(kept + self._rate * (exception - kept)) if self._rate else kept

    def cdf(self, y: Array, rows: Array) -> Array:
        return self._mixed(self._kept.cdf(y, rows), self._exception.cdf(y, rows))

    def sf(self, y: Array, rows: Array) -> Array:
        return self._mixed(self._kept.sf(y, rows), self._exception.sf(y, rows))

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        """An exception lies in one of the two tails, on either side of the rule's value."""
        values = self._kept.quantile(q, rows, from_above)
        for is_far in (False, True) if self._rate else ():
            tail = 1 - q if is_far else q
            some = np.flatnonzero(tail < self._rate)
            is_upper = from_above != is_far
            found = self._exception.quantile(tail[some] / self._rate, rows[some], is_upper)
            if self._step:
                found = np.round(np.round(found / self._step) * self._step, 12)
            outer = np.maximum if is_upper else np.minimum
            values[some] = outer(found, values[some])
        return values

    def moments(self) -> tuple[Array, Array]:
        kept = self._kept.moments()
        if not self._rate:
            return kept
        exception = self._exception.moments()
        between = self._rate * (1 - self._rate) * (exception[0] - kept[0]) ** 2
        return self._mixed(kept[0], exception[0]), self._mixed(kept[1], exception[1]) + between
