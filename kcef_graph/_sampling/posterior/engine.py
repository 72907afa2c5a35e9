"""Adaptive importance sampling, for many cases at once.

A proposal mixes plain sweeps, which keep every weight bounded, with a Gaussian mixture over normal
scores. The mixture starts wide, or from the model's `Guide`. Until enough particles count, it gains
components at the heaviest ones, or is refitted to them all. Few discrete unknowns are summed over.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy  # loads its slow submodules only when they are used
from scipy import special

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.names import listing
from kcef_graph._sampling.posterior.evidence import few_values
from kcef_graph._sampling.posterior.formulas import is_exact
from kcef_graph._sampling.posterior.guide import Guide
from kcef_graph._sampling.posterior.mixtures import Mixtures
from kcef_graph._sampling.posterior.quantiles import FARTHEST_SCORE
from kcef_graph._sampling.posterior.sweep import Cases, sweep
from kcef_graph._sampling.posterior.weights import evenly, normalised, tempered

PARTICLES_AT_ONCE = 16_384
TOO_FEW = 2.0
"""Under this many effective particles, a case has not been solved at all."""
_CELLS_AT_ONCE = 2_000_000
_MOST_GUIDED_COLUMNS = 200
_MOST_COMPONENTS, _FITTING_ROUNDS = 12, 6
_MOST_SCALED = 4096
_STEEP = 30.0
"""Weights are steep if many lie this many nats under the heaviest."""
_EXPLORING = 1 / 4
"""This share of the particles that extend a sample comes from the proposal as it was."""
_TEMPERED_SHARE = 1 / 8
"""A refit moves only so far toward the posterior that this share of the particles still counts."""

Uniforms = Callable[[tuple[int, int, int]], Array]
"""Uniform numbers of shape (cases, points, coordinates)."""
Condition = Callable[[Array], Array]
"""A further demand on completed rows of codes, as one boolean for each."""


@dataclass(frozen=True, eq=False)
class Completions:
    """Arrays of shape (cases, particles, ...), for the cases numbered `rows`.

    Attributes:
        matrix: Rows whose latent cells are filled wherever the weight is not zero.
        log_weights: Their exponentials sum to the probability or density of the evidence, but for
            the nodes that are observed along with their parents.
        factors: Each node's part of the log-weight; the remainder belongs to the proposal.
        offsets: The log-density of standard normal `points`, less a plain sweep's.
        exact: Whether the particles are all the possibilities, so that there is no error.
    """

    rows: Array
    matrix: Array
    log_weights: Array
    factors: Array
    points: Array
    offsets: Array
    exact: bool = False

    @cached_property
    def weights(self) -> Array:
        return normalised(self.log_weights)[0]

    @cached_property
    def effective(self) -> Array:
        """The effective number of particles: 0 if none has weight, and infinite for a sum."""
        effective = normalised(self.log_weights)[1]
        if self.exact:
            return np.where(effective > 0, np.inf, 0.0)
        beyond = np.vecdot(self.weights, (np.abs(self.points) > FARTHEST_SCORE).any(axis=2))
        return np.where(beyond > 0.01, 1.0, effective)

    @property
    def count(self) -> int:
        return int(self.log_weights.shape[1])

    def take(self, which: Array) -> "Completions":
        parts = (self.rows, self.matrix, self.log_weights, self.factors, self.points, self.offsets)
        rows, matrix, logs, factors, points, offsets = (part[which] for part in parts)
        return Completions(rows, matrix, logs, factors, points, offsets, self.exact)


def sobol(shape: tuple[int, int, int]) -> Array:
    """The same even points for every case."""
    engine = scipy.stats.qmc.Sobol(shape[2], scramble=False)
    points = engine.random_base2(int(np.ceil(np.log2(shape[1]))))
    return np.broadcast_to((points + 0.5 / len(points))[: shape[1]], shape)


def independent(rng: np.random.Generator, shape: tuple[int, int, int]) -> Array:
    return rng.uniform(1e-16, 1, shape)


def latin(rng: np.random.Generator, shape: tuple[int, int, int]) -> Array:
    """For each case and coordinate, one point in each of equally many strata as points."""
    strata = rng.permuted(np.broadcast_to(np.arange(shape[1])[:, None], shape), axis=1)
    return np.asarray((strata + independent(rng, shape)) / shape[1])


def _meeting(condition: Condition | None, matrix: Array, log_weights: Array) -> Array:
    if condition is not None and (alive := log_weights > -np.inf).any():
        log_weights[alive] += np.where(condition(matrix[alive]), 0.0, -np.inf)
    return log_weights


@dataclass(frozen=True, eq=False)
class Proposal:
    """The mixtures are over the scores of the `guide`'s margins, or with none, of the sweep."""

    cases: Cases
    rows: Array
    mixtures: Mixtures
    plain_share: float
    guide: Guide | None = None
    condition: Condition | None = None

    @classmethod
    def wide(cls, cases: Cases, rows: Array, reach: float = 1.0) -> "Proposal":
        """Wider than the prior, to meet evidence that pulls the unknowns far into a tail."""
        scale = reach * (1 + 1.5 / np.sqrt(np.maximum(cases.used.sum(axis=1, keepdims=True), 1)))
        return cls(cases, rows, Mixtures.round(np.where(cases.used, scale, 1.0)), 1 / 2)

    @classmethod
    def guided(cls, cases: Cases, rows: Array, guesses: Array | None = None) -> "Proposal":
        guide = Guide.of(cases.network)
        mixtures = guide.conditioned(cases)
        if guesses is not None:
            mixtures = guide.spiked(cases, mixtures, guesses[rows])
        return cls(cases, rows, mixtures, 1 / 8, guide)

    def take(self, which: Array) -> "Proposal":
        cases, mixtures = self.cases.take(which), self.mixtures.take(which)
        return replace(self, cases=cases, rows=self.rows[which], mixtures=mixtures)

    def log_ratio(self, points: Array, offset: Array | float = 0.0) -> Array:
        """The proposal's log-density less a plain sweep's."""
        mixed = self.mixtures.log_ratio(points * self.cases.used[:, None]) + offset
        share = self.plain_share
        return np.asarray(np.logaddexp(np.log(share), np.log1p(-share) + mixed))

    def scores(self, count: int, rng: np.random.Generator) -> Array:
        """Independent points, of shape (cases, count, width), for a proposal with no guide."""
        normal = rng.standard_normal((len(self.cases), count, self.cases.width))
        choice, plain = rng.random((2, *normal.shape[:2]))
        mixed = self.mixtures.sample(choice, normal)
        return np.where(plain[:, :, None] < self.plain_share, normal, mixed)

    def draw(self, count: int, uniforms: Uniforms) -> Completions:
        """The first particles are the plain ones, and `count` must be a multiple of their share."""
        cases, guide, plain = self.cases, self.guide, round(count * self.plain_share)
        first = special.ndtri(uniforms((len(cases), plain, cases.width)))
        others = uniforms((len(cases), count - plain, cases.width + 1))
        # In many dimensions only the leading Sobol coordinates are even, so they go to the choice
        # of a component and to the first cells.
        mixed = self.mixtures.sample(others[:, :, 0], special.ndtri(others[:, :, 1:]))
        points, preset = np.concatenate([first, mixed], axis=1) * cases.used[:, None], None
        if guide:
            preset = guide.values(cases, points)
            preset[:, :plain] = np.nan
        matrix, factors, proposal, _ = sweep(cases, points, preset)
        offsets = np.zeros(points.shape[:2])
        if guide:
            with np.errstate(invalid="ignore"):
                offsets = guide.place(cases, matrix, points, proposal, slice(plain))
        return self._weighed(matrix, factors, points, offsets)

    def _weighed(self, matrix: Array, factors: Array, points: Array, offsets: Array) -> Completions:
        likelihood = factors.sum(axis=2)
        with np.errstate(invalid="ignore"):
            logs = likelihood - self.log_ratio(points, offsets) - np.log(points.shape[1])
        logs = _meeting(self.condition, matrix, np.where(likelihood > -np.inf, logs, -np.inf))
        return Completions(self.rows, matrix, logs, factors, points, offsets)

    def extended(
        self, found: Completions, count: int, uniforms: Uniforms
    ) -> tuple["Proposal", Completions]:
        """More particles, mostly near the heaviest, and the proposal that all `count` stand for.

        None is thrown away, so a spike that one particle has met is never lost again. This is the
        adaptive multiple importance sampling of Cornuet and others (2012).
        """
        extra, points = count - found.count, found.points
        size = int(np.clip(np.sqrt(extra), 4, 16))
        seeds = evenly(tempered(found.log_weights, np.array(0.6 * size)) + 1e-300, size)
        with np.errstate(invalid="ignore"):
            heights = found.factors.sum(axis=2) - found.offsets - 0.5 * np.vecdot(points, points)
        local = Mixtures.around(points, heights, seeds, self.cases.used, self.mixtures.roots[:, 0])
        more = replace(self, mixtures=local.beside(self.mixtures, _EXPLORING)).draw(extra, uniforms)
        share = (1 - _EXPLORING) * extra / count
        pooled = replace(self, mixtures=self.mixtures.beside(local, share))
        parts = [(c.matrix, c.factors, c.points, c.offsets) for c in (found, more)]
        return pooled, pooled._weighed(*map(np.hstack, zip(*parts, strict=True)))

    def refitted(self, found: Completions, plain_share: float | None = None) -> "Proposal":
        used, alive = self.cases.used, (found.log_weights > -np.inf).sum(axis=1)
        wanted = np.maximum(_TEMPERED_SHARE * found.count, 3 * used.sum(axis=1) + 6)
        weights = tempered(found.log_weights, np.minimum(wanted, 0.6 * alive))
        # A case that has found nothing looks again where it did, and further out.
        lost = alive == 0
        weights[lost], points = 1 / weights.shape[1], found.points * (1 + lost[:, None, None])
        mixtures = Mixtures.fit(
            points.clip(-50, 50), weights, used, _MOST_COMPONENTS, _FITTING_ROUNDS
        )
        return replace(self, mixtures=mixtures, plain_share=plain_share or self.plain_share)


