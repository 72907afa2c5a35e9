"""Sets of flags of which at most one is on, as in a one-hot coding of labels.

Each flag stays an ordinary categorical node. It is fitted to the rows in which none of its set's
parents is on, and each of those parents then lowers its logit enough to switch it off.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._data.schema import Schema
from kcef_graph._fit.categorical import CategoricalEstimator, CategoricalSettings
from kcef_graph._fit.protocol import Settings
from kcef_graph._fit.relations.evidence import ERROR_SHARE
from kcef_graph._fit.rows import Rows, Sample, Sums
from kcef_graph._laws.learned import Multinomial

_SEARCH_ROWS = 20_000
_SET_NATS = np.log(1e4)
"""The evidence that a set needs against independent flags, beyond the cost of choosing it."""
_MEMBER_NATS = 3.0
"""That which each member needs, unless the set has one flag on in every row."""
_OVERLAP_SHARE = 2.5 * ERROR_SHARE
"""Typing errors may put this share of a flag's rows under another flag of its set."""
_NEVER_NATS = 30.0
"""The fall in the logit that no draw overcomes, while a row that does keeps a finite score."""
_LEAST_GROUPS = 20
"""With fewer among the rows that leave a flag free, it ignores its other parents."""


class Rivals(NamedTuple):
    """The parents of a flag that are in its set.

    Attributes:
        parents: Their places among the node's parents.
        penalty: The nats by which each lowers the flag's logit.
        is_last: Whether the flag is on in every row in which they are all off.
    """

    parents: list[int]
    penalty: float
    is_last: bool


def _surprise(flag: Array, covered: Array) -> float:
    """Minus the log of the chance that an independent flag overlaps `covered` so little."""
    chance = special.bdtr(np.count_nonzero(flag & covered), flag.sum(), covered.mean())
    return float(-np.log(max(chance, 1e-300)))


def _grown(on: Array, order: Array, overlap: float) -> list[int]:
    """The flags that each avoid all those taken before them, but for an `overlap` share."""
    members = []
    covered = np.zeros(on.shape[1], dtype=bool)
    for k in order:
        if np.count_nonzero(on[k] & covered) <= overlap * np.count_nonzero(on[k]):
            members.append(int(k))
            covered |= on[k]
    return members


def _totals(on: Array, members: list[int], gappy: Array) -> Array:
    """How many of these flags are on, in each row that has them all."""
    return np.asarray(on[members].sum(axis=0)[~gappy[members].any(axis=0)])


def _supported(on: Array, members: list[int], gappy: Array) -> tuple[float, list[int]]:
    """A set's evidence and its members, without those that may avoid the others by chance.

    A member that does not stand beside another was one choice among all flags, and pays for it.
    """
    totals = on[members].sum(axis=0)
    neighbours = {k + side for k in members for side in (-1, 1)}
    prices = {k: 0.0 if k in neighbours else np.log(len(on)) for k in members}
    if not _totals(on, members, gappy).all():
        members = [
            k for k in members if _surprise(on[k], totals > on[k]) > _MEMBER_NATS + prices[k]
        ]
    evidence = -np.log(len(on))
    covered = np.zeros(on.shape[1], dtype=bool)
    for k in members:
        evidence += _surprise(on[k], covered) - prices[k]
        covered |= on[k]
    return evidence, members


def _orders(own: int, on: Array, gappy: Array) -> Iterator[Array]:
    """Ways to go through the flags that avoid this one, of which rare ones may do so by chance.

    A set's columns mostly stand together, and its common flags are the surest.
    """
    sizes = on.sum(axis=1)
    avoids = on[:, on[own]].sum(axis=1) <= _OVERLAP_SHARE * np.maximum(sizes, sizes[own])
    avoids[own] = True
    candidates = np.flatnonzero(avoids)
    runs = np.cumsum(~avoids)[candidates]
    beside = runs == runs[candidates == own]
    yield candidates[np.argsort(-sizes[candidates], kind="stable")]
    yield candidates[np.lexsort((-sizes[candidates], ~beside))]
    yield candidates[np.argsort(np.abs(candidates - own), kind="stable")]
    # Runs whose flags are on as many times as there are rows.
    before = np.r_[0, sizes.cumsum()]
    for start in candidates[beside & (candidates <= own)]:
        stops = np.flatnonzero(before == before[start] + np.count_nonzero(~gappy[own]))
        if len(stops) and stops[-1] > own:
            yield np.arange(start, stops[-1])


