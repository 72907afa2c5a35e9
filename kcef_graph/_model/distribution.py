"""A node's distributions at given parent rows, as users see them."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kcef_graph._common.errors import DataError
from kcef_graph._common.parallel import blocks, single_threaded
from kcef_graph._common.types import Array, Seed
from kcef_graph._data.frames import aligned
from kcef_graph._data.kinds import Categorical, Integer
from kcef_graph._data.names import locate
from kcef_graph._data.observation import ENTRY, LOWER, UPPER
from kcef_graph._data.ranges import find_spans
from kcef_graph._data.schema import Schema
from kcef_graph._laws.factor import Factor
from kcef_graph._laws.means import restricted_mean
from kcef_graph._laws.protocol import Batch, just_under
from kcef_graph._laws.regions import highest_density_region
from kcef_graph._queries.follow_up import unseen_masses, warn_of_draws, warn_of_mean, warn_of_values
from kcef_graph._sampling.checks import WATCHED_ROWS, draw_faults, warn_of
from kcef_graph._sampling.samplers import NodeSampler, draw, node_sampler

_BLOCK_ROWS, _KEPT_BLOCKS, _BLOCK_VALUES = 2048, 8, 8192

Values: TypeAlias = ArrayLike | Hashable | pd.DataFrame


class Distribution:
    """n distributions, one for each parent row, with scipy's method names.

    Values `y` and probabilities broadcast against shape (n,), so a grid of shape (m, 1) gives an
    array of shape (m, n). Others raise `DataError`. For discrete values `pdf` is a probability. A
    categorical node takes and gives its levels, and its `cdf` follows their order. A node of times
    takes and gives times, but its `var` and `std` count the steps of its resolution.

    A vector-valued node has `logpdf`, `pdf`, `grad_logpdf` and `sample`, with its columns on the
    last axis. Its other methods raise `TypeError`, as do the moments of text levels.

    An `ExtrapolationWarning` says where an answer lies beyond a censored column's follow-up.

    >>> law = model["y"].given({"x": [-1, 1]})
    >>> len(law), law.cdf([[-9], [0], [9]]).shape
    (2, (3, 2))
    """

    def __init__(self, factor: Factor, parents: Array, index: pd.Index | None = None) -> None:
        self._factor, self._parents, self._index = factor, parents, index
        self._name, self._column, self._width = factor.name, factor.column, len(factor.columns)
        self._kept: dict[int, Batch] = {}

    def __len__(self) -> int:
        return len(self._parents)

    def __repr__(self) -> str:
        return f"<Distribution of {self._name} at {len(self):,} parent rows>"

    def _batches(self) -> Iterator[tuple[slice, Batch]]:
        """Only the first blocks are kept between calls, which bounds the memory."""
        for block in blocks(len(self), _BLOCK_ROWS):
            batch = self._kept.get(block.start) or self._factor.batch(self._parents[block])
            if len(self._kept) < _KEPT_BLOCKS:
                self._kept[block.start] = batch
            yield block, batch

    def _scalar_batches(self, method: str) -> Iterator[tuple[slice, Batch]]:
        if self._width > 1:
            public = method.replace("quantile", "ppf")
            raise TypeError(f"Node {self._name!r} is vector-valued, and has no {public}.")
        return self._batches()

    def _aligned(self, values: Any) -> Any:
        if self._index is None or len(self) == 1:
            return values
        return aligned(values, self._index, f"the values for {self._name!r}")

    def _codes(self, y: Any) -> Array:
        y = self._aligned(y)
        if isinstance(y, pd.DataFrame):
            codes = self._factor.response.encode(y)
            return codes if self._width > 1 else codes[:, 0]
        if self._width == 1 and isinstance(self._column.kind, Categorical):
            is_level = isinstance(y, tuple) and y in self._column.levels
            labels = np.empty((), dtype=object) if is_level else np.asarray(y, dtype=object)
            return self._column.encode(y if is_level else labels.ravel()).reshape(labels.shape)
        if self._column.clock:
            times = np.asarray(y)
            return self._column.encode(times.ravel()).reshape(times.shape)
        try:
            codes = np.asarray(y, dtype=float)
        except (TypeError, ValueError):
            raise DataError(f"Node {self._name!r} takes numbers, not {y!r}.") from None
        if self._width > 1 and codes.shape[-1:] != (self._width,):
            raise DataError(
                f"Node {self._name!r} has {self._width} columns, which must be the last axis of "
                f"its values; these have shape {codes.shape}."
            )
        return codes

    def _at(self, method: str, y: Values) -> Array:
        codes = self._codes(y)
        if self._width == 1:
            warn_of_values(self._column, codes)
        return self._apply(method, codes)

    def _notes(self, y: Any) -> tuple[Array, tuple[int, ...]] | None:
        """Those of values that may be ranges or have events and entries, with their shape."""
        column = self._column
        if self._width > 1 or column.levels:
            return None
        y = self._aligned(y)
        if isinstance(y, pd.DataFrame):
            entry = column.observation.entry
            observation = column.observation.within(y)
            observation = replace(observation, entry=entry if locate([entry], y.columns) else None)
            matrix, notes = Schema((replace(column, observation=observation),)).read(y)
            return (notes[0], matrix.shape[:1]) if notes else None
        cells = np.asarray(y)
        if cells.dtype.kind not in "OU" or not find_spans(pd.Series(cells.ravel()), self._name)[1]:
            return None
        return column.notes(cells.ravel()), cells.shape

    def _apply(self, method: str, values: Array, *others: Array) -> Array:
        """Call a batch method on values that broadcast against the rows. NaN gives NaN."""
        vector = method.endswith("logpdf") and self._width > 1
        event = (self._width,) if vector else ()
        try:
            shape = np.broadcast_shapes(values.shape[: values.ndim - vector], (len(self),))
        except ValueError:
            raise DataError(
                f"Values of shape {values.shape} do not broadcast against {len(self)} parent rows. "
                "Give one per row, or a column of shape (m, 1) for every row."
            ) from None
        grid = np.broadcast_to(values, shape + event)
        grid = grid.reshape(-1 if len(self) else 0, len(self), *event)
        further = [np.broadcast_to(other, shape).reshape(grid.shape) for other in others]
        result = np.full(grid.shape if method == "grad_logpdf" else grid.shape[:2], np.nan)
        for block, batch in self._batches() if vector else self._scalar_batches(method):
            for lines in blocks(len(grid), max(1, _BLOCK_VALUES // max(batch.size, 1))):
                some = grid[lines, block]
                known = np.nonzero(~(np.isnan(some).any(axis=-1) if vector else np.isnan(some)))
                arguments = [some[known], *(own[lines, block][known] for own in further)]
                result[lines, block][known] = _call(batch, method, arguments, known[1])
        return result.reshape(shape + result.shape[2:])

    def _labels(self, codes: Array) -> Array:
        if self._width > 1 or not (self._column.levels or self._column.clock):
            return codes
        return np.asarray(self._column.decode(codes.ravel())).reshape(codes.shape)

    def logpdf(self, y: Values) -> Array:
        """The normalised log-density, or the log-probability of a discrete value or a range.

        A frame may also have the columns of the node's `events` and `entry`.

        >>> law.logpdf([-2, 2]).round()
        array([-1., -1.])
        >>> law.logpdf(["<-2", "<2"]).round(1) < -0.4
        array([ True,  True])
        """
        if (found := self._notes(y)) is None:
            return self._at("logpdf", y)
        lower, upper, entry = (found[0][:, k].reshape(found[1]) for k in (LOWER, UPPER, ENTRY))
        values = np.where(lower == upper, lower, np.nan)
        is_range = (lower < upper) & (np.isfinite(lower) | np.isfinite(upper))
        after = np.where(is_range, np.maximum(just_under(lower), entry), np.nan)
        masses = self._apply("log_mass", after, upper)
        logs = np.where(is_range, masses, self._apply("logpdf", values))
        passing = self._apply("log_mass", entry, np.full(entry.shape, np.inf))
        return np.where(upper == entry, 0.0, logs - np.where(entry > -np.inf, passing, 0.0))

    def pdf(self, y: Values) -> Array:
        """The density, or the probability of a discrete value.

        >>> law.pdf(np.linspace(-5, 5, 50)[:, None]).shape
        (50, 2)
        """
        return np.exp(self.logpdf(y))

    def grad_logpdf(self, y: Values) -> Array:
        """The derivative of `logpdf` in y; 0 at a discrete value.

        >>> np.sign(law.grad_logpdf(0))
        array([-1.,  1.])
        """
        return self._apply("grad_logpdf", self._codes(y))

    def cdf(self, y: Values) -> Array:
        """P(Y ≤ y).

        >>> law.cdf(0).round()
        array([1., 0.])
        """
        return self._at("cdf", y)

    def sf(self, y: Values) -> Array:
        """P(Y > y), accurate in the upper tail.

        >>> law.sf(0).round()
        array([0., 1.])
        """
        return self._at("sf", y)

    def _require_number(self, method: str) -> None:
        if self._column.levels:
            raise TypeError(f"Node {self._name!r} has levels, and so no {method}.")

    def hazard(self, t: Values) -> Array:
        """The density at `t` over P(Y ≥ t). For whole numbers that is P(Y = t | Y ≥ t).

        Raises `TypeError` for a categorical node.

        >>> law.hazard(0).round(1) > [1, 0]
        array([ True,  True])
        """
        self._require_number("hazard")
        codes = self._codes(t)
        reached = self._apply("log_mass", just_under(codes), np.full(codes.shape, np.inf))
        with np.errstate(invalid="ignore"):
            return np.asarray(np.exp(self._at("logpdf", t) - reached))

    def restricted_mean(self, t: Values) -> Array:
        """The mean of min(Y, `t`). For a time from 0, that is the area under `sf` up to t.

        Raises `TypeError` for a categorical node.

        >>> law.restricted_mean(0).round()
        array([-2., -0.])
        """
        self._require_number("restricted_mean")
        return self._labels(self._at("restricted_mean", t))

    def ppf(self, q: ArrayLike) -> Array:
        """The least y at which the cdf reaches q.

        Raises `ValueError` unless `q` lies between 0 and 1.

        >>> law.ppf(0.16).round()
        array([-3.,  1.])
        """
        codes = self._apply("quantile", _probability("q", self._aligned(q)))
        warn_of_values(self._column, codes)
        return self._labels(codes)

    def median(self) -> Array:
        """`ppf(0.5)`.

        >>> law.median().round()
        array([-2.,  2.])
        """
        return self.ppf(0.5)

    def interval(self, confidence: ArrayLike) -> tuple[Array, Array]:
        """The lower and upper ends of the central interval that holds probability `confidence`.

        Raises `ValueError` unless that lies between 0 and 1.

        >>> np.round(law.interval(0.68)).tolist()
        [[-3.0, 1.0], [-1.0, 3.0]]
        """
        half = _probability("confidence", self._aligned(confidence)) / 2
        return self.ppf(0.5 - half), self.ppf(0.5 + half)

    def _level_probabilities(self) -> Array:
        return np.exp(self._apply("logpdf", np.arange(len(self._column.levels))[:, None] + 0.0))

    def _moments(self) -> Array:
        batches = self._scalar_batches("moments")
        if not isinstance(self._column.kind, Categorical):
            moments, unseen = [], np.zeros(2)
            for _, batch in batches:
                moments.append(np.array(batch.moments()))
                unseen = np.maximum(unseen, unseen_masses(self._column, batch))
            warn_of_mean(self._column, unseen)
            return np.hstack(moments)
        if not all(isinstance(level, Real) for level in self._column.levels):
            raise TypeError(f"The levels of {self._name!r} are not numbers. Use pdf(level).")
        values, weights = np.array(self._column.levels, dtype=float), self._level_probabilities()
        mean = values @ weights
        return np.array([mean, ((values[:, None] - mean) ** 2 * weights).sum(axis=0)])

    def mean(self) -> Array:
        """The mean of each distribution.

        >>> law.mean().round()
        array([-2.,  2.])
        """
        mean = np.asarray(self._moments()[0])
        return self._labels(mean) if self._column.clock else mean

    def var(self) -> Array:
        """The variance of each distribution.

        >>> law.var().round()
        array([1., 1.])
        """
        return np.asarray(np.maximum(self._moments()[1], 0.0))

    def std(self) -> Array:
        """The standard deviation of each distribution.

        >>> law.std().round()
        array([1., 1.])
        """
        return np.sqrt(self.var())

    def hdr(self, level: float) -> list[Array]:
        """Each row's smallest region that holds probability `level`, to within 0.001.

        Returns:
            For each row, an array of shape (k, 2) with the ends of k intervals; for a categorical
            node, an array of levels, the likeliest first.

        Raises:
            ValueError: `level` is not strictly between 0 and 1.

        >>> law.hdr(0.68)[1].round()
        array([[1., 3.]])
        """
        if not 0 < level < 1:
            raise ValueError(f"level must lie strictly between 0 and 1, not {level!r}.")
        if isinstance(self._column.kind, Categorical):
            regions = []
            for weights in self._level_probabilities().T:
                order = np.argsort(-weights, kind="stable")
                count = np.searchsorted(np.cumsum(weights[order]), level) + 1
                regions.append(self._labels(order[:count]))
            return regions
        whole = isinstance(self._column.kind, Integer)
        return [
            self._labels(highest_density_region(batch, row, level, whole))
            for _, batch in self._scalar_batches("hdr")
            for row in range(batch.size)
        ]

    def sample(
        self,
        size: int | tuple[int, ...] | None = None,
        *,
        sampler: NodeSampler | None = None,
        rng: Seed = None,
    ) -> Array:
        """Draws of shape (*size, n), with a last axis of columns for a vector-valued node.

        Args:
            size: How many draws each row gets, or their shape. `None` gives one, of shape (n,).
            sampler: `kg.HMC()`, the default, or `kg.InverseCDF()`.
            rng: A seed or a NumPy generator.

        Raises:
            ValueError: The sampler is `kg.Emcee()`, or the inverse cdf of a vector-valued node.

        >>> law.sample(5, rng=0).shape
        (5, 2)
        """
        shape = (*np.atleast_1d(size).tolist(), len(self)) if size is not None else (len(self),)
        rows = np.broadcast_to(np.arange(len(self)), shape).ravel()
        codes = single_threaded(self._draw, rows, node_sampler(sampler), np.random.default_rng(rng))
        warn_of_draws(self._factor.response, codes)
        if self._width > 1:
            return codes.reshape(*shape, self._width)
        whole = isinstance(self._column.kind, Integer) and not self._column.clock
        if whole and (codes == np.floor(codes)).all():
            return codes.astype(np.int64).reshape(shape)
        return self._labels(codes.reshape(shape))

    def _draw(self, rows: Array, sampler: NodeSampler, rng: np.random.Generator) -> Array:
        codes, watched = np.empty((len(rows), self._width)), []
        for block in blocks(len(rows), _BLOCK_VALUES):
            draws = draw(self._factor.batch(self._parents[rows[block]]), sampler, rng)
            codes[block] = draws.values
            watched += [draws] * (block.start < WATCHED_ROWS)
        records, ranks = (np.concatenate([draws[k] for draws in watched]) for k in (1, 2))
        parents, slack = self._parents[rows[: len(ranks)]], max(d.rank_error for d in watched)
        warn_of({self._name: draw_faults(records, ranks, parents, slack)})
        return codes


def _call(batch: Batch, method: str, arguments: list[Array], rows: Array) -> Array:
    if method == "grad_logpdf":
        return batch.value_and_gradient(arguments[0], rows).d_y
    if method == "restricted_mean":
        return restricted_mean(batch, arguments[0], rows)
    return np.asarray(getattr(batch, method)(*arguments, rows))


def _probability(name: str, q: Any) -> Array:
    q = np.asarray(q, dtype=float)
    if ((q < 0) | (q > 1)).any():
        raise ValueError(f"{name} must lie between 0 and 1, not {q[(q < 0) | (q > 1)].flat[0]}.")
    return np.asarray(q)
