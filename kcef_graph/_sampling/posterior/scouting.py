"""A first proposal for demands that only accept or reject."""

from dataclasses import replace
from functools import partial

import numpy as np

from kcef_graph._sampling.posterior.engine import Condition, Proposal, independent
from kcef_graph._sampling.posterior.sweep import Cases

_REACHES, _SCOUTS, _ENOUGH_HITS = (1.0, 1.7, 3.0, 5.0), 4096, 150


def first_proposal(cases: Cases, rng: np.random.Generator, condition: Condition | None) -> Proposal:
    """Adapting to the first few rows that are accepted would lose the other parts of a region,
    such as its second tail. So the search widens until there are many."""
    network, row = cases.network, np.zeros(1, dtype=np.intp)
    best, most = replace(Proposal.wide(cases, row), condition=condition), 0
    limited = cases.evidence.informative[0] & cases.latent[0]
    if condition is None and not any(map(network.is_computed, np.flatnonzero(limited).tolist())):
        return best
    for reach in _REACHES:
        wide = replace(Proposal.wide(cases, row, reach), condition=condition, plain_share=1 / 8)
        found = wide.draw(_SCOUTS, partial(independent, rng))
        if (hits := int((found.log_weights > -np.inf).sum())) > most:
            best, most = wide.refitted(found), hits
        if hits >= _ENOUGH_HITS:
            break
    return best
