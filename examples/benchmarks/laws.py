"""Conditional laws with known densities.

Each takes a generator and a number of rows, and gives the parents (n, p), the response (n,) and
its true log-density (n,).
"""

import numpy as np
from scipy import special, stats


def _two_normals(y, centre, deviation, upper_weight):
    """The log-density of a mixture of normals at `centre` and `-centre`."""
    upper = np.log(upper_weight) + stats.norm.logpdf(y, centre, deviation)
    lower = np.log1p(-upper_weight) + stats.norm.logpdf(y, -centre, deviation)
    return np.logaddexp(upper, lower)


def _drawn_from(distribution, parents, rng):
    y = distribution.rvs(random_state=rng)
    return parents, y, distribution.logpdf(y)


def fork(rng, n):
    """A single mode that widens with x, and parts in two once x is positive."""
    x = rng.uniform(-2, 2, n)
    centre, deviation = 1.5 * x.clip(min=0), 0.25 + 0.1 * (x + 2)
    side = rng.choice([-1, 1], n)
    y = side * centre + deviation * rng.normal(size=n)
    return x.reshape(n, 1), y, _two_normals(y, centre, deviation, 0.5)


def islands(rng, n):
    """Two fixed, well separated modes, between which x moves the weight."""
    x = rng.uniform(-2, 2, n)
    weight = special.expit(1.2 * x - 0.5)
    side = 2 * (rng.random(n) < weight) - 1
    y = 2.0 * side + 0.25 * rng.normal(size=n)
    return x.reshape(n, 1), y, _two_normals(y, 2.0, 0.25, weight)


def heavy(rng, n):
    """A sine with Student t noise of 2.5 degrees of freedom, whose scale grows with x."""
    x = rng.normal(size=n)
    noise = stats.t(df=2.5, loc=np.sin(2 * x), scale=0.2 * np.exp(0.4 * x))
    return _drawn_from(noise, x.reshape(n, 1), rng)


def needle(rng, n):
    """Gumbel noise about a function of two parents, beside ten that do not matter."""
    parents = rng.normal(size=(n, 12))
    location = np.tanh(2 * parents[:, 0]) + 0.5 * parents[:, 1] ** 2
    return _drawn_from(stats.gumbel_r(loc=location, scale=0.2), parents, rng)


def wave(rng, n):
    """The density 1 + sin(4πx) sin(4πy) on the unit square (Arbel and Gretton, 2018)."""
    # Half of the proposals are accepted, so this many always leave n.
    proposals = 4 * n + 100
    x, y = rng.random((2, proposals))
    height = 1 + np.sin(4 * np.pi * x) * np.sin(4 * np.pi * y)
    accepted = 2 * rng.random(proposals) < height
    x, y, height = x[accepted][:n], y[accepted][:n], height[accepted][:n]
    return x.reshape(n, 1), y, np.log(height)


def chain(rng, n, columns):
    """A table in which each column is a skewed, heteroscedastic function of the one before.

    Unlike the laws above, it gives the whole table (n, columns) and its joint log-density.
    """
    table, logpdf, previous = np.empty((n, columns)), np.zeros(n), np.zeros(n)
    for column in table.T:
        law = stats.gumbel_r(1.5 * np.sin(1.5 * previous), 0.5 + 0.2 * np.tanh(previous))
        column[:] = previous = law.rvs(random_state=rng)
        logpdf += law.logpdf(column)
    return table, logpdf


LAWS = {"fork": fork, "islands": islands, "heavy": heavy, "needle": needle, "wave": wave}
