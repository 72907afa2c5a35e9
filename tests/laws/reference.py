"""A learned scalar law at one row of parents, in plain NumPy and SciPy.

It shares no arithmetic with the compiled core, which is tested against it.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import interpolate, special

from kcef_graph._laws.design import design_matrix
from kcef_graph._laws.forest import LEAF

NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)


def votes(forest, x):
    """Each tree's, by recursion. A row on a cut's ramp goes both ways."""
    points, is_cut = np.r_[x, x @ forest.axes], forest.columns != LEAF
    earlier = np.cumsum(is_cut) - is_cut

    def vote(node, tree):
        if not is_cut[node]:
            return forest.values[node - earlier[node]].astype(float)
        k = earlier[node]
        gap = points[forest.columns[node]] - forest.cuts[k]
        place = np.clip(gap / forest.ramps[k], -1, 1) if forest.ramps[k] else np.sign(gap) or -1
        above, first = 0.5 + 0.75 * place - 0.25 * place**3, tree + 1 + 2 * k
        shares = {first: 1 - above, first + 1: above}
        return sum(share * vote(child, tree) for child, share in shares.items() if share)

    return np.array([vote(root, tree) for tree, root in enumerate(forest.roots)])


def outputs(layers, x):
    """Unit by unit."""
    values = [1.0, *np.clip(x, *layers.box)]
    for matrix in layers.hidden:
        a, b = (np.array(values) @ matrix).reshape(2, -1)
        values += [left * np.sin(np.arctan(right)) for left, right in zip(a, b, strict=True)]
    return np.array(values) @ layers.output


def chances(gate, design):
    inputs = gate.x_warp(design).clip(-gate.farthest, gate.farthest)
    if gate.poll:
        shares = votes(gate.poll.forest, inputs[0]).mean(axis=0)
        floor = gate.poll.floor
        inputs = np.c_[inputs, [shares if floor is None else np.log(shares + floor)]]
    if gate.layers:
        inputs = np.c_[inputs, outputs(gate.layers, inputs[0, : design.shape[1]])[None]]
    return special.softmax(gate.features(inputs)[0] @ gate.logits)


def moved(values, old, new):
    if not len(old):
        return values
    inner = np.clip(values, old[0], old[-1])
    return np.interp(inner, old, new) + (values - inner)


class Component:
    def __init__(self, part, regression, bounds, design):
        inputs, _, excess = replace(regression, correction=None, layers=None)(design)
        if correction := regression.correction:
            cast = votes(correction.forest, inputs[0, : design.shape[1]])
            inputs = np.c_[inputs[:, :-3], correction.blend(inputs[:, -3], cast)]
        if regression.layers:
            found = outputs(regression.layers, inputs[0, :-3])
            inputs[0, -3] += found[0] + found[1] * np.exp(min(found[2] + found[3], 8))
            inputs = np.c_[inputs, found[None]]
        features = part.features(inputs)[0]
        log_scale = np.clip(features @ part.log_scale, *part.log_scale_range)
        self.scale = np.hypot(np.exp(log_scale), part.widening * excess[0])
        self.warp, self.axis, self.bounds = regression.y_warp, part.axis, bounds
        ends = self.warp.at_bounds(bounds) + part.reach * self.scale * np.array([-1, 1])
        self.location = np.clip(inputs[0, design.shape[1]] * part.centred, *ends)
        knots = self.axis.start + self.axis.width * np.arange(-3, self.axis.cells + 4)
        coefficients = self.axis.base_coefficients + np.pad(features @ part.tilt, 3)
        self.spline = interpolate.BSpline(knots, coefficients, 3)
        self.top = self.spline(np.linspace(self.axis.start, self.axis.stop, 4000)).max()

    def coordinate(self, y):
        """u, and du/dy."""
        v, outer = self.warp.with_slope(np.clip(y, -1e100, 1e100))
        u, inner = self.axis.stretch.with_slope((v - self.location) / self.scale)
        return u, inner * outer / self.scale

    def height(self, u):
        inside = (u >= self.axis.start) & (u < self.axis.stop)
        return np.where(inside, self.spline(u), self.axis.base_logpdf(u)) - self.top

    def integral(self, lower, upper):
        ends = np.clip([lower, upper], *self.bounds)
        (lower, upper), axis = self.coordinate(ends)[0], self.axis
        edges = np.linspace(axis.start, axis.stop, 16 * axis.cells + 1).clip(lower, upper)
        halves = np.diff(edges)[:, None] / 2
        points = edges[:-1, None] + halves * (1 + NODES)
        inside = np.sum(np.exp(self.height(points)) * halves * WEIGHTS)
        before = np.diff(axis.base_tail(np.minimum([lower, upper], axis.start), upper=False))
        after = -np.diff(axis.base_tail(np.maximum([lower, upper], axis.stop), upper=True))
        return inside + (before[0] + after[0]) * np.exp(-self.top)

    @cached_property
    def normaliser(self):
        return self.integral(-np.inf, np.inf)

    def logpdf(self, y):
        u, slope = self.coordinate(y)
        return self.height(u) + np.log(slope / self.normaliser)


class Reference:
    def __init__(self, factor, parents):
        gate, self.atoms, body, self.edges, self.cuts = factor.law.anatomy
        design = design_matrix(factor.predictors, parents[None])
        self.chances = chances(gate, design) if gate else np.ones(1)
        self.parts = [
            (
                self.chances[-1] * weight,
                Component(part, body.regressions[part.regression], body.bounds, design),
            )
            for weight, part in (zip(body.weights, body.components, strict=True) if body else ())
        ]

    def _body_mass(self, lower, upper):
        if self.edges is not None:
            ends = np.clip([lower, upper], -1e100, 1e100)
            lower, upper = moved(np.floor(ends) + 0.5, self.edges, self.cuts)
        return sum(w * part.integral(lower, upper) / part.normaliser for w, part in self.parts)

    def mass(self, lower, upper):
        """P(lower < Y ≤ upper)."""
        atoms, chances = self.atoms, self.chances[: len(self.atoms)]
        return np.array(
            [
                self._body_mass(a, b) + chances[(a < atoms) & (atoms <= b)].sum()
                for a, b in np.broadcast(lower, upper)
            ]
        )

    def logpdf(self, y):
        if self.edges is not None or not self.parts:
            return np.log(self.mass(y - 1, y))
        logs = special.logsumexp([np.log(w) + part.logpdf(y) for w, part in self.parts], axis=0)
        for atom, chance in zip(self.atoms, self.chances, strict=False):
            logs[y == atom] = np.log(chance)
        return logs
