"""The checks on one node's draws, over plain arrays."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from kcef_graph._errors import SamplingWarning, warn
from kcef_graph._types import Array

WATCHED_ROWS = 20_000
"""How many draws are checked when no record of all of them is asked for."""

UNASKED_LEVEL = 1e-5
"""The false-alarm rate of a check that runs on every call."""

_BINS, _BIN_ROWS, _BINNED_PARENTS = 4, 25, 12
_EDGE_ROWS = 1000
_LEAST_ACCEPTANCE, _MOST_DIVERGENT = 0.3, 0.05


def distance_from_uniform(ranks: Array) -> float:
    """The Kolmogorov-Smirnov distance."""
    excess = np.arange(1, len(ranks) + 1) / len(ranks) - np.sort(ranks)
    return float(max(excess.max(), 1 / len(ranks) - excess.min()))


def uniform_pvalue(ranks: Array, slack: float = 0.0) -> float:
    """The Kolmogorov-Smirnov p-value, forgiving a distance of `slack`."""
    root = np.sqrt(len(ranks))
    return float(special.kolmogorov(root * (distance_from_uniform(ranks) - slack) + 1 / (6 * root)))


class Uniformity(NamedTuple):
    distance: float
    pvalue: float
    """Bonferroni's bound over the pooled test and the tests in each parent's quartiles."""


def uniformity(ranks: Array, parents: Array, slack: float) -> Uniformity:
    """Test ranks pooled and within bins, since pooling hides errors of opposite sign."""
    known = ~np.isnan(ranks)
    ranks, parents = ranks[known], parents[known]
    if not len(ranks):
        return Uniformity(np.nan, np.nan)
    groups = [ranks]
    if len(ranks) >= _BINS * _BIN_ROWS:
        for column in parents.T[-_BINNED_PARENTS:]:
            edges = np.quantile(column[:_EDGE_ROWS], np.arange(1, _BINS) / _BINS)
            bins = (column > edges[:, None]).sum(axis=0)
            groups += [ranks[bins == k] for k in np.flatnonzero(np.bincount(bins) >= _BIN_ROWS / 2)]
    least = min(uniform_pvalue(group, slack) for group in groups)
    return Uniformity(distance_from_uniform(ranks), min(1.0, least * len(groups)))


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
