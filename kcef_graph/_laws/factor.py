"""One factor of a model: a law, with the columns that it gives and those that it reads."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from kcef_graph._common.errors import DataError, ExtrapolationWarning, warn
from kcef_graph._common.parallel import blocks
from kcef_graph._common.types import Array
from kcef_graph._data.kinds import Categorical
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.functions import parents_read
from kcef_graph._laws.point_mass import Exact
from kcef_graph._laws.protocol import Batch, ConditionalLaw, Gradient
from kcef_graph._laws.tabled import Tabled
from kcef_graph._numerics.differences import central_difference, steps_at

_RANGE_MARGIN = 0.25
_NAMED = 5
_GRADIENT_ROWS = 1000
_WIDEST_GAP = 20.0
"""In median gaps between levels, so that a code such as 9999 is no outlier. Files rely on it."""


def design_groups(parents: Schema) -> tuple[Array, Array]:
    """The parent behind each design column, and whether that column marks a level."""
    marks = [
        [False] * (bool(c.knots) or not c.levels) + [True] * len(c.knots or c.levels)
        for c in parents.columns
    ]
    groups = np.repeat(np.arange(len(marks)), [len(own) for own in marks])
    return groups, np.array([mark for own in marks for mark in own], dtype=bool)


def _between_knots(knots: tuple[float, ...], numbers: Array) -> tuple[Array, Array]:
    """The design columns of numeric levels at any numbers, and their slopes."""
    gaps = np.diff(knots)
    steps = np.minimum(gaps, _WIDEST_GAP * np.quantile(gaps, 0.5, method="lower"))
    at_knots = np.column_stack([knots[0] + np.r_[0, np.cumsum(steps)], np.eye(len(knots))])
    gap = np.searchsorted(knots[1:-1], numbers)
    slopes = (np.diff(at_knots, axis=0) / gaps[:, None])[gap]
    inside = numbers.clip(knots[0], knots[-1])
    values = at_knots[gap] + slopes * (inside - np.take(knots, gap))[:, None]
    slopes[inside != numbers, 1:] = 0.0
    return values + slopes * (numbers - inside)[:, None], slopes


def design_matrix(parents: Schema, codes: Array) -> Array:
    """Numeric parents as they are, and one indicator for each level of the others.

    Numeric levels enter both ways: as the number, for the trend, and as indicators, for what sets
    a level apart. Between two levels, their indicators share the 1.
    """
    groups, marks = design_groups(parents)
    if not marks.any():
        return codes
    level = np.arange(len(groups)) - np.searchsorted(groups, groups)
    design = np.where(marks, codes[:, groups] == level, codes[:, groups])
    for k, column in enumerate(parents.columns):
        if column.knots:
            design[:, groups == k] = _between_knots(column.knots, column.numbers(codes[:, k]))[0]
    return design


def _design_pullback(parents: Schema, codes: Array, d_design: Array) -> Array:
    """From derivatives in the design to those in the parents; meaningless for a label."""
    groups = design_groups(parents)[0]
    result = d_design[:, np.unique(groups, return_index=True)[1]]
    for k, column in enumerate(parents.columns):
        if column.knots and not column.levels:
            slopes = _between_knots(column.knots, codes[:, k])[1]
            result[:, k] = np.vecdot(d_design[:, groups == k], slopes)
    return result


def outside(ranges: Array, codes: Array, margin: float = _RANGE_MARGIN) -> Array:
    """Whether each cell lies beyond its column's training range by `margin` times that range."""
    slack = margin * (ranges[1] - ranges[0])
    return np.asarray((codes < ranges[0] - slack) | (codes > ranges[1] + slack))


def warn_outside(
    columns: Schema, ranges: Array, codes: Array, margin: float = _RANGE_MARGIN
) -> None:
    """Warn once, naming each numeric column that has values outside its training range."""
    far = outside(ranges, codes, margin)
    if not far.any():
        return
    found = [
        f"{column.name!r} was trained on {column.show(low)} to {column.show(high)} but reaches "
        f"{column.show(codes[rows, k][np.argmax(np.abs(codes[rows, k] - low))])} "
        f"({rows.sum():,} of {len(rows):,} rows)"
        for k, (column, low, high, rows) in enumerate(
            zip(columns.columns, *ranges, far.T, strict=True)
        )
        if rows.any() and not isinstance(column.kind, Categorical)
    ]
    if found:
        found[_NAMED:] = [f"and so do {len(found) - _NAMED} more"] * (len(found) > _NAMED)
        warn(f"{'; '.join(found)}. The model is extrapolating there.", ExtrapolationWarning)


@dataclass(frozen=True)
class Report:
    """What a node's fit used and chose. Of the `missing` rows, which lack the node or a parent,
    it learnt from those `completed`."""

    rows: int
    missing: int
    gain: float
    settings: str
    bandwidths: tuple[float, ...]
    completed: int = 0


