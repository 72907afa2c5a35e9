"""The law of a value that is known to have passed its row's entry."""

from dataclasses import dataclass

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.means import moments_from_quantiles
from kcef_graph._laws.protocol import Batch, ConditionalLaw, Gradient, two_sided_quantile

NO_ENTRY = -1e300
"""An entry that is no delay. As evidence it must be finite."""


@dataclass(frozen=True, eq=False)
class Entered(ConditionalLaw):
    """A node's law, given that its value is greater than one more parent, the last."""

    node: Factor

    def given(self, codes: Array) -> "EnteredBatch":
        entries = np.where(codes[:, -1] > NO_ENTRY, codes[:, -1], -np.inf)
        return EnteredBatch(self.node.batch(codes[:, :-1]), entries, codes.shape[1])


class EnteredBatch(Batch):
    """A value that equals its entry was never at risk, and says nothing: its log-density is 0."""

    def __init__(self, whole: Batch, entries: Array, parents: int) -> None:
        self._whole = whole
        self._entries = entries
        self._parents = parents
        self.size = whole.size
        self.support = whole.support

    def _passing(self, rows: Array) -> tuple[Array, Array, Array]:
        """The arguments of `log_mass` for the chance of entering."""
        return self._entries[rows], np.full(len(rows), np.inf), rows

    def _divided(self, logs: Array, passing: Array) -> Array:
        return np.asarray(logs - np.where(passing > -np.inf, passing, 0.0))

    def _beyond_entry(self, logs: Array, y: Array, rows: Array) -> Array:
        entries = self._entries[rows]
        return np.where(y > entries, logs, np.where((y == entries) & (y > -np.inf), 0.0, -np.inf))

    def _with_passing(self, found: Gradient, rows: Array) -> Gradient:
        passing = self._whole.mass_and_gradient(*self._passing(rows))
        d_x = np.zeros((len(rows), self._parents))
        if self._parents > 1:
            d_x[:, :-1] = found.d_x - passing.d_x
        return Gradient(self._divided(found.logs, passing.logs), found.d_y, d_x)

    def logpdf(self, y: Array, rows: Array) -> Array:
        passing = self._whole.log_mass(*self._passing(rows))
        return self._beyond_entry(self._divided(self._whole.logpdf(y, rows), passing), y, rows)

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        logs, d_y, d_x = self._with_passing(self._whole.value_and_gradient(y, rows), rows)
        is_past = y > self._entries[rows]
        return Gradient(self._beyond_entry(logs, y, rows), d_y * is_past, d_x * is_past[:, None])

    def log_mass(self, lower: Array, upper: Array, rows: Array) -> Array:
        logs = self._whole.log_mass(np.maximum(lower, self._entries[rows]), upper, rows)
        return np.minimum(self._divided(logs, self._whole.log_mass(*self._passing(rows))), 0.0)

    def mass_and_gradient(self, lower: Array, upper: Array, rows: Array) -> Gradient:
        entries = self._entries[rows]
        found = self._whole.mass_and_gradient(np.maximum(lower, entries), upper, rows)
        found.d_y[lower < entries, 0] = 0.0
        return self._with_passing(found, rows)

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        entries = self._entries[rows]
        passing = self._whole.sf(entries, rows)
        below, above = (1 - q, q) if from_above else (q, 1 - q)
        below = self._whole.cdf(entries, rows) + passing * below
        values = two_sided_quantile(self._whole, below, passing * above, rows)
        is_whole = self.support.is_discrete
        least = np.floor(entries) + 1 if is_whole else np.nextafter(entries, np.inf)
        return np.asarray(np.maximum(values, np.where(entries > -np.inf, least, -np.inf)))

    def moments(self) -> tuple[Array, Array]:
        return moments_from_quantiles(self)
