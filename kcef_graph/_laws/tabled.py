"""A lookup that does not cover every value of its parent."""

from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._laws.functions import Lookup
from kcef_graph._laws.point_mass import Exact, PointMassBatch
from kcef_graph._laws.protocol import ConditionalLaw, ScalarBatch, Stratum


@dataclass(frozen=True, eq=False)
class Tabled:
    """`exact` where it has a value, and elsewhere a law `learned` from the parents at `inputs`."""

    exact: Exact
    learned: ConditionalLaw
    inputs: tuple[int, ...]

    takes_codes: ClassVar[bool] = True

    def given(self, codes: Array) -> ScalarBatch:
        exact = self.exact.given(codes)
        unseen = np.flatnonzero(np.isnan(exact.values[:, 0]))
        if not len(unseen):
            return exact
        learned = self.learned.given(codes[unseen][:, list(self.inputs)])
        atoms = np.unique(cast(Lookup, self.exact.function).values)
        return TabledBatch(exact, cast(ScalarBatch, learned), unseen, atoms)


@dataclass(frozen=True, eq=False)
class TabledBatch:
    """Row i of `learned` stands in for row `unseen[i]` of `exact`."""

    exact: PointMassBatch
    learned: ScalarBatch
    unseen: Array
    atoms: Array

    @property
    def size(self) -> int:
        return self.exact.size

    def _either(self, method: str, y: Array, rows: Array) -> Array:
        result: Array = getattr(self.exact, method)(y, rows)
        if (new := np.isin(rows, self.unseen)).any():
            result[new] = getattr(self.learned, method)(y[new], self.unseen.searchsorted(rows[new]))
        return result

    def logpdf(self, y: Array, rows: Array) -> Array:
        result = self._either("logpdf", y, rows)
        # At a tabled value other rows give a probability, so a density must become one as well.
        dense = np.isin(rows, self.unseen) & np.isin(y, self.atoms) & ~self.learned.is_atom(y)
        result[dense] = np.minimum(result[dense] + np.log(np.diff(self.atoms).min()), 0.0)
        return result

    def grad_logpdf(self, y: Array, rows: Array) -> Array:
        return self._either("grad_logpdf", y, rows)

    def cdf(self, y: Array, rows: Array) -> Array:
        return self._either("cdf", y, rows)

    def sf(self, y: Array, rows: Array) -> Array:
        return self._either("sf", y, rows)

    def ppf(self, q: Array, rows: Array) -> Array:
        return self._either("ppf", q, rows)

    def is_atom(self, y: Array) -> Array:
        return np.asarray(np.isin(y, self.atoms) | self.learned.is_atom(y))

    def moments(self) -> tuple[Array, Array]:
        mean, variance = np.array(self.exact.moments())
        mean[self.unseen], variance[self.unseen] = self.learned.moments()
        return mean, variance

    def split(self, rng: np.random.Generator) -> tuple[Array, list[Stratum]]:
        values = self.exact.values.copy()
        values[self.unseen], strata = self.learned.split(rng)
        return values, [part._replace(rows=self.unseen[part.rows]) for part in strata]
