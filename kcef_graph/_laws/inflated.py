"""The law of a node with point masses beside a continuous or integer law."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.mixture import Mixture
from kcef_graph._laws.multinomial import Multinomial
from kcef_graph._laws.protocol import Gradient, Stratum, choose
from kcef_graph._laws.rounded import Rounded


@dataclass(frozen=True, eq=False)
class Inflated:
    """`gate` picks one of the sorted `atoms` or, as its last level, a draw from `body`,
    which must have no mass of its own at an atom."""

    atoms: Array
    gate: Multinomial
    body: Mixture | Rounded

    def given(self, x: Array) -> "InflatedBatch":
        return InflatedBatch(self, x)


class InflatedBatch:
    def __init__(self, law: Inflated, x: Array) -> None:
        self._law, self._x, self.size = law, x, len(x)
        self._atoms, self._gate, self._body = law.atoms, law.gate.given(x), law.body.given(x)
        self._masses, self._rest = self._gate.probabilities[:, :-1], self._gate.probabilities[:, -1]

    def logpdf(self, y: Array, rows: Array) -> Array:
        in_body = self._level(y)[1].any()
        return self.gated(y, rows, self._body.logpdf(y, rows) if in_body else np.zeros(len(y)))

    def _level(self, y: Array) -> tuple[Array, Array]:
        """The gate's level for each value, and whether that is the body's."""
        level = self._atoms.searchsorted(y)
        in_body = self._atoms.take(level, mode="clip") != y
        return np.where(in_body, len(self._atoms), level), in_body

    def gated(self, y: Array, rows: Array, body_logs: Array) -> Array:
        """`logpdf`, given the body's."""
        level, in_body = self._level(y)
        return np.asarray(
            self._gate.log_probabilities[rows, level] + np.where(in_body, body_logs, 0)
        )

    def logpdf_and_gradient(self, y: Array) -> Gradient:
        level, in_body = self._level(y)
        gate, body = self._gate.logpdf_and_gradient(level), self._body.logpdf_and_gradient(y)
        logs, d_y, d_x = (np.where(in_body, part.T, 0.0).T for part in body)
        return Gradient(gate.logs + logs, d_y, gate.d_x + d_x)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        return np.where(self.is_atom(y), 0.0, self._body.grad_logpdf(y, rows))

    def cdf(self, y: Array, rows: Array) -> Array:
        spikes = np.vecdot(self._masses[rows], self._atoms <= y[:, None])
        return np.asarray(np.minimum(spikes + self._rest[rows] * self._body.cdf(y, rows), 1.0))

    def sf(self, y: Array, rows: Array) -> Array:
        spikes = np.vecdot(self._masses[rows], self._atoms > y[:, None])
        return np.asarray(np.minimum(spikes + self._rest[rows] * self._body.sf(y, rows), 1.0))

    def ppf(self, q: Array, rows: Array) -> Array:
        y, passed = np.full(len(q), np.nan), np.zeros(len(q))
        for atom, masses in zip(self._atoms, self._masses.T, strict=True):
            top, mass = self.cdf(np.full(len(q), atom), rows), masses[rows]
            y[np.isnan(y) & (q > top - mass) & (q <= top + 1e-13)] = atom
            passed += mass * (q > top)
        rest = np.isnan(y)
        share = (q - passed)[rest] / np.maximum(self._rest[rows[rest]], 1e-300)
        y[rest] = self._body.ppf(np.where(q[rest] >= 1, 1.0, np.clip(share, 0, 1)), rows[rest])
        return y

    def is_atom(self, y: Array) -> Array:
        return np.asarray(np.isin(y, self._atoms) | self._body.is_atom(y))

    def moments(self) -> tuple[Array, Array]:
        centre, variance = self._body.moments()
        mean = self._masses @ self._atoms + self._rest * centre
        spikes = np.vecdot(self._masses, (self._atoms - mean[:, None]) ** 2)
        return mean, spikes + self._rest * (variance + (centre - mean) ** 2)

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        level = choose(self._gate.probabilities, rng.random(self.size))
        rest = np.flatnonzero(level == len(self._atoms))
        _, strata = self._law.body.given(self._x[rest]).split(rng)
        values = np.append(self._atoms, np.nan)[level, None]
        return values, [stratum._replace(rows=rest[stratum.rows]) for stratum in strata]
