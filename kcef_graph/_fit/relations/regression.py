"""Least squares that ignores a few wild rows, keeps few columns and prefers simple numbers."""

from typing import NamedTuple

import numpy as np

from kcef_graph._common.types import Array
from kcef_graph._fit.relations.numbers import simplest

_MAX_TERMS = 60
_STARTS = 4
_KEPT = 0.94
_LEAST_T = 5.0
_LARGEST_ERROR = 6.0
"""In units of the response's rounding. A fit with larger residuals is only a regression."""


class Line(NamedTuple):
    """The chosen columns, their coefficients followed by the constant, and a covariance root."""

    terms: Array
    estimate: Array
    root: Array

    def snapped(self, errors: float, logged: bool) -> Array:
        """Move each number to the simplest within some standard errors, and refit the rest."""
        estimate, root = self.estimate.copy(), self.root
        for k, own in enumerate(root):
            value, margin = estimate[k], errors * abs(own[k]) + 1e-13 * abs(estimate[k])
            if logged and k == len(self.terms):
                factor = np.exp(value.clip(-600, 600))
                estimate[k] = simplest(factor, factor * min(margin + 1e-13, 0.5))[0]
            else:
                simple = simplest(value, margin)[0]
                estimate += root[:, k] / own[k] * (simple - value)
                estimate[k] = simple
        return estimate


def _forward(x: Array, y: Array, weight: Array) -> Array:
    """Columns in the order in which they reduce the residual, until it is down to rounding."""
    both = np.column_stack([x, y])
    both = (both - np.average(both, axis=0, weights=weight**2)) * weight[:, None]
    floor = 1e-13 * (both[:, :-1] ** 2).sum(axis=0) + 1e-26 * (weight**2 @ x**2)
    terms = []
    for _ in range(min(_MAX_TERMS, len(y) // 2 - 1)):
        sizes = np.einsum("ij,ij->j", both, both)
        free = np.flatnonzero(sizes[:-1] > floor)
        if not len(free) or sizes[-1] < 1e-4 * len(y):
            break
        terms.append(best := free[np.argmax((both[:, -1] @ both)[free] ** 2 / sizes[free])])
        both -= np.outer(both[:, best], both[:, best] @ both / sizes[best])
    return np.sort(np.array(terms, dtype=int))


def _solve(x: Array, y: Array, weight: Array, terms: Array) -> Line:
    # Reversing the columns makes the root lower triangular, so that it conditions term by term.
    design = np.column_stack([x[:, terms], np.ones(len(y))]) * weight[:, None]
    q, r = np.linalg.qr(design[:, ::-1])
    root = np.linalg.inv(r)[::-1, ::-1]
    estimate = root @ (q.T @ (y * weight))[::-1]
    variance = np.sum((y * weight - design @ estimate) ** 2) / (len(y) - len(estimate))
    return Line(terms, estimate, root * np.sqrt(max(variance, 1e-2)))


def _residuals(line: Line, x: Array, y: Array, weight: Array) -> Array:
    return np.asarray(
        np.abs(y - x[:, line.terms] @ line.estimate[:-1] - line.estimate[-1]) * weight
    )


def _usable(x: Array) -> Array:
    """The columns left after dropping those with most gaps, until enough rows are complete."""
    known = np.isfinite(x)
    order = np.argsort(-known.sum(axis=0), kind="stable")
    complete = np.logical_and.accumulate(known[:, order], axis=1).sum(axis=0)
    return np.sort(order[complete >= max(10, min(len(x) // 2, 60))])


def sparse_line(x: Array, y: Array, error: Array) -> Line | None:
    """A line that misses most of `y` by about its rounding `error`, if there is one."""
    x, y, error = (part[np.isfinite(y)] for part in (x, y, error))
    columns = _usable(x)
    if not len(columns):
        return None
    complete = np.isfinite(x[:, columns]).all(axis=1)
    x, y, error = x[complete][:, columns], y[complete], error[complete]
    weight, n = 2 / (error + np.median(error)), len(y)
    # A typing error in a parent has leverage, and only a start that lacks it can expose it.
    size = min(max(2 * len(columns) + 10, 20), n)
    starts = [np.arange(n), *(np.arange(k * size, (k + 1) * size) % n for k in range(_STARTS))]
    for rows in starts:
        largest = np.inf
        while True:
            part = x[rows], y[rows], weight[rows]
            residuals = _residuals(_solve(*part, _forward(*part)), x, y, weight)
            rows = np.argsort(residuals)[: int(_KEPT * n)]
            previous, largest = largest, residuals[rows[-1]]
            if largest < _LARGEST_ERROR / 2 or not largest < previous / 2:
                break
        if largest < _LARGEST_ERROR:
            rows = residuals <= 2 * largest + 1
            part = x[rows], y[rows], weight[rows]
            line = _solve(*part, _forward(*part))
            while len(line.terms):
                t = (np.abs(line.estimate) / np.linalg.norm(line.root, axis=1))[:-1]
                if t.min() > _LEAST_T:
                    return line._replace(terms=columns[line.terms])
                line = _solve(*part, np.delete(line.terms, t.argmin()))
    return None
