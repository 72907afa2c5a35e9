"""The law of a continuous scalar node: a weighted average of KCEFs."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.component import Bounds, Component, ComponentBatch, Sensitivity
from kcef_graph._laws.protocol import Gradient, Stratum, choose
from kcef_graph._laws.regression import Prediction, Regression
from kcef_graph._laws.stack import Member, Stack
from kcef_graph._numerics.roots import rank_gap, rank_tolerance, solve_increasing


@dataclass(frozen=True, eq=False)
class Mixture:
    regressions: tuple[Regression, ...]
    components: tuple[Component, ...]
    weights: Array
    bounds: Bounds

    def given(self, x: Array) -> "MixtureBatch":
        return MixtureBatch(self, x)

    @property
    def members(self) -> list[Member]:
        warps = [regression.y_warp for regression in self.regressions]
        return [Member(c, warps[c.regression], self.bounds) for c in self.components]

    @cached_property
    def stack(self) -> Stack:
        return Stack(self.members)

    def predict(self, x: Array) -> list[Prediction]:
        """The prediction of each component's regression."""
        distinct = {r.warp_key: r for r in self.regressions}
        warped = {key: regression.warped(x) for key, regression in distinct.items()}
        predictions = [r.predict(*warped[r.warp_key]) for r in self.regressions]
        return [predictions[component.regression] for component in self.components]


def _log_sum(logs: Array) -> Array:
    """`np.logaddexp.reduce`, which is the quicker only for few values."""
    if logs.size < 200:
        return np.asarray(np.logaddexp.reduce(logs))
    top = np.maximum(logs.max(axis=0), np.finfo(float).min)
    with np.errstate(divide="ignore"):
        return np.asarray(top + np.log(np.exp(logs - top).sum(axis=0)))


