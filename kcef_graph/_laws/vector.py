"""The law of a vector-valued node: one KCEF over several columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from kcef_graph._common.errors import SamplingWarning, warn
from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._laws.cubature import Cubature, Proposal
from kcef_graph._laws.design import design_matrix, design_pullback
from kcef_graph._laws.expansion import Expansion
from kcef_graph._laws.protocol import (
    EDGE,
    Batch,
    ConditionalLaw,
    Draws,
    Gradient,
    Moves,
    Support,
    choose,
)
from kcef_graph._numerics.bases import BaseDensity
from kcef_graph._numerics.hmc.adaptation import jittered
from kcef_graph._numerics.hmc.transition import State, jump, summarised, transition
from kcef_graph._numerics.warps import Warp

LARGE_ERROR = 0.05
# The estimate of the error stops at 1, where a single point holds all of the mass.
_UNKNOWN_ERROR = 0.5


def _warn_if_uncertain(error: float, columns: int) -> None:
    if error > LARGE_ERROR:
        amount = f"about {error:.2f} nats" if error < _UNKNOWN_ERROR else "any amount"
        warn(
            f"The normaliser of a {columns}-column node may be wrong by {amount}, and so may its "
            "logpdf. Use more regularization, or scalar nodes (graph='full'), which are "
            "normalised exactly.",
            SamplingWarning,
        )


@dataclass(frozen=True, eq=False)
class Vector(ConditionalLaw):
    """p(z | x) ∝ Π base(z_i) exp(T(x, z)), in the coordinates of two affine warps."""

    x_warp: Warp
    y_warp: Warp
    base: BaseDensity
    expansion: Expansion
    cubature: Cubature
    proposal: Proposal
    parents: Schema | None = None
    """Those whose codes it is given; with none, it is given a design matrix."""

    def reading(self, parents: Schema, leak: float) -> "Vector":
        return replace(self, parents=parents)

    def given(self, codes: Array) -> "VectorBatch":
        return VectorBatch(self, codes)

    @cached_property
    def _table(self) -> Array:
        """T at the cubature's points, per feature; with no parents, every feature is 1."""
        points, root = self.cubature.points, not self.expansion.centres.shape[1]
        parts = (self.expansion.table(points[block]) for block in blocks(len(points), 256))
        return np.hstack([part.sum(axis=0, keepdims=True) if root else part for part in parts])

    def integrals(self, x: Array) -> Iterator[tuple[Array, tuple[Array, Array, Array]]]:
        """Blocks of row indices, with `Cubature.integrate` for them (for one, if all are alike)."""
        base = self.base.logpdf(self.cubature.points).sum(axis=1)
        if not x.shape[1]:
            yield np.arange(len(x)), self.cubature.integrate(self._table + base)
            return
        for block in blocks(len(x), 32):
            values = self.expansion.features(x[block]) @ self._table + base
            yield np.arange(len(x))[block], self.cubature.integrate(values)

    def pullback(self, x: Array, z: Array, shares: Array) -> Array:
        """The gradient in x of T(x, z) - log Z(x), given the cubature's shares of Z."""
        return self.expansion.pullback(x, self.expansion.table(z).T - shares @ self._table.T)


