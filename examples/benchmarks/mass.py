"""A check of a density's total mass that shares no code with the package's quadrature."""

import numpy as np
from scipy import special

_NODES, _WEIGHTS = special.roots_legendre(5)


def worst_mass_error(node, parents):
    """The largest |mass - 1| of a continuous node over these rows of standardised parents.

    Panels follow a fine even grid, long tails and the row's quantiles, so no peak is stepped over.
    """
    tails = np.geomspace(8, 1e8, 200)
    fixed = np.r_[-tails, np.linspace(-8, 8, 1601), tails]
    errors = []
    for row in parents:
        law = node.given(row[None] if len(row) else None)
        edges = np.union1d(fixed, law.ppf(special.expit(np.linspace(-14, 14, 400))))
        half = np.diff(edges)[:, None] / 2
        points = edges[:-1, None] + half * (1 + _NODES)
        errors.append(abs(np.sum(law.pdf(points) * half * _WEIGHTS) - 1))
    return max(errors)
