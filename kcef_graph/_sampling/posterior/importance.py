"""Adaptive importance sampling, for many problems at once.

A Gaussian mixture proposes a point for each particle. Until enough particles count, a new mixture
is fitted to their tempered weights, and adds more. None is thrown away: all are weighed as if they
came from the pooled mixtures (Cornuet, Marin, Mira and Robert, 2012).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import scipy
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.scores import FARTHEST_SCORE
from kcef_graph._sampling.joint.sweep import Swept, sweep
from kcef_graph._sampling.posterior.mixtures import Mixtures
from kcef_graph._sampling.weights import log_sum, normalised, tempered

_MOST_COMPONENTS = 8
_FITTING_ROUNDS = 4
_TEMPERED_SHARE = 1 / 8
"""A refit moves only so far toward the posterior that this share of the particles still counts."""
_ONWARD_SHARE = 0.2
"""This share of a new round looks further along the way that the last refit went."""

Uniforms = Callable[[tuple[int, int, int]], Array]
"""Uniform numbers of shape (problems, points, coordinates)."""

Condition = Callable[[Array], Array]
"""A further demand on completed rows of codes, as one boolean for each."""


def sobol(shape: tuple[int, int, int]) -> Array:
    """The same even points for every problem."""
    engine = scipy.stats.qmc.Sobol(shape[2], scramble=False)
    points = engine.random_base2(int(np.ceil(np.log2(shape[1]))))
    return np.broadcast_to((points + 0.5 / len(points))[: shape[1]], shape)


def independent(rng: np.random.Generator, shape: tuple[int, int, int]) -> Array:
    return rng.uniform(1e-16, 1, shape)


def latin(rng: np.random.Generator, shape: tuple[int, int, int]) -> Array:
    """For each problem and coordinate, one point in each of equally many strata as points."""
    strata = rng.permuted(np.broadcast_to(np.arange(shape[1])[:, None], shape), axis=1)
    return np.asarray((strata + independent(rng, shape)) / shape[1])


class Coordinates(Protocol):
    """What the points of a proposal stand for."""

    is_guided: ClassVar[bool]
    """Whether they suit a fixed proposal only. A fit to a few of them would keep to one part of a
    ridge, which is not straight in them."""

    def used(self, joint: Joint) -> Array:
        """Whether each slot has a coordinate."""
        ...

    def place(self, joint: Joint, points: Array) -> tuple[Array | None, Array]:
        """The `preset` of a sweep, and the log-density that the points have before its factors."""
        ...

    def take(self, problems: Array) -> Self: ...


AnyCoordinates = TypeVar("AnyCoordinates", bound=Coordinates)


@dataclass(frozen=True, eq=False)
class Scores:
    """The points are a sweep's scores.

    Attributes:
        settings: For each problem, the values of any slots that it holds fixed, and NaN elsewhere.
        reach: The deviation of the scores' prior. A large one leaves only the likelihood.
    """

    settings: Array | None = None
    reach: float = 1.0
    is_guided: ClassVar[bool] = False

    def used(self, joint: Joint) -> Array:
        return joint.is_random & (True if self.settings is None else np.isnan(self.settings))

    def place(self, joint: Joint, points: Array) -> tuple[Array | None, Array]:
        preset = (
            None if self.settings is None else np.broadcast_to(self.settings[:, None], points.shape)
        )
        return preset, -0.5 * np.vecdot(points, points) / self.reach**2

    def take(self, problems: Array) -> "Scores":
        return self if self.settings is None else replace(self, settings=self.settings[problems])


@dataclass(frozen=True, eq=False)
class Particles:
    """Arrays of shape (problems, particles, ...).

    Attributes:
        factors: Each place's part of the log-weight.
        priors: The log-density of the `points` before the factors; -inf if a condition fails.
        proposals: That under the proposal, times the number of particles.
        is_exact: Whether the particles are all the possibilities, so that there is no error.
    """

    joint: Joint
    values: Array
    factors: Array
    points: Array
    priors: Array
    proposals: Array
    is_exact: bool = False

    @property
    def offsets(self) -> Array:
        """The part of the log-weight that no node gives."""
        return np.asarray(self.priors - self.proposals)

    @cached_property
    def log_weights(self) -> Array:
        """Their exponentials sum to the probability or density of the evidence, but for the nodes
        that are observed along with their parents."""
        return np.asarray(self.factors.sum(axis=2) + self.offsets)

    @cached_property
    def weights(self) -> Array:
        return normalised(self.log_weights)[0]

    @cached_property
    def effective(self) -> Array:
        """The effective number of particles: 0 if none has weight, and infinite for a sum."""
        effective = normalised(self.log_weights)[1]
        if self.is_exact:
            return np.where(effective > 0, np.inf, 0.0)
        beyond = np.vecdot(self.weights, (np.abs(self.points) > FARTHEST_SCORE).any(axis=2))
        return np.where(beyond > 0.01, 1.0, effective)

    @property
    def log_evidence(self) -> Array:
        return log_sum(self.log_weights)

    @property
    def count(self) -> int:
        return int(self.log_weights.shape[1])

    @property
    def _arrays(self) -> list[Array]:
        return [self.values, self.factors, self.points, self.priors, self.proposals]

    def take(self, problems: Array, joint: Joint | None = None) -> "Particles":
        values, factors, points, priors, proposals = (array[problems] for array in self._arrays)
        joint = self.joint.take(problems) if joint is None else joint
        return Particles(joint, values, factors, points, priors, proposals, self.is_exact)

    @classmethod
    def merged(cls, rounds: "Sequence[Particles]") -> "Particles":
        """Rounds of one problem, each with a say in proportion to its effective number."""
        sizes = np.array([found.effective[0] for found in rounds]) + 1e-9
        shared = (
            replace(found, proposals=found.proposals - np.log(size / sizes.sum()))._arrays
            for found, size in zip(rounds, sizes, strict=True)
        )
        values, factors, points, priors, proposals = map(np.hstack, zip(*shared, strict=True))
        return cls(rounds[0].joint, values, factors, points, priors, proposals)

    def pooled(self, more: "Particles", mixtures: Mixtures) -> "Particles":
        """Both sets, weighed as draws from these mixtures."""
        values, factors, points, priors, _ = map(
            np.hstack, zip(self._arrays, more._arrays, strict=True)
        )
        proposals = mixtures.logpdf(points) + np.log(points.shape[1])
        return Particles(self.joint, values, factors, points, priors, proposals)


def log_condition(joint: Joint, condition: Condition | None, swept: Swept) -> Array:
    """-inf for the particles that fail the condition, and 0 for the others."""
    logs = np.zeros(swept.factors.shape[:2])
    if condition is not None and (is_alive := swept.factors.min(axis=2) > -np.inf).any():
        logs[is_alive] = np.where(condition(joint.matrix(swept.values)[is_alive]), 0.0, -np.inf)
    return logs


@dataclass(frozen=True, eq=False)
class Proposal(Generic[AnyCoordinates]):
    joint: Joint
    mixtures: Mixtures
    coordinates: AnyCoordinates
    condition: Condition | None = None

    @staticmethod
    def wide(joint: Joint, scores: Scores | None = None, reach: float = 1.0) -> "Proposal[Scores]":
        """Half from the prior, which bounds every weight, and half wider, to meet evidence that
        pulls the unknowns into a tail."""
        scores = scores or Scores()
        used = scores.used(joint)
        wider = reach * (1 + 1.5 / np.sqrt(np.maximum(used.sum(axis=1), 1)))
        scales = scores.reach * np.column_stack([np.ones(len(joint)), wider])
        return Proposal(joint, Mixtures.round(used, scales, np.full(2, 0.5)), scores)

    @cached_property
    def used(self) -> Array:
        return self.coordinates.used(self.joint)

    def take(self, problems: Array) -> "Proposal[AnyCoordinates]":
        joint = self.joint.take(problems)
        mixtures = self.mixtures.take(problems)
        return Proposal(joint, mixtures, self.coordinates.take(problems), self.condition)

    def weigh(self, points: Array) -> Particles:
        """The particles at these points, as if the mixtures had drawn them."""
        preset, priors = self.coordinates.place(self.joint, points)
        swept = sweep(self.joint, points, preset)
        priors = priors + log_condition(self.joint, self.condition, swept)
        proposals = self.mixtures.logpdf(points) + np.log(points.shape[1])
        return Particles(self.joint, *swept, points, priors, proposals)

    def points(self, count: int, uniforms: Uniforms) -> Array:
        # In many dimensions only the leading Sobol coordinates are even, so they go to the choice
        # of a component and to the first cells.
        drawn = uniforms((len(self.joint), count, self.joint.width + 1))
        points = self.mixtures.sample(drawn[:, :, 0], special.ndtri(drawn[:, :, 1:]))
        return np.asarray(points * self.used[:, None])

    def draw(self, count: int, uniforms: Uniforms) -> Particles:
        return self.weigh(self.points(count, uniforms))

    def fitted(self, found: Particles) -> Mixtures:
        """Mixtures for a step from these particles toward the posterior."""
        alive = (found.log_weights > -np.inf).sum(axis=1)
        dimensions = self.used.sum(axis=1)
        wanted = np.clip(_TEMPERED_SHARE * found.count, 3 * dimensions + 6, 20 * dimensions + 100)
        weights = tempered(found.log_weights, np.minimum(wanted, 0.6 * alive))
        # A problem that has found nothing looks again where it did, and further out.
        is_lost = alive == 0
        weights[is_lost] = 1 / found.count
        points = (found.points * (1 + is_lost[:, None, None])).clip(-50, 50)
        return Mixtures.fit(points, weights, self.used, _MOST_COMPONENTS, _FITTING_ROUNDS)

    def onward(self, fitted: Mixtures, before: Array) -> Mixtures:
        """The fitted mixtures, and copies that are wider, and stretched past them from `before`.

        A fit to the best particles alone would shrink before it reached evidence that lies far off.
        """
        move = (fitted.mean - before)[:, None]
        wider = fitted.widened(self.used, 1.5)
        covariances = wider.roots @ wider.roots.mT + move[..., None] * move[:, :, None]
        covariances += 1e-14 * np.linalg.trace(covariances)[..., None, None] * np.eye(move.shape[2])
        further = Mixtures(wider.log_shares, wider.means + move, np.linalg.cholesky(covariances))
        return fitted.beside(further, _ONWARD_SHARE)


def from_prior(joint: Joint, count: int, uniforms: Uniforms) -> Particles:
    """Plain likelihood weighting. With no covariance matrix, its cost is linear in the unknowns."""
    scores = special.ndtri(uniforms((len(joint), count, joint.width))) * joint.is_random[:, None]
    priors = -0.5 * np.vecdot(scores, scores)
    return Particles(joint, *sweep(joint, scores), scores, priors, priors + np.log(count))


def adapt(
    proposal: Proposal[Any], counts: Sequence[int], enough: float, uniforms: Uniforms
) -> Iterator[tuple[Array, Proposal[Any], Particles]]:
    """Add each of these `counts` of particles to the problems in which fewer than `enough` count.

    It yields some problems at a time: their numbers, their pooled proposal and their particles.
    """
    numbers, centre = np.arange(len(proposal.joint)), proposal.mixtures.mean
    found = proposal.draw(counts[0], uniforms)
    for count in counts[1:]:
        is_done = found.effective >= enough
        if is_done.all():
            break
        if is_done.any():
            done = proposal.take(np.flatnonzero(is_done))
            yield numbers[is_done], done, found.take(np.flatnonzero(is_done), done.joint)
            rest = np.flatnonzero(~is_done)
            numbers, centre, proposal = numbers[rest], centre[rest], proposal.take(rest)
            found = found.take(rest, proposal.joint)
        if proposal.coordinates.is_guided:
            found = found.pooled(proposal.draw(count, uniforms), proposal.mixtures)
            continue
        fitted = proposal.fitted(found)
        mixtures, centre = proposal.onward(fitted, centre), fitted.mean
        more = replace(proposal, mixtures=mixtures).draw(count, uniforms)
        pooled = proposal.mixtures.beside(mixtures, count / (count + found.count))
        proposal = replace(proposal, mixtures=pooled)
        found = found.pooled(more, pooled)
    yield numbers, proposal, found
