"""What every law offers, so that no caller asks for its class."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._numerics.hmc.transition import no_records

if TYPE_CHECKING:
    from kcef_graph._laws.point_mass import Exact

EDGE = 1e-14
"""Random probabilities are kept this far from 0 and 1, where quantiles are infinite."""

LEAK = 1e-6
"""The probability of breaking an inferred rule that no training row broke. It is too small to
matter to a total mass, and no draw does so."""


class Support(NamedTuple):
    """Where values lie. Each has a mass if the law `is_discrete`, and otherwise only the atoms."""

    lower: float = -np.inf
    upper: float = np.inf
    is_discrete: bool = False
    atoms: Array = np.empty(0)

    def has_mass(self, y: Array) -> Array:
        """Whether `logpdf` is a probability at each value."""
        if self.is_discrete or not self.atoms.size:
            return np.full(len(y), self.is_discrete)
        return np.isin(y, self.atoms)


class Gradient(NamedTuple):
    """Logs of densities or masses, with their derivatives in the values and in the parents.

    If no parent matters, `d_x` may be a single column of zeros.
    """

    logs: Array
    d_y: Array
    d_x: Array


class Moves(NamedTuple):
    """How to run HMC, with nothing left to adapt. The fields are those of `kg.HMC`.

    A row gets `chains` chains of `draws` draws. They share their discrete choices, and start apart.
    """

    step_size: float
    steps: int
    transitions: int
    jumps: bool
    chains: int = 1
    draws: int = 1


class Draws(NamedTuple):
    """Arrays with an entry for each row, chain and draw in turn. Without HMC, only values are set.

    Attributes:
        values: Of shape (entries, columns).
        ranks: A statistic of each HMC draw that is uniform if the draws are right.
        rank_error: How far the ranks may be from uniform even then.
    """

    values: Array
    records: Array
    ranks: Array
    rank_error: float = 0.0

    @classmethod
    def exact(cls, values: Array) -> "Draws":
        values = values[:, None] if values.ndim == 1 else values
        return cls(values, no_records(len(values)), np.full(len(values), np.nan))


class Batch(ABC):
    """A law at each of `size` rows of parents. Value i of an argument belongs to row `rows[i]`."""

    size: int
    support: Support

    @abstractmethod
    def logpdf(self, y: Array, rows: Array) -> Array:
        """The log-density, or the log-probability of a value that has a mass."""

    @abstractmethod
    def log_mass(self, lower: Array, upper: Array, rows: Array) -> Array:
        """log P(lower < Y ≤ upper)."""

    @abstractmethod
    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        """The least value with a mass of q up to it; or, `from_above`, at most q beyond it."""

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Each row's mean and variance."""

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        """`logpdf` with its derivatives, which are 0 in anything discrete and where it is -inf.

        This default suits a discrete law that no parent moves smoothly.
        """
        return Gradient(self.logpdf(y, rows), np.zeros(y.shape), np.zeros((len(y), 1)))

    def parent_gradient(self, y: Array, rows: Array) -> tuple[Array, Array]:
        """`value_and_gradient` without the derivative in y, which may be costly."""
        logs, _, d_x = self.value_and_gradient(y, rows)
        return logs, d_x

    def mass_and_gradient(self, lower: Array, upper: Array, rows: Array) -> Gradient:
        """`log_mass` with its derivatives. `d_y` has a column for each end."""
        logs = self.log_mass(lower, upper, rows)
        return Gradient(logs, np.zeros((len(rows), 2)), np.zeros((len(rows), 1)))

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        """Draws by HMC; or, without `moves` or a density to move in, by the inverse cdf."""
        rows = rows if moves is None else rows.repeat(moves.chains * moves.draws)
        return Draws.exact(self.quantile(rng.uniform(EDGE, 1 - EDGE, len(rows)), rows))

    def cdf(self, y: Array, rows: Array) -> Array:
        return np.asarray(np.exp(self.log_mass(np.full(len(y), -np.inf), y, rows)))

    def sf(self, y: Array, rows: Array) -> Array:
        return np.asarray(np.exp(self.log_mass(y, np.full(len(y), np.inf), rows)))

    def log_table(self, values: Array) -> Array:
        """`logpdf` at each of these values in every row, of shape (size, values)."""
        rows = np.arange(self.size).repeat(len(values))
        return self.logpdf(np.tile(values + 0.0, self.size), rows).reshape(self.size, len(values))


class BatchOfTails(Batch):
    """A batch that knows its two tails, from which a mass follows."""

    @abstractmethod
    def cdf(self, y: Array, rows: Array) -> Array: ...

    @abstractmethod
    def sf(self, y: Array, rows: Array) -> Array: ...

    def log_mass(self, lower: Array, upper: Array, rows: Array) -> Array:
        before = self.cdf(lower, rows)
        mass = self.cdf(upper, rows) - before
        if (before > 0.5).any():
            mass = np.where(before > 0.5, self.sf(lower, rows) - self.sf(upper, rows), mass)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.maximum(mass, 0.0)))


class ConditionalLaw(ABC):
    """A node's law as it is saved."""

    @abstractmethod
    def given(self, codes: Array) -> Batch:
        """The law at each row of the parents' codes."""

    def reading(self, parents: Schema, leak: float) -> "ConditionalLaw":
        """This law for parents of these kinds. A value outside its support gets about `leak`."""
        return self

    @property
    def packed(self) -> Array | None:
        """The law as the compiled core reads it, if it does."""
        return None

    @property
    def formula(self) -> "Exact | None":
        """The function of the parents that gives the node's value, if one always does."""
        return None

    @property
    def rule(self) -> "Exact | None":
        """As `formula`, but it may have no value at some parents."""
        return self.formula

    @property
    def breach_rate(self) -> float:
        """How often a draw breaks the `rule`."""
        return 0.0

    @property
    def strict(self) -> "ConditionalLaw":
        """The law given that its `rule` holds."""
        return self

    @property
    def setting(self) -> Array | None:
        """The codes of the one value that the node has, if it has only one."""
        return None


def just_under(values: Array) -> Array:
    """What makes a range's lower end part of it, in `log_mass`."""
    return np.asarray(np.nextafter(values, -np.inf))


def rank_interval(batch: Batch, y: Array, rows: Array) -> tuple[Array, Array]:
    """The cdf just below each value and at it. They differ at a value that has a mass."""
    upper = batch.cdf(y, rows)
    lower = upper.copy()
    if (atoms := batch.support.has_mass(y)).any():
        lower[atoms] -= np.exp(batch.logpdf(y[atoms], rows[atoms]))
    return np.maximum(lower, 0.0), upper


def random_rank(batch: Batch, y: Array, rows: Array, rng: np.random.Generator) -> Array:
    """The cdf at each value, drawn within the step at a point mass: uniform under the law."""
    lower, upper = rank_interval(batch, y, rows)
    return np.asarray(upper - (upper - lower) * rng.random(len(y)))


def two_sided_quantile(batch: Batch, below: Array, above: Array, rows: Array) -> Array:
    """The values with these masses on either side. The smaller counts, so both tails are exact."""
    is_far = above < 1e-6
    if not is_far.any():
        return batch.quantile(below, rows)
    values = batch.quantile(np.where(is_far, 0.5, below), rows)
    values[is_far] = batch.quantile(above[is_far], rows[is_far], from_above=True)
    return values


def choose(probabilities: Array, q: Array) -> Array:
    """The first index at which each row's cumulative probability reaches q."""
    passed = (np.cumsum(probabilities, axis=1) < q[:, None]).sum(axis=1)
    return np.asarray(np.minimum(passed, probabilities.shape[1] - 1))