class VectorBatch(Batch):
    """Values have a column for each of the node's. The sampler moves the warped ones, z."""

    support = Support()

    def __init__(self, law: Vector, codes: Array) -> None:
        self.law = law
        self._codes = codes
        self.x = law.x_warp(design_matrix(law.parents, codes) if law.parents else codes)
        self.size = len(codes)

    @cached_property
    def _weights(self) -> Array:
        return self.law.expansion.weights(self.x)

    @cached_property
    def _normaliser(self) -> Array:
        """Rows: log Z, its error, and the sum of squared shares (1 / effective points)."""
        result = np.empty((3, self.size))
        for rows, (log_total, error, shares) in self.law.integrals(self.x):
            result[:, rows] = log_total, error, np.vecdot(shares, shares)
        return result

    def _unnormalised(self, z: Array, weights: Array) -> Array:
        tilt = np.empty(len(z))
        for block in blocks(len(z), 128):
            tilt[block] = np.vecdot(self.law.expansion.shapes(z[block]), weights[block])
        return np.asarray(tilt + self.law.base.logpdf(z).sum(axis=1))

    def _slope(self, z: Array, weights: Array) -> Array:
        slope = self.law.base.grad_logpdf(z)
        for block in blocks(len(z), 128):
            slope[block] += self.law.expansion.shapes.gradient(z[block], weights[block])
        return slope

    def _logpdf(self, y: Array, weights: Array, log_total: Array, error: Array) -> Array:
        _warn_if_uncertain(float(error.max(initial=0.0)), y.shape[1])
        z, slope = self.law.y_warp.with_slope(y)
        return np.asarray(self._unnormalised(z, weights) - log_total + np.log(slope).sum(axis=1))

    def logpdf(self, y: Array, rows: Array) -> Array:
        log_total, error, _ = self._normaliser[:, rows]
        return self._logpdf(y, self._weights[rows], log_total, error)

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        law, x = self.law, self.x[rows]
        z, slope = law.y_warp.with_slope(y)
        log_total, error = np.empty((2, len(rows)))
        d_x = np.zeros(x.shape)
        for some, (total, doubt, shares) in law.integrals(x):
            log_total[some], error[some] = total, doubt
            if d_x.size:
                d_x[some] = law.pullback(x[some], z[some], shares)
        d_x *= law.x_warp.with_slope(x)[1]
        d_x = design_pullback(law.parents, self._codes[rows], d_x) if law.parents else d_x
        weights = self._weights[rows]
        return Gradient(
            self._logpdf(y, weights, log_total, error), self._slope(z, weights) * slope, d_x
        )

    def log_mass(self, lower: Array, upper: Array, rows: Array) -> NoReturn:
        raise TypeError("A vector-valued node has no cdf.")

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> NoReturn:
        raise TypeError("A vector-valued node has no quantiles.")

    def moments(self) -> NoReturn:
        raise TypeError("A vector-valued node has no moments.")

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        if moves is None:
            raise ValueError("kg.InverseCDF() needs scalar nodes. Use kg.HMC() for a vector node.")
        own = VectorBatch(self.law, self._codes[rows.repeat(moves.chains)])
        width = len(self.law.expansion.shapes.bandwidths)
        if not own.size:
            return Draws.exact(np.empty((0, width)))
        z, records = own._chains(moves, rng)
        ranks = np.stack([own._rank(position) for position in z.swapaxes(0, 1)], axis=1)
        error = 2 * float(np.sqrt(own._normaliser[2].max()))
        values = self.law.y_warp.inverse(z.reshape(-1, width))
        return Draws(values, records.ravel(), ranks.ravel(), error)

    def _chains(self, moves: Moves, rng: np.random.Generator) -> tuple[Array, Array]:
        """Positions and records, of shape (rows, draws, ...). A jump comes before each path."""
        proposal = self.law.proposal
        spread = np.minimum(self.law.expansion.shapes.bandwidths, 1.0) / 2
        step = np.tile(moves.step_size * spread, (self.size, 1))
        start = (
            self._start(rng) if moves.jumps else self.law.base.ppf(rng.uniform(EDGE, 1, step.shape))
        )
        state, positions, summaries = State.at(self, start), [], []
        for _ in range(moves.draws):
            records = []
            for _ in range(moves.transitions):
                jumped = np.zeros(self.size)
                if moves.jumps:
                    target = proposal.sample(self.size, rng)
                    log_odds = proposal.logpdf(state.position) - proposal.logpdf(target)
                    state, jumped = jump(self, state, target, log_odds, rng)
                state, record = transition(self, state, jittered(step, rng), moves.steps, rng)
                record["jump_rate"] = jumped
                records.append(record)
            positions.append(state.position)
            summaries.append(summarised(np.array(records)))
        return np.stack(positions, axis=1), np.stack(summaries, axis=1)

    def value_and_force(self, position: Array) -> tuple[Array, Array]:
        return self._unnormalised(position, self._weights), self._slope(position, self._weights)

    def _start(self, rng: np.random.Generator) -> Array:
        q, chosen = rng.random(self.size), np.empty(self.size, dtype=np.intp)
        for rows, (_, _, shares) in self.law.integrals(self.x):
            if len(shares) == 1:
                chosen[rows] = np.searchsorted(np.cumsum(shares[0])[:-1], q[rows])
            else:
                chosen[rows] = choose(shares, q[rows])
        return np.asarray(self.law.cubature.points[chosen])

    def _rank(self, position: Array) -> Array:
        """The cubature's cdf along a direction that no two points of a grid share."""
        direction = np.exp(-np.arange(position.shape[1]) / np.pi)
        along = self.law.cubature.points @ direction
        order = np.argsort(along)
        place = np.searchsorted(along[order], position @ direction).clip(1) - 1
        ranks = np.empty(self.size)
        for rows, (_, _, shares) in self.law.integrals(self.x):
            below = np.cumsum(shares[:, order], axis=1)
            ranks[rows] = below[np.arange(len(rows)) % len(below), place[rows]]
        return ranks
