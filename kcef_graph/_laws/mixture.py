"""The law of a continuous scalar node: a weighted average of KCEFs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.component import Bounds, Component, ComponentBatch
from kcef_graph._laws.protocol import Stratum, choose
from kcef_graph._laws.regression import Prediction, Regression
from kcef_graph._numerics.roots import rank_tolerance, solve_increasing


@dataclass(frozen=True, eq=False)
class Mixture:
    regressions: tuple[Regression, ...]
    components: tuple[Component, ...]
    weights: Array
    bounds: Bounds

    def given(self, x: Array) -> "MixtureBatch":
        return MixtureBatch(self, x)


def _log_sum(logs: Array) -> Array:
    """`np.logaddexp.reduce`, at a quarter of its cost."""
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
    def _parts(self) -> list[ComponentBatch]:
        distinct = {r.warp_key: r for r in self._law.regressions}
        warped = {key: regression.warped(self._x) for key, regression in distinct.items()}
        predictions = [r.predict(*warped[r.warp_key]) for r in self._law.regressions]
        return [self._component(c, predictions[c.regression]) for c in self._law.components]

    def _clip(self, y: Array) -> tuple[Array, Array]:
        """Finite values within the bounds, and whether each was so already."""
        lower, upper = np.clip(self._law.bounds, -1e200, 1e200)
        inner = np.clip(y, lower, upper)
        return inner, inner == y

    def _weighted_logpdfs(self, y: Array, rows: Array) -> Array:
        logs = np.array([part.logpdf(y, rows) for part in self._parts])
        return np.asarray(logs + np.log(self._law.weights)[:, None])

    def logpdf(self, y: Array, rows: Array) -> Array:
        y, inside = self._clip(y)
        return np.where(inside, _log_sum(self._weighted_logpdfs(y, rows)), -np.inf)

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        y, inside = self._clip(y)
        logs = self._weighted_logpdfs(y, rows)
        shares = np.exp(logs - _log_sum(logs))
        slopes = np.array([part.grad_logpdf(y, rows) for part in self._parts])
        return np.where(inside, (shares * slopes).sum(axis=0), 0.0)

    def _tail(self, y: Array, rows: Array, upper: bool) -> Array:
        inner, _ = self._clip(y)
        mass = self._law.weights @ np.array([p.tail(inner, rows, upper) for p in self._parts])
        lowest, highest = self._law.bounds
        return np.where(y <= lowest, upper, np.where(y >= highest, not upper, np.minimum(mass, 1)))

    def cdf(self, y: Array, rows: Array) -> Array:
        return self._tail(y, rows, upper=False)

    def sf(self, y: Array, rows: Array) -> Array:
        return self._tail(y, rows, upper=True)

    def ppf(self, q: Array, rows: Array) -> Array:
        weights = self._law.weights
        brackets = np.array([part.bracket(q, rows) for part in self._parts])
        lower, upper = brackets[:, 0].min(axis=0), brackets[:, 2].max(axis=0)

        def miss(y: Array, which: Array) -> tuple[Array, Array]:
            parts = np.array([part.cdf_and_pdf(y, rows[which]) for part in self._parts])
            return weights @ parts[:, 0] - q[which], weights @ parts[:, 1]

        ends = (q <= 0) | (q >= 1)
        start = np.clip(weights @ brackets[:, 1], lower, upper)
        y = solve_increasing(miss, start, lower, np.where(ends, lower, upper), rank_tolerance(q))
        return np.where(ends, np.where(q <= 0, *self._law.bounds), y)

    def is_atom(self, y: Array) -> Array:
        return np.zeros(len(y), dtype=bool)

    def partial_moments(self, lower: Array, upper: Array, origin: Array) -> Array:
        """∫ (y - origin)^k p(y) dy from lower to upper, for k = 0, 1, 2."""
        parts = [part.partial_moments(lower, upper, origin) for part in self._parts]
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