def _sizes(cases: Cases) -> Array:
    """How many values each cell may take, or 0 for many."""
    listed = (few_values(cases.network, cases.evidence, k) for k in range(cases.free.shape[1]))
    return np.where(cases.latent, [0 if codes is None else len(codes) for codes in listed], 0)


def combinations(cases: Cases) -> Array:
    """How many ways there are to fill each case, which may be infinitely many."""
    network, sizes = cases.network, _sizes(cases)
    sizes = np.log2(np.where(sizes, sizes, np.inf)).sum(axis=1, where=cases.free & cases.latent)
    # A function in `do` may be random, and then its values cannot be listed.
    acted = cases.active[:, [index for index, _ in network.policies]].any(axis=1)
    return np.where(acted | (sizes > 60), np.inf, np.round(2.0 ** np.minimum(sizes, 60)))


def summed(cases: Cases, rows: Array, condition: Condition | None = None) -> Completions:
    """Every combination of the latent cells, for cases with equally many."""
    free, count = cases.free & cases.latent, int(combinations(cases)[0])
    preset = np.full((len(cases), count, free.shape[1]), np.nan)
    patterns, labels = np.unique(free, axis=0, return_inverse=True)
    for label, pattern in enumerate(map(np.flatnonzero, patterns)):
        codes = [
            few_values(cases.network, cases.evidence, position) for position in pattern.tolist()
        ]
        grid = np.array(list(product(*codes))).reshape(count, len(pattern))  # type: ignore[arg-type]
        preset[np.ix_(labels.ravel() == label, np.arange(count), pattern)] = grid
    matrix, factors, proposal, points = sweep(
        cases, np.zeros((len(cases), count, cases.width)), preset, flatten=False
    )
    logs = _meeting(condition, matrix, (factors + proposal).sum(axis=2))
    return Completions(rows, matrix, logs, factors, points, np.zeros(logs.shape), exact=True)


