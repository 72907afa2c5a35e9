"""What every fitted law offers."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from kcef_graph._common.types import Array


class Density(Protocol):
    """One unnormalised density per row, at positions of shape (rows, dimensions)."""

    def log_density(self, position: Array) -> Array: ...

    def gradient(self, position: Array) -> Array: ...

    def contains(self, position: Array) -> Array:
        """Whether each row is within its bounds. A path may leave them but must end inside."""
        ...


class Target(Density, Protocol):
    """Densities with all that the sampler needs to start, to scale its steps and to jump."""

    @property
    def spread(self) -> Array:
        """The width of each row's modes, of shape (rows, dimensions)."""
        ...

    def take(self, rows: Array) -> "Target": ...

    def start(self, rng: np.random.Generator) -> Array:
        """Positions that are close to draws from the target."""
        ...

    def start_from_base(self, rng: np.random.Generator) -> Array: ...

    def propose(self, rng: np.random.Generator) -> Array:
        """Draws, independent of the state, from a density that covers every mode."""
        ...

    def log_proposal(self, position: Array) -> Array: ...

    def rank(self, position: Array) -> Array:
        """A statistic that is uniform on (0, 1) when the positions follow the target."""
        ...


class Stratum(NamedTuple):
    """Rows that chose the same part of a law, and the map from positions back to their values."""

    rows: Array
    target: Target
    decode: Callable[[Array, Array], Array]
    """Takes positions and their rows of the target."""
    rank_error: float = 0.0
    """How far `target.rank` may be from uniform even for exact draws."""


class Gradient(NamedTuple):
    """Log-densities, with their derivatives in the values and in the parents."""

    logs: Array
    d_y: Array
    d_x: Array


class Batch(Protocol):
    """One distribution per parent row. Value i of an argument belongs to row `rows[i]`.

    A batch that knows its derivatives in the parents also has `logpdf_and_gradient(y)`, which
    takes one value for each row and gives a `Gradient`.
    """

    @property
    def size(self) -> int: ...

    def logpdf(self, y: Array, rows: Array) -> Array:
        """The log-density, or the log-probability of a point mass."""
        ...

    def grad_logpdf(self, y: Array, rows: Array) -> Array: ...

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        """Make the discrete choices of one draw per row.

        Returns a (size, columns) array of the values thus settled, and the strata left to sample.
        """
        ...


class ScalarBatch(Batch, Protocol):
    def cdf(self, y: Array, rows: Array) -> Array: ...

    def sf(self, y: Array, rows: Array) -> Array: ...

    def ppf(self, q: Array, rows: Array) -> Array: ...

    def is_atom(self, y: Array) -> Array:
        """Whether `logpdf` is a probability at each value."""
        ...

    def moments(self) -> tuple[Array, Array]:
        """Each row's mean and variance."""
        ...


class ConditionalLaw(Protocol):
    def given(self, x: Array) -> Batch:
        """The distributions at the rows of a design matrix."""
        ...


def rank_interval(batch: ScalarBatch, y: Array, rows: Array) -> tuple[Array, Array]:
    """The cdf just below each value and at it. They differ at a point mass."""
    upper, atoms = batch.cdf(y, rows), batch.is_atom(y)
    lower = upper.copy()
    lower[atoms] -= np.exp(batch.logpdf(y[atoms], rows[atoms]))
    return np.maximum(lower, 0.0), upper


def random_rank(batch: ScalarBatch, y: Array, rows: Array, rng: np.random.Generator) -> Array:
    """The cdf at each value, drawn within the step at a point mass: uniform under the law."""
    lower, upper = rank_interval(batch, y, rows)
    return np.asarray(upper - (upper - lower) * rng.random(len(y)))


def choose(probabilities: Array, q: Array) -> Array:
    """The first index at which each row's cumulative probability reaches q."""
    passed = (np.cumsum(probabilities, axis=1) < q[:, None]).sum(axis=1)
    return np.asarray(np.minimum(passed, probabilities.shape[1] - 1))