def _set_of(own: int, on: Array, gappy: Array) -> list[int]:
    """The convincing set that holds this flag, if any: an exact coding, or else the likeliest."""
    found = []
    for order in _orders(own, on, gappy):
        found.append(_supported(on, _grown(on, order, 0.0), gappy))
        # Only in a full coding are overlaps errors, rather than the tail of a strong dependence.
        loose = _grown(on, order, _OVERLAP_SHARE)
        totals = _totals(on, loose, gappy)
        if len(loose) > 2 and np.count_nonzero(totals != 1) <= ERROR_SHARE * len(totals):
            found.append(_supported(on, loose, gappy))
    convincing = [
        (bool((_totals(on, members, gappy) == 1).all()), evidence, members)
        for evidence, members in found
        if evidence > _SET_NATS and own in members
    ]
    return max(convincing)[-1] if convincing else []


def find_rivals(schema: Schema, inputs: list[int], output: int, table: Rows) -> Rivals | None:
    """A flag is a column of two levels, and is on at the later one."""
    flags = [k for k, column in enumerate(schema.columns) if len(column.levels) == 2]
    if output not in flags or set(inputs).isdisjoint(flags):
        return None
    cells = table.split(_SEARCH_ROWS)[0].values[:, flags].T
    on = cells == 1
    own = flags.index(output)
    members = _set_of(own, on, np.isnan(cells))
    rivals = [k for k in members if flags[k] in inputs]
    known = ~np.isnan(cells[[own, *rivals]]).any(axis=0)
    flag = on[own, known]
    taken = on[rivals].any(axis=0)[known]
    if not (taken.any() and flag[~taken].any()):
        return None
    is_last = bool(flag[~taken].all())
    free_logit = _NEVER_NATS if is_last else special.logit(flag[~taken].mean())
    taken_logit = special.logit(flag[taken].mean())
    penalty = free_logit - taken_logit if flag[taken].any() else (1 + is_last) * _NEVER_NATS
    return Rivals([inputs.index(flags[k]) for k in rivals], float(penalty), is_last)


def _free_rows(marks: Array, sample: Sample) -> Sample:
    return sample[~sample.x[:, marks].any(axis=1)]


def _weights_by_level(sample: Sample) -> Sums:
    return (np.bincount(sample.y.astype(np.intp), sample.weight, 2),)


@dataclass(frozen=True, eq=False)
class FlagSettings(Settings):
    """If not `learns`, the `inner` settings give only the form of the law."""

    inner: CategoricalSettings
    learns: bool


@dataclass(frozen=True, eq=False)
class FlagEstimator:
    inner: CategoricalEstimator
    rivals: Rivals

    @property
    def _marks(self) -> Array:
        """The design columns that say that a rival is on."""
        return np.asarray(self.inner.design.column.searchsorted(self.rivals.parents, "right") - 1)

    def _free(self, rows: Rows) -> Rows:
        return rows.map(partial(_free_rows, self._marks))

    def tune(self, rows: Rows, rng: np.random.Generator) -> FlagSettings:
        free = self._free(rows)
        learns = len(free.held.starts) >= _LEAST_GROUPS and not self.rivals.is_last
        found = self.inner.tune(free if learns else rows, rng)
        text = found.description if learns else "frequencies"
        description = f"off if any of {len(self.rivals.parents)} flags is on; {text}"
        return FlagSettings(found.gain, description, found.relevance, found, learns)

    def fit(self, rows: Rows, settings: FlagSettings) -> Multinomial:
        free = self._free(rows)
        law = self.inner.fit(free if settings.learns else rows, settings.inner)
        constant = len(law.features.centres)
        logits = law.logits.copy()
        if not settings.learns:
            off, on = free.total(_weights_by_level)[0] + 0.5
            logits[:] = 0.0
            logits[constant, 1] = _NEVER_NATS if self.rivals.is_last else np.log(on / off)
        # Each rival's linear feature has one value when it is off, and another when it is on.
        inputs = np.zeros((2, len(law.features.shift)))
        width = self.inner.design.width
        inputs[:, :width] = law.x_warp(np.outer([0.0, 1.0], np.ones(width)))
        when_off, when_on = law.features.linear(inputs)[:, 1 + self._marks]
        slopes = -self.rivals.penalty / (when_on - when_off)
        logits[constant + 1 + self._marks, 1] += slopes
        logits[constant, 1] -= slopes @ when_off
        return replace(law, logits=logits)