class Effort(NamedTuple):
    """A case gets the first of these `counts` of particles, and the next until `enough` count.

    So many of the rounds after the first `extend` the sample, and the others replace it.
    A case that is lost starts again without the guide, on the counts `afresh`.
    """

    counts: tuple[int, ...]
    enough: float
    guided: bool
    extend: int = 0
    afresh: tuple[int, ...] = ()

    def times(self, factor: int) -> "Effort":
        counts = tuple(min(count * factor, _MOST_SCALED) for count in self.counts)
        extend = min(self.extend, len(set(counts)) - 1)
        return self._replace(counts=counts, enough=self.enough * factor, extend=extend)

    def after(self, rounds: int) -> "Effort":
        return self._replace(counts=self.counts[rounds:], extend=max(self.extend - rounds, 0))


def _chunks(rows: Array, count: int, cases: Cases) -> Iterator[Array]:
    particles = min(PARTICLES_AT_ONCE, _CELLS_AT_ONCE // cases.latent.shape[1])
    return (rows[block] for block in blocks(len(rows), max(1, particles // count)) if rows.size)


def _refined(
    proposal: Proposal, effort: Effort, uniforms: Uniforms, earlier: Completions | None = None
) -> Iterator[Completions]:
    """`earlier` particles are the proposal's own, and are extended."""
    count, *later = effort.counts
    fresh = count // 2 if earlier else count
    for chunk in _chunks(np.arange(len(proposal.rows)), fresh, proposal.cases):
        part = proposal.take(chunk)
        if earlier:
            part, found = part.extended(earlier.take(chunk), count, uniforms)
        else:
            found = part.draw(count, uniforms)
        # Starting afresh is the last resort, for a case that is far from enough.
        needed = effort.enough if later else TOO_FEW * bool(effort.afresh)
        short = np.flatnonzero(found.effective < needed)
        if len(short) < len(chunk):
            yield found.take(np.delete(np.arange(len(chunk)), short))
        if short.size:
            yield from _continued(part.take(short), found.take(short), effort, uniforms)


def _continued(
    proposal: Proposal, found: Completions, effort: Effort, uniforms: Uniforms
) -> Iterator[Completions]:
    """The rounds after the one that `found` too little."""
    logs, rest = found.log_weights, effort.after(1)
    lost = np.full(len(logs), not rest.counts)
    if effort.extend and effort.afresh:
        # Steep weights tell of a ridge or a wall, which local components cover only in patches.
        lost = (logs > logs.max(axis=1, keepdims=True) - _STEEP).mean(axis=1) < 0.6
    if lost.any():
        wide = Proposal.wide(proposal.cases.take(lost), proposal.rows[lost])
        enough = max(effort.enough, effort.afresh[0] / 16)
        yield from _refined(wide, Effort(effort.afresh, enough, False), uniforms)
    if not lost.all():
        proposal, found = proposal.take(~lost), found.take(~lost)
        if effort.extend:
            yield from _refined(proposal, rest, uniforms, found)
        else:
            yield from _refined(proposal.refitted(found, 1 / 4), rest, uniforms)


def complete(
    cases: Cases, effort: Effort, uniforms: Uniforms, guesses: Array | None = None
) -> Iterator[Completions]:
    """Weighted completions of every case, a few cases at a time and in no set order.

    With `sobol` points and no guide, a case's result does not depend on the others. A guide
    also looks closely about any `guesses` of the cells that are not NaN.
    """
    ways, network = combinations(cases), cases.network
    few = ways <= 8 * effort.counts[0]
    for count in np.unique(ways[few]):
        for rows in _chunks(np.flatnonzero(ways == count), int(count), cases):
            yield summed(cases.take(rows), rows)
    guidable = effort.guided and len(network.owner) <= _MOST_GUIDED_COLUMNS and not network.policies
    guided = guidable & ~cases.constrained
    # Each value of a discrete cell needs particles of its own, however rare it is.
    first = np.searchsorted(
        effort.counts, 6 * _sizes(cases).max(axis=1, where=cases.free, initial=0)
    )
    first = np.minimum(first, len(effort.counts) - 2)
    for is_guided, skipped in np.unique(np.column_stack([guided, first])[~few], axis=0):
        rows = np.flatnonzero(~few & (guided == is_guided) & (first == skipped))
        start = partial(Proposal.guided, guesses=guesses) if is_guided else Proposal.wide
        own = effort.after(skipped)
        # Cases of like size go together, which keeps the mixtures' arrays small.
        rows = rows[np.argsort(cases.used[rows].sum(axis=1), kind="stable")]
        for chunk in _chunks(rows, own.counts[0], cases):
            some = replace(
                cases.take(chunk), width=max(int(cases.used[chunk].sum(axis=1).max()), 1)
            )
            yield from _refined(start(some, chunk), own, uniforms)


def impossible(cases: Cases, found: Completions, subject: str) -> DataError:
    """The error for the first of these cases that has no weight."""
    network, first = cases.network, int(np.argmin(found.effective))
    fatal = np.flatnonzero((found.factors[first] == -np.inf).any(axis=0)).tolist()
    names = [network.nodes[index].name for index in fatal]
    exact = [network.nodes[index].name for index in fatal if is_exact(network, index)]
    if exact:
        return DataError(
            f"{subject} cannot be met: no values of the unknown parents were found that satisfy "
            f"the formula of {listing(exact)}. Check the values; or if several formulas share "
            "their unknowns, give one of those, or a kg.Between for a formula."
        )
    where = f" at {listing(names)}" * bool(names)
    return DataError(
        f"{subject} has probability zero{where}, or too close to it. Correct or loosen it."
    )
