"""A first proposal for any pattern of blanks, from a simple model of the model's own draws.

Each column is mapped to normal scores by its margin. The scores get a mixture of linear Gaussian
networks on the same graph. Given a row's known cells, that is a Gaussian mixture again.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.schema import Column
from kcef_graph._laws.network import Network
from kcef_graph._sampling.ancestral import complete
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.problems import RANGED
from kcef_graph._sampling.posterior.importance import Proposal
from kcef_graph._sampling.posterior.mixtures import Mixtures
from kcef_graph._sampling.samplers import InverseCDF
from kcef_graph._sampling.weights import log_sum

_DRAWS = 4000
_LEAST_DRAWS = 1000
"""A model with more columns than `_MIXED_COLUMNS` gets one Gaussian, which needs fewer draws."""
_MIXED_COLUMNS = 30
_COMPONENTS = 16
_FITTING_ROUNDS = 8
_KEPT_COMPONENTS = 4
"""Given a row's known cells, a few components hold most of the mass."""
_BROAD_SHARE = 0.25
_BROAD_SCALE = 1.4
"""One Gaussian for all of the draws, this much wider, covers the rest."""
_FLATTENING = 0.7
"""The shares of the components are raised to this power, to make up for the mixture's errors."""
_PEAK_SHARE = 0.5
"""So much of a proposal lies at the values that linked rows have."""
_PEAK_WIDTHS = np.array([0.003, 0.015, 0.075])
"""In normal scores. A spike's width is unknown, so each of these gets a component."""
_DOUBTED_SHARE = 0.4
"""So much of those components leaves one cell without its guess."""
_MOST_DOUBTED_CELLS = 8
_SCORES = np.r_[-1e3, np.linspace(-2.7, 2.7, 28), 1e3]


class _Margin(NamedTuple):
    """A piecewise linear map between a column and its normal scores.

    A discrete value first fills a unit interval, and an atom one of `width` that is let into the
    line, so that every column has a density.
    """

    atoms: Array | None
    width: float
    knots: Array

    @classmethod
    def of(cls, column: Column, values: Array, rng: np.random.Generator) -> "_Margin":
        atoms = np.array(column.kind.atoms) if isinstance(column.kind, Continuous) else None
        margin = cls(atoms, float(np.abs(values - np.median(values)).mean()) or 1.0, np.empty(0))
        knots = np.quantile(
            margin._line(values, rng.random(len(values))), special.ndtr(_SCORES[1:-1])
        )
        least_gap = 1e-9 * (np.ptp(knots) + np.abs(knots).max() * 1e-5 or 1)
        knots = knots + least_gap * np.arange(len(knots))
        ends = knots[[0, -1]] + 5e3 * (knots[[0, -1]] - knots[[1, -2]])
        return margin._replace(knots=np.r_[ends[0], knots, ends[1]])

    def _line(self, values: Array, uniform: Array | float) -> Array:
        if self.atoms is None:
            return np.asarray(values + uniform - 0.5)
        passed = np.searchsorted(self.atoms, values) + np.isin(values, self.atoms) * uniform
        return np.asarray(values + self.width * passed)

    def scores(self, values: Array, uniform: Array | float = 0.5) -> Array:
        return np.asarray(np.interp(self._line(values, uniform), self.knots, _SCORES))

    def values(self, scores: Array) -> tuple[Array, Array]:
        """The values, and the log of what turns their density into one of the scores."""
        line = np.interp(scores, _SCORES, self.knots)
        slopes = np.log(np.diff(self.knots) / np.diff(_SCORES))
        log_slope = slopes[np.searchsorted(_SCORES[1:-1], scores)]
        if self.atoms is None:
            return np.round(line) + 0.0, log_slope
        for atom in self.atoms:
            log_slope -= np.log(self.width) * ((line >= atom) & (line <= atom + self.width))
            line = np.where(line > atom + self.width, line - self.width, np.minimum(line, atom))
        return line, log_slope


def _regressions(network: Network, means: Array, covariances: Array) -> list[Array]:
    """For each node and component, the coefficients of its parents, itself and a constant in its
    standardised residual."""
    found = []
    for own, inputs in zip(network.own, network.inputs, strict=True):
        family = np.r_[inputs, own]
        block = covariances[:, family[:, None], family] + 1e-6 * np.eye(len(family))
        coefficients = np.linalg.inv(np.linalg.cholesky(block))[:, -1]
        found.append(np.column_stack([coefficients, -np.vecdot(coefficients, means[:, family])]))
    return found


