"""The independent units of a table, on which its standard errors and its bootstrap rest."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse, special

from kcef_graph._common.types import Array
from kcef_graph._fit.rows import Sample
from kcef_graph._numerics.hashes import scrambled


def effective(weight: Array, count: Array | None = None) -> Array:
    """Weights that sum to Kish's effective number of rows, where each is `count` equal ones."""
    scaled = weight / weight.max()
    each = scaled if count is None else scaled / count
    return np.asarray(scaled * (scaled.sum() / (scaled @ each)))


@dataclass(frozen=True, eq=False)
class Units:
    """Rows in units. A unit is a group, or else a row, which may stand for several like it.

    Attributes:
        share: Each row's share of the total weight.
        unit: The index of each row's unit.
        count: For each unit, how many independent ones it stands for.
        row_count: The same for each row.
    """

    share: Array
    unit: Array
    count: Array
    row_count: Array

    @classmethod
    def of(cls, weight: Array, group: Array | None, count: Array | None) -> "Units":
        """Without a `group`, each row is a unit."""
        share = weight / weight.sum()
        count = np.ones(len(weight)) if count is None else count
        if group is None:
            return cls(share, np.arange(len(weight)), count, count)
        unit = pd.factorize(group)[0]
        return cls(share, unit, np.ones(unit.max() + 1), count)

    @property
    def size(self) -> float:
        return float(self.count.sum())

    def sums(self, values: Array) -> Array:
        """Each unit's part in the weighted mean of `values`, which have a row for each row."""
        rows = np.arange(len(self.unit))
        return np.asarray(sparse.csr_array((self.share, (self.unit, rows))) @ values)

    def totals_without_each(self, values: Array) -> Array:
        """The sum of `sums`, and after it the same without one of each unit in turn."""
        sums = self.sums(values)
        total = sums.sum(axis=0)
        return np.vstack([total, total - sums / self.count[:, None]])

    def effective_units(self, factor: Array) -> float:
        """Kish's number, under the rows' weights times a factor."""
        sums = self.sums(factor)
        return float(sums.sum() ** 2 / (sums @ (sums / self.count)))

    def effective_rows(self, factor: Array) -> float:
        """The same, were the rows of a group independent."""
        weight = self.share * factor
        return float(weight.sum() ** 2 / (weight @ (weight / self.row_count)))

    def variance(self, influence: Array) -> Array:
        """Of a weighted mean, from each row's influence on it."""
        squares = (1 / self.count) @ np.square(self.sums(influence))
        return np.asarray(squares * self.size / max(self.size - 1, 1))


def reweighted(salt: int, cluster: int | None, counted: bool, sample: Sample) -> Sample:
    """Rubin's Bayesian bootstrap: the weights of a unit are multiplied by one exponential number.

    The units are the levels of the column `cluster`, or else the sample's groups. If they are
    `counted`, a row's factor is the mean of as many such numbers as its count.
    """
    unit = sample.group if cluster is None else sample.values[:, cluster].copy()
    bits = scrambled(unit.view(np.uint64) ^ np.uint64(salt))
    uniform = (bits + 1.0) / (2.0**64 + 2.0**12)
    if counted and sample.count is not None:
        factor = special.gammainccinv(sample.count, uniform) / sample.count
    else:
        factor = -np.log(uniform)
    return replace(sample, weight=sample.weight * factor)
