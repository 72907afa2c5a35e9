"""A Gaussian mixture fitted to a model's own draws, which proposes for any pattern of blanks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.schema import Column
from kcef_graph._laws.network import Network
from kcef_graph._sampling.ancestral import complete, exact_sampler
from kcef_graph._sampling.posterior.evidence import few_values
from kcef_graph._sampling.posterior.mixtures import Mixtures
from kcef_graph._sampling.posterior.sweep import Cases
from kcef_graph._sampling.posterior.weights import normalised

_DRAWS, _COMPONENTS, _ROUNDS = 6000, 24, 12
_KEPT, _BROAD_SHARE = 6, 0.25
"""Given a row's observed cells, a few components hold most of the mass. One Gaussian for all of the
draws covers the rest, even along a ridge that plain sweeps never meet."""
_SPIKES, _SPIKE_SHARE = np.array([0.001, 0.007, 0.05]), 0.35
"""The widths, in normal scores, of the components at a guess, and their share of the mixture."""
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
        line = margin._filled(values, rng.random(len(values)))[0]
        knots = np.quantile(line, special.ndtr(_SCORES[1:-1]))
        knots = knots + np.arange(len(knots)) * 1e-9 * (
            np.ptp(knots) + np.abs(knots).max() * 1e-5 or 1
        )
        ends = knots[[0, -1]] + 5e3 * (knots[[0, -1]] - knots[[1, -2]])
        return margin._replace(knots=np.r_[ends[0], knots, ends[1]])

    def _filled(self, values: Array, uniform: Array | float) -> tuple[Array, Array | float]:
        """The place on the line, and the log of the length that the value fills."""
        if self.atoms is None:
            return values + uniform - 0.5, 0.0
        at_atom = np.isin(values, self.atoms)
        passed = np.searchsorted(self.atoms, values) + at_atom * uniform
        return values + self.width * passed, at_atom * np.log(self.width)

    def scores(self, values: Array, uniform: Array | float) -> Array:
        return np.asarray(np.interp(self._filled(values, uniform)[0], self.knots, _SCORES))

    def values(self, scores: Array) -> Array:
        line = np.interp(scores, _SCORES, self.knots)
        if self.atoms is None:
            return np.asarray(np.round(line) + 0.0)
        for atom in self.atoms:
            line = np.where(line > atom + self.width, line - self.width, np.minimum(line, atom))
        return np.asarray(line)

    def logpdf(self, values: Array, scores: Array) -> Array:
        """The density, or the probability, that a standard normal score gives a value."""
        slopes = np.log(np.diff(_SCORES) / np.diff(self.knots))
        cell = np.searchsorted(_SCORES[1:-1], scores)
        normal = -0.5 * (scores**2 + np.log(2 * np.pi))
        return np.asarray(normal + slopes[cell] + self._filled(values, 0.0)[1])


@dataclass(frozen=True, eq=False)
class Guide:
    """The last component of its `mixture` is the broad one."""

    margins: list[_Margin]
    mixture: Mixtures

    @classmethod
    def of(cls, network: Network) -> "Guide":
        """It depends on the model alone, and so is made once and kept with it."""
        if cls not in network.memo:
            rng, columns = np.random.default_rng(0), network.schema.columns
            blank = np.tile(network.fixed, (_DRAWS, 1))
            draws = complete(network, blank, exact_sampler(network), rng, progress=False).matrix
            margins = [
                _Margin.of(c, values, rng) for c, values in zip(columns, draws.T, strict=True)
            ]
            scores = [
                m.scores(v, rng.random(_DRAWS)) for m, v in zip(margins, draws.T, strict=True)
            ]
            points, used = np.clip(scores, -5, 5).T[None], np.ones((1, len(columns)), bool)
            weights = np.full((1, _DRAWS), 1 / _DRAWS)
            fine, broad = (
                Mixtures.fit(points, weights, used, most, _ROUNDS) for most in (_COMPONENTS, 1)
            )
            network.memo[cls] = cls(margins, fine.beside(broad, _BROAD_SHARE))
        guide: Guide = network.memo[cls]
        return guide

    @staticmethod
    def _cells(cases: Cases) -> Array:
        """The free cells that it proposes. Those with few values keep their own law's scores."""
        columns = range(len(cases.network.owner))
        return np.asarray(
            cases.free & [few_values(cases.network, cases.evidence, k) is None for k in columns]
        )

    def conditioned(self, cases: Cases) -> Mixtures:
        """Each case's mixture over its free cells, given those observed."""
        known, (log_shares,), (means,), (roots,) = (
            cases.evidence.known,
            *vars(self.mixture).values(),
        )
        blank = np.isnan(known)
        scores = np.column_stack(
            [m.scores(v, 0.5) for m, v in zip(self.margins, known.T, strict=True)]
        )
        # Blank cells come first, and among them the free ones, in the order of their slots.
        order = np.argsort(~blank * 1 + ~cases.free, axis=1, kind="stable")[:, : blank.sum(1).max()]
        used, eye = np.take_along_axis(blank, order, axis=1), np.eye(order.shape[1])
        precisions = np.linalg.inv(roots @ roots.mT + 1e-6 * np.eye(len(self.margins)))
        gaps = np.where(blank, 0.0, np.clip(scores, -6, 6) - means[:, None])
        pulls = gaps @ precisions
        inner = precisions[:, order[:, :, None], order[:, None]]
        covariances = np.linalg.inv(np.where(used[:, :, None] & used[:, None], inner, eye))
        pull = np.take_along_axis(pulls, order[None], axis=2) * used
        shifts = (covariances @ pull[..., None])[..., 0]
        logs = np.linalg.slogdet(precisions)[1][:, None] + np.linalg.slogdet(covariances)[1]
        logs = log_shares[:, None] + 0.5 * (logs - np.vecdot(gaps, pulls) + np.vecdot(pull, shifts))
        kept = np.vstack([np.argsort(-logs[:-1], axis=0)[:_KEPT], np.full(len(known), -1)])
        best = kept.T, np.arange(len(known))[:, None]
        free, d = (
            np.take_along_axis(self._cells(cases), order, axis=1)[:, None, : cases.width],
            cases.width,
        )
        covariances = np.where(
            free[..., None] & free[:, :, None], covariances[best][..., :d, :d], np.eye(d)
        )
        # Flatter shares make up for the mixture's own errors.
        shares = (1 - _BROAD_SHARE) * normalised(0.7 * logs[best][:, :-1])[0] + 1e-300
        log_shares = np.log(np.pad(shares, [(0, 0), (0, 1)], constant_values=_BROAD_SHARE))
        centres = (means[:, order] - shifts)[best][..., :d] * free
        return Mixtures(log_shares, centres, np.linalg.cholesky(covariances))

    def spiked(self, cases: Cases, mixtures: Mixtures, guesses: Array) -> Mixtures:
        """With further components at `guesses` of the cells, in the cases that have any."""
        rows, positions = np.nonzero(self._cells(cases) & ~np.isnan(guesses))
        if not rows.size:
            return mixtures
        low, high = (
            np.column_stack(
                [m.scores(v, end) for m, v in zip(self.margins, guesses.T, strict=True)]
            )
            for end in (0.0, 1.0)
        )
        at, cells = (rows, cases.slots[rows, positions]), (rows, positions)
        centres, variances = np.zeros(cases.used.shape), np.full(cases.used.shape, np.inf)
        centres[at], variances[at] = (low + high)[cells] / 2, (high - low)[cells] ** 2 / 8
        shares = _SPIKE_SHARE * np.isin(np.arange(len(cases)), rows)
        spikes = mixtures.measured(centres, variances[:, None] + _SPIKES[:, None] ** 2)
        # Records of one unit differ in some columns, so each cell in turn goes without its guess.
        doubts = np.where(np.eye(cases.width), np.inf, _SPIKES[1] ** 2)
        spikes = spikes.beside(mixtures.measured(centres, variances[:, None] + doubts), 0.4)
        return mixtures.beside(spikes, shares)

    def values(self, cases: Cases, points: Array) -> Array:
        """Rows of shape (cases, points, columns) with the free cells at these scores, else NaN."""
        matrix = np.full((*points.shape[:2], len(self.margins)), np.nan)
        for position, (margin, chosen) in enumerate(
            zip(self.margins, self._cells(cases).T, strict=True)
        ):
            rows = np.flatnonzero(chosen)
            matrix[rows, :, position] = margin.values(points[rows, :, cases.slots[rows, position]])
        return matrix

    def place(
        self, cases: Cases, matrix: Array, points: Array, swept: Array, drawn: slice
    ) -> Array:
        """Turn the `drawn` particles' points into their scores, in place, and give the log-density
        of every particle's cells under independent margins, less that under the sweep."""
        cells = self._cells(cases)
        nodes = np.column_stack([cells[:, own].any(axis=1) for own in cases.network.own])
        logs = -swept.sum(axis=2, where=nodes[:, None])
        for position, (margin, chosen) in enumerate(
            zip(self.margins, self._cells(cases).T, strict=True)
        ):
            rows = np.flatnonzero(chosen)
            values, slots = matrix[rows, :, position], cases.slots[rows, position]
            # These digits of a rank are as good as a fresh uniform number.
            uniform = special.ndtr(points[rows, drawn, slots]) * 2.0**20 % 1
            points[rows, drawn, slots] = np.nan_to_num(margin.scores(values[:, drawn], uniform))
            logs[rows] += margin.logpdf(values, points[rows, :, slots])
        return logs
