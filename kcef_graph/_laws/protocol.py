"""What every fitted law offers."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from kcef_graph._hmc.sampler import Target
from kcef_graph._types import Array


class Piece(NamedTuple):
    """Rows of a batch that a sampler can run in lockstep, and the map back to their values."""

    rows: Array
    target: Target
    decode: Callable[[Array, Array], Array]
    """Takes positions and their rows of the target."""
    rank_error: float = 0.0
    """How far `target.rank` may be from uniform even for exact draws."""


class Batch(Protocol):
    """One distribution per parent row. Value i of an argument belongs to row `rows[i]`."""

    @property
    def size(self) -> int: ...

    def logpdf(self, y: Array, rows: Array) -> Array:
        """The log-density, or the log-probability of a point mass."""
        ...

    def grad_logpdf(self, y: Array, rows: Array) -> Array: ...

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Piece]]:
        """Make the discrete choices of one draw per row.

        Returns a (size, columns) array of the values thus settled, and the pieces left to sample.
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


class Law(Protocol):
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
