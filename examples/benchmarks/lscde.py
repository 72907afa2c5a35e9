"""Least-squares conditional density estimation (Sugiyama et al., 2010), as a baseline.

The density is a non-negative sum of Gaussian bumps on 100 training rows, fitted by ridge
regression and normalised over y. Five-fold likelihood chooses the bandwidth and the penalty.
"""

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

CENTRES, FOLDS = 100, 5
GRID = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10])


def _log_bumps(rows, centres, bandwidth):
    """The logarithm of each bump's factor in x, and of its factor in y."""
    in_x = cdist(rows[:, :-1], centres[:, :-1], "sqeuclidean")
    in_y = (rows[:, -1:] - centres[:, -1]) ** 2
    return -in_x / (2 * bandwidth**2), -in_y / (2 * bandwidth**2)


def _logpdfs(train, test, bandwidth, penalties):
    """The test rows' log-densities, for each penalty."""
    centres = train[:CENTRES]
    in_x, in_y = map(np.exp, _log_bumps(train, centres, bandwidth))
    overlap = np.sqrt(np.pi) * bandwidth * np.exp(_log_bumps(centres, centres, bandwidth)[1] / 2)
    values, vectors = np.linalg.eigh(overlap * (in_x.T @ in_x) / len(train))
    projected = (in_x * in_y).mean(axis=0) @ vectors
    log_x, log_y = _log_bumps(test, centres, bandwidth)
    for penalty in penalties:
        weights = vectors @ (projected / (values + penalty))
        used = weights > 0
        log_shares = special.log_softmax(log_x[:, used] + np.log(weights[used]), axis=1)
        bumps = log_shares + log_y[:, used] - np.log(np.sqrt(2 * np.pi) * bandwidth)
        top = bumps.max(axis=1)
        yield top + np.log(np.exp(bumps - top[:, None]).sum(axis=1))


def logpdf(train, test):
    """The log-density of each test row's last column given its others. Rows are in random order."""
    scores = np.zeros((len(GRID), len(GRID)))
    for held in np.array_split(np.arange(len(train)), FOLDS):
        rest = np.delete(train, held, axis=0)
        scores += [[logs.sum() for logs in _logpdfs(rest, train[held], b, GRID)] for b in GRID]
    bandwidth, penalty = GRID[list(np.unravel_index(scores.argmax(), scores.shape))]
    return next(_logpdfs(train, test, bandwidth, [penalty]))
