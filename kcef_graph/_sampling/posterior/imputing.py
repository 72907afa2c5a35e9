"""Draws of the missing cells of many rows, and a check on the few particles that each row gets."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from kcef_graph._common.errors import SamplingWarning, warn
from kcef_graph._common.parallel import blocks, progress_bar
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._sampling.posterior.donors import donated
from kcef_graph._sampling.posterior.engine import (
    TOO_FEW,
    Completions,
    Effort,
    complete,
    impossible,
    latin,
)
from kcef_graph._sampling.posterior.incomplete import latent_cases, warn_poor
from kcef_graph._sampling.posterior.sweep import Cases
from kcef_graph._sampling.posterior.weights import resample

_LEAST = Effort(
    (16, 32, 48, 64, 96, 128, 192, 256, 512), 6, guided=True, extend=8, afresh=(512,) * 8
)
_CLOSER = _LEAST._replace(counts=(64, 96, 128, 192), enough=16, extend=3)
"""A check's effort. It has to meet a peak, and need not resolve it."""
_ROWS_AT_ONCE = 20_000
_POOLED = 32
"""Up to so many copies of a row pool their particles, and find what a few would overlook."""
_SHARED_EFFORT = 1024
"""A table with fewer cases than this still gets the effort of so many."""
_THOROUGH, _MOST = 16, 32
"""Multiples of the least effort: cases that get under the first are checked."""
_CHECKED, _REPEATS, _MOST_CHECKS = 24, 3, 4
"""A check tries so many cases so many times."""
_SOUND, _TOLERATED, _UNSOUND = 0.04, 0.07, 0.1
"""Shares of a posterior that are overlooked. Chance alone gives up to the first, and between the
first and the last another check is made."""


class _Distinct(NamedTuple):
    """Cases, with guesses of their cells. Each stands for one row of `copies`, a table of rows."""

    cases: Cases
    guesses: Array
    copies: Array

    def take(self, which: Array) -> "_Distinct":
        return _Distinct(self.cases.take(which), self.guesses[which], self.copies[which])

    def complete(self, effort: Effort, rng: np.random.Generator) -> Iterator[Completions]:
        return complete(self.cases, effort, partial(latin, rng), self.guesses)

    def log_evidence(self, effort: Effort, rng: np.random.Generator) -> Array:
        logs = np.empty(len(self.cases))
        for found in self.complete(effort, rng):
            logs[found.rows] = np.logaddexp.reduce(found.log_weights, axis=1)
        return logs


def _pools(network: Network, matrix: Array, most: int) -> list[_Distinct]:
    """The rows that have latent cells, in sets of up to `most` equal ones, by the sets' sizes."""
    keys = np.nan_to_num(matrix, nan=np.inf)
    _, first, labels = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    rows, cases = latent_cases(network, matrix)
    if not rows.size:
        return []
    labels, guesses = labels.ravel()[rows], np.empty(matrix.shape)
    guesses[np.sort(first)] = donated(matrix[np.sort(first)])
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    place = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    starts = np.flatnonzero(place % most == 0)
    sizes = np.diff(starts, append=len(order))
    sets = (order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes))
    return [_Distinct(cases.take(s[:, 0]), guesses[first[labels[s[:, 0]]]], rows[s]) for s in sets]


def _picked(found: Completions, copies: int, draws: int, rng: np.random.Generator) -> Array:
    """Of shape (cases, copies, draws, columns). Even picks from a sum would tie its copies."""
    if found.exact:
        picks = np.hstack([resample(found.weights, draws, rng) for _ in range(copies)])
    else:
        picks = resample(found.weights, copies * draws, rng)
    matrix = np.take_along_axis(found.matrix, picks[:, :, None], axis=1)
    return matrix.reshape(len(picks), copies, draws, -1)


