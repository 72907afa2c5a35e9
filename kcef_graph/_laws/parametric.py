"""A distribution of scipy.stats, of its older or its newer kind, as a batch."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from scipy import special

from kcef_graph._common.types import Array
from kcef_graph._laws.learned import standard_normal
from kcef_graph._laws.protocol import (
    BatchOfTails,
    ConditionalLaw,
    Draws,
    Gradient,
    Moves,
    Support,
    two_sided_quantile,
)
from kcef_graph._numerics.differences import difference_quotient
from kcef_graph._numerics.roots import LARGEST, least_value

_NEWER_NAMES = {"ppf": "icdf", "isf": "iccdf", "sf": "ccdf", "var": "variance"}
_OPTIONS = ("parameterization", "pdf_default_method", "cdf_default_method")
"""What a stable law keeps on its instance, where a file would not."""
_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Parametric:
    """One set of names for both of scipy's kinds."""

    source: Any

    @classmethod
    def of(cls, value: object) -> "Parametric | None":
        """None for anything but a distribution of one number."""
        families = scipy.stats.rv_continuous | scipy.stats.rv_discrete
        if isinstance(value, families):
            return None if value.numargs else cls(value())
        frozen = isinstance(getattr(value, "dist", None), families)
        return cls(value) if frozen or hasattr(type(value), "icdf") else None

    @cached_property
    def discrete(self) -> bool:
        # scipy does not export the newer kind's base classes.
        bases = {base.__name__ for base in type(self.source).__mro__}
        return bool(bases & {"rv_discrete_frozen", "DiscreteDistribution"})

    @property
    def _family(self) -> Any:
        """That of a frozen distribution, and None for the newer kind."""
        return getattr(self.source, "dist", None)

    @cached_property
    def support(self) -> Array:
        """The two ends along the first axis. They are NaN where the parameters are invalid."""
        with np.errstate(all="ignore"):
            ends = np.array(np.broadcast_arrays(*self.source.support()), dtype=float)
        if getattr(self._family, "name", None) != "vonmises" or np.isnan(ends).all():
            return ends
        # Its density repeats for ever, and only one turn of it is a law.
        named = dict(zip(("kappa", "loc", "scale"), self.source.args, strict=False))
        named |= self.source.kwds
        centre, scale = np.asarray(named.get("loc", 0.0)), np.asarray(named.get("scale", 1.0))
        turn = np.broadcast_arrays(centre - np.pi * scale, centre + np.pi * scale, ends[0])[:2]
        return np.where(np.isnan(ends), np.nan, turn)

    @cached_property
    def has_own_quantile(self) -> bool:
        """Without one, scipy would search for each number by itself."""
        generic = scipy.stats.rv_discrete if self.discrete else scipy.stats.rv_continuous
        return self._family is None or type(self._family)._ppf is not generic._ppf

    @cached_property
    def width(self) -> Array:
        """The distance between the quartiles, or else the standard deviation."""
        if not self.has_own_quantile:
            return np.asarray(np.nan_to_num(np.sqrt(self("var")), nan=1.0, posinf=1.0))
        return self("ppf", np.array(0.75)) - self("ppf", np.array(0.25))

    def within_floats(self) -> "Parametric":
        """With any parameter that has overflowed, or that is invalid as 0, brought back in."""
        if self._family is None:
            return self
        is_invalid = np.isnan(self.support[0])

        def bounded(value: Any) -> Array:
            inner = np.clip(np.asarray(value, float), -LARGEST, LARGEST)
            return np.where(is_invalid & (inner == 0), 1 / LARGEST, inner)

        frozen = copy(self.source)
        frozen.args = tuple(map(bounded, frozen.args))
        frozen.kwds = {name: bounded(value) for name, value in frozen.kwds.items()}
        return Parametric(frozen)

    def __call__(self, method: str, *arguments: Array) -> Array:
        if method == "logpdf" and self.discrete:
            method = "logpmf"
        elif not hasattr(self.source, "ppf"):
            method = _NEWER_NAMES.get(method, method)
        with np.errstate(all="ignore"):
            return np.asarray(getattr(self.source, method)(*arguments), dtype=float)


