"""A node as a probabilistic programming language sees it, whichever that is.

A host holds a number as it is, and any other level as its position. It supplies a few array
operations, and the density, the cdf and the quantile are written here once.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from kcef_graph._common.errors import DataError
from kcef_graph._common.types import Array
from kcef_graph._data.frames import as_frame
from kcef_graph._data.kinds import Continuous
from kcef_graph._data.names import listing, locate
from kcef_graph._data.schema import Column, Schema
from kcef_graph._laws.factor import Factor, warn_outside
from kcef_graph._laws.protocol import EDGE
from kcef_graph._model.model import Model, network_of
from kcef_graph._model.node import Node, factor_of
from kcef_graph._sampling.export import labels
from kcef_graph._sampling.hmc import HMC
from kcef_graph._sampling.samplers import draw
from kcef_graph.bridges._hosts import encode_parent

DENSITY, MASS, QUANTILE, FORMULA = "density", "mass", "quantile", "formula"
"""The tasks. Before the parents they take a value; two ends; the masses on either side; nothing."""

_RANGE_MARGIN = 0.05
_TOLERATED_SHARE = 0.025
"""A prior may put this share of a parent's mass beyond that margin of its trained range."""


def is_recoded(column: Column) -> bool:
    """Whether the levels are numbers that differ from their positions."""
    is_numeric = all(isinstance(level, Real) for level in column.levels)
    return is_numeric and column.levels != tuple(range(len(column.levels)))


def checked_factor(fitted_node: object) -> Factor:
    if not isinstance(fitted_node, Node):
        raise TypeError(
            f"fitted_node must be a kg.Node, as from model[name], not a "
            f"{type(fitted_node).__name__}. For a whole model, use prior(model)."
        )
    return factor_of(fitted_node)


def nodes_of(model: Model) -> Iterator[tuple[str, Factor, Array | None]]:
    """Each node's name in a host, its factor, and its values if an intervention has set them."""
    network = network_of(model)
    network.require_density("density")
    names = labels(name.replace(":", "_") if isinstance(name, str) else name for name in model)
    for name, factor, own, inputs in zip(
        names, network.nodes, network.own, network.inputs, strict=True
    ):
        column, setting = factor.column, network.fixed[own].squeeze()
        if np.isnan(setting).any():
            yield name, factor.offered(network.schema.columns[k] for k in inputs), None
        elif is_recoded(column):
            yield name, factor, np.asarray(column.decode(setting)[0])
        else:
            yield name, factor, setting.astype(np.int64) if column.levels else setting


