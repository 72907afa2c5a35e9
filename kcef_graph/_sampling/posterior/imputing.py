"""Draws of the missing cells of many rows, and a check on the few particles that each row gets."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kcef_graph._common.errors import SamplingWarning, warn
from kcef_graph._common.parallel import blocks, progress_bar
from kcef_graph._common.types import Array
from kcef_graph._laws.network import Network
from kcef_graph._sampling.joint.density import Joint
from kcef_graph._sampling.joint.evidence import Evidence
from kcef_graph._sampling.joint.problems import ranks_within
from kcef_graph._sampling.posterior.gibbs import Gibbs
from kcef_graph._sampling.posterior.importance import Particles, latin
from kcef_graph._sampling.posterior.incomplete import warn_poor
from kcef_graph._sampling.posterior.tables import (
    ADAPTED_WIDTH,
    TOO_FEW,
    Effort,
    completions,
    impossible,
)
from kcef_graph._sampling.weights import resample

LEAST_EFFORT = Effort((16, 16, 32, 64, 128), 5, is_guided=True)

_CELLS_AT_ONCE = 400_000
_SHARED_PROBLEMS = 1024
"""A table with fewer problems than this still gets the effort of so many."""
_MOST_FACTOR = 32
_GUIDED_DRAWS = 32
"""For more draws than this, a proposal that is fitted to the problem alone repays its cost."""
_GIBBS_SWEEPS = 15
_POOL_SIZES = np.array([1, 32, 256])

_UNCHECKED_FACTOR = 16
"""From this multiple of the least effort, a row gets about as many particles as a check gives."""
_CHECKED_PROBLEMS = 48
_CHECK_REPEATS = 3
_CHECK_EFFORT = Effort((128, 64, 64), 24, is_guided=True)
_MOST_RATIO = 1.5
_TOLERATED_SHARE = 0.07


class Filled(NamedTuple):
    """Copies of each row, as (rows, draws, columns); and which rows are poor or impossible."""

    matrix: Array
    is_poor: Array
    failure: Particles | None


class _Picked(NamedTuple):
    """Draws of each problem; whether too few particles count, and whether chains can mend that."""

    values: Array
    is_poor: Array
    is_wide: Array


def _picked(found: Particles, copies: int, draws: int, rng: np.random.Generator) -> _Picked:
    """Draws for so many copies of each problem."""
    draws *= copies
    picks = resample(found.weights, draws, rng, is_systematic=copies == 1)
    values = np.take_along_axis(found.values, picks[:, :, None], axis=1)
    is_wide = found.joint.widths > ADAPTED_WIDTH / 4
    is_wide &= found.effective < LEAST_EFFORT.enough * draws
    if is_wide.any():
        is_wide &= Gibbs.suits(found.joint.take(np.flatnonzero(is_wide)))
    return _Picked(values, (found.effective < max(draws / 5, TOO_FEW)) & ~is_wide, is_wide)


def _effort(draws: int, factor: int) -> Effort:
    if draws <= _GUIDED_DRAWS:
        return LEAST_EFFORT.times(factor)
    first = 16 * -(-draws // 4)
    return Effort(tuple(max(first, min(128 * 2**k, 1024)) for k in range(10)), 2 * draws, False)


def _pools(joint: Joint) -> Iterator[Array]:
    """Matrices of problems, in each row of which all are the same. A short row ends in -1."""
    _, labels, counts = np.unique(joint.fingerprints, return_inverse=True, return_counts=True)
    order = np.argsort(labels, kind="stable")
    sizes = _POOL_SIZES[_POOL_SIZES.searchsorted(counts, "right") - 1][labels[order]]
    for size in np.unique(sizes).tolist():
        problems = order[sizes == size] if size > 1 else np.sort(order[sizes == size])
        places = ranks_within(labels[problems]) % size if size > 1 else np.zeros_like(problems)
        rows = np.cumsum(places == 0) - 1
        pools = np.full((rows[-1] + 1, size), -1)
        pools[rows, places] = problems
        yield pools


def fill(joint: Joint, draws: int, effort: Effort, rng: np.random.Generator, sweeps: int) -> Filled:
    """Draw every problem of a joint. The cells of an impossible one stay NaN.

    Many copies of one problem share their particles. Where many unknowns leave too few that count,
    the draws go on as Markov chains. All of those move together, so a node is called once a sweep.
    """
    values = np.full((len(joint) + 1, draws, joint.width), np.nan)
    is_poor, is_wide, is_lenient = np.zeros((3, len(values)), dtype=bool)
    failure = None
    for pools in _pools(joint):
        size = pools.shape[1]
        own = effort if size == 1 else _effort(size * draws, _MOST_FACTOR)
        for numbers, found in completions(joint.take(pools[:, 0]), own, partial(latin, rng)):
            if not found.effective.all():
                failure = failure or found
                numbers = numbers[found.effective > 0]
                found = found.take(np.flatnonzero(found.effective))
            if len(numbers):
                picked, problems = _picked(found, size, draws, rng), pools[numbers]
                shape = len(numbers), size, draws, found.joint.width
                values[problems, :, : found.joint.width] = picked.values.reshape(shape)
                is_poor[problems] = picked.is_poor[:, None]
                is_wide[problems] = picked.is_wide[:, None]
                is_lenient[problems] = found.joint.is_lenient
    for lenient in (False, True):
        if (problems := np.flatnonzero((is_wide & (is_lenient == lenient))[:-1])).size:
            wide = replace(joint.take(problems).trimmed(), is_lenient=lenient)
            starts = values[problems, :, : wide.width]
            values[problems, :, : wide.width] = Gibbs(wide, wide.has_value)(starts, sweeps, rng)
    matrix = joint.evidence.known[:, None].repeat(draws, axis=1)
    problems, places = np.nonzero(joint.has_value)
    rows, positions = np.divmod(joint.cells[problems, places], matrix.shape[2])
    matrix[rows, :, positions] = values[problems, :, places]
    return Filled(matrix, np.bincount(joint.rows, is_poor[:-1], len(matrix)) > 0, failure)


def _log_evidence(joint: Joint, effort: Effort, rng: np.random.Generator) -> Array:
    logs = np.empty(len(joint))
    for numbers, found in completions(
        joint, effort._replace(is_unbiased=True), partial(latin, rng)
    ):
        logs[numbers] = found.log_evidence
    return logs


def _overlooked(joint: Joint, factor: int) -> float:
    """The mean share of a posterior that only many more particles find, in a sample of problems.

    Particles that all miss a spike look healthy, but their weights sum to too little. The check has
    a seed of its own, so repeated imputations of a table share it.
    """
    memo, rng = joint.network.memo, np.random.default_rng(0)
    key = factor, hashlib.sha256(joint.evidence.lower.tobytes()).digest()
    if memo.get(_overlooked, (None,))[0] != key:
        _, labels, counts = np.unique(joint.fingerprints, return_inverse=True, return_counts=True)
        is_checked = (counts[labels] < _POOL_SIZES[1]) & (joint.widths <= ADAPTED_WIDTH / 4)
        some = rng.permutation(np.flatnonzero(is_checked))[:_CHECKED_PROBLEMS]
        thorough = _log_evidence(joint.take(some), _CHECK_EFFORT.times(factor), rng)
        usual = _log_evidence(
            joint.take(some.repeat(_CHECK_REPEATS)), LEAST_EFFORT.times(factor), rng
        )
        with np.errstate(invalid="ignore", over="ignore"):
            found = np.exp(usual.reshape(-1, _CHECK_REPEATS) - thorough[:, None]).mean(axis=1)
        # Noise alone gives as much too much as too little. A rare hit of a spike gives far more.
        shortfalls = np.zeros(_CHECKED_PROBLEMS)
        shortfalls[: len(found)] = np.nan_to_num(1 - np.minimum(found, _MOST_RATIO))
        error = shortfalls.std() / np.sqrt(_CHECKED_PROBLEMS)
        memo[_overlooked] = key, shortfalls.mean() * (shortfalls.mean() > 2.5 * error)
    return float(memo[_overlooked][1])


def _warn_if_rough(overlooked: float, what: str) -> None:
    if overlooked > _TOLERATED_SHARE:
        warn(
            f"The {what} of some incomplete rows is rough: a closer look at a few rows found that "
            f"the draws may overlook {overlooked:.0%} of a posterior, on average. Such narrow "
            "peaks often come from rows that repeat one unit; if so, fit with groups=. Otherwise "
            f"fill the gaps by model.impute(data, effort={_UNCHECKED_FACTOR}), which takes longer.",
            SamplingWarning,
        )


def draw_latent(
    network: Network,
    evidence: Evidence,
    draws: int,
    what: str,
    rng: np.random.Generator,
    progress: bool | None,
    effort: int = 1,
) -> Array:
    """Copies of each row, as (rows, draws, columns), with a draw in each range and in each blank
    that has a known descendant.

    A warning calls them `what`. A row gets at least `effort` times the least effort.
    """
    filled = np.empty((len(evidence), draws, len(network.owner)))
    is_poor, overlooked = np.zeros(len(evidence), dtype=bool), 0.0
    size = len(evidence) if evidence.homes is not None else _CELLS_AT_ONCE // filled.shape[2]
    with progress_bar("Imputing", len(evidence), progress) as bar:
        for block in blocks(len(evidence), max(size, 1)):
            own = evidence if evidence.homes is not None else evidence.take(block)
            joint = Joint.of(network, own, own.informative, separate=True)
            shared = min(_SHARED_PROBLEMS // max(len(joint), 1), _MOST_FACTOR)
            factor = max(-(-draws // 3), shared, effort)
            found = fill(joint, draws, _effort(draws, factor), rng, _GIBBS_SWEEPS * effort)
            if (failure := found.failure) is not None:
                row = block.start + failure.joint.rows[np.argmin(failure.effective)]
                raise impossible(failure, f"Row {row}")
            filled[block], is_poor[block] = found.matrix, found.is_poor
            if not block.start and draws <= _GUIDED_DRAWS and factor < _UNCHECKED_FACTOR:
                overlooked = _overlooked(joint, factor)
            bar.update(block.stop - block.start)
    warn_poor(is_poor, what)
    _warn_if_rough(overlooked, what)
    return filled