class MixtureBatch:
    """The parents' work is done when first needed, and once."""

    def __init__(self, law: Mixture, x: Array) -> None:
        self._law, self._x, self.size = law, x, len(x)

    def _component(self, component: Component, prediction: Prediction) -> ComponentBatch:
        return component.given(
            prediction, self._law.regressions[component.regression].y_warp, self._law.bounds
        )

    @cached_property
    def _predictions(self) -> list[Prediction]:
        return self._law.predict(self._x)

    @cached_property
    def _stacked(self) -> tuple[ComponentBatch, Array]:
        return self._law.stack.given(self._predictions)

    @property
    def _parts(self) -> ComponentBatch:
        return self._stacked[0]

    def _clip(self, y: Array) -> tuple[Array, Array]:
        """Finite values within the bounds, and whether each was so already."""
        lower, upper = self._law.bounds
        inner = y.clip(max(lower, -1e200), min(upper, 1e200))
        return inner, inner == y

    def _weighted_logpdfs(self, y: Array, rows: Array | None) -> Array:
        return np.asarray(self._parts.logpdf(y, rows) + np.log(self._law.weights)[:, None])

    def logpdf(self, y: Array, rows: Array) -> Array:
        y, inside = self._clip(y)
        return np.where(inside, _log_sum(self._weighted_logpdfs(y, rows)), -np.inf)

    def _shares(self, y: Array, rows: Array | None) -> tuple[Array, Array, Array]:
        """The clipped values, their log-density, and each component's share of the density."""
        y, inside = self._clip(y)
        logs = self._weighted_logpdfs(y, rows)
        total = _log_sum(logs)
        shares = np.exp(logs - np.maximum(total, -1e308)) * inside
        return y, np.where(inside, total, -np.inf), shares

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        y, _, shares = self._shares(y, rows)
        return np.asarray((shares * self._parts.grad_logpdf(y, rows)).sum(axis=0))

    def logpdf_and_gradient(self, y: Array) -> Gradient:
        y, logs, shares = self._shares(y, None)
        d_y, gradient = self._parts.density_pullback(y, shares)
        return Gradient(logs, d_y.sum(axis=0), self._pullback(gradient, shares))

    def log_mass_gradient(self, lower: Array, upper: Array, mass: Array, far: Array) -> Array:
        """The gradient in the parents of the log of each row's `mass` between two values.

        Rows that are `far` in the upper tail are measured from above, to keep their digits.
        """
        parts, (lower, _), (upper, _) = self._parts, self._clip(lower), self._clip(upper)
        masses = parts.tail(upper, None, False) - parts.tail(lower, None, False)
        if far.size:
            masses[:, far] = parts.tail(lower[far], far, True) - parts.tail(upper[far], far, True)
        weights = self._law.weights[:, None] / mass
        return self._pullback(parts.mass_pullback(lower, upper, weights), weights * masses)

    def _pullback(self, numerator: Sensitivity, shares: Array) -> Array:
        """The gradient in the parents, with that of each component's log Z in its share."""
        law, result = self._law, np.zeros(self._x.shape)
        if not result.size:
            return result
        gradient = numerator.plus(self._parts.normaliser_pullback(shares))
        gradients = law.stack.pullback(self._predictions, self._stacked[1], gradient)
        for index in {component.regression for component in law.components}:
            users = [k for k, part in enumerate(law.components) if part.regression == index]
            fields = zip(*(gradients[k] for k in users), strict=True)
            total = Prediction(*(reduce(np.add, field) for field in fields))
            result += law.regressions[index].pullback(self._x, self._predictions[users[0]], total)
        return result

    def _tail(self, y: Array, rows: Array, upper: bool) -> Array:
        mass = self._law.weights @ self._parts.tail(self._clip(y)[0], rows, upper)
        lowest, highest = self._law.bounds
        return np.where(y <= lowest, upper, np.where(y >= highest, not upper, np.minimum(mass, 1)))

    def cdf(self, y: Array, rows: Array) -> Array:
        return self._tail(y, rows, upper=False)

    def sf(self, y: Array, rows: Array) -> Array:
        return self._tail(y, rows, upper=True)

    def ppf(self, q: Array, rows: Array) -> Array:
        weights = self._law.weights
        below, guesses, above, heights = self._parts.bracket(q, rows)
        lower, upper = below.min(axis=0), above.max(axis=0)

        def miss(y: Array, which: Array) -> tuple[Array, Array]:
            cdf, pdf = self._parts.cdf_and_pdf(y, rows[which])
            return rank_gap(weights @ cdf, weights @ pdf, q[which])

        ends = (q <= 0) | (q >= 1)
        # Where the components' cdfs, each taken as straight, average to q.
        heights = weights[:, None] * np.fmax(heights, 1e-200)
        start = (heights / heights.sum(axis=0) * guesses).sum(axis=0).clip(lower, upper)
        y = solve_increasing(miss, start, lower, np.where(ends, lower, upper), rank_tolerance(q))
        return np.where(ends, np.where(q <= 0, *self._law.bounds), y)

    def is_atom(self, y: Array) -> Array:
        return np.zeros(len(y), dtype=bool)

    def partial_moments(self, lower: Array, upper: Array, origin: Array) -> Array:
        """∫ (y - origin)^k p(y) dy from lower to upper, for k = 0, 1, 2."""
        singles = map(self._component, self._law.components, self._predictions)
        parts = [part.partial_moments(lower, upper, origin) for part in singles]
        return np.tensordot(self._law.weights, parts, 1)

    def moments(self) -> tuple[Array, Array]:
        median = self.ppf(np.full(self.size, 0.5), np.arange(self.size))
        far = np.full(self.size, np.inf)
        mass, first, second = self.partial_moments(-far, far, median)
        return median + first / mass, second / mass - (first / mass) ** 2

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        """Each row picks a component, and so pays for the parents' work of that one alone."""
        chosen = choose(self._law.weights[None], rng.random(self.size))
        strata = []
        for index in np.unique(chosen):
            component, rows = self._law.components[index], np.flatnonzero(chosen == index)
            target = self._component(
                component, self._law.regressions[component.regression](self._x[rows])
            )
            strata.append(Stratum(rows, target, target.decode))
        return np.empty((self.size, 1)), strata