@dataclass(frozen=True, eq=False)
class Guide:
    """The last component is one Gaussian for all of the draws. As `Coordinates`, a point holds the
    margin's score of each cell that has many values, and the sweep's score of any other."""

    margins: list[_Margin]
    log_shares: Array
    regressions: list[Array]
    is_guided: ClassVar[bool] = True

    @staticmethod
    def suits(joint: Joint) -> bool:
        network = joint.network
        is_plain = len(network.nodes) == len(network.owner) and not network.policies
        return is_plain and joint.evidence.homes is None

    @classmethod
    def of(cls, network: Network) -> "Guide":
        """It depends on the model alone, and so is made once and kept with it."""
        if cls not in network.memo:
            network.memo[cls] = cls._fitted(network, np.random.default_rng(0))
        guide: Guide = network.memo[cls]
        return guide

    @classmethod
    def _fitted(cls, network: Network, rng: np.random.Generator) -> "Guide":
        columns = network.schema.columns
        is_mixed = len(columns) <= _MIXED_COLUMNS
        count = _DRAWS if is_mixed else max(_LEAST_DRAWS, 10 * max(map(len, network.inputs)))
        blank = np.tile(network.fixed, (count, 1))
        draws = complete(network, blank, InverseCDF(), rng, n_jobs=1, progress=False).matrix.T
        margins = [_Margin.of(column, own, rng) for column, own in zip(columns, draws, strict=True)]
        scores = [m.scores(own, rng.random(count)) for m, own in zip(margins, draws, strict=True)]
        points = np.clip(scores, -5, 5).T
        log_shares, means = np.zeros(1), points.mean(axis=0)[None]
        covariances = np.atleast_2d(np.cov(points.T))[None]
        if is_mixed:
            weights, used = np.full((1, count), 1 / count), np.ones((1, len(columns)), dtype=bool)
            mixed = Mixtures.fit(points[None], weights, used, _COMPONENTS, _FITTING_ROUNDS)
            log_shares = np.r_[mixed.log_shares[0], log_shares]
            means = np.vstack([mixed.means[0], means])
            covariances = np.vstack([mixed.roots[0] @ mixed.roots[0].mT, covariances])
        return cls(margins, log_shares, _regressions(network, means, covariances))

    def used(self, joint: Joint) -> Array:
        return joint.is_random

    def take(self, problems: Array) -> "Guide":
        return self

    @staticmethod
    def _is_guided(joint: Joint) -> Array:
        """The slots whose coordinate is the margin's score."""
        is_computed = np.array([node.is_formula for node in joint.network.nodes])
        return np.asarray(
            np.isinf(joint.value_counts) & ~is_computed[joint.network.owner[joint.columns]]
        )

    def place(self, joint: Joint, points: Array) -> tuple[Array, Array]:
        preset, logs = np.full(points.shape, np.nan), -0.5 * points**2
        is_guided = self._is_guided(joint)
        for position in np.unique(joint.columns[is_guided]).tolist():
            problems, slots = np.nonzero(is_guided & (joint.columns == position))
            values, log_slopes = self.margins[position].values(points[problems, :, slots])
            preset[problems, :, slots] = values
            logs[problems, :, slots] = log_slopes + 0.5 * np.log(2 * np.pi)
        return preset, logs.sum(axis=2)

    def _row_logs(self, network: Network, known: Array) -> Array:
        """Each component's log-density of each row's observed families, as (rows, components)."""
        logs = np.zeros((len(known), len(self.log_shares)))
        if logs.shape[1] == 1:
            return logs
        scores = np.column_stack(
            [m.scores(own) for m, own in zip(self.margins, known.T, strict=True)]
        )
        for own, inputs, coefficients in zip(
            network.own, network.inputs, self.regressions, strict=True
        ):
            residuals = scores[:, np.r_[inputs, own]].clip(-6, 6) @ coefficients[:, :-1].T
            logs += np.nan_to_num(
                np.log(coefficients[:, -2]) - 0.5 * (residuals + coefficients[:, -1]) ** 2
            )
        return logs

    def _quadratic(self, joint: Joint) -> tuple[Array, Array]:
        """The sum of each problem's squared residuals, as a quadratic form in its slots and a last
        1; and the log of its entries' heights. Both are by problem and then by component."""
        width, count = joint.width, len(joint) * joint.width
        known = joint.state(np.zeros((len(joint), 1, width)))[0]
        form = np.zeros((len(joint), len(self.log_shares), width + 1, width + 1))
        logs = np.zeros(form.shape[:2])
        for term in (term for term in joint.terms if term.kind != RANGED):
            family, coefficients = np.hstack([term.parents, term.own]), self.regressions[term.node]
            positions = np.r_[joint.network.inputs[term.node], joint.network.own[term.node]]
            scores = [
                self.margins[k].scores(own)
                for k, own in zip(positions, known[family.T], strict=True)
            ]
            given = np.where(family < count, 0.0, np.clip(scores, -6, 6).T)
            residual = np.zeros((len(family), len(self.log_shares), width + 1))
            residual[:, :, -1] = given @ coefficients[:, :-1].T + coefficients[:, -1]
            entries, parents = np.nonzero(family < count)
            residual[entries, :, family[entries, parents] % width] = coefficients[:, parents].T
            form[term.problems] += residual[..., None] * residual[:, :, None]
            logs[term.problems] += np.log(coefficients[:, -2])
        return form, logs

    @classmethod
    def _guesses(cls, joint: Joint) -> Array:
        return np.where(cls._is_guided(joint), joint.evidence.guesses.take(joint.cells), np.nan)

    @classmethod
    def is_linked(cls, joint: Joint) -> Array:
        """Whether another row suggests a value for some cell of each problem."""
        return np.asarray(~np.isnan(cls._guesses(joint)).all(axis=1))

    def _peaks(self, joint: Joint, mixtures: Mixtures) -> Mixtures:
        """The first component, as if each guess were a measurement with a small error.

        Records of one unit differ in some columns, so each cell in turn goes without its guess.
        """
        guesses = self._guesses(joint)
        centres, variances = np.zeros(guesses.shape), np.full(guesses.shape, np.inf)
        for position in np.unique(joint.columns[~np.isnan(guesses)]).tolist():
            is_own = ~np.isnan(guesses) & (joint.columns == position)
            low, high = (self.margins[position].scores(guesses[is_own], end) for end in (0.0, 1.0))
            centres[is_own] = (low + high) / 2
            variances[is_own] = (high - low) ** 2 / 8
        errors = np.outer(_PEAK_WIDTHS, np.ones(joint.width))
        shares = np.full(len(errors), 1 / len(errors))
        if 1 < joint.width <= _MOST_DOUBTED_CELLS:
            doubts = np.where(np.eye(joint.width), np.inf, np.median(_PEAK_WIDTHS))
            errors = np.vstack([errors, doubts])
            doubted = np.full(joint.width, _DOUBTED_SHARE / joint.width)
            shares = np.r_[(1 - _DOUBTED_SHARE) * shares, doubted]
        measured = 1 / (variances[:, None] + errors**2)
        prior = np.linalg.inv(mixtures.roots[:, :1] @ mixtures.roots[:, :1].mT)
        covariances = np.linalg.inv(prior + measured[..., None] * np.eye(joint.width))
        pulls = np.vecdot(prior, mixtures.means[:, :1, None]) + measured * centres[:, None]
        roots = np.linalg.cholesky((covariances + covariances.mT) / 2)
        log_shares = np.tile(np.log(shares), (len(joint), 1))
        return Mixtures(log_shares, np.vecdot(covariances, pulls[:, :, None]), roots)

    def proposal(self, joint: Joint) -> "Proposal[Guide]":
        """Each problem's mixture given its known cells."""
        form, logs = self._quadratic(joint)
        eye = np.eye(joint.width)
        precisions = form[..., :-1, :-1] + (~joint.has_value[:, None, None] + 1e-9) * eye
        covariances = np.linalg.inv(precisions)
        means = -np.vecdot(covariances, form[..., -1:, :-1])
        logs -= 0.5 * (form[..., -1, -1] + np.vecdot(means, form[..., -1, :-1]))
        logs -= 0.5 * np.linalg.slogdet(precisions)[1]
        logs += self.log_shares + self._row_logs(
            joint.network, joint.evidence.take(joint.rows).known
        )

        best = np.argsort(-logs[:, :-1], axis=1)[:, :_KEPT_COMPONENTS]
        chosen = np.arange(len(joint))[:, None], np.column_stack([best, np.full(len(joint), -1)])
        is_guided = self._is_guided(joint)[:, None]
        covariances = np.where(
            is_guided[..., None] & is_guided[:, :, None], covariances[chosen], eye
        )
        roots = np.linalg.cholesky((covariances + covariances.mT) / 2 + 1e-12 * eye)
        flat = _FLATTENING * logs[chosen]
        log_shares = flat - log_sum(flat)[:, None]
        mixtures = Mixtures(log_shares, means[chosen] * is_guided, roots)
        broad = Mixtures(np.zeros((len(joint), 1)), mixtures.means[:, -1:], roots[:, -1:])
        broad = broad.widened(is_guided[:, 0], _BROAD_SCALE ** min(1.0, 3 / joint.width))
        mixtures = mixtures.beside(broad, _BROAD_SHARE)
        if self.is_linked(joint).any():
            mixtures = mixtures.beside(self._peaks(joint, mixtures), _PEAK_SHARE)
        return Proposal(joint, mixtures, self)