def _by_name(factor: Factor, value: Any) -> Mapping[Any, Any] | None:
    """The columns of a mapping, a frame or one row of a frame. Anything else has no names."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, pd.Series) and value.name not in factor.parents:
        is_row = not pd.api.types.is_integer_dtype(value.index) or len(factor.parents) > 1
        return dict(value.items()) if is_row and locate(factor.parents, value.index) else None
    return dict(as_frame(value).items()) if hasattr(type(value), "columns") else None


def _ordered(factor: Factor, parents: Any) -> list[Any]:
    names = factor.parents
    if (table := _by_name(factor, parents)) is not None:
        keys = list(table)
        found = locate(names, keys)
        if absent := [name for name in names if name not in found]:
            raise DataError(f"Node {factor.name!r} needs {listing(absent)}. Add it to parents.")
        return [table[keys[found[name]]] for name in names]
    given = [] if parents is None else parents if isinstance(parents, list | tuple) else [parents]
    if len(given) != len(names):
        raise DataError(
            f"Node {factor.name!r} has {len(names)} parents ({listing(names)}), but got "
            f"{len(given)}. Pass a mapping from their names, or a list with one entry for each."
        )
    return list(given)


@dataclass(frozen=True, eq=False)
class Hosted(ABC):
    """Its methods take the host's values of the node, and then the parents' codes.

    Attributes:
        factor: It must be `interpolating`.
        holds_positions: Whether the host holds the node's levels as positions even if they are
            numbers.
    """

    factor: Factor
    holds_positions: bool = False

    tensors: ClassVar[Any] = np
    """The host's module of array functions."""
    symbol_type: ClassVar[Any]
    """The type of its symbolic values."""

    @abstractmethod
    def call(self, task: str, *inputs: Any) -> Any:
        """`evaluate` on inputs that broadcast together, with its derivatives."""

    @staticmethod
    @abstractmethod
    def constant(value: Any) -> Any:
        """The value, without its gradient."""

    @property
    def column(self) -> Column:
        return self.factor.column

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (len(self.factor.columns),) if len(self.factor.columns) > 1 else ()

    @property
    def is_recoded(self) -> bool:
        return is_recoded(self.column) and not self.holds_positions

    @property
    def atoms(self) -> tuple[float, ...]:
        return self.column.kind.atoms if isinstance(self.column.kind, Continuous) else ()

    @cached_property
    def is_whole(self) -> bool:
        if self.is_recoded:
            return np.array(self.column.levels).dtype.kind != "f"
        return not isinstance(self.column.kind, Continuous)

    def evaluate(self, task: str, points: Array) -> Array:
        """For each row of arguments and parents, the result and its derivative in each of those.

        A sampler may propose anything, so an impossible point has no slopes, and a log of -inf.
        """
        factor, width = self.factor, points.shape[1] - len(self.factor.parents)
        results = np.zeros((len(points), 1 + points.shape[1]))
        results[:, 0] = -np.inf if task in (DENSITY, MASS) else np.nan
        is_valid = ~(np.isnan(points).any(axis=1) | self._is_invalid(points[:, width:]).any(axis=1))
        arguments, parents = np.hsplit(points[is_valid], [width])
        found, rows = results[is_valid], np.arange(len(parents))
        with np.errstate(all="ignore"):
            batch = (
                factor.reading.strict.given(parents) if task == FORMULA else factor.batch(parents)
            )
            if task == DENSITY:
                slopes = batch.value_and_gradient(arguments if width > 1 else arguments[:, 0], rows)
            elif task == MASS:
                slopes = batch.mass_and_gradient(arguments[:, 0], arguments[:, 1], rows)
            else:
                found[:, 0] = batch.quantile(
                    arguments[:, 0] if width else np.full(len(rows), 0.5), rows
                )
                found[:, 1 + width :] = 0.0 if width else factor.formula_slopes(parents)
            if task in (DENSITY, MASS):
                found[:, 0] = np.fmax(slopes.logs, -np.inf)
                found[:, 1 : 1 + width] = slopes.d_y.reshape(len(rows), width)
                found[:, 1 + width :] = slopes.d_x
        results[is_valid] = found
        np.nan_to_num(results[:, 1:], copy=False, posinf=0.0, neginf=0.0)
        return results

    def _is_invalid(self, parents: Array) -> Array:
        counts = np.array([len(column.levels) for column in self.factor.predictors.columns])
        is_level = (parents >= 0) & (parents < counts) & (np.floor(parents) == parents)
        return np.where(counts > 0, ~is_level, ~np.isfinite(parents))

    def draws(self, parents: Array, rng: np.random.Generator | None) -> Array:
        """The host's values for each row of parents, as (rows, columns); medians without `rng`."""
        factor = self.factor
        for column, is_invalid in zip(
            factor.predictors.columns, self._is_invalid(parents).T, strict=True
        ):
            if is_invalid.any():
                levels = f"one of {listing(column.levels)} (for text, its position from 0)"
                raise DataError(
                    f"Parent {column.name!r} of {factor.name!r} took a value that is not "
                    f"{levels if column.levels else 'finite'}. Change that variable."
                )
        batch, rows = factor.batch(parents), np.arange(len(parents))
        if self.event_shape:
            return draw(batch, HMC(), rng or np.random.default_rng(0)).values
        codes = (
            batch.draw(rows, None, rng).values
            if rng
            else batch.quantile(0 * rows + 0.5, rows)[:, None]
        )
        return np.array(self.column.levels)[codes.astype(np.intp)] if self.is_recoded else codes

    def seeded_draws(self, points: Array) -> Array:
        """`draws` for rows of a uniform number and the parents. If it is negative, medians."""
        is_random = len(points) and points[0, 0] >= 0
        return self.draws(
            points[:, 1:], np.random.default_rng(int(points[0, 0] * 2**53)) if is_random else None
        )

    def warn_if_extrapolating(
        self, position: int, values: Array, share: float = _TOLERATED_SHARE
    ) -> None:
        """Warn if more than a `share` of a parent's values leave its trained range."""
        column, limits = self.factor.predictors.columns[position], self.factor.limits[:, [position]]
        slack = _RANGE_MARGIN * (limits[1] - limits[0])
        if np.mean((values < limits[0] - slack) | (values > limits[1] + slack)) > share:
            warn_outside(Schema((column,)), limits, values.reshape(-1, 1), _RANGE_MARGIN)

    def parents(self, parents: Any) -> list[Any]:
        """The codes of what the user gave. Plain data are checked now, while errors are seen."""
        found = []
        for k, value in enumerate(_ordered(self.factor, parents)):
            column = self.factor.predictors.columns[k]
            if isinstance(value, self.symbol_type):
                found.append(self.positions(column, value) if is_recoded(column) else value)
            else:
                cells = np.asarray(value, dtype=object)
                found.append(encode_parent(column, cells.ravel()).reshape(cells.shape))
                self.warn_if_extrapolating(k, found[-1], 0.0)
        return found

    def positions(self, column: Column, numbers: Any) -> Any:
        """A number that is no level gets -1. Single precision is enough to match one."""
        positions = -1
        for position, level in enumerate(map(float, column.levels)):
            positions = self.tensors.where(
                abs(numbers - level) <= 1e-7 * abs(level), position, positions
            )
        return positions

    def values(self, codes: Any) -> Any:
        """The host's values. A position that does not exist, as a sampler may try, is clipped."""
        if not self.is_recoded:
            return codes
        inside = self.tensors.clip(codes, 0, len(self.column.levels) - 1).astype("int32")
        return self.tensors.take(np.array(self.column.levels) + 0, inside)

    def _guarded(self, logs: Any, columns: tuple[Column, ...], codes: Any) -> Any:
        """-inf where a label's position is none, which a table's score would only find unlikely."""
        for column, code in zip(columns, codes, strict=True):
            if column.levels and isinstance(code, self.symbol_type):
                logs = self.tensors.where((code >= 0) & (code < len(column.levels)), logs, -np.inf)
        return logs

    def logpdf(self, value: Any, *parents: Any) -> Any:
        own = [self.positions(self.column, value) if self.is_recoded else value]
        codes = [
            *([value[..., k] for k in range(*self.event_shape)] if self.event_shape else own),
            *parents,
        ]
        columns = self.factor.response.columns + self.factor.predictors.columns
        return self._guarded(self.call(DENSITY, *codes), columns, codes)

    def log_tail(self, is_upper: bool, value: Any, *parents: Any) -> Any:
        """The log of the mass above the value, or up to it."""
        levels = self.column.levels
        if self.event_shape or (self.is_recoded and list(levels) != sorted(levels)):
            raise DataError(
                f"Node {self.factor.name!r} has no cdf, since its values have no order."
            )
        if self.is_recoded:
            value = (
                sum(1 * (value >= level - 1e-7 * abs(level)) for level in map(float, levels)) - 1
            )
        ends = (value, np.inf) if is_upper else (-np.inf, value)
        return self._guarded(
            self.call(MASS, *ends, *parents), self.factor.predictors.columns, parents
        )

    def quantile(self, q: Any, *parents: Any) -> Any:
        """Its gradient follows from cdf(quantile) = q, and is 0 at a value that has a mass."""
        constant, tensors = self.constant, self.tensors
        y = constant(self.call(QUANTILE, *map(constant, (q, 1 - q, *parents))))
        if not isinstance(self.column.kind, Continuous):
            return self.values(y)
        density = constant(tensors.exp(self.call(DENSITY, y, *map(constant, parents))))
        is_smooth = (density > 0) & (abs(y) < np.inf)
        for atom in self.atoms:
            is_smooth = is_smooth & (abs(y - atom) > 0)
        miss = q - tensors.exp(self.call(MASS, -np.inf, y, *parents))
        return y + (miss - constant(miss)) / tensors.where(is_smooth, density, np.inf)

    def at_score(self, normal_cdf: Any, *parents: Any) -> Any:
        """The value whose normal score has this cdf."""
        return self.quantile(self.tensors.clip(normal_cdf, EDGE, 1 - EDGE), *parents)

    def middle_rank(self, value: Any, *parents: Any) -> Any:
        """The cdf, less half of any mass at the value."""
        tensors = self.tensors
        own = tensors.exp(self.logpdf(value, *parents))
        if isinstance(self.column.kind, Continuous) and not self.factor.is_formula:
            own = sum(tensors.where(abs(value - atom) > 0, 0.0, own) for atom in self.atoms)
        return tensors.exp(self.log_tail(False, value, *parents)) - own / 2


def by_column(factor: Factor, variable: Any) -> dict[Hashable, Any]:
    """A node's variable, as its children take it."""
    if len(factor.columns) == 1:
        return {factor.columns[0]: variable}
    return {name: variable[..., k] for k, name in enumerate(factor.columns)}
