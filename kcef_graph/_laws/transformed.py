"""The law of a value whose transformation follows another law, as a censored time's does."""

from dataclasses import dataclass, replace

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._laws.component import Bounds
from kcef_graph._laws.means import moments_from_quantiles
from kcef_graph._laws.protocol import LEAK, Batch, ConditionalLaw, Draws, Gradient, Moves, Support
from kcef_graph._numerics.transformation import Transformation

_LARGEST = 1e150


@dataclass(frozen=True, eq=False)
class Transformed(ConditionalLaw):
    """`latent` is the law of transformation(y), for y within `bounds`.

    If the values are whole, y is then rounded, and the bounds lie half a step outside them.
    """

    latent: ConditionalLaw
    transformation: Transformation
    bounds: Bounds
    is_whole: bool
    leak: float = 0.0

    def reading(self, parents: Schema, leak: float) -> "Transformed":
        return replace(self, latent=self.latent.reading(parents, leak), leak=leak)

    def given(self, codes: Array) -> Batch:
        density = TransformedBatch(self.latent.given(codes), self.transformation, self.bounds)
        return WholeBatch(density, self.leak > 0) if self.is_whole else density


class TransformedBatch(Batch):
    def __init__(self, latent: Batch, transformation: Transformation, bounds: Bounds) -> None:
        self._latent = latent
        self._transformation = transformation
        self.size = latent.size
        self.support = Support(*bounds)

    def _forward(self, y: Array) -> tuple[Array, Array, Array]:
        return self._transformation.with_slopes(y.clip(-_LARGEST, _LARGEST))

    def _back(self, z: Array) -> Array:
        return np.asarray(self._transformation.inverse(z).clip(*self.support[:2]))

    def logpdf(self, y: Array, rows: Array) -> Array:
        z, slope, _ = self._forward(y)
        return np.where(np.isinf(y), -np.inf, self._latent.logpdf(z, rows) + np.log(slope))

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        z, slope, bend = self._forward(y)
        logs, d_z, d_x = self._latent.value_and_gradient(z, rows)
        logs = np.where(np.isinf(y), -np.inf, logs + np.log(slope))
        is_possible = logs > -np.inf
        d_y = np.where(is_possible, d_z * slope + bend, 0.0)
        return Gradient(logs, d_y, np.where(is_possible[:, None], d_x, 0.0))

    def log_mass(self, lower: Array, upper: Array, rows: Array) -> Array:
        return self._latent.log_mass(self._transformation(lower), self._transformation(upper), rows)

    def mass_and_gradient(self, lower: Array, upper: Array, rows: Array) -> Gradient:
        ends = np.column_stack([lower, upper])
        z = self._transformation(ends)
        logs, d_z, d_x = self._latent.mass_and_gradient(z[:, 0], z[:, 1], rows)
        return Gradient(logs, d_z * self._forward(ends)[1], d_x)

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        return self._back(self._latent.quantile(q, rows, from_above))

    def moments(self) -> tuple[Array, Array]:
        return moments_from_quantiles(self)

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        drawn = self._latent.draw(rows, moves, rng)
        return drawn._replace(values=self._back(drawn.values))


class WholeBatch(Batch):
    """A density's values, rounded. If it `is_lenient`, any other number has a tiny chance."""

    def __init__(self, density: Batch, is_lenient: bool) -> None:
        self._density = density
        self._is_lenient = is_lenient
        self.size = density.size
        self.support = Support(density.support.lower + 0.5, density.support.upper - 0.5, True)

    def _rounded(self, values: Array) -> Array:
        return np.asarray(np.ceil(values - 0.5).clip(*self.support[:2]) + 0.0)

    def _completed(self, logs: Array, y: Array, rows: Array) -> Array:
        """Where a cell has no mass, outside the bounds or far out, the density stands in."""
        logs = np.where(
            np.floor(y) == y, logs, logs + np.log(LEAK) if self._is_lenient else -np.inf
        )
        if (lost := (logs == -np.inf) & ((np.floor(y) == y) | self._is_lenient)).any():
            logs[lost] = self._density.logpdf(y[lost], rows[lost])
        return logs

    def logpdf(self, y: Array, rows: Array) -> Array:
        return self._completed(self._density.log_mass(y - 0.5, y + 0.5, rows), y, rows)

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        logs, _, d_x = self._density.mass_and_gradient(y - 0.5, y + 0.5, rows)
        logs = self._completed(logs, y, rows)
        return Gradient(logs, np.zeros(len(y)), np.where(logs[:, None] > -np.inf, d_x, 0.0))

    def log_mass(self, lower: Array, upper: Array, rows: Array) -> Array:
        return self._density.log_mass(np.floor(lower) + 0.5, np.floor(upper) + 0.5, rows)

    def mass_and_gradient(self, lower: Array, upper: Array, rows: Array) -> Gradient:
        found = self._density.mass_and_gradient(np.floor(lower) + 0.5, np.floor(upper) + 0.5, rows)
        return found._replace(d_y=np.zeros((len(rows), 2)))

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        return self._rounded(self._density.quantile(q, rows, from_above))

    def moments(self) -> tuple[Array, Array]:
        return moments_from_quantiles(self)

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        drawn = self._density.draw(rows, moves, rng)
        return drawn._replace(values=self._rounded(drawn.values))
