"""The marginal likelihood of a Gaussian process on blocks of rows, with its derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcef_graph._laws.location import Covariance, Term
from kcef_graph._numerics.kernels import CauchyKernel, GaussianKernel, gram
from kcef_graph._solvers.nystrom import inverse_cholesky
from kcef_graph._solvers.source import Sums, add
from kcef_graph._types import Array


@dataclass(frozen=True, eq=False)
class Parameters:
    """The layout of a covariance's parameters in one vector.

    In order: for each kernel, a log inverse bandwidth per group of columns; each kernel's log
    amplitude; the logs of the linear and noise variances; and optionally a shear, which is added
    to the identity and mixes the columns ahead of the bandwidths.
    """

    kernels: tuple[GaussianKernel | CauchyKernel, ...]
    groups: Array

    @property
    def bandwidths(self) -> int:
        return len(self.kernels) * (int(self.groups.max()) + 1)

    @property
    def unsheared(self) -> int:
        return self.bandwidths + len(self.kernels) + 2

    def inverse_bandwidths(self, vector: Array) -> Array:
        """Of shape (kernels, columns)."""
        logs = vector[: self.bandwidths].reshape(len(self.kernels), -1)
        return np.asarray(np.exp(logs[:, self.groups]))

    def covariance(self, vector: Array) -> Covariance:
        *amplitudes, linear, noise = np.exp(vector[self.bandwidths : self.unsheared]).tolist()
        metrics = [np.diag(scales) for scales in self.inverse_bandwidths(vector)]
        if len(vector) > self.unsheared:
            shear = vector[self.unsheared :].reshape(metrics[0].shape)
            metrics = [metric + shear @ metric for metric in metrics]
        return Covariance(tuple(map(Term, self.kernels, metrics, amplitudes)), linear, noise)

    @cached_property
    def _membership(self) -> Array:
        return np.eye(self.groups.max() + 1)[self.groups]

    def loss(self, vector: Array, data: Sequence[tuple[Array, Array]]) -> Sums:
        """The negative log-likelihood of independent blocks (x, y), its gradient and curvature.

        The columns of y share the kernel. The curvature is the average information of Gilmour,
        Thompson and Cullis (Biometrics 1995), ½ (K_i α)ᵀ K⁻¹ (K_j α), which needs no trace.
        """
        covariance, sheared = self.covariance(vector), len(vector) > self.unsheared
        shear_scales = self.inverse_bandwidths(vector) if sheared else None
        return add(self._block(covariance, shear_scales, x, y) for x, y in data)

    def _block(
        self, covariance: Covariance, shear_scales: Array | None, x: Array, y: Array
    ) -> Sums:
        rows, outputs = y.shape
        linear = np.column_stack([x / np.sqrt(x.shape[1]), np.ones(rows)]) * covariance.linear**0.5
        matrix, terms = linear @ linear.T.copy(), []
        for term in covariance.terms:
            z = x @ term.metric
            kernel = gram(term.kernel, z, z)
            # f' is -f/2 for the Gaussian kernel, and -f² for the Cauchy.
            gaussian = isinstance(term.kernel, GaussianKernel)
            slope, factor = (kernel, -1.0) if gaussian else (kernel * kernel, -2 * term.amplitude)
            kernel *= term.amplitude
            matrix += kernel
            terms.append((z, kernel, slope, factor))
        matrix.flat[:: rows + 1] += covariance.noise + 1e-13 * matrix.trace()
        root = inverse_cholesky(matrix)
        precision = root.T @ root
        alpha = precision @ y

        # For each parameter: tr(K⁻¹ K_i), and K_i α as (rows, outputs, parameters).
        parts: list[Sums] = []
        for z, _, slope, factor in terms:
            trace, pushed = _differences(slope, precision, alpha, z, z)
            parts.append((factor * trace @ self._membership, factor * pushed @ self._membership))
        variances = [(np.vdot(precision, kernel), kernel @ alpha) for _, kernel, _, _ in terms]
        variances.append((np.vdot(precision @ linear, linear), linear @ (linear.T @ alpha)))
        variances.append((covariance.noise * precision.trace(), covariance.noise * alpha))
        parts += [(np.array([trace]), pushed[:, :, None]) for trace, pushed in variances]
        if shear_scales is not None:
            left, p = np.repeat(x, x.shape[1], axis=1), x.shape[1]
            parts.append(
                add(
                    _differences(slope, precision, alpha, left, np.tile(factor * z * scales, p))
                    for (z, _, slope, factor), scales in zip(terms, shear_scales, strict=True)
                )
            )
        traces, pushes = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))

        value = 0.5 * np.vdot(alpha, y) - outputs * np.log(root.diagonal()).sum()
        gradient = 0.5 * (outputs * traces - alpha.ravel() @ pushes.reshape(-1, len(traces)))
        whitened = (root @ pushes.reshape(rows, -1)).reshape(-1, len(traces))
        return value, gradient, 0.5 * whitened.T @ whitened


def _differences(
    slope: Array, precision: Array, alpha: Array, a: Array, b: Array
) -> tuple[Array, Array]:
    """tr(precision D) and D α for each column's D_ij = slope_ij (a_i - a_j)(b_i - b_j)."""
    weights, product = slope * precision, a * b
    trace = 2 * (weights.sum(axis=1) @ product - np.einsum("ij,ij->j", a, weights @ b))

    def spread(values: Array) -> Array:
        flat = (alpha[:, :, None] * values[:, None, :]).reshape(len(a), -1)
        return np.asarray(slope @ flat).reshape(*alpha.shape, -1)

    cross = a[:, None] * spread(b)
    cross += cross if a is b else b[:, None] * spread(a)
    return trace, product[:, None] * (slope @ alpha)[:, :, None] - cross + spread(product)
