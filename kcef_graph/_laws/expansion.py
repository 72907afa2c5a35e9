"""The function T(x, y) that score matching returns, for a response of any dimension."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._numerics.kernels import Bumps, Kernel, gram, lifted, squared_distances


@dataclass(frozen=True, eq=False)
class Shapes:
    """Functions ψ_l(y) = value·k + slopes_l·∇k + curvature·Δk, where k = kernel(centres_l, y).

    With k = f(s), e = ∇s and m = diag ∇²s, every derivative is a sum of derivatives of f times
    B = slopes·e, E = |e|² and sums of m, each of which is one matrix product.
    """

    kernel: Kernel
    bandwidths: Array
    centres: Array
    value: float
    slopes: Array
    curvature: float

    @classmethod
    def bumps(cls, kernel: Kernel, bandwidths: Array, centres: Array) -> "Shapes":
        return cls(kernel, bandwidths, centres, 1.0, np.zeros_like(centres), 0.0)

    @property
    def _m(self) -> Array:
        return np.asarray(2 / self.bandwidths**2)

    def _squares(self, y: Array, weights: Array) -> Array:
        return squared_distances(y * weights, self.centres * weights)

    def _inner(self, y: Array, slopes: Array) -> Array:
        return np.asarray(y @ slopes.T - np.vecdot(self.centres, slopes))

    def _ladder(self, y: Array, order: int) -> tuple[list[Array], list[Array]]:
        """Derivatives of f, and ψ with each f replaced by its derivatives up to `order`."""
        s, m = np.abs(self._squares(y, 1 / self.bandwidths)), self._m
        plain = not (self.curvature or self.slopes.any())
        f = [self.kernel.profile(s, k) for k in range(order + (1 if plain else 3))]
        if plain:
            return [], [self.value * derivative for derivative in f]
        first = self._inner(y, self.slopes * m) + self.curvature * m.sum()
        second = self.curvature * self._squares(y, m)
        steps = range(order + 1)
        return f, [self.value * f[k] + first * f[k + 1] + second * f[k + 2] for k in steps]

    def __call__(self, y: Array) -> Array:
        return self._ladder(y, 0)[1][0]

    def gradient(self, y: Array, weights: Array) -> Array:
        """∇ Σ_l weights_l ψ_l(y), with one row of weights for each y."""
        f, ladder = self._ladder(y, 1)

        def along_e(factor: Array) -> Array:
            return np.asarray(self._m * (y * factor.sum(axis=1)[:, None] - factor @ self.centres))

        gradient = along_e(weights * ladder[1])
        if f:
            bend = 2 * self.curvature * along_e(weights * f[2])
            gradient += self._m * ((weights * f[1]) @ self.slopes + bend)
        return gradient

    def gradients(self, y: Array) -> Array:
        """∇ψ_l(y), of shape (rows, dimensions, shapes)."""
        (f, ladder), m = self._ladder(y, 1), self._m[:, None]
        e = m * (y[:, :, None] - self.centres.T)
        result: Array = e * ladder[1][:, None]
        if f:
            result += m * (f[1][:, None] * self.slopes.T + 2 * self.curvature * f[2][:, None] * e)
        return result

    def laplacian(self, y: Array) -> Array:
        (f, ladder), m = self._ladder(y, 2), self._m
        result: Array = m.sum() * ladder[1] + self._squares(y, m) * ladder[2]
        if f:
            result += 2 * f[2] * (self._inner(y, self.slopes * m * m) + self.curvature * (m @ m))
            result += 4 * self.curvature * f[3] * self._squares(y, m**1.5)
        return result


@dataclass(frozen=True, eq=False)
class Expansion:
    """T(x, y) = kernel(x, centres) @ mixing @ shapes(y).

    A one-dimensional `mixing` is a diagonal, and none is the identity.
    """

    kernel: Kernel
    bandwidths: Array
    centres: Array
    mixing: Array | None
    shapes: Shapes

    def features(self, x: Array) -> Array:
        return gram(self.kernel, x / self.bandwidths, self.centres / self.bandwidths)

    def pullback(self, x: Array, d_features: Array) -> Array:
        """The gradient in x of a function whose gradient in `features(x)` is given."""
        bumps = Bumps(self.kernel, self.centres / self.bandwidths)
        return np.asarray(bumps.pullback(lifted(x / self.bandwidths), d_features) / self.bandwidths)

    def weights(self, x: Array) -> Array:
        """The weight of each shape at each row of parents."""
        return self._mixed(self.features(x), transposed=False)

    def table(self, y: Array) -> Array:
        """The matrix that takes `features(x)` to T(x, y) at every y."""
        return self._mixed(self.shapes(y), transposed=True).T

    def _mixed(self, values: Array, transposed: bool) -> Array:
        if self.mixing is None:
            return values
        mixing = self.mixing.T if transposed else self.mixing
        return np.asarray(values * mixing if mixing.ndim == 1 else values @ mixing)