@dataclass(frozen=True, eq=False)
class Family(ConditionalLaw):
    """A root that follows one of scipy's named families, and so can be saved without code."""

    name: str
    arguments: tuple[float, ...]
    keywords: tuple[tuple[str, float], ...]

    @classmethod
    def of(cls, distribution: Parametric) -> "Family | None":
        frozen = distribution.source
        family = getattr(frozen, "dist", None)
        known = getattr(scipy.stats, str(getattr(family, "name", None)), None)
        if family is None or type(known) is not type(family):
            return None
        is_altered = any(
            getattr(family, key, None) != getattr(known, key, None) for key in _OPTIONS
        )
        if is_altered or any(map(np.ndim, [*frozen.args, *frozen.kwds.values()])):
            return None
        keywords = tuple((key, float(value)) for key, value in frozen.kwds.items())
        return cls(frozen.dist.name, tuple(map(float, frozen.args)), keywords)

    def __str__(self) -> str:
        parts = [f"{value:g}" for value in self.arguments]
        parts += [f"{key}={value:g}" for key, value in self.keywords]
        return f"{self.name}({', '.join(parts)})"

    @cached_property
    def _distribution(self) -> Parametric:
        family = vars(scipy.stats).get(self.name)
        if not isinstance(family, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
            raise ValueError(f"scipy.stats has no family {self.name!r}")
        return Parametric(family(*self.arguments, **dict(self.keywords)))

    def given(self, codes: Array) -> "ParametricBatch":
        return ParametricBatch(self._distribution, len(codes), lambda rows: self._distribution)


class ParametricBatch(BatchOfTails):
    """scipy cannot select rows of a distribution, so `rebuild` makes the one of any rows anew."""

    def __init__(self, whole: Parametric, size: int, rebuild: Callable[[Array], Parametric]):
        self._whole = whole
        self._rebuild = rebuild
        self._rows = np.arange(size)
        self._latest = self._rows, whole
        self._ends = np.broadcast_to(whole.support.reshape(2, -1), (2, size))
        self.size = size
        self.support = Support(is_discrete=whole.discrete)

    def _at(self, rows: Array) -> Parametric:
        if self._whole.support[0].size == 1 or np.array_equal(rows, self._rows):
            return self._whole
        if not np.array_equal(rows, (latest := self._latest)[0]):
            self._latest = latest = rows.copy(), self._rebuild(rows)
        return latest[1]

    def _apply(self, method: str, values: Array, rows: Array) -> Array:
        return np.array(self._at(rows)(method, values)) if len(rows) else np.empty(0)

    def _floored(self, y: Array) -> Array:
        """The newer kind interpolates its cdf between whole numbers."""
        return np.floor(y) if self._whole.discrete else y

    def logpdf(self, y: Array, rows: Array) -> Array:
        logs = self._apply("logpdf", y, rows)
        lower, upper = self._ends[:, rows]
        is_possible = np.isfinite(y) & (y >= lower) & (y <= upper) & (self._floored(y) == y)
        return np.where(is_possible & ~np.isnan(logs), logs, -np.inf)

    def cdf(self, y: Array, rows: Array) -> Array:
        return self._apply("cdf", self._floored(y), rows).clip(0, 1)

    def sf(self, y: Array, rows: Array) -> Array:
        return self._apply("sf", self._floored(y), rows).clip(0, 1)

    def _searched(self, q: Array, rows: Array, from_above: bool) -> Array:
        def is_reached(y: Array) -> Array:
            return self.sf(y, rows) <= q if from_above else self.cdf(y, rows) >= q

        return least_value(is_reached, self._ends[:, rows], self._whole.discrete)

    def quantile(self, q: Array, rows: Array, from_above: bool = False) -> Array:
        """Inside (0, 1) it is finite, and never rounds onto an end, where a pole may lie."""
        if self._whole.has_own_quantile:
            values = self._apply("isf" if from_above else "ppf", q, rows)
        else:
            values = np.full(len(q), np.nan)
        is_inner = (q > 0) & (q < 1)
        if (failed := np.isnan(values) & is_inner).any():
            values[failed] = self._searched(q[failed], rows[failed], from_above)
        lower, upper = self._ends[:, rows]
        at_ends = np.where((q <= 0) != from_above, lower, upper)
        if not self._whole.discrete:
            lower = np.maximum(np.nextafter(lower, upper), lower + 1 / LARGEST)
            upper = np.minimum(np.nextafter(upper, lower), upper - 1 / LARGEST)
        return np.where(is_inner, values.clip(lower, upper).clip(-LARGEST, LARGEST), at_ends)

    def moments(self) -> tuple[Array, Array]:
        return np.full(self.size, self._whole("mean")), np.full(self.size, self._whole("var"))

    def value_and_gradient(self, y: Array, rows: Array) -> Gradient:
        """By central differences, since scipy has no derivatives."""
        logs, no_parents = self.logpdf(y, rows), np.zeros((len(y), 1))
        if self._whole.discrete:
            return Gradient(logs, np.zeros(len(y)), no_parents)
        with np.errstate(all="ignore"):
            room = np.abs(y - self._ends[:, rows]).min(axis=0)
            width = np.broadcast_to(self._whole.width, self.size)[rows]
            span = np.minimum(width, np.where(room > 0, room, np.inf))
            steps = np.maximum(_STEP * span, 4 * np.spacing(np.abs(y)))
            before, after = self.logpdf(y - steps, rows), self.logpdf(y + steps, rows)
        return Gradient(logs, difference_quotient(before, logs, after, steps), no_parents)

    def mass_and_gradient(self, lower: Array, upper: Array, rows: Array) -> Gradient:
        logs = self.log_mass(lower, upper, rows)
        heights = np.column_stack([self.logpdf(lower, rows), self.logpdf(upper, rows)])
        is_smooth = (logs > -np.inf) & (not self._whole.discrete)
        d_y = np.exp(heights - np.where(is_smooth, logs, np.inf)[:, None]) * (-1, 1)
        return Gradient(logs, d_y, np.zeros((len(rows), 1)))

    def draw(self, rows: Array, moves: Moves | None, rng: np.random.Generator) -> Draws:
        """HMC moves the normal score z = Φ⁻¹(F(y)), whatever the law's bounds, poles and modes."""
        if moves is None or self._whole.discrete:
            return super().draw(rows, moves, rng)
        drawn = standard_normal().given(np.empty((1, 0))).draw(np.zeros_like(rows), moves, rng)
        scores, rows = drawn.values[:, 0], rows.repeat(moves.chains * moves.draws)
        values = two_sided_quantile(self, special.ndtr(scores), special.ndtr(-scores), rows)
        return drawn._replace(values=values[:, None])
