"""The law of a node in a series, whose parents may go where no training row has been.

The learned law sees its parents held within a box, so that a path cannot feed on its own tail. For
a column that wanders, it is the law of z in y = centre + scale · z, and the centre follows a line
in the parents however far they go.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._laws.component import Bounds
from kcef_graph._laws.learned import plain_numbers
from kcef_graph._laws.means import moments_from_quantiles
from kcef_graph._laws.protocol import (
    EDGE,
    LEAK,
    Batch,
    ConditionalLaw,
    Draws,
    Gradient,
    Moves,
    Support,
    two_sided_quantile,
)
from kcef_graph._laws.stated import FunctionBatch
from kcef_graph._laws.transformed import WholeBatch
from kcef_graph._numerics.links import Link


@dataclass(frozen=True, eq=False)
class Line:
    """link(centre) = intercept + Σ slopes[k] · links[k](parent k), with the centre in `bounds`.

    Attributes:
        spread: The position of the parent that is the log of a factor on the scale, if any.
        bounds: If the values are whole, y is rounded, and these lie half a step outside them.
    """

    link: Link
    intercept: float
    slopes: Array
    links: tuple[Link, ...]
    spread: int | None
    bounds: Bounds
    is_whole: bool

    def placed(self, parents: Schema, codes: Array) -> tuple[Array, Array]:
        """Each row's centre and scale."""
        total = np.full(len(codes), self.intercept)
        for k in np.flatnonzero(self.slopes).tolist():
            total += self.slopes[k] * self.links[k](parents.columns[k].numbers(codes[:, k]))
        centre = self.link.inverse(total).clip(*self.bounds)
        scale = self.link.stretch(centre)
        return centre, scale if self.spread is None else scale * np.exp(codes[:, self.spread])


@dataclass(frozen=True, eq=False)
class Anchored(ConditionalLaw):
    """`latent` reads the first parents, one for each column of the `box`."""

    latent: ConditionalLaw
    box: Array
    line: Line | None

    def reading(self, parents: Schema, leak: float) -> ConditionalLaw:
        seen = Schema(parents.columns[: self.box.shape[1]])
        return _Ready(replace(self, latent=self.latent.reading(seen, leak)), parents, leak)

    def given(self, codes: Array) -> Batch:
        return self.reading(plain_numbers(codes.shape[1]), 0.0).given(codes)


@dataclass(frozen=True, eq=False)
class _Ready(ConditionalLaw):
    law: Anchored
    parents: Schema
    leak: float

    def _evaluate(self, codes: Array) -> tuple[Batch, Array]:
        box, line = self.law.box, self.law.line
        batch = self.law.latent.given(codes[:, : box.shape[1]].clip(box[0], box[1]))
        if line is not None:
            centre, scale = line.placed(self.parents, codes)
            batch = _ShiftedBatch(batch, centre, scale, line.bounds, self.leak)
            batch = WholeBatch(batch, self.leak > 0) if line.is_whole else batch
        return batch, np.zeros(len(codes), dtype=bool)

    @cached_property
    def _support(self) -> Support:
        return self._evaluate(np.empty((0, len(self.parents.columns))))[0].support

    @cached_property
    def _spans(self) -> Array:
        """Of the differences that give derivatives, which a label lacks."""
        widths = np.ones(len(self.parents.columns))
        boxed = self.law.box[1] - self.law.box[0]
        widths[: len(boxed)] = np.where(np.isfinite(boxed) & (boxed > 0), boxed, 1.0)
        is_label = [bool(own.levels) and not own.is_spaced for own in self.parents.columns]
        return np.where(is_label, np.nan, widths)

    def given(self, codes: Array) -> Batch:
        return FunctionBatch(self._evaluate, codes, self._spans, self._support)


class _ShiftedBatch(Batch):
    """centre + scale · z, given that it lies within bounds."""

    def __init__(self, latent: Batch, centre: Array, scale: Array, bounds: Bounds, leak: float):
        self._latent = latent
        self._centre = centre
        self._scale = scale
        self._log_leak = np.log(LEAK) if leak else -np.inf
        self.size = latent.size
        self.support = Support(*bounds)

    def _z(self, y: Array | float, rows: Array) -> Array:
        return np.asarray((y - self._centre[rows]) / self._scale[rows])

    def _ends(self, rows: Array) -> tuple[Array, Array]:
        return self._z(self.support.lower, rows), self._z(self.support.upper, rows)

    @cached_property
    def _log_inside(self) -> Array:
        if np.isinf(self.support[:2]).all():
            return np.zeros(self.size)
        rows = np.arange(self.size)
        return self._latent.log_mass(*self._ends(rows), rows)

    def _is_outside(self, y: Array) -> Array:
        return np.asarray((y < self.support.lower) | (y > self.support.upper))

    def _log_factor(self, y: Array, rows: Array) -> Array:
        leak = np.where(self._is_outside(y), self._log_leak, 0.0)
        return np.asarray(leak - np.log(self._scale[rows]) - self._log_inside[rows])

    def logpdf(self, y: Array, rows: Array) -> Array:
        return np.asarray(self._latent.logpdf(self._z(y, rows), rows) + self._log_factor(y, rows))

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        logs, d_z, _ = self._latent.value_and_gradient(self._z(y, rows), rows)
        logs = logs + self._log_factor(y, rows)
        d_y = np.where(logs > -np.inf, d_z / self._scale[rows], 0.0)
        return Gradient(logs, d_y, np.zeros((len(rows), 1)))

    def log_mass(self, lower: Array, upper: Array, rows: Array) -> Array:
        ends = (self._z(end.clip(*self.support[:2]), rows) for end in (lower, upper))
        logs = self._latent.log_mass(next(ends), next(ends), rows) - self._log_inside[rows]
        return np.asarray(np.minimum(logs, 0.0))

    def mass_and_gradient(self, lower: Array, upper: Array, rows: Array) -> Gradient:
        logs = self.log_mass(lower, upper, rows)
        heights = np.column_stack([self.logpdf(lower, rows), self.logpdf(upper, rows)])
        d_y = np.exp(heights - np.where(logs > -np.inf, logs, np.inf)[:, None]) * (-1, 1)
        return Gradient(logs, d_y, np.zeros((len(rows), 1)))

    def _y(self, z: Array, rows: Array) -> Array:
        return np.asarray(self._centre[rows] + self._scale[rows] * z)

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        lower, upper = self._ends(rows)
        inside = np.exp(self._log_inside[rows])
        shares = (1 - q, q) if from_above else (q, 1 - q)
        below = self._latent.cdf(lower, rows) + shares[0] * inside
        above = self._latent.sf(upper, rows) + shares[1] * inside
        z = two_sided_quantile(self._latent, below, above, rows)
        return np.asarray(self._y(z, rows).clip(*self.support[:2]))

    def moments(self) -> tuple[Array, Array]:
        return moments_from_quantiles(self)

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        """A draw beyond the bounds gives way to an exact one, so that all follow the same law."""
        drawn = self._latent.draw(rows, moves, rng)
        rows = rows.repeat(len(drawn.values) // max(len(rows), 1))
        y = self._y(drawn.values[:, 0], rows)
        if (is_outside := self._is_outside(y)).any():
            chances = rng.uniform(EDGE, 1 - EDGE, is_outside.sum())
            y[is_outside] = self.quantile(chances, rows[is_outside])
        return drawn._replace(values=y[:, None])
