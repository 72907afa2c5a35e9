"""Polynomials that imitate a sweep at a small part of its cost.

A sketch only shapes proposals. Whatever it lets through is weighed by the true sweep.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np

from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._sampling.posterior.engine import Completions
from kcef_graph._sampling.posterior.sweep import Cases
from kcef_graph._sampling.posterior.weights import tempered

_MOST_TERMS, _HIGHEST_DEGREE = 90, 8
_REACH = 3.0
"""Inputs are squashed at this many deviations, beyond which a polynomial would run away."""
_FITTED_SHARE, _RIDGE = 0.4, 1e-9
_POINTS_AT_ONCE = 4096


@cache
def _products(inputs: int) -> list[tuple[int, int]]:
    """Each monomial after the constant, as an earlier one and the input that multiplies it."""
    degrees = range(1, _HIGHEST_DEGREE + 1)
    terms: list[tuple[int, ...]] = [()]
    for degree in (d for d in degrees if d == 1 or comb(inputs + d, d) <= _MOST_TERMS):
        terms += combinations_with_replacement(range(inputs), degree)
    return [(terms.index(term[:-1]), term[-1]) for term in terms[1:]]


def _monomials(inputs: Array) -> Array:
    """From (inputs, points) to (terms, points)."""
    products = _products(len(inputs))
    terms = np.ones((len(products) + 1, inputs.shape[1]), inputs.dtype)
    for term, (earlier, factor) in zip(terms[1:], products, strict=True):
        np.multiply(terms[earlier], inputs[factor], out=term)
    return terms


def _least_squares(inputs: Array, output: Array, weights: Array) -> Array:
    terms = _monomials(inputs)
    weighted = terms * weights
    gram = weighted @ terms.T + _RIDGE * np.eye(len(terms))
    return np.linalg.solve(gram, weighted @ output).astype(np.float32)


class _Step(NamedTuple):
    """A polynomial in some `inputs`: a latent cell's value or, with no `output`, a log-factor."""

    inputs: list[int]
    output: int | None
    coefficients: Array
    highest: float


@dataclass(frozen=True, eq=False)
class Sketch:
    """The log-likelihood of one case, as a function of its scores.

    Its variables are the scores and then the free cells, each of them standardised.
    """

    centres: Array
    spreads: Array
    steps: list[_Step]

    @classmethod
    def fit(cls, cases: Cases, found: Completions) -> "Sketch | None":
        """None where the sweep is far from a polynomial by its nature, or has too few particles."""
        network, width, slots = cases.network, cases.width, cases.slots[0].tolist()
        alive = found.log_weights[0] > -np.inf
        if cases.constrained[0] or network.policies or not alive.all():
            return None
        weights = tempered(found.log_weights, np.array([_FITTED_SHARE * found.count]))[0]
        variables = np.hstack([found.points[0], found.matrix[0][:, cases.free[0]]]).T
        centres = variables @ weights
        variables = variables - centres[:, None]
        spreads = _REACH * np.sqrt(np.square(variables) @ weights) + 1e-300
        variables /= spreads[:, None]
        squashed, steps = np.tanh(variables), []
        for index in np.flatnonzero(cases.active[0]).tolist():
            own = [slots[k] for k in network.own[index] if cases.free[0, k]]
            parents = [k for k in network.inputs[index] if cases.latent[0, k]]
            if len(own) > 1 or not cases.free[0, parents].all():
                return None
            inputs, factor = [width + slots[k] for k in parents] + own, found.factors[0, :, index]
            outputs = [(None, factor)] * bool(factor.any())
            for output, values in outputs + [(width + k, variables[width + k]) for k in own]:
                coefficients = _least_squares(squashed[inputs], values, weights)
                steps.append(_Step(inputs, output, coefficients, float(values.max())))
        return cls(centres[:width], spreads[:width], steps)

    def __call__(self, points: Array) -> Array:
        """For scores of shape (points, width)."""
        logs, width = np.zeros(len(points)), len(self.centres)
        for block in blocks(len(points), _POINTS_AT_ONCE):
            squashed = np.empty((2 * width, len(logs[block])), np.float32)
            squashed[:width] = ((points[block] - self.centres) / self.spreads).clip(-20, 20).T
            np.tanh(squashed[:width], out=squashed[:width])
            for inputs, output, coefficients, highest in self.steps:
                values = np.minimum(coefficients @ _monomials(squashed[inputs]), highest)
                if output is None:
                    logs[block] += values
                else:
                    np.tanh(values, out=squashed[output])
        return logs

    def error(self, found: Completions) -> float:
        """Its deviation from the true log-likelihood, among the particles that count most."""
        weights = tempered(found.log_weights, np.array([found.count / 16]))[0]
        errors = self(found.points[0]) - found.factors[0].sum(axis=1)
        return float(np.sqrt(np.square(errors - errors @ weights) @ weights))