def _overlooked(pool: _Distinct, factor: int) -> float:
    """The mean share of a posterior that only many more particles find, in a sample of cases.

    Particles that all miss a spike look healthy, but their weights sum to too little.
    """
    rng = np.random.default_rng(0)
    order, shares = rng.permutation(len(pool.cases))[: _CHECKED * _MOST_CHECKS], np.empty(0)
    for block in blocks(len(order), _CHECKED):
        some, repeated = pool.take(order[block]), pool.take(order[block].repeat(_REPEATS))
        thorough = some.log_evidence(_CLOSER.times(factor + 1), rng)
        usual = repeated.log_evidence(_LEAST.times(factor), rng).reshape(-1, _REPEATS)
        with np.errstate(invalid="ignore", over="ignore"):
            found = np.exp(usual - thorough[:, None]).mean(axis=1)
        shares = np.r_[shares, np.fmax(1 - found, 0.0)]
        if not _SOUND < shares.mean() < _UNSOUND:
            break
    return float(shares.mean())


def _verdict(pool: _Distinct, factor: int) -> float:
    """`_overlooked` has a seed of its own, so repeated imputations of a table share one check."""
    memo, cells = pool.cases.network.memo, np.array([pool.cases.evidence.known, pool.guesses])
    key = factor, hashlib.sha256(cells.tobytes()).digest()
    if (last := memo.get(_verdict)) is None or last[0] != key:
        last = memo[_verdict] = key, _overlooked(pool, factor)
    return float(last[1])


def _warn_if_rough(overlooked: float, what: str) -> None:
    if overlooked > _TOLERATED:
        warn(
            f"The {what} of some incomplete rows is rough: a closer look at a few rows found that "
            f"the draws may overlook {overlooked:.0%} of a posterior, on average. Such narrow "
            "peaks often come from rows that repeat one unit; if so, fit with groups=. Otherwise "
            f"fill the gaps by model.impute(data, effort={_THOROUGH}), which takes longer.",
            SamplingWarning,
        )


def _effort(draws: int, factor: int) -> Effort:
    """For many draws, a proposal that is fitted to the case repays its cost."""
    if draws <= _POOLED:
        return _LEAST.times(factor)
    first = 16 * -(-draws // 4)
    counts = (max(first * 2 ** (k // 2), min(128 * 2**k, 1024)) for k in (*range(6), *[5] * 6))
    return Effort(tuple(counts), 2 * draws, guided=False)


def draw_latent(
    network: Network,
    matrix: Array,
    draws: int,
    what: str,
    rng: np.random.Generator,
    progress: bool | None,
    effort: int = 1,
) -> Array:
    """Copies of each row, as (rows, draws, columns), in which the missing cells with observed
    descendants are drawn. A warning calls them `what`, and `effort` is the least multiple of the
    least effort that a row gets."""
    filled, poor = matrix[:, None].repeat(draws, axis=1), np.zeros(len(matrix), dtype=bool)
    overlooked = 0.0
    with progress_bar("Imputing", len(matrix), progress) as bar:
        for block in blocks(len(matrix), _ROWS_AT_ONCE):
            pools = _pools(network, matrix[block], max(_POOLED // draws, 1))
            bar.update(block.stop - block.start - sum(pool.copies.size for pool in pools))
            sizes = [len(pool.cases) for pool in pools]
            for pool in pools:
                copies = pool.copies.shape[1]
                shared = min(_SHARED_EFFORT // sum(sizes), _MOST)
                factor = max(-(-copies * draws // 3), shared, effort)
                for found in pool.complete(_effort(draws, factor), rng):
                    at = block.start + pool.copies[found.rows]
                    if not found.effective.all():
                        row = at[np.argmin(found.effective), 0]
                        raise impossible(pool.cases, found, f"Row {row}")
                    filled[at] = _picked(found, copies, draws, rng)
                    poor[at] = found.effective[:, None] < max(copies * draws / 5, TOO_FEW)
                    bar.update(at.size)
                if draws <= _POOLED and factor < _THOROUGH and len(pool.cases) == max(sizes):
                    overlooked = max(overlooked, _verdict(pool, factor))
    warn_poor(poor, what)
    _warn_if_rough(overlooked, what)
    return filled
