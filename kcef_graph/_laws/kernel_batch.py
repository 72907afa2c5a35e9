"""The bumps from which a smooth law is built around weighted draws."""

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._laws.protocol import BatchOfTails, Gradient, Support


def _normal(z: Array) -> Array:
    return np.asarray(np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi))


class KernelBatch(BatchOfTails):
    """Normal laws that are cut to a range, and rounded if `whole`.

    Each row of `kernels` holds a centre, a width and the range's two ends.
    """

    def __init__(self, kernels: Array, whole: bool) -> None:
        self.size, self._whole = len(kernels), whole
        self.support = Support(is_discrete=whole)
        self._centres, self._widths, self._lower, self._upper = kernels.T
        ends = np.array([self._lower - whole / 2, self._upper + whole / 2])
        self._start, self._stop = (ends - self._centres) / self._widths
        self._mass = special.ndtr(self._stop) - special.ndtr(self._start)

    def _scores(self, y: Array, rows: Array) -> Array:
        return np.asarray((y - self._centres[rows]) / self._widths[rows])

    def _edge(self, y: Array, rows: Array) -> Array:
        edge = self._scores(np.floor(y) + 0.5 if self._whole else y, rows)
        return np.asarray(edge.clip(self._start[rows], self._stop[rows]))

    def logpdf(self, y: Array, rows: Array) -> Array:
        possible = np.isfinite(y) & (y >= self._lower[rows]) & (y <= self._upper[rows])
        z, widths = np.abs(self._scores(y, rows)).clip(max=1e6), self._widths[rows]
        if self._whole:
            possible &= y == np.floor(y)
            near, far = special.log_ndtr([0.5 / widths - z, -0.5 / widths - z])
            logs = near + np.log(np.maximum(-np.expm1(far - near), 1e-300))
        else:
            logs = -0.5 * z**2 - np.log(np.sqrt(2 * np.pi) * widths)
        return np.where(possible, logs - np.log(self._mass[rows]), -np.inf)

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        d_y = np.zeros(len(y)) if self._whole else -self._scores(y, rows) / self._widths[rows]
        return Gradient(self.logpdf(y, rows), d_y, np.zeros((len(y), 1)))

    def cdf(self, y: Array, rows: Array) -> Array:
        below = special.ndtr(self._edge(y, rows)) - special.ndtr(self._start)[rows]
        return np.asarray(below / self._mass[rows])

    def sf(self, y: Array, rows: Array) -> Array:
        above = special.ndtr(-self._edge(y, rows)) - special.ndtr(-self._stop)[rows]
        return np.asarray(above / self._mass[rows])

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        q = 1 - q if from_above else q
        rank = np.minimum(special.ndtr(self._start)[rows] + q * self._mass[rows], 1.0)
        y = self._centres[rows] + self._widths[rows] * special.ndtri(np.where(q < 1, rank, 1.0))
        y = np.ceil(y - 0.5) if self._whole else y
        return np.asarray(y.clip(self._lower[rows], self._upper[rows]))

    def moments(self) -> tuple[Array, Array]:
        """Rounding adds Sheppard's twelfth, since a rounded kernel is at least one step wide."""
        start, stop = self._start.clip(min=-40), self._stop.clip(max=40)
        shift = (_normal(start) - _normal(stop)) / self._mass
        square = 1 + (start * _normal(start) - stop * _normal(stop)) / self._mass
        variance = self._widths**2 * (square - shift**2) + self._whole / 12
        return self._centres + self._widths * shift, variance