@dataclass(frozen=True, eq=False)
class Factor:
    """p(response | predictors), over codes.

    Attributes:
        ranges: The predictors' training ranges, or their typical ones if the node is `stated`.
        estimator: The `kg.KCEF` that the user chose for the fit, or None for the default.
    """

    name: Hashable
    response: Schema
    predictors: Schema
    ranges: Array
    law: ConditionalLaw
    report: Report
    estimator: object = None
    stated: bool = False

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return self.response.names

    @property
    def parents(self) -> tuple[Hashable, ...]:
        return self.predictors.names

    @property
    def column(self) -> Column:
        """The response of a scalar node."""
        return self.response.columns[0]

    @cached_property
    def _numeric(self) -> Array:
        """Whether each parent is a number."""
        return np.array(
            [not isinstance(c.kind, Categorical) for c in self.predictors.columns], bool
        )

    @cached_property
    def _is_own_design(self) -> bool:
        return not design_groups(self.predictors)[1].any()

    @property
    def limits(self) -> Array:
        """The ranges beyond which the node extrapolates. A stated one has none, so they are NaN."""
        return np.full(self.ranges.shape, np.nan) if self.stated else self.ranges

    @property
    def is_formula(self) -> bool:
        """Whether the parents settle the node's value, so that no sampler can move it alone."""
        return isinstance(self.law, Exact | Tabled)

    @property
    def operands(self) -> list[int]:
        """The positions of the parents that a formula reads. A found one may ignore some."""
        law = self.law.exact if isinstance(self.law, Tabled) else self.law
        found = parents_read(law.function) if isinstance(law, Exact) else None
        return list(range(len(self.parents))) if found is None else found

    @property
    def in_steps(self) -> "Factor":
        """The same law, giving any times as the numbers of their steps."""
        columns = (
            replace(c, clock=None, dtype="int64") if c.clock else c for c in self.response.columns
        )
        return replace(self, response=Schema(tuple(columns)))

    def require_values(self, codes: Array) -> None:
        """A stated law gives NaN at parents that only an intervention could bring about."""
        if np.isnan(codes).any():
            raise DataError(
                f"Node {self.name!r} is not defined at the values that its parents were given. "
                "Choose others, or extend its function to them."
            )

    def inputs(self, codes: Array) -> Array:
        """A law reads a design matrix, unless it says that it `takes_codes`."""
        plain = getattr(self.law, "takes_codes", False) or self._is_own_design
        return codes if plain else design_matrix(self.predictors, codes)

    def batch(self, codes: Array) -> Batch:
        return self.law.given(self.inputs(codes))

    def logpdf_and_gradient(self, parents: Array, y: Array) -> Gradient:
        """The normalised log-density of each row, with its derivatives in y and in the parents.

        `parents` holds codes, of shape (n, p), and `y` is (n,) or (n, d). A derivative is 0 for a
        categorical parent, for a discrete y, and wherever the density is 0.
        """
        result = Gradient(np.empty(len(y)), np.empty(y.shape), np.zeros(parents.shape))
        for block in blocks(len(y), _GRADIENT_ROWS) if len(y) else ():
            logs, d_y, d_numbers = self._gradient(parents[block], y[block])
            result.logs[block], result.d_y[block], result.d_x[block, self._numeric] = (
                logs,
                d_y,
                d_numbers,
            )
        impossible = result.logs == -np.inf
        result.d_y[impossible], result.d_x[impossible] = 0.0, 0.0
        return result

    def _gradient(self, parents: Array, y: Array) -> Gradient:
        """With one column of `d_x` for each numeric parent."""
        if hasattr(self.law, "gradient_at"):  # its batches know other codes than these
            logs, d_y, d_x = self.law.gradient_at(parents, y)
            return Gradient(logs, d_y, d_x[:, self._numeric])
        batch, rows = self.batch(parents), np.arange(len(y))
        if hasattr(batch, "logpdf_and_gradient"):
            logs, d_y, d_x = batch.logpdf_and_gradient(y)
            if d_x.shape != parents.shape:
                d_x = _design_pullback(self.predictors, parents, d_x)
            return Gradient(logs, d_y, d_x if self._numeric.all() else d_x[:, self._numeric])

        def moved(k: int, values: Array) -> Array:
            codes = parents.copy()
            codes[:, k] = values
            return self.batch(codes).logpdf(y, rows)

        spans = self.ranges[1] - self.ranges[0]
        steps = steps_at(parents, np.where(np.isfinite(spans) & (spans > 0), spans, 1.0))
        slopes = [
            central_difference(partial(moved, k), parents[:, k], steps[:, k])
            for k in np.flatnonzero(self._numeric).tolist()
        ]
        d_x = np.reshape(slopes, (-1, len(y))).T
        return Gradient(batch.logpdf(y, rows), batch.grad_logpdf(y, rows), d_x)

    def describe(self) -> str:
        kind = self.column.describe() if len(self.columns) == 1 else f"{len(self.columns)} columns"
        given = f" | {', '.join(map(str, self.parents))}" if self.parents else ""
        source = (
            self.report.settings
            if self.stated
            else f"{self.report.rows + self.report.completed:,} rows"
        )
        return f"{self.name}{given}: {kind}, {source}"
