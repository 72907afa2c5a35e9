"""A process's covariance, written out from its definition."""

import numpy as np


def between(covariance, a, b):
    matrix = covariance.linear * (1 + a @ b.T / a.shape[1])
    for term in covariance.terms:
        squares = np.square((a[:, None] - b) @ term.metric).sum(axis=2)
        matrix += term.amplitude * term.kernel.profile(squares)
    return matrix + sum(effect(a) @ effect(b).T for effect in covariance.own)
