"""The checks on one node's draws, over plain arrays."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._common.errors import SamplingWarning, warn
from kcef_graph._common.types import Array

WATCHED_ROWS = 20_000
"""How many draws are checked when no record of all of them is asked for."""

CHECKED = np.dtype([("acceptance_rate", np.float32), ("diverging", np.float32)])
"""The part of a draw's record that the checks read."""

UNASKED_LEVEL = 1e-5
"""The false-alarm rate of a check that runs on every call."""

_BINS, _BIN_ROWS, _BINNED_PARENTS = 4, 25, 12
_EDGE_ROWS, _RANK_STEPS = 1000, 1024
_LEAST_ACCEPTANCE, _MOST_DIVERGENT = 0.3, 0.05


def distance_from_uniform(ranks: Array) -> float:
    """The Kolmogorov-Smirnov distance."""
    excess = np.arange(1, len(ranks) + 1) / len(ranks) - np.sort(ranks)
    return float(max(excess.max(), 1 / len(ranks) - excess.min()))


def _pvalues(distances: Array | float, sizes: Array | int) -> Array:
    roots = np.sqrt(sizes)
    return np.asarray(special.kolmogorov(roots * distances + 1 / (6 * roots)))


def uniform_pvalue(ranks: Array) -> float:
    """The Kolmogorov-Smirnov p-value."""
    return float(_pvalues(distance_from_uniform(ranks), len(ranks)))


def _quartile_counts(steps: Array, column: Array) -> Array:
    """How many ranks reach no further than each step, in each quartile of a parent."""
    ordered = np.sort(column[:_EDGE_ROWS])
    edges = ordered[np.arange(1, _BINS) * len(ordered) // _BINS]
    bins = (column > edges[:, None]).sum(axis=0, dtype=np.int16)
    counts = np.bincount(bins * _RANK_STEPS + steps, minlength=_BINS * _RANK_STEPS)
    return counts.reshape(_BINS, -1).cumsum(axis=1)


class Uniformity(NamedTuple):
    distance: float
    pvalue: float
    """Bonferroni's bound over the pooled test and the tests in each parent's quartiles."""


def uniformity(ranks: Array, parents: Array, slack: float) -> Uniformity:
    """Test ranks pooled and within bins, since pooling hides errors of opposite sign."""
    known = ~np.isnan(ranks)
    ranks, columns = ranks[known], parents.T[-_BINNED_PARENTS:]
    if not len(ranks):
        return Uniformity(np.nan, np.nan)
    distance = distance_from_uniform(ranks)
    pvalues = _pvalues(distance - slack, np.array([len(ranks)]))
    if len(ranks) >= _BINS * _BIN_ROWS and len(columns):
        # Counting on a fine grid spares a sort for each bin.
        steps = np.minimum(ranks * _RANK_STEPS, _RANK_STEPS - 1).astype(np.int16)
        counts = np.vstack([_quartile_counts(steps, column[known]) for column in columns])
        counts = counts[counts[:, -1] >= _BIN_ROWS / 2]
        gaps = np.abs(counts / counts[:, -1:] - np.arange(1, _RANK_STEPS + 1) / _RANK_STEPS)
        pvalues = np.r_[pvalues, _pvalues(gaps.max(axis=1) - slack, counts[:, -1])]
    return Uniformity(distance, min(1.0, float(pvalues.min()) * len(pvalues)))


def transition_faults(acceptance: Array, diverging: Array) -> list[str]:
    """What is wrong with the leapfrog paths behind some draws; NaN marks a draw without any."""
    ran = ~np.isnan(acceptance)
    if ran.sum() < _BIN_ROWS:
        return []
    rate, share, faults = acceptance[ran].mean(), diverging[ran].mean(), []
    if rate < _LEAST_ACCEPTANCE:
        faults.append(f"only {rate:.0%} of transitions were accepted")
    if share > _MOST_DIVERGENT:
        faults.append(f"{share:.0%} of draws had a divergence")
    return faults


def rank_faults(result: Uniformity, level: float) -> list[str]:
    failed = result.pvalue < level
    return [f"the draws do not follow the node's own cdf (p = {result.pvalue:.1e})"] * failed


def draw_faults(records: Array, ranks: Array, parents: Array, slack: float) -> list[str]:
    """The checks that run on every call to a sampler."""
    faults = rank_faults(uniformity(ranks, parents, slack), UNASKED_LEVEL)
    return faults + transition_faults(records["acceptance_rate"], records["diverging"])


def warn_of(faults: Mapping[Hashable, list[str]]) -> None:
    found = [f"node {name!r}: {'; '.join(reasons)}" for name, reasons in faults.items() if reasons]
    if found:
        warn(
            f"These draws should not be trusted. At {'. At '.join(found)}. Use kg.HMC() with its "
            "defaults or more transitions, or kg.InverseCDF(); for a posterior, ask for more "
            "draws.",
            SamplingWarning,
        )
